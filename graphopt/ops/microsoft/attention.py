"""The attention operators of com.microsoft, and the fused blocks that come with them."""

from __future__ import annotations

from graphopt.ir import DType, Shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import expect, integers, invalid, positive, scalar, shape_of
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Result, cost_rule, declare, like, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.attention import (
    Heads,
    attention_cost,
    cached_length,
    causal_conv_with_state,
    dim_of,
    head_size,
    split_heads,
)
from graphopt.symbolic import INT64_MAX, Dim, maximum, product

_PAST = {"com.microsoft::Attention": 4, "com.microsoft::QAttention": 8}


@shape_rule("com.microsoft::Attention")
@shape_rule("com.microsoft::QAttention", dtype=[like(2), like(2)])
def projecting_attention(op: Site, x: Shape, w: Shape) -> list[Result]:
    q, v = _projected(op, x, w)
    return [q._replace(size=v.size).merged(), (2, *v)]


@cost_rule(*_PAST)
def projecting_attention_cost(op: Site, x: Shape, w: Shape) -> Dim:
    return product(x) * w[1] + attention_cost(*_projected(op, x, w))


@shape_rule("com.microsoft::MultiHeadAttention")
def multi_head_attention(
    op: Site, query: Shape, key: Shape | None, value: Shape | None
) -> list[Result]:
    q, v = _multi_head(op, query, key, value)
    present = tuple(v._replace(size=q.size))
    return [q._replace(size=v.size).merged(), present, tuple(v), (*q[:3], v.length)]


@cost_rule("com.microsoft::MultiHeadAttention")
def multi_head_cost(op: Site, query: Shape, key: Shape | None, value: Shape | None) -> Dim:
    return attention_cost(*_multi_head(op, query, key, value))


@shape_rule(
    "com.microsoft::DecoderMaskedMultiHeadAttention",
    dtype=[None, None, None, lambda op: DType.UNDEFINED],  # The file chooses that of the scores.
)
def decoding_attention(op: Site, query: Shape, key: Shape | None) -> list[Result]:
    """One step of a decoder, which fills its cache in place."""
    op.rank(query, "the query", 3, 3)
    heads = positive(op, "num_heads")
    size = head_size(op, query[2], 3 * heads if key is None else heads, "the query")
    results: list[Result] = [(*query[:2], heads * size), shape_of(op, 5), shape_of(op, 6)]
    if len(op.node.outputs) < 4:
        return results
    length = key[2] if key is not None and len(key) == 4 else op.data_dependent(3, output=3)
    return [*results, (query[0], heads, 1, length)]


@shape_rule("com.microsoft::SparseAttention")
def sparse_attention(op: Site, query: Shape) -> list[Result]:
    op.rank(query, "the query", 3, 3)
    heads, shared = positive(op, "num_heads"), positive(op, "kv_num_heads")
    size = head_size(op, query[2], heads if op.fact(1) else heads + 2 * shared, "the query")
    return [(*query[:2], heads * size), shape_of(op, 3), shape_of(op, 4)]


def _cache_dtype(op: Site) -> DType:
    return like(3 if op.fact(3) else 0)(op)


@shape_rule("com.microsoft::GroupQueryAttention", dtype=[None, _cache_dtype, _cache_dtype])
def group_query_attention(op: Site, query: Shape) -> list[Result]:
    q, total = _grouped(op, query)
    cache = Heads(q.batch, positive(op, "kv_num_heads"), total, q.size)
    if (past := shape_of(op, 3)) is not None:
        # A cache that is quantized may be packed. One with room to spare is filled in place.
        size = q.size if _cache_dtype(op).is_float else None
        expect(op, 3, "past_key", *cache[:2], None, size)
        expect(op, 4, "past_value", *cache[:2], None, size)
        length = past[2] if op.attr("sliding_window_cache") else maximum(past[2], total)
        cache = cache._replace(length=length, size=past[3])
    elif op.fact(3):
        return [q.merged(), None, None, (*q[:3], total)]
    return [q.merged(), tuple(cache), tuple(cache), (*q[:3], total)]


@cost_rule("com.microsoft::GroupQueryAttention")
def group_query_cost(op: Site, query: Shape) -> Dim:
    q, total = _grouped(op, query)
    return attention_cost(q, q._replace(length=total))


@shape_rule("com.microsoft::RotaryEmbedding", "com.microsoft::MRotaryEmbedding")
def rotary_embedding(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 3, 4)
    return x


@shape_rule("com.microsoft::CausalConvWithState")
def extended_causal_conv(op: Site, x: Shape, w: Shape) -> list[Result]:
    """Only the form that the standard adopted is known, not its other layouts of the state."""
    extras = op.node.attributes.keys() - {"activation", "dilation", "ndim"}
    plain = op.attr("ndim", 1) == 1 and not any(op.attr(name) for name in extras)
    return causal_conv_with_state(op, x, w) if plain else []


@shape_rule("com.microsoft::MoE", "com.microsoft::QMoE")
def mixture_of_experts(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2, 3)
    expect(op, 1, "router_probs", product(x[:-1]), None)
    return x


@cost_rule("com.microsoft::MoE", "com.microsoft::QMoE")
def mixture_of_experts_cost(op: Site, x: Shape, router: Fact, first: Shape) -> Dim | None:
    """Each token passes through the two or three layers of `k` experts."""
    quantized = op.node.op_type == "QMoE"
    total: Dim = 0
    for layer, index in enumerate((2, 5, 8) if quantized else (2, 4, 6), start=1):
        if op.fact(index) is None:
            continue
        if (shape := shape_of(op, index)) is None:
            return None
        bits = positive(op, f"fc{layer}_expert_weight_bits", op.attr("expert_weight_bits", 4))
        total += product(shape[1:]) * 8 // bits if quantized else product(shape[1:])
    return product(x[:-1]) * positive(op, "k", 1) * total


def _projected(op: Site, x: Shape, w: Shape) -> tuple[Heads, Heads]:
    """The queries, and the values with those of the cache."""
    op.rank(x, "the input", 3, 3)
    op.rank(w, "the weight", 2, 2)
    op.same(x[2], w[0], "inner dims")
    sizes = (
        integers(op, "qkv_hidden_sizes", 3, 1) if op.attr("qkv_hidden_sizes") else (w[1] // 3,) * 3
    )
    op.same(w[1], sum(sizes), "the weight's columns and the three hidden sizes together")
    expect(op, 2, "the bias", w[1])
    heads = positive(op, "num_heads")
    q = Heads(x[0], heads, x[1], head_size(op, sizes[0], heads, "the query"))
    v = q._replace(size=head_size(op, sizes[2], heads, "the value"))
    index = _PAST[op.node.key]
    if op.fact(index) is None:
        return q, v
    expect(op, index, "past", 2, v.batch, heads, None, v.size)
    length = dim_of(op, index, 3)
    return q, v._replace(length=length if op.attr("past_present_share_buffer") else length + x[1])


def _multi_head(
    op: Site, query: Shape, key: Shape | None, value: Shape | None
) -> tuple[Heads, Heads]:
    """The queries, and the values with those of the cache."""
    if len(query) == 5:
        q = v = _unpacked(query)
    elif key is None:
        raise invalid("needs a key, unless the query packs all three")
    else:
        op.rank(query, "the query", 3, 3)
        q = split_heads(op, query, "the query", "num_heads")
        k = _unpacked(key) if len(key) == 5 else split_heads(op, key, "the key", "num_heads")
        v = k if value is None else split_heads(op, value, "the value", "num_heads")
        op.same(q.batch, k.batch, "the batches of query and key")
        op.same(q.size, k.size, "the head sizes of query and key")
        op.same(k.length, v.length, "the lengths of key and value")
    past = cached_length(op, 6, "past_key", q)
    shares_buffer = op.fact(6) and op.fact(8)
    return q, v._replace(length=past if shares_buffer else past + v.length)


def _unpacked(shape: Shape) -> Heads:
    batch, length, heads, _, size = shape
    return Heads(batch, heads, length, size)


def _grouped(op: Site, query: Shape) -> tuple[Heads, Dim]:
    """The queries, and the length of all that they attend to."""
    op.rank(query, "the query", 3, 3)
    heads, shared = positive(op, "num_heads"), positive(op, "kv_num_heads")
    if heads % shared:
        raise invalid(f"{heads} query heads can't share {shared} key heads")
    size = head_size(op, query[2], heads if op.fact(1) else heads + 2 * shared, "the query")
    expect(op, 1, "the key", query[0], None, shared * size)
    expect(op, 2, "the value", query[0], None, shared * size)
    if op.fact(6) is None:
        raise invalid("the input 'total_sequence_length' (number 6) is missing")
    total = scalar(op, 6, "total_sequence_length")
    # No output is certain to show this length, so its symbol is named after the input.
    causes, reason = op.value_causes(6), "is known only at run time"
    length = (
        op.symbols.dim(op.node.inputs[6], 0, causes, reason, 0, INT64_MAX)
        if total is None
        else op.size(total)
    )
    return Heads(query[0], heads, query[1], size), length


declare(Trait.STEPS, "com.microsoft::MoE", "com.microsoft::QMoE")
