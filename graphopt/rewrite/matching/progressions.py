"""Recognizing index tensors whose elements step evenly along each axis, as Range makes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, DType, Node, Shape, Value
from graphopt.ops import Reshaping, is_a
from graphopt.rewrite.rewriter import Rewriter
from graphopt.symbolic import Dim, equal

_DEPTH = 8
_LARGEST_CONSTANT = 1 << 18


class Progression(NamedTuple):
    """The element at `index` is `first + sum(index * steps)`. An axis of size 1 has step 0."""

    shape: Shape
    first: Dim
    steps: tuple[Dim, ...]

    def counts_along(self, axis: int) -> bool:
        """Whether it goes up by one along this axis, and is the same along the others."""
        wanted = (int(a == axis and dim != 1) for a, dim in enumerate(self.shape))
        return self.steps == tuple(wanted)

    def expanded(self, shape: Shape) -> Progression | None:
        extra = len(shape) - len(self.shape)
        pairs = zip(self.shape, shape[extra:], self.steps, strict=True)
        # A dim that may be 1 at run time and then be stretched has no one step.
        if not all(step == 0 or equal(ours, theirs) for ours, theirs, step in pairs):
            return None
        return Progression(shape, self.first, (0,) * extra + self.steps)

    def reshaped(self, shape: Shape) -> Progression | None:
        """Where only axes of size 1 come or go."""
        if [dim for dim in self.shape if dim != 1] != [dim for dim in shape if dim != 1]:
            return None
        steps = (step for dim, step in zip(self.shape, self.steps, strict=True) if dim != 1)
        return Progression(shape, self.first, tuple(0 if d == 1 else next(steps) for d in shape))


def progression_of(value: Value, edit: Rewriter, depth: int = _DEPTH) -> Progression | None:
    fact, node = edit.fact(value), value.producer
    shape = fact.shape
    if fact.dtype is not DType.INT64 or shape is None:
        return None
    if fact.constant is not None:
        return _of_array(fact.constant.numpy()) if fact.constant.size <= _LARGEST_CONSTANT else None
    if fact.symbolic is not None and fact.size == 1:
        return Progression(shape, fact.symbolic.item(), (0,) * len(shape))
    if node is None or node.protected or not depth:
        return None
    if node.key == "Range":
        first, step = edit.dims(node.inputs[0]), edit.dims(node.inputs[2])
        return (
            first and step and Progression(shape, first[0], (0,) if shape == (1,) else step)
        ) or None
    if node.key in ("Add", "Mul"):
        return _of_arithmetic(node, shape, edit, depth - 1)
    if node.key != "Expand" and not is_a(node, Reshaping):
        return None
    inner = progression_of(node.inputs[0], edit, depth - 1)
    return inner and (inner.expanded(shape) if node.key == "Expand" else inner.reshaped(shape))


def coordinates_of(indices: Value, edit: Rewriter) -> list[Progression] | None:
    """The indices of a GatherND or ScatterND, as one progression for each axis that they name."""
    fact, concat = edit.fact(indices), indices.produced_by("Concat")
    shape, constant = fact.shape, fact.constant
    if not shape:
        return None
    if constant is not None and constant.size <= _LARGEST_CONSTANT:
        found = [_of_array(column) for column in np.moveaxis(constant.numpy(), -1, 0)]
    else:
        stacked = concat is not None and concat.attributes["axis"] in (-1, len(shape) - 1)
        columns = concat.inputs if concat is not None and stacked else [indices]
        found = [(p := progression_of(c, edit)) and p.reshaped(shape[:-1]) for c in columns]
    coordinates = [each for each in found if each is not None]
    return coordinates if len(coordinates) == len(found) == shape[-1] and found else None


def _of_array(array: Array) -> Progression | None:
    if not array.size:
        return None
    first = int(array.flat[0])
    steps = tuple(
        int(array.take(1, axis).flat[0]) - first if size > 1 else 0
        for axis, size in enumerate(array.shape)
    )
    if max(map(abs, (first, *steps))) >= 2**31:
        return None
    grid: tuple[Array, ...] = np.indices(array.shape, sparse=True)
    even = (array == first + sum(i * step for i, step in zip(grid, steps, strict=True))).all()
    return Progression(array.shape, first, steps) if even else None


def _of_arithmetic(node: Node, shape: Shape, edit: Rewriter, depth: int) -> Progression | None:
    operands = []
    for value in node.inputs:
        inner = progression_of(value, edit, depth)
        if (operand := inner and inner.expanded(shape)) is None:
            return None
        operands.append(operand)
    a, b = sorted(operands, key=lambda operand: operand.steps.count(0))
    if node.key == "Add":
        steps = tuple(x + y for x, y in zip(a.steps, b.steps, strict=True))
        return Progression(shape, a.first + b.first, steps)
    if any(step != 0 for step in b.steps):
        return None
    return Progression(shape, a.first * b.first, tuple(step * b.first for step in a.steps))
