"""Normalizations, spelled out in the form that exporters write and runtimes recognize."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.ir import DType, Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.rewrite.building.lowering import Builder, lowering

EPSILON = 1e-5


@lowering("LayerNormalization")
def layer_normalization(node: Node, edit: Builder) -> list[Value]:
    """(x - mean) / Sqrt(variance + epsilon) * scale + bias"""
    x, axes = _stashed(node, edit), _axes_from(node, edit)
    mean = edit.ReduceMean(x, axes=axes)
    centered = edit.Sub(x, mean)
    deviation = _root_mean_square(centered, axes, node, edit)
    y = _scaled(edit.Div(centered, deviation), node, edit)
    if (bias := node.optional(2)) is not None:
        y = edit.Add(y, bias)
    return [y, *_statistics([mean, edit.Reciprocal(deviation)], node, edit)]


@lowering("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Node, edit: Builder) -> list[Value]:
    """x / Sqrt(mean(x ** 2) + epsilon) * scale"""
    x = _stashed(node, edit)
    deviation = _root_mean_square(x, _axes_from(node, edit), node, edit)
    y = _scaled(edit.Div(x, deviation), node, edit)
    return [y, *_statistics([edit.Reciprocal(deviation)], node, edit)]


@lowering("GroupNormalization")
def group_normalization(node: Node, edit: Builder) -> Value:
    """Each group of channels as one instance. Before opset 21, a group has one scale and bias."""
    x, scale, bias = node.inputs
    groups, rank = node.attributes["num_groups"], edit.known_rank(x)
    length = edit.Div(edit.product(edit.sizes(x)[1:]), groups)
    grouped = edit.Reshape(_stashed(node, edit), edit.vector(0, groups, length))
    unit = [edit.like(grouped, [number] * groups) for number in (1, 0)]
    y = edit.InstanceNormalization(grouped, *unit, epsilon=node.attributes.get("epsilon"))
    y = edit.cast(y, edit.dtype(x))
    if node.opset < 21:
        return edit.reshape(_per_channel(y, scale, bias, 3, edit), edit.Shape(x))
    return _per_channel(edit.reshape(y, edit.Shape(x)), scale, bias, rank, edit)


@lowering("InstanceNormalization")
def instance_normalization(node: Node, edit: Builder) -> Value:
    """(x - mean) / Sqrt(variance + epsilon) * scale + bias, over the axes after the channels"""
    x, rank = _stashed(node, edit), edit.known_rank(node.inputs[0])
    centered = edit.Sub(x, edit.ReduceMean(x, axes=range(2, rank)))
    y = edit.Div(centered, _root_mean_square(centered, range(2, rank), node, edit))
    return _per_channel(
        edit.cast(y, edit.dtype(node.output)), node.inputs[1], node.inputs[2], rank, edit
    )


@lowering("BatchNormalization")
def batch_normalization(node: Node, edit: Builder) -> list[Value] | None:
    """(x - mean) * factor + bias. In training mode, with the batch's own statistics."""
    is_training = node.attributes.get("training_mode")
    if node.attributes.get("spatial") == 0 or (node.outputs[1:] and not is_training):
        return None
    x, rank = _stashed(node, edit), edit.known_rank(node.inputs[0])
    scale, bias, mean, variance = (edit.cast(value, edit.dtype(x)) for value in node.inputs[1:])
    running = [mean, variance]
    others = [axis for axis in range(rank) if axis != 1]
    if is_training:
        mean = edit.ReduceMean(x, axes=others, keepdims=0)
    centered = edit.Sub(x, edit.along(mean, 1, max(rank, 2)))
    if is_training:
        variance = edit.ReduceMean(edit.Mul(centered, centered), axes=others, keepdims=0)
    factor = edit.Div(scale, edit.Sqrt(edit.Add(variance, attribute_of(node, "epsilon"))))
    momentum = attribute_of(node, "momentum")
    running = [
        edit.Add(edit.Mul(old, momentum), edit.Mul(new, 1 - momentum))
        for old, new in zip(running, (mean, variance), strict=True)
    ]
    y = edit.cast(_per_channel(centered, factor, bias, max(rank, 2), edit), edit.dtype(node.output))
    return [y, *_statistics(running, node, edit)]


@lowering("MeanVarianceNormalization")
def mean_variance_normalization(node: Node, edit: Builder) -> Value:
    """(x - mean) / (Sqrt(variance) + epsilon). Before opset 9, ONNX Runtime's own form."""
    x, given = _stashed(node, edit), node.attributes
    axes = given.get("axes") or ((0, 1, 2, 3) if given.get("across_channels") else (0, 2, 3))
    y = edit.Sub(x, edit.ReduceMean(x, axes=axes))
    if given.get("normalize_variance", 1):
        deviation = edit.Sqrt(edit.ReduceMean(edit.Mul(y, y), axes=axes))
        y = edit.Div(y, edit.Add(deviation, given.get("epsilon", 1e-9)))
    return edit.cast(y, edit.dtype(node.output))


@lowering("LpNormalization")
def lp_normalization(node: Node, edit: Builder) -> Value:
    """x / norm, and 0 where the norm is 0"""
    (x,), axis = node.inputs, attribute_of(node, "axis")
    norm = edit.add(f"ReduceL{attribute_of(node, 'p')}", x, axes=[axis])
    return edit.Div(x, edit.Add(norm, edit.cast(edit.Equal(norm, 0), edit.dtype(x))))


def _per_channel(x: Value, scale: Value, bias: Value, rank: int, edit: Builder) -> Value:
    return edit.Add(edit.Mul(x, edit.along(scale, 1, rank)), edit.along(bias, 1, rank))


def _stashed(node: Node, edit: Builder) -> Value:
    """The input, in at least the precision that the statistics are computed in."""
    x = node.inputs[0]
    types = edit.known_dtype(x), DType(node.attributes.get("stash_type", DType.FLOAT))
    return edit.cast(x, max(*types, DType.FLOAT, key=lambda dtype: dtype.bits))


def _axes_from(node: Node, edit: Builder) -> range:
    axis = node.attributes.get("axis", -1)
    return range(axis if axis < 0 else axis - edit.known_rank(node.inputs[0]), 0)


def _root_mean_square(x: Value, axes: Sequence[int], node: Node, edit: Builder) -> Value:
    mean_square = edit.ReduceMean(edit.Pow(x, 2), axes=axes)
    return edit.Sqrt(edit.Add(mean_square, node.attributes.get("epsilon", EPSILON)))


def _scaled(normalized: Value, node: Node, edit: Builder) -> Value:
    scale = node.inputs[1]
    return edit.Mul(edit.cast(normalized, edit.known_dtype(scale)), scale)


def _statistics(values: Sequence[Value], node: Node, edit: Builder) -> list[Value]:
    return [
        edit.cast(new, edit.dtype(old) or DType.FLOAT)
        for new, old in zip(values, node.outputs[1:], strict=False)
    ]
