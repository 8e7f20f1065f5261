"""Removing what nothing reads."""

from __future__ import annotations

from graphopt.pipeline import SOURCE_NAMES, Unit, graph_pass
from graphopt.rewrite import editable_graphs


@graph_pass("remove-dead-code", preserves=(SOURCE_NAMES, "origins"))
def remove_dead_code(unit: Unit) -> None:
    """Remove nodes and initializers that no output depends on, unless they have effects."""
    for graph in editable_graphs(unit):
        unit.edit.erase_unused([value for value in graph.values() if not value.uses])
