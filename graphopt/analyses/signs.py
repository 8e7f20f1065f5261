"""Whether rounding further up could take a float to 0 or past it, as in a difference."""

from __future__ import annotations

import enum

from graphopt.analyses.queries import Queries
from graphopt.analyses.sensitivity import read_inputs
from graphopt.analyses.spans import span_of
from graphopt.ir import Node, Value
from graphopt.ops import Trait, has_trait

_LOOK_BACK = 24  # Nodes.


class Sign(enum.IntEnum):
    NONNEGATIVE = 0
    STEADY = 1  # It is exact, or a product of such numbers.
    FRAIL = 2


class Signs:
    def __init__(self, ask: Queries) -> None:
        self.ask = ask
        self._known: dict[Value, Sign] = {}

    def may_leave_domain(self, node: Node, index: int) -> bool:
        """Whether rounding ahead of this input could make the result NaN or infinite."""
        if (node.key, index) == ("Pow", 0):
            exponent = self.ask.scalar(node.inputs[1])
            minds = exponent is None or not (exponent >= 0 and exponent % 1 == 0)
        else:
            minds = (node.key, index) in (("Sqrt", 0), ("Log", 0), ("Reciprocal", 0), ("Div", 1))
        return minds and self._of(node.inputs[index], _LOOK_BACK) is Sign.FRAIL

    def _of(self, value: Value, depth: int) -> Sign:
        if value not in self._known:
            fact, node = self.ask.fact(value), value.producer
            if fact.dtype and not fact.dtype.is_float:
                sign = Sign.NONNEGATIVE if span_of(value, self.ask).low >= 0 else Sign.STEADY
            elif (array := self.ask.array(value)) is not None:
                sign = Sign.NONNEGATIVE if (array >= 0).all() else Sign.STEADY
            elif node is None:
                is_carried = value.is_input and value.graph.owner is not None
                sign = Sign.FRAIL if is_carried else Sign.STEADY
            else:
                sign = self._of_result(node, value, depth - 1) if depth else Sign.FRAIL
            self._known[value] = sign
        return self._known[value]

    def _of_result(self, node: Node, value: Value, depth: int) -> Sign:
        if has_trait(node, Trait.NONNEGATIVE) or self._is_square(node):
            return Sign.NONNEGATIVE
        operands = (node.inputs[index] for index in read_inputs(node, value))
        floats = [each for each in operands if self.ask.dtype(each).is_float]
        signs = [self._of(each, depth) for each in floats or node.inputs[:1]]
        if node.key == "Max" and Sign.NONNEGATIVE in signs:
            return Sign.NONNEGATIVE
        if node.key == "Clip" and min(self.ask.setting(node, "min") or (-1,)) >= 0:
            return Sign.NONNEGATIVE
        if any(has_trait(node, each) for each in (Trait.KEEPS_SIGN, Trait.MOVES, Trait.SELECTS)):
            return max(signs)
        is_sum = has_trait(node, Trait.SUMS) or has_trait(node, Trait.CONTRACTS)
        return Sign.NONNEGATIVE if is_sum and not any(signs) else Sign.FRAIL

    def _is_square(self, node: Node) -> bool:
        if node.key == "Pow":
            return (self.ask.scalar(node.inputs[1]) or 1) % 2 == 0
        return node.key == "Mul" and node.inputs[0] is node.inputs[1]
