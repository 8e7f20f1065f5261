"""For a runtime such as OpenCV 4, which holds every tensor as floats and skips each Cast."""

from __future__ import annotations

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.rewrite.building.lowering import Builder, lowering


@lowering("Cast")
def cast_by_arithmetic(node: Node, edit: Builder) -> Value | None:
    """To bool, Not(x == 0). To an integer, what is cut off is cut off beforehand."""
    (x,), to = node.inputs, edit.dtype(node.output)
    dtype = edit.known_dtype(x)
    if to is DType.BOOL and (dtype.is_float or dtype.is_integer):
        return edit.Not(edit.Equal(x, 0))
    if dtype.is_float and to.is_integer and to.bits >= 8 and not x.produced_by("Floor"):
        whole = edit.Mul(edit.Sign(x), edit.Floor(edit.Abs(x)))
        # The last Floor changes nothing, but shows that the Cast has nothing left to do.
        return edit.Cast(edit.Floor(whole), to=to)
    return None


@lowering("Where")
def mask_as_floats(node: Node, edit: Builder) -> Value | None:
    """Where(constant, a, b) -> Where(floats > (a < a), a, b), which no pass can fold again"""
    condition, a, b = node.inputs
    mask = edit.fact(condition).constant
    arm = next((x for x in (a, b) if edit.fact(x).constant is None), None)
    if mask is None or arm is None:
        return None
    zeros = edit.cast(edit.Less(arm, arm), DType.FLOAT)
    return edit.Where(edit.Greater(mask.numpy().astype(np.float32), zeros), a, b)
