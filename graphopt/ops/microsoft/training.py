"""Gradients, and the optimizers that return new state instead of overwriting the old."""

from __future__ import annotations

from graphopt.findings import Code
from graphopt.ir import Node, Shape, TensorType
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.rules import Dims
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.table import Reads, Result, like, reads_rule, shape_rule

GRADIENT = "ai.onnx.preview.training::Gradient"

# The tensors that each takes for one weight: that weight, its gradient, and its moments.
_SLOTS = {"Momentum": 3, "Adagrad": 3, "Adam": 4}
_OPTIMIZERS = [f"ai.onnx.preview.training::{name}" for name in _SLOTS]

_SHAPED_LIKE_DY = (
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Gelu", "FastGelu", "QuickGelu"),
    *("Softmax", "LogSoftmax", "Dropout", "BitmaskDropout"),
)


@shape_rule(GRADIENT)
def gradient(op: Site, *inputs: Fact) -> list[Result]:
    return [fact.type for fact in inputs]


@shape_rule(*_OPTIMIZERS)
def optimizer(op: Site, rate: Fact, step: Fact, *tensors: Fact) -> list[Result]:
    slots = _SLOTS[op.node.op_type]
    count = len(tensors) // slots
    if not count or len(tensors) % slots or len(op.node.outputs) != count * (slots - 1):
        message = f"needs {slots} inputs and {slots - 1} outputs for each weight"
        raise ContradictionError(Code.INVALID_NODE, message)

    def updated(weight: int) -> TensorType:
        shapes = [fact.shape for fact in tensors[weight::count] if fact.shape is not None]
        shape = op.broadcast(*shapes) if len(shapes) == slots else None
        return TensorType(tensors[weight].dtype, shape)

    results: list[Result] = [updated(weight) for weight in range(count)]
    # A moment that is smaller than its weight may stay so, which the spec leaves open.
    moments = enumerate(tensors[2 * count :])
    return results + [
        fact.type if fact.type == results[index % count] else TensorType(fact.dtype, None)
        for index, fact in moments
    ]


@reads_rule(*_OPTIMIZERS)
def optimizer_reads(node: Node, output: int) -> Reads:
    count = max((len(node.inputs) - 2) // _SLOTS[node.op_type], 1)
    return Reads((0, 1, *range(2 + output % count, len(node.inputs), count)))


@shape_rule(
    *(f"com.microsoft::{name}Grad" for name in _SHAPED_LIKE_DY),
    *("com.microsoft::SoftmaxGrad_13", "com.microsoft::LogSoftmaxGrad_13"),
    *("com.microsoft::BiasGeluGrad_dX", "com.microsoft::BiasFastGeluGrad_dX"),
)
def elementwise_gradient(op: Site, dy: Shape) -> Shape:
    return dy


@shape_rule(
    "com.microsoft::SoftmaxCrossEntropyLossGrad",
    "com.microsoft::SoftmaxCrossEntropyLossInternalGrad",
    "com.microsoft::NegativeLogLikelihoodLossInternalGrad",
)
def loss_gradient(op: Site, dy: Fact, log_probabilities: Shape) -> Shape:
    return log_probabilities


@shape_rule("com.microsoft::BatchNormalizationGrad", "com.microsoft::LayerNormalizationGrad")
def normalization_gradient(op: Site, dy: Fact, x: Fact, scale: Fact) -> list[Result]:
    return [x.type, scale.type, scale.type]


@shape_rule("com.microsoft::ConvGrad")
def convolution_gradient(op: Site, dy: Fact, x: Shape, weight: Shape) -> list[Result]:
    return [x, weight, weight[:1]]


@shape_rule("com.microsoft::GatherGrad", dtype=like(2))
def gather_gradient(op: Site, shape: Dims) -> Shape:
    return tuple(map(op.size, shape))
