"""Where a command's report, progress and errors go."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import typer

from graphopt.findings import FileError, GraphoptError, InternalError, UsageError
from graphopt.report import terminal
from graphopt.report.formats import format_of, render
from graphopt.report.model import Report
from graphopt.report.outline import outline, problems
from graphopt.report.wording import printable

from .config import apply_config

_MACHINE_FORMATS = ("json", "junit", "markdown")


class Output:
    def __init__(self, command: str, format: str, verbosity: int = 0) -> None:
        self.command = command
        self.format = format
        self.verbosity = verbosity
        self.everything = False
        self.debug = False
        self.files: Sequence[Path] = ()
        self.plugins: Sequence[Path] = ()
        self.models: Sequence[Path] = ()
        self.progress: Callable[[str], object] = lambda text: None

    @property
    def shows_times(self) -> bool:
        """Times would make every report differ, so unasked only the HTML one has them."""
        return any(format_of(path) == "html" for path in self.files)

    def run(self, work: Callable[[], Report]) -> int:
        """Whatever happens, the outcome is a report in the chosen formats, and an exit code."""
        files: Sequence[Path] = ()
        try:
            files = self._checked_files()
            if self.plugins:
                from graphopt.extensions import load_plugins

                load_plugins(self.plugins)
            with self._showing_progress():
                report = work()
            self._save(report, files)
        except Exception as error:
            return self.fail(error, files)
        return self._print(report)

    def fail(self, error: Exception, files: Sequence[Path] = ()) -> int:
        if self.debug:
            import traceback

            traceback.print_exception(error)
        known = GraphoptError.covering(error)
        message = f"error: {printable(str(known))}"
        if isinstance(known, InternalError) and not self.debug:
            message += "\nThis is a bug in graphopt or in a plugin. --debug shows the traceback."
        print(message, file=sys.stderr)
        report = Report.of_error(self.command, str(self.models[0]) if self.models else None, known)
        try:
            self._save(report, files)
        except FileError as second:
            print(f"error: {printable(str(second))}", file=sys.stderr)
        return report.exit_code if self.format == "text" else self._print(report)

    def _checked_files(self) -> Sequence[Path]:
        if self.files:
            from graphopt.io import check_output

        for path in self.files:
            format_of(path)
            if any(os.path.realpath(path) == os.path.realpath(model) for model in self.models):
                raise UsageError(f"the report would overwrite the model {path}")
            check_output(path)
        return self.files

    def _save(self, report: Report, files: Sequence[Path]) -> None:
        for path in files:
            from graphopt.io.atomic import write_text

            write_text(path, render(report, format_of(path), everything=self.everything))

    def _print(self, report: Report) -> int:
        try:
            if self.format != "text":
                sys.stdout.write(render(report, self.format, everything=self.everything))
            elif self.verbosity >= 0:
                verbose = self.verbosity > 0
                terminal.show(
                    outline(report, everything=self.everything, verbose=verbose), sys.stdout
                )
            elif report.exit_code:
                for each in (report, *(report.reports or ())):
                    terminal.show(list(problems(each, self.everything)), sys.stdout)
            sys.stdout.flush()
        except OSError as error:
            # Python would try the write again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # `| head` has seen enough.
                print(f"error: can't write the report: {error.strerror}", file=sys.stderr)
                return FileError.exit_code
        return report.exit_code

    @contextmanager
    def _showing_progress(self) -> Iterator[None]:
        if self.verbosity > 0:
            self.progress = lambda text: print(printable(text), file=sys.stderr)
        if self.verbosity or not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("starting", spinner="line") as status:
            self.progress = lambda text: status.update(Text(printable(text)))
            yield


def output_options(
    context: typer.Context,
    format: Annotated[
        Literal["text", "json", "markdown", "junit"],
        typer.Option("--format", help="What goes to standard output."),
    ] = "text",
    report: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Also write a .html, .json, .md or .xml report. Repeatable."
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Cut no list short, and show every variable.")
    ] = False,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Print only the problems, and only on failure.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Log each step, and show more detail.")
    ] = False,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.py", help="Load passes, rules or operators. Repeatable."),
    ] = None,
    no_config: Annotated[
        bool, typer.Option("--no-config", is_eager=True, help="Read no configuration file.")
    ] = False,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            callback=apply_config,
            is_eager=True,
            help="Use this in place of the nearest graphopt.toml or pyproject.toml.",
        ),
    ] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> Output:
    """General."""
    output = Output(context.info_name or "", format, verbose - quiet)
    output.everything, output.debug = everything, debug
    output.files, output.plugins = report or (), plugin or ()
    named = (context.params.get(name) for name in ("models", "model", "first", "second", "out"))
    output.models = [
        Path(path)
        for each in named
        if each
        for path in (each if isinstance(each, tuple | list) else [each])
    ]
    return output


def report_unparsed(command: str | None, arguments: Sequence[str], error: Exception) -> int:
    """Report a command line that couldn't be parsed, in the format that it seems to ask for."""
    words = [part for argument in arguments for part in argument.split("=", 1)]
    asked = [value for flag, value in pairwise(words) if flag == "--format"]
    format = asked[-1] if asked and asked[-1] in _MACHINE_FORMATS else "text"
    if isinstance(error, typer.TyperException):
        message = getattr(error, "format_message", error.__str__)()
        error = UsageError(f"{message} (see graphopt {f'{command} ' if command else ''}--help)")
    output = Output(command or "", format)
    output.debug = "--debug" in arguments
    return output.fail(error)
