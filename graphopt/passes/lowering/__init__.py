"""Operators in terms of others, for an opset or a target that lacks them.

These are no passes: `prepare.opset.fitting` offers them only the nodes that must go.
"""

from graphopt.passes.lowering import (  # noqa: F401
    activations,
    attention,
    branches,
    control_flow,
    element_types,
    elementwise,
    floats_only,
    function_bodies,
    indexing,
    lookalikes,
    microsoft,
    microsoft_attention,
    normalizations,
    products,
    quantization,
    ranks,
    recurrences,
    reductions,
    reshaping,
    resizing,
    sampling,
    spectral,
    windows,
)
