"""Where a command's report, progress and errors go."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, TextIO

import typer

from graphopt.findings import FileError, GraphoptError, InternalError, UsageError
from graphopt.report import terminal
from graphopt.report.formats import format_of, render
from graphopt.report.model import Report
from graphopt.report.outline import outline
from graphopt.report.sections.problems import failures
from graphopt.report.wording import printable

from .config import apply_config, config_of
from .paths import check_paths, models_in

_MACHINE_FORMATS = ("json", "junit", "markdown")


def log(text: str) -> None:
    """A line on standard error. That nobody reads it any more is no reason to stop the work."""
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python would try a failed write again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Output:
    def __init__(self, command: str, format: str, verbosity: int = 0) -> None:
        self.command = command
        self.format = format
        self.verbosity = verbosity
        self.everything = False
        self.debug = False
        self.files: Sequence[Path] = ()
        self.plugins: Sequence[Path] = ()
        self.parameters: Mapping[str, Any] = {}
        self.config: Path | None = None
        self.progress: Callable[[str], object] = lambda text: None

    def run(self, work: Callable[[], Report]) -> int:
        """Whatever happens, the outcome is a report in the chosen formats, and an exit code."""
        files: Sequence[Path] = ()
        try:
            from graphopt.io.signals import unwinding_on_termination

            check_paths({**self.parameters, "config": self.parameters["config"] or self.config})
            files = self.files
            # What a plugin prints must not end up in the report.
            with unwinding_on_termination(), self._showing_progress(), redirect_stdout(sys.stderr):
                if self.plugins:
                    from graphopt.api.extensions import load_plugins

                    load_plugins(self.plugins)
                report = work()
            self._save(report, files)
        except KeyboardInterrupt as interrupt:
            return self.fail(interrupt)
        except (Exception, SystemExit) as error:
            return self.fail(error, files)
        return self._print(report)

    def fail(self, error: BaseException, files: Sequence[Path] = ()) -> int:
        if self.debug:
            import traceback

            for line in "".join(traceback.format_exception(error)).splitlines():
                log(line)
        known = GraphoptError.covering(error)
        log(f"error: {known}")
        if isinstance(known, InternalError) and not self.debug:
            log("This is a bug in graphopt or in a plugin. --debug shows the traceback.")
        if isinstance(known, UsageError) and self.config is not None:
            log(f"note: options were also read from {self.config}")
        report = Report.of_error(self.command, next(iter(models_in(self.parameters)), None), known)
        try:
            self._save(report, files)
        except FileError as second:
            log(f"error: {second}")
        return report.exit_code if self.format == "text" else self._print(report)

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
            else:
                terminal.show(list(failures(report, self.everything)), sys.stdout)
            sys.stdout.flush()
        except OSError as error:
            _discard(sys.stdout)
            if not isinstance(error, BrokenPipeError):  # `| head` has seen enough.
                log(f"error: can't write the report: {error.strerror}")
                return FileError.exit_code
        return report.exit_code

    @contextmanager
    def _showing_progress(self) -> Iterator[None]:
        if self.verbosity > 0:
            self.progress = log
            if self.config is not None:
                log(f"reading options from {self.config}")
        if self.verbosity or not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("working", spinner="line") as status:
            self.progress = lambda text: status.update(Text(printable(text)))
            yield


def output_options(
    context: typer.Context,
    format: Annotated[
        Literal["text", "json", "markdown", "junit"],
        typer.Option("--format", metavar="FORMAT", help="Print text, json, markdown or junit."),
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
    output.parameters, output.config = context.params, config_of(context)
    return output


def report_unparsed(command: str | None, arguments: Sequence[str], error: Exception) -> int:
    """Report a command line that couldn't be parsed, in the format that it seems to ask for."""
    context = getattr(error, "ctx", None)
    asked = [(getattr(context, "default_map", None) or {}).get("format")]
    words = [part for argument in arguments for part in argument.split("=", 1)]
    asked += [value for flag, value in pairwise(words) if flag == "--format"]
    if command is None and arguments and arguments[0].lower().endswith(".onnx"):
        error = UsageError(f"a command comes first: graphopt run-passes {arguments[0]} -o OUT.onnx")
    elif isinstance(error, typer.TyperException):
        message = getattr(error, "format_message", error.__str__)()
        error = UsageError(f"{message} (see graphopt {f'{command} ' if command else ''}--help)")
    output = Output(command or "", str(asked[-1]) if asked[-1] in _MACHINE_FORMATS else "text")
    output.config = None if context is None else config_of(context)
    output.debug = "--debug" in arguments
    return output.fail(error)
