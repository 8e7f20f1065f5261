"""Estimating what `--assume dim-names` would save, from one walk over the optimized graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable

from graphopt.analyses import Queries
from graphopt.inference.constraints.indices import lookups
from graphopt.ir import Node, Shape
from graphopt.ops import is_pure
from graphopt.rewrite.building.reshapes import constant_target
from graphopt.symbolic import Dim, as_declared, product, symbols_of


def kept_for_names(ask: Queries) -> list[Node]:
    """The nodes that are there only because dims of one name may differ. There may be more."""
    graph = ask.model.graph
    dims = (dim for value in graph.inputs for dim in ask.shape(value) or ())
    if not any(each.namesake for each in symbols_of(dims)):
        return []
    spared: dict[Node, None] = {}
    unread: set[tuple[Node, int]] = set()
    sizes: dict[Hashable, Shape] = {}
    for node, needed, size, _ in lookups(ask.inference):
        if needed != size and as_declared(needed) == as_declared(size) and _keeps_count(node, ask):
            unread.add((node, 1))
            spared[node] = None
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
            if result != after and (first := _undone_by(node, after, ask)) is not None:
                spared |= dict.fromkeys([first, node])
                unread.update([(first, 1), (node, 1)])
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


def _keeps_count(node: Node, ask: Queries) -> bool:
    """Whether a lookup would only count through its table, as is done with a mask."""
    table, result = ask.shape(node.inputs[0]), ask.shape(node.outputs[0])
    if table is None or result is None:
        return False
    return as_declared(product(table)) == as_declared(product(result))


def _undone_by(node: Node, result: Shape, ask: Queries) -> Node | None:
    """The first of Reshape(Transpose(Reshape(x))), if all three would only permute x."""
    middle = node.inputs[0].produced_by("Transpose")
    first = middle and middle.inputs[0].produced_by("Reshape")
    source = first and ask.shape(first.inputs[0])
    return first if source and Counter(_declared(source)) == Counter(result) else None


def _needs_no_sizes(node: Node, source: Shape, result: Shape) -> bool:
    if node.key == "Reshape":
        return constant_target(source, result) is not None
    return all(isinstance(dim, int) or dim in source for dim in result)
