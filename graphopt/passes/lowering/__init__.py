"""Operators in terms of others, for an opset or a target that lacks them.

These are no passes: `prepare.opset.fitting` offers them only the nodes that must go.
"""

from graphopt.passes.lowering import activations, normalizations  # noqa: F401
