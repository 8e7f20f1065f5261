"""All that is known of each operator. Importing a family's module enters it in the table."""

from graphopt.ops import distributed, microsoft, standard  # noqa: F401
from graphopt.ops.core.costs import multiply_adds
from graphopt.ops.core.effects import effect_of, is_pure, is_removable, protect_state
from graphopt.ops.core.evaluation import infer_node, run_kernel
from graphopt.ops.core.fact import Cause, Fact, Need
from graphopt.ops.core.families import (
    Binary,
    Commutative,
    Elementwise,
    Family,
    Reduction,
    Reshaping,
    Unary,
)
from graphopt.ops.core.rules import Dims, Ints
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.table import (
    OPERATORS,
    Effect,
    Operator,
    cost_rule,
    declare,
    has_trait,
    is_a,
    kernel,
    like,
    narrow,
    operator_of,
    shape_rule,
    symbolic_kernel,
)
from graphopt.ops.core.traits import Trait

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
    "Trait",
    "Unary",
    "cost_rule",
    "declare",
    "effect_of",
    "has_trait",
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
