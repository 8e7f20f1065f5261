"""The operators that only move elements, as changes to a view. Each file's own facts say how."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir import Node, Shape
from graphopt.ops import Fact, Reshaping, is_a
from graphopt.placement.selections import Selection
from graphopt.placement.views import View
from graphopt.symbolic import Dim, symbols_of

_UNCHANGED = ("Identity", "com.microsoft::MegatronF")


def plain_shape(fact: Fact) -> Shape | None:
    """The shape, if it is in terms of input dims. Other symbols mean nothing in another file."""
    return None if any(s.opaque for s in symbols_of(fact.shape or ())) else fact.shape


def plain_elements(fact: Fact) -> list[Dim] | None:
    """The same for a small value."""
    if fact.constant is not None and fact.constant.size <= 1 << 16:
        return list(fact.constant.numpy().reshape(-1).tolist())
    if fact.symbolic is None or any(symbol.opaque for symbol in fact.symbols):
        return None
    return list(fact.symbolic.flat)


def moved(
    node: Node, view: View, inputs: Sequence[Fact], outputs: Sequence[Fact]
) -> list[View] | None:
    """The node's outputs as views, given that of its first input."""
    retyped = node.key in ("Cast", "CastLike") and outputs[0].dtype is view.root.dtype
    if node.key in _UNCHANGED or (retyped and view.root.dtype):
        return [view]
    rule = _RULES.get(node.key, _reshape if is_a(node, Reshaping) else None)
    if rule is None or not view.is_ranked or plain_shape(inputs[0]) != view.shape:
        return None
    shapes = [shape for fact in outputs if (shape := plain_shape(fact)) is not None]
    found = rule(node, view, inputs, shapes) if len(shapes) == len(outputs) else []
    views = [view for view in found if view is not None]
    return views if views and [view.shape for view in views] == shapes else None


_Views = list[View | None]


def _reshape(node: Node, view: View, inputs: Sequence[Fact], shapes: list[Shape]) -> _Views:
    return [view.reshaped(shapes[0])]


def _expand(node: Node, view: View, inputs: Sequence[Fact], shapes: list[Shape]) -> _Views:
    return [view.expanded(shapes[0])]


def _transpose(node: Node, view: View, inputs: Sequence[Fact], shapes: list[Shape]) -> _Views:
    return [view.transposed(node.attributes.get("perm") or range(len(view.axes))[::-1])]


def _split(node: Node, view: View, inputs: Sequence[Fact], shapes: list[Shape]) -> _Views:
    axis = node.attributes.get("axis", 0) % len(view.axes)
    lengths = [shape[axis] for shape in shapes]
    starts = itertools.accumulate(lengths, initial=0)
    return [view.selected(axis, Selection.run(*run)) for run in zip(starts, lengths, strict=False)]


def _slice(node: Node, view: View, inputs: Sequence[Fact], shapes: list[Shape]) -> _Views:
    def given(index: int, name: str, default: Sequence[Dim]) -> Sequence[Dim] | None:
        if node.optional(index) is not None:
            return plain_elements(inputs[index])
        return list(node.attributes.get(name, default))

    if (starts := given(1, "starts", ())) is None:
        return []
    axes, strides = given(3, "axes", range(len(starts))), given(4, "steps", [1] * len(starts))
    if axes is None or strides is None:
        return []
    box = [Selection.run(0, size) for size in view.shape]
    for start, axis, stride in zip(starts, axes, strides, strict=True):
        if not isinstance(axis, int) or not isinstance(stride, int) or stride < 1:
            return []
        size, length = view.shape[axis], shapes[0][axis]
        if length != size or stride > 1:
            # A start that is clamped, or that may be negative, leaves the axis and is refused.
            first = start + size if isinstance(start, int) and start < 0 else start
            box[axis] = Selection.run(first, length, stride)
    return [view.boxed(box)]


def _gather(node: Node, view: View, inputs: Sequence[Fact], shapes: list[Shape]) -> _Views:
    axis, indices = node.attributes.get("axis", 0) % len(view.axes), plain_elements(inputs[1])
    size = view.shape[axis]
    if not indices or not isinstance(size, int) or inputs[1].constant is None:
        return []
    listed = np.array(indices)
    part = view.selected(axis, Selection.of(np.where(listed < 0, listed + size, listed)))
    return [part and part.reshaped(shapes[0])]


_RULES: dict[str, Callable[[Node, View, Sequence[Fact], list[Shape]], _Views]] = {
    "Expand": _expand,
    "Gather": _gather,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
