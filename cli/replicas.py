from pathlib import Path
from typing import Annotated, Any

import typer

from graphopt.gates import Gates
from graphopt.report.model import Report

from .command import command, options
from .groups import gate_options, model_options, replica_options
from .output import Output


@command
def replicas(
    output: Output,
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL", help="A model, or the ranks of a sharded one."),
    ],
    facts: Any = options(replica_options),
    knowledge: dict[str, Any] = options(model_options),
    gates: Gates = options(gate_options),
) -> Report:
    """Find the tensors that are the same on all devices.

    \b
    Examples:
      graphopt replicas rank0.onnx rank1.onnx --equal x --expect-equal y
      graphopt replicas train.onnx --replicas 8 --equal 'param*' --state new_w=w
    """
    from graphopt.commands.inspecting import report_replicas

    return report_replicas(models, facts, gates, **knowledge)
