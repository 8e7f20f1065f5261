"""An If that chooses between two ways to compute one value."""

from __future__ import annotations

from collections.abc import Callable

from onnx import helper

from graphopt.ir import Graph, Port, Value
from graphopt.ops import is_pure
from graphopt.rewrite.rewriter import Rewriter


def either(
    edit: Rewriter, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
) -> Value:
    """The nodes that each function adds make up its branch. It must return one's output."""
    branches = {"then_branch": _branch(edit, then), "else_branch": _branch(edit, otherwise)}
    return edit.add("If", condition, **branches)


def copied(edit: Rewriter, value: Value) -> Value:
    """The value anew, from copies of the nodes that serve nothing else."""
    assert value.producer is not None
    own, waiting = {value.producer}, [value.producer]
    while waiting:
        for node in filter(None, (operand.producer for operand in waiting.pop().inputs)):
            users = (user for output in node.outputs for user in output.users)
            is_movable = node.graph is value.graph and is_pure(node) and not node.subgraphs
            if node not in own and is_movable and own.issuperset(users):
                own.add(node)
                waiting.append(node)
    twins: dict[Value, Value] = {}
    for node in sorted(own, key=lambda node: node.position):
        twin = edit.copy(node, [twins.get(operand, operand) for operand in node.inputs])
        twins.update(zip(node.outputs, twin.outputs, strict=True))
    return twins[value]


def _branch(edit: Rewriter, build: Callable[[], Value]) -> Graph:
    # The nodes are made outside, where the rewriter can tell their shapes, and then move in.
    graph, last_outside = Graph(), edit.anchor.previous
    result = build()
    # ONNX's checker can't tell the type of what another domain's operator gives.
    port = Port("", helper.make_tensor_value_info("", edit.dtype(result), None))
    while (node := last_outside.next) is not edit.anchor:
        node.graph.remove(node)
        graph.insert(node)
    graph.set_outputs([(port, result)])
    return graph
