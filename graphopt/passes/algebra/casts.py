"""Casts that do nothing, or that can be done in one step."""

from __future__ import annotations

from graphopt.analyses.uniformity import is_plain
from graphopt.ir import DType, Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter

rewrite = RulePass("simplify-casts", "Remove idle casts and merge lossless chains of them.")


@rewrite("Cast", "CastLike")
def skip_idle_cast(node: Node, edit: Rewriter) -> Value | None:
    """Cast(x, to=the type of x) -> x"""
    dtype = edit.dtype(node.output)
    # A cast to an 8-bit float saturates infinities, even from the same type.
    if not (is_plain(dtype) or dtype is DType.STRING):
        return None
    return node.inputs[0] if edit.dtype(node.inputs[0]) is dtype else None


@rewrite("CastLike")
def name_cast_type(node: Node, edit: Rewriter) -> Value | None:
    """CastLike(x, y) -> Cast(x, to=the type of y)"""
    dtype = edit.dtype(node.inputs[1])
    return edit.add("Cast", node.inputs[0], to=dtype, **node.attributes) if dtype else None


@rewrite("Cast")
def skip_lossless_cast(node: Node, edit: Rewriter) -> Value | None:
    """Cast(Cast(x, wider), to) -> Cast(x, to)"""
    inner = node.inputs[0].produced_by("Cast")
    if inner is None:
        return None
    (x,) = inner.inputs
    source, middle, target = edit.dtype(x), edit.dtype(inner.output), edit.dtype(node.output)
    if not all(map(is_plain, (source, middle, target))) or not _is_detour(source, middle, target):
        return None
    return x if source is target else edit.add("Cast", x, to=target)


def _is_detour(source: DType, middle: DType, target: DType) -> bool:
    if source.is_integer and middle.is_float:
        if target.is_integer:  # Out of range, an integer wraps and a float is undefined.
            return middle.holds_every(source) and target.holds_every(source)
        return target is DType.BOOL or middle.holds_every(source)
    wraps_anyway = source.is_integer and middle.is_integer and target.is_integer
    return middle.holds_every(source) or (wraps_anyway and target.bits <= middle.bits)
