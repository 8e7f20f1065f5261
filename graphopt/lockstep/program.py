"""One rank's run: stretches go to the runtime, and what holds a collective is stepped through."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphopt.findings import Code, VerificationError
from graphopt.ir import ABSENT, Graph, Node, instantiate
from graphopt.lockstep.sharded import run_sharded
from graphopt.lockstep.stretches import Scope, Stage, Stretch, look_up
from graphopt.ops import Effect, effect_of
from graphopt.ops.core.aliasing import AliasGraph, written_by
from graphopt.ops.core.communication import Collective
from graphopt.replica.pairing import collective_of
from graphopt.replica.rendezvous import Call, StuckError, call_of

Running: TypeAlias = Generator[Call, Any, list[Any]]

MAX_TRIPS = 10_000  # Of the loops that hold collectives, in one rank's run.


class Program:
    def __init__(self, stage: Stage, rank: int, count: int) -> None:
        self.stage, self.rank, self.count = stage, rank, count
        self.guessed_groups: set[str] = set()  # The nodes whose groups were taken to be all ranks.
        self._plans: dict[Graph, list[Node | Stretch]] = {}
        self._bodies: dict[Node, Graph] = {}
        self._trips = 0

    def run(self, feed: dict[str, Any]) -> Running:
        graph, self._trips = self.stage.model.graph, 0
        return self._graph(graph, {v: feed[v.name] for v in graph.inputs if v.name in feed})

    def _graph(self, graph: Graph, scope: Scope) -> Running:
        if graph not in self._plans:
            runs = itertools.groupby(graph, lambda node: bool(effect_of(node) & Effect.COLLECTIVE))
            self._plans[graph] = [
                s for own, nodes in runs for s in (nodes if own else [Stretch(nodes)])
            ]
        for step in self._plans[graph]:
            if isinstance(step, Node):
                operands = [None if v is ABSENT else look_up(scope, v) for v in step.inputs]
                results = yield from self._node(step, operands, scope)
                scope.update(zip(step.outputs, results, strict=False))
                _overwrite(step, results, scope)
            else:
                self.stage.run(step, scope)
        return [look_up(scope, value) for value in graph.outputs]

    def _inner(self, graph: Graph, inputs: Iterable[Any], scope: Scope) -> Running:
        return self._graph(graph, scope | dict(zip(graph.inputs, inputs, strict=False)))

    def _node(self, node: Node, operands: list[Any], scope: Scope) -> Running:
        if node.function is not None:
            body = self._bodies.get(node) or self._bodies.setdefault(node, instantiate(node))
            return self._inner(body, (x for x in operands if x is not None), {})
        if node.key == "If":
            branch = node.attributes["then_branch" if operands[0].item() else "else_branch"]
            return self._inner(branch, (), scope)
        if node.key == "ai.graphcore::Call":
            return self._inner(node.subgraphs[0], operands, scope)
        if node.key == "Loop":
            return self._loop(node, operands, scope)
        if node.key == "Scan" and node.opset > 8:
            return self._scan(node, operands, scope)
        return self._exchange(node, operands)

    def _loop(self, node: Node, operands: list[Any], scope: Scope) -> Running:
        limit, going, *carried = [*operands, None, None][: max(len(operands), 2)]
        kept, scans = np.array(True) if going is None else going, []
        for trip in itertools.count() if limit is None else range(limit.item()):
            if not kept.item():
                break
            self._count_trip(node)
            given = [np.array(trip, np.int64), kept, *carried]
            kept, *results = yield from self._inner(node.attributes["body"], given, scope)
            carried, scanned = results[: len(carried)], results[len(carried) :]
            scans.append(scanned)
        return [*carried, *_stacked(scans, len(node.outputs) - len(carried))]

    def _scan(self, node: Node, operands: list[Any], scope: Scope) -> Running:
        def each(name: str, arrays: Sequence[Any]) -> Iterable[tuple[Any, int, int]]:
            axes, backwards = (
                node.attributes.get(f"scan_{name}_{x}") for x in ("axes", "directions")
            )
            zeros = [0] * len(arrays)
            return zip(arrays, axes or zeros, backwards or zeros, strict=False)

        first = len(operands) - node.attributes["num_scan_inputs"]
        carried, scans = operands[:first], []
        items = [
            np.moveaxis(x, a, 0)[:: -1 if b else 1] for x, a, b in each("input", operands[first:])
        ]
        for given in zip(*items, strict=False):
            self._count_trip(node)
            inputs = [*carried, *map(np.array, given)]
            results = yield from self._inner(node.attributes["body"], inputs, scope)
            carried = results[:first]
            scans.append(results[first:])
        stacked = each("output", _stacked(scans, len(node.outputs) - first))
        return [*carried, *(np.moveaxis(x[:: -1 if b else 1], 0, a) for x, a, b in stacked)]

    def _count_trip(self, node: Node) -> None:
        self._trips += 1
        if self._trips > MAX_TRIPS:
            message = f"rank {self.rank} is still in it after {MAX_TRIPS:,} trips"
            raise StuckError(Code.COLLECTIVE_HANG, node, message)

    def _exchange(self, node: Node, operands: list[Any]) -> Running:
        if node.key == "com.microsoft::MegatronF":
            return operands
        if node.key == "ai.graphcore::AllReduce":
            return [np.asarray(sum(operands))] * len(operands)
        exchange = collective_of(node)
        if exchange is None or (exchange.kind == "sharded" and exchange.layout == "unknown"):
            raise VerificationError(f"{node.title} can't be run in lockstep")
        if exchange.kind == "sharded":
            return (yield from run_sharded(self.stage, node, operands, self.rank, self.count))
        if exchange.kind in ("send", "recv"):
            return (yield from self._message(node, exchange, operands))
        if exchange.layout == "unknown" and exchange.world is None:
            self.guessed_groups.add(node.label)
            exchange = exchange._replace(layout="all")
        # Further inputs of a declared collective are its settings.
        operands = operands if exchange.is_packed else operands[: len(node.outputs) or 1]
        if (call := call_of(node, exchange, self.rank, self.count, operands)) is None:
            problem = f"the file doesn't say with whom rank {self.rank} exchanges data"
            raise VerificationError(f"{node.title} can't be run in lockstep: {problem}")
        return list((yield call))

    def _message(self, node: Node, exchange: Collective, operands: list[Any]) -> Running:
        """The inputs are a signal, the other rank and the data. A declared one names no rank."""
        if node.domain != "com.microsoft":
            raise VerificationError(f"{node.title} can't be run in lockstep: it names no peer")
        if (peer := int(operands[1].item())) == self.rank or not 0 <= peer < self.count:
            message = f"on rank {self.rank} of {self.count}, it names rank {peer} as its peer"
            raise StuckError(Code.COLLECTIVE_HANG, node, message)
        group, tag = tuple(sorted((self.rank, peer))), node.attributes.get("tag")
        received = yield Call(node, exchange, group, operands[2:], tag)
        if len(received) < len(node.outputs) - 1:
            raise StuckError(Code.COLLECTIVE_MISMATCH, node, "it expects more than is sent")
        return [np.array(True), *received]


def _stacked(trips: list[list[Any]], count: int) -> list[Any]:
    empty = np.zeros(0, np.float32)
    return [np.stack([trip[i] for trip in trips]) if trips else empty for i in range(count)]


def _overwrite(node: Node, results: list[Any], scope: Scope) -> None:
    """A collective that works in place changes its input, and every other view of that memory."""
    if not (written := written_by(node)):
        return
    aliases = AliasGraph((n for n in node.graph if not (n.subgraphs or n.function)), lambda n: ())
    for index, result in ((i, result) for i, result in enumerate(results) if i in written):
        for value in aliases.overlapping([node.inputs[index]]):
            old = look_up(scope, value)
            if isinstance(old, np.ndarray) and old.size == result.size:
                scope[value] = result.reshape(old.shape)
