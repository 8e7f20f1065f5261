"""Comparing views of constants by their bytes, a block at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphopt.ir import Array, DType, RecipeTensor, Tensor
from graphopt.ir.tensor import decode
from graphopt.placement.selections import Selection
from graphopt.placement.views import View

_BLOCK_ELEMENTS = 1 << 20
_MAX_GRID = 4096


class UnknownDataError(Exception):
    """A kernel declined to compute a constant."""


def read(view: View) -> Array:
    """The elements of a constant's view. Of a file, only the rows that hold them are read."""
    tensor, shape = view.root.tensor, _numbers(view)
    assert tensor is not None
    if 0 in shape:
        return np.empty(shape, tensor.dtype.numpy)
    if not tensor.shape:
        return np.broadcast_to(tensor.numpy(), shape)
    steps = [step for axis in view.axes for step in axis]
    extents = cast(list[tuple[int, int]], [step.extent for step in steps])
    strides = cast(list[int], [step.stride for step in steps])
    first, last = list(cast(tuple[int, ...], view.offsets)), cast(int, view.offsets[0])
    for step, (low, high), stride in zip(steps, extents, strides, strict=True):
        first[step.axis] += low * stride
        last += high * stride if step.axis == 0 else 0
    rows = _rows(tensor, first[0], last + 1)
    corner = rows[(slice(None), *(slice(at, None) for at in first[1:]))]
    array = as_strided(
        _bits(corner),
        [high - low + 1 for low, high in extents],
        [rows.strides[step.axis] * stride for step, stride in zip(steps, strides, strict=True)],
        writeable=False,
    )
    for place, step in enumerate(steps):
        if step.picks is not None:
            array = array.take(np.array(step.picks) - extents[place][0], place)
    return array.reshape(shape).view(rows.dtype)


def same_data(ours: View, theirs: View) -> bool:
    """Whether two views of constants are equal bit for bit."""
    if (ours.shape, ours.root.dtype) != (theirs.shape, theirs.root.dtype):
        return False
    return ours.same_as(theirs) or all(
        np.array_equal(_bits(a), _bits(b)) for a, b in _blocks(ours, theirs)
    )


def share_of(ours: View, theirs: View, ranks: int) -> Fraction | None:
    """The share of a constant that a rank adds to a partial sum: none of it, or one in so many."""
    if (ours.shape, ours.root.dtype) != (theirs.shape, theirs.root.dtype):
        return None
    part, whole = read(ours), read(theirs)
    if part.dtype.kind in "fiu" and not part.any():
        return Fraction(0)
    for count in range(2, ranks + 1) if part.dtype.kind == "f" else ():
        if np.allclose(part, whole / count, rtol=2 * float(np.finfo(part.dtype).eps), atol=0):
            return Fraction(1, count)
    return None


def locate(part: View, whole: View, known: Mapping[int, Selection]) -> list[Selection] | None:
    """Where the part's bytes lie in the whole, given the selections of some axes."""
    ours, theirs = _numbers(part), _numbers(whole)
    if len(ours) != len(theirs) or part.root.dtype != whole.root.dtype or 0 in ours + theirs:
        return None
    box = [known.get(axis, Selection.run(0, size)) for axis, size in enumerate(theirs)]
    open_axes = [axis for axis in range(len(ours)) if axis not in known]
    cut = [axis for axis in open_axes if ours[axis] != theirs[axis]]
    for guess in _guesses(part, whole, box, cut, open_axes):
        found = [guess.get(axis, selection) for axis, selection in enumerate(box)]
        if (view := whole.boxed(found)) is not None and same_data(part, view):
            return found
    return None


def _guesses(
    part: View, whole: View, box: list[Selection], cut: list[int], open_axes: list[int]
) -> Iterator[dict[int, Selection]]:
    ours, theirs = _numbers(part), _numbers(whole)
    starts = [range(0, theirs[axis] - ours[axis] + 1, ours[axis]) for axis in cut]
    if len(cut) != 1 and math.prod(map(len, starts)) <= _MAX_GRID:
        for corner in itertools.product(*starts):
            yield {a: Selection.run(at, ours[a]) for a, at in zip(cut, corner, strict=True)}
    if len(cut) <= 1 and (region := whole.boxed(box)) is not None:
        for axis in cut or open_axes:  # With none cut, one may be in another order.
            if (indices := _match_slices(part, region, axis)) is not None:
                yield {axis: Selection.of(indices)}


def _match_slices(part: View, whole: View, axis: int) -> Array | None:
    """For each slice of the part, an equal one of the whole: of several, the next in line."""
    wanted, present = _digests(part, axis), _digests(whole, axis)
    places: dict[int, list[int]] = {}
    for index, digest in enumerate(present):
        places.setdefault(digest, []).append(index)
    if not all(digest in places for digest in wanted):
        return None
    # The slice with the fewest equals tells best where a leading run of equal slices begins.
    anchor = min(range(len(wanted)), key=lambda index: len(places[wanted[index]]))
    found, expected = [], places[wanted[anchor]][0] - anchor
    for digest in wanted:
        if not 0 <= expected < len(present) or present[expected] != digest:
            expected = next((at for at in places[digest] if at > expected), places[digest][0])
        found.append(expected)
        expected += 1
    return np.array(found)


def _digests(view: View, axis: int) -> list[int]:
    """A hash of each slice along the axis."""
    digests: list[int] = []
    for (block,) in _blocks(view, along=axis):
        slices = np.moveaxis(block, axis, 0)
        digests += (
            hash(tuple(s.flat) if s.dtype == object else s.tobytes()) for s in slices[:, None]
        )
    return digests


def _blocks(*views: View, along: int | None = None) -> Iterator[tuple[Array, ...]]:
    """Views of one shape, cut alike into pieces that are small and close together on disk."""
    shape = _numbers(views[0])
    axis = _leading_axis(views[-1])
    computed = any(isinstance(view.root.tensor, RecipeTensor) for view in views)
    large = max(view.root.tensor.size for view in views if view.root.tensor) > _BLOCK_ELEMENTS
    if axis is not None and along in (None, axis) and large and not computed and shape[axis]:
        row = math.prod(cast(tuple[int, ...], views[-1].root.shape)[1:])
        length = max(_BLOCK_ELEMENTS // max(row, 1), 1)
        spans = [(at, min(length, shape[axis] - at)) for at in range(0, shape[axis], length)]
        yield from zip(*(_pieces(view, axis, spans) for view in views), strict=True)
        return
    yield tuple(map(read, views))


def _pieces(view: View, axis: int, spans: list[tuple[int, int]]) -> Iterator[Array]:
    pieces = [piece for span in spans if (piece := view.selected(axis, Selection.run(*span)))]
    if len(pieces) == len(spans) and _leading_axis(view) == axis:
        return map(read, pieces)
    # Each piece would take all of the file's rows, as for a weight that is stored transposed.
    return iter(np.split(read(view), [start for start, _ in spans[1:]], axis))


def _leading_axis(view: View) -> int | None:
    """The axis that runs along the root's rows."""
    return next((i for i, steps in enumerate(view.axes) if steps and steps[0].axis == 0), None)


def _rows(tensor: Tensor, start: int, stop: int) -> Array:
    packed = tensor.dtype is DType.STRING or tensor.dtype.bits < 8
    if packed or tensor.size <= _BLOCK_ELEMENTS >> 4 or isinstance(tensor, RecipeTensor):
        return np.ascontiguousarray(tensor.numpy()[start:stop])
    width = tensor.nbytes // tensor.shape[0]
    raw = tensor.read(start * width, (stop - start) * width)
    return decode(raw, tensor.dtype, (stop - start, *tensor.shape[1:]))


def _bits(array: Array) -> Array:
    """So that a NaN equals itself, and 0.0 isn't -0.0."""
    return array if array.dtype.kind in "Oc" else array.view(f"u{array.itemsize}")


def _numbers(view: View) -> tuple[int, ...]:
    return cast(tuple[int, ...], view.shape)
