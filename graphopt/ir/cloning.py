"""Copies of graphs, and of a function's body for one call."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy as shallow_copy
from typing import Any

from graphopt.ir.attributes import AttributeVisitor, Reference
from graphopt.ir.graph import ABSENT, Graph, Node, Port, Value
from graphopt.ir.model import Model
from graphopt.ir.tensor import Tensor


def clone_graph(graph: Graph) -> Graph:
    """A copy that shares only the tensors, and the outer values that the graph captures."""
    return _Cloner({}, {}).graph(graph)


def clone_model(model: Model) -> Model:
    """A copy to try an edit on. It shares the weights and the functions."""
    twin = shallow_copy(model)
    twin.graph, twin.opsets = clone_graph(model.graph), dict(model.opsets)
    return twin


def instantiate(call: Node) -> Graph:
    """The body of the called function, with the call's attributes filled in.

    It has one input for each that the call gives, and stands outside the model.
    """
    assert call.function is not None
    body = call.function.body
    left_out = {v: ABSENT for index, v in enumerate(body.inputs) if call.optional(index) is None}
    return _Cloner(left_out, {**call.function.defaults, **call.attributes}).graph(body)


class _Cloner(AttributeVisitor[Any]):
    def __init__(self, copies: dict[Value, Value], arguments: Mapping[str, Any]) -> None:
        self.copies = {ABSENT: ABSENT, **copies}
        self.arguments = arguments

    def graph(self, graph: Graph) -> Graph:
        copy = Graph(graph.source)
        for value in graph.values():
            if value not in self.copies:
                twin = self.copies[value] = Value(value.name)
                twin.graph, twin.info, twin.mutable = copy, value.info, value.mutable
        for value in graph.inputs:
            if self.copies[value] is not ABSENT:
                copy.add_input(self.copies[value])
        for value in graph.initializers:
            assert value.initializer is not None
            copy.add_initializer(self.copies[value], value.initializer)
        for node in graph:
            copy.insert(self.node(node))
        copy.set_outputs(
            (Port(port.name, port.info), self.copies.get(value, value))
            for port, value in zip(graph.ports, graph.outputs, strict=True)
        )
        return copy

    def node(self, node: Node) -> Node:
        attributes = self.visit_all(node.attributes)
        copy = Node(
            node.op_type,
            [self.copies.get(value, value) for value in node.inputs],
            [self.copies[value] for value in node.outputs],
            {name: value for name, value in attributes.items() if value is not None},
            opset=node.opset,
            domain=node.domain,
            name=node.name,
            function=node.function,
        )
        copy.origin, copy.protected = node.origin, node.protected
        if not any(isinstance(value, Reference) for value in node.attributes.values()):
            copy.source = node.source
        return copy

    def reference(self, reference: Reference) -> Any:
        given = self.arguments.get(reference.name)
        return None if given is None else _Cloner({}, {}).visit(given)

    def scalar(self, value: int | float | str | bytes) -> Any:
        return value

    def sequence(self, items: list[Any]) -> Any:
        return tuple(items)

    def tensor(self, tensor: Tensor) -> Any:
        return tensor

    def proto(self, proto: Any) -> Any:
        return proto
