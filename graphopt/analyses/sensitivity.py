"""Which floats may reach a node that would notice a slight change in them, however far away."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from graphopt.analyses.queries import Queries
from graphopt.ir import ABSENT, Listener, Node, TensorType, Value
from graphopt.ops import operator_of


class Sensitivity(Listener, ABC):
    """Marks values from each such node upstream.

    Edits add marks and never take one away, so the answer errs on the safe side until the
    analysis is built anew. Each value is marked once, which keeps the work linear.
    """

    def __init__(self, ask: Queries) -> None:
        self.ask = ask
        self._noticed_by: dict[Value, Node] = {}
        self._unseen: list[Node] = list(ask.model.graph.walk())
        self._heirs: list[tuple[Value, Node]] = []  # They took the place of a marked value.

    @abstractmethod
    def notices(self, node: Node, index: int) -> bool:
        """Whether the change, in this input, makes a real difference to the node's result."""

    def hides(self, node: Node, index: int) -> bool:
        """Whether the change, in this input, leaves no trace in the node's result."""
        return False

    def noticed_by(self, value: Value) -> Node | None:
        while self._heirs:
            self._mark(*self._heirs.pop())
        while self._unseen:
            self._look_at(self._unseen.pop())
        return self._noticed_by.get(value)

    def node_added(self, node: Node) -> None:
        self._unseen.append(node)
        self._unseen += (inner for graph in node.subgraphs for inner in graph.walk())

    def input_changed(self, node: Node, index: int, old: Value) -> None:
        self._unseen.append(node)
        if (witness := self._noticed_by.get(old)) is not None:
            self._heirs.append((node.inputs[index], witness))

    def _look_at(self, node: Node) -> None:
        for index, value in enumerate(node.inputs) if node.live and not node.is_sink else ():
            if self._may_be_float(value) and self.notices(node, index):
                self._mark(value, node)

    def _mark(self, first: Value, witness: Node) -> None:
        stack = [first]
        while stack:
            value = stack.pop()
            if value not in self._noticed_by and self._may_be_float(value):
                self._noticed_by[value] = witness
                stack += self._sources(value)

    def _sources(self, value: Value) -> Iterator[Value]:
        node = value.producer
        if node is None and not (value.is_input and (node := value.graph.owner)):
            return
        if node.subgraphs:
            # Any result of a loop's body may come back as any of its inputs.
            is_branching = node.key == "If"
            for graph in node.subgraphs:
                yield from graph.outputs[value.index :][:1] if is_branching else graph.outputs
        yield from (node.inputs[i] for i in read_inputs(node, value) if not self.hides(node, i))

    def _may_be_float(self, value: Value) -> bool:
        if value is ABSENT or value.constant is not None:
            return False
        type_ = self.ask.fact(value).type
        return not isinstance(type_, TensorType) or type_.dtype.is_float or not type_.dtype


def read_inputs(node: Node, output: Value) -> Iterator[int]:
    """The inputs on whose values, and not just on whose shapes, an output depends."""
    operator, count = operator_of(node), len(node.inputs)
    if operator is None or operator.reads is None:
        return iter(range(count))
    return (index for index in operator.reads(node, output.index).values if index < count)
