"""Checks on the attributes and lesser inputs of a node, such as its bias or its strides.

A rule doesn't declare an input that it only checks, so that it runs when that one is unknown.
"""

from __future__ import annotations

from collections.abc import Callable

from graphopt.findings import Code
from graphopt.ir import DType, Shape
from graphopt.ops.core.rules import Ints
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.symbolic import Dim, at_most, broadcastable, product


def invalid(message: str) -> ContradictionError:
    return ContradictionError(Code.INVALID_NODE, message)


def positive(op: Site, name: str, default: int | None = None) -> int:
    """An integer attribute of at least 1. Without a default it is required."""
    value = op.required(name) if default is None else op.attr(name, default)
    if not isinstance(value, int) or value < 1:
        raise invalid(f"{name} is {value}, but must be a positive integer")
    return value


def integers(op: Site, name: str, count: int, least: int, *, required: bool = False) -> Ints:
    """An attribute of `count` integers, each of which is `least` by default."""
    values = op.required(name) if required else op.attr(name) or (least,) * count
    if not isinstance(values, tuple) or not all(isinstance(value, int) for value in values):
        raise invalid(f"the attribute '{name}' must be of type ints")
    if len(values) != count:
        raise invalid(f"{name} has {len(values)} values, but needs {count}")
    if values and min(values) < least:
        raise invalid(f"{name} is {list(values)}, but none may be below {least}")
    return values


def listed(op: Site, name: str) -> Ints:
    """A required attribute of any number of sizes."""
    values = op.required(name)
    return integers(op, name, len(values) if isinstance(values, tuple) else 1, 0)


def choice(op: Site, name: str, *allowed: str) -> str:
    """A string attribute. The first choice is its default."""
    value = op.attr(name) or allowed[0]
    if value not in allowed:
        raise invalid(f"{name} is {value!r}, but must be one of {', '.join(allowed)}")
    return value


def named_dtype(name: str, otherwise: DType | Callable[[Site], DType]) -> Callable[[Site], DType]:
    """As a `dtype`: the one that this attribute gives."""

    def read(op: Site) -> DType:
        number = op.attr(name)
        if not number:
            return otherwise(op) if callable(otherwise) else otherwise
        try:
            return DType(number)
        except ValueError:
            raise invalid(f"{name} is {number}, which is no element type") from None

    return read


def shape_of(op: Site, index: int) -> Shape | None:
    """None for an input that is left out, or whose rank is unknown."""
    return op.facts[index].shape if index < len(op.facts) else None


def expect(op: Site, index: int, what: str, *wanted: Dim | None) -> None:
    """Require an input, if it is given, to have this shape. None matches any size."""
    shape = shape_of(op, index)
    if shape is None:
        return
    op.rank(shape, what, len(wanted), len(wanted))
    for axis, (dim, size) in enumerate(zip(shape, wanted, strict=True)):
        if size is not None and dim != size:
            op.same(dim, size, f"axis {axis} of {what} and the size that it needs")


def expect_size(op: Site, index: int, what: str, size: Dim) -> None:
    """Require an input, if it is given, to have this many elements."""
    shape = shape_of(op, index)
    if shape is not None:
        op.same(product(shape), size, f"the size of {what} and the size that it needs")


def expect_broadcast(op: Site, index: int, what: str, target: Shape) -> None:
    """Require an input, if it is given, to broadcast to a shape without widening it."""
    shape = shape_of(op, index)
    if shape is None:
        return
    op.rank(shape, what, 0, len(target))
    message = what + " has a dim of {}, which doesn't broadcast to {}"
    for dim, size in zip(reversed(shape), reversed(target), strict=False):
        if dim != size and dim != 1:
            op.require(
                at_most(dim, 1) if size == 1 else broadcastable(dim, size), message, dim, size
            )


def scalar(op: Site, index: int, what: str) -> Dim | None:
    """The value of an integer input of one element, perhaps as a placeholder."""
    if op.fact(index) is None:
        return None
    expect_size(op, index, what, 1)
    elements = op.elements(index)
    value = None if elements is None else elements.item()
    return value if isinstance(value, Dim) else None


def size_from(op: Site, index: int, what: str, axis: int) -> Dim:
    """The size of an output's axis, which an input of one element gives."""
    value = scalar(op, index, what)
    if value is None:
        return op.unknown(axis, op.value_causes(index))
    op.require(at_most(0, value), what + " is {}, but can't be negative", value)
    return op.size(value)
