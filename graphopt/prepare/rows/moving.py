"""The lanes of operators that move elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from graphopt.analyses import Queries
from graphopt.ir import ABSENT, Node
from graphopt.ops.core.signatures import attribute_of
from graphopt.prepare.rows.lanes import (
    Entry,
    Lane,
    aligned,
    lane_rule,
    other_axes,
    rank_of,
    shape_of,
)
from graphopt.rewrite.building.reshapes import permutation
from graphopt.symbolic import INT64_MAX, equal


@lane_rule("Transpose")
def transpose(node: Node, ask: Queries) -> Iterable[Lane]:
    return (Lane({0: axis}, {0: to}) for to, axis in enumerate(permutation(node, ask) or ()))


@lane_rule("Expand")
def expand(node: Node, ask: Queries) -> Iterator[Lane]:
    rank, given = rank_of(node, ask), ask.fact(node.inputs[1]).size
    for axis in range(rank) if given is not None else ():
        position = axis - rank + (given or 0)
        entries = (Entry("shape", position, 1),) if position >= 0 else ()
        yield Lane(aligned(node, ask, [0], axis - rank), {0: axis}, entries=entries)


@lane_rule("Tile")
def tile(node: Node, ask: Queries) -> Iterable[Lane]:
    repeats = enumerate(ask.dims(node.inputs[1]) or ())
    return (Lane({0: axis}, {0: axis}) for axis, count in repeats if count == 1)


@lane_rule("Slice")
def slice_(node: Node, ask: Queries) -> Iterator[Lane]:
    x, result = shape_of(node, ask), ask.shape(node.output) or ()
    count = len(node.attributes.get("starts", ())) or ask.fact(node.inputs[1]).size or 0
    axes, steps = ask.setting(node, "axes", range(count)), ask.setting(node, "steps", (1,) * count)
    if not axes or steps is None:
        return
    positions = {axis % len(x): position for position, axis in enumerate(axes)}
    for axis, size in enumerate(x):
        if (at := positions.get(axis)) is None:
            yield Lane({0: axis}, {0: axis})
        elif steps[at] == 1 and equal(size, result[axis]):
            entries = Entry("starts", at, 0), Entry("ends", at, INT64_MAX)
            yield Lane({0: axis}, {0: axis}, entries=entries)


@lane_rule("Pad")
def pad(node: Node, ask: Queries) -> Iterator[Lane]:
    every = other_axes(node, ask)
    pads = node.attributes.get("pads") or ask.dims(node.optional(1) or ABSENT)
    axes = ask.setting(node, "axes", every)
    if pads is not None and axes is not None:
        padded = [axis for axis, size in zip([*axes, *axes], pads, strict=True) if size != 0]
        yield from (Lane({0: axis}, {0: axis}) for axis in other_axes(node, ask, *padded))


@lane_rule("Resize", "Upsample")
def resize(node: Node, ask: Queries) -> Iterator[Lane]:
    x, result = shape_of(node, ask), ask.shape(node.output) or ()
    positions = {a % len(x): at for at, a in enumerate(node.attributes.get("axes", range(len(x))))}
    by_sizes = bool(node.optional(3)) and ask.fact(node.inputs[3]).size != 0
    scales = None if by_sizes else ask.setting(node, "scales")
    stretches = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return
    for axis in range(len(x)):
        at = positions.get(axis)
        if at is None or (scales and scales[at] == 1):
            yield Lane({0: axis}, {0: axis})
        elif by_sizes and stretches and equal(x[axis], result[axis]):
            yield Lane({0: axis}, {0: axis}, entries=(Entry("sizes", at, None),))


@lane_rule("Gather", "com.microsoft::GatherBlockQuantized")
def gather(node: Node, ask: Queries) -> Iterator[Lane]:
    given = node.attributes.get("axis", node.attributes.get("gather_axis", 0))
    along, picked = given % len(shape_of(node, ask)), len(shape_of(node, ask, 1))
    for axis in other_axes(node, ask, along) if len(node.inputs) == 2 else ():
        yield Lane({0: axis}, {0: axis if axis < along else axis + picked - 1})
    for axis in range(picked):
        yield Lane({1: axis}, {0: along + axis})


@lane_rule("GatherElements", "ScatterElements", "Scatter")
def by_elements(node: Node, ask: Queries) -> Iterator[Lane]:
    for axis in other_axes(node, ask, attribute_of(node, "axis")):
        # Indices may cover only a part of the data.
        if equal(shape_of(node, ask)[axis], shape_of(node, ask, 1)[axis]):
            yield Lane(dict.fromkeys(range(len(node.inputs)), axis), {0: axis})


@lane_rule("GatherND")
def gather_nd(node: Node, ask: Queries) -> Iterator[Lane]:
    x, (*picks, depth) = shape_of(node, ask), shape_of(node, ask, 1)
    batched = node.attributes.get("batch_dims", 0)
    for axis in range(len(picks)):
        yield Lane({0: axis, 1: axis} if axis < batched else {1: axis}, {0: axis})
    for axis in range(batched + depth, len(x)) if isinstance(depth, int) else ():
        yield Lane({0: axis}, {0: axis - len(x) + rank_of(node, ask)})


@lane_rule("ScatterND")
def scatter_nd(node: Node, ask: Queries) -> Iterator[Lane]:
    rank, depth = rank_of(node, ask), shape_of(node, ask, 1)[-1]
    for axis in range(depth, rank) if isinstance(depth, int) else ():
        yield Lane(aligned(node, ask, (0, 2), axis - rank), {0: axis})


@lane_rule("OneHot")
def one_hot(node: Node, ask: Queries) -> Iterable[Lane]:
    added = attribute_of(node, "axis") % rank_of(node, ask)
    return (Lane({0: axis}, {0: axis + (axis >= added)}) for axis in other_axes(node, ask))


@lane_rule("ReverseSequence")
def reverse_sequence(node: Node, ask: Queries) -> Iterator[Lane]:
    axis = attribute_of(node, "batch_axis")
    yield Lane({0: axis, 1: 0}, {0: axis})
