"""Chains of Relu, Clip, and Min or Max against a scalar."""

from __future__ import annotations

import math

from graphopt.ir import DType, Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.matching.clamps import CLAMPS, as_clamp
from graphopt.rewrite.matching.formulas import consumer, private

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


@rewrite("Max", "Min", changes=Inexact.ZERO_SIGN)
def join_extrema(node: Node, edit: Rewriter) -> Value | None:
    """Max(Max(a, b), c) -> Max(a, b, c), and likewise for Min"""
    if consumer(node.output, node.key):
        return None  # The outermost takes in all at once, which keeps a long chain linear.
    operands, stack = [], node.inputs[::-1]
    while stack:
        if inner := private(operand := stack.pop(), node.key):
            stack += inner.inputs[::-1]
        else:
            operands.append(operand)
    # Against a number, each is a clamp, which the next tool knows better.
    if operands == node.inputs or any(value.constant is not None for value in operands):
        return None
    return edit.copy(node, dict.fromkeys(operands)).output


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
