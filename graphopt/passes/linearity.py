"""Following a factor upstream, through nodes whose result grows in proportion to one tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.ir import Node, Value
from graphopt.pipeline import Rewriter

_BY_FIRST = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Split", "Slice", "Neg")
_BY_ALL = ("Add", "Sub", "Concat")
_MOST_NODES = 20  # Enough for the splitting of heads and a rotary embedding.


class Stretch(NamedTuple):
    """Scaling `source` scales the results of `nodes`, which nothing else reads, alike."""

    source: Value
    nodes: list[Node]  # In the order in which they run.

    def rebuilt(self, scaled: Value, edit: Rewriter) -> Value:
        """The last result, from another source. The old names stand for the unscaled values."""
        new = {self.source: scaled}
        for node in self.nodes:
            twin = edit.copy(node, [new.get(value, value) for value in node.inputs])
            new.update(zip(node.outputs, twin.outputs, strict=True))
        return new[self.nodes[-1].output] if self.nodes else scaled


def stretches(value: Value, edit: Rewriter) -> Iterator[Stretch]:
    """Ever longer ones that end in a value with one use. Paths may part and meet again."""
    if len(value.uses) != 1:
        return
    graph, uses, waiting = edit.root.graph, set(value.uses), {value}
    nodes: list[Node] = []
    while len(nodes) <= _MOST_NODES:
        producers = [each.producer for each in waiting if each.producer and each.graph is graph]
        if len(producers) < len(waiting):
            return
        node = max(producers, key=lambda producer: producer.position)
        if len(waiting) == 1 and uses.issuperset((source := next(iter(waiting))).uses):
            yield Stretch(source, nodes[::-1])
        places = _carriers(node, edit)
        if not places or not all(uses.issuperset(output.uses) for output in node.outputs):
            return
        if len(node.outputs) > 1 and not nodes:
            return
        nodes.append(node)
        uses.update((node, place) for place in places)
        waiting = waiting.difference(node.outputs).union(node.inputs[place] for place in places)


def _carriers(node: Node, edit: Rewriter) -> list[int]:
    """The inputs to scale, in order to scale the result."""
    if node.pinned:
        return []
    if node.key in _BY_FIRST or (node.key == "MatMul" and node.inputs[1].constant is None):
        return [0]
    if node.key == "Mul":
        return [0] if edit.same_shape(node.inputs[0], node.output) else [1]
    return list(range(len(node.inputs))) if node.key in _BY_ALL else []
