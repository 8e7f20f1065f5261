"""The record of what the passes did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from graphopt.ir import Listener, Node, Value, is_attached
from graphopt.rewrite.safety import Refusal


class Change(NamedTuple):
    pass_name: str
    rule: str | None  # None where a pass edited the graph by itself.
    node: str | None


class LimitReached(BaseException):
    """Ends a pipeline that was asked to make only so many changes. No rule may catch it."""


class Journal(Listener):
    """Counts edits as it hears of them, so that no pass has to say whether it made any."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        self.changes: list[Change] = []
        self.edits = 0
        self.nodes = 0  # Added, less removed.
        self.nodes_by_pass: Counter[str] = Counter()
        self.seconds: dict[str, float] = {}
        self.refusals: dict[str, dict[Node, Refusal]] = {}  # By rule, from its latest walk.

    def standing_refusals(self) -> Iterator[tuple[str, Node, Refusal]]:
        """Those whose node is still in the model, with the name of the rule."""
        for rule, refused in self.refusals.items():
            yield from ((rule, node, why) for node, why in refused.items() if is_attached(node))

    def record(self, change: Change, nodes: int) -> None:
        self.changes.append(change)
        self.nodes_by_pass[change.pass_name] += nodes
        self.check_limit()

    def check_limit(self) -> None:
        if len(self.changes) == self.limit:
            raise LimitReached

    def node_added(self, node: Node) -> None:
        self.edits += 1
        self.nodes += _weight(node)

    def node_removed(self, node: Node) -> None:
        self.edits += 1
        self.nodes -= _weight(node)

    def input_changed(self, node: Node, index: int, old: Value) -> None:
        self.edits += 1

    def source_changed(self, value: Value) -> None:
        self.edits += 1


def _weight(node: Node) -> int:
    """Constant nodes don't count, as they do no work."""
    if not node.subgraphs:
        return node.key != "Constant"
    return 1 + sum(inner.key != "Constant" for graph in node.subgraphs for inner in graph.walk())
