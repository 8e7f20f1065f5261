"""Scaling and shifting by constants, done once to the weights instead of to every result."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.analyses import SENSITIVITIES
from graphopt.analyses.linearity import stretches
from graphopt.ir import Array, Node, Tensor, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.building.folding import NODE_BYTES
from graphopt.rewrite.matching.affine import (
    AFFINE,
    Affine,
    as_affine,
    is_own,
    is_power_of_two,
    operand_of,
    parameter,
    rounded,
    scaled,
    statistics,
    stored,
    would_cancel,
)
from graphopt.rewrite.matching.formulas import private

rewrite = RulePass(
    "fold-into-weights",
    "Absorb BatchNormalization and arithmetic with constants into weights and biases.",
    preserves=SENSITIVITIES,
)

_LARGE_OFFSET = "a large offset must be applied before anything is rounded"


class _Layer(NamedTuple):
    """A Conv, ConvTranspose, Gemm or MatMul with a stored weight; a MatMul with its bias Add."""

    node: Node
    weight: Tensor
    adder: Node | None
    bias: Value | None
    axis: int  # Of the output's channels, counted from the end.
    channels: int


@rewrite(*AFFINE)
def fold_into_layer(node: Node, edit: Rewriter) -> Value | None:
    """Conv(x, w, b) * s + t -> Conv(x, w * s, b * s + t); also ConvTranspose, Gemm and MatMul"""
    layer = _layer(operand_of(node), edit)
    if layer is None or (step := as_affine(node, edit)) is None:
        return None
    if not step.is_along(layer.axis, layer.channels):
        return None
    if layer.node.key == "MatMul" and layer.adder is None and step.shifts and not step.scales:
        return None  # This is its bias.
    return _apply(layer, step, edit)


@rewrite("Mul", "Div")
def fold_factor_through_moves(node: Node, edit: Rewriter) -> Value | None:
    """Transpose(Reshape(MatMul(x, w))) * s -> Transpose(Reshape(MatMul(x, w * s)))

    It also looks through a rotary embedding.
    """
    return _scale_source(operand_of(node), node, edit)


@rewrite("MatMul")
def fold_factor_of_other_operand(node: Node, edit: Rewriter) -> Value | None:
    """MatMul(MatMul(x, w), k * s) -> MatMul(MatMul(x, w * s), k), as for keys from a cache"""
    scaler = private(node.inputs[1], "Mul", "Div")
    step = as_affine(scaler, edit) if scaler else None
    if scaler is None or step is None or abs(step.scale[0]) > 1:
        return None
    scaled = _scale_source(node.inputs[0], scaler, edit)
    return scaled and edit.copy(node, [scaled, step.operand]).output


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
        return edit.decline(_LARGE_OFFSET)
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
        return edit.decline(_LARGE_OFFSET)
    changed = {1: gain * step.scale} if step.scales else {}
    changed[3] = (mean - step.shift) / step.scale
    return _with_parameters(node, step.operand, changed, inner, edit)


def _layer(output: Value, edit: Rewriter) -> _Layer | None:
    """The layer that gives this value, if only one node reads it."""
    adder, bias = output.produced_by("Add"), None
    if adder is not None:
        product = operand_of(adder)
        bias = adder.inputs[product is adder.inputs[0]]
        node = product.produced_by("MatMul") if product.sole_user else None
    elif node := output.produced_by("Conv", "ConvTranspose", "Gemm", "MatMul"):
        bias = node.optional(2)
    if node is None or output.sole_user is None or edit.rank(node.output) is None:
        return None
    weight = stored(node.inputs[1], edit)
    if weight is None or len(weight.shape) < 2:
        return None
    shape = weight.shape
    match node.key:
        case "Conv":
            axis, channels = 1 - len(shape), shape[0]
        case "ConvTranspose":
            axis, channels = 1 - len(shape), shape[1] * node.attributes.get("group", 1)
        case _:
            axis, channels = -1, shape[0 if node.attributes.get("transB") else -1]
    return _Layer(node, weight, adder, bias, axis, channels)


def _apply(layer: _Layer, step: Affine, edit: Rewriter) -> Value | None:
    """The layer again, with the step in its weight and bias."""
    node = layer.node
    x, w = node.inputs[:2]
    owns_weight = is_own(w, layer.weight)
    old = np.zeros(1) if layer.bias is None else parameter(layer.bias, edit)
    if old is None or old.shape[-1:] not in ((), (1,), (layer.channels,)):
        return None
    if step.shifts or not is_power_of_two(step.scale):
        if would_cancel(old * np.maximum(np.abs(step.scale), 1), layer.weight.dtype):
            return edit.decline(_LARGE_OFFSET)
        edit.changes(Inexact.ROUNDING)
    bias: Value | Array | None = layer.bias
    changes_bias = step.shifts or bool(old.any())
    if changes_bias:
        data = old * node.attributes.get("beta", 1.0) * step.scale + step.shift
        if node.key.startswith("Conv"):
            data = np.broadcast_to(data, layer.channels)
        # Beside a weight of the layer's own, one more vector is nothing.
        is_free = (owns_weight and data.size <= layer.channels) or _pays_for(
            data.size * layer.weight.dtype.bits // 8, [layer.bias, *edit.root.inputs]
        )
        bias = rounded(data, layer.weight.dtype)
        if bias is None or not is_free:
            return None
    if step.scales:
        weight = _scaled_weight(layer, step.scale) if owns_weight else None
        if weight is None:
            return None
        w = edit.constant(weight, _derived_name(w))
    if isinstance(bias, np.ndarray):
        bias = edit.constant(bias, _derived_name(layer.bias))
    if node.key == "MatMul":
        product = edit.copy(node, [x, w]).output if step.scales else node.output
        return product if bias is None else edit.add("Add", product, bias)
    spent = {"beta": None} if changes_bias and node.key == "Gemm" else {}
    return edit.copy(node, [x, w] if bias is None else [x, w, bias], **spent).output


def _scaled_weight(layer: _Layer, factors: Array) -> Tensor | None:
    node, weight = layer.node, layer.weight
    if node.key == "ConvTranspose" and len(factors) > 1:
        # The weight is [inputs, outputs of a group, ...], and each group has a run of the inputs.
        by_group = factors.reshape(-1, weight.shape[1])
        return scaled(weight, by_group.repeat(weight.shape[0] // len(by_group), 0).ravel(), 1)
    is_by_row = node.key.startswith("Conv") or node.attributes.get("transB")
    return scaled(weight, factors, 0 if is_by_row else -1)


def _scale_source(value: Value, scaler: Node, edit: Rewriter) -> Value | None:
    """`value` times the one factor of `scaler`, by scaling the layer that it comes from."""
    if edit.scalar(scaler.inputs[operand_of(scaler) is scaler.inputs[0]]) is None:
        return None
    for stretch in stretches(value, edit):
        split = stretch.source.produced_by("Split")
        if layer := _layer(split.inputs[0] if split else stretch.source, edit):
            break
    else:
        return None
    if (step := as_affine(scaler, edit)) is None:
        return None
    if abs(step.scale[0]) > 1 and not stretch.only_moves:
        return None  # An operand could overflow where the result doesn't.
    if split is None:
        result = _apply(layer, step, edit)
    else:
        result = _scale_part(layer, step, stretch.source, edit)
    if result is None:
        return None
    scaled = {stretch.source: result}
    for node in stretch.nodes:
        twin = edit.copy(node, [scaled.get(operand, operand) for operand in node.inputs])
        scaled.update(zip(node.outputs, twin.outputs, strict=True))
    return scaled[value]


def _scale_part(layer: _Layer, step: Affine, part: Value, edit: Rewriter) -> Value | None:
    """One output of a Split of the layer's channels, scaled, while the others stay as they are."""
    split, channels = part.producer, _channels_of(part, layer, edit)
    assert split is not None
    if channels is None:
        return None
    edit.anchor = split  # Its other outputs may be read before the root.
    whole = _apply(layer, step._replace(scale=np.where(channels, step.scale, 1.0)), edit)
    if whole is None:
        return None
    twin = edit.copy(split, [whole, *split.inputs[1:]])
    for old, new in zip(split.outputs, twin.outputs, strict=True):
        if old is not part:
            edit.replace(old, new)
    edit.anchor = edit.root
    return twin.outputs[part.index]


def _channels_of(part: Value, layer: _Layer, edit: Rewriter) -> Array | None:
    """A mask of the layer's channels that a Split hands to this output."""
    split, rank = part.producer, edit.rank(part)
    assert split is not None
    if not rank or split.attributes.get("axis", 0) % rank != layer.axis % rank:
        return None
    shapes = [edit.shape(output) for output in split.outputs]
    sizes = [size for shape in shapes if shape and isinstance(size := shape[layer.axis], int)]
    if len(sizes) != len(shapes):
        return None
    return np.repeat(np.arange(len(sizes)) == part.index, sizes)


def _with_parameters(
    norm: Node, x: Value, changed: dict[int, Array], step: Node, edit: Rewriter
) -> Value | None:
    """The normalization of `x` with other data at these inputs, now that `step` goes."""
    dtypes = {i: edit.dtype(norm.optional(i) or norm.inputs[1]) for i in changed}
    added = sum(changed[i].size * dtypes[i].bits // 8 for i in changed)
    if not _pays_for(added, [*map(norm.optional, changed), *step.inputs]):
        return None
    inputs = dict(enumerate([x, *norm.inputs[1:]]))
    for index, exact in changed.items():
        data = rounded(exact, dtypes[index])
        if data is None:
            return None
        inputs[index] = edit.constant(data, _derived_name(norm.optional(index)))
    return edit.copy(norm, inputs.values()).output


def _pays_for(added: int, given_up: list[Value | None]) -> bool:
    """Whether a node and the constants that go with these reads take as many bytes."""
    freed = (v.constant.nbytes for v in given_up if v and v.constant and len(v.uses) == 1)
    return added <= NODE_BYTES + sum(freed)


def _derived_name(original: Value | None) -> str:
    return f"{original.name}_folded" if original is not None and original.name else ""
