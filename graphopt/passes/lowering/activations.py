"""Activation functions, spelled out."""

from __future__ import annotations

import math

from graphopt.ir import Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.rewrite.building.lowering import Builder, lowering, require

# Fitted to atanh(erf(x)) / x on [0, 4], beyond which float32 has erf(x) = 1. Off by under 1e-7.
_ERF_POLYNOMIAL = (
    1.12837927,
    0.102769053,
    -1.91821423e-4,
    -6.19795724e-4,
    8.76426481e-5,
    -5.66954607e-6,
    1.41926216e-7,
)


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


@lowering("SwiGLU")
def swiglu(node: Node, edit: Builder) -> Value:
    """Swish(gate) * x"""
    gate, x = node.inputs
    return edit.Mul(edit.Swish(gate, **node.attributes), x)


@lowering("GeGLU")
def geglu(node: Node, edit: Builder) -> Value:
    """Gelu(gate) * x, in at least float32"""
    gate, x = map(edit.widened, node.inputs)
    return edit.cast(edit.Mul(edit.Gelu(gate, **node.attributes), x), edit.dtype(node.output))


@lowering("Erf")
def erf(node: Node, edit: Builder) -> Value:
    """Tanh(x * P(x ** 2)), to within the rounding of float32"""
    (x,) = node.inputs
    require(edit.dtype(x).is_float and edit.dtype(x).bits <= 32, "no formula is exact enough")
    x = edit.Clip(edit.widened(x), -4, 4)
    square, (*lower, highest) = edit.Mul(x, x), _ERF_POLYNOMIAL
    total = edit.like(x, highest)
    for coefficient in reversed(lower):
        total = edit.Add(edit.Mul(total, square), coefficient)
    return edit.cast(edit.Tanh(edit.Mul(x, total)), edit.dtype(node.output))


@lowering("Relu")
def relu(node: Node, edit: Builder) -> Value:
    """Max(x, 0)"""
    return edit.Max(node.inputs[0], 0)


@lowering("LeakyRelu", "PRelu")
def leaky_relu(node: Node, edit: Builder) -> Value:
    """Relu(x) - slope * Relu(-x)"""
    x, slope = node.inputs[0], node.optional(1) or attribute_of(node, "alpha")
    return edit.Sub(edit.Relu(x), edit.Mul(edit.Relu(edit.Neg(x)), slope))


@lowering("Celu")
def celu(node: Node, edit: Builder) -> Value:
    """alpha * Elu(x / alpha)"""
    alpha = attribute_of(node, "alpha")
    require(alpha > 0, "its alpha isn't positive")
    return edit.Mul(edit.Elu(edit.Div(node.inputs[0], alpha)), alpha)


@lowering("Selu")
def selu(node: Node, edit: Builder) -> Value:
    """gamma * Elu(x, alpha)"""
    unit = edit.Elu(node.inputs[0], alpha=attribute_of(node, "alpha"))
    return edit.Mul(unit, attribute_of(node, "gamma"))


@lowering("Elu")
def elu(node: Node, edit: Builder) -> Value:
    """Relu(x) + alpha * (Exp(Min(x, 0)) - 1)"""
    (x,) = node.inputs
    below = edit.Sub(edit.Exp(edit.Min(x, 0)), 1)
    return edit.Add(edit.Relu(x), edit.Mul(below, attribute_of(node, "alpha")))


@lowering("ThresholdedRelu")
def thresholded_relu(node: Node, edit: Builder) -> Value:
    """Where(x > alpha, x, 0)"""
    (x,) = node.inputs
    return edit.Where(edit.Greater(x, node.attributes.get("alpha", 1.0)), x, 0)


@lowering("Softplus")
def softplus(node: Node, edit: Builder) -> Value:
    """Relu(x) + Log(1 + Exp(-Abs(x))), which doesn't overflow"""
    (x,) = node.inputs
    return edit.Add(edit.Relu(x), edit.Log(edit.Add(edit.Exp(edit.Neg(edit.Abs(x))), 1)))


@lowering("Softsign")
def softsign(node: Node, edit: Builder) -> Value:
    """x / (1 + Abs(x))"""
    (x,) = node.inputs
    return edit.Div(x, edit.Add(edit.Abs(x), 1))


@lowering("Sigmoid")
def sigmoid(node: Node, edit: Builder) -> Value:
    """1 / (1 + Exp(-x))"""
    return edit.Div(1, edit.Add(edit.Exp(edit.Neg(node.inputs[0])), 1))


@lowering("Tanh")
def tanh(node: Node, edit: Builder) -> Value:
    """2 * Sigmoid(2 * x) - 1"""
    return edit.Sub(edit.Mul(edit.Sigmoid(edit.Mul(node.inputs[0], 2)), 2), 1)


@lowering("Softmax", "LogSoftmax", "Hardmax")
def softmax_on_last_axis(node: Node, edit: Builder) -> Value | None:
    """Softmax<axis>(x) -> Transpose(Softmax<-1>(Transpose(x)))"""
    (x,), axis = node.inputs, _softmax_axes(node, edit)
    rank = edit.known_rank(x)
    if len(axis) != 1 or axis[0] == rank - 1:
        return None
    swap = list(range(rank))
    swap[axis[0]], swap[-1] = swap[-1], swap[axis[0]]
    return edit.transpose(edit.add(node.op_type, edit.transpose(x, swap), axis=-1), swap)


@lowering("Softmax", "LogSoftmax")
def softmax(node: Node, edit: Builder) -> Value:
    """Exp(d) / ReduceSum(Exp(d)), where d is x - ReduceMax(x)"""
    (x,), axes = node.inputs, _softmax_axes(node, edit)
    shifted = edit.Sub(x, edit.ReduceMax(x, axes=axes))
    total = edit.ReduceSum(powers := edit.Exp(shifted), axes=axes)
    return edit.Div(powers, total) if node.key == "Softmax" else edit.Sub(shifted, edit.Log(total))


def _softmax_axes(node: Node, edit: Builder) -> range:
    """Before opset 13, all from `axis` on."""
    rank = edit.known_rank(node.inputs[0])
    axis = attribute_of(node, "axis") % rank
    return range(axis, axis + 1 if node.opset >= 13 else rank)
