"""Nodes that give back their input."""

from __future__ import annotations

from graphopt.ir import Node, Value
from graphopt.pipeline import Rewriter, RulePass

rewrite = RulePass("remove-no-ops", "Remove nodes that the facts prove idle.")


@rewrite("Identity")
def skip_identity(node: Node, edit: Rewriter) -> Value | None:
    """Identity(x) -> x"""
    return node.inputs[0]
