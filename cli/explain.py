from pathlib import Path
from typing import Annotated, Any

import typer

from graphopt.report.model import Report

from .command import command, options
from .groups import model_options, replica_options, sharding_options
from .output import Output


@command
def explain(
    output: Output,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model, or its first rank.")],
    variable: Annotated[
        str, typer.Argument(metavar="VARIABLE", help="A variable, a node or a symbol.")
    ],
    rank: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A further rank of the same sharded model. Repeatable."),
    ] = None,
    original: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The unsharded model, to show the variable's placement."),
    ] = None,
    sharding: Any = options(sharding_options),
    knowledge: dict[str, Any] = options(model_options),
    replicas: Any = options(replica_options),
) -> Report:
    """Say why a variable has its shape, or has none.

    With several ranks or a replica option, also why it may differ between replicas.

    \b
    Examples:
      graphopt explain model.onnx logits
      graphopt explain model.onnx audio --value frames=200
      graphopt explain rank0.onnx y --rank rank1.onnx --equal x
      graphopt explain rank0.onnx y --rank rank1.onnx --original model.onnx
    """
    from graphopt.commands.inspecting import explain_variable

    return explain_variable(
        [model, *(rank or ())], variable, replicas, original, sharding, **knowledge
    )
