"""What a node does besides computing, and which parts of a graph passes must leave alone."""

from __future__ import annotations

from graphopt.ir import ABSENT, Graph, Node, Value
from graphopt.ops.signatures import schema_of
from graphopt.ops.table import OLDEST_OPSET, Effect, operator_of


def effect_of(node: Node) -> Effect:
    """The node's own effect, with that of everything in its subgraphs or its function."""
    if node.function is not None:
        return _effect_in(node.function.body)
    operator = operator_of(node)
    if operator is None:
        modern = node.domain or node.opset >= OLDEST_OPSET
        effect = Effect.PURE if modern and schema_of(node) else Effect.UNKNOWN
    elif isinstance(operator.effect, Effect):
        effect = operator.effect
    else:
        effect = operator.effect(node)
    for subgraph in node.subgraphs:
        effect |= _effect_in(subgraph)
    return effect


def is_pure(node: Node) -> bool:
    """Whether a pass may fold, merge, move or replace the node."""
    return not node.pinned and effect_of(node) is Effect.PURE


def is_removable(node: Node) -> bool:
    """Whether the node may go once nothing uses its outputs."""
    return not node.pinned and effect_of(node) in (Effect.PURE, Effect.RANDOM)


def protect_state(root: Graph) -> None:
    """Mark the values that some node overwrites as mutable, and pin the nodes that touch them."""
    nodes = list(root.walk())
    for node in nodes:
        for value in _written_by(node):
            value.mutable = True
    for node in nodes:
        for value in node.inputs + node.outputs:
            if value.mutable:
                node.pinned = True
        if node.opset < OLDEST_OPSET and not node.domain:
            node.pinned = True


def _written_by(node: Node) -> list[Value]:
    if node.function is not None:
        # Which arguments the body overwrites isn't tracked.
        written = node.inputs if Effect.WRITES in effect_of(node) else []
    elif (operator := operator_of(node)) is not None and operator.writes:
        written = [node.inputs[index] for index in operator.writes if index < len(node.inputs)]
    else:
        return []
    # A writer's outputs may be other names for the same memory.
    return [value for value in written + node.outputs if value is not ABSENT] if written else []


def _effect_in(graph: Graph) -> Effect:
    effect = Effect.PURE
    for node in graph:
        effect |= effect_of(node)
    return effect
