"""Operators that pass on a value, or make one from attributes, from a shape or from a count."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphopt.ir import Array, ArrayTensor, DType, Shape, Tensor
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import invalid, named_dtype
from graphopt.ops.core.rules import Dims, Ints
from graphopt.ops.core.site import Site
from graphopt.ops.core.symbolic_values import Real, as_size, at_least_zero, ratio, to_float
from graphopt.ops.core.table import declare, kernel, like, shape_rule, symbolic_kernel
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.elementwise import is_integer
from graphopt.ops.standard.size_arithmetic import checked
from graphopt.symbolic import Dim, Expr, at_most, bounds, ceil_div, product, same

_LITERALS = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


@shape_rule("Constant")
def constant(op: Site) -> Fact:
    if len(op.node.attributes) == 1:
        ((name, value),) = op.node.attributes.items()
        if isinstance(value, Tensor):
            return Fact.of(value)
        if dtype := _LITERALS.get(name.removesuffix("s")):
            return Fact.of(ArrayTensor(np.array(value, dtype)))
    raise invalid("needs exactly one attribute, with its value")


@shape_rule("Identity")
def identity(op: Site, x: Fact) -> Fact:
    return x


@kernel("Identity", symbolic=True)
def identity_value(op: Site, x: Array) -> Array:
    return x


@shape_rule("Shape")
def shape(op: Site, x: Fact) -> Shape:
    if x.shape is None:
        return (op.unknown(0, x.causes),)
    return (len(x.shape[op.attr("start") : op.attr("end")]),)


@symbolic_kernel("Shape")
def shape_value(op: Site, x: Shape) -> Array:
    return np.array(x[op.attr("start") : op.attr("end")], dtype=object)


@shape_rule("Size")
def size(op: Site, x: Fact) -> Shape:
    return ()


@symbolic_kernel("Size")
def size_value(op: Site, x: Shape) -> Array:
    return np.array(checked(product(x), DType.INT64), dtype=object)


def _filler(op: Site) -> Tensor:
    value = op.attr("value", ArrayTensor(np.zeros(1, np.float32)))
    if not isinstance(value, Tensor) or value.size != 1:
        raise invalid(f"the value is {value}, but must be a tensor of one element")
    return value


@shape_rule("ConstantOfShape", dtype=lambda op: _filler(op).dtype)
def constant_of_shape(op: Site, shape: Dims) -> Shape:
    return tuple(as_size(op, axis, dim) for axis, dim in enumerate(shape))


@kernel("ConstantOfShape")
def constant_of_shape_value(op: Site, shape: Ints) -> Array | None:
    value = _filler(op)
    return np.broadcast_to(value.numpy().reshape(()), shape) if value.available else None


@shape_rule("EyeLike", dtype=named_dtype("dtype", like(0)))
def eye_like(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2, 2)
    return x


@kernel("EyeLike")
def eye_like_value(op: Site, x: Shape) -> Array | None:
    rows, columns = x
    if isinstance(rows, Expr) or isinstance(columns, Expr):
        return None
    return np.eye(rows, columns, op.attr("k", 0), dtype=op.results[0].dtype.numpy)


def _scalar(op: Site, index: int, name: str) -> Any:
    """The one element of an input, or None if it isn't known."""
    fact = op.fact(index)
    if fact is None:
        raise invalid(f"the input '{name}' is missing")
    if fact.shape:
        count = product(fact.shape)
        op.require(same(count, 1), f"'{name}' has {{}} elements, but must be a scalar", count)
    elements = op.elements(index)
    return None if elements is None else elements.item()


def _unknown_count(op: Site, axis: int, *indices: int) -> Dim:
    """A dim that follows from the values of these inputs, in a way that can't be stated."""
    because: list[Any] = [cause for index in indices for cause in op.value_causes(index)]
    for index in indices:
        if (elements := op.facts[index].symbolic) is not None:
            because += (s for element in elements.flat for s in getattr(element, "symbols", ()))
    return op.unknown(axis, because)


@shape_rule("Range", "com.microsoft::Range")
def range_(op: Site, start: Fact, limit: Fact, delta: Fact | None) -> Shape:
    numbers = [_scalar(op, 0, "start"), _scalar(op, 1, "limit")]
    numbers.append(1 if delta is None else _scalar(op, 2, "delta"))
    if numbers[2] == 0:
        raise invalid("delta is 0")
    count = None
    if None not in numbers:
        first, end, step = numbers
        count = (
            _float_count(numbers, start.dtype)
            if start.dtype.is_float
            else ceil_div(end - first, step)
        )
    given = range(2 if delta is None else 3)
    return (_unknown_count(op, 0, *given) if count is None else at_least_zero(op, 0, count),)


def _float_count(numbers: list[Any], dtype: DType) -> Dim | None:
    first, end, step = numbers
    if not any(isinstance(number, Real) for number in numbers):
        # Runtimes differ in the precision of these two operations.
        rounded = dtype.numpy.type if dtype.bits >= 32 else np.float32
        with np.errstate(all="ignore"):
            length = rounded(end) - rounded(first)
            ways = (end - first) / step, float(length) / step, float(length / rounded(step))
        counts = {math.ceil(way) if abs(way) < 2**63 else None for way in ways}
        return counts.pop() if len(counts) == 1 else None
    ratios = [found for found in map(ratio, numbers) if found is not None]
    if len(ratios) < 3:
        return None
    common = max(below for _, below in ratios)
    first, end, step = (above * (common // below) for above, below in ratios)
    if bounds(step)[1] <= 0:
        first, end, step = -first, -end, -step
    steps = to_float(end - first, step, *(above for above, _ in ratios))
    if steps is None:
        return None
    return steps.ceil() if isinstance(steps, Real) else math.ceil(steps)


@kernel("Range")
def range_value(op: Site, start: Array, limit: Array, delta: Array) -> Array | None:
    if (count := op.results[0].size) is None:
        return None
    start, delta = start.reshape(()), delta.reshape(())
    values: Array = start + np.arange(count).astype(start.dtype) * delta
    if is_integer(start):
        return values
    # ONNX Runtime adds up the steps, and with them their rounding errors.
    return values if start.itemsize >= 4 and (values[:-1] + delta == values[1:]).all() else None


@symbolic_kernel("Range")
def range_elements(op: Site, start: Array, limit: Array, delta: Array) -> Array | None:
    if not op.results[0].dtype.is_integer:
        return None
    return np.array(
        [start.item() + i * delta.item() for i in range(op.results[0].size or 0)], object
    )


@shape_rule("OneHot")
def one_hot(op: Site, indices: Shape, depth: Fact, values: Fact) -> Shape:
    axis = op.axis(op.attr("axis", -1), len(indices) + 1)
    if values.shape is not None:
        count = product(values.shape)
        op.require(same(count, 2), "'values' has {} elements, but needs 2", count)
    classes = _scalar(op, 1, "depth")
    if isinstance(classes, Real):
        classes = classes.trunc()
    elif isinstance(classes, float):
        classes = int(classes) if math.isfinite(classes) else None
    if classes is None:
        return (*indices[:axis], _unknown_count(op, axis, 1), *indices[axis:])
    op.require(at_most(0, classes), "the depth is negative, {}", classes)
    return (*indices[:axis], as_size(op, axis, classes), *indices[axis:])


@kernel("OneHot")
def one_hot_value(op: Site, indices: Array, depth: Array, values: Array) -> Array | None:
    classes, whole = int(depth.item()), indices.astype(np.int64)
    if (whole != indices).any() or (op.node.opset < 11 and (whole < 0).any()):
        return None
    hot = np.where(whole < 0, whole + classes, whole)[..., None] == np.arange(classes)
    off, on = values.reshape(2, 1)
    return np.where(np.moveaxis(hot, -1, op.attr("axis", -1)), on, off)


@symbolic_kernel("OneHot")
def one_hot_sizes(op: Site, indices: Array, depth: Array, values: Array) -> Array | None:
    """PyTorch builds the repeats of a Tile with it, for `repeat_interleave`."""
    places, classes = op.facts[0].constant, op.facts[1].constant
    if places is None or classes is None:
        return None
    return one_hot_value(op, places.numpy(), classes.numpy(), values)


declare(Trait.STEPS, "OneHot", "Range")
declare(Trait.TYPE_BOUND, "EyeLike", "Range")
declare(Trait.TOTAL, "Constant", "Identity")
declare(Trait.TOLERANT, "Identity")
