"""Scaled dot-product attention as one operator.

ONNX Runtime's Attention refuses an empty batch or sequence, which MatMul and Softmax take. So
where the model could meet one, the operator stands in an If whose other branch does no work.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.analyses.emptiness import may_be_zero, note_nonempty_dims
from graphopt.ir import DType, Node, Value, clone_graph
from graphopt.ops.core.rules import plain
from graphopt.pipeline import RulePass, Unit, graph_pass
from graphopt.rewrite import Assumption, Inexact, Rewriter, same_dims
from graphopt.rewrite.building.branches import either
from graphopt.rewrite.building.run_time_sizes import has_elements, size_of
from graphopt.rewrite.matching.attention import SPLIT_HEADS, Attention, Operand, match_attention
from graphopt.rewrite.matching.extents import extent
from graphopt.rewrite.matching.formulas import consumer, private, unscaled
from graphopt.symbolic import Dim, as_declared, less_equal

rewrite = RulePass(
    "fuse-attention",
    "Fuse scaled dot-product attention.",
    needs=("original-nonempty-dims",),
)
assume_nonempty = RulePass(
    "assume-nonempty-attention",
    "Take Attention out of its If, for a model that never gets an empty batch or sequence.",
    default=False,
    trade=("--enable assume-nonempty-attention", "an empty batch or sequence fails"),
)

_SWALLOWING_HALF = -16  # In float16, a sum with less than this loses much of a score.


@graph_pass(
    "note-nonempty-dims",
    needs=("shapes",),
    changes_structure=False,
    provides=("original-nonempty-dims",),
)
def note_dims(unit: Unit) -> None:
    """Note the dims that the model needs to be above 0, before rewrites remove the evidence."""
    if unit.edit.has_operator("Attention"):
        note_nonempty_dims(unit.edit)


@rewrite("Softmax", changes=Inexact.ROUNDING)
def fuse_attention(node: Node, edit: Rewriter) -> None:
    """Softmax(scale * q @ k.T + mask) @ v -> Attention(q, k, v, mask)

    It takes in the splitting and joining of heads, and their repetition for grouped queries.
    """
    match = match_attention(edit, node)
    if match is None:
        return
    operands, dtype = [match.q, match.k, match.v], edit.dtype(match.product.output)
    edit.anchor = match.product
    # The first two hide a NaN, which Attention lets through. ONNX Runtime computes a float16 MatMul
    # in float32, so that its scores don't overflow as those of Attention do.
    if match.nan_is_zeroed or match.mask.fills or edit.dtype(match.q.value) is DType.FLOAT16:
        edit.assumes(Assumption.FINITE)
    is_stretched = any(x.repeat and x.repeat.stretched for x in operands)
    if is_stretched or not _sizes_agree(edit, match, lambda dim: dim):
        _ask_for_dim_names(edit, match)
        return
    q, k = match.q.shape, match.k.shape
    no_queries = may_be_zero(edit, q[0]) or may_be_zero(edit, q[-2])
    no_keys = may_be_zero(edit, k[-2]) and not less_equal(q[-2], k[-2])
    if obstacle := _obstacle(edit, match, no_queries or no_keys):
        edit.decline(obstacle)
        return
    join = _joining_of_heads(match.product.output, operands)
    inputs = [(_flat if join else _transposed)(edit, operand) for operand in operands]
    scale = match.scale
    for index, operand in enumerate(operands[:2]):
        inputs[index], factor = _without_factor(edit, inputs[index], operand.factor)
        scale *= factor
    inputs = [_as_type(edit, value, dtype) for value in inputs]
    if (mask := match.mask.as_term(edit)) is not None:
        inputs.append(_whole_mask(edit, _as_type(edit, mask, dtype), match))
    attributes = _head_counts(operands) if join or len(q) == 3 else {}
    attributes |= {"scale": scale, "softcap": match.softcap}

    def fused() -> Value:
        return edit.add("Attention", *inputs, **attributes)

    is_at_risk = (no_queries or no_keys) and edit.has_operator("Attention")
    result = _unless_empty(edit, fused, inputs, no_queries, no_keys) if is_at_risk else fused()
    if join is None:
        edit.replace(match.product.output, result)
    else:
        _replace_join(edit, join, result)


@rewrite("Attention")
def absorb_heads(node: Node, edit: Rewriter) -> None:
    """Attention on heads that are split before it and joined after -> its 3-D form"""
    if len(node.inputs) > 4 or len(node.outputs) > 1:
        return
    splits = [private(value, "Transpose") for value in node.inputs[:3]]
    operands = [
        Operand(split.inputs[0], split.attributes.get("perm", ()), edit.shape(split.output) or ())
        for split in splits
        if split is not None
    ]
    join = _joining_of_heads(node.output, operands) if len(operands) == 3 else None
    if join is None or not all(x.shape and plain(x.shape[1::2]) for x in operands):
        return
    inputs = [*(_flat(edit, operand) for operand in operands), *node.inputs[3:]]
    _replace_join(edit, join, edit.copy(node, inputs, **_head_counts(operands)).output)


@rewrite("Attention")
def absorb_cache(node: Node, edit: Rewriter) -> Value | None:
    """Attention(q, Concat(past_k, k), Concat(past_v, v)) -> Attention with past and present"""
    joins = [join for value in node.inputs[1:3] if (join := value.produced_by("Concat"))]
    if len(set(joins)) != 2 or len(node.inputs) > 4 or len(node.outputs) > 1:
        return None
    if node.attributes.keys() - {"scale"} or edit.rank(node.inputs[0]) != 4:
        return None  # A past would move the diagonal of a causal mask.
    for join in joins:
        if len(join.inputs) != 2 or join.attributes["axis"] not in (2, -2):
            return None
        uses = join.output.uses
        if join.graph is not node.graph or len(uses) > 2:
            return None
        if [use for use in uses if not use[0].is_sink] != [(node, 1 + joins.index(join))]:
            return None
    (past_k, k), (past_v, v) = (join.inputs for join in joins)
    keys, values = edit.shape(k), edit.shape(v)
    if not (keys and values and same_dims(keys[:3], values[:3])) or may_be_zero(edit, keys[2]):
        return None
    inputs = [node.inputs[0], k, v, node.optional(3), past_k, past_v]
    fused = edit.add_node("Attention", inputs, 3, **node.attributes)
    for join, present in zip(joins, fused.outputs[1:], strict=True):
        if len(join.output.uses) > 1:
            edit.replace(join.output, present)
    return fused.output


@assume_nonempty("If")
def unguard_attention(node: Node, edit: Rewriter) -> list[Value] | None:
    """If(q has elements, Attention(q, k, v), nothing to do) -> Attention(q, k, v)"""
    branch = node.attributes["then_branch"]
    if [inner.key for inner in branch] != ["Attention"]:
        return None
    both = node.inputs[0].produced_by("And")
    casts = [test.produced_by("Cast") for test in (both or node).inputs]
    if not all(cast and cast.inputs[0].produced_by("Size") for cast in casts):
        return None
    return edit.inline(clone_graph(branch), [])


def _joining_of_heads(result: Value, operands: list[Operand]) -> Node | None:
    """The Transpose that brings the heads back together, if all operands had theirs split."""
    join = consumer(result, "Transpose")
    split = all(operand.perm == SPLIT_HEADS for operand in operands)
    return join if split and join and join.attributes.get("perm") == SPLIT_HEADS else None


def _replace_join(edit: Rewriter, join: Node, flat: Value) -> None:
    merge = consumer(join.output, "Reshape")
    if merge and edit.same_shape(merge.output, flat):
        edit.replace(merge.output, flat)
    elif sizes := plain((edit.shape(join.output) or ())[2:]):
        edit.replace(join.output, edit.add("Reshape", flat, [0, 0, *sizes]))


def _head_counts(operands: list[Operand]) -> dict[str, Any]:
    q, k, _ = (operand.shape[1] if len(operand.shape) == 4 else 1 for operand in operands)
    return {"q_num_heads": q, "kv_num_heads": k}


def _transposed(edit: Rewriter, operand: Operand) -> Value:
    value, perm = operand.value, operand.perm
    return value if list(perm) == sorted(perm) else edit.add("Transpose", value, perm=perm)


def _flat(edit: Rewriter, operand: Operand) -> Value:
    """The operand as [batch, sequence, heads * size]."""
    batch, heads, length, size = operand.shape
    width = heads * size
    assert isinstance(width, int)
    split = operand.value.produced_by("Reshape")
    if split and same_dims(edit.shape(split.inputs[0]), (batch, length, width)):
        return split.inputs[0]
    return edit.add("Reshape", operand.value, [0, 0, width])


def _sizes_agree(edit: Rewriter, match: Attention, read: Callable[[Dim], Dim]) -> bool:
    """MatMul broadcasts its batch axes. Attention only shares heads among groups of queries."""
    shapes = (match.q.shape, match.k.shape, match.v.shape, edit.shape(match.product.inputs[0]))
    q, k, v, scores = (tuple(map(read, shape or ())) for shape in shapes)
    return (
        all(isinstance(dim, int) and dim > 0 for dim in (q[-1], v[-1], *q[1:-2], *k[1:-2]))
        and same_dims((*q[:-1], k[-2]), scores)
        and same_dims((q[0], q[-1], *k[:-1]), (k[0], k[-1], *v[:-1]))
    )


def _ask_for_dim_names(edit: Rewriter, match: Attention) -> None:
    if Assumption.DIM_NAMES in edit.unit.assumed or not _sizes_agree(edit, match, as_declared):
        edit.decline("q, k, v and the mask aren't known to agree in their sizes")
        return
    # The rewriter refuses this sketch, and so names every option that the fusion lacks.
    edit.assumes(Assumption.DIM_NAMES)
    sketch = edit.add("Attention", *[match.product.inputs[1]] * 3)
    edit.replace(match.product.output, sketch)


def _obstacle(edit: Rewriter, match: Attention, may_be_empty: bool) -> str | None:
    q, v = match.q.shape, match.v.shape
    if may_be_empty and q[-1] != v[-1]:  # The other branch takes the shape of its result from q.
        return "q and v differ in head size, and may be empty; try --assume nonempty"
    if match.nan_is_zeroed and any(extent(edit, term).poison for term in match.mask.terms):
        return "the mask may hold NaN or +inf, whose rows the model sets to 0"
    dtype = edit.dtype(match.product.output)
    if any(edit.dtype(node.output) is not dtype for node, _ in match.mask.steps):
        return "the mask has another type than v"
    if not (dtype.is_float and dtype.holds_every(edit.dtype(match.q.value))):
        return "q and k are more precise than v"
    return None


def _without_factor(edit: Rewriter, value: Value, factor: float) -> tuple[Value, float]:
    """x and c, such that c * x is factor * value, and c may be applied after the product."""
    if Assumption.FINITE in edit.unit.assumed:
        source, inner = unscaled(edit, value)  # Some models scale before they split the heads.
        return (source, factor * inner) if 2**-20 < inner < 2**20 else (value, factor)
    if factor != 1:  # Without it, the product could overflow.
        value = edit.add("Mul", value, np.array(factor, edit.dtype(value).numpy))
    return value, 1.0


def _as_type(edit: Rewriter, value: Value, dtype: DType) -> Value:
    return value if edit.dtype(value) is dtype else edit.add("Cast", value, to=dtype)


def _whole_mask(edit: Rewriter, mask: Value, match: Attention) -> Value:
    """With whole query and key axes, as the runtime demands."""
    if not edit.rank(mask):
        mask = edit.add("Unsqueeze", mask, axes=[0])
    mask = _with_softmax_rows(edit, mask, match.nan_is_zeroed)
    shape, q, k = edit.shape(mask) or (), match.q, match.k
    if not same_dims(shape[-2:], (q.shape[-2], k.shape[-2])):
        rows = size_of(edit, q.value, q.perm[-2])
        whole = same_dims(shape[-1:], k.shape[-2:-1])
        columns = [1] if whole else size_of(edit, k.value, k.perm[-2])
        mask = edit.add("Expand", mask, edit.add("Concat", rows, columns, axis=0))
    if len(q.shape) == 3 and len(shape) == 3:
        mask = edit.add("Unsqueeze", mask, axes=[1])
    return mask


def _with_softmax_rows(edit: Rewriter, mask: Value, nan_is_zeroed: bool) -> Value:
    """A mask with which Attention treats a row that is masked throughout as Softmax did.

    Attention gives zeros if all of it is -inf, and on ONNX Runtime also if all of it is the lowest
    float. Softmax gives NaN for the first, and equal weights for the second, which padded batches
    do meet. In float16 the scores show through, since the runtime's Add works in float32.
    """
    found, limits = extent(edit, mask), np.finfo(edit.dtype(mask).numpy)
    keeps_nan = found.minus_infinity and not nan_is_zeroed
    if limits.bits == 16 and (keeps_nan or found.low < _SWALLOWING_HALF):
        peak = edit.add("ReduceMax", mask, axes=[-1])
        peak = edit.add("Max", peak, np.array(limits.min)) if nan_is_zeroed else peak
        return edit.add("Sub", mask, peak)
    if keeps_nan:
        # A tiny shift of each row: one step up from the lowest float, and from -inf to NaN.
        peak = edit.add("ReduceMax", mask, axes=[-1])
        return edit.add("Sub", mask, edit.add("Mul", peak, np.array(limits.epsneg)))
    if found.low > limits.min:
        return mask
    return edit.add("Mul", mask, np.array(1 - limits.epsneg, limits.dtype))


def _unless_empty(
    edit: Rewriter, fused: Callable[[], Value], inputs: list[Value], no_queries: bool, no_keys: bool
) -> Value:
    q, k = inputs[:2]
    tests = [has_elements(edit, x) for x, risk in ((q, no_queries), (k, no_keys)) if risk]
    condition = tests[0] if len(tests) == 1 else edit.add("And", *tests)
    if not no_keys:
        return either(edit, condition, fused, lambda: edit.add("Identity", q))
    shape, zero = edit.add("Shape", q), np.zeros(1, edit.dtype(q).numpy)  # A sum over no keys.
    return either(edit, condition, fused, lambda: edit.add("ConstantOfShape", shape, value=zero))
