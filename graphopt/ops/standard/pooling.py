"""Pooling and unpooling."""

from __future__ import annotations

from graphopt.ir import DType, Shape, Value
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.families import Elementwise
from graphopt.ops.core.operands import expect, integers
from graphopt.ops.core.rules import Dims
from graphopt.ops.core.site import Site
from graphopt.ops.core.sliding import Window, channels_first, channels_last, windows_of
from graphopt.ops.core.table import Result, declare, is_a, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import INT64_MAX, INT64_MIN, Dim, at_most, bounds, ceil_div, maximum, minimum
from graphopt.symbolic.expr import linear_terms
from graphopt.symbolic.operations import Op

_MAX_LOOK_BACK = 32
_CONVOLUTIONS = ("Conv", "QLinearConv", "com.microsoft::FusedConv")
_KEEP_SHAPE = (
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN"),
    *("Clip", "DequantizeLinear", "PRelu", "QuantizeLinear"),
)


@shape_rule("MaxPool", dtype=[None, DType.INT64])
@shape_rule("AveragePool", "LpPool")
@shape_rule("com.microsoft::QLinearAveragePool", "com.microsoft::MaxpoolWithMask")
def pool(op: Site, x: Shape) -> list[Result]:
    y = _pooled_last(op, x) if op.attr("channels_last") else _pooled(op, x)
    return [y, y]


@shape_rule("com.microsoft::NhwcMaxPool")
def nhwc_max_pool(op: Site, x: Shape) -> Shape:
    return _pooled_last(op, x)


@shape_rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
@shape_rule("com.microsoft::QLinearGlobalAveragePool")
def global_pool(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 3)
    ones = (1,) * (len(x) - 2)
    return (x[0], *ones, x[-1]) if op.attr("channels_last") else (*x[:2], *ones)


@shape_rule("MaxUnpool")
def max_unpool(op: Site, x: Shape, indices: Fact, output_shape: Dims | None) -> Shape:
    windows = _pool_windows(op, x)
    expect(op, 1, "the indices", *x)
    if output_shape is not None:
        op.same(len(output_shape), len(x), "the length of output_shape and the input's rank")
        return tuple(map(op.size, output_shape))
    sizes = [window.reach(size) for size, window in zip(x[2:], windows, strict=True)]
    for size in sizes:
        op.require(at_most(0, size), "a spatial dim of the output would be {}", size)
    return (*x[:2], *sizes)


def _pool_windows(op: Site, x: Shape) -> list[Window]:
    op.rank(x, "the input", 3)
    return windows_of(op, integers(op, "kernel_shape", len(x) - 2, 1, required=True))


def _pooled_last(op: Site, x: Shape) -> Shape:
    return channels_last(_pooled(op, channels_first(x)))


def _pooled(op: Site, x: Shape) -> Shape:
    windows = _pool_windows(op, x)
    # Only an empty batch may have an empty image, and a convolution never gives one.
    filled = bounds(x[0])[0] > 0 or _follows_convolution(op.node.inputs[0])
    pairs = enumerate(zip(x[2:], windows, strict=True), start=2)
    return (*x[:2], *[_steps(op, axis, size, window, filled) for axis, (size, window) in pairs])


def _steps(op: Site, axis: int, size: Dim, window: Window, filled: bool) -> Dim:
    stride = window.stride
    if window.keeps_size and window.dilation > 1 and window.extent != 1:
        reason = "differs between ONNX Runtime and the spec, for auto_pad with dilations"
        return op.unknown(axis, (), reason=reason)
    if window.keeps_size:
        return ceil_div(size, stride)
    slack = window.slack(size)
    # ONNX Runtime lets a window overhang the input, until the count would be negative.
    message = "the kernel spans {}, but the padded input only {}"
    op.require(at_most(1 - 2 * stride, slack), message, window.extent, slack + window.extent)
    if op.attr("ceil_mode"):
        # In any opset, the runtime drops a last window that starts in the padding.
        return ceil_div(minimum(slack + stride, size + window.before), stride)
    least = window.slack(max(bounds(size)[0], int(filled)))
    if stride == 1 or bounds(least)[0] >= 0:
        return slack // stride + 1
    # It also rounds toward zero, so a window that overhangs by less than a stride still counts.
    counts = 1 if bounds(least)[0] > -stride else minimum(1, _excess(slack, -stride))
    # Going inside the maximum that an earlier pool left keeps the expression flat.
    fitting = [window.slack(part) // stride + 1 for part in _alternatives(size)]
    return maximum(0, counts, *[steps for steps in fitting if bounds(steps)[1] > 1])


def _alternatives(dim: Dim) -> list[Dim]:
    """The expressions of which this one is the maximum."""
    for atom, scale in linear_terms(dim, Op.MAX):
        if scale > 0:
            return [dim + scale * (argument - atom) for argument in atom.args]
    return [dim]


def _excess(dim: Dim, limit: int) -> Dim:
    """A plainer expression that is positive exactly where `dim` is above the limit."""
    lo, hi = bounds(dim)
    if lo > limit or hi <= limit:
        return INT64_MAX if lo > limit else INT64_MIN
    match linear_terms(dim, Op.MAX, Op.MIN, Op.FLOOR_DIV):
        case [(atom, scale)] if scale > 0 and isinstance(rest := dim - scale * atom, int):
            limit = (limit - rest) // scale
            if atom.op is not Op.FLOOR_DIV:
                extremum = maximum if atom.op is Op.MAX else minimum
                return extremum(*[_excess(argument, limit) for argument in atom.args])
            if isinstance(divisor := atom.args[1], int):
                return _excess(atom.args[0], (limit + 1) * divisor - 1)
            return atom - limit
    return dim - limit


def _follows_convolution(value: Value) -> bool:
    """Whether nothing but convolutions and constants with elements decide the spatial dims."""
    waiting, seen, found = [value], {value}, False
    while waiting and len(seen) <= _MAX_LOOK_BACK:
        value = waiting.pop()
        node = value.producer
        if node is None or node.key == "Constant":
            stored = value.constant if node is None else node.attributes.get("value")
            if stored is None or not stored.size:
                return False
        elif node.key in _CONVOLUTIONS:
            found = True
        elif node.key in _KEEP_SHAPE or is_a(node, Elementwise):
            operands = set(node.inputs[:1] if node.key in _KEEP_SHAPE else node.inputs) - seen
            seen |= operands
            waiting += operands
        else:
            return False
    return found and not waiting


declare(Trait.PER_SAMPLE, "AveragePool", "LpPool", "com.microsoft::QLinearAveragePool")
declare(Trait.PER_SAMPLE, "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
declare(Trait.PER_SAMPLE, "com.microsoft::NhwcMaxPool", "com.microsoft::QLinearGlobalAveragePool")
declare(Trait.ANY_WIDTH, "MaxPool")
declare(Trait.TOTAL, "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
declare(Trait.TOLERANT, "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
declare(Trait.SUMS, "AveragePool", "GlobalAveragePool")
