"""Putting nodes in an order in which they can run, and finding the cycles that prevent it."""

from __future__ import annotations

from collections.abc import Iterator

from graphopt.findings import Code, Finding
from graphopt.ir import Graph, Node
from graphopt.phrases import listed

_LISTED_NODES = 20


def sort_nodes(graph: Graph) -> list[Finding]:
    """Move each producer that comes too late up to its first reader. The rest keep their order."""
    before = list(graph)
    needs = {node: _producers(node) for node in before}
    groups = list(_components(needs))
    after = [node for group in groups for node in group]
    findings = [_cycle(group) for group in groups if len(group) > 1 or group[0] in needs[group[0]]]
    if after != before:
        moved = next(new for old, new in zip(before, after, strict=True) if old is not new)
        message = "nodes came before the nodes that they read from, and were sorted"
        findings.append(Finding(Code.UNSORTED_NODES, "note", message, node=moved.label))
        for node in after:
            graph.remove(node)
            graph.insert(node)
    return findings


def _producers(node: Node) -> list[Node]:
    found = {value.producer for value in (*node.inputs, *node.captures())}
    local = (other for other in found if other is not None and other.graph is node.graph)
    return sorted(local, key=_position)


def _position(node: Node) -> int:
    return node.position


def _components(needs: dict[Node, list[Node]]) -> Iterator[list[Node]]:
    """Tarjan's strongly connected components, each after those that it needs."""
    low: dict[Node, int] = {}
    waiting: list[Node] = []
    done = len(needs)
    for root in needs:
        if root in low:
            continue
        low[root] = 0
        waiting.append(root)
        path = [(root, 0, iter(needs[root]))]
        while path:
            node, depth, rest = path[-1]
            for other in rest:
                if other not in low:
                    low[other] = len(waiting)
                    path.append((other, len(waiting), iter(needs[other])))
                    waiting.append(other)
                    break
                low[node] = min(low[node], low[other])
            else:
                path.pop()
                if low[node] < depth:
                    parent = path[-1][0]
                    low[parent] = min(low[parent], low[node])
                    continue
                group = sorted(waiting[depth:], key=_position)
                del waiting[depth:]
                low.update(dict.fromkeys(group, done))
                yield group


def listing(nodes: list[Node]) -> str:
    """The nodes' names for a message."""
    return listed([node.label for node in nodes], _LISTED_NODES)


def _cycle(nodes: list[Node]) -> Finding:
    first = nodes[0]
    fault = "depend on each other's results" if len(nodes) > 1 else "reads its own result"
    return Finding(
        Code.CYCLE,
        "error",
        f"the graph has a cycle: {listing(nodes)} {fault}",
        node=first.label,
        variable=next((value.name for value in first.outputs if value.name), None),
        operator=first.op_type,
        hint="ONNX has no cycles: use Loop or Scan, or pass the state as an input and an output",
    )
