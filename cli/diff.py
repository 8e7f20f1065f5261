from pathlib import Path
from typing import Annotated, Any

import typer

from graphopt.report.model import Report

from .command import command, options
from .groups import model_options
from .output import Output


@command
def diff(
    output: Output,
    first: Annotated[Path, typer.Argument(metavar="A")],
    second: Annotated[Path, typer.Argument(metavar="B")],
    knowledge: dict[str, Any] = options(model_options),
) -> Report:
    """Show how two models differ in interface, opsets, operators, size and shapes.

    \b
    Example:
      graphopt diff model.onnx model.opt.onnx
    """
    from graphopt.commands.comparing import diff_files

    return diff_files(first, second, **knowledge)
