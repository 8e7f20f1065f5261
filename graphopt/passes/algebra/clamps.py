"""Chains of Relu, Clip, and Min or Max against a scalar."""

from __future__ import annotations

import math

from graphopt.ir import DType, Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.matching.clamps import CLAMPS, as_clamp

rewrite = RulePass("merge-clamps", "Merge chains of Relu, Min, Max and Clip.")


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
    if 0 in (low, high):
        edit.changes(Inexact.ZERO_SIGN)
    if (low, high) == (inner.low, inner.high):
        return outer.x
    if outer.x.sole_user is None:
        return None
    if (low, high) == (outer.low, outer.high):
        return edit.copy(node, [inner.x if v is outer.x else v for v in node.inputs]).output
    dtype = edit.dtype(node.output)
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
