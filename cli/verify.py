from pathlib import Path
from typing import Annotated, Any

import typer

from graphopt.report.model import Report

from . import parsing
from .command import command, options
from .groups import model_options, repeatable, sharding_options, verify_options
from .output import Output


@command
def verify(
    output: Output,
    first: Annotated[
        Path, typer.Argument(metavar="ORIGINAL", help="The model that is taken to be right.")
    ],
    others: Annotated[
        list[Path],
        typer.Argument(metavar="CANDIDATE", help="The model to check, or its ranks in order."),
    ],
    replicas: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="One file stands for this many ranks.")
    ] = None,
    static: Annotated[
        bool, typer.Option(help="Only prove the ranks right; run nothing.", show_default=False)
    ] = False,
    assume: Annotated[
        list[str] | None,
        repeatable("A,B", "Try only inputs that meet these: dim-names, finite, nonempty."),
    ] = None,
    sharding: Any = options(sharding_options),
    verification: Any = options(verify_options),
    knowledge: dict[str, Any] = options(model_options),
) -> Report:
    """Run two models on ONNX Runtime and compare their results.

    The second may be sharded: its ranks are run in lockstep, and proved where they can be.

    \b
    Examples:
      graphopt verify model.onnx model.opt.onnx
      graphopt verify model.onnx model.opt.onnx --input-data batch.npz --rtol 1e-3
      graphopt verify model.onnx model.int8.onnx --input-data samples/ --max-error 0.05
      graphopt verify model.onnx rank0.onnx rank1.onnx
    """
    from graphopt.commands.comparing import verify_files

    output.progress("verifying")
    sharding = sharding._replace(replicas=replicas, static=static)
    return verify_files(first, others, sharding, verification, parsing.names(assume), **knowledge)
