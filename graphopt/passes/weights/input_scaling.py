"""Folding what is done to each channel of an image into the Conv that reads it."""

from __future__ import annotations

import numpy as np

from graphopt.analyses.uniformity import WIDE_FLOATS
from graphopt.ir import Array, Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter

rewrite = RulePass(
    "fold-input-scaling", "Fold an image's mean and scale into the first Conv.", default=False
)

_MOST_CHANNELS = 16  # Images have few, and so the weights are small enough to compute here.


@rewrite("Conv", changes=Inexact.ROUNDING)
def fold_input_scale(node: Node, edit: Rewriter) -> Value | None:
    """Conv(x * s, w) -> Conv(x, w * s)"""
    if (found := _per_channel(node, edit, "Mul")) is None:
        return None
    x, scale, weights = found
    scaled = weights * scale
    if not np.isfinite(scaled).all():
        return None
    return edit.copy(node, [x, scaled, *node.inputs[2:]]).output


@rewrite("Conv", changes=Inexact.ROUNDING)
def fold_input_mean(node: Node, edit: Rewriter) -> Value | None:
    """Conv(x - m, w, b) -> Conv(x, w, b - sum(w * m)), where no padding stands in for x - m"""
    pads = any(node.attributes.get("pads", ())) or "SAME" in node.attributes.get("auto_pad", "")
    if pads or (found := _per_channel(node, edit, "Sub")) is None:
        return None
    x, mean, weights = found
    bias = -(weights.astype(np.float64) * mean).reshape(len(weights), -1).sum(axis=1)
    if (given := node.optional(2)) is not None:
        if (constant := edit.fact(given).constant) is None:
            return None
        bias += constant.numpy()
    if not np.isfinite(bias).all():
        return None
    return edit.copy(node, [x, node.inputs[1], bias.astype(weights.dtype)]).output


def _per_channel(conv: Node, edit: Rewriter, op_type: str) -> tuple[Value, Array, Array] | None:
    """For Conv(Op(x, c), w): x, c and w, of which c varies along the channels alone."""
    before, weights = conv.inputs[0].produced_by(op_type), edit.fact(conv.inputs[1]).constant
    if before is None or weights is None or conv.attributes.get("group", 1) != 1:
        return None
    x, numbers = before.inputs[0], edit.array(before.inputs[1])
    if numbers is None or before.output.sole_user is None or not edit.same_shape(x, before.output):
        return None
    shape = (1,) * (len(weights.shape) - numbers.ndim) + numbers.shape
    is_plain = weights.dtype in WIDE_FLOATS and weights.size and weights.shape[1] <= _MOST_CHANNELS
    return (x, numbers, weights.numpy()) if is_plain and shape[1] == numbers.size else None
