"""Operators that read or write elements at given indices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphopt.findings import Code
from graphopt.ir import Array, DType, Shape, format_shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import choice, invalid
from graphopt.ops.core.rules import plain
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.symbolic_values import holds_placeholder
from graphopt.ops.core.table import declare, kernel, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.elementwise import has_nan, within
from graphopt.symbolic import Dim, at_most

_MAX_CHECKED_INDICES = 1 << 16
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _check_indices(op: Site, sizes: Shape) -> None:
    """Require the known indices of input 1 to lie within these sizes, which they cycle through."""
    fact = op.facts[1]
    columns: list[list[Dim]]
    if not sizes or not fact.size:
        return
    if fact.constant is not None and fact.size <= _MAX_CHECKED_INDICES:
        table = fact.constant.numpy().reshape(-1, len(sizes))
        extremes = table if len(table) <= 2 else np.stack([table.min(0), table.max(0)])
        columns = extremes.T.tolist()
    elif fact.symbolic is not None:
        columns = fact.symbolic.reshape(-1, len(sizes)).T.tolist()
    else:
        return
    for size, column in zip(sizes, columns, strict=True):
        for index in column:
            if holds_placeholder(index):
                continue
            for holds in (at_most(index + 1, size), at_most(-index, size)):
                if holds is False:
                    message = f"index {index} is out of range for an axis of size {size}"
                    raise ContradictionError(Code.INDEX_OUT_OF_RANGE, message, size)
                op.note(holds)


def _positions(indices: Array, sizes: Any) -> Array | None:
    """Plain indices counted from the front, if all are in range. `sizes` is for the last axis."""
    if indices.dtype == object and plain(list(indices.flat)) is None:
        return None
    indices = indices.astype(np.int64, copy=False)
    positions = np.where(indices < 0, indices + sizes, indices)
    return positions if ((positions >= 0) & (positions < sizes)).all() else None


@shape_rule("Gather")
def gather(op: Site, data: Shape, indices: Shape) -> Shape:
    axis = op.axis(op.attr("axis", 0), len(data))
    _check_indices(op, (data[axis],))
    return (*data[:axis], *indices, *data[axis + 1 :])


@kernel("Gather", symbolic=True)
def gather_value(op: Site, data: Array, indices: Array) -> Array | None:
    axis = op.attr("axis", 0) % data.ndim
    if op.facts[0].dtype is DType.STRING and math.prod(data.shape[axis + 1 :]) > 1:
        return None  # ONNX Runtime copies only the first string of each block.
    before: tuple[Any, ...] = (slice(None),) * axis
    if indices.ndim == 0 and isinstance(index := indices.item(), int):
        return data[(*before, index, ...)]
    positions = _positions(indices, data.shape[axis])
    return None if positions is None else data[(*before, positions)]


def _check_elements(op: Site, data: Shape, indices: Shape) -> None:
    axis = op.axis(op.attr("axis", 0), len(data))
    op.rank(indices, "the indices", len(data), len(data))
    for other, (count, size) in enumerate(zip(indices, data, strict=True)):
        if other != axis:
            message = f"on axis {other} the indices have size {{}}, but the data only {{}}"
            op.require(at_most(count, size), message, count, size)
    _check_indices(op, (data[axis],))


def _element_index(op: Site, data: Array, indices: Array) -> tuple[Array, ...] | None:
    axis = op.attr("axis", 0)
    if (positions := _positions(indices, data.shape[axis])) is None:
        return None
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = positions
    return tuple(index)


@shape_rule("GatherElements")
def gather_elements(op: Site, data: Fact, indices: Shape) -> Shape:
    if data.shape is not None:
        _check_elements(op, data.shape, indices)
    return indices


@kernel("GatherElements", symbolic=True)
def gather_elements_value(op: Site, data: Array, indices: Array) -> Array | None:
    index = _element_index(op, data, indices)
    return None if index is None else data[index]


def _depth(op: Site, data: Shape, indices: Shape, batch: int) -> int | None:
    """How many axes each index tuple covers, if that is a plain number."""
    op.rank(indices, "the indices", batch + 1)
    depth = indices[-1]
    message = "an index has {} parts, but the data has only {} axes to index"
    op.require(at_most(depth, len(data) - batch), message, depth, len(data) - batch)
    if not isinstance(depth, int):
        return None
    _check_indices(op, data[batch : batch + depth])
    return depth


@shape_rule("GatherND")
def gather_nd(op: Site, data: Shape, indices: Shape) -> Shape | None:
    batch = op.attr("batch_dims", 0)
    if batch < 0:
        raise invalid(f"batch_dims is negative, {batch}")
    depth = _depth(op, data, indices, batch)
    return None if depth is None else (*indices[:-1], *data[batch + depth :])


@kernel("GatherND", symbolic=True)
def gather_nd_value(op: Site, data: Array, indices: Array) -> Array | None:
    batch, depth = op.attr("batch_dims", 0), indices.shape[-1]
    positions = _positions(indices, np.array(data.shape[batch : batch + depth], np.int64))
    if positions is None or not depth or data.shape[:batch] != indices.shape[:batch]:
        return None
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch]
    # The extra axis keeps a single element an array.
    return np.asarray(data[..., None][(*batches, *np.moveaxis(positions, -1, 0))][..., 0])


def _check_updates(op: Site, updates: Shape | None, wanted: Shape) -> None:
    if updates is None:
        return
    if len(updates) != len(wanted):
        message = f"the updates are {format_shape(updates)}, but must be {format_shape(wanted)}"
        raise ContradictionError(Code.SHAPE_MISMATCH, message)
    for axis, (given, size) in enumerate(zip(updates, wanted, strict=True)):
        op.same(given, size, f"on axis {axis} the updates and their places")


def _scattered(op: Site, data: Array, index: tuple[Array, ...], updates: Array) -> Array | None:
    result, reduction = data.copy(), op.attr("reduction") or "none"
    if reduction == "none":
        places = np.ravel_multi_index(index, data.shape[: len(index)]) if updates.size else updates
        if len(np.unique(places)) < np.size(places):
            return None  # Which update wins is undefined.
        result[..., None][index] = updates[..., None]
    elif reduction == "mean":
        return None
    elif data.dtype.kind in "fiu" and not has_nan(data) and not has_nan(updates):
        _REDUCTIONS[reduction].at(result, index, updates)
    else:
        return None
    return result


@shape_rule("Scatter", "ScatterElements")
def scatter_elements(op: Site, data: Shape, indices: Fact, updates: Fact) -> Shape:
    choice(op, "reduction", "none", *_REDUCTIONS, "mean")
    if indices.shape is not None:
        _check_elements(op, data, indices.shape)
        _check_updates(op, updates.shape, indices.shape)
    return data


@kernel("Scatter", "ScatterElements", symbolic=True)
def scatter_elements_value(op: Site, data: Array, indices: Array, updates: Array) -> Array | None:
    index = _element_index(op, data, indices)
    return None if index is None else _scattered(op, data, index, updates)


@shape_rule("ScatterND")
def scatter_nd(op: Site, data: Shape, indices: Fact, updates: Fact) -> Shape:
    choice(op, "reduction", "none", *_REDUCTIONS, "mean")
    if indices.shape is not None and (depth := _depth(op, data, indices.shape, 0)) is not None:
        _check_updates(op, updates.shape, (*indices.shape[:-1], *data[depth:]))
    return data


@kernel("ScatterND", symbolic=True)
def scatter_nd_value(op: Site, data: Array, indices: Array, updates: Array) -> Array | None:
    depth = indices.shape[-1]
    positions = _positions(indices, np.array(data.shape[:depth], np.int64))
    if positions is None or not depth:
        return None
    return _scattered(op, data, tuple(np.moveaxis(positions, -1, 0)), updates)


@shape_rule("TensorScatter")
def tensor_scatter(op: Site, cache: Shape, update: Fact) -> Shape:
    choice(op, "mode", "linear", "circular")
    axis = op.axis(op.attr("axis", -2), len(cache))
    if axis == 0:
        raise ContradictionError(Code.BAD_AXIS, "the sequence axis can't be the batch axis")
    if update.shape is not None:
        op.rank(update.shape, "the update", len(cache), len(cache))
        length = update.shape[axis]
        _check_updates(op, update.shape, (*cache[:axis], length, *cache[axis + 1 :]))
        message = "the update has length {}, but the cache only {}"
        op.require(at_most(length, cache[axis]), message, length, cache[axis])
    return cache


@kernel("TensorScatter")
def tensor_scatter_value(op: Site, cache: Array, update: Array, at: Array | None) -> Array | None:
    axis = op.attr("axis", -2)
    room, length = cache.shape[axis], update.shape[axis]
    starts = np.zeros(len(cache), np.int64) if at is None else at
    last = math.inf if op.attr("mode") == "circular" else room - length
    if starts.shape != cache.shape[:1] or not within(starts, 0, last):
        return None
    result = cache.copy()
    places = (starts[:, None] + np.arange(length)) % max(room, 1)
    np.moveaxis(result, axis, 1)[np.arange(len(cache))[:, None], places] = np.moveaxis(
        update, axis, 1
    )
    return result


declare(Trait.MOVES, "Gather", "GatherElements", "GatherND")
declare(Trait.HAS_AXIS, "Gather", "GatherElements")
declare(Trait.TOTAL_IF_FIXED, "Gather", "GatherElements", "GatherND")
