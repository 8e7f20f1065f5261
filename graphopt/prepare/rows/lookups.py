"""Lookups whose indices count along the rows' own axis, as in x[arange(batch), last]."""

from __future__ import annotations

import numpy as np

from graphopt.ir import DType, Node, Shape, Value
from graphopt.prepare.rows.fitting import fitted
from graphopt.prepare.rows.places import Place, Rows

LOOKUPS = ("Gather", "GatherND", "ScatterND")


def look_up_by_row(rows: Rows, node: Node) -> bool:
    """Have each row's indices point into that row's data. Returns False if they can't."""
    data, indices = node.inputs[:2]
    x, picks = rows.shape(data), rows.shape(indices)
    is_plain = node.key == "Gather"
    axis = node.attributes.get("axis", 0) % len(x)
    depth = 1 if is_plain else picks[-1]
    if len(picks) < (1 if is_plain else 2) or node.attributes.get("batch_dims"):
        return False
    if not isinstance(depth, int) or (
        rows.batch > 1 and not _stays_in_rows(rows, node, axis, depth)
    ):
        return False
    node.set_input(0, fitted(rows, data, Place(axis), x[axis]))
    node.set_input(1, _shifted(rows, indices, x[axis : axis + depth]))
    if node.key == "ScatterND":
        node.set_input(2, fitted(rows, node.inputs[2], Place(0), picks[0]))
    rows.settle(node.output, Place(axis))
    return True


def _stays_in_rows(rows: Rows, node: Node, axis: int, depth: int) -> bool:
    """Whether constant indices pick the same in each of the original's rows, and only there."""
    constant, size = rows.ask.fact(node.inputs[1]).constant, rows.shape(node.inputs[0])[axis]
    if constant is None or not constant.size or not isinstance(size, int):
        return False
    if size % rows.batch or constant.shape[0] % rows.batch:
        return False
    stride, local = size // rows.batch, constant.numpy().reshape(rows.batch, -1, depth).copy()
    local[..., 0] -= stride * np.arange(rows.batch, dtype=local.dtype)[:, None]
    return bool(
        (local == local[:1]).all() and 0 <= local[..., 0].min() <= local[..., 0].max() < stride
    )


def _shifted(rows: Rows, indices: Value, extents: Shape) -> Value:
    edit, front, picks = rows.edit, Place(0), rows.shape(indices)
    extents = (rows.inner(extents[0], 1), *extents[1:])
    own = (rows.inner(picks[0], 1), *picks[1:])
    constant = rows.ask.fact(indices).constant
    if indices in rows.places:
        local = rows.moved(indices, picks, front)
        local = edit.reshape(local, rows.grown(picks, front), (rows.count, *own))
    else:
        local = rows.first_row(indices, picks, front)[0]
    if rows.ask.dtype(indices) is not DType.INT64:
        local = edit.add("Cast", local, to=DType.INT64)
    if 0 not in extents and (constant is None or (constant.numpy() < 0).any()):
        local = edit.add("Mod", local, edit.sizes(extents))  # These count from their row's end.
    count = edit.reshape(edit.sizes((rows.count,)), (1,), ())
    numbers = edit.add("Range", np.array(0, np.int64), count, np.array(1, np.int64))
    numbers = edit.reshape(numbers, (rows.count,), (rows.count, *(1,) * len(own)))
    starts = edit.add("Mul", numbers, edit.sizes((extents[0], *(0,) * len(extents[1:]))))
    return edit.reshape(
        edit.add("Add", local, starts), (rows.count, *own), rows.grown(picks, front)
    )
