"""Where a float must keep every bit: 82 / 2 / 41 is 1, and 82 * (1 / 82) just below it."""

from __future__ import annotations

import enum

from graphopt.analyses.cache import AnalysisCache, analysis
from graphopt.analyses.queries import Queries
from graphopt.analyses.sensitivity import Sensitivity, read_inputs
from graphopt.analyses.signs import Signs
from graphopt.ir import Graph, Node, Value
from graphopt.ops import Effect, Trait, operator_of
from graphopt.ops.core.effects import own_effect


class Steps(Sensitivity):
    """The floats that may reach a Floor, a comparison, a quantization or another step."""

    def __init__(self, ask: Queries) -> None:
        super().__init__(ask)
        self._signs = Signs(ask)

    def notices(self, node: Node, index: int) -> bool:
        operator = operator_of(node)
        if operator is None:
            return not node.subgraphs or own_effect(node) is Effect.UNKNOWN
        if operator.effect is not Effect.PURE and own_effect(node) is Effect.UNKNOWN:
            return True
        if operator.steps and (steps := operator.steps(node, index)) is not None:
            return steps
        if self._signs.may_leave_domain(node, index):
            return True
        if Trait.STEPS not in operator.traits and not self._makes_no_float(node):
            return False
        return not node.subgraphs and index in read_inputs(node, node.output)

    def _makes_no_float(self, node: Node) -> bool:
        """Whatever makes an index, a count or a label of a float is a step."""
        for value in node.outputs:
            if value.uses and (dtype := self.ask.dtype(value)) and not dtype.is_float:
                return True
        return False


@analysis(Steps, "steps")
def _steps(unit: AnalysisCache, graph: Graph) -> Steps:
    return Steps(Queries(unit))


class _Origin(enum.IntFlag):
    CONSTANT = 0
    SIZES = enum.auto()
    DATA = enum.auto()


class Origins:
    """Whether a value is computed from sizes alone, with no input's elements in it."""

    def __init__(self) -> None:
        self._known: dict[Value, _Origin] = {}

    def is_from_sizes(self, value: Value) -> bool:
        stack = [value]
        while stack:
            if (waits_for := self._settle(stack[-1])) is None:
                stack.pop()
            else:
                stack.append(waits_for)
        return self._known[value] is _Origin.SIZES

    def _settle(self, value: Value) -> Value | None:
        """Note the value's origin, or give an input whose origin must be known first."""
        node = value.producer
        if node is None and not value.is_input:
            self._known[value] = _Origin.CONSTANT
            return None
        if node is None or node.subgraphs:
            sources = _handed_over(value)
            if unknown := [source for source in sources if source not in self._known]:
                return unknown[0]
            # A constant counts as a size here: it may be where a count starts.
            is_data = all(_Origin.DATA in self._known[source] for source in sources)
            self._known[value] = _Origin.DATA if is_data else _Origin.SIZES
            return None
        read = [node.inputs[index] for index in read_inputs(node, value)]
        origin = _Origin.SIZES if node.inputs and not read else _Origin.CONSTANT
        for source in read:
            if source not in self._known:
                return source
            origin |= self._known[source]
            if _Origin.DATA in origin:
                break
        self._known[value] = origin
        return None


def _handed_over(value: Value) -> list[Value]:
    """What crosses a subgraph's border to become this input or result, one way or another."""
    node = value.producer or value.graph.owner
    if node is None or node.key not in ("If", "Loop", "Scan"):
        return []
    if value.producer is None:
        index = value.graph.inputs.index(value)
        return node.inputs[index : index + 1]
    index = value.index + (node.key == "Loop")  # Its body gives a condition first.
    return [result for graph in node.subgraphs for result in graph.outputs[index : index + 1]]


@analysis(Origins, "origins")
def _origins(unit: AnalysisCache, graph: Graph) -> Origins:
    return Origins()
