"""The part of each axis that a Slice or a Gather takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from graphopt.ir import Node, Value
from graphopt.rewrite.rewriter import Rewriter
from graphopt.symbolic import INT64_MAX, INT64_MIN, Dim, less, less_equal

ENDLESS = 2**62
"""No axis is this long, so a bound beyond it means the axis's end."""

_INT32_MAX = 2**31 - 1
STEPS_OPSET = 10


class Cut(NamedTuple):
    """A Slice's bounds on one axis, as written."""

    start: Dim
    end: Dim
    step: int = 1

    @property
    def is_constant(self) -> bool:
        return isinstance(self.start, int) and isinstance(self.end, int)

    def indices(self, dim: Dim) -> range | None:
        """The positions taken, where all is static."""
        start, end, step = self
        if not (isinstance(start, int) and isinstance(end, int) and isinstance(dim, int)):
            return None
        if step < 0 and end >= _INT32_MAX:
            return None  # ONNX Runtime runs to the front here, and the spec takes nothing.
        return range(dim)[max(start, -dim) : end : step]

    def span(self, dim: Dim) -> tuple[Dim, Dim] | None:
        """The first position taken and the one after the last, where they form one run."""
        start, end = _position(self.start, dim), _position(self.end, dim)
        if self.step != 1 or start is None or end is None or not less_equal(start, end):
            return None
        return start, end


def _position(bound: Dim, dim: Dim) -> Dim | None:
    if isinstance(bound, int) and abs(bound) >= ENDLESS:
        return dim if bound > 0 else 0
    if less(bound, 0):
        bound += dim
        if less_equal(bound, 0):
            return 0
    if not less_equal(0, bound):
        return None
    return bound if less_equal(bound, dim) else dim if less_equal(dim, bound) else None


def cuts_of(node: Node, edit: Rewriter) -> dict[int, Cut] | None:
    """A Slice's bounds by axis, in the node's order."""
    if len(node.inputs) == 1:
        starts, ends = node.attributes.get("starts"), node.attributes.get("ends")
    else:
        starts, ends = edit.dims(node.inputs[1]), edit.dims(node.inputs[2])
    rank = edit.rank(node.inputs[0])
    if starts is None or ends is None or not rank:
        return None
    axes = edit.setting(node, "axes", range(len(starts)))
    steps = edit.setting(node, "steps", (1,) * len(starts))
    if axes is None or steps is None:
        return None
    cuts = {a % rank: Cut(*rest) for a, *rest in zip(axes, starts, ends, steps, strict=False)}
    return cuts if len(cuts) == len(starts) else None


def window_of(node: Node, edit: Rewriter) -> tuple[int, Dim, Dim] | None:
    """(axis, start, end) of a Slice or a Gather that takes one run of one axis, and keeps it."""
    shape = edit.shape(node.inputs[0])
    if not shape:
        return None
    if node.key == "Gather":
        axis = node.attributes.get("axis", 0) % len(shape)
        taken = edit.ints(node.inputs[1]) if edit.rank(node.inputs[1]) == 1 else None
        if not taken or taken != tuple(range(taken[0], taken[0] + len(taken))):
            return None
        if taken[0] < 0 <= taken[-1]:
            return None
        start = taken[0] + (shape[axis] if taken[0] < 0 else 0)
        return axis, start, start + len(taken)
    cuts = cuts_of(node, edit)
    if cuts is None or len(cuts) != 1:
        return None
    ((axis, cut),) = cuts.items()
    span = cut.span(shape[axis])
    return None if span is None else (axis, *span)


def cut_of(indices: range) -> Cut:
    if not indices:
        return Cut(0, 0)
    step = indices.step if len(indices) > 1 else 1
    end = indices[-1] + (1 if step > 0 else -1)
    return Cut(indices[0], end if end >= 0 else INT64_MIN, step)


def sliced(x: Value, cuts: Mapping[int, Cut], edit: Rewriter) -> Value:
    """Slice(x), for constant bounds."""
    starts, ends, steps = (
        [max(INT64_MIN, min(entry, INT64_MAX)) for entry in column]
        for column in zip(*cuts.values(), strict=True)
    )
    plain = set(steps) == {1}
    return edit.add(
        "Slice", x, starts=starts, ends=ends, axes=list(cuts), steps=None if plain else steps
    )
