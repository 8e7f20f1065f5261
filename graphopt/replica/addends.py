"""Terms that are equal on all replicas, and that a sum across them therefore counts many times."""

from __future__ import annotations

from collections.abc import Iterator
from math import isclose

from graphopt.ir import Node, Tensor, Value
from graphopt.replica.exchanges import Exchange
from graphopt.replica.sweep import Sweep

_REARRANGEMENTS = ("Identity", "Reshape", "Transpose", "Cast", "Flatten", "Squeeze", "Unsqueeze")


def equal_addends(sweep: Sweep) -> Iterator[tuple[Exchange, Node, Value]]:
    """Each sum, with a node before it and the equal term which that adds."""
    seen: set[Node] = set()
    for exchange in sweep.exchanges.values():
        if exchange.collective.reduction == "sum" and exchange.inputs and not exchange.is_local:
            for node, term in _Sum(sweep, exchange).equal_terms(seen):
                yield exchange, node, term


class _Sum:
    def __init__(self, sweep: Sweep, exchange: Exchange) -> None:
        self.sweep = sweep
        self.exchange = exchange

    def equal_terms(self, seen: set[Node]) -> Iterator[tuple[Node, Value]]:
        pairs = zip(self.exchange.node.inputs, self.exchange.node.outputs, strict=False)
        stack = [x for x, total in pairs if not self._is_equal(x) and not self._is_averaged(total)]
        while stack:
            node = stack.pop().producer
            if node is None or node in seen:
                continue
            seen.add(node)
            if node.key in _REARRANGEMENTS:
                stack += node.inputs[:1]
            elif node.key in ("Add", "Sub", "Sum", "Gemm", "Conv"):
                for term in node.inputs[2:] if node.key in ("Gemm", "Conv") else node.inputs:
                    if not self._is_equal(term):
                        stack.append(term)
                    elif not self._is_harmless(node, term):
                        yield node, term

    def _is_equal(self, value: Value) -> bool:
        return self.exchange.agrees_within_groups(self.sweep.memory.always(value))

    def _is_averaged(self, total: Value) -> bool:
        """A mean counts an equal term once."""
        return bool(total.uses) and all(self._divides(user) for user, _ in total.uses)

    def _is_harmless(self, adder: Node, term: Value) -> bool:
        beta = adder.attributes.get("beta", 1)
        if beta == 0 or self._is_share(beta):
            return True
        if (node := term.produced_by("ConstantOfShape")) is not None:
            data = node.attributes.get("value")
            return not isinstance(data, Tensor) or not data.numpy().any()
        if (data := self.sweep.program.inferred(term)[0].constant) and not data.numpy().any():
            return True
        return term.producer is not None and self._divides(term.producer)

    def _divides(self, node: Node) -> bool:
        """Whether the node divides by the group's size. A number given at run time may be that."""
        if node.key not in ("Mul", "Div"):
            return False
        for value in node.inputs[node.key == "Div" :]:
            fact = self.sweep.program.inferred(value)[0]
            if fact.size == 1 and fact.constant is None and node.key == "Div":
                return True
            if fact.size == 1 and fact.constant is not None:
                number = fact.constant.numpy().item()
                if isinstance(number, int | float) and number:
                    return self._is_share(1 / number if node.key == "Div" else number)
        return False

    def _is_share(self, factor: object) -> bool:
        """Whether this is 1 over the group's size, as far as float16 can tell."""
        if not isinstance(factor, int | float) or not 2**-20 < factor <= 0.5:
            return False
        return isclose(factor * (self.exchange.size or round(1 / factor)), 1, rel_tol=1e-3)
