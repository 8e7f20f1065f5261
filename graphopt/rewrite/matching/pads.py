"""What a Pad adds around a tensor, in whichever form its opset says it."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphopt.ir import Node
from graphopt.rewrite.rewriter import Rewriter


class Border(NamedTuple):
    pads: list[int]  # The amounts before every axis, and then those after.
    fill: Any

    def is_filled_like(self, other: Border) -> bool:
        """As text, which tells -0.0 from 0.0."""
        return repr(self.fill).removesuffix(".0") == repr(other.fill).removesuffix(".0")


def border_of(pad: Node, edit: Rewriter) -> Border | None:
    """None unless the Pad only adds a known constant, and crops nothing."""
    if pad.attributes.get("mode", "constant") != "constant":
        return None
    rank, given = edit.rank(pad.inputs[0]), edit.setting(pad, "pads")
    if not rank or not given or min(given) < 0:
        return None
    axes = edit.setting(pad, "axes", range(rank))
    fill = edit.setting(pad, "value" if len(pad.inputs) == 1 else "constant_value", (0,))
    if axes is None or not fill:
        return None
    pads = [0] * 2 * rank
    for index, axis in enumerate(axes):
        pads[axis % rank :: rank] = given[index :: len(axes)]
    return Border(pads, fill[0])
