"""Computing a connected part of a graph in another layout, where that leaves fewer nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from graphopt.ir import ABSENT, Node, Value
from graphopt.ops import Elementwise, is_a, is_pure
from graphopt.rewrite.driver import editable_graphs
from graphopt.rewrite.matching.quantized import reads_dequantized
from graphopt.rewrite.rewriter import Rewriter
from graphopt.runtimes.consumers import has_kernel


class Layout(ABC):
    """Another arrangement of a tensor's elements. Costs count nodes; None means impossible."""

    key: Hashable
    edit: Rewriter

    @abstractmethod
    def accepts(self, node: Node) -> bool:
        """Whether the node can work in this layout."""

    @abstractmethod
    def changes(self, operand: Value) -> bool:
        """False for an operand, such as a scalar, that suits both layouts."""

    @abstractmethod
    def cost(self, region: Region) -> int | None:
        """How many more nodes the graph would have."""

    @abstractmethod
    def enter(self, value: Value) -> Value:
        """A value from outside, in this layout."""

    @abstractmethod
    def rebuild(self, node: Node, moved: Mapping[Value, Value]) -> Sequence[Value]:
        """The node's outputs in this layout, given the operands that changed."""

    @abstractmethod
    def leave(self, old: Value, new: Value, users: list[Node]) -> None:
        """Serve the users outside the region from `new`."""


class Region:
    """All nodes that a layout accepts and that are connected to the first."""

    def __init__(self, first: Node, layout: Layout) -> None:
        self.layout = layout
        self.nodes = {first: None}
        self.entries: dict[Value, None] = {}
        self.exits: dict[Value, list[Node]] = {}
        self._graph = first.graph
        self._waiting = [first]
        while self._waiting:
            node = self._waiting.pop()
            for value in operands_of(node):
                if layout.changes(value) and not self._takes(value.producer):
                    self.entries[value] = None
            for value in node.outputs:
                if outside := [user for user in value.users if not self._reads(user, value)]:
                    self.exits[value] = outside

    def _reads(self, user: Node, value: Value) -> bool:
        return value not in user.inputs[len(operands_of(user)) :] and self._takes(user)

    def _takes(self, node: Node | None) -> bool:
        if node in self.nodes:
            return True
        if node is None or node.graph is not self._graph or not is_movable(node, self.layout):
            return False
        self.nodes[node] = None
        self._waiting.append(node)
        return True

    def uses_up(self, entry: Value) -> bool:
        """Whether nothing else reads an entry, so that its producer can go."""
        return all(user in self.nodes for user, _ in entry.uses)

    def pays(self) -> bool:
        # What leaves the region and at once comes back would keep the old nodes alive.
        for entry in self.entries:
            if entry.producer is not None and any(v in self.exits for v in entry.producer.inputs):
                return False
        # Runtimes fuse a QuantizeLinear with the node before it.
        if any(user.op_type == "QuantizeLinear" for users in self.exits.values() for user in users):
            return False
        cost = self.layout.cost(self)
        return cost is not None and cost < 0

    def move(self, root: Node, edit: Rewriter) -> None:
        layout = self.layout
        moved: dict[Value, Value] = {}
        for node in sorted(self.nodes, key=lambda node: node.position):
            edit.anchor = node
            for value in operands_of(node):
                if value in self.entries and value not in moved:
                    moved[value] = layout.enter(value)
            for old, new in zip(node.outputs, layout.rebuild(node, moved), strict=False):
                moved[old] = new
                if old in self.exits:
                    layout.leave(old, new, self.exits[old])


def operands_of(node: Node) -> list[Value]:
    """The inputs that hold data, as opposed to settings and weights."""
    if node.key == "Concat" or (node.key != "Clip" and is_a(node, Elementwise)):
        return node.inputs
    return node.inputs[:1]


def is_movable(node: Node, layout: Layout) -> bool:
    if node.is_sink or ABSENT in node.outputs or not layout.accepts(node):
        return False
    ends = (node.inputs[0], node.output) if node.key in ("Cast", "BitCast") else ()
    if not all(_can_be_rearranged(value, layout.edit) for value in ends):
        return False
    return is_pure(node) and not reads_dequantized(node)


def _can_be_rearranged(value: Value, edit: Rewriter) -> bool:
    """A Cast takes more types than the operators that change a layout."""
    dtype = edit.dtype(value)
    keys = ("Reshape", "Transpose", "Unsqueeze")
    return all(edit.has_operator(k, dtype) and has_kernel(k, dtype, edit.opset) for k in keys)


def move_regions(
    edit: Rewriter, rule: str, starts: Callable[[Node, Rewriter], Iterator[tuple[Node, Layout]]]
) -> None:
    """Try each region that `starts` suggests for some node, once."""
    for graph in editable_graphs(edit.unit):
        tried: set[tuple[Node, Hashable]] = set()
        for node in graph:
            for first, layout in starts(node, edit):
                if (first, layout.key) in tried or first.graph is not graph:
                    continue
                if not is_movable(first, layout):
                    continue
                region = Region(first, layout)
                tried.update((member, layout.key) for member in region.nodes)
                if region.pays() and edit.attempt(rule, node, region.move):
                    break
