"""Attention as ONNX Runtime's own operators, where they are faster than MatMul and Softmax.

They take less than those: no broadcasting, nothing empty, and a NaN comes out differently. What
can't be proved is tested at run time, by an If that keeps the model's own nodes for the other case.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Assumption, Inexact, Rewriter, same_dims
from graphopt.rewrite.building import attention_guards as tests
from graphopt.rewrite.building.branches import copied, either
from graphopt.rewrite.matching.attention import SPLIT_HEADS, Attention, Operand, match_attention
from graphopt.rewrite.matching.attention_masks import ABSORBING
from graphopt.rewrite.matching.extents import extent
from graphopt.rewrite.matching.formulas import consumer
from graphopt.symbolic import bounds

rewrite = RulePass(
    "use-runtime-attention",
    "With `--target onnxruntime`, write that runtime's attention operators where they are faster.",
    needs=("original-nonempty-dims",),
    trade=("--target onnxruntime", "attention uses operators that only ONNX Runtime has"),
)

_GROUPED, _PLAIN = "com.microsoft::GroupQueryAttention", "com.microsoft::MultiHeadAttention"
_SCORES_WORTH_A_TEST = 256 * 256  # For each head.
_SPARES_TESTS = "--assume dim-names,finite,nonempty"


class _Tested(dict[tuple[Value, ...], Node]):
    """By q, k and v, the MatMul that an If is to replace. If its test folds, a copy comes back."""


@rewrite("Softmax", changes=Inexact.ROUNDING)
def fuse_causal_prompt(node: Node, edit: Rewriter) -> None:
    """Attention with a cache or grouped heads -> GroupQueryAttention, for a causal prompt

    That skips the hidden half of the scores. In later steps it is slower than a Concat and MatMuls,
    since it clears the whole new cache before it fills it.
    """
    match = _match(edit, node)
    if match is None or not _is_decoder(match):
        return
    mask = match.mask.as_term(edit)
    found = extent(edit, mask) if mask is not None and edit.rank(mask) == 4 else None
    if mask is None or found is None or not (found.minus_infinity or found.low <= ABSORBING):
        edit.decline("it has no mask of four axes that could be causal")
        return
    if not tests.may_be_prompt(edit, mask):
        edit.decline("its sizes are never those of a long prompt without a cache")
        return
    heads, size = _heads(edit, match), match.v.shape[3]
    if not (isinstance(size, int) and size == match.k.shape[3] and size % 8 == 0):
        edit.decline("GroupQueryAttention needs one head size, a multiple of 8")
        return
    shared = heads // (match.k.repeat.copies if match.k.repeat else 1)

    def fused() -> Value:
        sizes = edit.add("Shape", match.q.value)
        batch, length = (edit.add("Gather", sizes, [match.q.perm[axis]]) for axis in (0, 2))
        total = edit.add("Cast", length, to=DType.INT32)
        last = edit.add("Expand", edit.add("Sub", total, np.array(1, np.int32)), batch)
        inputs = [*_flat_operands(edit, match), None, None, last, total, None, None, None, mask]
        settings = {"scale": _scale(match), "softcap": match.softcap}
        return edit.add_node(
            _GROUPED, inputs, 3, num_heads=heads, kv_num_heads=shared, **settings
        ).output

    def fits() -> Value:
        sizes = tests.sizes_agree(edit, match, mask, heads, shared, is_prompt=True)
        ordinary = tests.is_ordinary(edit, match)
        return edit.add("And", sizes, ordinary) if sizes else ordinary

    def never() -> Value:
        return edit.add("Identity", is_prompt)

    # All layers share the test of the mask, which spares later steps the other tests.
    is_prompt = tests.is_causal_prompt(edit, mask)
    _replace(edit, match, either(edit, is_prompt, fits, never), fused)


@rewrite("Softmax", changes=Inexact.ROUNDING)
def fuse_multi_head_attention(node: Node, edit: Rewriter) -> None:
    """Attention without a cache or grouped heads -> MultiHeadAttention"""
    match = _match(edit, node)
    if match is None or _is_decoder(match):
        return
    if match.softcap:
        edit.decline("MultiHeadAttention has no softcap")
        return
    mask, heads = match.mask.as_term(edit), _heads(edit, match)
    if mask is not None and (lacking := 4 - (edit.rank(mask) or 0)):
        mask = edit.add("Unsqueeze", mask, axes=range(lacking))
    needed = [tests.sizes_agree(edit, match, mask, heads, heads, is_prompt=False)]
    if Assumption.FINITE not in edit.unit.assumed:
        needed.append(tests.is_ordinary(edit, match))
    found = extent(edit, mask) if mask and (match.nan_is_zeroed or match.mask.fills) else None
    if mask and found and (found.minus_infinity or found.poison):
        needed.append(tests.has_ordinary_rows(edit, mask))
    conditions = [each for each in needed if each]
    if conditions and bounds(match.q.shape[2] * match.k.shape[2])[0] < _SCORES_WORTH_A_TEST:
        edit.decline("tests at run time would cost more than it gains; try " + _SPARES_TESTS)
        return

    def fused() -> Value:
        bias = mask and _with_whole_rows(edit, mask, match)
        inputs = [*_flat_operands(edit, match), None, None, bias]
        return edit.add(_PLAIN, *inputs, num_heads=heads, scale=_scale(match))

    condition = reduce(partial(edit.add, "And"), conditions) if conditions else None
    _replace(edit, match, condition, fused)


def _match(edit: Rewriter, node: Node) -> Attention | None:
    if "com.microsoft" not in edit.target.domains:
        return None
    match = match_attention(edit, node)
    if match is None or len(match.q.shape) != 4:
        return None
    values = [node.inputs[0], match.product.output, match.q.value, *match.mask.terms]
    if any(edit.dtype(value) is not DType.FLOAT for value in values):
        return edit.decline("it gains only in float32")
    sizes = (_heads(edit, match), match.k.shape[3], match.v.shape[3])
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        return edit.decline("the number or the size of the heads isn't fixed")
    if not 2**-20 < _scale(match) < 2**20:
        return edit.decline("the scale is extreme")
    if any(edit.rank(value) is None for value in (*_operands(match), *match.mask.terms)):
        return edit.decline("the rank of an operand or a mask isn't known")
    if (earlier := edit.unit.state(_Tested).get(_operands(match))) and not earlier.live:
        return edit.decline("its constants never pass the tests that the operator needs")
    edit.anchor = match.product
    return match


def _operands(match: Attention) -> tuple[Value, ...]:
    return match.q.value, match.k.value, match.v.value


def _is_decoder(match: Attention) -> bool:
    """Whether the keys may be a long cache, which is too costly to transpose or test each step."""
    q, k, v = match.q, match.k, match.v
    is_fresh = k.perm == v.perm == SPLIT_HEADS and not k.value.produced_by("Concat")
    return bool(k.repeat) or not (is_fresh or same_dims(q.shape[2:3], k.shape[2:3]))


def _scale(match: Attention) -> float:
    return match.scale * match.q.factor * match.k.factor


def _heads(edit: Rewriter, match: Attention) -> int:
    """How many the queries have, or 0. Where a Reshape hides that, it is a guess to be tested."""
    q, split = match.q, match.q.value.produced_by("Reshape")
    counts = [q.shape[1], (edit.shape(match.product.output) or (0, 0))[1]]
    if split and isinstance(size := q.shape[3], int) and size:
        counts.append((edit.shape(split.inputs[0]) or (0,))[-1] // size)
    return next((count for count in counts if isinstance(count, int)), 0)


def _flat_operands(edit: Rewriter, match: Attention) -> list[Value]:
    """q, k and v as [batch, sequence, heads * size]."""

    def flat(operand: Operand) -> Value:
        value, perm = operand.value, tuple(operand.perm[axis] for axis in SPLIT_HEADS)
        value = value if perm == (0, 1, 2, 3) else edit.add("Transpose", value, perm=perm)
        return edit.add("Reshape", value, [0, 0, -1])

    return [flat(operand) for operand in (match.q, match.k, match.v)]


def _with_whole_rows(edit: Rewriter, mask: Value, match: Attention) -> Value:
    q, k = match.q, match.k
    if same_dims((edit.shape(mask) or ())[2:], (q.shape[2], k.shape[2])):
        return mask
    lengths = [edit.add("Gather", edit.add("Shape", x.value), [x.perm[2]]) for x in (q, k)]
    return edit.add("Expand", mask, edit.add("Concat", *lengths, axis=0))


def _replace(
    edit: Rewriter, match: Attention, condition: Value | None, flat: Callable[[], Value]
) -> None:
    join = consumer(match.product.output, "Transpose")
    is_joined = join is not None and join.attributes.get("perm") == SPLIT_HEADS
    edit.anchor = last = join if join and is_joined else match.product

    def fused() -> Value:
        heads = edit.add("Reshape", flat(), np.array([0, 0, _heads(edit, match), match.v.shape[3]]))
        return heads if is_joined else edit.add("Transpose", heads, perm=SPLIT_HEADS)

    if condition is None:
        edit.replace(last.output, fused())
    else:
        edit.replace(last.output, either(edit, condition, fused, lambda: copied(edit, last.output)))
        edit.unit.state(_Tested)[_operands(match)] = match.product
