"""Operators that pick, place or pad elements."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.rewrite.building.lowering import END, Builder, CannotLowerError, lowering, require

_MOST_INDICES = 1 << 22


@lowering("Split")
def split_by_sizes(node: Node, edit: Builder) -> list[Value] | None:
    """Split<num_outputs>(x) -> Split(x, sizes), where the last part may be shorter"""
    if "num_outputs" not in node.attributes:
        return None
    axis, count = attribute_of(node, "axis"), len(node.outputs)
    size = edit.size(node.inputs[0], axis)
    part = _part(size, count, edit)
    sizes = edit.vector(*[part] * (count - 1), edit.Sub(size, edit.Mul(part, count - 1)))
    return edit.add_node("Split", [node.inputs[0], sizes], count, axis=axis).outputs


@lowering("Split")
def split_into_slices(node: Node, edit: Builder) -> list[Value]:
    """A Slice for each part."""
    x, axis, count = node.inputs[0], attribute_of(node, "axis"), len(node.outputs)
    given = node.optional(1) or node.attributes.get("split")
    if given is None:
        sizes = [_part(edit.size(x, axis), count, edit)] * count
    else:
        sizes = [edit.Gather(given, np.array(index)) for index in range(count)]
    cuts: list[int | Value] = [0, *accumulate(sizes[:-1], edit.Add), END]
    return [edit.slice(x, axis, start, end) for start, end in pairwise(cuts)]


def _part(size: Value, count: int, edit: Builder) -> Value:
    return edit.Div(edit.Add(size, count - 1), count)


@lowering("Slice")
def slice_by_gather(node: Node, edit: Builder) -> Value:
    """A Gather along each axis, whose size must be fixed."""
    x, starts, ends = node.inputs[0], edit.setting(node, "starts"), edit.setting(node, "ends")
    require(starts and ends, "its bounds aren't constant")
    axes = edit.setting(node, "axes", range(len(starts)))
    steps = edit.setting(node, "steps", [1] * len(starts))
    require(axes and steps, "its axes or steps aren't constant")
    for axis, start, step in zip(axes, starts, steps, strict=True):
        size, count = edit.known_size(x, axis), edit.known_size(node.output, axis)
        first = min(max(start + size * (start < 0), 0), size - (step < 0))
        x = edit.Gather(x, [first + step * index for index in range(count)], axis=axis)
    return x


@lowering("Gather")
def gather_by_slice(node: Node, edit: Builder) -> Value | None:
    """Gather(x, 2) -> Squeeze(Slice(x, 2, 3))"""
    (x, indices), axis = node.inputs, attribute_of(node, "axis")
    if (index := edit.scalar(indices)) is None or (rank := edit.known_rank(indices)) > 1:
        return None
    row = edit.slice(x, axis, index, index + 1 or END)
    return row if rank else edit.Squeeze(row, axes=[axis])


@lowering("GatherElements")
def gather_elements(node: Node, edit: Builder) -> Value:
    """A Gather from the flattened tensor."""
    x, indices = node.inputs
    rank = edit.known_rank(x)
    coordinates = [edit.along(edit.positions(indices, axis), axis, rank) for axis in range(rank)]
    axis = attribute_of(node, "axis")
    coordinates[axis] = _from_front(indices, edit.size(x, axis), edit)
    return edit.Gather(edit.Reshape(x, [-1]), _offsets(coordinates, edit.sizes(x), edit))


@lowering("GatherND")
def gather_nd(node: Node, edit: Builder) -> Value:
    """A Gather from the tensor with its batch axes and the indexed ones merged."""
    x, indices = node.inputs
    sizes, rank = edit.sizes(x), edit.known_rank(indices) - 1
    batch = range(node.attributes.get("batch_dims", 0))
    coordinates = [edit.along(edit.positions(x, axis), axis, rank) for axis in batch]
    for index in range(edit.known_size(indices, -1)):
        column = edit.Gather(indices, np.array(index), axis=rank)
        coordinates.append(_from_front(column, sizes[len(coordinates)], edit))
    count = len(coordinates)
    rows = edit.reshape(x, edit.product(sizes[:count]), *sizes[count:])
    return edit.Gather(rows, _offsets(coordinates, sizes, edit))


@lowering("ScatterND")
def scatter_nd_with_int64(node: Node, edit: Builder) -> Value | None:
    """Only from opset 29 may the indices be int32."""
    x, indices, updates = node.inputs
    if edit.dtype(indices) is DType.INT64:
        return None
    return edit.copy(node, [x, edit.cast(indices, DType.INT64), updates]).output


def _from_front(indices: Value, size: Value, edit: Builder) -> Value:
    indices = edit.cast(indices, DType.INT64)
    return edit.Add(indices, edit.Mul(edit.cast(edit.Less(indices, 0), DType.INT64), size))


def _offsets(coordinates: list[Value], sizes: list[Value], edit: Builder) -> Value:
    total = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=False):
        total = edit.Add(edit.Mul(total, size), coordinate)
    return total


@lowering("TensorScatter")
def tensor_scatter(node: Node, edit: Builder) -> Value:
    """ScatterElements, at each row's write index and the positions after it."""
    cache, update = node.inputs[:2]
    rank = edit.known_rank(cache)
    axis = attribute_of(node, "axis") % rank
    indices = edit.along(edit.positions(update, axis), axis, rank)
    if (starts := node.optional(2)) is not None:
        indices = edit.Add(indices, edit.along(starts, 0, rank))
    if attribute_of(node, "mode") == "circular":
        indices = edit.Mod(indices, edit.size(cache, axis))
    return edit.ScatterElements(cache, edit.Expand(indices, edit.Shape(update)), update, axis=axis)


@lowering("Trilu")
def trilu(node: Node, edit: Builder) -> Value:
    """Where(column - row is on the kept side of k, x, 0)"""
    x, k = node.inputs[0], node.optional(1)
    diagonal = edit.unsqueeze(edit.positions(x, -2), [1])
    if k is not None:
        diagonal = edit.Add(diagonal, k)
    side = "Less" if attribute_of(node, "upper") else "Greater"
    return edit.Where(edit.add(side, edit.positions(x, -1), diagonal), edit.like(x, 0), x)


@lowering("OneHot")
def one_hot(node: Node, edit: Builder) -> Value:
    """Gather(values, Equal(indices, 0 .. depth))"""
    indices, depth, values = node.inputs
    rank = edit.known_rank(indices) + 1
    axis = attribute_of(node, "axis") % rank
    depth = edit.Reshape(edit.cast(depth, DType.INT64), [])
    indices = edit.unsqueeze(_from_front(indices, depth, edit), [axis])
    is_hot = edit.Equal(indices, edit.along(edit.Range(0, depth, 1), axis, rank))
    return edit.Gather(values, edit.cast(is_hot, DType.INT64))


@lowering("Col2Im")
def columns_to_image(node: Node, edit: Builder) -> Value:
    """Each pixel is the sum of its places in the columns, one for each element of the block."""
    x, image, block = node.inputs[0], *map(edit.known_ints, node.inputs[1:])
    pads = node.attributes.get("pads") or [0] * 2 * len(image)
    strides, dilations = (
        node.attributes.get(n) or [1] * len(image) for n in ("strides", "dilations")
    )
    require(np.prod([*image, *block]) <= _MOST_INDICES, "its image is too large")
    elements, pixels = np.indices(block).reshape(len(block), -1, 1), np.indices(image)
    columns, total, is_there = np.zeros(1, np.int64), 1, np.ones(1, bool)
    for axis, (size, stride, dilation) in enumerate(zip(image, strides, dilations, strict=True)):
        before, after = pads[axis :: len(image)]
        count = (size + before + after - (block[axis] - 1) * dilation - 1) // stride + 1
        step, rest = divmod(pixels[axis].ravel() + before - elements[axis] * dilation, stride)
        is_there = is_there & (rest == 0) & (step >= 0) & (step < count)
        columns, total = columns * count + step, total * count
    places = np.where(is_there, np.arange(len(columns))[:, None] * total + columns, -1)
    channels = edit.Div(edit.size(x, 1), len(columns))
    flat = edit.Reshape(x, edit.vector(0, channels, len(columns) * total))
    parts = edit.Gather(edit.Pad(flat, [0, 0, 0, 0, 0, 1]), places.reshape(-1, *image), axis=2)
    return edit.ReduceSum(parts, axes=[2], keepdims=0)


# Padding


@lowering("Pad")
def pad_all_axes(node: Node, edit: Builder) -> Value | None:
    """Pad(x, pads, axes) -> Pad(x, pads with 0 for the other axes)"""
    if (axes := node.optional(3)) is None:
        return None
    x, pads, rank = *node.inputs[:2], edit.known_rank(node.inputs[0])
    places = [axis % rank for axis in edit.known_ints(axes)]
    places += [place + rank for place in places]
    picks = [places.index(place) if place in places else len(places) for place in range(2 * rank)]
    return edit.copy(node, [x, edit.Gather(edit.vector(pads, 0), picks), node.inputs[2]]).output


@lowering("Pad")
def pad_by_gather(node: Node, edit: Builder) -> Value | None:
    """Edges, reflections and wrapping, as a Gather along each padded axis."""
    x, mode = node.inputs[0], attribute_of(node, "mode")
    if mode == "constant" or node.optional(3):
        return None
    for axis, before, after in _paddings(node, edit):
        size = edit.size(x, axis)
        last, indices = edit.Sub(size, 1), edit.Range(-before, edit.Add(size, after), 1)
        if mode == "edge":
            indices = edit.Min(edit.Max(indices, 0), last)
        elif mode == "wrap":
            indices = edit.Mod(indices, size)
        else:
            phase = edit.Mod(indices, edit.Max(edit.Mul(last, 2), 1))
            indices = edit.Sub(last, edit.Abs(edit.Sub(phase, last)))
        x = edit.Gather(x, indices, axis=axis)
    return x


@lowering("Pad")
def pad_by_concat(node: Node, edit: Builder) -> Value | None:
    """Concat(constant, x, constant) along each padded axis"""
    x = node.inputs[0]
    if attribute_of(node, "mode") != "constant" or node.optional(3):
        return None
    value = node.optional(2) or edit.like(x, node.attributes.get("value", 0))
    for axis, *widths in _paddings(node, edit):
        sizes = edit.sizes(x)
        before, after = (
            [edit.Expand(value, edit.vector(*sizes[:axis], n, *sizes[axis + 1 :]))] if n else []
            for n in widths
        )
        x = edit.Concat(*before, x, *after, axis=axis)
    return x


def _paddings(node: Node, edit: Builder) -> list[tuple[int, int, int]]:
    """Each padded axis, with the widths before and after it."""
    if (pads := edit.setting(node, "pads")) is None or min(pads, default=0) < 0:
        raise CannotLowerError("its pads aren't constant, or some are negative")
    widths = enumerate(zip(pads, pads[len(pads) // 2 :], strict=False))
    return [(axis, before, after) for axis, (before, after) in widths if before or after]
