"""The operators on blocked channels that ONNX Runtime saves at its highest optimization level.

Channels are padded to a multiple of the block, whose size depends on the processor.
"""

from __future__ import annotations

from graphopt.ir import Shape
from graphopt.ops.core.operands import integers, positive
from graphopt.ops.core.site import Site
from graphopt.ops.core.sliding import channels_first, channels_last, positions, windows_of
from graphopt.ops.core.table import shape_rule
from graphopt.ops.standard.pooling import global_pool, pool

_DOMAIN = "com.microsoft.nchwc"

shape_rule(f"{_DOMAIN}::MaxPool", f"{_DOMAIN}::AveragePool")(pool)
shape_rule(f"{_DOMAIN}::GlobalMaxPool", f"{_DOMAIN}::GlobalAveragePool")(global_pool)


@shape_rule(f"{_DOMAIN}::ReorderInput")
def reorder_input(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2)
    batch, _, *spatial = channels_first(x) if op.attr("channels_last") else x
    return (batch, op.data_dependent(1), *spatial)


@shape_rule(f"{_DOMAIN}::ReorderOutput")
def reorder_output(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2)
    y = (x[0], positive(op, "channels"), *x[2:])
    return channels_last(y) if op.attr("channels_last") else y


@shape_rule(f"{_DOMAIN}::Conv")
def conv(op: Site, x: Shape, w: Shape) -> Shape:
    op.rank(x, "the input", 4, 4)
    op.rank(w, "the weight", 4, 4)
    pairs = zip(x[2:], windows_of(op, w[2:]), strict=True)
    return (x[0], w[0], *(positions(op, *pair) for pair in pairs))


@shape_rule(f"{_DOMAIN}::Upsample")
def upsample(op: Site, x: Shape) -> Shape:
    scales = integers(op, "scales", len(x), 1, required=True)
    return tuple(dim * scale for dim, scale in zip(x, scales, strict=True))
