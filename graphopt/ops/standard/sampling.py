"""Sampling an image at given places, and choosing among boxes."""

from __future__ import annotations

from graphopt.ir import DType, Node, Shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import expect, integers, positive, scalar
from graphopt.ops.core.rules import Dims
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import shape_rule, steps_rule
from graphopt.symbolic import Dim, minimum


@shape_rule("GridSample", "com.microsoft::GridSample")
def grid_sample(op: Site, x: Shape, grid: Shape) -> Shape:
    op.rank(x, "the input", 3)
    expect(op, 1, "the grid", x[0], *[None] * (len(x) - 2), len(x) - 2)
    return (*x[:2], *grid[1:-1])


@shape_rule("AffineGrid")
def affine_grid(op: Site, theta: Fact, size: Dims) -> Shape:
    op.rank(size, "the image that size describes", 4, 5)
    batch, _, *spatial = map(op.size, size)
    expect(op, 0, "theta", None, len(spatial), len(spatial) + 1)
    return (batch, *spatial, len(spatial))


@shape_rule("RoiAlign")
def roi_align(op: Site, x: Shape, rois: Shape) -> Shape:
    op.rank(x, "the input", 4, 4)
    expect(op, 1, "rois", None, 4)
    expect(op, 2, "batch_indices", rois[0])
    return (rois[0], x[1], positive(op, "output_height", 1), positive(op, "output_width", 1))


@shape_rule("MaxRoiPool")
def max_roi_pool(op: Site, x: Shape, rois: Shape) -> Shape:
    op.rank(x, "the input", 4, 4)
    expect(op, 1, "rois", None, 5)
    return (rois[0], x[1], *integers(op, "pooled_shape", 2, 1, required=True))


@shape_rule("com.microsoft::CropAndResize")
def crop_and_resize(op: Site, x: Shape, rois: Shape, batch_indices: Fact, crop_size: Dims) -> Shape:
    op.rank(x, "the input", 4, 4)
    expect(op, 1, "rois", None, 4)
    expect(op, 3, "crop_size", 2)
    return (rois[0], x[1], *map(op.size, crop_size))


@shape_rule("NonMaxSuppression")
def non_max_suppression(op: Site, boxes: Fact, scores: Fact) -> Shape:
    expect(op, 0, "the boxes", None, None, 4)
    if op.fact(2) is None:
        return (0, 3)  # The limit for each class is 0 by default.
    if scores.shape is None:
        return (op.data_dependent(0), 3)
    op.rank(scores.shape, "the scores", 3, 3)
    batch, classes, count = scores.shape
    expect(op, 0, "the boxes", batch, count, 4)
    limit = scalar(op, 2, "the limit") if op.facts[2].size == 1 else None
    each = minimum(count, max(limit, 0)) if isinstance(limit, int) else count
    return (op.data_dependent(0, hi=batch * classes * each), 3)


@shape_rule("ImageDecoder", dtype=DType.UINT8)
def image_decoder(op: Site, stream: Fact) -> Shape:
    channels: Dim = 1 if op.attr("pixel_format") == "Grayscale" else 3
    return (op.data_dependent(0), op.data_dependent(1), channels)


@steps_rule("GridSample", "com.microsoft::GridSample")
def nearest_place_steps(node: Node, index: int) -> bool:
    return index == 1 and node.attributes.get("mode") == "nearest"


@steps_rule("RoiAlign", "MaxRoiPool", "com.microsoft::CropAndResize")
def boxes_step(node: Node, index: int) -> bool:
    return index == 1
