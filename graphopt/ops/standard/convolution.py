"""Convolutions: plain, transposed, deformable and quantized."""

from __future__ import annotations

from graphopt.ir import DType, Shape
from graphopt.ops.core.costs import per_output
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import expect, expect_size, integers, positive
from graphopt.ops.core.rules import Dims
from graphopt.ops.core.site import Site
from graphopt.ops.core.sliding import Window, channels_first, channels_last, positions, windows_of
from graphopt.ops.core.table import cost_rule, declare, like, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import Dim, at_most, divisible, minimum, product, same


@shape_rule("Conv", "com.microsoft::FusedConv")
def conv(op: Site, x: Shape, w: Shape) -> Shape:
    return _convolved(op, x, w, bias=2)


@shape_rule("ConvInteger", dtype=DType.INT32)
def conv_integer(op: Site, x: Shape, w: Shape) -> Shape:
    return _convolved(op, x, w, bias=None)


@shape_rule("com.microsoft::NhwcConv")
def nhwc_conv(op: Site, x: Shape, w: Shape) -> Shape:
    return channels_last(_convolved(op, channels_first(x), channels_first(w), bias=2))


@cost_rule("Conv", "ConvInteger", "DeformConv", "com.microsoft::FusedConv")
@cost_rule("com.microsoft::NhwcConv")
def conv_cost(op: Site, x: Fact, w: Shape) -> Dim | None:
    return per_output(op, product(w[1:]))


@shape_rule("QLinearConv", "com.microsoft::QLinearConv", dtype=like(7))
def qlinear_conv(op: Site, x: Shape, x_scale: Fact, x_zero: Fact, w: Shape) -> Shape:
    if op.attr("channels_last"):
        return channels_last(_convolved(op, channels_first(x), w, bias=8))
    return _convolved(op, x, w, bias=8)


@cost_rule("QLinearConv", "com.microsoft::QLinearConv")
def qlinear_conv_cost(op: Site, x: Fact, x_scale: Fact, x_zero: Fact, w: Shape) -> Dim | None:
    return per_output(op, product(w[1:]))


@shape_rule("DeformConv")
def deform_conv(op: Site, x: Shape, w: Shape) -> Shape:
    batch, _, *spatial = y = _convolved(op, x, w, bias=3)
    taps = positive(op, "offset_group", 1) * product(w[2:])
    expect(op, 2, "the offset", batch, taps * len(spatial), *spatial)
    expect(op, 4, "the mask", batch, taps, *spatial)
    return y


@shape_rule("ConvTranspose")
def conv_transpose(op: Site, x: Shape, w: Shape) -> Shape:
    windows, group = _kernel_windows(op, x, w), positive(op, "group", 1)
    op.require(same(x[1], w[0]), "{} input channels, but the weight expects {}", x[1], w[0])
    op.require(divisible(w[0], group), "{} input channels don't form {} groups", w[0], group)
    expect_size(op, 2, "the bias", w[1] * group)
    if stated := op.attr("output_shape"):
        count = len(x) if len(stated) == len(x) else len(windows)
        return (x[0], w[1] * group, *integers(op, "output_shape", count, 0)[-len(windows) :])
    extras = integers(op, "output_padding", len(windows), 0)
    sizes = (_spread(op, *each) for each in zip(x[2:], windows, extras, strict=True))
    return (x[0], w[1] * group, *sizes)


@cost_rule("ConvTranspose")
def conv_transpose_cost(op: Site, x: Shape, w: Shape) -> Dim:
    return product(x) * product(w[1:])


@shape_rule("Col2Im")
def col2im(op: Site, x: Shape, image_shape: Dims, block_shape: Dims) -> Shape:
    op.rank(x, "the input", 3, 3)
    op.same(len(image_shape), len(block_shape), "the lengths of image_shape and block_shape")
    image, block = tuple(map(op.size, image_shape)), tuple(map(op.size, block_shape))
    area = product(block)
    op.require(divisible(x[1], area), "{} rows don't form blocks of {}", x[1], area)
    counts = (positions(op, *each) for each in zip(image, windows_of(op, block), strict=True))
    op.same(x[2], product(counts), "the blocks given and the blocks that the image holds")
    return (x[0], x[1] // area, *image)


def _convolved(op: Site, x: Shape, w: Shape, bias: int | None) -> Shape:
    windows, group = _kernel_windows(op, x, w), positive(op, "group", 1)
    wanted = w[1] * group
    op.require(same(x[1], wanted), "{} input channels, but the weight expects {}", x[1], wanted)
    op.require(divisible(w[0], group), "{} output channels don't form {} groups", w[0], group)
    if bias is not None:
        expect_size(op, bias, "the bias", w[0])
    return (x[0], w[0], *[positions(op, *each) for each in zip(x[2:], windows, strict=True)])


def _kernel_windows(op: Site, x: Shape, w: Shape) -> list[Window]:
    op.rank(x, "the input", 3)
    op.rank(w, "the weight", len(x), len(x))
    kernel = w[2:]
    if op.attr("kernel_shape", kernel) != kernel:
        pairs = zip(integers(op, "kernel_shape", len(kernel), 1), kernel, strict=True)
        kernel = tuple(op.same(a, b, "kernel_shape and the weight's dims") for a, b in pairs)
    return windows_of(op, kernel)


def _spread(op: Site, size: Dim, window: Window, extra: int) -> Dim:
    result = window.reach(size) + extra
    if window.keeps_size:
        # ONNX Runtime never pads by a negative amount, as the spec would for a long stride.
        result = minimum(result, size * window.stride)
    op.require(at_most(1, result), "a spatial dim of the output would be {}", result)
    return result


declare(Trait.CONTRACTS | Trait.APPROXIMATE | Trait.HIDES_ZERO_SIGN, "Conv", "ConvTranspose")
declare(Trait.PER_SAMPLE, "Col2Im", "Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
declare(Trait.PER_SAMPLE, "com.microsoft::NhwcConv", "com.microsoft::QLinearConv")
declare(Trait.TYPE_BOUND, "QLinearConv")
declare(Trait.TOTAL, "Conv", "ConvTranspose")
declare(Trait.LAYER, "Conv", "ConvTranspose")
