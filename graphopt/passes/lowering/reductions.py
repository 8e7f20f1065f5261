"""Reductions and pooling."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.ops import Trait
from graphopt.ops.core.signatures import attribute_of
from graphopt.ops.core.table import keys_with
from graphopt.rewrite.building.lowering import END, Builder, CannotLowerError, lowering, require


@lowering(*keys_with(Trait.ASSOCIATIVE), "ReduceLogSumExp")
def reduction_of_nothing(node: Node, edit: Builder) -> Value | None:
    """With no axes and noop_with_empty_axes, the input."""
    return node.inputs[0] if _axes(node, edit) == () else None


@lowering("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")
def composite_reduction(node: Node, edit: Builder) -> Value:
    """ReduceL2(x) -> Sqrt(ReduceSum(x * x)), and its like"""
    x, dtype = node.inputs[0], edit.known_dtype(node.inputs[0])
    x = edit.widened(x) if dtype.is_float else x
    if node.key != "ReduceLogSum":
        x = edit.Abs(x) if node.key == "ReduceL1" else edit.Mul(x, x)
    total = _reduced("ReduceSum", x, node, edit)
    if node.key in ("ReduceL2", "ReduceLogSum"):
        total = total if dtype.is_float else edit.cast(total, DType.DOUBLE)
        total = edit.Sqrt(total) if node.key == "ReduceL2" else edit.Log(total)
    return edit.cast(total, dtype)


@lowering("ReduceLogSumExp")
def log_sum_exp(node: Node, edit: Builder) -> Value:
    """Log(ReduceSum(Exp(x - peak))) + peak, where the peak is the finite maximum"""
    dtype = edit.known_dtype(node.inputs[0])
    x = edit.widened(node.inputs[0]) if dtype.is_float else edit.cast(node.inputs[0], DType.DOUBLE)
    peak = _reduced("ReduceMax", x, node, edit, keepdims=1)
    peak = edit.Where(edit.Less(edit.Abs(peak), np.inf), peak, 0)
    total = _reduced("ReduceSum", edit.Exp(edit.Sub(x, peak)), node, edit)
    return edit.cast(edit.Add(edit.Log(total), _reduced("ReduceSum", peak, node, edit)), dtype)


@lowering("ReduceMean")
def mean_as_sum(node: Node, edit: Builder) -> Value:
    """ReduceSum(x) / count. Over no elements, ONNX Runtime gives 0."""
    x, dtype = node.inputs[0], edit.known_dtype(node.inputs[0])
    sizes, axes = edit.sizes(x), _axes(node, edit)
    count = edit.Max(edit.product([sizes[axis] for axis in axes] if axes else sizes), 1)
    total = _reduced("ReduceSum", edit.widened(x) if dtype.is_float else x, node, edit)
    return edit.cast(edit.Div(total, edit.cast(count, edit.dtype(total))), dtype)


@lowering("ReduceMax", "ReduceMin")
def extremum_of_small_integers(node: Node, edit: Builder) -> Value | None:
    """In float32, and clipped to the type's range, whose ends are the results for no elements."""
    dtype = edit.known_dtype(node.inputs[0])
    if dtype.is_float or not DType.FLOAT.holds_every(dtype):
        return None
    extremum = _reduced(node.op_type, edit.cast(node.inputs[0], DType.FLOAT), node, edit)
    return edit.cast(edit.Clip(extremum, *dtype.limits), dtype)


@lowering("ReduceMax", "ReduceMin")
def mirrored_extremum(node: Node, edit: Builder) -> Value | None:
    """ReduceMin(x) -> -ReduceMax(-x)"""
    if not edit.dtype(node.inputs[0]).is_float:
        return None
    opposite = "ReduceMax" if node.key == "ReduceMin" else "ReduceMin"
    return edit.Neg(_reduced(opposite, edit.Neg(node.inputs[0]), node, edit))


@lowering("ArgMax", "ArgMin")
def last_index(node: Node, edit: Builder) -> Value | None:
    """The last index is the first one of the reversed axis, counted from the end."""
    if not node.attributes.get("select_last_index"):
        return None
    (x,), axis = node.inputs, attribute_of(node, "axis")
    backwards = edit.Slice(x, [-1], [-END], [axis], [-1])
    first = edit.add(node.op_type, backwards, axis=axis, keepdims=attribute_of(node, "keepdims"))
    return edit.Sub(edit.Sub(edit.size(x, axis), 1), first)


@lowering("CumSum", "CumProd")
def running_total(node: Node, edit: Builder) -> Value:
    """In rounds that each take in the elements twice as far back."""
    x, rank = node.inputs[0], edit.known_rank(node.inputs[0])
    axis = edit.known_ints(node.inputs[1])[0] % rank
    size, is_sum = edit.known_size(x, axis), node.key == "CumSum"
    is_reversed = bool(node.attributes.get("reverse"))

    def shifted(x: Value, distance: int) -> Value:
        pads = [0] * (2 * rank)
        pads[axis + rank * is_reversed] = distance
        padded = edit.Pad(x, pads, edit.like(x, 0 if is_sum else 1))
        return edit.slice(padded, axis, distance * is_reversed, size + distance * is_reversed)

    if node.attributes.get("exclusive"):
        x = shifted(x, 1)
    for round_ in range(max(size - 1, 0).bit_length()):
        x = edit.add("Add" if is_sum else "Mul", x, shifted(x, 2**round_))
    return x


def _axes(node: Node, edit: Builder) -> tuple[int, ...] | None:
    """None stands for all."""
    given = node.optional(1)
    axes = () if given and edit.fact(given).size == 0 else edit.setting(node, "axes", ())
    if axes is None:
        raise CannotLowerError("its axes aren't constant")
    return tuple(axes) if axes or node.attributes.get("noop_with_empty_axes") else None


def _reduced(op_type: str, x: Value, node: Node, edit: Builder, **changed: Any) -> Value:
    """Another reduction, over the node's axes."""
    settings = {"axes": _axes(node, edit), "keepdims": attribute_of(node, "keepdims"), **changed}
    return x if settings["axes"] == () else edit.add(op_type, x, **settings)


# Pooling


@lowering("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, edit: Builder) -> Value:
    """A reduction over the axes after the channels."""
    (x,), op_type = node.inputs, "ReduceMax" if node.key == "GlobalMaxPool" else "ReduceMean"
    return edit.add(op_type, x, axes=range(2, edit.known_rank(x)))


@lowering("MaxPool", "AveragePool")
def pool_without_ceil_mode(node: Node, edit: Builder) -> Value | None:
    """The overhang of the last window, as padding."""
    if not node.attributes.get("ceil_mode") or node.outputs[1:]:
        return None
    stated, pads = _pads(node, edit)
    counted = node.attributes.get("count_include_pad") and any(stated)
    kernel = node.attributes["kernel_shape"] * 2
    if (counted and stated != pads) or any(map(int.__ge__, pads, kernel)):
        return None
    idle = {} if counted else {"count_include_pad": None}
    return edit.copy(node, node.inputs, pads=pads, ceil_mode=None, auto_pad=None, **idle).output


@lowering("AveragePool", "LpPool")
def pool_as_convolution(node: Node, edit: Builder) -> Value:
    """The sums of the windows, by a Conv with ones for each channel."""
    (x,), given = node.inputs, node.attributes
    kernel, (stated, pads) = given["kernel_shape"], _pads(node, edit)

    def sums(x: Value, pads: list[int]) -> Value:
        channels = edit.known_size(x, 1)
        ones = edit.like(x, np.ones((channels, 1, *kernel)))
        window = {name: given.get(name) for name in ("kernel_shape", "strides", "dilations")}
        return edit.Conv(x, ones, group=channels, pads=pads, **window)

    if node.key == "LpPool":
        p = attribute_of(node, "p")
        return edit.Pow(sums(edit.Pow(edit.Abs(x), p), pads), 1 / p)
    counted = stated if given.get("count_include_pad") else [0] * len(pads)
    if counted == pads:
        return edit.Div(sums(x, pads), int(np.prod(kernel)))
    ends = zip(edit.sizes(x)[2:], counted, counted[len(kernel) :], strict=False)
    image = edit.vector(1, 1, *(edit.Add(size, before + after) for size, before, after in ends))
    counts = sums(edit.Expand(edit.like(x, 1), image), np.subtract(pads, counted).tolist())
    return edit.Div(sums(x, pads), counts)


def _pads(node: Node, edit: Builder) -> tuple[list[int], list[int]]:
    """The padding as stated, and with the overhang that ceil_mode allows."""
    given, count = node.attributes, len(node.attributes["kernel_shape"])
    require(not given.get("auto_pad", "").startswith("SAME"), "its padding is automatic")
    stated = list(given.get("pads") or [0] * 2 * count)
    pads = list(stated)
    for axis in range(count if given.get("ceil_mode") else 0):
        stride, dilation = ((given.get(n) or [1] * count)[axis] for n in ("strides", "dilations"))
        size, windows = (edit.known_size(v, 2 + axis) for v in (node.inputs[0], node.output))
        reach = (windows - 1) * stride + (given["kernel_shape"][axis] - 1) * dilation + 1
        pads[count + axis] = max(stated[count + axis], reach - size - stated[axis])
    return stated, pads
