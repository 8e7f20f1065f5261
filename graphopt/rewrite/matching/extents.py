"""The range of a mask's elements, and whether an infinity or a NaN may be among them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.ir import DType, Value
from graphopt.ops import Trait, has_trait
from graphopt.rewrite.rewriter import Rewriter

_MOST_NODES = 48
_LARGEST_CONSTANT = 1 << 22


class Extent(NamedTuple):
    """What a tensor's elements may be."""

    low: float  # Of the finite ones.
    high: float
    minus_infinity: bool = False
    poison: bool = False  # NaN or +inf, either of which makes a whole row of a Softmax NaN.

    def __or__(self, other: Extent) -> Extent:
        return Extent(
            min(self.low, other.low),
            max(self.high, other.high),
            self.minus_infinity or other.minus_infinity,
            self.poison or other.poison,
        )


def extent(edit: Rewriter, value: Value) -> Extent:
    return _Extents(edit).of(value)


class _Extents:
    def __init__(self, edit: Rewriter) -> None:
        self.edit = edit
        self.budget = _MOST_NODES

    def of(self, value: Value) -> Extent:
        fact, node = self.edit.fact(value), value.producer
        if fact.dtype is DType.BOOL or fact.dtype.is_integer:
            return Extent(*fact.dtype.limits)
        most = float(np.finfo(np.float16 if fact.dtype is DType.FLOAT16 else np.float32).max)
        anything = Extent(-most, most, True, True)
        self.budget -= 1
        if fact.dtype not in (DType.FLOAT, DType.FLOAT16) or self.budget < 0:
            return anything
        if fact.constant is not None and fact.constant.size <= _LARGEST_CONSTANT:
            data = fact.constant.numpy()
            finite = data[np.isfinite(data)]
            low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
            return Extent(low, high, bool((data == -np.inf).any()), not (data < np.inf).all())
        if node is None or node.protected:
            return anything
        if has_trait(node, Trait.MOVES):
            return self.of(node.inputs[0])
        if node.key == "Trilu":
            return self.of(node.inputs[0]) | Extent(0, 0)
        if node.key == "ConstantOfShape":
            fill = node.attributes["value"].numpy().item() if node.attributes else 0.0
            finite_fill = fill if abs(fill) <= most else 0.0
            return Extent(finite_fill, finite_fill, fill == -np.inf, not fill < np.inf)
        if node.key == "Where":
            return self.of(node.inputs[1]) | self.of(node.inputs[2])
        if node.key == "Cast":
            return _rounded(self.of(node.inputs[0]), most)
        if node.key in ("Add", "Sub", "Mul"):
            result = _combined(node.key, self.of(node.inputs[0]), self.of(node.inputs[1]))
            return anything if result is None else _rounded(result, most)
        return anything


def _combined(key: str, a: Extent, b: Extent) -> Extent | None:
    if a.poison or b.poison:
        return None
    if key == "Add":
        return Extent(a.low + b.low, a.high + b.high, a.minus_infinity or b.minus_infinity)
    if a.minus_infinity or b.minus_infinity:
        return None
    if key == "Sub":
        return Extent(a.low - b.high, a.high - b.low)
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return Extent(min(corners), max(corners))


def _rounded(exact: Extent, most: float) -> Extent:
    return Extent(
        max(exact.low, -most),
        min(exact.high, most),
        exact.minus_infinity or exact.low < -most,
        exact.poison or exact.high > most,
    )
