"""Normalizations, spelled out in the form that exporters write and runtimes recognize."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.ir import DType, Node, Value
from graphopt.passes.lowering.builder import Builder, lowering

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
