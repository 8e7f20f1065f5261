"""Proving that a model fails where some input dims are 0 or tiny, by inferring it with those sizes.

A computed Reshape size of 0 copies another dim, so the plain shape may be false for empty inputs.
Most models don't get that far, or fail soon after, and then the plain shape holds in every run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

from graphopt.ir import Graph, Node, Value
from graphopt.ops import ContradictionError, Fact
from graphopt.symbolic import INT64_MAX, Condition, Dim, Expr, Symbol, bounds, product
from graphopt.symbolic.conditions import Same
from graphopt.symbolic.ranges import solve

Ceilings: TypeAlias = frozenset[tuple[Symbol, int]]
"""Input dims, each with the most that it may be."""

_SPARE_NODES = 2000  # All trials together infer this many nodes, and as many as the graph has.


class Trial(Protocol):
    """An inference under some ceilings."""

    failures: dict[Node, ContradictionError]
    conditions: dict[Node, list[Condition]]

    def fact(self, value: Value) -> Fact: ...
    def close(self) -> None: ...


class EmptyInputs:
    def __init__(self, graph: Graph, start: Callable[[Ceilings], Trial]) -> None:
        self._graph = graph
        self._start = start
        self._verdicts: dict[Ceilings, bool] = {}
        self._budget = graph.size + _SPARE_NODES

    def stop_trying(self) -> None:
        """Once the graph is edited, it may hold nodes that are only proposed."""
        self._budget = 0

    def go_by(self, other: EmptyInputs) -> None:
        """A trial starts none of its own, but may use what earlier ones proved."""
        self._verdicts, self._budget = other._verdicts, 0

    def is_never_zero(self, size: Dim) -> bool:
        """Whether the size is 0 only on inputs on which the model fails."""
        if (ranges := solve(size, 0, 0)) is None:
            return True
        ceilings = {
            (each, found.hi)
            for found in ranges
            if found.hi is not None
            for each in _at_most_as_large(found.core)
        }
        return bool(ceilings) and self._fail(frozenset(ceilings))

    def _fail(self, ceilings: Ceilings) -> bool:
        """Whether every run fails in which all of these input dims are so small."""
        if any(fails and fewer <= ceilings for fewer, fails in self._verdicts.items()):
            return True
        if ceilings not in self._verdicts and self._budget > 0:
            self._verdicts[ceilings] = False
            self._verdicts[ceilings] = self._try(ceilings)
        return self._verdicts.get(ceilings, False)

    def _try(self, ceilings: Ceilings) -> bool:
        trial = self._start(ceilings)
        try:
            for node in self._graph:
                self._budget -= 1
                if self._budget < 0:
                    break
                if not _is_strict(node, trial):
                    continue
                if node in trial.failures:
                    return True
                for factors in _vanishing_products(trial.conditions, node):
                    return all(self._fail(ceilings | {(factor, 0)}) for factor in factors)
            return False
        finally:
            trial.close()


def _is_strict(node: Node, trial: Trial) -> bool:
    """Whether the runtime fails where inference does. It skips many checks on empty tensors."""
    if node.key not in ("Reshape", "Conv") or len(node.inputs) < 2 or not node.outputs:
        return False
    trial.fact(node.outputs[0])
    if node.key == "Conv":
        return True
    shape, target = trial.fact(node.inputs[0]).shape, trial.fact(node.inputs[1])
    if shape is None or node.attributes.get("allowzero"):
        return False
    return 0 in shape or (
        target.symbolic is not None and 0 in target.symbolic.flat[len(shape) :].tolist()
    )


def _vanishing_products(
    conditions: Mapping[Node, list[Condition]], node: Node
) -> Iterator[Sequence[Symbol]]:
    """The factors of each product of input dims that the node needs to be 0."""
    for condition in conditions.get(node, ()):
        if isinstance(condition, Same) and 0 in condition.operands:
            count = sum(condition.operands)
            if isinstance(count, Expr) and len(count.terms) == 1 and not count.const:
                factors = count.terms[0][0]
                symbols = [f for f in factors if isinstance(f, Symbol) and _is_free(f)]
                if len(symbols) == len(factors):
                    yield symbols


def _at_most_as_large(size: Expr) -> list[Symbol]:
    """The input dims that can't exceed a size: itself, or the terms of a sum."""
    if any(factor < 0 or bounds(product(atoms))[0] < 0 for atoms, factor in size.terms):
        return []
    alone = (atoms[0] for atoms, _ in size.terms if len(atoms) == 1)
    return [atom for atom in alone if isinstance(atom, Symbol) and not atom.opaque]


def _is_free(dim: Symbol) -> bool:
    return not dim.opaque and dim.hi == INT64_MAX
