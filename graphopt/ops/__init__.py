"""All that is known of each operator. Importing a family's module enters it in the table."""

from graphopt.ops import (  # noqa: F401
    activations,
    casting,
    classical,
    convolution,
    elementwise,
    indexing,
    layout,
    normalization,
    pooling,
    products,
    quantization,
    randomness,
    recurrent,
    reductions,
    reshaping,
    resizing,
    selection,
    size_arithmetic,
    slicing,
    sources,
    spectral,
)
from graphopt.ops.costs import multiply_adds
from graphopt.ops.effects import effect_of, is_pure, is_removable, protect_state
from graphopt.ops.evaluation import infer_node, run_kernel
from graphopt.ops.fact import Cause, Fact, Need
from graphopt.ops.families import (
    Binary,
    Commutative,
    Elementwise,
    Family,
    Reduction,
    Reshaping,
    Unary,
)
from graphopt.ops.rules import Dims, Ints
from graphopt.ops.site import ContradictionError, Site
from graphopt.ops.table import (
    OPERATORS,
    Effect,
    Operator,
    cost_rule,
    is_a,
    kernel,
    like,
    narrow,
    operator_of,
    shape_rule,
    symbolic_kernel,
)

__all__ = [
    "OPERATORS",
    "Binary",
    "Cause",
    "Commutative",
    "ContradictionError",
    "Dims",
    "Effect",
    "Elementwise",
    "Fact",
    "Family",
    "Ints",
    "Need",
    "Operator",
    "Reduction",
    "Reshaping",
    "Site",
    "Unary",
    "cost_rule",
    "effect_of",
    "infer_node",
    "is_a",
    "is_pure",
    "is_removable",
    "kernel",
    "like",
    "multiply_adds",
    "narrow",
    "operator_of",
    "protect_state",
    "run_kernel",
    "shape_rule",
    "symbolic_kernel",
]
