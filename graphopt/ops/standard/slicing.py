"""Operators that cut a tensor's edges off, or add to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import Array, DType, Shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import choice, invalid
from graphopt.ops.core.rules import Dims, Ints, plain
from graphopt.ops.core.site import Site
from graphopt.ops.core.symbolic_values import as_size, holds_placeholder
from graphopt.ops.core.table import declare, kernel, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.size_arithmetic import is_less
from graphopt.symbolic import (
    INT64_MAX,
    Dim,
    bounds,
    ceil_div,
    equal,
    less,
    maximum,
    minimum,
    supposing,
)

FAR = 2**31 - 1
"""An index at least this far from 0 stands for the end of an axis of unknown size."""


class Cut(NamedTuple):
    """What a Slice takes from one axis: `length` elements, at `start + i * step`.

    `start` is counted from the front. It and `end`, which is left out and may be -1, mean
    something only if `length` isn't 0.
    """

    start: Dim
    end: Dim
    step: int
    length: Dim


def cut(size: Dim, start: Dim, end: Dim, step: Dim = 1) -> Cut | None:
    """Normalize one axis of a Slice. None if it depends on data, or runtimes differ on it."""
    if not isinstance(step, int) or holds_placeholder(start) or holds_placeholder(end):
        return None
    if end == FAR and isinstance(size, int) and size > FAR:
        return None  # ONNX Runtime goes on to the end.
    if step > 0:
        first = _position(start, size, 0)
        last = _position(end, size, None)
        whole = first == 0 and last == size and step == 1
        return Cut(first, last, step, size if whole else _count(last - first, step, size))
    if end in (FAR, INT64_MAX):
        return None  # Nothing, by the spec. ONNX Runtime goes to the front of the axis.
    first = minimum(_position(start, size, 0), size - 1)
    last = _position(end, size, -1)
    return Cut(first, last, step, _count(first - last, -step, size))


def _count(distance: Dim, step: int, size: Dim) -> Dim:
    if step >= FAR and not isinstance(size, int):
        return minimum(1, maximum(distance, 0))
    return ceil_div(distance if distance == size else maximum(distance, 0), step)


def _position(index: Dim, size: Dim, least: int | None) -> Dim:
    """An index counted from the front. It is at least `least`, or else at most `size`."""
    if isinstance(index, int) and not isinstance(size, int) and abs(index) >= FAR:
        return size if index > 0 else least or 0
    forward = index if least is not None or index == size else minimum(index, size)
    lo, hi = bounds(index)
    if lo >= 0 or index == size:
        return forward
    backward = index + size if least is None else maximum(index + size, least)
    if hi < 0:
        return backward
    clamped = maximum(forward, least or 0)
    there = supposing([size, clamped, maximum(backward, least or 0)], (index, None, -1))
    if there is None or less(there[0], 0):
        return forward
    if equal(there[1], there[2]):
        return clamped
    there = supposing([forward, backward], (index, 0, None))
    if there is None or equal(*there):
        return backward
    return forward + is_less(index, 0) * (backward - forward)


def cuts(
    x: Shape,
    starts: Sequence[Dim],
    ends: Sequence[Dim],
    axes: Sequence[int] | None = None,
    steps: Sequence[Dim] | None = None,
) -> dict[int, Cut | None]:
    """What a valid Slice takes from each axis that it names."""
    rows = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    return {axis % len(x): cut(x[axis], start, end, step) for axis, start, end, step in rows}


@shape_rule("Slice")
def slice_(
    op: Site, x: Shape, starts: Dims, ends: Dims, axes: Dims | None, steps: Dims | None
) -> Shape:
    for name, given in (("ends", ends), ("axes", axes or starts), ("steps", steps or starts)):
        if len(given) != len(starts):
            message = f"there are {len(starts)} starts, but {len(given)} {name}"
            raise invalid(message)
    if steps and 0 in steps:
        raise invalid("a step is 0")
    named = plain(axes or range(len(starts)))
    if named is None:
        because = (*starts, *ends, *(axes or ()), *(steps or ()))
        return tuple(op.unknown(axis, (*because, d), hi=d) for axis, d in enumerate(x))
    dims = list(x)
    for index, axis in enumerate(op.axes(named, len(x))):
        given = starts[index], ends[index], steps[index] if steps else 1
        found = cut(x[axis], *given)
        dims[axis] = found.length if found else op.unknown(axis, (*given, x[axis]), hi=x[axis])
    return tuple(dims)


@kernel("Slice", symbolic=True)
def slice_value(
    op: Site, x: Array, starts: Dims, ends: Dims, axes: Ints | None, steps: Ints | None
) -> Array | None:
    index: list[Any] = [slice(None)] * x.ndim
    for axis, found in cuts(x.shape, starts, ends, axes, steps).items():
        if found is not None and found.length == 0:
            index[axis] = slice(0)
        elif found is not None and plain((found.start, found.length)):
            stop = found.start + found.length * found.step
            index[axis] = slice(found.start, stop if less(-1, stop) else None, found.step)
        else:
            return None
    return x[(*index, ...)]


def pad_amounts(
    rank: int, pads: Sequence[Dim], axes: Sequence[int] | None = None
) -> list[tuple[Dim, Dim]]:
    """What a valid Pad adds before and after each axis."""
    amounts: list[tuple[Dim, Dim]] = [(0, 0)] * rank
    for index, axis in enumerate(range(rank) if axes is None else axes):
        amounts[axis] = pads[index], pads[index + len(pads) // 2]
    return amounts


@shape_rule("Pad")
def pad(op: Site, x: Shape, pads: Dims, value: Fact | None, axes: Dims | None) -> Shape:
    choice(op, "mode", "constant", "reflect", "edge", "wrap")
    count = len(x if axes is None else axes)
    if len(pads) != 2 * count:
        message = f"there are {len(pads)} pads, but {count} axes need {2 * count}"
        raise invalid(message)
    named = plain(range(count) if axes is None else axes)
    if named is None:
        return tuple(op.unknown(axis, (*pads, *(axes or ()), d)) for axis, d in enumerate(x))
    amounts = pad_amounts(len(x), pads, op.axes(named, len(x)))
    return tuple(
        dim if before == after == 0 else as_size(op, axis, dim + before + after)
        for axis, (dim, (before, after)) in enumerate(zip(x, amounts, strict=True))
    )


@kernel("Pad", symbolic=True)
def pad_value(
    op: Site, x: Array, pads: Ints, value: Array | None, axes: Ints | None
) -> Array | None:
    amounts: list[Any] = pad_amounts(x.ndim, pads, axes)
    mode: Any = op.attr("mode") or "constant"
    dtype = op.facts[0].dtype
    if mode != "constant":
        # Runtimes differ once the padding must be taken from padding, or from what is cut off.
        room = [size - (mode == "reflect") for size in x.shape]
        fits = all(0 <= min(pair) <= max(pair) <= n for pair, n in zip(amounts, room, strict=True))
        return np.pad(x, amounts, mode) if fits and x.size and x.ndim else None
    if value is None:
        zero = op.attr("value", 0.0) if dtype.is_float else "" if dtype is DType.STRING else 0
        value = np.array(zero, x.dtype)
    pairs = list(zip(x.shape, amounts, strict=True))
    if value.size != 1 or any(size + min(a, 0) + min(b, 0) < 0 for size, (a, b) in pairs):
        return None
    padded = np.full([size + a + b for size, (a, b) in pairs], value.reshape(()), x.dtype)
    kept: list[Any] = [slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in pairs]
    place: list[Any] = [slice(max(a, 0), size + a + min(b, 0)) for size, (a, b) in pairs]
    padded[(*place, ...)] = x[(*kept, ...)]
    return padded


@shape_rule("CenterCropPad")
def center_crop_pad(op: Site, x: Shape, shape: Dims) -> Shape:
    axes = op.axes(op.attr("axes") or range(len(x)), len(x))
    op.require(len(shape) == len(axes), "there are {} sizes for {} axes", len(shape), len(axes))
    sizes = {axis: as_size(op, axis, size) for axis, size in zip(axes, shape, strict=True)}
    return tuple(sizes.get(axis, dim) for axis, dim in enumerate(x))


@kernel("CenterCropPad")
def center_crop_pad_value(op: Site, x: Array, shape: Ints) -> Array | None:
    sizes = plain(op.results[0].shape or ())
    if sizes is None or x.dtype == object:
        return None

    def middle(outer: Sequence[int], inner: Sequence[int]) -> tuple[slice, ...]:
        margins = [max(a - b, 0) // 2 for a, b in zip(outer, inner, strict=True)]
        return tuple(slice(margin, margin + b) for margin, b in zip(margins, inner, strict=True))

    result = np.zeros(sizes, x.dtype)
    result[middle(sizes, x.shape)] = x[middle(x.shape, sizes)]
    return result


declare(Trait.MOVES, "Slice")
declare(Trait.ANY_WIDTH, "Pad")
declare(Trait.TOTAL_IF_FIXED, "CenterCropPad", "Pad", "Slice")
declare(Trait.TOLERANT, "Pad")
