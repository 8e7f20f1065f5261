"""Scaling and shifting by constants, done once to the weights instead of to every result."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.analyses import SENSITIVITIES
from graphopt.analyses.linearity import stretches
from graphopt.ir import Array, Node, Tensor, Value
from graphopt.ops import Reshaping, is_a
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.building.reshapes import permutation
from graphopt.rewrite.matching.affine import (
    AFFINE,
    LARGE_OFFSET,
    Affine,
    as_affine,
    derived_name,
    is_own,
    is_power_of_two,
    operand_of,
    parameter,
    pays_for,
    rounded,
    scaled,
    stored,
    would_cancel,
)
from graphopt.rewrite.matching.formulas import private
from graphopt.symbolic import product

rewrite = RulePass(
    "fold-into-weights",
    "Absorb BatchNormalization and arithmetic with constants into weights and biases.",
    preserves=SENSITIVITIES,
)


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


@rewrite(*AFFINE)
def fold_through_view(node: Node, edit: Rewriter) -> Value | None:
    """Squeeze(Conv(x, w)) + b -> Squeeze(Conv(x, w, b)); also behind a Reshape or a Transpose"""
    operand = operand_of(node)
    view = operand.producer if operand.sole_user else None
    if view is None or view.protected or not (view.key == "Transpose" or is_a(view, Reshaping)):
        return None
    layer = _layer(view.inputs[0], edit)
    if layer is None or (layer.node.key == "MatMul" and layer.adder is None):
        return None
    step, axis = as_affine(node, edit), _axis_behind(view, layer.axis, edit)
    if step is None or axis is None or not step.is_along(axis, layer.channels):
        return None
    result = _apply(layer, step, edit)
    return result and edit.copy(view, [result, *view.inputs[1:]]).output


def _axis_behind(view: Node, axis: int, edit: Rewriter) -> int | None:
    """Where an axis ends up, if it stays whole. Both are counted from the end."""
    before, after = edit.shape(view.inputs[0]) or (), edit.shape(view.output) or ()
    if view.key == "Transpose":
        perm = permutation(view, edit)
        return None if perm is None else perm.index(axis + len(perm)) - len(perm)
    size, block = before[axis], product(before[axis:][1:])
    places = range(-len(after), 0)
    return next((a for a in places if after[a] == size and product(after[a:][1:]) == block), None)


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
            return edit.decline(LARGE_OFFSET)
        edit.changes(Inexact.ROUNDING)
    bias: Value | Array | None = layer.bias
    changes_bias = step.shifts or bool(old.any())
    if changes_bias:
        data = old * node.attributes.get("beta", 1.0) * step.scale + step.shift
        if node.key.startswith("Conv"):
            data = np.broadcast_to(data, layer.channels)
        # Beside a weight of the layer's own, one more vector is nothing.
        is_free = (owns_weight and data.size <= layer.channels) or pays_for(
            data.size * layer.weight.dtype.bits // 8, [layer.bias, *edit.root.inputs]
        )
        bias = rounded(data, layer.weight.dtype)
        if bias is None or not is_free:
            return None
    if step.scales:
        weight = _scaled_weight(layer, step.scale) if owns_weight else None
        if weight is None:
            return None
        w = edit.constant(weight, derived_name(w))
    if isinstance(bias, np.ndarray):
        bias = edit.constant(bias, derived_name(layer.bias))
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
