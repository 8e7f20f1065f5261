"""Work done once to the weights instead of to every result."""

from graphopt.passes.weights import (  # noqa: F401
    input_scaling,
    joined_products,
    normalizations,
    scaling,
    tied,
)
