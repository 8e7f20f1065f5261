"""Recognizing Softmax(scale * q @ k.T + mask) @ v, in the forms that exporters write."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.analyses import same_dims
from graphopt.analyses.uniformity import fills_output, uniform
from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops import Reshaping, narrow
from graphopt.ops.standard.layout import permutation
from graphopt.rewrite.matching.attention_masks import extent
from graphopt.rewrite.matching.formulas import consumer, private, unscaled
from graphopt.rewrite.rewriter import Rewriter

_MOST_STEPS = 8
_ABSORBING = -1e30  # Added to any ordinary score, a number below this stays as it is.
_SWALLOWING_HALF = -16


class Operand(NamedTuple):
    """Transpose(value, perm) is [batch, heads, sequence, size], or the same without heads."""

    value: Value
    perm: tuple[int, ...]
    shape: Shape  # After the Transpose.


class Match(NamedTuple):
    product: Node  # The MatMul with v.
    q: Operand
    k: Operand
    v: Operand
    scale: float
    masking: list[tuple[Node, int]]  # Add and Where nodes, innermost first, with the scores' place.
    nan_is_zeroed: bool


def match_attention(edit: Rewriter, softmax: Node) -> Match | None:
    weights = _past_nan_guard(edit, softmax.output)
    product = consumer(weights, "MatMul")
    shape = edit.shape(weights)
    if product is None or product.inputs[0] is not weights or not shape or len(shape) not in (3, 4):
        return None
    if softmax.attributes.get("axis", -1 if softmax.opset >= 13 else 1) not in (-1, len(shape) - 1):
        return None
    scores, masking = _unmasked(edit, softmax.inputs[0])
    scores, scale = unscaled(edit, scores)
    first = private(scores, "MatMul")
    if first is None or not same_dims(edit.shape(scores), shape):
        return None
    operands = (*first.inputs, product.inputs[1])
    if any(edit.rank(operand) != len(shape) for operand in operands):
        return None
    q, q_scale = _operand(edit, operands[0], False)
    k, k_scale = _operand(edit, operands[1], True)
    v, v_scale = _operand(edit, operands[2], False)
    if v_scale != 1:
        v = Operand(operands[2], tuple(range(len(shape))), v.shape)
    k, v = _ungrouped(edit, k, v)
    scale *= q_scale * k_scale
    match = Match(product, q, k, v, scale, masking, weights is not softmax.output)
    fits = 2**-60 < scale < 2**60 and _shapes_agree(match, shape)
    return match if fits and _keeps_nan(edit, match) and _keeps_scores(edit, match) else None


def _past_nan_guard(edit: Rewriter, weights: Value) -> Value:
    """The result of Where(IsNaN(weights), 0, weights), if that is all that reads them."""
    users = {user.key: user for user in weights.users} if len(weights.uses) == 2 else {}
    test, where = users.get("IsNaN"), users.get("Where")
    if test is None or where is None or consumer(test.output, "Where") is not where:
        return weights
    is_guard = where.inputs[2] is weights and uniform(edit, where.inputs[1]) == 0
    is_local = where.graph is weights.graph
    return where.output if is_guard and is_local and fills_output(edit, weights, where) else weights


def _unmasked(edit: Rewriter, value: Value) -> tuple[Value, list[tuple[Node, int]]]:
    """Look through one added mask and one that fills.

    Two sums would be regrouped, which is harmless only if the later mask is all or nothing.
    """
    masking: list[tuple[Node, int]] = []
    remaining = ["Add", "Where"]
    while node := private(value, *remaining):
        places = (0, 1) if node.key == "Add" else (1, 2)
        place = next((p for p in places if _are_scores(edit, node.inputs[p])), None)
        if place is None:
            break
        if node.key == "Where":
            fill = edit.scalar(node.inputs[3 - place])
            is_half = edit.dtype(value) is DType.FLOAT16
            if fill is None or not fill <= (-np.inf if is_half else _ABSORBING):
                break
        if masking or node.key == "Where" or not _is_all_or_nothing(edit, node.inputs[1 - place]):
            remaining.remove(node.key)
        masking.insert(0, (node, place))
        value = node.inputs[place]
    return value, masking


def _is_all_or_nothing(edit: Rewriter, mask: Value) -> bool:
    where = mask.produced_by("Where")
    arms = [edit.scalar(arm) for arm in where.inputs[1:]] if where else [None]
    return all(arm is not None and (arm == 0 or arm <= _ABSORBING) for arm in arms)


def _are_scores(edit: Rewriter, value: Value, depth: int = 1) -> bool:
    if private(unscaled(edit, value)[0], "MatMul"):
        return True
    node = private(value, "Add", "Where") if depth else None
    return node is not None and any(_are_scores(edit, each, 0) for each in node.inputs)


def _operand(edit: Rewriter, value: Value, transposed: bool) -> tuple[Operand, float]:
    """Look through scalar factors and Transposes."""
    shape = edit.shape(value) or ()
    straight = tuple(range(len(shape)))
    swap = (*straight[:-2], straight[-1], straight[-2])
    perm, scale = swap if transposed else straight, 1.0
    shape = tuple(shape[axis] for axis in perm)
    for _ in range(_MOST_STEPS):
        source, factor = unscaled(edit, value)
        value, scale = source, scale * factor
        if transpose := value.produced_by("Transpose"):
            value, inner = transpose.inputs[0], permutation(transpose, len(shape))
        elif (swapped := _swapped_while_flat(edit, value)) is not None:
            value, inner = swapped, swap
        else:
            break
        perm = tuple(inner[axis] for axis in perm)
    return Operand(value, perm, shape), scale


def _swapped_while_flat(edit: Rewriter, value: Value) -> Value | None:
    """The x of Reshape(Transpose(Reshape(x))), if that only swaps the last two axes of x."""
    outer = private(value, "Reshape")
    transpose = private(outer.inputs[0], "Transpose") if outer else None
    inner = private(transpose.inputs[0], "Reshape") if transpose else None
    if transpose is None or inner is None or transpose.attributes.get("perm") != (0, 2, 1):
        return None
    x = inner.inputs[0]
    shape, flat = edit.shape(x), edit.shape(inner.output)
    if not shape or not flat or not same_dims(shape[-2:], flat[1:]):
        return None
    return x if same_dims(edit.shape(value), (*shape[:-2], shape[-1], shape[-2])) else None


def _ungrouped(edit: Rewriter, k: Operand, v: Operand) -> tuple[Operand, Operand]:
    """Keys and values from before each head was repeated for its group of queries."""
    found = []
    for operand in (k, v):
        merge = private(operand.value, "Reshape") if operand.perm == (0, 1, 2, 3) else None
        repeat = private(merge.inputs[0], "Expand") if merge else None
        lift = narrow(repeat.inputs[0].producer, Reshaping) if repeat else None
        shape, repeated = (
            (edit.shape(lift.data), edit.shape(repeat.output)) if lift and repeat else ((), ())
        )
        if lift is None or not (shape and repeated) or len(shape) != 4 or len(repeated) != 5:
            return k, v
        batch, heads, *rest = shape
        if not (
            same_dims(edit.shape(lift.node.output), (batch, heads, 1, *rest))
            and same_dims(repeated, (batch, heads, repeated[2], *rest))
            and same_dims(operand.shape, (batch, heads * repeated[2], *rest))
        ):
            return k, v
        source, factor = _operand(edit, lift.data, False)
        found.append(source if factor == 1 else Operand(lift.data, (0, 1, 2, 3), shape))
    return (found[0], found[1]) if found[0].shape[1] == found[1].shape[1] else (k, v)


def _shapes_agree(match: Match, scores: Shape) -> bool:
    """MatMul broadcasts its batch axes. Attention only shares heads among groups of queries."""
    q, k, v = match.q.shape, match.k.shape, match.v.shape
    static = (q[-1], v[-1], *q[1:-2], *k[1:-2])
    if not all(isinstance(dim, int) and dim > 0 for dim in static):
        return False
    same_batch = same_dims(q[:-1], scores[:-1]) and same_dims((q[0], q[-1]), (k[0], k[-1]))
    return same_batch and same_dims(k[:-1], v[:-1])


def _added_masks(match: Match) -> list[Value]:
    return [node.inputs[1 - place] for node, place in match.masking if node.key == "Add"]


def _keeps_scores(edit: Rewriter, match: Match) -> bool:
    """ONNX Runtime adds a float16 mask in float32, but inside Attention in float16.

    There a large finite mask swallows the scores, which shows on rows that are masked throughout.
    """
    if edit.dtype(match.product.output) is not DType.FLOAT16:
        return True
    return all(extent(edit, mask).low > _SWALLOWING_HALF for mask in _added_masks(match))


def _keeps_nan(edit: Rewriter, match: Match) -> bool:
    """The guard also zeroes a row whose mask holds NaN or +inf."""
    return not (match.nan_is_zeroed and any(extent(edit, m).poison for m in _added_masks(match)))
