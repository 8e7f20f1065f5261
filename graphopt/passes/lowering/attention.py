"""Attention and rotary embeddings, in the forms that the fusions take back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from graphopt.analyses.emptiness import may_be_zero
from graphopt.ir import DType, Node, Value, clone_graph
from graphopt.passes.lowering.products import swapped
from graphopt.passes.lowering.reshaping import vanish_together
from graphopt.rewrite.building.lowering import Builder, lowering
from graphopt.rewrite.matching.extents import extent
from graphopt.symbolic import equal, product

_SWAP_HEADS = (0, 2, 1, 3)


@dataclass
class Heads:
    """The steps that all attention operators share, on [batch, heads, sequence, size].

    A single head without a cache needs no axis.
    """

    edit: Builder
    q: Value
    k: Value
    v: Value

    def after(self, past_key: Value | None, past_value: Value | None) -> Value:
        """Join the keys and values to a cache. Returns how many it had."""
        if past_key is None or past_value is None:
            return self.edit.constant(np.array(0, np.int64))
        self.k = self.edit.Concat(past_key, self.k, axis=2)
        self.v = self.edit.Concat(past_value, self.v, axis=2)
        return self.edit.size(past_key, 2)

    def scores(self, scale: float | None) -> Value:
        edit = self.edit
        keys = swapped(self._for_each_query(self.k), edit)
        factor = scale or self._default_scale()
        if edit.known_dtype(self.q).bits < 32:  # The unscaled product could overflow.
            return edit.MatMul(edit.Mul(self.q, factor), keys)
        return edit.Mul(edit.MatMul(self.q, keys), factor)

    def window(self, offset: Value, left: int, right: int) -> list[Value]:
        """Whether each key is at most that far before and after each query. -1 is no limit."""
        edit = self.edit
        queries = edit.Add(edit.unsqueeze(edit.positions(self.q, -2), [1]), offset)
        keys = edit.positions(self.k, -2)
        after = [edit.Greater(keys, edit.Sub(queries, left + 1))] if left >= 0 else []
        return after + ([edit.Less(keys, edit.Add(queries, right + 1))] if right >= 0 else [])

    def bias(self, allowed: list[Value], otherwise: float) -> Value:
        zero = self.edit.like(self.q, 0)
        return self.edit.Where(reduce(self.edit.And, allowed), zero, otherwise)

    def attend(self, weights: Value) -> Value:
        weights = self.edit.cast(weights, self.edit.known_dtype(self.v))
        return self.edit.MatMul(weights, self._for_each_query(self.v))

    def _default_scale(self) -> float | Value:
        edit, size = self.edit, self.edit.known_shape(self.q)[-1]
        if isinstance(size, int):
            return float(1 / np.sqrt(np.float32(size)))
        root = edit.Sqrt(edit.cast(edit.size(self.q, -1), DType.FLOAT))
        return edit.cast(edit.Reciprocal(root), edit.dtype(self.q))

    def _for_each_query(self, x: Value) -> Value:
        """Each head, repeated for its group of query heads."""
        edit = self.edit
        if edit.rank(x) == 3 or equal(edit.known_shape(x)[1], edit.known_shape(self.q)[1]):
            return x
        batch, own, *rest = edit.sizes(x)
        heads = edit.size(self.q, 1)
        copies = edit.Expand(edit.unsqueeze(x, [2]), edit.vector(1, 1, edit.Div(heads, own), 1, 1))
        return edit.reshape(copies, batch, heads, *rest)


def split_heads(x: Value, count: int, edit: Builder) -> Value:
    """[batch, sequence, heads * size] -> [batch, heads, sequence, size]"""
    return edit.transpose(_with_heads(x, count, edit), _SWAP_HEADS)


def _with_heads(x: Value, count: int, edit: Builder) -> Value:
    """[batch, sequence, heads * size] -> [batch, sequence, heads, size]"""
    return edit.Reshape(x, edit.vector(0, 0, count, edit.Div(edit.size(x, 2), count)))


def join_heads(x: Value, edit: Builder) -> Value:
    width = edit.Mul(edit.size(x, 1), edit.size(x, 3))
    return edit.Reshape(edit.transpose(x, _SWAP_HEADS), edit.vector(0, 0, width))


def capped(scores: Value, cap: float | None, edit: Builder) -> Value:
    return edit.Mul(edit.Tanh(edit.Div(scores, cap)), cap) if cap else scores


@lowering("Attention")
def attention(node: Node, edit: Builder) -> list[Value]:
    """Softmax(q @ k.T * scale + mask) @ v, and zeros for a query that may see no key"""
    given, (q, k, v) = node.attributes, node.inputs[:3]
    is_single = given.get("q_num_heads") == 1 and len(node.inputs) <= 4 and not node.outputs[1:]
    if is_flat := edit.known_rank(q) == 3 and not is_single:
        q = split_heads(q, given["q_num_heads"], edit)
        k, v = (split_heads(x, given["kv_num_heads"], edit) for x in (k, v))
    heads = Heads(edit, q, k, v)
    bias, dead = _bias(node, heads, heads.after(node.optional(4), node.optional(5)))
    raw = heads.scores(given.get("scale"))
    shown = scores = limited = capped(raw, given.get("softcap"), edit)
    if bias is not None:
        shown = edit.Add(limited, bias)
        scores = shown if dead is None else edit.Add(limited, edit.Where(dead, 0, bias))
    dtype = edit.known_dtype(q)
    precise = edit.cast(scores, DType(given.get("softmax_precision", dtype)))
    weights = edit.cast(edit.Softmax(precise, axis=-1), dtype)
    y = edit.cast(heads.attend(weights), dtype)
    if dead is not None:
        y, weights = edit.Where(dead, 0, y), edit.Where(dead, 0, weights)
    stage = [raw, limited, shown, weights][given.get("qk_matmul_output_mode", 0)]
    return [join_heads(y, edit) if is_flat else y, heads.k, heads.v, stage]


def _bias(node: Node, heads: Heads, offset: Value) -> tuple[Value | None, Value | None]:
    """What to add to the scores, and which rows it masks throughout, if it may mask any."""
    edit, mask, lengths = heads.edit, node.optional(3), node.optional(6)
    left, right = (node.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    allowed, terms = [], []
    if lengths is not None:
        lengths = edit.along(lengths, 0, 4)
        allowed.append(edit.Less(edit.positions(heads.k, 2), lengths))
        offset = edit.Sub(lengths, edit.size(heads.q, 2))
    allowed += heads.window(offset, left, 0 if node.attributes.get("is_causal") else right)
    may_die = lengths is not None or left >= 0
    lowest = -edit.largest(heads.q)
    if mask is not None:
        if edit.known_rank(mask) > edit.known_rank(heads.q):
            mask = edit.Squeeze(mask, axes=[1])
        if edit.known_dtype(mask) is DType.BOOL:
            mask = heads.bias([mask], -np.inf)
        mask = edit.cast(mask, edit.dtype(heads.q))
        found = extent(edit, mask)
        may_die |= found.minus_infinity or found.low <= lowest
        terms.append(_whole_rows(mask, heads) if node.opset >= 24 else mask)
    if allowed:
        terms.append(heads.bias(allowed, -np.inf))
    bias = reduce(edit.Add, terms) if terms else None
    if not may_die:
        return bias, None
    # ONNX Runtime takes the lowest float for -inf here.
    return bias, edit.LessOrEqual(edit.ReduceMax(bias, axes=[-1]), lowest)


def _whole_rows(mask: Value, heads: Heads) -> Value:
    """From opset 24, the keys past the end of a shorter mask are masked."""
    edit, shape = heads.edit, heads.edit.known_shape(mask)
    if equal(shape[-1], edit.known_shape(heads.k)[-2]):
        return mask
    lacking = edit.Sub(edit.size(heads.k, -2), edit.size(mask, -1))
    pads = edit.vector(*[0] * (2 * len(shape) - 1), lacking)
    return edit.Pad(mask, pads, edit.like(mask, -np.inf))


@lowering("If")
def unguarded_attention(node: Node, edit: Builder) -> list[Value] | None:
    """The fusion's If keeps empty tensors from Attention. Its lowering takes them."""
    busy, idle = ([*node.attributes[f"{name}_branch"]] for name in ("then", "else"))
    if [inner.key for inner in busy] != ["Attention"] or len(idle) != 1 or node.outputs[1:]:
        return None
    (attention,), (other,) = busy, idle
    q, k = attention.inputs[:2]
    is_copy = other.key == "Identity" and other.inputs == [q]
    value = other.attributes.get("value")
    is_zero = other.key == "ConstantOfShape" and not (value and value.numpy().any())
    if not (is_copy or is_zero) or attention.outputs[1:] or attention.optional(4):
        return None
    if not (edit.same_shape(other.output, q) and edit.same_shape(attention.output, q)):
        return None
    counts = [product(edit.known_shape(x)) for x in ([q] if is_copy else [q, k])]
    for test in (node.inputs[0].produced_by("And") or node).inputs:
        size = (cast := test.produced_by("Cast")) and cast.inputs[0].produced_by("Size")
        dims = edit.shape(size.inputs[0]) if size else None
        if dims is None:
            return None
        for dim in (dim for dim in dims if may_be_zero(edit, dim)):
            if not any(vanish_together(dim, count) for count in counts):
                return None
    return edit.inline(clone_graph(attention.graph), [])


@lowering("RotaryEmbedding")
def rotary_embedding(node: Node, edit: Builder) -> Value:
    x, cos, sin = node.inputs[:3]
    if (positions := node.optional(3)) is not None:
        cos, sin = edit.Gather(cos, positions), edit.Gather(sin, positions)
    given, is_flat = node.attributes, edit.known_rank(x) == 3
    x = _with_heads(x, given["num_heads"], edit) if is_flat else x
    width = edit.vector(given.get("rotary_embedding_dim") or edit.size(x, 3))
    y = rotated(x, cos, sin, width, bool(given.get("interleaved")), edit, 2 if is_flat else 1)
    return edit.Reshape(y, edit.vector(0, 0, edit.size(node.inputs[0], 2))) if is_flat else y


def rotated(
    x: Value, cos: Value, sin: Value, width: Value, interleaved: bool, edit: Builder, heads: int = 1
) -> Value:
    """Concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin), on the first `width` of each head.

    `x` has four axes, with its heads along `heads`. The tables are [batch, sequence, width / 2].
    """
    cos, sin = edit.unsqueeze(cos, [heads]), edit.unsqueeze(sin, [heads])
    if interleaved:
        first, second = (edit.Slice(x, [start], width, [3], [2]) for start in (0, 1))
    else:
        half = edit.Div(width, 2)
        first, second = edit.slice(x, 3, 0, half), edit.slice(x, 3, half, width)
    parts = [
        edit.Sub(edit.Mul(first, cos), edit.Mul(second, sin)),
        edit.Add(edit.Mul(second, cos), edit.Mul(first, sin)),
    ]
    if interleaved:
        pairs = edit.Concat(*(edit.unsqueeze(part, [4]) for part in parts), axis=4)
        parts = [edit.Reshape(pairs, edit.vector(0, 0, 0, width))]
    if edit.dims(width) != edit.known_shape(x)[3:]:
        parts.append(edit.slice(x, 3, width))
    return edit.Concat(*parts, axis=3) if parts[1:] else parts[0]
