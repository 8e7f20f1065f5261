"""Which values may share memory, so that overwriting one may change another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from graphopt.ir import ABSENT, Graph, Node, Value
from graphopt.ops.core.table import operator_of


def written_by(node: Node) -> list[int]:
    """The positions of the inputs that the node itself overwrites."""
    operator = operator_of(node)
    if operator is None or not operator.writes:
        return []
    indices = operator.writes(node) if callable(operator.writes) else operator.writes
    return [index for index in indices if node.optional(index) is not None]


class AliasGraph:
    """Links each value to those in whose memory it may lie."""

    def __init__(self, nodes: Iterable[Node], inner: Callable[[Node], Sequence[Graph]]) -> None:
        """`inner` gives a node's subgraphs, or the body of the function that it calls."""
        self._bases: dict[Value, list[Value]] = defaultdict(list)
        self._views: dict[Value, list[Value]] = defaultdict(list)
        for node in nodes:
            graphs = inner(node)
            for view, base in _passed_on(node, graphs) if graphs else _viewed(node):
                if view is not ABSENT and base is not ABSENT:
                    self._bases[view].append(base)
                    self._views[base].append(view)

    def overlapping(self, values: Iterable[Value]) -> list[Value]:
        """These, and all that may share memory with one. Two items of a sequence don't."""
        return _reachable(_reachable(values, self._bases), self._views)


def _reachable(start: Iterable[Value], edges: Mapping[Value, list[Value]]) -> list[Value]:
    found = list(dict.fromkeys(start))
    seen = set(found)
    for value in found:
        for neighbour in edges.get(value, ()):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


def _viewed(node: Node) -> Iterator[tuple[Value, Value]]:
    operator = operator_of(node)
    if operator is not None and operator.aliases is not None:
        for output, index in operator.aliases(node):
            if output < len(node.outputs) and index < len(node.inputs):
                yield node.outputs[output], node.inputs[index]
    else:
        # Of a writer that a user declared, any output may be another name for what it wrote.
        yield from ((v, node.inputs[index]) for index in written_by(node) for v in node.outputs)


def _passed_on(node: Node, graphs: Sequence[Graph]) -> Iterator[tuple[Value, Value]]:
    """Runtimes hand tensors into and out of a subgraph without copying them."""
    for graph in graphs:
        formals, actuals, results = graph.inputs, node.inputs, graph.outputs
        if node.key == "Loop":
            formals, actuals, results = formals[2:], actuals[2:], results[1:]
        elif len(formals) < len(actuals):
            actuals = [value for value in actuals if value is not ABSENT]
        yield from zip(formals, actuals, strict=False)
        yield from zip(node.outputs, results, strict=False)
        if node.key in ("Loop", "Scan"):
            yield from zip(formals, results, strict=False)
            yield from zip(node.outputs, actuals, strict=False)  # After no trips.
