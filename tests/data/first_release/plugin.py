"""A plugin with one of each kind: an operator, a rewrite rule, an analysis and a pass.

graphopt run-passes sample_models/custom_op.onnx --plugin examples/plugin.py
"""

import sys
from collections import Counter

from graphopt.plugin import (
    Graph,
    Node,
    Rewriter,
    Shape,
    Site,
    Unit,
    Value,
    analysis,
    graph_pass,
    rewrite,
    shape_rule,
)


@shape_rule("com.example::FancyActivation")
def fancy_activation(op: Site, x: Shape) -> Shape:
    return x


@rewrite("Abs")
def skip_abs_of_relu(node: Node, edit: Rewriter) -> Value | None:
    """Abs(Relu(x)) -> Relu(x)"""
    relu = node.inputs[0].produced_by("Relu")
    return None if relu is None else relu.output


class Census(Counter[str]):
    """How many nodes a graph has of each operator."""


@analysis(Census, "census")
def take_census(unit: Unit, graph: Graph) -> Census:
    return Census(node.key for node in graph.walk())


@graph_pass("print-census", needs=("census",), changes_structure=False, default=False)
def print_census(unit: Unit) -> None:
    """Print the three most common operators."""
    print(unit.analysis(Census).most_common(3), file=sys.stderr)
