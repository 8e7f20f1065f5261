"""Along which axes each operator can work on parts, written as for an Einsum.

A label names an axis that inputs and outputs share: given the same part of it in each input, the
operator gives that part of each output. A label that no output has is summed over. An axis
without a label, and every axis of an operator without a rule, must be whole.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphopt.ir import DType, Node, Shape
from graphopt.ops import Elementwise, is_a
from graphopt.symbolic import Dim, exact_div

Labels: TypeAlias = Sequence[Hashable | None]
FLOATS = (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT, DType.DOUBLE)


class Signature(NamedTuple):
    """A node of the original. An input that is left out has no shape."""

    node: Node
    shapes: Sequence[Shape | None]
    results: Sequence[Shape]
    dtypes: tuple[DType, DType]  # Of the first input and the first output.
    integers: Callable[[int], list[int] | None]  # The value of a constant input.

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def shape(self, index: int) -> Shape:
        return (self.shapes[index] if index < len(self.shapes) else None) or ()

    def rank(self, index: int) -> int:
        return len(self.shape(index))

    def given(self, *indices: int) -> bool:
        return any(self.shapes[i] is not None for i in indices if i < len(self.shapes))


class Axes(NamedTuple):
    """Labels count from the last axis, as in broadcasting. Missing ones are None."""

    inputs: Sequence[Labels]
    outputs: Sequence[Labels]
    # The result is a sum of terms, each linear in every input that it lists. The first term holds
    # the sum over labels.
    terms: Sequence[Sequence[int]] = ()
    reduction: str = "sum"
    # Labels whose axes have several indices for each of theirs, as a hidden size has for a head.
    sizes: Mapping[Hashable, Dim] = {}
    # Attributes that shrink with a label's part.
    counted: Mapping[str, Hashable] = {}


Rule: TypeAlias = Callable[[Signature], Axes | None]
_RULES: dict[str, Rule] = {}


def axes_of(op: Signature) -> Axes:
    rule = _RULES.get(op.node.key, _elementwise if is_a(op.node, Elementwise) else None)
    axes = rule and rule(op)
    return axes if axes and len(axes.outputs) >= len(op.results) else Axes((), ())


def _rule(*keys: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(keys, function))
        return function

    return register


def _all_but(rank: int, *axes: int) -> list[int | None]:
    whole = {axis % rank for axis in axes}
    return [None if axis in whole else axis for axis in range(rank)]


@_rule("Dropout", "com.microsoft::FastGelu", "com.microsoft::BiasGelu")
def _elementwise(op: Signature) -> Axes:
    labels = range(len(op.results[0]))
    key, real = op.node.key, all(dtype in FLOATS for dtype in op.dtypes)
    terms: list[list[int]] = []
    if key in ("Add", "Sub", "Sum", "Neg"):
        terms = [[index] for index in range(len(op.shapes))]
    elif key == "Mul" or (key in ("Div", "Cast") and real):
        terms = [[0, 1] if key == "Mul" else [0]]
    return Axes([labels] * len(op.shapes), [labels] * len(op.results), terms)


@_rule("MatMul")
def _matmul(op: Signature) -> Axes:
    batch = range(max(op.rank(0), op.rank(1)) - 2)
    rows, columns = ["m"] * (op.rank(0) > 1), ["n"] * (op.rank(1) > 1)
    inputs = [[*batch, *rows, "k"], [*batch, "k", *columns]]
    return Axes(inputs, [[*batch, *rows, *columns]], [[0, 1]])


@_rule("Einsum")
def _einsum(op: Signature) -> Axes | None:
    equation = op.attr("equation").replace(" ", "")
    if not re.fullmatch(r"[a-zA-Z,]+->[a-zA-Z]*", equation):
        return None
    inputs, output = equation.split("->")
    return Axes(inputs.split(","), [output], [range(len(op.shapes))])


@_rule("com.microsoft::MatMulNBits")
def _packed_matmul(op: Signature) -> Axes | None:
    """The weight is [N, blocks, bytes]. Flat scales and zero points follow N alone."""
    if op.given(4, 5) or op.rank(1) != 3:
        return None
    batch, blocks = range(op.rank(0) - 1), op.shape(1)[1]
    by_block = (
        op.rank(2) == 2 and not op.given(3) and blocks * op.attr("block_size") == op.attr("K")
    )
    k = "k" if by_block else None
    scales, zeros = (["n", k] if op.rank(index) == 2 else ["n"] for index in (2, 3))
    sizes: dict[Hashable, Dim] = {"n": op.attr("N"), "k": blocks}
    inputs: list[Labels] = [[*batch, k], ["n", k, None], scales, zeros]
    return Axes(inputs, [[*batch, "n"]], [[0]], sizes=sizes, counted={"N": "n", "K": "k"})


@_rule("Conv")
def _convolution(op: Signature) -> Axes:
    space = [None] * (op.rank(0) - 2)
    if (groups := op.attr("group", 1)) > 1:
        inputs = [["b", "g", *space], ["g", None, *space]]
        return Axes(inputs, inputs[:1], [[0, 1]], sizes={"g": groups}, counted={"group": "g"})
    return Axes([["b", "c", *space], ["m", "c", *space]], [["b", "m", *space]], [[0, 1]])


@_rule("MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
@_rule("BatchNormalization", "InstanceNormalization")
def _by_channel(op: Signature) -> Axes | None:
    if len(op.results) > 1 or op.attr("training_mode") or not op.attr("spatial", 1):
        return None
    labels = ["b", "c", *[None] * (op.rank(0) - 2)]
    return Axes([labels, *[["c"]] * 4], [labels])


@_rule("Gather")
def _gather(op: Signature) -> Axes:
    axis = op.attr("axis", 0) % op.rank(0)
    data, indices = _all_but(op.rank(0), axis), [f"i{i}" for i in range(op.rank(1))]
    return Axes([data, indices], [[*data[:axis], *indices, *data[axis + 1 :]]], [[0]])


@_rule("Concat")
def _concat(op: Signature) -> Axes:
    labels, count = _all_but(op.rank(0), op.attr("axis")), len(op.shapes)
    return Axes([labels] * count, [labels], [[index] for index in range(count)])


@_rule("Slice")
def _slice(op: Signature) -> Axes | None:
    axes = op.integers(3)
    return None if axes is None else _apart_from(op, *axes)


@_rule("Split", "Softmax", "LogSoftmax", "Hardmax", "TopK", "LpNormalization")
def _along_axis(op: Signature) -> Axes:
    if op.node.key.endswith("max") and op.node.opset < 13:
        return _apart_from(op, *range(op.attr("axis", 1) % op.rank(0), op.rank(0)))
    return _apart_from(op, op.attr("axis", 0 if op.node.key == "Split" else -1))


@_rule("CumSum")
def _cumulative(op: Signature) -> Axes | None:
    axes = op.integers(1)
    return None if axes is None else _apart_from(op, *axes)


@_rule("Pad")
def _pad(op: Signature) -> Axes | None:
    pads, rank = op.integers(1), op.rank(0)
    if pads is None or op.given(3):
        return None
    return _apart_from(op, *(axis for axis in range(rank) if any(pads[axis::rank])))


@_rule("Trilu")
def _triangle(op: Signature) -> Axes:
    return _apart_from(op, -2, -1)


def _apart_from(op: Signature, *axes: int) -> Axes:
    labels = _all_but(op.rank(0), *axes)
    return Axes([labels], [labels] * len(op.results))


@_rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _normalization(op: Signature) -> Axes:
    labels = _all_but(op.rank(0), *range(op.attr("axis", -1) % op.rank(0), op.rank(0)))
    return Axes([labels] * 3, [labels] * 3)


@_rule("com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization")
def _skip_normalization(op: Signature) -> Axes:
    labels = _all_but(op.rank(0), -1)
    return Axes([labels] * 2, [labels] * 4)


_ACROSS_RANKS = {
    **dict.fromkeys(("ReduceSum", "ReduceSumSquare", "ReduceL1"), "sum"),
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
}


@_rule(*_ACROSS_RANKS, "ReduceL2", "ReduceProd", "ReduceLogSum", "ReduceLogSumExp")
@_rule("ArgMax", "ArgMin")
def _reduction(op: Signature) -> Axes | None:
    key, rank = op.node.key, op.rank(0)
    axes = op.integers(1) if op.given(1) else op.attr("axes", [])
    axes = [op.attr("axis", 0)] if key.startswith("Arg") else axes
    if axes is None or (not axes and op.attr("noop_with_empty_axes")) or not rank:
        return None
    kept = _all_but(rank, *(axes or range(rank)))
    output = kept if op.attr("keepdims", 1) else [label for label in kept if label is not None]
    if key not in _ACROSS_RANKS or (key == "ReduceMean" and op.dtypes[0] not in FLOATS):
        return Axes([kept], [output])
    linear = [0] if key in ("ReduceSum", "ReduceMean") else []
    return Axes([range(rank)], [output], [linear], _ACROSS_RANKS[key])


@_rule("QuantizeLinear", "DequantizeLinear")
def _quantization(op: Signature) -> Axes | None:
    labels = range(op.rank(0))
    if not labels or all(size == 1 for size in op.shape(1)):
        return None if op.attr("block_size") else Axes([labels], [labels])
    axis = op.attr("axis", 1) % len(labels)
    if not (block := op.attr("block_size")):
        return Axes([labels, [axis], [axis]], [labels])
    if op.shape(1)[axis] * block != op.shape(0)[axis]:
        return None
    return Axes([labels] * 3, [labels], sizes={axis: op.shape(1)[axis]})


def _heads(op: Signature, index: int, batch: str | None = "b") -> Labels:
    """[batch, heads, tokens, head size], or [batch, tokens, heads * head size]."""
    return [batch, "h", None, None] if op.rank(index) == 4 else [batch, None, "h"]


_BY_HEAD = ("b", "h", None, None)


@_rule("Attention")
def _attention(op: Signature) -> Axes | None:
    heads = op.shape(1)[1] if op.rank(1) == 4 else op.attr("kv_num_heads")
    inputs = [*(_heads(op, index) for index in range(3)), *[_BY_HEAD] * 3, ["b"]]
    counted = {"q_num_heads": "h", "kv_num_heads": "h"}
    outputs = [inputs[0], *[_BY_HEAD] * 3]
    return None if op.given(7) else Axes(inputs, outputs, sizes={"h": heads}, counted=counted)


@_rule("com.microsoft::MultiHeadAttention")
def _multi_head_attention(op: Signature) -> Axes | None:
    plain_mask = not op.given(4) or op.rank(4) == 2
    if op.rank(0) != 3 or not op.given(2) or op.given(3, 8, 9) or not plain_mask:
        return None
    inputs = [*(_heads(op, index) for index in range(3)), (), ["b", None], *[_BY_HEAD] * 3]
    sizes: dict[Hashable, Dim] = {"h": op.attr("num_heads")}
    return Axes(inputs, [inputs[0], *[_BY_HEAD] * 3], sizes=sizes, counted={"num_heads": "h"})


@_rule("com.microsoft::GroupQueryAttention")
def _group_query_attention(op: Signature) -> Axes | None:
    if not op.given(1) or op.given(*range(10, len(op.shapes))):
        return None
    hidden, cache = [None, None, "h"], [None, "h", None, None]
    counted = {"num_heads": "h", "kv_num_heads": "h"}
    sizes: dict[Hashable, Dim] = {"h": op.attr("kv_num_heads")}
    return Axes([*[hidden] * 3, cache, cache], [hidden, *[cache] * 3], sizes=sizes, counted=counted)


@_rule("RotaryEmbedding", "com.microsoft::RotaryEmbedding")
def _rotary_embedding(op: Signature) -> Axes | None:
    heads = op.shape(0)[1] if op.rank(0) == 4 else op.attr("num_heads")
    if op.rank(0) == 3 and not heads and op.rank(2):
        heads = exact_div(op.shape(0)[2], 2 * op.shape(2)[-1])
    if heads in (None, 0):
        return None
    labels = _heads(op, 0, None)
    return Axes([labels], [labels], sizes={"h": heads}, counted={"num_heads": "h"})
