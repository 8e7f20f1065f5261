"""What a repair of one node is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graphopt.ir import Node, Value


class Repair(NamedTuple):
    """`effect` continues a sentence that starts with '--repair'. Nothing changes until `apply`."""

    effect: str
    apply: Callable[[], object]


def insert_before(node: Node, op_type: str, *inputs: Value, **attributes: Any) -> Value:
    new = Node(op_type, inputs, [Value()], attributes, opset=node.opset)
    return node.graph.insert(new, node).output


def replace_node(
    node: Node, attributes: Mapping[str, Any] | None = None, *, opset: int = 0
) -> None:
    new = Node(
        node.op_type,
        node.inputs,
        node.outputs,
        node.attributes if attributes is None else attributes,
        opset=opset or node.opset,
        domain=node.domain,
        name=node.name,
    )
    new.origin, new.protected = node.origin, node.protected
    node.graph.insert(new, node)
    node.graph.remove(node)
