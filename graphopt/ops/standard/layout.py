"""Operators that reorder, repeat, join or split a tensor's elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from graphopt.findings import Code
from graphopt.ir import Array, DType, Node, Shape
from graphopt.ops.core.fact import Copy, Fact
from graphopt.ops.core.operands import choice, positive, shape_of
from graphopt.ops.core.rules import Dims, Ints, plain
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.symbolic_values import as_size
from graphopt.ops.core.table import declare, kernel, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.elementwise import within
from graphopt.symbolic import Dim, Symbol, at_most, bounds, ceil_div, divisible, same, sum_of


def permutation(node: Node, rank: int) -> tuple[int, ...]:
    """For each axis of a Transpose's output, the input's axis that it comes from."""
    return node.attributes.get("perm") or tuple(reversed(range(rank)))


@shape_rule("Transpose")
def transpose(op: Site, x: Fact) -> Shape | None:
    if x.shape is None:
        perm = op.attr("perm")
        return tuple(op.unknown(axis, x.causes) for axis in range(len(perm))) if perm else None
    perm = permutation(op.node, len(x.shape))
    if sorted(perm) != list(range(len(x.shape))):
        message = f"perm {list(perm)} is no permutation of the input's {len(x.shape)} axes"
        raise ContradictionError(Code.BAD_AXIS, message)
    return tuple([x.shape[axis] for axis in perm])


@kernel("Transpose", symbolic=True)
def transpose_value(op: Site, x: Array) -> Array:
    return x.transpose(permutation(op.node, x.ndim))


@shape_rule("Expand")
def expand(op: Site, x: Shape, shape: Dims) -> Shape | Fact:
    if (given := shape_of(op, 1)) is not None:
        op.rank(given, "the target shape", 0, 1)
    first = max(len(x) - len(shape), 0)
    result = op.broadcast(x, tuple(as_size(op, axis, d) for axis, d in enumerate(shape, first)))
    is_mask = op.facts[0].dtype is DType.BOOL  # NonZero is the one rule that asks.
    return Copy(op.facts[0].type) if is_mask and result == x else result


@kernel("Expand", symbolic=True)
def expand_value(op: Site, x: Array) -> Array | None:
    shape = op.results[0].shape
    sizes = None if shape is None else plain(shape)
    return None if sizes is None else np.broadcast_to(x, sizes)


@shape_rule("Tile")
def tile(op: Site, x: Shape, repeats: Dims) -> Shape:
    op.require(len(repeats) == len(x), "there are {} repeats for {} axes", len(repeats), len(x))
    return tuple(dim * as_size(op, axis, repeats[axis]) for axis, dim in enumerate(x))


@kernel("Tile", symbolic=True)
def tile_value(op: Site, x: Array, repeats: Ints) -> Array:
    return np.tile(x, repeats)


@shape_rule("Concat")
def concat(op: Site, *inputs: Fact) -> Shape | None:
    shapes = [fact.shape for fact in inputs if fact.shape is not None]
    if not shapes:
        return None
    # ONNX Runtime doesn't look at the other dims of an input without elements.
    filled = [shape for shape in shapes if 0 not in shape] or shapes[:1]
    dims = list(filled[0])
    axis = op.axis(op.required("axis"), len(dims))
    for shape in shapes:
        op.require(len(shape) == len(dims), "ranks differ, {} and {}", len(dims), len(shape))
    if len(dims) > 1:
        for shape in filled[1:]:
            for other, dim in enumerate(shape):
                if other != axis and dim != dims[other]:
                    dims[other] = op.same(dims[other], dim, f"the sizes of axis {other}")
        # Go by the part least likely to be empty: of equals the last, since a cache comes first.
        surest = max(reversed(filled), key=lambda shape: bounds(shape[axis])[0] > 0)
        pairs = zip(dims, surest, strict=True)
        dims = [b if _is_input_dim(a) and _is_input_dim(b) else a for a, b in pairs]
        for other, dim in enumerate(dims):
            if other != axis and any(shape[other] != dim for shape in (shapes[0], *filled)):
                dims[other] = _joined_dim(op, shapes, axis, other, dim)
    if len(shapes) < len(inputs):
        dims[axis] = op.unknown(axis, [cause for fact in inputs for cause in fact.causes])
    else:
        dims[axis] = sum_of(shape[axis] for shape in shapes)
    return tuple(dims)


def _joined_dim(op: Site, shapes: list[Shape], axis: int, other: int, agreed: Dim) -> Dim:
    """A dim off the axis: ONNX Runtime takes the first part's that has elements, or else the first.

    An empty part that takes up room and doesn't fit leaves the result undefined.
    """

    def is_filled(shape: Shape, *but: int) -> bool:
        return all(bounds(dim)[0] > 0 for place, dim in enumerate(shape) if place not in but)

    # Where only this dim can make the result empty, a part that takes up room has it.
    decides = bounds(agreed)[0] > 0 or all(is_filled(shape, axis, other) for shape in shapes)
    if decides and any(shape[other] == agreed and is_filled(shape, other) for shape in shapes):
        return agreed
    sure = [shape for shape in shapes if is_filled(shape)]
    if bounds(shapes[0][axis])[0] > 0:
        sure.append(shapes[0])
    if sure and op.symbols.for_rewriting:
        return sure[0][other]
    return op.unless_lax(other, agreed, *shapes)


def _is_input_dim(dim: Dim) -> bool:
    return isinstance(dim, Symbol) and not dim.opaque


@kernel("Concat", symbolic=True)
def concat_value(op: Site, *inputs: Array) -> Array | None:
    joined = np.concatenate([x for x in inputs if x.size] or inputs[:1], op.attr("axis"))
    return joined if joined.shape == op.results[0].shape else None


@shape_rule("Split")
def split(op: Site, x: Shape, split: Dims | None) -> list[Shape]:
    axis, count = op.axis(op.attr("axis", 0), len(x)), len(op.node.outputs)
    whole = x[axis]
    sizes: Sequence[Dim]
    if split:
        op.require(len(split) == count, "there are {} sizes for {} outputs", len(split), count)
        sizes = [as_size(op, axis, size, output=index) for index, size in enumerate(split)]
        total = sum_of(sizes)
        op.require(same(total, whole), "the parts add up to {}, but the axis has {}", total, whole)
    elif (wanted := op.attr("num_outputs")) is not None:
        op.require(wanted == count, "num_outputs is {}, but there are {} outputs", wanted, count)
        part = ceil_div(whole, count)
        sizes = [part] * (count - 1) + [whole - part * (count - 1)]
        op.require(at_most(0, sizes[-1]), "{} can't be split into {} parts", whole, count)
    else:
        op.require(divisible(whole, count), "{} can't be split into {} equal parts", whole, count)
        sizes = [whole // count] * count
    return [(*x[:axis], size, *x[axis + 1 :]) for size in sizes]


@kernel("Split", symbolic=True)
def split_value(op: Site, x: Array) -> list[Array] | None:
    axis = op.attr("axis", 0)
    sizes = plain([fact.shape[axis] for fact in op.results if fact.shape is not None])
    if sizes is None or len(sizes) < len(op.results):
        return None
    return np.split(x, list(accumulate(sizes[:-1])), axis)


def _block(op: Site, x: Shape) -> int:
    op.rank(x, "the input", 4, 4)
    choice(op, "mode", "DCR", "CRD")
    return positive(op, "blocksize")


@shape_rule("DepthToSpace")
def depth_to_space(op: Site, x: Shape) -> Shape:
    block = _block(op, x)
    batch, channels, height, width = x
    area = block * block
    op.require(divisible(channels, area), "{} channels are no multiple of {}", channels, area)
    return batch, channels // area, height * block, width * block


@kernel("DepthToSpace")
def depth_to_space_value(op: Site, x: Array) -> Array:
    (n, channels, h, w), b = x.shape, op.attr("blocksize")
    c = channels // (b * b)
    if op.attr("mode") == "CRD":
        blocks = x.reshape(n, c, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = x.reshape(n, b, b, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(n, c, h * b, w * b)


@shape_rule("SpaceToDepth")
def space_to_depth(op: Site, x: Shape) -> Shape:
    block = _block(op, x)
    batch, channels, height, width = x
    for size in (height, width):
        op.require(divisible(size, block), "{} is no multiple of the blocksize, {}", size, block)
    return batch, channels * block * block, height // block, width // block


@kernel("SpaceToDepth")
def space_to_depth_value(op: Site, x: Array) -> Array:
    (n, c, h, w), b = x.shape, op.attr("blocksize")
    order = (0, 1, 3, 5, 2, 4) if op.attr("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return (
        x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b * b, h // b, w // b)
    )


@shape_rule("ReverseSequence")
def reverse_sequence(op: Site, x: Shape, lengths: Fact) -> Shape:
    op.rank(x, "the input", 2)
    batch, time = op.attr("batch_axis", 1), op.attr("time_axis", 0)
    if {batch, time} != {0, 1}:
        message = f"batch_axis and time_axis are {batch} and {time}, but must be 0 and 1"
        raise ContradictionError(Code.BAD_AXIS, message)
    if lengths.shape is not None:
        op.rank(lengths.shape, "sequence_lens", 1, 1)
        op.same(x[batch], lengths.shape[0], "the batch and the number of lengths")
    return x


@kernel("ReverseSequence")
def reverse_sequence_value(op: Site, x: Array, lengths: Array) -> Array | None:
    time = op.attr("time_axis", 0)
    if not within(lengths, 1, x.shape[time]):  # For a length of 0, ONNX Runtime writes nothing.
        return None
    steps = np.arange(x.shape[time])[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return np.asarray(x.swapaxes(0, time)[sources, np.arange(len(lengths))].swapaxes(0, time))


@shape_rule("Trilu")
def trilu(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2)
    return x


@kernel("Trilu")
def trilu_value(op: Site, x: Array, k: Ints | None) -> Array | None:
    if x.dtype == object or (k is not None and len(k) != 1):
        return None
    rows, columns = x.shape[-2:]
    diagonal = min(max(k[0], -rows), columns) if k else 0
    return np.triu(x, diagonal) if op.attr("upper", 1) else np.tril(x, diagonal)


declare(Trait.MOVES, "DepthToSpace", "Expand", "SpaceToDepth", "Split", "Tile", "Transpose")
declare(Trait.HAS_AXIS | Trait.ALONG_AXIS, "Concat", "Split")
declare(Trait.PER_SAMPLE, "DepthToSpace", "SpaceToDepth")
declare(Trait.SELECTS | Trait.ANY_WIDTH, "Concat")
declare(Trait.ANY_WIDTH, "ReverseSequence", "Trilu")
declare(Trait.TOTAL, "Concat", "Transpose")
declare(Trait.TOTAL_IF_FIXED, "Expand", "Split")
declare(Trait.TOLERANT, "Concat", "Trilu")
