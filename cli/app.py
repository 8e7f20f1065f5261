"""The `graphopt` program's commands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

from graphopt.findings import Exit
from graphopt.version import __version__

from .typer_command import Command

COMMANDS = ("infer", "run-passes", "explain", "replicas", "verify", "bench", "diff", "passes")


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    name = arguments[0] if arguments and arguments[0] in COMMANDS else None
    app = build_app([name] if name else COMMANDS)
    try:
        words = list(arguments) or ["--help"]
        code = app(words, prog_name="graphopt", standalone_mode=False, obj=_all_commands)
    except Exception as error:
        from .output import report_unparsed

        return report_unparsed(name, arguments, error)
    return int(code or Exit.OK) if arguments else Exit.USAGE


def build_app(names: Sequence[str]) -> typer.Typer:
    """Reading a command's signature takes time, so a run builds only the one that it needs."""
    app = typer.Typer(
        add_completion=len(names) > 1,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_program)
    for name in names:
        module = name.replace("-", "_")
        function = getattr(import_module(f".{module}", __package__), module)
        app.command(name, cls=Command)(function)
    return app


def _all_commands() -> Mapping[str, Any]:
    """A configuration file has the options of every command, and is checked against all."""
    group: Any = typer.main.get_command(build_app(COMMANDS))
    return dict(group.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"graphopt {__version__}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Infer the shapes of ONNX models, optimize them, and check the result.

    \b
    Examples:
      graphopt infer model.onnx
      graphopt run-passes model.onnx -o model.opt.onnx --verify

    \b
    Exit codes:
      0 done    1 errors in the model, or a failed gate    2 wrong usage
      3 a file can't be read or written    4 verification failed    70 a bug
    """
