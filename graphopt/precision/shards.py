"""Opening the weights that differ between ranks, which the other passes must leave alone."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from graphopt.ir import Model, Node, Value
from graphopt.replica import ReplicaOptions


def float_constants(model: Model, said: ReplicaOptions) -> Iterator[Value]:
    """Those that no option names. Ask before the shards are protected."""
    patterns = (*said.equal, *said.differs, *said.expect_equal)
    for value in (value for graph in model.graph.graphs() for value in graph.initializers):
        is_named = any(fnmatchcase(value.name, pattern) for pattern in patterns)
        if value.constant is not None and value.constant.dtype.is_float and not is_named:
            yield value


def release(constants: Collection[Value]) -> None:
    """Each rank's file has its own data, and every rank is lowered by one plan."""
    shards = [value for value in constants if value.mutable]
    for value in shards:
        assert value.initializer is not None
        value.mutable = False
        value.graph.add_initializer(value, value.initializer)  # So that inference hears of it.
    for value in shards:
        for user in value.users:
            node: Node | None = user
            while node is not None and not _has_other_cause(node):
                node.protected, node = False, node.graph.owner


def _has_other_cause(node: Node) -> bool:
    ends = (value for graph in node.subgraphs for value in graph.outputs)
    inner = (each for graph in node.subgraphs for each in graph)
    touched = (*node.inputs, *node.outputs, *ends)
    return any(value.mutable for value in touched) or any(each.protected for each in inner)
