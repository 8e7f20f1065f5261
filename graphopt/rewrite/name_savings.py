"""Estimating what `--assume dim-names` would save, from one walk over the optimized graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from graphopt.analyses import Queries
from graphopt.ir import Node, Shape
from graphopt.ops import is_pure
from graphopt.rewrite.building.reshapes import constant_target
from graphopt.symbolic import Dim, as_declared, symbols_of


def kept_for_names(ask: Queries) -> list[Node]:
    """The nodes that are there only because dims of one name may differ. There may be more."""
    graph = ask.model.graph
    dims = (dim for value in graph.inputs for dim in ask.shape(value) or ())
    if not any(each.namesake for each in symbols_of(dims)):
        return []
    spared: dict[Node, None] = {}
    unread: set[tuple[Node, int]] = set()
    sizes: dict[Hashable, Shape] = {}
    for node in graph:
        if node.key in ("Reshape", "Expand") and len(node.inputs) == 2:
            source, result = ask.shape(node.inputs[0]), ask.shape(node.output)
            if source is None or result is None:
                continue
            before, after = _declared(source), _declared(result)
            if before == after and source != result:
                spared[node] = None
            if (before, after) != (source, result) and _needs_no_sizes(node, before, after):
                unread.add((node, 1))
        elif len(node.outputs) == 1 and (fact := ask.fact(node.output)).symbolic is not None:
            elements = tuple(fact.symbolic.flat)
            key = fact.type, _declared(elements) if fact.dtype.is_integer else elements
            if sizes.setdefault(key, elements) != elements:
                spared[node] = None
                unread.update((node, index) for index in range(len(node.inputs)))
    for node in reversed(list(graph)) if unread else ():
        uses = [use for value in node.outputs for use in value.uses]
        if uses and unread.issuperset(uses) and is_pure(node):
            spared[node] = None
            unread.update((node, index) for index in range(len(node.inputs)))
    return list(spared)


def _declared(dims: Iterable[Dim]) -> Shape:
    return tuple(map(as_declared, dims))


def _needs_no_sizes(node: Node, source: Shape, result: Shape) -> bool:
    if node.key == "Reshape":
        return constant_target(source, result) is not None
    return all(isinstance(dim, int) or dim in source for dim in result)
