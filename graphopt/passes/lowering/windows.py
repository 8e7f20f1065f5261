"""Convolutions, pools and Resize, in the plain forms that every runtime reads."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.rewrite.building.lowering import END, Builder, lowering, require

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_STATED = {"Resize": ("mode", "coordinate_transformation_mode", "nearest_mode")}


@lowering(*_CONVOLUTIONS, "Resize", "Upsample")
def stated_defaults(node: Node, edit: Builder) -> Value | None:
    """The attributes that the specification lets a node leave out, and some runtimes don't."""
    if node.key in _CONVOLUTIONS:
        implied = {"kernel_shape": _kernel(node, edit)}
    else:
        implied = {name: attribute_of(node, name) for name in _STATED.get(node.key, ("mode",))}
    missing = {k: v for k, v in implied.items() if v is not None and k not in node.attributes}
    return edit.copy(node, node.inputs, **missing).output if missing else None


@lowering("Conv", "MaxPool", "AveragePool")
def stated_padding(node: Node, edit: Builder) -> Value | None:
    """auto_pad -> pads, for an image of a fixed size"""
    mode = attribute_of(node, "auto_pad")
    if not mode.startswith("SAME") or node.outputs[1:]:
        return None
    kernel = _kernel(node, edit)
    if max(_each(node, "dilations", len(kernel))) > 1:
        return None  # ONNX Runtime leaves dilations out of the padding, against the specification.
    totals = [
        (edit.known_size(node.output, axis) - 1) * stride + extent
        - edit.known_size(node.inputs[0], axis)
        for axis, (extent, stride) in enumerate(
            zip(kernel, _each(node, "strides", len(kernel)), strict=True), start=2
        )
    ]  # fmt: skip
    if min(totals) < 0:
        return None  # There ONNX Runtime crops, and the specification doesn't.
    smaller, larger = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
    pads = smaller + larger if mode == "SAME_UPPER" else larger + smaller
    return edit.copy(node, node.inputs, auto_pad=None, ceil_mode=None, pads=pads).output


@lowering("AveragePool")
def padding_before_the_pool(node: Node, edit: Builder) -> Value | None:
    """AveragePool(Pad(x)), times a constant if the padding isn't to count"""
    (x,), pads = node.inputs, node.attributes.get("pads", ())
    if not any(pads) or node.attributes.get("ceil_mode"):
        return None
    count = len(pads) // 2
    padded = edit.Pad(x, pads=[0, 0, *pads[:count], 0, 0, *pads[count:]])
    pooled = edit.copy(node, [padded], pads=None, count_include_pad=None).output
    if node.attributes.get("count_include_pad"):
        return pooled
    factor = np.ones(())
    window = _kernel(node, edit), _each(node, "strides", count), _each(node, "dilations", count)
    for axis, (size, stride, dilation) in enumerate(zip(*window, strict=True)):
        starts = np.arange(edit.known_size(node.output, axis + 2)) * stride - pads[axis]
        places = starts[:, None] + np.arange(size) * dilation
        inside = ((places >= 0) & (places < edit.known_size(x, axis + 2))).sum(axis=1)
        require(inside.all(), "a window holds nothing but padding")
        factor = np.multiply.outer(factor, size / inside)
    return edit.Mul(pooled, edit.like(x, factor[None, None]))


@lowering("ConvTranspose")
def padding_as_slice(node: Node, edit: Builder) -> Value | None:
    """Its padding is cut off the result."""
    pads = node.attributes.get("pads", ())
    if not any(pads) or "output_shape" in node.attributes:
        return None
    count = len(pads) // 2
    whole = edit.copy(node, node.inputs, pads=None).output
    ends = [-after or END for after in pads[count:]]
    return edit.Slice(whole, pads[:count], ends, range(2, 2 + count))


@lowering("Conv")
def strides_as_slice(node: Node, edit: Builder) -> Value | None:
    """A kernel of one element at every place, of whose results some are kept."""
    strides = node.attributes.get("strides", ())
    if max(strides, default=1) == 1 or max(_kernel(node, edit)) > 1:
        return None
    count, whole = len(strides), edit.copy(node, node.inputs, strides=None).output
    return edit.Slice(whole, [0] * count, [END] * count, range(2, 2 + count), strides)


@lowering(*_CONVOLUTIONS, "MaxPool", "AveragePool")
def line_as_image(node: Node, edit: Builder) -> Value | None:
    """A window over one axis -> one over an image with a height of 1"""
    if edit.rank(node.inputs[0]) != 3 or node.outputs[1:]:
        return None
    given, lifted = node.attributes, 2 if node.key in _CONVOLUTIONS else 1
    ones = ("kernel_shape", "strides", "dilations", "output_shape")
    changed = {name: (1, *given[name]) for name in ones if name in given}
    if "output_padding" in given:
        changed["output_padding"] = (0, *given["output_padding"])
    if "pads" in given:
        changed["pads"] = (0, given["pads"][0], 0, given["pads"][1])
    inputs = [edit.unsqueeze(x, [2]) for x in node.inputs[:lifted]] + node.inputs[lifted:]
    return edit.Squeeze(edit.copy(node, inputs, **changed).output, axes=[2])


def _kernel(node: Node, edit: Builder) -> list[int]:
    if "kernel_shape" in node.attributes:
        return list(node.attributes["kernel_shape"])
    weight = node.inputs[1]
    return [edit.known_size(weight, axis) for axis in range(2, edit.known_rank(weight))]


def _each(node: Node, name: str, count: int) -> tuple[int, ...]:
    return tuple(node.attributes.get(name) or (1,) * count)
