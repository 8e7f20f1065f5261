"""Operators that sample an image at computed points."""

from __future__ import annotations

from functools import reduce
from itertools import product

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.rewrite.building.lowering import Builder, lowering, require


@lowering("GridSample")
def grid_sample(node: Node, edit: Builder) -> Value:
    """A weighted sum, over the corners of each cell, of GatherElements from the flat image."""
    x, grid = node.inputs
    dtype, (batch, channels, *sizes) = edit.known_dtype(x), edit.sizes(x)
    require(dtype.is_float, f"it samples {dtype}")
    flat = edit.reshape(x, batch, channels, edit.product(sizes))
    places = edit.sizes(grid)[1:-1]
    points = edit.reshape(edit.widened(grid), batch, 1, count := edit.product(places), len(sizes))
    axes = [
        _neighbours(node, edit.Gather(points, np.array(len(sizes) - 1 - axis), axis=3), size, edit)
        for axis, size in enumerate(sizes)
    ]
    terms = []
    for corner in product(*axes):
        indices, weights = zip(*corner, strict=True)
        offsets = indices[0]
        for index, size in zip(indices[1:], sizes[1:], strict=True):
            offsets = edit.Add(edit.Mul(offsets, size), index)
        offsets = edit.Expand(offsets, edit.vector(batch, channels, count))
        weight = edit.cast(reduce(edit.Mul, weights), dtype)
        term = edit.Mul(edit.GatherElements(flat, offsets, axis=2), weight)
        terms.append(edit.Where(edit.Equal(weight, 0), 0, term))  # Though the pixel is infinite.
    return edit.reshape(reduce(edit.Add, terms), batch, channels, *places)


def _neighbours(node: Node, grid: Value, count: Value, edit: Builder) -> list[tuple[Value, Value]]:
    """Along one axis, the index and the weight of each pixel that a point draws on."""
    size, aligns = edit.cast(count, edit.dtype(grid)), attribute_of(node, "align_corners")
    last, padding = edit.Sub(size, 1), attribute_of(node, "padding_mode")
    if aligns:
        place = edit.Mul(edit.Div(edit.Add(grid, 1), 2), last)
    else:
        place = edit.Div(edit.Sub(edit.Mul(edit.Add(grid, 1), size), 1), 2)
    low = edit.Floor(place)
    rest = edit.Sub(place, low)
    match attribute_of(node, "mode").removeprefix("bi"):
        case "nearest":
            taps = [(edit.Round(place), edit.like(place, 1))]
        case "linear":
            taps = [(low, edit.Sub(1, rest)), (edit.Add(low, 1), rest)]
        case _:
            taps = [(edit.Add(low, step), _cubic(rest, step, edit)) for step in (-1, 0, 1, 2)]
    neighbours = []
    for pixel, weight in taps:
        if padding == "reflection":
            edge, span = (0, edit.Max(last, 1)) if aligns else (0.5, size)
            phase = edit.Mod(edit.Abs(edit.Add(pixel, edge)), edit.Mul(span, 2), fmod=1)
            pixel = edit.Sub(edit.Sub(span, edit.Abs(edit.Sub(phase, span))), edge)
        # A comparison, so that NaN too gives an index that is in range.
        inside = edit.Min(edit.Where(edit.Greater(pixel, 0), pixel, 0), last)
        if padding == "zeros":
            weight = edit.Where(edit.Equal(inside, pixel), weight, 0)
        neighbours.append((edit.cast(inside, DType.INT64), weight))
    return neighbours


def _cubic(rest: Value, step: int, edit: Builder) -> Value:
    """The weight of the pixel that is `step` after the one below the point."""
    a, d = -0.75, edit.Abs(edit.Sub(rest, step))
    coefficients = (a + 2, -(a + 3), 0, 1) if step in (0, 1) else (a, -5 * a, 8 * a, -4 * a)
    total = edit.like(d, coefficients[0])
    for coefficient in coefficients[1:]:
        total = edit.Add(edit.Mul(total, d), coefficient)
    return total


@lowering("DeformConv")
def deformable_convolution(node: Node, edit: Builder) -> Value:
    """A GridSample for every element of the kernel, and a 1 x 1 Conv over the samples."""
    (x, weights, offsets), given = node.inputs[:3], node.attributes
    require(edit.known_rank(x) == 4, "its image isn't 2-D")
    kernel = [edit.known_size(weights, axis) for axis in (2, 3)]
    taps, groups = kernel[0] * kernel[1], given.get("offset_group", 1)
    (batch, channels, *image), (height, width) = edit.sizes(x), edit.sizes(offsets)[2:]
    rows, stacked = edit.Mul(batch, groups), edit.Mul(height, taps)
    shifts, coordinates = edit.reshape(offsets, rows, taps, 2, height, width), []
    for axis in (1, 0):
        stride, dilation = (given.get(name, (1, 1))[axis] for name in ("strides", "dilations"))
        first = np.indices(kernel)[axis] * dilation - given.get("pads", (0, 0))[axis]
        steps = edit.along(edit.Mul(edit.positions(offsets, 2 + axis), stride), axis, 2)
        unshifted = edit.cast(edit.Add(steps, first.reshape(taps, 1, 1)), edit.dtype(x))
        place = edit.Add(unshifted, edit.Gather(shifts, np.array(axis), axis=2))
        scaled = edit.Div(edit.Add(edit.Mul(place, 2), 1), edit.cast(image[axis], edit.dtype(x)))
        coordinates.append(edit.reshape(edit.Sub(scaled, 1), rows, stacked, width, 1))
    images = edit.reshape(x, rows, edit.Div(channels, groups), *image)
    samples = edit.GridSample(images, edit.Concat(*coordinates, axis=3))
    if (mask := node.optional(4)) is not None:
        samples = edit.Mul(samples, edit.reshape(mask, rows, 1, stacked, width))
    columns = edit.reshape(samples, batch, edit.Mul(channels, taps), height, width)
    pointwise = edit.Reshape(weights, [0, -1, 1, 1])
    group = given.get("group")
    return edit.Conv(columns, pointwise, node.optional(3), group=group, kernel_shape=[1, 1])
