"""The lanes of the operators that are whole layers, and have a batch axis by definition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from graphopt.analyses import Queries
from graphopt.ir import Node
from graphopt.ops import Trait
from graphopt.prepare.rows.lanes import (
    Entry,
    Lane,
    aligned,
    everywhere,
    lane_rule,
    other_axes,
    rank_of,
    shape_of,
)

RECURRENT = ("RNN", "GRU", "LSTM")

# The inputs that have the batch first. Any others are weights.
_BATCH_FIRST = {
    "GridSample": (0, 1),
    "com.microsoft::GridSample": (0, 1),
    "DeformConv": (0, 2, 4),
    "com.microsoft::FusedConv": (0, 3),
    "com.microsoft::EmbedLayerNormalization": (0, 1, 7, 8),
    "com.microsoft::SkipLayerNormalization": (0, 1),
    "com.microsoft::SkipSimplifiedLayerNormalization": (0, 1),
    "com.microsoft::BiasAdd": (0, 2),
}


def _first(node: Node, indices: Iterable[int]) -> dict[int, int]:
    return {index: 0 for index in indices if node.optional(index)}


@lane_rule(Trait.PER_SAMPLE)
def per_sample(node: Node, ask: Queries) -> Iterator[Lane]:
    # A lone sample of the classical operators may come without a batch axis.
    if len(shape_of(node, ask)) > 1:
        yield Lane({0: 0}, everywhere(node, 0))


@lane_rule(Trait.PER_LINE)
def per_line(node: Node, ask: Queries) -> Iterable[Lane]:
    return (Lane({0: axis}, {0: axis}) for axis in other_axes(node, ask, -1))


@lane_rule(*_BATCH_FIRST)
def batch_first(node: Node, ask: Queries) -> Iterator[Lane]:
    inputs, rank = _first(node, _BATCH_FIRST[node.key]), len(shape_of(node, ask))
    if all(len(shape_of(node, ask, index)) == rank for index in inputs):
        yield Lane(inputs, everywhere(node, 0))


@lane_rule("MaxPool", "BatchNormalization")
def without_extras(node: Node, ask: Queries) -> Iterator[Lane]:
    """MaxPool's indices count through the batch, and training takes its statistics over it."""
    trains = node.attributes.get("training_mode") or (
        node.key != "MaxPool" and len(node.outputs) > 1
    )
    if not trains:
        yield Lane({0: 0}, {0: 0})


@lane_rule("AffineGrid")
def affine_grid(node: Node, ask: Queries) -> Iterator[Lane]:
    yield Lane({0: 0}, {0: 0}, entries=(Entry("size", 0, None),))


@lane_rule("com.microsoft::QLinearConcat", "com.microsoft::QLinearSoftmax")
def quantized_along_axis(node: Node, ask: Queries) -> Iterable[Lane]:
    """Each tensor is followed by its scale and its zero point."""
    tensors = range(2, len(node.inputs), 3) if node.op_type == "QLinearConcat" else (0,)
    before = range(node.attributes.get("axis", -1) % rank_of(node, ask))
    return (Lane(dict.fromkeys(tensors, axis), {0: axis}) for axis in before)


@lane_rule("DFT")
def fourier(node: Node, ask: Queries) -> Iterator[Lane]:
    along = ask.setting(node, "axis", (1 if node.opset < 20 else -2,))
    for axis in () if along is None else other_axes(node, ask, *along, -1):
        yield Lane({0: axis}, {0: axis})


@lane_rule(*RECURRENT)
def recurrent(node: Node, ask: Queries) -> Iterator[Lane]:
    axis = 0 if node.attributes.get("layout") else 1
    inputs = {0: axis, 4: 0, 5: axis, 6: axis}
    yield Lane(
        {i: at for i, at in inputs.items() if node.optional(i)}, {0: 2 * axis, 1: axis, 2: axis}
    )


@lane_rule("Attention")
def attention(node: Node, ask: Queries) -> Iterator[Lane]:
    inputs = _first(node, (0, 1, 2, 4, 5, 6)) | aligned(node, ask, [3], -4)
    yield Lane(inputs, everywhere(node, 0), [3])


@lane_rule("RotaryEmbedding")
def rotary_embedding(node: Node, ask: Queries) -> Iterator[Lane]:
    yield Lane(_first(node, (0, 3) if node.optional(3) else (0, 1, 2)), {0: 0})


@lane_rule("com.microsoft::Attention", "com.microsoft::MultiHeadAttention")
def contributed_attention(node: Node, ask: Queries) -> Iterator[Lane]:
    projects = node.op_type == "Attention"
    mask = 3 if projects else 4
    inputs = _first(node, (0, mask, 5) if projects else (0, 1, 2, mask, 5, 6, 7))
    # A longer vector of a mask holds starts and ends. The cache of one that projects is stacked.
    fits = mask not in inputs or shape_of(node, ask, mask)[0] == shape_of(node, ask)[0]
    if fits and not node.optional(4 if projects else 8):
        yield Lane(inputs, {0: 0} if projects else everywhere(node, 0), [5])
