"""The same operator at other ranks, for a runtime that takes vectors and scalars for matrices."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Node, Value
from graphopt.ops import Elementwise, Trait, has_trait, is_a
from graphopt.ops.core.signatures import attribute_of
from graphopt.ops.core.table import keys_with
from graphopt.rewrite.building.lowering import ANY_OPERATOR, Builder, lowering


@lowering(ANY_OPERATOR)
def operands_of_one_rank(node: Node, edit: Builder) -> Value | None:
    """a + vector -> a + Unsqueeze(vector), with at least two axes"""
    if not is_a(node, Elementwise) or node.key == "Clip" or edit.target.forbids(node.key):
        return None
    rank = edit.rank(node.output)
    if rank is None or node.outputs[1:] or 1 not in map(edit.rank, node.inputs):
        return None
    operands = [_lifted(x, max(rank, 2), edit) if edit.rank(x) == 1 else x for x in node.inputs]
    result = edit.copy(node, operands).output
    return result if rank > 1 else edit.Squeeze(result, axes=[0])


@lowering("MatMul")
def factors_of_one_rank(node: Node, edit: Builder) -> Value | None:
    """A vector as a matrix, and both factors with all the batch axes."""
    a, b = node.inputs
    first, second = edit.known_rank(a), edit.known_rank(b)
    if first == second != 1:
        return None
    rank = max(first, second, 2)
    b = edit.unsqueeze(b, [1]) if second == 1 else b
    product = edit.MatMul(_lifted(a, rank, edit), _lifted(b, rank, edit))
    added = [axis for axis, own in ((rank - 2, first), (rank - 1, second)) if own == 1]
    return edit.Squeeze(product, axes=added) if added else product


@lowering("ArgMax", "ArgMin", "Concat", "LogSoftmax", "Softmax", *keys_with(Trait.ASSOCIATIVE))
def axis_of_a_vector(node: Node, edit: Builder) -> Value | None:
    """axis=-1 -> axis=0"""
    if edit.rank(node.inputs[0]) != 1:
        return None
    if not has_trait(node, Trait.ASSOCIATIVE):
        return edit.copy(node, node.inputs, axis=0).output if attribute_of(node, "axis") else None
    if edit.setting(node, "axes") != (-1,):
        return None
    return edit.add(node.key, node.inputs[0], axes=[0], keepdims=attribute_of(node, "keepdims"))


@lowering("Concat", "CumSum", "Gather")
def behind_a_new_axis(node: Node, edit: Builder) -> Value | None:
    """op<axis=0>(x) -> Squeeze(op<axis=1>(Unsqueeze(x)))"""
    data = node.inputs if node.key == "Concat" else node.inputs[:1]
    (axis,) = edit.setting(node, "axis", (attribute_of(node, "axis"),)) or (None,)
    rank = edit.known_rank(data[0])
    if axis is None or axis % rank:
        return None
    # OpenCV may hold a vector with two axes already, so that an Unsqueeze would give it three.
    lifted = [edit.Reshape(x, [1, -1]) if rank == 1 else edit.unsqueeze(x, [0]) for x in data]
    if node.key == "CumSum":
        result = edit.copy(node, [*lifted, np.array(1)])
    else:
        result = edit.copy(node, lifted + node.inputs[len(data) :], axis=1)
    return edit.Squeeze(result.output, axes=[0])


@lowering("Gather")
def indices_as_a_row(node: Node, edit: Builder) -> Value | None:
    """Gather(x, vector) -> Squeeze(Gather(x, Unsqueeze(vector)))"""
    x, indices = node.inputs
    if edit.rank(indices) != 1:
        return None
    axis = attribute_of(node, "axis") % edit.known_rank(x)
    return edit.Squeeze(edit.Gather(x, edit.unsqueeze(indices, [0]), axis=axis), axes=[axis])


@lowering("Expand")
def expand_a_row(node: Node, edit: Builder) -> Value | None:
    """Expand(vector) -> Expand(Unsqueeze(vector))"""
    x, shape = node.inputs
    rank = edit.known_rank(node.output)
    return edit.Expand(_lifted(x, rank, edit), shape) if edit.rank(x) == 1 and rank > 1 else None


@lowering("Reshape", "Unsqueeze", "Squeeze")
def scalar_without_reshaping(node: Node, edit: Builder) -> Value | None:
    """From a scalar by an Expand, and to one by a reduction."""
    x, rank = node.inputs[0], edit.known_rank(node.output)
    if edit.rank(x) == 0 and rank:
        return edit.Expand(x, [1] * rank)
    return edit.ReduceMax(x, keepdims=0) if rank == 0 and edit.rank(x) else None


@lowering(*keys_with(Trait.ASSOCIATIVE))
def an_axis_at_a_time(node: Node, edit: Builder) -> Value | None:
    """ReduceSum(x, [1, 2]) -> ReduceSum(ReduceSum(x, [2]), [1])"""
    x, axes = node.inputs[0], edit.setting(node, "axes")
    if not axes or len(axes) < 2 or (node.key == "ReduceMean" and not edit.dtype(x).is_float):
        return None
    rank, keepdims = edit.known_rank(x), attribute_of(node, "keepdims")
    for axis in sorted((axis % rank for axis in axes), reverse=True):
        x = edit.add(node.key, x, axes=[axis], keepdims=keepdims)
    return x


def _lifted(x: Value, rank: int, edit: Builder) -> Value:
    return edit.unsqueeze(x, range(rank - edit.known_rank(x)))
