"""Short ways to add nodes to a model that is staged for the runtime."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnx import GraphProto, NodeProto, helper, numpy_helper

from graphopt.ir import Array

PREFIX = "graphopt:"  # Of every name that verification adds.


def node(op_type: str, *names: str, **attributes: Any) -> NodeProto:
    """The last name is the output's."""
    return helper.make_node(op_type, names[:-1], names[-1:], **attributes)


def constant(name: str, data: Array) -> NodeProto:
    return node("Constant", name, value=numpy_helper.from_array(data))


def set_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    # Through a copy: a message that is deleted from its list is no longer safe to read.
    copy = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copy.node)
