"""Bringing a node's operands into one of its lanes, at the least cost."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from graphopt.ir import ABSENT, DType, Node, Shape, Value
from graphopt.ops import Reshaping, is_a, is_pure
from graphopt.prepare.rows.lanes import Lane, lanes_of
from graphopt.prepare.rows.places import Place, Rows, places_at
from graphopt.symbolic import Dim, equal, exact_div

_RESHAPE, _BROADCAST, _TRANSPOSE = 1, 4, 10  # What fitting an operand may cost.
_LOOK_BACK = 40


def enter_lane(rows: Rows, node: Node, lanes: list[Lane]) -> bool:
    """Returns False, and changes nothing, if the rows can get into none of them."""
    options = [
        (_cost(rows, node, lane, outer), index, lane, outer)
        for index, lane in enumerate(lanes)
        for outer in _outers(rows, node, lane)
    ]
    price, _, lane, outer = min(options, key=lambda o: o[:2], default=(math.inf, 0, None, 1))
    if lane is None or price == math.inf:
        return False
    size = _size(rows, node, lane)
    for index, axis in lane.inputs.items():
        own = _padded(rows.shape(node.inputs[index]), axis)[max(axis, 0)]
        full = size if own == 1 else own
        operand = fitted(
            rows, node.inputs[index], Place(axis, outer), full, index in lane.broadcast
        )
        node.set_input(index, operand)
    for index, value in enumerate(node.outputs):
        if value is not ABSENT and index in lane.outputs:
            rows.settle(value, Place(lane.outputs[index], outer))
    dtype = rows.ask.dtype(node.optional(1) or ABSENT) if node.key == "Slice" else DType.INT64
    for setting, position, number in lane.entries:
        entry = rows.edit.sizes(rows.grown((size,), Place(0))) if number is None else number
        rows.edit.restate(setting, position, entry, dtype)
    return True


def fitted(rows: Rows, value: Value, place: Place, size: Dim, broadcasts: bool = False) -> Value:
    """The value with rows at a place, on an axis of that size in the original.

    With `broadcasts`, a shared value may have a size of 1 there instead.
    """
    source = rows.shape(value)
    shape, place = _padded(source, place.axis), place._replace(axis=max(place.axis, 0))
    axis, is_unit = place.axis, shape[place.axis] == 1
    want = place.outer, rows.count, rows.inner(size, place.outer)
    if value in rows.places:
        if not is_unit or size == 1:
            return rows.moved(value, shape, place)
        value, grown = rows.moved(value, shape, Place(axis)), rows.grown(shape, Place(axis))
        return rows.spread(value, grown, axis, (1, rows.count, 1), want)
    if is_unit and broadcasts:
        return value
    if not is_unit and not is_alike(rows, value, place):
        raise rows.edit.stuck(f"reads '{value.name}', which may differ from row to row")
    value = rows.edit.reshape(value, source, shape)
    if is_unit:
        return rows.spread(value, shape, axis, (1, 1, 1), want)
    value, shape = rows.first_row(value, shape, place)
    if broadcasts and shape[axis] == 1:
        return value
    return rows.spread(value, shape, axis, (want[0], 1, want[2]), want)


def is_alike(rows: Rows, value: Value, place: Place) -> bool:
    """Whether a shared value holds the same for each row of the original's batch."""
    waiting, seen = [(value, place)], set()
    while waiting and rows.batch > 1:
        if (item := waiting.pop()) not in seen:
            seen.add(item)
            sources = _sources(rows, *item)
            if sources is None or len(seen) > _LOOK_BACK:
                return False
            waiting += sources
    return True


def _sources(rows: Rows, value: Value, place: Place) -> list[tuple[Value, Place]] | None:
    """What must be alike for the value to be. None if it may not be, whatever they are."""
    ask, node, shape = rows.ask, value.producer, rows.ask.shape(value)
    if shape is None:
        return None
    if place.axis < 0 or shape[place.axis] == 1:
        return []
    if (constant := ask.fact(value).constant) is not None:
        offset = place.offset(shape)
        if not isinstance(offset, int):
            return None
        data = constant.numpy().reshape(offset, rows.batch, -1 if constant.size else 0)
        return [] if np.array_equal(data, data[:, :1].repeat(rows.batch, 1)) else None
    if node is None or not is_pure(node):
        return None
    if node.key == "ConstantOfShape":
        return []
    source = ask.shape(node.inputs[0]) if node.inputs else None
    if source is not None and node.key == "Tile" and source[place.axis] == 1:
        return []
    if source is not None and is_a(node, Reshaping):
        before = next(places_at(source, place.offset(shape), rows.batch), None)
        return None if before is None else [(node.inputs[0], before)]
    for lane in lanes_of(node, ask):
        if lane.outputs.get(value.index) == place.axis:
            return [(node.inputs[i], place._replace(axis=axis)) for i, axis in lane.inputs.items()]
    return None


def _padded(shape: Shape, axis: int) -> Shape:
    return (1,) * -axis + shape


def _size(rows: Rows, node: Node, lane: Lane) -> Dim:
    index = next(i for i in lane.outputs if i < len(node.outputs) and node.outputs[i] is not ABSENT)
    return rows.shape(node.outputs[index])[lane.outputs[index]]


def _outers(rows: Rows, node: Node, lane: Lane) -> Iterator[Dim]:
    """The arrangements of the lane that spare some operand a transposition, and the plainest."""
    for index, axis in lane.inputs.items():
        if (value := node.inputs[index]) in rows.places:
            shape = rows.shape(value)
            there = places_at(shape, rows.places[value].offset(shape), rows.batch)
            yield from (place.outer for place in there if place.axis == axis)
    yield 1


def _cost(rows: Rows, node: Node, lane: Lane, outer: Dim) -> float:
    size, total = _size(rows, node, lane), 0
    if exact_div(size, outer * rows.batch) is None:
        return math.inf
    for index, value in enumerate(node.inputs):
        if (axis := lane.inputs.get(index)) is None:
            if value in rows.places:
                return math.inf
            continue
        shape, axis = _padded(rows.shape(value), axis), max(axis, 0)
        is_unit = shape[axis] == 1
        if not is_unit and not equal(shape[axis], size):
            return math.inf  # It may or may not broadcast.
        if (start := rows.places.get(value)) is None:
            total += 0 if is_unit and index in lane.broadcast else _BROADCAST
            continue
        place = Place(axis, 1 if is_unit else outer)
        total += _BROADCAST if is_unit and size != 1 else 0
        if start.offset(rows.shape(value)) == place.offset(shape):
            total += 0 if (start, rows.shape(value)) == (place, shape) else _RESHAPE
        elif rows.batch > 1:
            return math.inf
        else:
            total += _TRANSPOSE
    return total
