"""Replacing calls of local functions by their bodies."""

from __future__ import annotations

from graphopt.ir import ABSENT, Function, Graph, Node, Value, instantiate
from graphopt.ops import protect_state
from graphopt.ops.core.signatures import find_schema
from graphopt.pipeline import SOURCE_NAMES, Unit, graph_pass
from graphopt.rewrite import Rewriter, editable_graphs


@graph_pass("inline-functions", preserves=(SOURCE_NAMES,))
def inline_functions(unit: Unit) -> None:
    """Replace each call of a local function by its body, and drop functions that nothing calls."""
    model = unit.model
    if not model.functions:
        return
    for graph in editable_graphs(unit):
        # One level at a time, since a body may make calls of its own.
        while any([unit.edit.attempt("inline-call", n, inline_call) for n in graph if n.function]):  # noqa: C419
            protect_state(model.graph)
    if not model.source.training_info:
        called = _called_from(model.graph)
        model.functions = [function for function in model.functions if function in called]


def inline_call(call: Node, edit: Rewriter) -> list[Value | None] | None:
    assert call.function is not None
    opsets = {**call.function.opsets, **edit.model.opsets}
    body = instantiate(call)
    if call.protected or not all(_means_the_same(node, opsets) for node in body.walk()):
        return None
    prefix = call.name or call.op_type
    for graph in body.graphs():
        for value in graph.values():
            value.name = "" if value in body.outputs else f"{prefix}/{value.name}"
    for node in body.walk():
        node.name = node.name and f"{prefix}/{node.name}"
        node.opset = edit.model.opsets.setdefault(node.domain, node.opset)
    outputs = edit.inline(body, [value for value in call.inputs if value is not ABSENT])
    return [None if value is ABSENT else value for value in outputs]


def _means_the_same(node: Node, opsets: dict[str, int]) -> bool:
    """Whether the model's opset has the version of the operator that the function's has."""
    opset = opsets.get(node.domain, node.opset)
    if opset == node.opset or node.function is not None:
        return True
    ours, theirs = (find_schema(node.op_type, each, node.domain) for each in (opset, node.opset))
    return ours is not None and theirs is not None and ours.since_version == theirs.since_version


def _called_from(root: Graph) -> set[Function]:
    called: set[Function] = set()
    stack = [root]
    while stack:
        for node in stack.pop().walk():
            if node.function is not None and node.function not in called:
                called.add(node.function)
                stack.append(node.function.body)
    return called
