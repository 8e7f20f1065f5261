"""Scaling and shifting by constants, done once to a normalization's parameters."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array, Node, Value
from graphopt.passes.weights.scaling import rewrite
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.matching.affine import (
    AFFINE,
    LARGE_OFFSET,
    as_affine,
    derived_name,
    operand_of,
    parameter,
    pays_for,
    rounded,
    statistics,
    would_cancel,
)


@rewrite(*AFFINE, changes=Inexact.ROUNDING)
def fold_into_normalization(node: Node, edit: Rewriter) -> Value | None:
    """LayerNormalization(x, g, b) * s + t -> LayerNormalization(x, g * s, b * s + t), and others"""
    operand = operand_of(node)
    norm = operand.produced_by(
        "BatchNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"
    )
    if norm is None or operand.sole_user is None or len(norm.outputs) > 1:
        return None
    step, gain, given = as_affine(node, edit), parameter(norm.inputs[1], edit), norm.optional(2)
    bias = np.zeros(1) if given is None else parameter(given, edit)
    if step is None or gain is None or bias is None or gain.ndim != 1 or bias.ndim != 1:
        return None
    is_by_channel = norm.key in ("BatchNormalization", "InstanceNormalization")
    if not step.is_along(1 - (edit.rank(operand) or 0) if is_by_channel else -1, len(gain)):
        return None
    if norm.key == "RMSNormalization" and step.shifts:
        return None
    if would_cancel(bias, edit.dtype(operand)):
        return edit.decline(LARGE_OFFSET)
    changed = {1: gain * step.scale} if step.scales else {}
    if step.shifts or (step.scales and bias.any()):
        changed[2] = bias * step.scale + step.shift + np.zeros_like(gain)
    return _with_parameters(norm, norm.inputs[0], changed, node, edit)


@rewrite("BatchNormalization", changes=Inexact.ROUNDING)
def fold_into_statistics(node: Node, edit: Rewriter) -> Value | None:
    """BatchNormalization(x * s + t) -> BatchNormalization(x), with another scale and mean"""
    inner = node.inputs[0].produced_by("Add", "Sub", "Mul", "Div")
    if inner is None or inner.output.sole_user is None:
        return None
    step, found = as_affine(inner, edit), statistics(node, edit)
    if step is None or found is None or not edit.same_shape(step.operand, inner.output):
        return None
    gain, _, mean, variance = found
    if not step.scale.all() or not step.is_along(1 - (edit.rank(inner.output) or 0), len(gain)):
        return None
    spread = np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    if would_cancel(step.shift / spread, edit.dtype(inner.output)):
        return edit.decline(LARGE_OFFSET)
    changed = {1: gain * step.scale} if step.scales else {}
    changed[3] = (mean - step.shift) / step.scale
    return _with_parameters(node, step.operand, changed, inner, edit)


def _with_parameters(
    norm: Node, x: Value, changed: dict[int, Array], step: Node, edit: Rewriter
) -> Value | None:
    """The normalization of `x` with other data at these inputs, now that `step` goes."""
    dtypes = {i: edit.dtype(norm.optional(i) or norm.inputs[1]) for i in changed}
    added = sum(changed[i].size * dtypes[i].bits // 8 for i in changed)
    if not pays_for(added, [*map(norm.optional, changed), *step.inputs]):
        return None
    inputs = dict(enumerate([x, *norm.inputs[1:]]))
    for index, exact in changed.items():
        data = rounded(exact, dtypes[index])
        if data is None:
            return None
        inputs[index] = edit.constant(data, derived_name(norm.optional(index)))
    return edit.copy(norm, inputs.values()).output
