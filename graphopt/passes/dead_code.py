"""Removing what nothing reads."""

from __future__ import annotations

from graphopt.pipeline import Stage, Unit, editable_graphs, graph_pass


@graph_pass("remove-dead-code", stage=Stage.PREPARE)
def remove_dead_code(unit: Unit) -> None:
    """Remove nodes and initializers that no output depends on, unless they have effects."""
    for graph in editable_graphs(unit):
        unit.edit.erase_unused([value for value in graph.values() if not value.uses])
