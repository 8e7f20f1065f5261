"""Normalizations that an exporter spelled out.

The core becomes the operator with a gain of ones. Further rules then absorb a gain and a bias.
"""

from __future__ import annotations

import math

import numpy as np

from graphopt.analyses import SENSITIVITIES
from graphopt.analyses.emptiness import may_be_empty_image
from graphopt.analyses.uniformity import uniform
from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops.core.rules import plain
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.matching.formulas import (
    consumer,
    other_input,
    private,
    start_of_piece,
    with_scalar,
)
from graphopt.rewrite.matching.normalizations import Core, match_normalization

rewrite = RulePass(
    "fuse-normalizations", "Fuse layer, instance and RMS normalization.", preserves=SENSITIVITIES
)

_LAYER, _INSTANCE, _RMS = "LayerNormalization", "InstanceNormalization", "RMSNormalization"
_MOST_GAINS = 3  # Each gets a node of its own, which computes the statistics anew.
_MOST_ONES = 1 << 15  # A gain of ones is stored in the file.


@rewrite("Sqrt", "Pow", changes=Inexact.ROUNDING)
def fuse_normalization(node: Node, edit: Rewriter) -> None:
    """(x - mean) / Sqrt(variance + epsilon) -> LayerNormalization or InstanceNormalization,
    and x / Sqrt(mean(x * x) + epsilon) -> RMSNormalization"""
    if not node.inputs[0].produced_by("Add", "ReduceMean", "Mul", "Div"):
        return
    core = match_normalization(edit, node)
    if core is None:
        return
    shape, dtype = edit.shape(core.x) or (), edit.dtype(core.x)
    if dtype is DType.DOUBLE:
        return  # By the specification, the operators compute in float32 at most.
    op_type = _operator_for(edit, core, shape)
    if op_type == _INSTANCE and may_be_empty_image(edit, shape, node.graph):
        return  # ONNX Runtime's operator would read from a null pointer.
    sizes = plain(shape[1:2] if op_type == _INSTANCE else shape[core.first_axis :])
    if not sizes or not 0 < math.prod(sizes) <= _MOST_ONES:
        return
    ones = np.ones(sizes, dtype.numpy)
    if op_type == _INSTANCE:
        fused = edit.add(op_type, core.x, ones, np.zeros_like(ones), epsilon=core.epsilon)
    else:
        axis = core.first_axis - len(shape)
        fused = edit.add(op_type, core.x, ones, axis=axis, epsilon=core.epsilon)
    if core.affine is not None:
        gain, bias = core.affine
        fused = edit.add("Add", edit.add("Mul", fused, gain), bias)
    edit.replace(core.result, fused)


@rewrite(_LAYER, _INSTANCE, _RMS, changes=Inexact.ROUNDING)
def absorb_gain(node: Node, edit: Rewriter) -> None:
    """Normalization(x, ones) * gain -> Normalization(x, gain), for each of a few gains"""
    users = node.output.users if len(node.output.uses) <= _MOST_GAINS else []
    if not users or not all(u.key == "Mul" and not u.protected for u in users):
        return
    if uniform(edit, node.inputs[1]) != 1 or not _lacks_bias(edit, node):
        return
    if all(_can_absorb(edit, node, user) for user in users):
        for user in users:
            _absorb(edit, node, user, 1)


@rewrite(_LAYER, _INSTANCE, changes=Inexact.ROUNDING)
def absorb_bias(node: Node, edit: Rewriter) -> None:
    """Normalization(x, gain) + bias -> Normalization(x, gain, bias)"""
    user = consumer(node.output, "Add")
    if user is not None and _lacks_bias(edit, node) and _can_absorb(edit, node, user):
        _absorb(edit, node, user, 2)


@rewrite(_LAYER, _RMS, changes=Inexact.ROUNDING)
def absorb_widening(node: Node, edit: Rewriter) -> None:
    """Cast(Normalization(Cast(x, float32), ones), float16) -> Normalization(x, ones)"""
    before, after = node.inputs[0].produced_by("Cast"), consumer(node.output, "Cast")
    if before is None or after is None or len(node.outputs) > 1 or node.optional(2):
        return
    x, gain = before.inputs[0], edit.fact(node.inputs[1]).constant
    types = (edit.dtype(x), edit.dtype(node.output), edit.dtype(after.output))
    if types != (DType.FLOAT16, DType.FLOAT, DType.FLOAT16) or gain is None:
        return
    if node.attributes.get("stash_type", 1) == 1 and uniform(edit, node.inputs[1]) == 1:
        edit.replace(after.output, edit.copy(node, [x, np.ones(gain.shape, np.float16)]).output)


def _operator_for(edit: Rewriter, core: Core, shape: Shape) -> str:
    if not core.centred:
        return _RMS
    if core.first_axis != 2:
        return _LAYER
    # Either would do, so take the one that can absorb the gain.
    user = consumer(core.result, "Mul")
    gain = edit.shape(other_input(user, core.result)) if user else None
    if gain and _spans(gain, shape, range(1, 2)):
        return _INSTANCE
    return _LAYER if plain(shape[2:]) else _INSTANCE


def _lacks_bias(edit: Rewriter, node: Node) -> bool:
    bias = node.optional(2)
    return bias is None or uniform(edit, bias) == 0


def _parameter_axes(node: Node, rank: int) -> range:
    if node.key == _INSTANCE:
        return range(1, 2)
    return range(node.attributes.get("axis", -1) % rank, rank)


def _can_absorb(edit: Rewriter, node: Node, user: Node) -> bool:
    operand, shape = other_input(user, node.output), edit.shape(node.output)
    given = edit.shape(operand)
    if not shape or not given or len(node.outputs) > 1 or user.graph is not node.graph:
        return False
    if operand is node.output or edit.dtype(node.inputs[0]) is not edit.dtype(operand):
        return False
    is_static = all(isinstance(dim, int) and dim > 0 for dim in given)
    return is_static and _spans(given, shape, _parameter_axes(node, len(shape)))


def _absorb(edit: Rewriter, node: Node, user: Node, index: int) -> None:
    shape = [dim if isinstance(dim, int) else 1 for dim in edit.shape(node.output) or ()]
    sizes = [shape[axis] for axis in _parameter_axes(node, len(shape))]
    edit.anchor = user
    operand = _reshaped(edit, other_input(user, node.output), sizes)
    inputs = [*node.inputs[:index], operand, *node.inputs[index + 1 :]]
    edit.replace(user.output, edit.copy(node, inputs).output)


def _reshaped(edit: Rewriter, value: Value, sizes: list[int]) -> Value:
    """Adaptive normalizations cut gain and bias from one tensor, which then needs one Reshape."""
    if edit.shape(value) == tuple(sizes):
        return value
    if len(sizes) == 1:
        shift = with_scalar(edit, private(value, "Add"))
        part = _part_of_vector(edit, shift[0] if shift else value, sizes[0])
        if part is not None and shift is not None:
            return edit.add("Add", part, np.array(shift[1], edit.dtype(value).numpy))
        if part is not None:
            return part
    return edit.add("Reshape", value, sizes)


def _part_of_vector(edit: Rewriter, value: Value, size: int) -> Value | None:
    """A piece of a tensor that has one axis longer than 1, cut from that tensor as a vector."""
    node = private(value, "Slice", "Split")
    whole = plain(edit.shape(node.inputs[0]) or ()) if node else None
    if node is None or not whole or not size < max(whole) == math.prod(whole):
        return None
    start = start_of_piece(edit, value, whole.index(max(whole)))
    if start is None:
        return None
    vector = edit.add("Reshape", node.inputs[0], [max(whole)])
    return edit.add("Slice", vector, starts=[start], ends=[start + size], axes=[0])


def _spans(operand: Shape, shape: Shape, axes: range) -> bool:
    """Whether, once broadcast against `shape`, the operand varies along just these axes."""
    wanted = tuple(dim if axis in axes else 1 for axis, dim in enumerate(shape))
    return (1,) * (len(shape) - len(operand)) + operand == wanted
