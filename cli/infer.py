from pathlib import Path
from typing import Annotated, Any

import typer

from graphopt.gates import Gates
from graphopt.report.model import Report

from . import parsing
from .command import command, options
from .groups import Jobs, TargetName, gate_options, model_options, repeatable
from .output import Output


@command
def infer(
    output: Output,
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL", help="Models, or folders of them.")
    ],
    out: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the model with its shapes; a folder for several.",
        ),
    ] = None,
    sweep: Annotated[
        list[str] | None, repeatable("NAME=SIZES", "Try every combination of these: batch=1,8.")
    ] = None,
    assume: Annotated[
        list[str] | None, repeatable("A", "With nonempty, shapes assume that no input dim is 0.")
    ] = None,
    target: TargetName = None,
    jobs: Jobs = 1,
    knowledge: dict[str, Any] = options(model_options),
    gates: Gates = options(gate_options),
) -> Report:
    """Report every shape, what is broken, and what is unknown.

    \b
    Examples:
      graphopt infer model.onnx
      graphopt infer model.onnx --dim batch=1 --shape input_ids:1,128 --require-static
      graphopt infer model.onnx --sweep batch=1,8 --sweep sequence=128,512
      graphopt infer model.onnx --target opencv4
      graphopt infer models/ --jobs 4 --report report.html
    """
    from graphopt.commands.inferring import infer_files

    axes = parsing.assignments("--sweep", parsing.separated(sweep), parsing.sweep)
    knowledge |= {"sweep": axes, "assume": parsing.names(assume)}
    return infer_files(models, out, jobs, output.progress, target=target, gates=gates, **knowledge)
