"""Quantizing, dequantizing, and the simpler operators on quantized tensors."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array, DType, Shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import (
    expect,
    invalid,
    listed,
    named_dtype,
    positive,
    shape_of,
    size_from,
)
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Result, declare, kernel, like, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.layout import concat
from graphopt.symbolic import Dim, ceil_div


def _zero_point_dtype(op: Site) -> DType:
    return op.facts[2].dtype if op.fact(2) else DType.UINT8


@shape_rule(
    "QuantizeLinear",
    "com.microsoft::QuantizeLinear",
    dtype=named_dtype("output_dtype", _zero_point_dtype),
)
@shape_rule(
    "DequantizeLinear",
    "com.microsoft::DequantizeLinear",
    dtype=named_dtype("output_dtype", like(1)),
)
def linear_quantization(op: Site, x: Shape) -> Shape:
    scale, block = shape_of(op, 1), op.attr("block_size", 0)
    block = block and positive(op, "block_size")
    # One scale serves the whole tensor, and a symbolic number of them may be 1.
    if scale is None or op.facts[1].size in (1, None):
        return x
    axis = op.axis(op.attr("axis", 1), len(x))
    wanted = (*x[:axis], ceil_div(x[axis], block), *x[axis + 1 :]) if block else (x[axis],)
    expect(op, 1, "the scale", *wanted)
    expect(op, 2, "the zero point", *wanted)
    return x


@kernel("QuantizeLinear")
def quantize_value(op: Site, x: Array, scale: Array, zero: Array | None) -> Array | None:
    dtype = op.results[0].dtype
    if not x.dtype == scale.dtype == np.float32 or op.attr("precision", 0) not in (0, DType.FLOAT):
        return None
    if not dtype.is_integer or dtype.bits < 8 or (zero is not None and zero.size != scale.size):
        return None
    steps = np.rint(x / _spread(op, scale, x))
    if not (np.abs(steps) < 2**30).all():
        return None  # The runtime's result for NaN and past int32 depends on the processor.
    return np.asarray(
        np.clip(steps if zero is None else steps + _spread(op, zero, x), *dtype.limits)
    )


@kernel("DequantizeLinear")
def dequantize_value(op: Site, x: Array, scale: Array, zero: Array | None) -> Array | None:
    if not DType.of(x).is_integer or not scale.dtype == op.results[0].dtype.numpy == np.float32:
        return None
    if zero is not None and (zero.size != scale.size or (x.itemsize == 4 and zero.any())):
        return None
    steps = x.astype(np.int32)
    if zero is not None:
        steps = steps - _spread(op, zero.astype(np.int32), x)
    return np.asarray(steps.astype(np.float32) * _spread(op, scale, x))


@shape_rule("DynamicQuantizeLinear")
def dynamic_quantize_linear(op: Site, x: Fact) -> list[Result]:
    return [x.shape, (), ()]


@shape_rule("Pack", dtype=named_dtype("output_type", DType.UINT8))
def pack(op: Site, x: Shape) -> Shape:
    axis = op.axis(op.attr("axis", -1), len(x))
    word = 32 if op.attr("output_type") == DType.UINT32 else 8
    return (*x[:axis], _words(op, x[axis], word), *x[axis + 1 :])


@shape_rule("Unpack", dtype=DType.UINT8)
def unpack(op: Site, x: Shape) -> Shape:
    axis = op.axis(op.attr("axis", -1), len(x))
    count = size_from(op, 1, "count", axis)
    if word := op.facts[0].dtype.bits:
        op.same(x[axis], _words(op, count, word), "the words given and those that count needs")
    return (*x[:axis], count, *x[axis + 1 :])


@shape_rule("DequantizePacked", dtype=named_dtype("output_dtype", DType.FLOAT))
def dequantize_packed(op: Site) -> Shape:
    return listed(op, "shape")


@shape_rule("com.microsoft::GatherBlockQuantized", dtype=like(2))
def gather_block_quantized(op: Site, data: Shape, indices: Shape) -> Shape:
    axis = op.axis(op.attr("gather_axis", 0), len(data))
    y = (*data[:axis], *indices, *data[axis + 1 :])
    if op.facts[0].dtype is DType.UINT8 and y:  # Each byte packs several elements.
        return (*y[:-1], y[-1] * (8 // positive(op, "bits", 4)))
    return y


@shape_rule("com.microsoft::QLinearAdd", "com.microsoft::QLinearMul")
def qlinear_binary(op: Site, a: Shape, a_scale: Fact, a_zero: Fact | None, b: Shape) -> Shape:
    return op.broadcast(a, b)


@shape_rule("com.microsoft::QLinearSigmoid", "com.microsoft::QLinearLeakyRelu")
def qlinear_unary(op: Site, x: Shape) -> Shape:
    return x


@shape_rule("com.microsoft::QLinearWhere", dtype=like(1))
def qlinear_where(
    op: Site, condition: Shape, x: Shape, x_scale: Fact, x_zero: Fact, y: Shape
) -> Shape:
    return op.broadcast(condition, x, y)


@shape_rule("com.microsoft::QLinearConcat", dtype=like(1))
def qlinear_concat(op: Site, scale: Fact, zero: Fact, *rest: Fact) -> Shape | None:
    return concat(op, *rest[::3])  # Each part is followed by its scale and zero point.


def _words(op: Site, codes: Dim, word: int) -> Dim:
    """How many words of that many bits it takes to pack the codes."""
    if op.attr("bits") is not None:
        return ceil_div(codes * positive(op, "bits"), word)
    group = positive(op, "group_size")
    if group > 63:
        raise invalid(f"a group of {group} codes doesn't fit 63 bits")
    bits: int = (positive(op, "radix") ** group - 1).bit_length()
    return ceil_div(ceil_div(codes, group) * bits, word)


def _spread(op: Site, parameter: Array, x: Array) -> Array:
    """A scale or zero point, in a shape that broadcasts to the data's."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = op.attr("axis", 1) % x.ndim
    if block := op.attr("block_size"):
        return np.asarray(parameter.take(np.arange(x.shape[axis]) // block, axis))
    return parameter.reshape(parameter.shape + (1,) * (x.ndim - axis - 1))


declare(Trait.STEPS | Trait.HIDES_ZERO_SIGN, "DynamicQuantizeLinear", "QuantizeLinear")
declare(Trait.TYPE_BOUND, "DequantizeLinear", "DequantizePacked", "DynamicQuantizeLinear")
declare(Trait.TYPE_BOUND, "QuantizeLinear")
