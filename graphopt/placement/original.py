"""The original, as the operations that a rank's nodes may each be a part of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

from graphopt.inference import Inference
from graphopt.ir import ABSENT, Node, Value
from graphopt.ops import Effect, effect_of
from graphopt.placement.axes import Axes, Signature, axes_of
from graphopt.placement.constants import Constants, is_data
from graphopt.placement.facts import Fault, LostError, Placement
from graphopt.placement.tracing import Operation, Tracer, settings
from graphopt.placement.views import Root, View
from graphopt.placement.weights import read


class Computation:
    """One operation of the original, however many nodes repeat it."""

    def __init__(self, operation: Operation) -> None:
        self.node = operation.node
        self.operands = [operand and operand.view for operand in operation.operands]
        self.names = [
            operand.cut.name if operand and operand.cut else name
            for operand, name in zip(operation.operands, operation.names, strict=False)
        ]
        name = operation.source.label
        self.results = [View.of(Root(name, *result)) for result in operation.results]

    @cached_property
    def axes(self) -> Axes:
        pairs = zip(self.results, self.node.outputs, strict=True)
        views = [*filter(None, self.operands), *(v for v, value in pairs if value is not ABSENT)]
        if not self.operands or not all(view.is_ranked for view in views):
            return Axes((), ())
        shapes = [view and view.shape for view in self.operands]
        dtypes = views[0].root.dtype, self.results[0].root.dtype
        results = [view.shape for view in self.results]
        return axes_of(Signature(self.node, shapes, results, dtypes, self._integers))

    def _integers(self, index: int) -> list[int] | None:
        view = self.operands[index] if index < len(self.operands) else None
        return None if view is None or not is_data(view) else read(view).reshape(-1).tolist()


class Original(Tracer):
    def __init__(self, inference: Inference, constants: Constants, inputs: Sequence[Value]) -> None:
        super().__init__(inference, constants)
        self.fault: Fault | None = None
        self._computations: dict[Hashable, Computation] = {}
        self._by_roots: dict[Hashable, list[Computation]] = defaultdict(list)
        for value in inputs:
            self._give_root(value)
        for node in self.nodes(inference.model.graph):
            effect = effect_of(node)
            if effect & Effect.WRITES or node in inference.failures:
                problem = "overwrites its inputs" if effect & Effect.WRITES else "can't run"
                message = f"in the original, {node.title} {problem}"
                self.fault = self.fault or Fault(None, message, telling=False)
            elif effect is Effect.PURE and self._traced(node):
                continue
            for value in node.outputs:
                self._give_root(value)

    def compute(self, operation: Operation) -> list[Placement]:
        views = [operand and operand.view for operand in operation.operands]
        key = settings(operation.node), *views
        if key not in self._computations:
            self._computations[key] = Computation(operation)
            self._by_roots[_outline(operation.node, views)].append(self._computations[key])
        return [Placement(view) for view in self._computations[key].results]

    def candidates(self, operation: Operation) -> list[Computation]:
        """Those of the same operator on the same roots, whatever their weights."""
        views = [operand and operand.view for operand in operation.operands]
        return self._by_roots.get(_outline(operation.node, views), [])

    def all_of(self, key: str) -> list[Computation]:
        return [each for each in self._computations.values() if each.node.key == key]

    @cached_property
    def makers(self) -> Mapping[Root, Computation]:
        return {view.root: each for each in self._computations.values() for view in each.results}

    @cached_property
    def variables(self) -> Mapping[Root, list[tuple[str, View]]]:
        """The variables that are views of each root."""
        found = defaultdict(list)
        for value, known in self.known.items():
            if isinstance(known, Placement) and value is not ABSENT:
                found[known.view.root].append((value.name, known.view))
        return found

    def _traced(self, node: Node) -> bool:
        try:
            self.trace(node)
        except LostError:
            return False
        return True

    def _give_root(self, value: Value) -> None:
        fact = self.inference.fact(value)
        self.known[value] = Placement(View.of(Root(value.name, fact.dtype, fact.shape)))


def _outline(node: Node, views: Sequence[View | None]) -> Hashable:
    return node.key, frozenset(view.root for view in views if view and view.root.tensor is None)
