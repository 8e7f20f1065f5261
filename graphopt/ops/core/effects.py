"""What a node does besides computing, and which parts of a graph passes must leave alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphopt.ir import Function, Graph, Node, Value
from graphopt.ops.core.aliasing import AliasGraph, written_by
from graphopt.ops.core.signatures import schema_of
from graphopt.ops.core.table import OLDEST_OPSET, OPERATORS, Effect, operator_of


def effect_of(node: Node) -> Effect:
    """The node's own effect, with that of everything in its subgraphs or its function."""
    if node.function is not None:
        return _effect_in(node.function.body)
    effect = own_effect(node)
    for subgraph in node.subgraphs:
        effect |= _effect_in(subgraph)
    return effect


def own_effect(node: Node) -> Effect:
    """The effect of a node that isn't a call, apart from its subgraphs."""
    operator = operator_of(node)
    if operator is None:
        modern = node.domain or node.opset >= OLDEST_OPSET
        return Effect.PURE if modern and schema_of(node) else Effect.UNKNOWN
    return operator.effect if isinstance(operator.effect, Effect) else operator.effect(node)


def is_pure(node: Node) -> bool:
    """Whether a pass may fold, merge, move or replace the node."""
    return not node.protected and effect_of(node) is Effect.PURE


def is_removable(node: Node) -> bool:
    """Whether the node may go once nothing uses its outputs."""
    return not node.protected and effect_of(node) in (Effect.PURE, Effect.RANDOM)


def protect_state(root: Graph) -> None:
    """Mark as mutable all that a write may change, and protect the nodes that touch any of it."""
    nodes = with_callees(root)
    writers = {key for key, operator in OPERATORS.items() if operator.writes}
    written = [node.inputs[i] for node in nodes if node.key in writers for i in written_by(node)]
    if written:
        for value in AliasGraph(nodes, inner_graphs).overlapping(written):
            value.mutable = True
    for node in nodes:
        for value in node.inputs + node.outputs:
            if value.mutable:
                protect_node(node)
        if node.subgraphs and any(v.mutable for graph in node.subgraphs for v in graph.outputs):
            protect_node(node)
        if node.opset < OLDEST_OPSET and not node.domain:
            node.protected = True


def protect(values: Iterable[Value]) -> None:
    """Keep passes from reading, renaming, dropping or rewriting around these values."""
    for value in values:
        value.mutable = True
        for node in (value.producer, *value.users):
            if node is not None:
                protect_node(node.graph.owner if node.is_sink else node)


def protect_node(node: Node | None) -> None:
    """The nodes around it too: two equal Ifs that read a buffer may see different contents."""
    while node is not None:
        node.protected = True
        node = node.graph.owner


def with_callees(root: Graph) -> list[Node]:
    """All nodes of the graph and its subgraphs, and once those of each function that they call."""
    nodes = list(root.walk())
    called: set[Function] = set()
    for node in nodes:
        if node.function is not None and node.function not in called:
            called.add(node.function)
            nodes += node.function.body.walk()
    return nodes


def inner_graphs(node: Node) -> Sequence[Graph]:
    return node.subgraphs if node.function is None else (node.function.body,)


def _effect_in(graph: Graph) -> Effect:
    effect = Effect.PURE
    for node in graph:
        effect |= effect_of(node)
    return effect
