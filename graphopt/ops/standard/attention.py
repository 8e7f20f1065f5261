"""Attention, and the other blocks of language models, as ai.onnx defines them."""

from __future__ import annotations

from typing import NamedTuple

from graphopt.ir import DType, Shape
from graphopt.ops.core.costs import per_output
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import expect, positive
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Result, cost_rule, declare, like, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import INT64_MAX, Dim, divisible, maximum, product

_LINEAR_ATTENTION = ("LinearAttention", "com.microsoft::LinearAttention")


class Heads(NamedTuple):
    """The shape of queries, keys or values, split by head."""

    batch: Dim
    heads: Dim
    length: Dim
    size: Dim

    def merged(self) -> Shape:
        return (self.batch, self.length, self.heads * self.size)


def split_heads(op: Site, shape: Shape, what: str, count: str) -> Heads:
    """A shape of rank 3 is split into as many heads as the attribute `count` says."""
    op.rank(shape, what, 3, 4)
    if len(shape) == 4:
        return Heads(*shape)
    heads = positive(op, count)
    return Heads(shape[0], heads, shape[1], head_size(op, shape[2], heads, what))


def head_size(op: Site, hidden: Dim, heads: int, what: str) -> Dim:
    message = what + " has a hidden size of {}, which {} heads can't share"
    op.require(divisible(hidden, heads), message, hidden, heads)
    return hidden // heads


def cached_length(op: Site, index: int, what: str, new: Heads) -> Dim:
    """The length of a cache of keys or values; 0 if the node has none."""
    if op.fact(index) is None:
        return 0
    expect(op, index, what, new.batch, new.heads, None, new.size)
    return dim_of(op, index, 2)


def dim_of(op: Site, index: int, axis: int) -> Dim:
    """A dim of an input whose rank was checked, or a symbol if its shape is unknown."""
    fact = op.facts[index]
    if fact.shape is not None:
        return fact.shape[axis]
    reason = "belongs to a cache of unknown shape"
    return op.symbols.dim(op.node.inputs[index], axis, fact.causes, reason, 0, INT64_MAX)


def attention_cost(q: Heads, v: Heads) -> Dim:
    """Both products in full, though a mask may let a runtime skip part of them."""
    return q.batch * q.heads * q.length * v.length * (q.size + v.size)


@shape_rule("Attention")
def attention(op: Site, query: Shape, key: Shape, value: Shape) -> list[Result]:
    q, k, v = _attended(op, query, key, value)
    y = q._replace(size=v.size)
    return [y.merged() if len(query) == 3 else tuple(y), tuple(k), tuple(v), (*q[:3], k.length)]


@cost_rule("Attention")
def standard_attention_cost(op: Site, query: Shape, key: Shape, value: Shape) -> Dim:
    q, _, v = _attended(op, query, key, value)
    return attention_cost(q, v)


@shape_rule("RotaryEmbedding")
def rotary_embedding(op: Site, x: Shape) -> Shape:
    heads = split_heads(op, x, "the input", "num_heads")
    expect(op, 3, "position_ids", heads.batch, heads.length)
    return x


def _state_dtype(op: Site) -> DType:
    return like(3 if op.fact(3) else 0)(op)


@shape_rule(*_LINEAR_ATTENTION, dtype=[None, _state_dtype, _state_dtype])
def linear_attention(op: Site, query: Shape, key: Shape, value: Shape) -> list[Result]:
    own_heads = op.attr("v_num_heads")
    q = split_heads(op, query, "the query", "q_num_heads")
    v = split_heads(op, value, "the value", "v_num_heads" if own_heads else "kv_num_heads")
    state = (v.heads, q.size, v.size)
    y = q._replace(heads=maximum(q.heads, v.heads), size=v.size)
    window = (positive(op, "state_window"),) if op.attr("state_window") else ()
    return [y.merged(), (*window, q.batch, *state), (q.batch, q.length, *state)]


@cost_rule(*_LINEAR_ATTENTION)
def linear_attention_cost(op: Site, query: Shape, key: Shape, value: Shape) -> Dim | None:
    """Writing to the state, reading it for the result and, for a delta rule, reading it first."""
    size = split_heads(op, query, "the query", "q_num_heads").size
    visits = 2 if op.attr("update_rule", "delta") in ("delta", "gated_delta") else 1
    reads = per_output(op, size)
    return None if reads is None else reads + visits * product(value) * size


@shape_rule("CausalConvWithState")
def causal_conv_with_state(op: Site, x: Shape, w: Shape) -> list[Result]:
    op.rank(x, "the input", 3, 3)
    expect(op, 1, "the weight", x[1], 1, None)
    expect(op, 2, "the bias", x[1])
    state = (*x[:2], op.size(w[2] - 1) * positive(op, "dilation", 1))
    expect(op, 3, "past_state", *state)
    return [x, state]


@cost_rule("CausalConvWithState", "com.microsoft::CausalConvWithState")
def causal_conv_cost(op: Site, x: Fact, w: Shape) -> Dim | None:
    return per_output(op, product(w[1:]))


@shape_rule("SwiGLU", "GeGLU")
def gated_linear_unit(op: Site, gate: Shape) -> Shape:
    expect(op, 1, "the value", *gate)
    return gate


def _attended(op: Site, query: Shape, key: Shape, value: Shape) -> tuple[Heads, Heads, Heads]:
    """Keys and values include those of the cache."""
    q = split_heads(op, query, "the query", "q_num_heads")
    k = split_heads(op, key, "the key", "kv_num_heads")
    v = split_heads(op, value, "the value", "kv_num_heads")
    op.same(q.batch, k.batch, "the batches of query and key")
    op.same(q.size, k.size, "the head sizes of query and key")
    op.same(k.length, v.length, "the lengths of key and value")
    op.require(
        divisible(q.heads, k.heads), "{} query heads can't share {} key heads", q.heads, k.heads
    )
    total = cached_length(op, 4, "past_key", k) + k.length
    expect(op, 5, "past_value", v.batch, v.heads, None, v.size)
    return q, k._replace(length=total), v._replace(length=total)


declare(Trait.HIDES_ZERO_SIGN, "Attention")
declare(Trait.BOUNDED | Trait.TOLERANT, "Attention")
declare(Trait.TOLERANT, "RotaryEmbedding")
