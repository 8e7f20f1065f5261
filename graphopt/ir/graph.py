"""Values, nodes, graphs and functions, each of which holds the others.

Every edit is a method here, and tells the graph's listeners.

A graph keeps its nodes in an order in which they can run. Its outputs are the inputs of a
closing `sink` node, and a subgraph reads outer values directly, so both are ordinary uses.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from graphopt.ir.tensor import Tensor

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto

NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})

# Positions are spaced so widely that making room for an insertion is almost never needed.
_SPACING = 1 << 96
_LAST = _SPACING << 64


class Listener:
    """Hears of edits. An edit in a subgraph reaches the listeners of the whole model."""

    def node_added(self, node: Node) -> None:
        """The node is in place. The nodes of its subgraphs aren't announced."""

    def node_removed(self, node: Node) -> None:
        """The node no longer counts as a use, but still lists its inputs and its graph."""

    def input_changed(self, node: Node, index: int, old: Value) -> None:
        """`node` may be a graph's sink."""

    def source_changed(self, value: Value) -> None:
        """A graph input or initializer was added, removed or given other data."""


class Value:
    """A variable: a graph input, an initializer, or the output of a node."""

    __slots__ = (
        "graph",
        "index",
        "info",
        "initializer",
        "is_input",
        "mutable",
        "name",
        "producer",
        "uses",
    )
    graph: Graph

    def __init__(self, name: str = "") -> None:
        self.name = name  # May be empty or taken until `settle_names` has run.
        self.producer: Node | None = None
        self.index = 0
        self.uses: dict[tuple[Node, int], None] = {}
        self.initializer: Tensor | None = None  # Only a default, if the value is also an input.
        self.is_input = False
        self.info: ValueInfoProto | None = None  # The declaration, which is a claim.
        # Overwritten at run time, or named from outside the graph: never a constant, never
        # renamed, never dropped.
        self.mutable = False

    def __repr__(self) -> str:
        return f"%{self.name}"

    @property
    def constant(self) -> Tensor | None:
        """The data of an initializer that nothing can replace."""
        return None if self.is_input or self.mutable else self.initializer

    @property
    def users(self) -> list[Node]:
        return list(dict.fromkeys(node for node, _ in self.uses))

    @property
    def sole_user(self) -> Node | None:
        """The node that has the only use of this value."""
        return next(iter(self.uses))[0] if len(self.uses) == 1 else None

    def produced_by(self, *keys: str) -> Node | None:
        """The producer, if it is one of these operators and a rewrite may look through it."""
        node = self.producer
        return node if node is not None and node.key in keys and not node.protected else None

    def replace_uses(self, new: Value) -> None:
        for node, index in list(self.uses):
            node.set_input(index, new)


ABSENT = Value()
"""Stands for an optional input or output that is left out before one that is given."""


class Node:
    """One use of an operator. Its inputs can change; to change anything else, replace it."""

    __slots__ = (
        "attributes",
        "domain",
        "function",
        "graph",
        "inputs",
        "key",
        "live",
        "name",
        "next",
        "op_type",
        "opset",
        "origin",
        "outputs",
        "position",
        "previous",
        "protected",
        "source",
        "subgraphs",
    )
    graph: Graph
    next: Node
    previous: Node
    position: int  # Grows along the graph's order.

    def __init__(
        self,
        op_type: str,
        inputs: Iterable[Value],
        outputs: Iterable[Value],
        attributes: Mapping[str, Any] = NO_ATTRIBUTES,
        *,
        opset: int,
        domain: str = "",
        name: str = "",
        function: Function | None = None,
    ) -> None:
        self.op_type = op_type
        self.domain = domain  # '' for ai.onnx, however the file spells it.
        self.opset = opset  # The version of that domain in force; 0 if it isn't imported.
        self.function = function
        # What the operator is registered under. A function never passes for a standard operator.
        self.key = f"{domain}::{op_type}" if domain or function else op_type
        self.name = name
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.attributes = attributes
        self.subgraphs = _graphs_in(attributes) if attributes else ()
        self.source: NodeProto | None = None  # Has this operator and these attributes.
        self.origin: NodeProto | None = None  # Has the metadata to write for this node.
        self.protected = False  # Touches a mutable value, so passes leave it as it is.
        self.live = False
        for index, value in enumerate(self.outputs):
            if value is not ABSENT:
                value.producer = self
                value.index = index

    def __repr__(self) -> str:
        return f"<{self.key} {self.label}>"

    @property
    def label(self) -> str:
        """What to call the node in a message: its name, or else that of its first output."""
        return self.name or next((value.name for value in self.outputs if value.name), self.op_type)

    @property
    def title(self) -> str:
        """The label, with the operator before it."""
        return f"{self.op_type} {self.label}"

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def is_sink(self) -> bool:
        return self is self.graph.sink

    def optional(self, index: int) -> Value | None:
        """An input that may be left out."""
        given = index < len(self.inputs) and self.inputs[index] is not ABSENT
        return self.inputs[index] if given else None

    def captures(self) -> list[Value]:
        """The outer values that this node's subgraphs read."""
        inner = [graph for subgraph in self.subgraphs for graph in subgraph.graphs()]
        within = set(inner)
        read = (value for graph in inner for node in (*graph, graph.sink) for value in node.inputs)
        return [v for v in dict.fromkeys(read) if v is not ABSENT and v.graph not in within]

    def set_input(self, index: int, value: Value) -> None:
        old = self.inputs[index]
        if old is value:
            return
        old.uses.pop((self, index), None)
        self.inputs[index] = value
        if value is not ABSENT:
            value.uses[self, index] = None
        for listener in self.graph.listeners:
            listener.input_changed(self, index, old)


class Port:
    """An output's place in the interface, apart from whichever value flows into it."""

    __slots__ = ("info", "name")

    def __init__(self, name: str, info: ValueInfoProto | None = None) -> None:
        self.name = name
        self.info = info


class Graph:
    __slots__ = (
        "initializers",
        "inputs",
        "listeners",
        "numbering",
        "owner",
        "ports",
        "sink",
        "size",
        "source",
    )

    def __init__(self, source: GraphProto | None = None) -> None:
        self.source = source  # Has the name and the metadata to write.
        self.owner: Node | None = None
        self.listeners: list[Listener] = []
        self.inputs: list[Value] = []
        self.initializers: dict[Value, None] = {}
        self.ports: list[Port] = []
        self.size = 0
        self.numbering = 0  # Counts the times that all positions were reassigned.
        self.sink = sink = Node("<outputs>", (), (), opset=0)
        sink.graph, sink.position, sink.live = self, _LAST, True
        sink.next = sink.previous = sink

    @property
    def outputs(self) -> Sequence[Value]:
        return self.sink.inputs

    @property
    def parent(self) -> Graph | None:
        return None if self.owner is None else self.owner.graph

    def __iter__(self) -> Iterator[Node]:
        """The nodes in order. The graph may be edited meanwhile."""
        node = self.sink.next
        while node is not self.sink:
            if node.live:
                yield node
            node = node.next

    def __reversed__(self) -> Iterator[Node]:
        node = self.sink.previous
        while node is not self.sink:
            if node.live:
                yield node
            node = node.previous

    def walk(self) -> Iterator[Node]:
        """The nodes of this graph and of all subgraphs, each owner before its subgraphs' nodes."""
        for node in self:
            yield node
            for subgraph in node.subgraphs:
                if subgraph.owner is node and node.live:
                    yield from subgraph.walk()

    def graphs(self) -> Iterator[Graph]:
        """This graph and all subgraphs, outer ones first."""
        yield self
        for node in self.walk():
            yield from node.subgraphs

    def values(self) -> Iterator[Value]:
        """The values that this graph itself defines."""
        yield from self.inputs
        yield from (value for value in self.initializers if not value.is_input)
        for node in self:
            for value in node.outputs:
                if value is not ABSENT:
                    yield value

    def insert(self, node: Node, before: Node | None = None) -> Node:
        """Add a new node, or one that was removed from some graph; by default at the end."""
        self._link(node, before or self.sink)
        node.live = True
        self.size += 1
        for index, value in enumerate(node.inputs):
            if value is not ABSENT:
                value.uses[node, index] = None
        for value in node.outputs:
            if value is not ABSENT:
                value.graph = self
        for subgraph in node.subgraphs:
            subgraph.owner = node
            subgraph._attach(self.listeners)
        for listener in self.listeners:
            listener.node_added(node)
        return node

    def remove(self, node: Node) -> None:
        """Take a node out. Its outputs must be unused, unless it is about to be inserted again."""
        # Its own links stay, so that an iteration that stands on it can go on.
        node.previous.next, node.next.previous = node.next, node.previous
        node.live = False
        self.size -= 1
        _release(node)
        for subgraph in node.subgraphs:
            if subgraph.owner is node:
                subgraph._detach()
        for listener in self.listeners:
            listener.node_removed(node)

    def add_input(self, value: Value) -> Value:
        value.graph, value.is_input = self, True
        self.inputs.append(value)
        return self._announce(value)

    def remove_input(self, value: Value) -> None:
        """Take a value out of the interface. If it has a default, that makes it a constant."""
        self.inputs.remove(value)
        value.is_input = False
        self._announce(value)

    def add_initializer(self, value: Value, tensor: Tensor) -> Value:
        value.graph, value.initializer = self, tensor
        self.initializers[value] = None
        return self._announce(value)

    def remove_initializer(self, value: Value) -> None:
        del self.initializers[value]
        value.initializer = None
        self._announce(value)

    def set_outputs(self, outputs: Iterable[tuple[Port, Value]]) -> None:
        sink, pairs = self.sink, list(outputs)
        for index in range(len(sink.inputs)):
            sink.set_input(index, ABSENT)
        self.ports = [port for port, _ in pairs]
        sink.inputs = [ABSENT] * len(pairs)
        for index, (_, value) in enumerate(pairs):
            sink.set_input(index, value)

    def _announce(self, value: Value) -> Value:
        for listener in self.listeners:
            listener.source_changed(value)
        return value

    def _link(self, node: Node, anchor: Node) -> None:
        previous = anchor.previous
        if anchor is self.sink:
            position = _SPACING if previous is anchor else previous.position + _SPACING
        else:
            low = 0 if previous is self.sink else previous.position
            # Close to the previous node, because the next insertion tends to follow this one.
            step = (anchor.position - low) >> 10
            if not step:
                self._renumber()
                self._link(node, anchor)
                return
            position = low + step
        node.graph, node.position, node.previous, node.next = self, position, previous, anchor
        previous.next = anchor.previous = node

    def _renumber(self) -> None:
        for index, node in enumerate(self, start=1):
            node.position = index * _SPACING
        self.numbering += 1

    def _attach(self, listeners: list[Listener]) -> None:
        for graph in self.graphs():
            graph.listeners = listeners
            for node in (*graph, graph.sink):
                for index, value in enumerate(node.inputs):
                    if value is not ABSENT:
                        value.uses[node, index] = None

    def _detach(self) -> None:
        for graph in self.graphs():
            graph.listeners = []
            for node in (*graph, graph.sink):
                _release(node)


class Function:
    """A local function. Its body is a template: `instantiate` makes a copy for one call."""

    __slots__ = ("body", "defaults", "opsets", "source")

    def __init__(self, source: FunctionProto, opsets: dict[str, int]) -> None:
        self.source = source
        self.opsets = opsets
        self.body = Graph()
        self.defaults: Mapping[str, Any] = {}


def is_attached(node: Node) -> bool:
    """Whether the node is in its graph, and so is every node around it."""
    around: Node | None = node
    while around is not None and around.live:
        around = around.graph.owner
    return around is None


def is_visible(value: Value, at: Node) -> bool:
    """Whether a node inserted just before `at` could read the value."""
    while at.graph is not value.graph:
        if at.graph.owner is None:
            return False
        at = at.graph.owner
    producer = value.producer
    if producer is None:
        return value.is_input or value.initializer is not None
    return producer.live and producer.position < at.position


def _release(node: Node) -> None:
    for index, value in enumerate(node.inputs):
        value.uses.pop((node, index), None)


def _graphs_in(attributes: Mapping[str, Any]) -> tuple[Graph, ...]:
    found: tuple[Graph, ...] = ()
    for value in attributes.values():
        if type(value) is Graph:
            found += (value,)
        elif type(value) is tuple and value and type(value[0]) is Graph:
            found += value
    return found
