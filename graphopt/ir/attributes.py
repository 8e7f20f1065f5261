"""Attribute values, and the one visitor over them.

An attribute is an int, a float, a str (bytes if it isn't UTF-8), a `Tensor`, a `Graph`, a tuple
of one of these, a `Reference`, or a proto that graphopt doesn't look into.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from graphopt.ir.graph import Graph
from graphopt.ir.tensor import Tensor

T = TypeVar("T")


class Reference:
    """In a function's body: whatever the call gives for the attribute of this name."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class AttributeVisitor(Generic[T]):
    """Printing, structural identity and cloning each say what to do with each kind."""

    def visit_all(self, attributes: Mapping[str, Any]) -> dict[str, T]:
        return {name: self.visit(value) for name, value in attributes.items()}

    def visit(self, value: Any) -> T:
        if isinstance(value, int | float | str | bytes):
            return self.scalar(value)
        if isinstance(value, tuple):
            return self.sequence([self.visit(item) for item in value])
        if isinstance(value, Tensor):
            return self.tensor(value)
        if isinstance(value, Graph):
            return self.graph(value)
        if isinstance(value, Reference):
            return self.reference(value)
        return self.proto(value)

    def scalar(self, value: int | float | str | bytes) -> T:
        raise NotImplementedError

    def sequence(self, items: list[T]) -> T:
        raise NotImplementedError

    def tensor(self, tensor: Tensor) -> T:
        raise NotImplementedError

    def graph(self, graph: Graph) -> T:
        raise NotImplementedError

    def reference(self, reference: Reference) -> T:
        raise NotImplementedError

    def proto(self, proto: Any) -> T:
        raise NotImplementedError
