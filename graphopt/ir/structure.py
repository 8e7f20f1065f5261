"""Structural identity: keys that are equal, and hash alike, for things that are built alike."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from graphopt.ir.attributes import AttributeVisitor, Reference
from graphopt.ir.graph import ABSENT, Graph, Node, Value
from graphopt.ir.tensor import Tensor


class TensorKey:
    """Compares tensors by their data, of which it reads as little as it can."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __hash__(self) -> int:
        return hash(self.tensor.fingerprint())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorKey) and self.tensor.same_data(other.tensor)


def operation_key(node: Node) -> Hashable:
    """Equal for nodes that would compute the same from the same inputs. Names don't count."""
    return _Structure().operation(node)


def graph_key(graph: Graph) -> Hashable:
    """Equal for graphs that differ only in their names and declarations."""
    return _Structure().graph(graph)


class _Structure(AttributeVisitor[Hashable]):
    def __init__(self) -> None:
        # A graph's own values are known by number, and those it captures by identity.
        self.numbers: dict[Value, int] = {}

    def operation(self, node: Node) -> Hashable:
        attributes = frozenset(self.visit_all(node.attributes).items()) if node.attributes else ()
        outputs = tuple([value is not ABSENT for value in node.outputs])
        return node.key, node.opset, node.function, attributes, outputs

    def scalar(self, value: int | float | str | bytes) -> Hashable:
        # As numbers, 0.0 would equal -0.0 and a NaN nothing at all.
        return (float, value.hex()) if isinstance(value, float) else value

    def sequence(self, items: list[Hashable]) -> Hashable:
        return tuple(items)

    def tensor(self, tensor: Tensor) -> Hashable:
        return TensorKey(tensor)

    def graph(self, graph: Graph) -> Hashable:
        for value in graph.values():
            self.numbers[value] = len(self.numbers)
        data = tuple((self.numbers[v], self.visit(v.initializer)) for v in graph.initializers)
        nodes = tuple((self.operation(node), self._reads(node)) for node in graph)
        return len(graph.inputs), data, nodes, self._reads(graph.sink)

    def reference(self, reference: Reference) -> Hashable:
        return Reference, reference.name

    def proto(self, proto: Any) -> Hashable:
        return proto.DESCRIPTOR.name, proto.SerializeToString(deterministic=True)

    def _reads(self, node: Node) -> Hashable:
        return tuple(self.numbers.get(value, value) for value in node.inputs)
