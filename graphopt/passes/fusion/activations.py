"""Activation functions that an exporter spelled out.

Each rule starts from the one node that is rare, such as Erf, and follows the result forward.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphopt.analyses import SENSITIVITIES
from graphopt.ir import Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.matching.clamps import as_clamp
from graphopt.rewrite.matching.formulas import (
    consumer,
    is_close,
    is_polynomial,
    other_input,
    polynomial,
    private,
    unscaled,
    with_scalar,
)

rewrite = RulePass(
    "fuse-activations", "Fuse Gelu, Mish, HardSigmoid and HardSwish.", preserves=SENSITIVITIES
)
swish = RulePass(
    "fuse-swish",
    "Fuse Swish, which ONNX Runtime runs more slowly than its parts.",
    default=False,
)

_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELU_ARGUMENT = {"Erf": {1: math.sqrt(0.5)}, "Tanh": {1: _TANH_SLOPE, 3: _TANH_SLOPE * 0.044715}}
_MOST_STEPS = 4


class Gated(NamedTuple):
    """`result` is factor * x * (gate + offset)."""

    result: Value
    x: Value
    factor: float
    offset: float


@rewrite("Erf", "Tanh", changes=Inexact.ROUNDING)
def fuse_gelu(node: Node, edit: Rewriter) -> None:
    """x * (1 + Erf(x / sqrt(2))) / 2, or its form with Tanh -> Gelu(x)"""
    gated, dtype = _gated(edit, node.output, 0.5), edit.dtype(node.output)
    if gated is None or not is_close(gated.offset, 1, dtype):
        return
    if not is_polynomial(edit, node.inputs[0], gated.x, _GELU_ARGUMENT[node.key]):
        return
    _replace(edit, gated, 0.5, "Gelu", approximate="tanh" if node.key == "Tanh" else None)


@swish("Sigmoid", changes=Inexact.ROUNDING)
def fuse_swish(node: Node, edit: Rewriter) -> None:
    """x * Sigmoid(alpha * x) -> Swish(x)"""
    gated = _gated(edit, node.output, 1)
    if gated is None or gated.offset:
        return
    argument = polynomial(edit, node.inputs[0], gated.x)
    if not argument or argument.keys() != {1}:
        return
    if argument[1] == 1 or edit.dtype(gated.x).bits <= 32:  # An attribute is a float32.
        _replace(edit, gated, 1, "Swish", alpha=None if argument[1] == 1 else argument[1])


@rewrite("Softplus", changes=Inexact.ROUNDING)
def fuse_mish(node: Node, edit: Rewriter) -> None:
    """x * Tanh(Softplus(x)) -> Mish(x)"""
    tanh = consumer(node.output, "Tanh")
    gated = _gated(edit, tanh.output, 1) if tanh else None
    if gated is None or gated.offset or gated.x is not node.inputs[0]:
        return
    _replace(edit, gated, 1, "Mish")


@rewrite("HardSigmoid", changes=Inexact.ROUNDING)
def fuse_hard_swish(node: Node, edit: Rewriter) -> None:
    """x * HardSigmoid(x, alpha=1/6, beta=1/2) -> HardSwish(x)"""
    gated, dtype = _gated(edit, node.output, 1), edit.dtype(node.output)
    if gated is None or gated.offset or gated.x is not node.inputs[0]:
        return
    alpha, beta = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    if is_close(alpha, 1 / 6, dtype) and beta == 0.5:
        _replace(edit, gated, 1, "HardSwish")


@rewrite("Clip", changes=Inexact.ROUNDING)
def fuse_hard_sigmoid(node: Node, edit: Rewriter) -> None:
    """Clip(a * x + b, 0, top) / top -> HardSigmoid(x), also with a factor before the division"""
    clamp, dtype = as_clamp(edit, node), edit.dtype(node.output)
    if clamp is None or clamp.low != 0 or not 0 < clamp.high < 2**10:
        return
    shift = with_scalar(edit, private(clamp.x, "Add", "Sub"))
    if shift is None:
        return
    x, slope = unscaled(edit, shift[0])
    settings = {"alpha": slope / clamp.high, "beta": shift[1] / clamp.high}
    result, factor = _scaled_onward(edit, node.output, 1, 1 / clamp.high)
    if is_close(factor * clamp.high, 1, dtype):
        edit.replace(result, edit.add("HardSigmoid", x, **settings))
        return
    gated = _gated(edit, node.output, 1 / clamp.high)
    if gated and not gated.offset:
        gate = edit.add("HardSigmoid", x, **settings)
        _replace(edit, gated, 1 / clamp.high, "Mul", gate)


def _gated(edit: Rewriter, gate: Value, expected: float) -> Gated | None:
    """Follow a gate through scalar steps to its product with a tensor, and on to that factor."""
    value, factor, offset = gate, 1.0, 0.0
    for _ in range(_MOST_STEPS):
        user = consumer(value, "Add", "Mul", "Div")
        if user is None or not factor:
            return None
        step = with_scalar(edit, user)
        if step is None and user.key == "Mul":
            x, weight = unscaled(edit, other_input(user, value))
            result, factor = _scaled_onward(edit, user.output, factor * weight, expected)
            return Gated(result, x, factor, offset)
        if step is None or step[0] is not value:
            return None
        if user.key == "Add":
            offset += step[1] / factor
        else:
            factor *= step[1]
        value = user.output
    return None


def _scaled_onward(
    edit: Rewriter, value: Value, factor: float, expected: float
) -> tuple[Value, float]:
    for _ in range(_MOST_STEPS):
        user = consumer(value, "Mul", "Div")
        step = with_scalar(edit, user)
        if user is None or step is None or step[0] is not value:
            break
        if is_close(factor, expected, edit.dtype(value)):
            break
        value, factor = user.output, factor * step[1]
    return value, factor


def _replace(
    edit: Rewriter, gated: Gated, expected: float, op_type: str, *more: Value, **settings: object
) -> None:
    """A factor other than the expected one stays, as where a half was folded into a weight."""
    assert gated.result.producer is not None
    edit.anchor, dtype = gated.result.producer, edit.dtype(gated.x)
    rest = gated.factor / expected
    if not 2**-14 < abs(rest) < 2**14:
        return
    result = edit.add(op_type, gated.x, *more, **settings)
    if not is_close(rest, 1, dtype):
        result = edit.add("Mul", result, np.array(rest, dtype.numpy))
    edit.replace(gated.result, result)
