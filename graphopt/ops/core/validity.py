"""Whether a node has the form that its schema prescribes. Runtimes refuse a file if one hasn't."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import defs

from graphopt.ir import ABSENT, Node
from graphopt.ops.core.signatures import RUN_EARLY, attribute_fault, count_fault, find_schema

_SINGLE = defs.OpSchema.FormalParameterOption.Single
# The opsets at which an operator changed its meaning, and kept its form.
_REDEFINED = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "RoiAlign": 16, "DFT": 20}
_REDEFINED |= {"GroupNormalization": 21}


def form_faults(nodes: Iterable[Node]) -> Iterator[tuple[Node, str]]:
    """The nodes that break their schema. A model has few forms, and each is checked once."""
    valid: set[tuple[object, ...]] = set()
    for node in nodes:
        if node.key == "Constant" and node.opset:
            continue  # Runtimes read any form of it as an initializer.
        inputs, given = node.inputs, node.attributes
        form: tuple[object, ...] = (node.key, node.opset, len(inputs), len(node.outputs))
        for name, value in given.items():
            item = type(value[0]) if type(value) is tuple and value else None
            form += (name, type(value), item)
        if form not in valid or ABSENT in inputs:
            if fault := form_fault(node, node.opset):
                yield node, fault
            else:
                valid.add(form)


def form_fault(node: Node, opset: int) -> str | None:
    """What would be wrong with the node in that version of its domain."""
    if node.function is not None or not defs.has(node.op_type, node.domain):
        return None
    schema = find_schema(node.op_type, opset, node.domain)
    if schema is None:
        early = node.key in RUN_EARLY or not opset
        return None if early else f"{node.op_type} doesn't exist yet in opset {opset}"
    if schema.deprecated and not is_runtime_extra(node, opset):
        return f"{node.op_type} was removed in opset {schema.since_version}"
    if fault := attribute_fault(schema, node.attributes, opset):
        return fault
    if fault := count_fault(schema, len(node.inputs), len(node.outputs)):
        return fault
    for value, formal in zip(node.inputs, schema.inputs, strict=False):
        if value is ABSENT and formal.option == _SINGLE:
            return f"the input '{formal.name}' is left out, but opset {opset} requires it"
    if node.key == "Resize" and opset >= 13 and len(node.inputs) < 3:
        return "needs scales as its third input, or sizes as its fourth"
    if node.key == "Split" and opset >= 18 and not node.optional(1):
        return None if "num_outputs" in node.attributes else "needs either sizes or num_outputs"
    return None


def keeps_meaning(node: Node, first: int, second: int) -> bool:
    """Whether a node that has the form of both opsets computes the same in both."""
    change = _REDEFINED.get(node.key, 0)
    exists = all(find_schema(node.op_type, opset, node.domain) for opset in (first, second))
    return not exists or (first < change) == (second < change)


def is_runtime_extra(node: Node, opset: int) -> bool:
    """Whether ONNX Runtime has this in the standard domain, though the opset doesn't."""
    if node.key == "SimplifiedLayerNormalization":
        return True
    if node.key == "GroupNormalization":
        return 18 <= opset < 21
    return node.key in RUN_EARLY and find_schema(node.op_type, opset) is None
