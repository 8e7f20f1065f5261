"""Removing what needn't be computed, or needn't be computed twice."""

from graphopt.passes.cleanup import (  # noqa: F401
    collectives,
    constants,
    containers,
    control_flow,
    dead_code,
    duplicates,
    inlining,
    no_ops,
)
