"""The nodes that the user wants left in float."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from graphopt.analyses.fragility import is_weight
from graphopt.findings import UsageError
from graphopt.ir import Model, Node

_DERIVED = re.compile(r"(_folded|_transposed)+$")  # How passes name a weight that they change.


class KeptByHand:
    """A pattern matches a node's name or operator, or the name of its result or its weight.

    Passes merge nodes, and the merged one goes on under only some of their names. So what matches
    in the model as it was read is remembered by all of them.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = patterns
        self._names: set[str] = set()
        self._matched: set[str] = set()

    def remember(self, model: Model) -> None:
        graphs = (model.graph, *(function.body for function in model.functions))
        for node in (node for graph in graphs for node in graph.walk()) if self.patterns else ():
            if self._matches(node):
                self._names.update(_names_of(node))

    def covers(self, node: Node) -> bool:
        if not self.patterns:
            return False
        stems = (_DERIVED.sub("", name) for name in _names_of(node))
        return self._matches(node) or not self._names.isdisjoint([*_names_of(node), *stems])

    def require_matches(self, model: Model) -> None:
        """`model` is the one after the passes, whose names the report shows."""
        self.remember(model)
        for pattern in self.patterns:
            if pattern not in self._matched:
                raise UsageError(f"--keep-float '{pattern}' matches no node, weight or operator")

    def _matches(self, node: Node) -> bool:
        names = (node.op_type, *_names_of(node))
        found = {p for p in self.patterns if any(n == p or fnmatchcase(n, p) for n in names)}
        self._matched |= found
        return bool(found)


def _names_of(node: Node) -> Iterator[str]:
    weights = (value for value in node.inputs if is_weight(value.constant))
    return filter(None, (node.name, *(value.name for value in (*node.outputs, *weights))))
