"""Arithmetic that can be done in fewer steps.

Float sums are never regrouped, since `(x + 1) + 1e-8` and `x + (1 + 1e-8)` differ wholly at -1.
Nor does Log(Softmax(x)) become LogSoftmax, which is finite where the Softmax underflows to 0.
"""

from __future__ import annotations

import numpy as np

from graphopt.analyses.uniformity import WIDE_FLOATS, fills_output
from graphopt.ir import Array, DType, Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.matching.affine import is_power_of_two

rewrite = RulePass("simplify-arithmetic", "Merge constants, negations and reciprocals.")


@rewrite("Add", "Sub")
def absorb_negation(node: Node, edit: Rewriter) -> Value | None:
    """a + Neg(b) -> a - b, and a - Neg(b) -> a + b"""
    for side in (1, 0) if node.key == "Add" else (1,):
        if negation := node.inputs[side].produced_by("Neg"):
            opposite = "Sub" if node.key == "Add" else "Add"
            return edit.add(opposite, node.inputs[1 - side], negation.inputs[0])
    return None


@rewrite("Mul", changes=Inexact.ROUNDING)
def divide_instead_of_reciprocal(node: Node, edit: Rewriter) -> Value | None:
    """a * Reciprocal(b), a * (1 / b) -> a / b"""
    for a, factor in (node.inputs[::-1], node.inputs):
        inverse = factor.produced_by("Reciprocal", "Div")
        if inverse is None or factor.sole_user is None or edit.dtype(a) not in WIDE_FLOATS:
            continue
        b = inverse.inputs[-1]
        if inverse.key == "Reciprocal" or (
            edit.scalar(inverse.inputs[0]) == 1 and fills_output(edit, b, inverse)
        ):
            return edit.add("Div", a, b)
    return None


@rewrite("Mul")
def skip_repeated_mask(node: Node, edit: Rewriter) -> Value | None:
    """(x * mask) * mask -> x * mask, where the mask is a Cast of booleans"""
    for masked, mask in (node.inputs, node.inputs[::-1]):
        inner, cast = masked.produced_by("Mul"), mask.produced_by("Cast")
        if inner and cast and mask in inner.inputs and edit.dtype(cast.inputs[0]) is DType.BOOL:
            return masked
    return None


@rewrite("Add", "Sub")
def merge_integer_offsets(node: Node, edit: Rewriter) -> Value | None:
    """(x + a) + b -> x + (a + b), for integers, and likewise with Sub"""
    chain = _constant_chain(edit, node, "Add", "Sub")
    if chain is None or not edit.dtype(node.output).is_integer:
        return None
    x, inner, a, b = chain
    total = np.add(a if inner.key == "Add" else -a, b if node.key == "Add" else -b)
    return edit.add("Add", x, np.asarray(total))


@rewrite("Mul", "Div")
def merge_factors(node: Node, edit: Rewriter) -> Value | None:
    """(x * a) * b -> x * (a * b), and for floats likewise with Div

    Float factors must both grow x or both shrink it: otherwise the first step could overflow or
    underflow where the merged one doesn't.
    """
    chain = _constant_chain(edit, node, "Mul", "Div")
    if chain is None:
        return None
    x, inner, a, b = chain
    dtype = edit.dtype(node.output)
    if dtype.is_integer and inner.key == node.key == "Mul":
        return edit.add("Mul", x, np.asarray(np.multiply(a, b)))
    if dtype not in WIDE_FLOATS:
        return None
    with np.errstate(all="ignore"):
        first = a.astype(float) ** (1 if inner.key == "Mul" else -1)
        second = b.astype(float) ** (1 if node.key == "Mul" else -1)
        merged = np.asarray(first * second).astype(dtype.numpy)
        opposed = np.log(abs(first)) * np.log(abs(second)) < 0
    normal = np.isfinite(merged) & (abs(merged) >= np.finfo(dtype.numpy).tiny)
    if not normal.all() or opposed.any():
        return None
    if not (is_power_of_two(a) and is_power_of_two(b)):
        edit.changes(Inexact.ROUNDING)
    return edit.add("Mul", x, merged)


@rewrite("Mul", "Div")
def negate_constant_instead(node: Node, edit: Rewriter) -> Value | None:
    """Neg(x) * c -> x * -c, and likewise for a float Div"""
    for side in (0, 1):
        negation = node.inputs[side].produced_by("Neg")
        if negation is None or negation.output.sole_user is None:
            continue
        constant = edit.array(node.inputs[1 - side])
        if constant is None or (node.key == "Div" and constant.dtype.kind != "f"):
            continue
        if _is_replaceable(node.inputs[1 - side], constant):
            x, negated = negation.inputs[0], np.asarray(-constant)
            return edit.add(node.key, negated, x) if side else edit.add(node.key, x, negated)
    return None


def _constant_chain(
    edit: Rewriter, node: Node, commutative: str, inverse: str
) -> tuple[Value, Node, Array, Array] | None:
    """For (x . a) . b with small constants a and b: x, the inner node, a and b."""
    for side in (0, 1) if node.key == commutative else (0,):
        inner = node.inputs[side].produced_by(commutative, inverse)
        if inner is None or inner.output.sole_user is None:
            continue
        b = edit.array(node.inputs[1 - side])
        if b is None or not _is_replaceable(node.inputs[1 - side], b):
            continue
        for place in (0, 1) if inner.key == commutative else (0,):
            a = edit.array(inner.inputs[1 - place])
            if a is None or not _is_replaceable(inner.inputs[1 - place], a):
                continue
            if a.size == 1 or b.size == 1 or a.shape == b.shape:
                return inner.inputs[place], inner, a, b
    return None


def _is_replaceable(value: Value, data: Array) -> bool:
    """Whether a changed copy of this constant leaves the file as small as it was."""
    return value.producer is None and (data.size == 1 or value.sole_user is not None)
