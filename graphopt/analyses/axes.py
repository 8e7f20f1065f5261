"""Along which axes a node works on each place by itself."""

from __future__ import annotations

from typing import TypeAlias

from graphopt.analyses.queries import Queries
from graphopt.ir import ABSENT, Node
from graphopt.ops import Elementwise, Reduction, Reshaping, Trait, has_trait, is_a
from graphopt.ops.core.signatures import attribute_of
from graphopt.ops.standard.layout import permutation
from graphopt.ops.standard.normalization import spans_later_axes
from graphopt.symbolic import equal, product

Feeding: TypeAlias = dict[int, int]
"""For each input that feeds an axis, its own axis. Every place reads all of the other inputs."""


def axes_of(node: Node, rank: int | None, ask: Queries) -> list[int] | None:
    """The node's `axes`, or its one `axis`, counted from the front. None if it names none."""
    axes = ask.setting(node, "axes") or ask.setting(node, "axis")
    return [axis % rank for axis in axes] if axes and rank else None


def axes_feeding(node: Node, axis: int, ask: Queries) -> Feeding | None:
    """Place i of the results' axis depends on place i of these; or on their one, if broadcast."""
    ranks = [0 if value is ABSENT else ask.rank(value) for value in node.inputs]
    rank = ask.rank(node.output)
    if rank is None or None in ranks or not ranks:
        return None
    if is_a(node, Elementwise):
        return _aligned(node, range(len(ranks)), axis - rank, ask)
    if has_trait(node, Trait.ALONG_AXIS):
        own = attribute_of(node, "axis") % rank
        if axis == own or (axis > own and spans_later_axes(node)):
            return None
        data = range(1 if node.key == "Split" else len(ranks))
        return _aligned(node, data, axis - rank, ask)
    if is_a(node, Reshaping):
        return _through_reshape(node, axis, ask)
    if is_a(node, Reduction):
        return _through_reduction(node, axis, ask)
    match node.key:
        case "Transpose":
            return {0: permutation(node, rank)[axis]}
        case "Slice":
            axes = ask.setting(node, "axes")
            return {0: axis} if axes and all(a % rank != axis for a in axes) else None
        case "MatMul" if min(filter(None, ranks)) >= 2:
            operands = {-2: [0], -1: [1]}.get(axis - rank, [0, 1])
            return _aligned(node, operands, axis - rank, ask)
        case "Gemm":
            is_transposed = node.attributes.get("transB" if axis else "transA", 0)
            return {
                axis: axis ^ is_transposed,
                **_aligned(node, range(2, len(ranks)), axis - 2, ask),
            }
        case "Attention" if axis == rank - 2 and _has_plain_mask(node):
            return _aligned(node, [0, 3][: len(ranks) - 2], -2, ask)
    return None


def _aligned(node: Node, inputs: range | list[int], from_end: int, ask: Queries) -> Feeding:
    shapes = {index: ask.shape(node.inputs[index]) or () for index in inputs}
    reaching = {index: shape for index, shape in shapes.items() if len(shape) >= -from_end}
    return {i: len(shape) + from_end for i, shape in reaching.items() if shape[from_end] != 1}


def _through_reshape(node: Node, axis: int, ask: Queries) -> Feeding | None:
    source, result = ask.shape(node.inputs[0]) or (), ask.shape(node.output) or ()
    ahead = product(result[:axis])
    for place, dim in enumerate(source):
        if equal(dim, result[axis]) and equal(product(source[:place]), ahead):
            return {0: place}
    return None


def _through_reduction(node: Node, axis: int, ask: Queries) -> Feeding | None:
    rank, given = ask.rank(node.inputs[0]) or 0, ask.setting(node, "axes")
    if not given:
        return None
    kept = [place for place in range(rank) if all(a % rank != place for a in given)]
    if Reduction(node).keeps_dims:
        return {0: axis} if axis in kept else None
    return {0: kept[axis]}


def _has_plain_mask(attention: Node) -> bool:
    """Whether no query's result depends on its position."""
    free = {"scale", "softcap", "q_num_heads", "kv_num_heads"}
    is_single = len(attention.inputs) <= 4 and len(attention.outputs) == 1
    return is_single and attention.attributes.keys() <= free
