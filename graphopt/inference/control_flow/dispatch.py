"""Choosing the rule for a node that has subgraphs or calls a function."""

from __future__ import annotations

from collections.abc import Callable

from graphopt.findings import Code
from graphopt.inference.control_flow.branches import infer_call, infer_graphcore_call, infer_if
from graphopt.inference.control_flow.loops import infer_loop, infer_scan, infer_sequence_map
from graphopt.inference.control_flow.subgraphs import Engine, Reach, root_fact
from graphopt.ir import ABSENT, Node
from graphopt.ops import ContradictionError, Fact, Site, infer_node, operator_of
from graphopt.ops.core.signatures import schema_of

_RULES: dict[str, Callable[[Engine, Site], list[Fact]]] = {
    "If": infer_if,
    "Loop": infer_loop,
    "Scan": infer_scan,
    "SequenceMap": infer_sequence_map,
    "ai.graphcore::Call": infer_graphcore_call,
}


def has_rule(node: Node) -> bool:
    """Whether anything is known of the operator: by a rule, a function or ONNX's schema."""
    operator = operator_of(node)
    if node.function is not None or (operator is not None and operator.shape_rule is not None):
        return True
    return node.key in _RULES or schema_of(node) is not None


def infer_control(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    if node.function is not None:
        return infer_call(engine, site)
    if node.key in _RULES and (node.key, node.opset) != ("Scan", 8):
        if len(node.subgraphs) > (2 if node.key == "If" else 1):
            raise ContradictionError(Code.INVALID_NODE, "has a subgraph that it has no use for")
        return _RULES[node.key](engine, site)
    # Nothing is known of how this node feeds its subgraphs.
    for graph in node.subgraphs:
        engine.reach[graph] = Reach.MAYBE
        engine.run_graph(graph, [root_fact(value) for value in graph.inputs])
    operator = operator_of(node)
    if operator is not None and operator.shape_rule is not None:
        return infer_node(site)
    return [root_fact(value) for value in node.outputs]


def infer_inside_failed(engine: Engine, node: Node) -> None:
    """Visit the subgraphs of a node that failed, blaming it for what their inputs lack."""
    blamed = next((value for value in node.outputs if value is not ABSENT), None)
    for graph in node.subgraphs:
        engine.reach[graph] = Reach.MAYBE
        engine.run_graph(graph, [root_fact(blamed or value) for value in graph.inputs])
