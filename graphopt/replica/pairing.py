"""Matching the files of one sharded model, node for node and variable for variable."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import zip_longest

from graphopt.findings import Code, Finding
from graphopt.ir import ABSENT, Graph, Node, TensorKey, Value, operation_key
from graphopt.ops import ContradictionError, operator_of
from graphopt.ops.core.communication import Collective
from graphopt.replica.partition import ONE_BLOCK, Partition, by_key


class MismatchError(Exception):
    """The ranks aren't built alike."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Pairing:
    """Gives each node and variable of the first rank its twin in every rank, itself first."""

    def __init__(self, inner: Callable[[int, Node], Sequence[Graph]]) -> None:
        """`inner(rank, node)` gives the subgraphs of a node, or the body of its function."""
        self.nodes: dict[Node, list[Node]] = {}
        self.values: dict[Value, list[Value]] = {}
        self._inner = inner
        self._seen: set[tuple[int, Graph]] = set()
        self._taken: set[Value] = set()

    def add(self, roots: Sequence[Graph]) -> None:
        """Pair one graph from each rank. Raises MismatchError."""
        for rank, root in enumerate(roots[1:], start=1):
            try:
                self._graphs(rank, roots[0], root)
            except MismatchError:
                self._compare_collectives(rank, roots[0], root)  # The more urgent news.
                raise
            self._compare_collectives(rank, roots[0], root)

    def by_data(self, value: Value) -> Partition:
        """Which ranks hold the same bytes for an initializer."""
        twins = self.values.get(value, ())
        return by_key(twin.initializer and TensorKey(twin.initializer) for twin in twins)

    def by_attributes(self, node: Node) -> Partition:
        twins = self.nodes.get(node)
        if twins is None or not any(twin.attributes for twin in twins):
            return ONE_BLOCK
        return by_key(map(_settings, twins))

    def _graphs(self, rank: int, ours: Graph, theirs: Graph) -> None:
        if (rank, ours) in self._seen:
            return
        self._seen.add((rank, ours))
        if (len(ours.inputs), len(ours.outputs)) != (len(theirs.inputs), len(theirs.outputs)):
            raise _mismatch(rank, ours.owner, "the graphs' inputs or outputs differ in number")
        for pair in zip(ours.inputs, theirs.inputs, strict=True):
            self._match(*pair)
        for a, b in zip_longest(ours, theirs):
            if a is None or b is None or _outline(a) != _outline(b):
                problem = f"rank 0 has {_describe(a)} where rank {rank} has {_describe(b)}"
                raise _mismatch(rank, a or b, problem)
            self._reads(rank, a, b)
            self.nodes.setdefault(a, [a]).append(b)
            for graphs in zip(self._inner(0, a), self._inner(rank, b), strict=True):
                self._graphs(rank, *graphs)
            for pair in zip(a.outputs, b.outputs, strict=True):
                self._match(*pair)
        self._reads(rank, ours.sink, theirs.sink)
        unread = {v.name: v for v in theirs.initializers if v not in self._taken}
        for value in ours.initializers:
            if value.name in unread and len(self.values.get(value, [value])) == rank:
                self._match(value, unread[value.name])

    def _reads(self, rank: int, a: Node, b: Node) -> None:
        for ours, theirs in zip(a.inputs, b.inputs, strict=True):
            twins = self.values.get(ours, [ours])
            if len(twins) == rank and theirs not in self._taken and _alike_sources(ours, theirs):
                self._match(ours, theirs)  # Initializers pair up by their first use.
            elif ours is not ABSENT and twins[rank : rank + 1] != [theirs]:
                reader = "the graph returns" if a.is_sink else f"{_describe(a)} reads"
                problem = f"{reader} '{ours.name}' in rank 0, but '{theirs.name}' in rank {rank}"
                raise _mismatch(rank, None if a.is_sink else a, problem)

    def _match(self, ours: Value, theirs: Value) -> None:
        if ours is not ABSENT:
            self.values.setdefault(ours, [ours]).append(theirs)
            self._taken.add(theirs)

    def _compare_collectives(self, rank: int, ours: Graph, theirs: Graph) -> None:
        pairs = zip_longest(self._collectives(0, ours), self._collectives(rank, theirs))
        for number, (a, b) in enumerate(pairs, start=1):
            if a is None or b is None or demands(*a) != demands(*b):
                node = (a or b)[0]
                finding = Finding(
                    Code.COLLECTIVE_MISMATCH,
                    "error",
                    f"ranks 0 and {rank} disagree on collective number {number}",
                    node=node.label,
                    operator=node.op_type,
                    details=(
                        f"rank 0: {describe_collective(a)}",
                        f"rank {rank}: {describe_collective(b)}",
                    ),
                    hint="every rank must run the same collectives in the same order, or the job "
                    "hangs or mixes up tensors",
                )
                raise MismatchError(finding)

    def _collectives(self, rank: int, graph: Graph) -> Iterator[tuple[Node, Collective]]:
        for node in graph:
            exchange = collective_of(node)
            if exchange is not None and exchange.kind not in ("send", "recv"):
                yield node, exchange
            for inner in self._inner(rank, node):
                yield from self._collectives(rank, inner)


def collective_of(node: Node) -> Collective | None:
    operator = operator_of(node)
    if operator is None or operator.collective is None:
        return None
    try:
        return operator.collective(node)
    except ContradictionError:  # Inference reports it.
        return Collective("sharded", layout="unknown")


def demands(node: Node, exchange: Collective) -> Hashable:
    """What all ranks must agree on. Each may name another group, with a root of its own."""
    root = None if exchange.layout == "listed" else exchange.root
    return node.key, exchange.kind, exchange.reduction, exchange.axis, root


def describe_collective(found: tuple[Node, Collective] | None) -> str:
    if found is None:
        return "none is left"
    node, exchange = found
    root = "" if exchange.root is None else f"root {exchange.root}"
    words = " ".join(filter(None, [exchange.kind, exchange.reduction, root]))
    return f"{_describe(node)} ({words})"


def _settings(node: Node) -> Hashable:
    if not node.subgraphs:
        return operation_key(node)
    plain = {
        name: value
        for name, value in node.attributes.items()
        if not isinstance(value[0] if isinstance(value, tuple) and value else value, Graph)
    }
    return operation_key(Node(node.op_type, (), (), plain, opset=node.opset))


def _outline(node: Node) -> Hashable:
    given = [tuple(value is ABSENT for value in side) for side in (node.inputs, node.outputs)]
    branches = tuple(name for name, value in node.attributes.items() if isinstance(value, Graph))
    return node.key, node.opset, node.function is None, len(node.subgraphs), branches, *given


def _alike_sources(a: Value, b: Value) -> bool:
    return not (a.producer or b.producer or a.is_input or b.is_input)


def _describe(node: Node | None) -> str:
    return "no more nodes" if node is None else node.title


def _mismatch(rank: int, node: Node | None, problem: str) -> MismatchError:
    finding = Finding(
        Code.RANK_MISMATCH,
        "error",
        f"ranks 0 and {rank} aren't built alike: {problem}",
        node=None if node is None else node.label,
        operator=None if node is None else node.op_type,
        hint="the ranks of one model may differ only in their weights, attributes and shapes",
    )
    return MismatchError(finding)
