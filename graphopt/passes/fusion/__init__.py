"""Patterns that an exporter spelled out, as the one operator that they are."""

from graphopt.passes.fusion import (  # noqa: F401
    activations,
    attention,
    grouped_heads,
    normalizations,
    rotary,
    runtime_attention,
    softmax,
)
