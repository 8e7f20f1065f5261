"""Families of operators. Each class is a typed view of a node that belongs to it."""

from __future__ import annotations

from graphopt.ir import Node, Value


class Family:
    """Any operator."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node


class Elementwise(Family):
    """Each output element depends only on the elements at its place in the broadcast inputs."""

    __slots__ = ()


class Unary(Elementwise):
    """Elementwise, with one input and one output."""

    __slots__ = ()

    @property
    def operand(self) -> Value:
        return self.node.inputs[0]


class Binary(Elementwise):
    """Elementwise, with exactly two inputs."""

    __slots__ = ()

    @property
    def lhs(self) -> Value:
        return self.node.inputs[0]

    @property
    def rhs(self) -> Value:
        return self.node.inputs[1]


class Commutative(Binary):
    """Gives the same bits with its inputs swapped."""

    __slots__ = ()


class Reduction(Family):
    """One of the Reduce operators: `axes` is an attribute or input 1."""

    __slots__ = ()

    @property
    def keeps_dims(self) -> bool:
        return bool(self.node.attributes.get("keepdims", 1))


class Reshaping(Family):
    """Gives the elements of input 0, in their order, another shape."""

    __slots__ = ()

    @property
    def data(self) -> Value:
        return self.node.inputs[0]
