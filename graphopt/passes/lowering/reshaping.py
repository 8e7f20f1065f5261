"""Operators that measure, reshape or repeat a tensor."""

from __future__ import annotations

import numpy as np

from graphopt.analyses.emptiness import may_be_zero
from graphopt.ir import DType, Node, Value
from graphopt.rewrite import Assumption
from graphopt.rewrite.building.lowering import END, Builder, lowering, require
from graphopt.rewrite.building.reshapes import constant_target
from graphopt.symbolic import Dim, bounds, equal, substitute, symbols_of

_MOST_COPIES = 64


@lowering("Identity", "Dropout")
def same_tensor(node: Node, edit: Builder) -> list[Value]:
    """The input, and a mask that keeps everything."""
    x, mode = node.inputs[0], node.optional(2)
    drops = mode is not None and edit.scalar(mode) is not False
    is_idle = not drops or ((ratio := node.optional(1)) is not None and edit.scalar(ratio) == 0)
    require(is_idle, "it may be in training mode")
    if not node.outputs[1:] or node.opset < 12:
        return [x]
    return [x, edit.Expand(np.array(True), edit.Shape(x))]


@lowering("Shape")
def part_of_shape(node: Node, edit: Builder) -> Value | None:
    """Shape<start, end>(x) -> Slice(Shape(x), start, end)"""
    if not node.attributes:
        return None
    bounds = node.attributes.get("start", 0), node.attributes.get("end", END)
    return edit.slice(edit.Shape(node.inputs[0]), 0, *bounds)


@lowering("Size")
def size(node: Node, edit: Builder) -> Value:
    """ReduceProd(Shape(x))"""
    return edit.ReduceProd(edit.Shape(node.inputs[0]), keepdims=0)


@lowering("Reshape")
def reshape_by_copied_zeros(node: Node, edit: Builder) -> Value | None:
    """Without allowzero, a 0 in the target copies the input's size on that axis.

    So each size that may be 0 is lined up with one of the input's that is then 0 too, by axes of
    size 1 that come before the Reshape and go after it.
    """
    (x, target), result = node.inputs, edit.shape(node.output)
    source, asked = edit.shape(x), edit.dims(target)
    if not node.attributes.get("allowzero") or result is None:
        return None
    nonzero = [dim for dim in result if not may_be_zero(edit, dim)]
    if (constant := constant_target(source, result, nonzero)) is not None:
        return edit.Reshape(x, constant)
    if source is None or asked is None:
        return None
    sizes: list[int | Value] = []
    added: list[int] = []
    removed: list[int] = []
    passed = 0  # The input's axes before this one are spoken for.
    for axis, dim in enumerate(result):
        size = dim if isinstance(dim, int) else edit.slice(target, 0, axis, axis + 1)
        if may_be_zero(edit, dim) and asked[axis] != -1:
            partners = (i for i in range(passed, len(source)) if vanish_together(dim, source[i]))
            if (partner := next(partners, None)) is None:
                return None
            place = partner + len(added)
            added += range(place, len(sizes))
            removed += range(len(sizes), place)
            sizes += [1] * (place - len(sizes))
            size, passed = 0 if equal(dim, source[partner]) else size, partner + 1
        sizes.append(size)
    y = edit.Reshape(edit.unsqueeze(x, added), edit.vector(*sizes))
    return edit.Squeeze(y, axes=removed) if removed else y


@lowering("Reshape")
def reshape_with_stand_ins(node: Node, edit: Builder) -> Value | None:
    """An empty tensor is padded so that 1 can stand in for each 0, and is then sliced again."""
    if not node.attributes.get("allowzero"):
        return None
    x, target = node.inputs
    if Assumption.NONEMPTY in edit.unit.assumed:
        return edit.Reshape(x, target)
    sizes = edit.Max(target, 1)
    is_left = edit.cast(edit.Less(target, 0), DType.INT64)
    count = edit.ReduceProd(sizes)
    if -1 in (edit.dims(target) or [-1]):
        # For a -1 beside a 0, ONNX Runtime divides the sizes that aren't 0.
        given = edit.ReduceProd(edit.Max(edit.Shape(x), 1))
        count = edit.Where(edit.Greater(edit.ReduceMax(is_left), 0), given, count)
    has_zero = edit.cast(edit.Equal(edit.ReduceMin(edit.Abs(target)), 0), DType.INT64)
    padded = edit.Pad(edit.Reshape(x, [-1]), edit.vector(0, edit.Mul(count, has_zero)))
    whole = edit.Reshape(padded, edit.Sub(sizes, edit.Mul(is_left, 2)))
    ends = edit.Add(target, edit.Mul(is_left, END))
    return edit.Slice(whole, edit.Mul(target, 0), ends)


def vanish_together(size: Dim, copied: Dim) -> bool:
    """Whether the second is 0 whenever the first is."""
    if equal(size, copied):
        return True
    symbols = symbols_of([size])
    least = substitute(size, {symbol: symbol + 1 for symbol in symbols})
    try:
        return bounds(least)[0] > 0 and all(substitute(copied, {s: 0}) == 0 for s in symbols)
    except ZeroDivisionError:
        return False


@lowering("Squeeze", "Unsqueeze", "Flatten")
def as_reshape(node: Node, edit: Builder) -> Value | None:
    """A Reshape to sizes that are constants, or the input's own."""
    x = node.inputs[0]
    sizes, result = edit.sizes(x), edit.known_shape(node.output)
    if (constant := constant_target(edit.shape(x), result)) is not None:
        return edit.Reshape(x, constant)
    if node.key == "Flatten":
        axis = node.attributes.get("axis", 1)
        return edit.reshape(x, edit.product(sizes[:axis]), edit.product(sizes[axis:]))
    if not (axes := edit.setting(node, "axes")):
        return None
    rank = max(len(sizes), len(result))
    axes, rest = {axis % rank for axis in axes}, iter(sizes)
    if node.key == "Squeeze":
        return edit.reshape(x, *(size for axis, size in enumerate(sizes) if axis not in axes))
    return edit.reshape(x, *(1 if axis in axes else next(rest) for axis in range(rank)))


@lowering("DepthToSpace", "SpaceToDepth")
def blocks(node: Node, edit: Builder) -> Value:
    """Reshape(Transpose(Reshape(x))), with two axes for the block"""
    (x,), block = node.inputs, node.attributes["blocksize"]
    batch, channels, *image = edit.sizes(x)
    is_dcr = node.attributes.get("mode", "DCR") == "DCR"
    if node.key == "SpaceToDepth":
        height, width = (edit.Div(size, block) for size in image)
        split = edit.reshape(x, batch, channels, height, block, width, block)
        moved = edit.transpose(split, (0, 3, 5, 1, 2, 4) if is_dcr else (0, 1, 3, 5, 2, 4))
        return edit.reshape(moved, batch, edit.Mul(channels, block**2), height, width)
    channels = edit.Div(channels, block**2)
    parts = (block, block, channels) if is_dcr else (channels, block, block)
    split = edit.reshape(x, batch, *parts, *image)
    moved = edit.transpose(split, (0, 3, 4, 1, 5, 2) if is_dcr else (0, 1, 4, 2, 5, 3))
    return edit.reshape(moved, batch, channels, *(edit.Mul(size, block) for size in image))


@lowering("ConstantOfShape")
def constant_of_shape(node: Node, edit: Builder) -> Value:
    """Expand(value, shape)"""
    value = node.attributes.get("value")
    element = np.float32(0) if value is None else value.numpy()
    return edit.Expand(np.reshape(element, ()), node.inputs[0])


@lowering("Expand")
def expand_by_ones(node: Node, edit: Builder) -> Value:
    """x * ones. Fixed sizes take a vector of ones for each axis that grows."""
    x, shape = node.inputs
    if (sizes := edit.ints(shape)) is None:
        one = np.ones(1, edit.known_dtype(x).numpy)
        return edit.Mul(x, edit.ConstantOfShape(shape, value=one))
    given = (None,) * len(sizes) + edit.known_shape(x)
    for axis in range(-len(sizes), 0):
        if given[axis] is None or sizes[axis] not in (1, given[axis]):
            x = edit.Mul(x, edit.like(x, np.ones((sizes[axis],) + (1,) * (-axis - 1))))
    return x


@lowering("Expand")
def expand_by_tile(node: Node, edit: Builder) -> Value:
    """Tile, by the wanted size where the input's is 1."""
    x, shape = node.inputs
    rank = edit.known_rank(node.output)
    x = edit.unsqueeze(x, range(rank - edit.known_rank(x)))
    wanted = edit.vector(*[1] * (rank - edit.known_size(shape, 0)), shape)
    return edit.Tile(x, edit.Where(edit.Equal(edit.Shape(x), 1), wanted, 1))


@lowering("Tile")
def tile_by_concat(node: Node, edit: Builder) -> Value:
    """Concat(x, x, ...) along each axis"""
    x, repeats = node.inputs[0], edit.known_ints(node.inputs[1])
    require(all(0 < count <= _MOST_COPIES for count in repeats), f"its repeats are {repeats}")
    for axis, count in enumerate(repeats):
        x = edit.Concat(*[x] * count, axis=axis) if count > 1 else x
    return x


@lowering("Tile")
def tile_by_expand(node: Node, edit: Builder) -> Value:
    """Expand along a new axis before each, which a Reshape then merges with it."""
    x, repeats = node.inputs
    rank = edit.known_rank(x)
    counts = [part for axis in range(rank) for part in (edit.Gather(repeats, [axis]), 1)]
    copies = edit.Expand(edit.unsqueeze(x, range(0, 2 * rank, 2)), edit.vector(*counts))
    return edit.reshape(copies, edit.Mul(edit.Shape(x), repeats))


@lowering("Range")
def range_in_float32(node: Node, edit: Builder) -> Value | None:
    dtype = edit.known_dtype(node.inputs[0])
    if not dtype.is_float or dtype.bits >= 32:
        return None
    return edit.cast(edit.Range(*map(edit.widened, node.inputs)), dtype)


@lowering("Range")
def range_by_positions(node: Node, edit: Builder) -> Value | None:
    """start + delta * the positions in a tensor of the right length"""
    start, limit, delta = node.inputs
    if not (dtype := edit.known_dtype(start)).is_integer:
        return None
    span, step = (edit.cast(value, DType.DOUBLE) for value in (edit.Sub(limit, start), delta))
    count = edit.cast(edit.Neg(edit.Floor(edit.Neg(edit.Div(span, step)))), DType.INT64)
    ones = edit.ConstantOfShape(edit.vector(edit.Max(count, 0)), value=np.ones(1, np.float32))
    positions = edit.cast(edit.Squeeze(edit.NonZero(ones), axes=[0]), dtype)
    return edit.Add(edit.Mul(positions, delta), start)
