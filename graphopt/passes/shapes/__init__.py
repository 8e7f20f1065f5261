"""Fewer nodes that reshape, cut, join and measure tensors."""

from graphopt.passes.shapes import (  # noqa: F401
    concats,
    indexing,
    padding,
    reductions,
    reshapes,
    sizes,
    slices,
)
