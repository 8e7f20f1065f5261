"""Everything that a plugin imports. The built-in passes and operators use the same decorators."""

import graphopt.passes  # noqa: F401  A plugin's passes come after the built-in ones of their stage.
from graphopt.findings import Code
from graphopt.inference import Inference
from graphopt.ir import Array, DType, Graph, Node, Shape, Value
from graphopt.ops import ContradictionError, Dims, Effect, Fact, Ints, Site, kernel, shape_rule
from graphopt.pipeline import (
    Instrument,
    Rewriter,
    RulePass,
    Stage,
    Unit,
    analysis,
    editable_graphs,
    graph_pass,
    rewrite,
)
from graphopt.symbolic import Dim, equal, less, less_equal, maximum, minimum

__all__ = [
    "Array",
    "Code",
    "ContradictionError",
    "DType",
    "Dim",
    "Dims",
    "Effect",
    "Fact",
    "Graph",
    "Inference",
    "Instrument",
    "Ints",
    "Node",
    "Rewriter",
    "RulePass",
    "Shape",
    "Site",
    "Stage",
    "Unit",
    "Value",
    "analysis",
    "editable_graphs",
    "equal",
    "graph_pass",
    "kernel",
    "less",
    "less_equal",
    "maximum",
    "minimum",
    "rewrite",
    "shape_rule",
]
