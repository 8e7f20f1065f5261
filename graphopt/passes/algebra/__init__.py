"""Elementwise arithmetic and logic in fewer steps."""

from graphopt.passes.algebra import (  # noqa: F401
    arithmetic,
    broadcasts,
    casts,
    clamps,
    integers,
    logic,
    matrices,
    neutral_elements,
)
