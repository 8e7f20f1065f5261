"""The index tensors that exporters build for plain slicing and slice assignment."""

from __future__ import annotations

import math

import numpy as np

from graphopt.analyses.uniformity import uniform
from graphopt.ir import Node, Shape, Value
from graphopt.ops import Reshaping, is_a
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter, same_dims
from graphopt.rewrite.building.reshapes import reshaped
from graphopt.rewrite.matching.progressions import Progression, coordinates_of, progression_of
from graphopt.rewrite.matching.quantized import in_quantized_group
from graphopt.rewrite.matching.windows import Cut, sliced
from graphopt.symbolic import INT64_MAX, Dim, equal, product

rewrite = RulePass(
    "simplify-indexing", "Replace indexing by 0, 1, 2, ... with slices and reshapes."
)
late = RulePass("gather-repeats", "Repeat the entries of an axis with one node.")

_LONGEST_TABLE = 256  # Of a constant that a rule adds, in elements.
_SHORTEST_BLOCK = 16  # Gather copies smaller blocks more slowly than Expand does.


@rewrite("Gather")
def skip_counting_gather(node: Node, edit: Rewriter) -> Value | None:
    """x[Range(n)] -> x, or x reshaped, where the indices count through the whole axis"""
    x, indices = node.inputs
    source, grid = edit.shape(x), edit.shape(indices)
    if not source or grid is None or in_quantized_group(node):
        return None
    if not equal(product(grid), source[node.attributes.get("axis", 0)]):
        return None
    taken, result = progression_of(indices, edit), edit.shape(node.output)
    if taken is None or result is None or taken.first != 0:
        return None
    row_major = (0 if dim == 1 else product(grid[axis + 1 :]) for axis, dim in enumerate(grid))
    if taken.steps != tuple(row_major):
        return None
    # Advanced indexing flattens first, and what it flattened may be easier to reshape.
    flat = x.producer
    if flat is not None and not flat.protected and is_a(flat, Reshaping):
        return reshaped(flat.inputs[0], result, edit) or reshaped(x, result, edit)
    return reshaped(x, result, edit)


@rewrite("GatherND")
def skip_counting_gather_nd(node: Node, edit: Rewriter) -> Value | None:
    """x[Range(m)[:, None], Range(n)] -> x, or x reshaped, where the indices name all of x"""
    x, indices = node.inputs
    source, result = edit.shape(x), edit.shape(node.output)
    if node.attributes.get("batch_dims") or source is None or result is None:
        return None
    box = _box(coordinates_of(indices, edit))
    if box is None or _partial_axes(box, source):
        return None
    return reshaped(x, result, edit)


@rewrite("ScatterND")
def assign_without_indices(node: Node, edit: Rewriter) -> Value | None:
    """x[:, i:j] = y -> Concat(x[:, :i], y, x[:, j:]), Where for a constant y, y for all of x"""
    x, indices, updates = node.inputs
    shape = edit.shape(x)
    if node.attributes.get("reduction", "none") != "none" or shape is None:
        return None
    box = _box(coordinates_of(indices, edit))
    if box is None or len(axes := _partial_axes(box, shape)) > 1:
        return None
    if not axes:
        return reshaped(updates, shape, edit)
    (axis,) = axes
    (start, length), dim = box[axis], shape[axis]
    if not (isinstance(start, int) and isinstance(length, int) and isinstance(dim, int)):
        return None
    start += dim if start < 0 else 0
    end = start + length
    if not 0 <= start < end <= dim:
        return None
    fill, dtype = uniform(edit, updates), edit.dtype(x)
    # ONNX Runtime's Where loses the sign of a zero in its first arm.
    if fill is not None and repr(fill) != "-0.0" and dim <= _LONGEST_TABLE:
        mask = np.zeros((dim,) + (1,) * (len(shape) - axis - 1), bool)
        mask[start:end] = True
        return edit.add("Where", mask, np.array(fill, dtype.numpy), x)
    if indices.produced_by("Concat") is None:
        return None  # Only the nodes that build the indices make up for the Slices.
    return _splice(x, updates, shape, axis, start, end, edit)


def _splice(
    x: Value, updates: Value, shape: Shape, axis: int, start: int, end: int, edit: Rewriter
) -> Value | None:
    middle = reshaped(updates, (*shape[:axis], end - start, *shape[axis + 1 :]), edit)
    if middle is None:
        return None
    before = [sliced(x, {axis: Cut(0, start)}, edit)] if start else []
    after = [sliced(x, {axis: Cut(end, INT64_MAX)}, edit)] if end != shape[axis] else []
    return edit.add("Concat", *before, middle, *after, axis=axis)


def _box(coordinates: list[Progression] | None) -> list[tuple[Dim, Dim]] | None:
    """The start and length on each axis, if the indices go through a box in row-major order."""
    if coordinates is None:
        return None
    grid = coordinates[0].shape
    long_axes = [axis for axis, dim in enumerate(grid) if dim != 1]
    box: list[tuple[Dim, Dim]] = []
    for coordinate in coordinates:
        if long_axes and coordinate.counts_along(long_axes[0]):
            box.append((coordinate.first, grid[long_axes.pop(0)]))
        elif all(step == 0 for step in coordinate.steps):
            box.append((coordinate.first, 1))
        else:
            return None
    return None if long_axes else box


def _partial_axes(box: list[tuple[Dim, Dim]], shape: Shape) -> list[int]:
    return [a for a, (start, length) in enumerate(box) if start != 0 or not equal(length, shape[a])]


@late("Reshape")
def repeat_by_gather(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(Expand(Unsqueeze(x))) -> Gather(x, [0, 0, 1, 1, ...]), as for grouped heads"""
    expand = node.inputs[0].produced_by("Expand")
    if expand is None or expand.output.sole_user is not node:
        return None
    unsqueeze = expand.inputs[0].producer
    if unsqueeze is None or unsqueeze.protected or not is_a(unsqueeze, Reshaping):
        return None
    x = unsqueeze.inputs[0]
    source, narrow, wide = (edit.shape(v) for v in (x, unsqueeze.output, expand.output))
    if source is None or narrow is None or wide is None or len(wide) != len(source) + 1:
        return None
    for axis, count in enumerate(source):
        head, tail, times = source[:axis], source[axis + 1 :], wide[axis + 1]
        if not (isinstance(count, int) and isinstance(times, int)):
            continue
        block = math.prod(dim for dim in tail if isinstance(dim, int))
        if (
            0 < count * times <= _LONGEST_TABLE
            and block >= _SHORTEST_BLOCK
            and same_dims(narrow, (*head, count, 1, *tail))
            and same_dims(wide, (*head, count, times, *tail))
            and same_dims(edit.shape(node.output), (*head, count * times, *tail))
        ):
            return edit.add("Gather", x, [i // times for i in range(count * times)], axis=axis)
    return None
