"""The program that the replicas run: the first rank's graphs, seen through all ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphopt.findings import Finding
from graphopt.inference import Inference
from graphopt.io import read_graph
from graphopt.ir import Graph, Model, Node, Value, instantiate
from graphopt.ops import Fact
from graphopt.ops.core.communication import Collective
from graphopt.replica.counting import count_replicas
from graphopt.replica.pairing import MismatchError, Pairing, collective_of
from graphopt.symbolic import symbol


class Training:
    """One TrainingInfoProto. A binding is (new content, the initializer that receives it)."""

    def __init__(self, model: Model, index: int) -> None:
        info = model.source.training_info[index]
        names = {value.name: value for value in model.graph.values()}
        self.algorithm = read_graph(info.algorithm, model, names)
        names |= {value.name: value for value in self.algorithm.values()}
        self.initialization = read_graph(info.initialization, model, names)
        initial = names | {value.name: value for value in self.initialization.values()}
        self.updates, self.resets = (
            [(new[b.value], names[b.key]) for b in bindings if b.value in new and b.key in names]
            for bindings, new in (
                (info.update_binding, names),
                (info.initialization_binding, initial),
            )
        )
        for _, bound in self.updates + self.resets:
            bound.mutable = True
        # These graphs only look on: the model's values must not count them among their users.
        for graph in (*self.algorithm.graphs(), *self.initialization.graphs()):
            for node in (*graph, graph.sink):
                for position, value in enumerate(node.inputs):
                    value.uses.pop((node, position), None)


class Program:
    def __init__(self, ranks: Sequence[Inference], stated_count: int | None) -> None:
        for rank in ranks:
            rank.settle()
        self.ranks = ranks
        self.model = ranks[0].model
        self.graph = self.model.graph
        self.metadata = {entry.key: entry.value for entry in self.model.source.metadata_props}
        self._bodies: dict[Node, Graph] = {}
        trainings = [
            [Training(rank.model, index) for index in range(len(rank.model.source.training_info))]
            for rank in ranks
        ]
        self.training = trainings[0]
        self.extras = _graphs_of(self.training)
        self.pairing = Pairing(lambda rank, node: self.inner(node, rank))
        self.mismatch: Finding | None = None
        roots = [[r.model.graph, *_graphs_of(t)] for r, t in zip(ranks, trainings, strict=True)]
        try:
            for index in range(len(roots[0])):
                self.pairing.add([each[index] if each[index:] else Graph() for each in roots])
        except MismatchError as error:
            self.mismatch = error.finding
            self.pairing = Pairing(lambda rank, node: ())
        # Every graph, with a body of its own for each call of a function.
        self.graphs = [self.graph, *self.extras]
        self.nodes: list[Node] = []
        self.collectives: dict[Node, Collective] = {}
        for graph in self.graphs:
            for node in graph:
                self.nodes.append(node)
                if node.subgraphs or node.function:
                    self.graphs += self.inner(node)
                elif (exchange := collective_of(node)) is not None:
                    self.collectives[node] = exchange
        self.count = count_replicas(self.model, len(ranks), self.collectives, stated_count)

    def inner(self, node: Node, rank: int = 0) -> Sequence[Graph]:
        """The node's subgraphs, or the body made for this call."""
        if node.function is None:
            return node.subgraphs
        if node not in self._bodies:
            self._bodies[node] = self.ranks[rank].bodies.get(node) or instantiate(node)
        return (self._bodies[node],)

    def twins(self, node: Node) -> Sequence[Node]:
        return self.pairing.nodes.get(node) or (node,)

    def inferred(self, value: Value) -> list[Fact]:
        """What inference knows of the variable in each rank file."""
        twins = self.pairing.values.get(value)
        if twins is None:
            return [self.ranks[0].fact(value)]
        return [rank.fact(twin) for rank, twin in zip(self.ranks, twins, strict=False)]

    def values(self) -> Iterator[Value]:
        return (value for graph in self.graphs for value in graph.values())

    def sources(self) -> Iterator[Value]:
        """Model inputs, initializers and the outputs of Constant nodes."""
        for graph in self.graphs:
            if graph is self.graph or graph in self.extras:
                yield from graph.inputs
            yield from (value for value in graph.initializers if not value.is_input)
        yield from (v for node in self.nodes if node.key == "Constant" for v in node.outputs[:1])

    def dims(self) -> dict[str, str]:
        """The symbol for each spelling of an input dim."""
        symbols = self.ranks[0].symbols
        names = [name for name, origin in symbols.origins.items() if origin.kind == "input"]
        return {name: name for name in names} | {symbols.text(symbol(name)): name for name in names}

    @contextmanager
    def hiding(self, values: Sequence[Value]) -> Iterator[bool]:
        """Keep inference from using these constants. Gives whether there were any."""
        hidden = [
            pair
            for value in values
            if self.inferred(value)[0].constant is not None
            for pair in zip(self.ranks, self.pairing.values.get(value, [value]), strict=False)
        ]
        for rank, twin in hidden:
            rank.assume(twin, lambda fact: Fact(fact.type))
        try:
            for rank in self.ranks:
                rank.settle()
            yield bool(hidden)
        finally:
            for rank, twin in hidden:
                rank.assume(twin, None)
            for rank in self.ranks:
                rank.settle()


def _graphs_of(training: Sequence[Training]) -> list[Graph]:
    return [graph for each in training for graph in (each.initialization, each.algorithm)]
