"""Reading Relu, Clip, and Min or Max against a scalar, as one kind of node."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphopt.analyses.uniformity import fills_output
from graphopt.ir import DType, Node, Value
from graphopt.rewrite.rewriter import Rewriter

CLAMPS = ("Relu", "Clip", "Min", "Max")


class Clamp(NamedTuple):
    """min(max(x, low), high), with low <= high. NaN passes through."""

    x: Value
    low: float
    high: float

    def __call__(self, number: float) -> float:
        return min(max(number, self.low), self.high)


def as_clamp(edit: Rewriter, node: Node | None) -> Clamp | None:
    if node is None:
        return None
    x, dtype = node.inputs[0], edit.dtype(node.output)
    if not dtype or dtype is DType.BFLOAT16:
        return None
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    if node.key == "Relu":
        return Clamp(x, 0, high)
    if node.key == "Clip":
        if dtype.is_float:  # A bound that is left out still turns an infinity into a number.
            high = float(np.finfo(dtype.numpy if node.opset >= 11 else np.float32).max)
            low = -high
        lows, highs = edit.setting(node, "min", (low,)), edit.setting(node, "max", (high,))
        if not (lows and highs) or math.isnan(lows[0]) or math.isnan(highs[0]):
            return None
        return Clamp(x, min(lows[0], highs[0]), highs[0])
    for x, other in (node.inputs, node.inputs[::-1]) if len(node.inputs) == 2 else ():
        bound = edit.scalar(other)
        if bound is not None and not math.isnan(bound) and fills_output(edit, x, node):
            return Clamp(x, bound, high) if node.key == "Max" else Clamp(x, low, bound)
    return None
