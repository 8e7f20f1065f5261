"""The operators that ONNX Runtime adds to the standard, a module a family."""

from graphopt.ops.microsoft import (  # noqa: F401
    activations,
    attention,
    blocked,
    forerunners,
    gating,
    generation,
    training,
)
