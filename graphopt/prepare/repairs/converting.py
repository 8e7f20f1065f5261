"""Bringing nodes that are marked as another opset's into the model's own."""

from __future__ import annotations

from graphopt.findings import Code, ModelError
from graphopt.ir import Model
from graphopt.prepare.opset.upgrading import _convert_graph, _facts_for_adapters
from graphopt.prepare.opset.upgrading import _inline_functions as inline_calls  # noqa: F401


def convert_marked(model: Model, opset: int | None) -> None:
    if any(n.opset > model.opset for n in model.graph.walk() if not n.domain):
        raise ModelError("can't lower", Code.UPGRADE_FAILED)
    if problems := _convert_graph(
        model.graph, model.opset, _facts_for_adapters(model, model.opset)
    ):
        raise ModelError("; ".join(problems.values()), Code.UPGRADE_FAILED)
