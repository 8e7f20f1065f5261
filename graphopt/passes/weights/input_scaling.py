"""Folding an image's scale into the Conv that reads it.

The mean stays a node: in the bias it would be wrong for the padding, and would lose digits.
"""

from __future__ import annotations

import numpy as np

from graphopt.analyses.uniformity import WIDE_FLOATS
from graphopt.ir import Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter

rewrite = RulePass(
    "fold-input-scaling", "Fold an image's scale into the first Conv.", default=False
)

_MOST_CHANNELS = 16  # Images have few, and so the weights are small enough to compute here.


@rewrite("Conv", changes=Inexact.ROUNDING)
def fold_input_scale(node: Node, edit: Rewriter) -> Value | None:
    """Conv(x * s, w) -> Conv(x, w * s), if s varies along the channels alone"""
    product, weights = node.inputs[0].produced_by("Mul"), edit.fact(node.inputs[1]).constant
    if product is None or weights is None or node.attributes.get("group", 1) != 1:
        return None
    x, scale = product.inputs[0], edit.array(product.inputs[1])
    if scale is None or product.output.sole_user is None or not edit.same_shape(x, product.output):
        return None
    channels = ((1,) * (len(weights.shape) - scale.ndim) + scale.shape)[1]
    if (
        weights.dtype not in WIDE_FLOATS
        or weights.shape[1] > _MOST_CHANNELS
        or channels != scale.size
    ):
        return None
    scaled = weights.numpy() * scale
    return (
        edit.copy(node, [x, scaled, *node.inputs[2:]]).output if np.isfinite(scaled).all() else None
    )
