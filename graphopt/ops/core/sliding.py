"""The geometry of a window that slides over the spatial axes of a tensor."""

from __future__ import annotations

from typing import NamedTuple

from graphopt.ir import Shape
from graphopt.ops.core.operands import choice, integers
from graphopt.ops.core.site import Site
from graphopt.symbolic import Dim, at_most, ceil_div


class Window(NamedTuple):
    """The window along one axis."""

    extent: Dim  # From its first element to its last, the gaps of a dilation included.
    stride: int
    dilation: int
    before: int
    after: int
    keeps_size: bool  # Padded by `auto_pad` so that only the stride changes the size.

    def slack(self, size: Dim) -> Dim:
        """How far the window can move over the padded input."""
        return size + (self.before + self.after - self.extent)

    def reach(self, steps: Dim) -> Dim:
        """The size, without padding, that this many positions of the window cover."""
        return steps * self.stride + (self.extent - self.stride - self.before - self.after)


def windows_of(op: Site, kernel: Shape) -> list[Window]:
    rank = len(kernel)
    mode = choice(op, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    strides, dilations = integers(op, "strides", rank, 1), integers(op, "dilations", rank, 1)
    pads = integers(op, "pads", 2 * rank, 0) if mode == "NOTSET" else (0,) * (2 * rank)
    same = mode.startswith("SAME")
    return [
        Window((size - 1) * dilation + 1, stride, dilation, pads[axis], pads[rank + axis], same)
        for axis, (size, stride, dilation) in enumerate(
            zip(kernel, strides, dilations, strict=True)
        )
    ]


def positions(op: Site, size: Dim, window: Window) -> Dim:
    """The number of places for a window that must fit the padded input at least once."""
    if window.keeps_size:
        op.require(at_most(1, size), "a spatial dim is {}, so the kernel doesn't fit", size)
        return ceil_div(size, window.stride)
    padded = size + (window.before + window.after)
    message = "the kernel spans {}, but the padded input only {}"
    op.require(at_most(window.extent, padded), message, window.extent, padded)
    return window.slack(size) // window.stride + 1


def channels_first(shape: Shape) -> Shape:
    return (*shape[:1], *shape[1:][-1:], *shape[1:-1])


def channels_last(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])
