"""Following a factor upstream, through nodes whose result grows in proportion to one tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.analyses.queries import Queries
from graphopt.ir import Node, Value
from graphopt.ops import Trait, has_trait

_MOST_NODES = 20  # Enough for the splitting of heads and a rotary embedding.


class Stretch(NamedTuple):
    """Scaling `source` scales the results of `nodes`, which nothing else reads, alike."""

    source: Value
    nodes: list[Node]  # In the order in which they run.

    @property
    def only_moves(self) -> bool:
        return all(has_trait(n, Trait.MOVES) or n.key in ("Neg", "Concat") for n in self.nodes)


def stretches(value: Value, ask: Queries) -> Iterator[Stretch]:
    """Ever longer ones that end in a value with one use. Paths may part and meet again."""
    if value.sole_user is None or value.sole_user.graph is not value.graph:
        return
    graph, uses, waiting = value.graph, set(value.uses), {value}
    nodes: list[Node] = []
    while len(nodes) <= _MOST_NODES:
        producers = [each.producer for each in waiting if each.producer and each.graph is graph]
        if len(producers) < len(waiting):
            return
        node = max(producers, key=lambda producer: producer.position)
        if len(waiting) == 1 and uses.issuperset((source := next(iter(waiting))).uses):
            yield Stretch(source, nodes[::-1])
        places = _carriers(node, ask)
        if not places or not all(uses.issuperset(output.uses) for output in node.outputs):
            return
        if len(node.outputs) > 1 and not nodes:
            return
        nodes.append(node)
        uses.update((node, place) for place in places)
        waiting = waiting.difference(node.outputs).union(node.inputs[place] for place in places)


def _carriers(node: Node, ask: Queries) -> list[int]:
    """The inputs to scale, in order to scale the result."""
    if node.protected:
        return []
    if has_trait(node, Trait.MOVES) or node.key == "Neg":
        return [0]
    if node.key == "MatMul" and node.inputs[1].constant is None:
        return [0]
    if node.key == "Mul":
        return [0] if ask.same_shape(node.inputs[0], node.output) else [1]
    return list(range(len(node.inputs))) if node.key in ("Add", "Sub", "Concat") else []
