"""The IR's own invariants, which every edit must keep."""

from __future__ import annotations

from collections.abc import Iterator

from graphopt.ir.graph import ABSENT, Graph, is_attached, is_visible


def violations(root: Graph) -> Iterator[str]:
    """What is wrong with the order, the scopes or the use lists of a graph and its subgraphs."""
    for graph in root.graphs():
        for node in (*graph, graph.sink):
            for index, value in enumerate(node.inputs):
                if value is ABSENT:
                    continue
                if not is_visible(value, node):
                    yield f"{node.label} reads '{value.name}', which isn't defined before it"
                if (node, index) not in value.uses:
                    yield f"{node.label} isn't among the uses of '{value.name}'"
            for subgraph in node.subgraphs:
                if subgraph.owner is not node:
                    yield f"{node.label} holds a subgraph of another node"
        for value in graph.values():
            if value.graph is not graph:
                yield f"'{value.name}' is defined in one graph and belongs to another"
            for user, index in value.uses:
                if not is_attached(user) or user.inputs[index] is not value:
                    yield f"'{value.name}' lists a use by {user.label} that doesn't exist"
