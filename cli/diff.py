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
    first: Annotated[Path, typer.Argument(metavar="A", help="A model.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The model to compare it with.")],
    knowledge: dict[str, Any] = options(model_options),
) -> Report:
    """Compare two models' interfaces, operators and shapes.

    \b
    Examples:
      graphopt diff model.onnx model.opt.onnx
      graphopt diff model.onnx static.onnx --dim batch=1
    """
    from graphopt.commands.comparing import diff_files

    return diff_files(first, second, **knowledge)
