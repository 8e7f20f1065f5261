"""Chains of Relu, Clip, and Min or Max against a scalar."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.passes.elements import fills_output
from graphopt.passes.runtime_kernels import can_add
from graphopt.passes.zero_signs import zero_sign_matters
from graphopt.pipeline import Rewriter, RulePass

rewrite = RulePass("merge-clamps", "Merge chains of Relu, Min, Max and Clip.")

CLAMPS = ("Relu", "Clip", "Min", "Max")


class Clamp(NamedTuple):
    """min(max(x, low), high), with low <= high. NaN passes through."""

    x: Value
    low: float
    high: float

    def __call__(self, number: float) -> float:
        return min(max(number, self.low), self.high)


def as_clamp(edit: Rewriter, node: Node | None) -> Clamp | None:
    if node is None:
        return None
    x, dtype = node.inputs[0], edit.dtype(node.output)
    if not dtype or dtype is DType.BFLOAT16:
        return None
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    if node.key == "Relu":
        return Clamp(x, 0, high)
    if node.key == "Clip":
        if dtype.is_float:  # A bound that is left out still turns an infinity into a number.
            high = float(np.finfo(dtype.numpy if node.opset >= 11 else np.float32).max)
            low = -high
        lows, highs = edit.setting(node, "min", (low,)), edit.setting(node, "max", (high,))
        if not (lows and highs) or math.isnan(lows[0]) or math.isnan(highs[0]):
            return None
        return Clamp(x, min(lows[0], highs[0]), highs[0])
    for x, other in (node.inputs, node.inputs[::-1]) if len(node.inputs) == 2 else ():
        bound = edit.scalar(other)
        if bound is not None and not math.isnan(bound) and fills_output(edit, x, node):
            return Clamp(x, bound, high) if node.key == "Max" else Clamp(x, low, bound)
    return None


@rewrite(*CLAMPS)
def merge_clamps(node: Node, edit: Rewriter) -> Value | None:
    """Clip(Relu(x), low, high), Min(Max(x, low), high), ... -> one Clip"""
    if not any(value.produced_by(*CLAMPS) for value in node.inputs):
        return None
    outer = as_clamp(edit, node)
    inner = as_clamp(edit, outer.x.produced_by(*CLAMPS)) if outer else None
    if outer is None or inner is None:
        return None
    low, high = outer(inner.low), outer(inner.high)
    # The operators differ in which zero they give for -0.0 against a bound of 0.
    if 0 in (low, high) and zero_sign_matters(edit, node.output):
        return None
    if (low, high) == (inner.low, inner.high):
        return outer.x
    if outer.x.sole_user is None:
        return None
    if (low, high) == (outer.low, outer.high):
        return edit.copy(node, [inner.x if v is outer.x else v for v in node.inputs]).output
    dtype = edit.dtype(node.output)
    if not can_add(edit, "Clip", edit.dtype(inner.x)):
        return None
    return edit.add("Clip", inner.x, min=_typed(low, dtype), max=_typed(high, dtype))


@rewrite("Clip")
def skip_unbounded_clip(node: Node, edit: Rewriter) -> Value | None:
    """Clip(x, -inf, inf) -> x, and likewise at the limits of an integer type"""
    clamp, dtype = as_clamp(edit, node), edit.dtype(node.output)
    if clamp is None:
        return None
    limits = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return clamp.x if (clamp.low, clamp.high) == limits else None


def _typed(bound: float, dtype: DType) -> float:
    return float(bound) if dtype.is_float else bound
