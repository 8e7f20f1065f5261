"""Quantization with a scale for each channel or block, as arithmetic. Weights stay small."""

from __future__ import annotations

import numpy as np

from graphopt.ir import DType, Node, RecipeTensor, Value
from graphopt.rewrite.building.lowering import Builder, lowering, require


@lowering("DequantizeLinear")
def dequantize(node: Node, edit: Builder) -> Value:
    """(Cast(x) - zero) * scale"""
    x = edit.cast(_in_whole_bytes(node.inputs[0], edit), DType.FLOAT)
    scale, zero = _parameters(node, edit)
    y = edit.Mul(x if zero is None else edit.Sub(x, zero), edit.cast(scale, DType.FLOAT))
    return edit.cast(y, edit.known_dtype(node.output))


@lowering("QuantizeLinear")
def quantize(node: Node, edit: Builder) -> Value:
    """Cast(Clip(Round(x / scale) + zero))"""
    dtype = edit.known_dtype(node.output)
    require(dtype.is_integer, f"its result is {dtype}")
    scale, zero = _parameters(node, edit)
    precision = DType(node.attributes.get("precision") or DType.FLOAT)
    steps = edit.Div(edit.cast(node.inputs[0], precision), edit.cast(scale, precision))
    steps = edit.Round(edit.cast(steps, DType.FLOAT))
    return edit.cast(edit.Clip(edit.Add(steps, zero) if zero else steps, *dtype.limits), dtype)


def _parameters(node: Node, edit: Builder) -> tuple[Value, Value | None]:
    """The scale and the zero point as a float, shaped to broadcast."""
    x, scale, zero = node.inputs[0], node.inputs[1], node.optional(2)
    axis, block = node.attributes.get("axis", 1), node.attributes.get("block_size")

    def spread(value: Value) -> Value:
        if edit.fact(value).size == 1:
            return edit.Reshape(value, [])
        if block:
            return edit.Gather(value, edit.Div(edit.positions(x, axis), block), axis=axis)
        return edit.along(value, axis, edit.known_rank(x))

    return spread(scale), zero and spread(edit.cast(_in_whole_bytes(zero, edit), DType.FLOAT))


def _in_whole_bytes(x: Value, edit: Builder) -> Value:
    """Older opsets have no integers of under 8 bits."""
    data = edit.fact(x).constant
    if data is None or not data.dtype.is_integer or data.dtype.bits >= 8:
        return x
    return edit.constant(RecipeTensor(DType.INT8, data.shape, lambda: data.numpy().astype(np.int8)))
