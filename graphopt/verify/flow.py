"""Which inputs' data can reach a value, and which outputs it can reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from graphopt.inference import Inference, Reach
from graphopt.ir import ABSENT, Graph, Node, Value

# The input of which each of these reads only the type and the shape.
_READS_NO_DATA = {
    "Shape": 0,
    "Size": 0,
    "EyeLike": 0,
    "RandomNormalLike": 0,
    "RandomUniformLike": 0,
    "CastLike": 1,
}


class Flow:
    """Sets of inputs and of outputs are held as bits, so that hundreds of them stay cheap."""

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        graph = inference.model.graph
        self._sources: defaultdict[Value, int] = defaultdict(int)
        self._sinks: defaultdict[Value, int] = defaultdict(int)
        inference.settle()
        for bit, value in enumerate(graph.inputs):
            if inference.fact(value).constant is None:
                self._sources[value] = 1 << bit
        for bit, value in enumerate(graph.outputs):
            self._sinks[value] |= 1 << bit
        edges = list(self._edges(graph))
        for operands, _, results in edges:
            reached = _union(self._sources[value] for value in operands)
            for value in results if reached else ():
                if value is not ABSENT and inference.fact(value).constant is None:
                    self._sources[value] = reached
        for operands, measured, results in reversed(edges):
            reached = _union(self._sinks[value] for value in results if value is not ABSENT)
            for value in (*operands, *measured):
                self._sinks[value] |= reached

    def carries_data(self, value: Value) -> bool:
        """Whether it depends on the elements of an input, and not only on sizes."""
        return bool(self._sources[value])

    def inputs_behind(self, values: Iterable[Value]) -> list[Value]:
        bits = _union(self._sources[value] for value in values)
        return [v for bit, v in enumerate(self.inference.model.graph.inputs) if bits >> bit & 1]

    def outputs_after(self, values: Iterable[Value]) -> frozenset[str]:
        bits = _union(self._sinks[value] for value in values if value is not ABSENT)
        ports = self.inference.model.graph.ports
        return frozenset(port.name for bit, port in enumerate(ports) if bits >> bit & 1)

    def _edges(self, graph: Graph) -> Iterator[tuple[Sequence[Value], ...]]:
        """In order: the values whose data is read, those only measured, and the results."""
        for node in graph:
            if node in self.inference.bodies:
                body = self.inference.bodies[node]
                given = [value for value in node.inputs if value is not ABSENT]
                yield from (([a], (), [b]) for a, b in zip(given, body.inputs, strict=False))
                yield from self._edges(body)
                pairs = zip(body.outputs, node.outputs, strict=False)
                yield from (([a], (), [b]) for a, b in pairs)
            elif node.subgraphs:
                yield from self._through_subgraphs(node)
            elif (index := _READS_NO_DATA.get(node.key)) is not None:
                yield node.inputs[:index], node.inputs[index:], node.outputs
            else:
                yield node.inputs, (), node.outputs

    def _through_subgraphs(self, node: Node) -> Iterator[tuple[Sequence[Value], ...]]:
        operands = list(node.inputs)
        for graph in node.subgraphs:
            if self.inference.reach.get(graph) is not Reach.NEVER:
                if graph.inputs:  # What a loop's body reads may come round to its inputs.
                    yield node.inputs + node.captures(), (), graph.inputs
                yield from self._edges(graph)
                operands += graph.outputs
        yield operands, (), node.outputs


def _union(sets: Iterable[int]) -> int:
    bits = 0
    for each in sets:
        bits |= each
    return bits
