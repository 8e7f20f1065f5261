"""Activation functions, spelled out."""

from __future__ import annotations

import math

from graphopt.ir import Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.passes.lowering.builder import Builder, lowering


@lowering("HardSwish")
def hard_swish(node: Node, edit: Builder) -> Value:
    """x * HardSigmoid(x)"""
    (x,) = node.inputs
    return edit.Mul(x, edit.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@lowering("HardSigmoid")
def hard_sigmoid(node: Node, edit: Builder) -> Value:
    """Clip(alpha * x + beta, 0, 1)"""
    scaled = edit.Mul(node.inputs[0], attribute_of(node, "alpha"))
    return edit.Clip(edit.Add(scaled, attribute_of(node, "beta")), 0, 1)


@lowering("Gelu")
def gelu(node: Node, edit: Builder) -> Value:
    """x * (1 + Erf(x / sqrt(2))) / 2, or the same with Tanh of a cubic"""
    (x,) = node.inputs
    if node.attributes.get("approximate") == "tanh":
        cubic = edit.Add(x, edit.Mul(edit.Pow(x, 3), 0.044715))
        step = edit.Tanh(edit.Mul(cubic, math.sqrt(2 / math.pi)))
        return edit.Mul(edit.Mul(x, 0.5), edit.Add(step, 1))
    step = edit.Erf(edit.Div(x, math.sqrt(2)))
    return edit.Mul(edit.Mul(x, 0.5), edit.Add(step, 1))


@lowering("Mish")
def mish(node: Node, edit: Builder) -> Value:
    """x * Tanh(Softplus(x))"""
    (x,) = node.inputs
    return edit.Mul(x, edit.Tanh(edit.Softplus(x)))


@lowering("Swish")
def swish(node: Node, edit: Builder) -> Value:
    """x * Sigmoid(alpha * x)"""
    (x,), alpha = node.inputs, attribute_of(node, "alpha")
    return edit.Mul(x, edit.Sigmoid(x if alpha == 1 else edit.Mul(x, alpha)))
