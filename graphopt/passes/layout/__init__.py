"""Moving Transposes and Reshapes through a graph, so that they cancel."""

from graphopt.passes.layout import (  # noqa: F401
    hoisting,
    merged_batches,
    regrouping,
    transposes,
)
