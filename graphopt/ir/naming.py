"""Turning value identity back into names, once the edits are done."""

from __future__ import annotations

from collections import Counter

from graphopt.ir.graph import ABSENT, Graph, Node, Value
from graphopt.ir.model import Model


def needs_copy(old: Value, new: Value) -> bool:
    """Whether putting `new` in the place of `old` would cost an Identity node.

    That happens when `old` is a graph output, and `new` can't take over that output's name.
    """
    sink = old.graph.sink
    if not _reaches(old, sink):
        return False
    return new.is_input or new.mutable or new.graph is not old.graph or _reaches(new, sink)


def settle_names(model: Model) -> None:
    """Give every output its interface name, and every value and node a name of its own.

    Names that are already right stay, and a new name never repeats one that the file had.
    """
    graphs = list(model.graph.graphs())
    for graph in graphs:
        _bind_outputs(graph, model.opset)
    taken = {value.name for graph in graphs for value in graph.values()}
    _Namer(model, taken).name(model.graph, frozenset())


def _reaches(value: Value, sink: Node) -> bool:
    if len(value.uses) < len(sink.inputs):
        return any(user is sink for user, _ in value.uses)
    return value in sink.inputs


def _bind_outputs(graph: Graph, opset: int) -> None:
    pairs = list(enumerate(zip(graph.ports, graph.outputs, strict=True)))
    local = (v for _, (port, v) in pairs if v.name == port.name != "" and v.graph is graph)
    claimed = dict.fromkeys(local)
    bound = {value.name: value for value in claimed}
    for index, (port, value) in pairs:
        if port.name and port.name in bound:
            graph.sink.set_input(index, bound[port.name])
            continue
        if value in claimed or value.is_input or value.mutable or value.graph is not graph:
            value = graph.insert(Node("Identity", [value], [Value(port.name)], opset=opset)).output
            graph.sink.set_input(index, value)
        if graph.owner is None or not value.name:
            value.name = port.name
        claimed[value] = None
        bound[port.name] = value


class _Namer:
    def __init__(self, model: Model, taken: set[str]) -> None:
        self.model = model
        self.taken = taken
        self.counts: Counter[str] = Counter()
        self.retired: set[str] | None = None

    def name(self, graph: Graph, outer: frozenset[str]) -> None:
        values = list(graph.values())
        holders: dict[str, Value] = {}
        # Of two values with one name, the interface keeps it, or a mutable one, or the earlier.
        for value in (*graph.inputs, *graph.outputs, *(v for v in values if v.mutable), *values):
            if holders.get(value.name) is value or value is ABSENT:
                continue
            if not value.name or value.name in holders or value.name in outer:
                producer = value.producer
                stem = value.name or (producer.op_type.lower() if producer else "const")
                value.name = self.fresh(stem)
            holders[value.name] = value
        for port, value in zip(graph.ports, graph.outputs, strict=True):
            port.name = value.name
        self.name_nodes(graph)
        if subgraphs := [subgraph for node in graph for subgraph in node.subgraphs]:
            visible = outer.union(holders)
            for subgraph in subgraphs:
                self.name(subgraph, visible)

    def name_nodes(self, graph: Graph) -> None:
        # ONNX Runtime refuses two nodes with one name, but any number may have none.
        names = {node.name for node in graph}
        seen: set[str] = set()
        for node in graph:
            if node.name in seen:
                stem = node.name
                while node.name in names:
                    self.counts[stem] += 1
                    node.name = f"{stem}_{self.counts[stem]}"
                names.add(node.name)
            if node.name:
                seen.add(node.name)

    def fresh(self, stem: str) -> str:
        if self.retired is None:
            source = self.model.source.graph
            self.retired = {name for node in source.node for name in node.output[:]}
            self.retired.update(tensor.name for tensor in source.initializer)
        while True:
            self.counts[stem] += 1
            name = f"{stem}_{self.counts[stem]}"
            if name not in self.taken and name not in self.retired:
                self.taken.add(name)
                return name
