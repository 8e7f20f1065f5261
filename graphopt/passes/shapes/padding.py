"""Pad nodes that a convolution or a pool can do as part of its own padding."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphopt.ir import Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Assumption, Inexact, Rewriter
from graphopt.rewrite.matching.pads import border_of
from graphopt.symbolic import less

rewrite = RulePass("fold-padding", "Absorb Pad into the convolution or pool that follows it.")


class _Padding(NamedTuple):
    source: Value
    fill: float
    total: list[int]  # The Pad's and the window's own, as the `pads` attribute has them.


@rewrite("Conv")
def pad_in_convolution(node: Node, edit: Rewriter) -> Value | None:
    """Conv(Pad(x, zeros)) -> Conv<pads>(x)"""
    padding = _padding(node, edit)
    return _absorb(node, padding, edit) if padding and padding.fill == 0 else None


@rewrite("AveragePool", changes=Inexact.ROUNDING)
def pad_in_average_pool(node: Node, edit: Rewriter) -> Value | None:
    """AveragePool(Pad(x, zeros)) -> AveragePool<pads, count_include_pad=1>(x)"""
    padding = _padding(node, edit)
    if padding is None or padding.fill != 0 or not _suits_pool(node, padding, edit):
        return None
    if any(node.attributes.get("pads", ())) and not node.attributes.get("count_include_pad"):
        return None
    return _absorb(node, padding, edit, count_include_pad=1)


@rewrite("MaxPool")
def pad_in_max_pool(node: Node, edit: Rewriter) -> Value | None:
    """MaxPool(Pad(x, -inf)) -> MaxPool<pads>(x), and with zeros after a Relu"""
    padding = _padding(node, edit)
    if padding is None or len(node.outputs) > 1 or not _suits_pool(node, padding, edit):
        return None
    least = 0 if padding.source.produced_by("Relu") else -math.inf
    if padding.fill > least:
        return None
    if edit.dtype(node.output).is_float:
        # Whether ONNX Runtime passes a NaN on depends on its place in the window.
        edit.assumes(Assumption.FINITE)
    return _absorb(node, padding, edit)


def _padding(node: Node, edit: Rewriter) -> _Padding | None:
    """The Pad before a window, if it only adds a constant around the spatial axes."""
    pad = node.inputs[0].produced_by("Pad")
    if pad is None or node.attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    source, border = pad.inputs[0], border_of(pad, edit)
    if border is None or source.produced_by("DequantizeLinear"):
        return None
    rank = len(border.pads) // 2
    if edit.rank(node.output) != rank:
        return None
    before, after = border.pads[:rank], border.pads[rank:]
    stated = node.attributes.get("pads", ())
    own = stated if any(stated) else [0] * (2 * rank - 4)
    if any(before[:2] + after[:2]) or (any(own) and node.attributes.get("auto_pad") == "VALID"):
        return None
    total = [a + b for a, b in zip(own, before[2:] + after[2:], strict=True)]
    return _Padding(source, border.fill, total)


def _suits_pool(node: Node, padding: _Padding, edit: Rewriter) -> bool:
    """Each window must reach the data, and ONNX Runtime pools no empty image."""
    attributes = node.attributes
    if attributes.get("ceil_mode") or any(step != 1 for step in attributes.get("dilations", ())):
        return False
    if any(a >= b for a, b in zip(padding.total, attributes["kernel_shape"] * 2, strict=True)):
        return False
    return all(less(0, size) for size in (edit.shape(padding.source) or ())[2:])


def _absorb(node: Node, padding: _Padding, edit: Rewriter, **changed: int) -> Value:
    inputs = [padding.source, *node.inputs[1:]]
    return edit.copy(node, inputs, pads=padding.total, auto_pad=None, **changed).output
