"""ONNX Runtime's attention operators, as its CPU provider computes them."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.passes.lowering.attention import Heads, capped, join_heads, rotated, split_heads
from graphopt.passes.lowering.microsoft import MS
from graphopt.rewrite.building.lowering import Builder, lowering, require, require_only

_MASKING = "num_heads scale unidirectional mask_filter_value"


@lowering(MS + "Attention")
def attention_with_weights(node: Node, edit: Builder) -> list[Value]:
    """Three products with parts of one weight, and attention. The cache stacks keys on values."""
    require_only(node, _MASKING + " qkv_hidden_sizes", 6)
    (x, weights), past = node.inputs[:2], node.optional(4)
    widths = node.attributes.get("qkv_hidden_sizes") or [edit.known_size(weights, 1) // 3] * 3
    parts = [edit.MatMul(x, part) for part in _parts(weights, widths, edit)]
    heads = _heads(node, _biased(parts, node.optional(2), edit), edit)
    offset = heads.after(*(past and edit.Gather(past, np.array(index)) for index in (0, 1)))
    y = _attended(node, heads, offset, node.optional(3), node.optional(5))
    if not node.outputs[1:]:
        return [y]
    return [y, edit.Concat(*(edit.unsqueeze(x, [0]) for x in (heads.k, heads.v)), axis=0)]


@lowering(MS + "MultiHeadAttention")
def multi_head_attention(node: Node, edit: Builder) -> list[Value]:
    """Attention on q, k and v plus their biases. Keys and values in heads have had theirs."""
    require_only(node, _MASKING, 8)
    require(node.optional(2) and edit.known_rank(node.inputs[0]) == 3, "its inputs are packed")
    heads = _heads(node, _biased(node.inputs[:3], node.optional(3), edit), edit)
    offset = heads.after(node.optional(6), node.optional(7))
    return [_attended(node, heads, offset, node.optional(4), node.optional(5)), heads.k, heads.v]


def _parts(x: Value, widths: list[int], edit: Builder) -> list[Value]:
    return [edit.slice(x, -1, *cut) for cut in pairwise(accumulate(widths, initial=0))]


def _biased(operands: list[Value], bias: Value | None, edit: Builder) -> list[Value]:
    if bias is None:
        return operands
    flat = [x for x in operands if edit.known_rank(x) == 3]
    parts = _parts(bias, [edit.known_size(x, 2) for x in flat], edit)
    return [*map(edit.Add, flat, parts), *operands[len(flat) :]]


def _heads(node: Node, operands: list[Value], edit: Builder) -> Heads:
    count = node.attributes["num_heads"]
    return Heads(edit, *(x if edit.rank(x) == 4 else split_heads(x, count, edit) for x in operands))


def _attended(
    node: Node, heads: Heads, offset: Value, mask: Value | None, bias: Value | None
) -> Value:
    edit = heads.edit
    scores = heads.scores(node.attributes.get("scale"))
    if mask is not None:
        penalty = heads.bias(
            [_kept_keys(mask, heads)], node.attributes.get("mask_filter_value", -1e4)
        )
        bias = edit.Add(bias, penalty) if bias else penalty
    if node.attributes.get("unidirectional"):
        # The last query sees every key, even if there are more keys than queries.
        queries = edit.unsqueeze(edit.positions(heads.q, 2), [1])
        is_last = edit.Equal(queries, edit.Sub(edit.size(heads.q, 2), 1))
        seen = edit.Or(*heads.window(offset, -1, 0), is_last)
        lowest = -edit.largest(scores)
        future = heads.bias([seen], lowest)
        bias = edit.Add(bias, future) if bias else future
    weights = edit.Softmax(edit.Add(scores, bias) if bias else scores, axis=-1)
    return join_heads(heads.attend(weights), edit)


def _kept_keys(mask: Value, heads: Heads) -> Value:
    """A mask has a flag for each key, or each row's end, or all ends and then all starts."""
    edit, rank = heads.edit, heads.edit.known_rank(mask)
    require(rank <= 3, "its mask has four axes")
    if rank > 1:
        return edit.unsqueeze(edit.Greater(mask, 0), range(1, 5 - rank))
    keys, batch = edit.positions(heads.k, 2), edit.size(heads.q, 0)
    bounds = edit.cast(mask, DType.INT64)
    kept = edit.Less(keys, edit.along(edit.slice(bounds, 0, 0, batch), 0, 4))
    if edit.shape(mask) == edit.known_shape(heads.q)[:1]:
        return kept
    padded = edit.Pad(bounds, edit.vector(0, batch))
    starts = edit.along(edit.slice(padded, 0, batch, edit.Mul(batch, 2)), 0, 4)
    return edit.And(kept, edit.GreaterOrEqual(keys, starts))


@lowering(MS + "RotaryEmbedding")
def rotary_embedding_by_position(node: Node, edit: Builder) -> Value:
    """One position stands for a run that starts there."""
    require_only(node, "interleaved num_heads rotary_embedding_dim scale", 4)
    x, positions, cos, sin = node.inputs
    given, is_flat = node.attributes, edit.known_rank(x) == 3
    width = given.get("rotary_embedding_dim") or 2 * edit.known_size(cos, 1)
    if is_flat:
        x = split_heads(x, given.get("num_heads") or edit.known_size(x, 2) // width, edit)
    if edit.known_rank(positions) < 2:
        positions = edit.unsqueeze(edit.Add(positions, edit.positions(x, 2)), [0])
    cos, sin = (edit.slice(edit.Gather(table, positions), 2, 0, width // 2) for table in (cos, sin))
    y = rotated(x, cos, sin, edit.vector(width), bool(given.get("interleaved")), edit)
    return join_heads(y, edit) if is_flat else y


@lowering(MS + "GroupQueryAttention")
def group_query_attention(node: Node, edit: Builder) -> list[Value]:
    """Causal attention on a cache in which each row has a length of its own."""
    settings = "do_rotary rotary_interleaved local_window_size softcap smooth_softmax causal"
    require_only(node, "num_heads kv_num_heads scale " + settings, 11)
    given = node.attributes
    require(given.get("smooth_softmax", 0) <= 0 and given.get("causal", 1), "its Softmax differs")
    q, k, v = _grouped_heads(node, edit)
    length, total = edit.size(q, 2), edit.Reshape(edit.cast(node.inputs[6], DType.INT64), [])
    ends = edit.Add(edit.Reshape(edit.cast(node.inputs[5], DType.INT64), [-1]), 1)
    # A first prompt starts at 0, however short its rows are.
    starts = edit.Where(edit.Equal(total, length), 0, edit.Sub(ends, length))
    if given.get("do_rotary"):
        positions = edit.Add(edit.unsqueeze(starts, [1]), edit.positions(q, 2))
        require(node.optional(9) is None, "it has position ids")
        cos, sin = (edit.Gather(table, positions) for table in node.inputs[7:9])
        width, interleaved = (
            edit.vector(2 * edit.known_size(cos, 2)),
            given.get("rotary_interleaved"),
        )
        q, k = (rotated(x, cos, sin, width, bool(interleaved), edit) for x in (q, k))
    k, v = (_cached(node.optional(i), x, starts, total, edit) for i, x in ((3, k), (4, v)))
    heads = Heads(edit, q, *(edit.slice(x, 2, 0, total) for x in (k, v)))
    scores = capped(heads.scores(given.get("scale")), given.get("softcap"), edit)
    if (bias := node.optional(10)) is not None:
        scores = edit.Add(scores, bias)
    window = given.get("local_window_size", -1)
    allowed = heads.window(edit.along(starts, 0, 4), window - 1 if window > 0 else -1, 0)
    allowed.append(edit.Less(edit.positions(heads.k, 2), edit.along(ends, 0, 4)))
    weights = edit.Softmax(edit.Add(scores, heads.bias(allowed, -np.inf)), axis=-1)
    return [join_heads(heads.attend(weights), edit), k, v]


def _grouped_heads(node: Node, edit: Builder) -> list[Value]:
    counts = [node.attributes["num_heads"], *[node.attributes["kv_num_heads"]] * 2]
    operands = node.inputs[:3]
    if node.optional(1) is None:
        size = edit.known_size(operands[0], 2) // sum(counts)
        operands = _parts(operands[0], [count * size for count in counts], edit)
    return [split_heads(x, count, edit) for x, count in zip(operands, counts, strict=True)]


def _cached(past: Value | None, new: Value, starts: Value, total: Value, edit: Builder) -> Value:
    """Each row's past up to its start, then the new part, then zeros up to the cache's size."""
    past = past or edit.slice(new, 2, 0, 0)
    room = edit.Max(edit.Sub(total, edit.size(past, 2)), 0)
    cache = edit.Pad(past, edit.vector(0, 0, 0, 0, 0, 0, room, 0))
    is_past = edit.Less(edit.along(edit.positions(cache, 2), 2, 4), edit.along(starts, 0, 4))
    return edit.TensorScatter(edit.Where(is_past, cache, 0), new, starts)
