"""Nodes that wait for some work, handed out in their graph's order."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable

from graphopt.ir.graph import Graph, Node


class Worklist:
    """Starts with `nodes`, or else with all of the graph's. Nothing waits if `heap` is empty."""

    __slots__ = ("_numbering", "_queued", "_serial", "graph", "heap")

    def __init__(self, graph: Graph, nodes: Iterable[Node] | None = None) -> None:
        self.graph = graph
        self._serial = itertools.count()
        self._queued = dict.fromkeys(graph if nodes is None else nodes)
        self._rebuild()

    def __contains__(self, node: Node) -> bool:
        return node in self._queued

    def push(self, node: Node) -> None:
        if node not in self._queued:
            self._queued[node] = None
            heapq.heappush(self.heap, (node.position, next(self._serial), node))

    def discard(self, node: Node) -> None:
        """Forget a node that was removed, since it may come back at another position."""
        self._queued.pop(node, None)

    def pop(self, until: Node | None = None) -> Node | None:
        """The first waiting node, unless that comes after `until`."""
        if self._numbering != self.graph.numbering:
            self._rebuild()
        heap = self.heap
        while heap and (until is None or heap[0][0] <= until.position):
            position, _, node = heapq.heappop(heap)
            if node.position == position and node in self._queued:
                del self._queued[node]
                if node.live and node.graph is self.graph:
                    return node
        return None

    def _rebuild(self) -> None:
        self._numbering = self.graph.numbering
        self.heap = [(node.position, next(self._serial), node) for node in self._queued]
        self.heap.sort()
