from pathlib import Path
from typing import Annotated, Any

import typer

from graphopt.report.model import Report

from . import parsing
from .command import command, options
from .groups import model_options, repeatable, verify_options
from .output import Output


@command
def verify(
    output: Output,
    first: Annotated[
        Path, typer.Argument(metavar="ORIGINAL", help="The model that is taken to be right.")
    ],
    second: Annotated[Path, typer.Argument(metavar="CANDIDATE", help="The model to check.")],
    assume: Annotated[
        list[str] | None,
        repeatable("A,B", "Keep to such inputs: dim-names, finite, nonempty."),
    ] = None,
    verification: Any = options(verify_options),
    knowledge: dict[str, Any] = options(model_options),
) -> Report:
    """Run two models on ONNX Runtime and compare their results.

    \b
    Examples:
      graphopt verify model.onnx model.opt.onnx
      graphopt verify model.onnx model.opt.onnx --input-data batch.npz --rtol 1e-3
      graphopt verify model.onnx model.int8.onnx --input-data samples/ --max-error 0.05
    """
    from graphopt.commands.comparing import verify_files

    output.progress("verifying")
    return verify_files(first, second, verification, parsing.names(assume), **knowledge)
