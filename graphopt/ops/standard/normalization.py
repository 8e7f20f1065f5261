"""Normalizations, and the Softmax family."""

from __future__ import annotations

import math

import numpy as np

from graphopt.findings import Code
from graphopt.ir import Array, DType, Node, Shape
from graphopt.ops.core.operands import (
    expect,
    expect_broadcast,
    expect_size,
    named_dtype,
    positive,
    shape_of,
)
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.table import Result, declare, kernel, like, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import divisible, equal, product

_STASHED = named_dtype("stash_type", DType.FLOAT)


@shape_rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(op: Site, x: Shape) -> Shape:
    _softmax_axis(op, len(x))
    return x


@kernel("Softmax", "LogSoftmax")
def softmax_value(op: Site, x: Array) -> Array | None:
    # Runtimes differ on a row without a finite maximum.
    if x.dtype not in (np.float32, np.float64) or not x.size or not np.isfinite(x).all():
        return None
    axis = _softmax_axis(op, x.ndim)
    # Before opset 13, all axes from that one on are normalized together.
    rows = x if op.node.opset >= 13 else x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    shifted = rows - rows.max(axis, keepdims=True)
    total = np.exp(shifted).sum(axis, keepdims=True)
    y = np.exp(shifted) / total if op.node.op_type == "Softmax" else shifted - np.log(total)
    return np.asarray(y).reshape(x.shape)


@shape_rule("BatchNormalization")
def batch_normalization(op: Site, x: Shape) -> list[Result]:
    op.rank(x, "the input", 1)
    if op.node.opset >= 14 and len(op.node.outputs) > 1 and not op.attr("training_mode", 0):
        message = f"has {len(op.node.outputs)} outputs, but only one unless training_mode is set"
        raise ContradictionError(Code.INVALID_NODE, message)
    if op.attr("training_mode", 0) and len(op.node.outputs) != 3:
        raise ContradictionError(Code.INVALID_NODE, "needs 3 outputs, since training_mode is set")
    channels = x[1:2] or (1,)
    statistics = channels if op.attr("spatial", 1) else x[1:]
    for index, what in enumerate(("the scale", "the bias", "the mean", "the variance"), start=1):
        expect(op, index, what, *statistics)
    return [x, statistics, statistics, statistics, statistics]


@shape_rule("InstanceNormalization")
def instance_normalization(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 3)
    expect(op, 1, "the scale", x[1])
    expect(op, 2, "the bias", x[1])
    return x


@shape_rule("GroupNormalization")
def group_normalization(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2)
    groups = positive(op, "num_groups")
    op.require(divisible(x[1], groups), "{} channels don't form {} groups", x[1], groups)
    for index, what in ((1, "the scale"), (2, "the bias")):
        expect_broadcast(op, index, what, (x[1] if op.node.opset >= 21 else groups,))
    return x


@shape_rule("com.microsoft::GroupNorm", "com.microsoft::SkipGroupNorm")
def fused_group_norm(op: Site, x: Shape) -> list[Result]:
    op.rank(x, "the input", 4, 4)
    channels, groups = x[3 if op.attr("channels_last", 1) else 1], positive(op, "groups")
    op.require(divisible(channels, groups), "{} channels don't form {} groups", channels, groups)
    expect(op, 1, "gamma", channels)
    expect(op, 2, "beta", channels)
    return [x, x]


@shape_rule("LayerNormalization", dtype=[like(0), _STASHED, _STASHED])
@shape_rule("RMSNormalization", dtype=like(1))
@shape_rule("SimplifiedLayerNormalization", dtype=[like(1), _STASHED])
def layer_normalization(op: Site, x: Shape) -> list[Result]:
    axis = op.axis(op.attr("axis", -1), len(x))
    for index, what in ((1, "the scale"), (2, "the bias")):
        shape = shape_of(op, index) or ()
        # ONNX Runtime also takes any shape that has an element for each normalized one.
        if len(shape) == len(x) - axis == 1 or equal(product(shape), product(x[axis:])) is False:
            expect_broadcast(op, index, what, x)
    statistics = x[:axis] + (1,) * (len(x) - axis)
    return [x, statistics, statistics]


@shape_rule(
    "com.microsoft::SkipLayerNormalization",
    "com.microsoft::SkipSimplifiedLayerNormalization",
    dtype=[None, DType.FLOAT, DType.FLOAT],
)
def skip_layer_normalization(op: Site, x: Shape) -> list[Result]:
    op.rank(x, "the input", 2, 3)
    if skip := shape_of(op, 1):
        op.same(skip[-1], x[-1], "the hidden sizes of the skip and the input")
    for index in range(2, 5):
        expect_size(op, index, "gamma" if index == 2 else "a bias", x[-1])
    statistics = (*x[:-1], 1)
    return [x, statistics, statistics, x]


@shape_rule("com.microsoft::EmbedLayerNormalization", dtype=[like(2), DType.INT32, like(2)])
@shape_rule("com.microsoft::QEmbedLayerNormalization", dtype=[DType.FLOAT, DType.INT32])
def embed_layer_normalization(
    op: Site, ids: Shape, segments: Shape | None, words: Shape
) -> list[Result]:
    op.rank(ids, "input_ids", 2, 2)
    op.rank(words, "the word embedding", 2, 2)
    expect(op, 1, "segment_ids", *ids)
    expect(op, 3, "the position embedding", None, words[1])
    expect(op, 4, "the segment embedding", None, words[1])
    expect(op, 5, "gamma", words[1])
    expect(op, 6, "beta", words[1])
    expect(op, 7, "the mask", *ids)
    return [(*ids, words[1]), ids[:1], (*ids, words[1])]


@shape_rule("LpNormalization")
def lp_normalization(op: Site, x: Shape) -> Shape:
    op.axis(op.attr("axis", -1), len(x))
    return x


@shape_rule("LRN", "MeanVarianceNormalization")
@shape_rule("com.microsoft::QLinearSoftmax", "com.microsoft::BiasSoftmax")
def other_normalization(op: Site, x: Shape) -> Shape:
    return x


def _softmax_axis(op: Site, rank: int) -> int:
    return op.axis(op.attr("axis", -1 if op.node.opset >= 13 else 1), rank)


def spans_later_axes(node: Node) -> bool:
    """Whether it works on its `axis` and all after it together, as Softmax did before opset 13."""
    return node.key.endswith("Normalization") or ("Softmax" in node.key and node.opset < 13)


_BY_LINE = Trait.HAS_AXIS | Trait.ALONG_AXIS | Trait.APPROXIMATE
declare(_BY_LINE | Trait.HIDES_ZERO_SIGN, "LayerNormalization", "LogSoftmax", "Softmax")
declare(_BY_LINE, "RMSNormalization")
declare(Trait.APPROXIMATE | Trait.HIDES_ZERO_SIGN, "BatchNormalization", "InstanceNormalization")
declare(Trait.STEPS, "Hardmax")
declare(Trait.PER_SAMPLE, "GroupNormalization", "InstanceNormalization", "LRN")
declare(Trait.PER_SAMPLE, "com.microsoft::GroupNorm")
declare(Trait.ANY_WIDTH, "Hardmax")
declare(Trait.TOTAL, "BatchNormalization", "LayerNormalization", "LogSoftmax", "Softmax")
declare(Trait.BOUNDED, "BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN")
declare(Trait.BOUNDED, "LayerNormalization", "LpNormalization", "MeanVarianceNormalization")
declare(Trait.BOUNDED, "RMSNormalization", "SimplifiedLayerNormalization", "Softmax")
declare(Trait.NONNEGATIVE, "Softmax")
