"""ONNX Runtime's own operators, so that a model optimized for that runtime can leave it."""

from __future__ import annotations

from functools import reduce

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.passes.lowering.products import gemm, scaled, swapped
from graphopt.rewrite.building.lowering import END, Builder, lowering, require, require_only

MS = "com.microsoft::"

# The attributes that a fused activation's parameters stand for.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


@lowering(MS + "Gelu", MS + "BiasGelu", MS + "FastGelu")
def gelu_with_bias(node: Node, edit: Builder) -> Value:
    """Gelu(x + bias)"""
    approximate = "tanh" if node.op_type == "FastGelu" else None
    return edit.Gelu(_sum(edit, node.inputs[0], node.optional(1)), approximate=approximate)


@lowering(MS + "QuickGelu")
def quick_gelu(node: Node, edit: Builder) -> Value:
    """Swish(x, alpha)"""
    return edit.Swish(node.inputs[0], alpha=node.attributes.get("alpha", 1.702))


@lowering(MS + "FusedConv")
def fused_conv(node: Node, edit: Builder) -> Value:
    """activation(Conv(x, w, b) + z)"""
    own = {k: v for k, v in node.attributes.items() if not k.startswith("activation")}
    y = _sum(edit, edit.Conv(*node.inputs[:3], **own), node.optional(3))
    names = _ACTIVATIONS.get(node.attributes.get("activation", ""), ())
    parameters = zip(names, node.attributes.get("activation_params", ()), strict=False)
    return _activated(y, node, dict(parameters), edit)


@lowering(MS + "FusedGemm")
def fused_gemm(node: Node, edit: Builder) -> Value:
    """activation(Gemm(a, b, c))"""
    given = node.attributes
    parameters = {name: given.get(f"activation_{name}") for name in ("alpha", "beta", "gamma")}
    return _activated(gemm(node, edit), node, parameters, edit)


def _activated(x: Value, node: Node, parameters: dict[str, float | None], edit: Builder) -> Value:
    if not (name := node.attributes.get("activation")):
        return x
    require(name in _ACTIVATIONS, f"its activation is {name}")
    return edit.add(name, x, **{key: parameters.get(key) for key in _ACTIVATIONS[name]})


@lowering(MS + "FusedMatMul", MS + "TransposeMatMul")
def fused_mat_mul(node: Node, edit: Builder) -> Value:
    """alpha * MatMul(a, b), each perhaps transposed"""
    require_only(node, "alpha transA transB transBatchA transBatchB", 2)
    operands = []
    for x, side in zip(node.inputs, "AB", strict=True):
        if node.attributes.get(f"transBatch{side}"):
            last = edit.known_rank(x) - 1
            x = edit.transpose(x, [*range(1, last), 0, last])
        operands.append(swapped(x, edit) if node.attributes.get(f"trans{side}") else x)
    return scaled(edit.MatMul(*operands), node.attributes.get("alpha", 1), edit)


@lowering(MS + "MatMulIntegerToFloat", MS + "DynamicQuantizeMatMul")
def quantized_mat_mul(node: Node, edit: Builder) -> Value:
    """Cast(MatMulInteger(a, b)) * (a_scale * b_scale) + bias"""
    if node.op_type == "MatMulIntegerToFloat":
        a, b, a_scale, b_scale, a_zero, b_zero, bias = map(node.optional, range(7))
    else:
        x, b, b_scale, b_zero, bias = map(node.optional, range(5))
        a, a_scale, a_zero = edit.add_node("DynamicQuantizeLinear", [x], 3).outputs
    product = edit.cast(edit.MatMulInteger(a, b, a_zero, b_zero), edit.known_dtype(node.output))
    return _sum(edit, edit.Mul(product, edit.Mul(a_scale, b_scale)), bias)


@lowering(MS + "SkipLayerNormalization", MS + "SkipSimplifiedLayerNormalization")
def skip_normalization(node: Node, edit: Builder) -> list[Value | None]:
    """The normalization of x + skip + bias, and that sum."""
    is_simplified = "Simplified" in node.op_type
    total = _sum(edit, *node.inputs[:2], node.optional(3 if is_simplified else 4))
    epsilon = node.attributes.get("epsilon", 1e-12)
    if is_simplified:
        y = edit.RMSNormalization(total, node.inputs[2], epsilon=epsilon)
    else:
        y = edit.LayerNormalization(total, node.inputs[2], node.optional(3), epsilon=epsilon)
    return [y, None, None, total]


@lowering(MS + "EmbedLayerNormalization")
def embed_normalization(node: Node, edit: Builder) -> list[Value]:
    """The normalized sum of three embeddings, the length of each row of the mask, and that sum."""
    ids = node.inputs[0]
    segment_ids, words, places, segments, scale, bias, mask, positions = map(
        node.optional, range(1, 9)
    )
    total = _sum(
        edit,
        edit.Gather(words, ids),
        edit.Gather(places, positions or edit.positions(ids, 1)),
        edit.Gather(segments, segment_ids) if segment_ids else None,
    )
    y = edit.LayerNormalization(total, scale, bias, epsilon=node.attributes.get("epsilon", 1e-12))
    ones = edit.cast(edit.Equal(mask, 1), DType.INT32) if mask else edit.Mul(ids, 0)
    return [y, edit.ReduceSum(ones, axes=[1], keepdims=0), total]


@lowering(*(MS + name for name in ("GatherND", "Trilu", "GridSample", "Range")))
@lowering(MS + "QuantizeLinear", MS + "DequantizeLinear")
def standard_twin(node: Node, edit: Builder) -> Value:
    """These joined the standard as they were."""
    settings = dict(node.attributes)
    if "mode" in settings and edit.opset >= 20:
        settings["mode"] = settings["mode"].removeprefix("bi")
    return edit.add(node.op_type, *node.inputs, **settings)


def _sum(edit: Builder, *terms: Value | None) -> Value:
    return reduce(edit.Add, filter(None, terms))


# Operators that ONNX withdrew, and that the runtime still has


@lowering("ImageScaler", "Affine", "Scale")
def affine(node: Node, edit: Builder) -> Value:
    """x * scale + bias"""
    (x,), given = node.inputs, node.attributes
    y = edit.Mul(x, given.get("alpha", given.get("scale", 1.0)))
    if bias := given.get("bias"):
        return edit.Add(y, edit.like(x, np.reshape(bias, (-1, 1, 1))))
    return edit.Add(y, given["beta"]) if "beta" in given else y


@lowering("ScaledTanh", "ParametricSoftplus")
def scaled_activation(node: Node, edit: Builder) -> Value:
    """alpha * f(beta * x)"""
    x = edit.Mul(node.inputs[0], node.attributes.get("beta", 1.0))
    y = edit.Tanh(x) if node.key == "ScaledTanh" else edit.Softplus(x)
    return edit.Mul(y, node.attributes.get("alpha", 1.0))


@lowering("Crop")
def crop(node: Node, edit: Builder) -> Value:
    """A Slice of the image, inside its border or of the size `scale`."""
    left, top, right, bottom = node.attributes["border"]
    size = node.attributes.get("scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or END, -right or END]
    return edit.Slice(node.inputs[0], [top, left], ends, [2, 3])


@lowering("DynamicSlice")
def dynamic_slice(node: Node, edit: Builder) -> Value:
    """What Slice became in opset 10."""
    return edit.Slice(*node.inputs)
