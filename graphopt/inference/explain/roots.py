"""Tracing each unknown shape to the roots of what it lacks."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.kinds import is_broken
from graphopt.inference.engine.solver import Inference
from graphopt.ir import ABSENT, Graph, Node, Value
from graphopt.ops import Effect, Need, effect_of
from graphopt.ops.core.evaluation import MAX_CAUSES
from graphopt.ops.core.traits import MEASURES

Needs = frozenset[Need]


class Roots:
    """A missing value that is computed from unknown shapes is blamed on what those lack.

    Otherwise one unknown operator would show as a cause of its own at every later Reshape.
    """

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self.blocked: dict[Need, list[Value]] = {}  # Producers first. A root blocks itself.
        self._derived: dict[Value, Needs] | None = None
        by_fact: dict[Hashable, list[Need]] = {}
        runs: dict[Graph, bool] = {}
        for value in inference.variables():
            fact = inference.fact(value)
            if (
                roots := by_fact.get(key := (fact.type, fact.causes) if fact.dtype else fact)
            ) is None:
                roots = by_fact[key] = list(self.behind(inference.missing(value)))
            if roots:
                if value.graph not in runs:
                    runs[value.graph] = inference.reach_of(value.graph) is not Reach.NEVER
                for root in roots if runs[value.graph] else ():
                    self.blocked.setdefault(root, []).append(value)

    def behind(self, needs: Needs) -> Needs:
        if all(need.what == "shape" for need in needs):
            return needs
        if self._derived is None:
            self._derived = {}
            for node in self.inference.nodes():
                if roots := self._roots_of_result(node):
                    self._derived.update(dict.fromkeys(node.outputs, roots))
        derived = self._derived
        found = (derived.get(n.variable, [n]) if n.what == "value" else [n] for n in needs)
        return Needs().union(*found)

    def is_error(self, root: Need) -> bool:
        """Whether a finding already reports this root."""
        return root.variable.producer in self.inference.failures or is_broken(root.variable)

    def _roots_of_result(self, node: Node) -> Needs | None:
        """None where the node reads data of the model's."""
        inference, derived = self.inference, self._derived or {}
        if node.key in MEASURES and node.inputs:
            return self.behind(inference.missing(node.inputs[0]))
        roots: set[Need] = set()
        for value in node.inputs:
            fact = inference.fact(value)
            if fact.symbolic is not None:
                roots |= self.behind(inference.symbols.missing(s for s in fact.symbols if s.opaque))
            elif value in derived:
                roots |= derived[value]
            elif fact.constant is None and value is not ABSENT:
                return None
        traceable = 0 < len(roots) <= MAX_CAUSES and not node.subgraphs
        return Needs(roots) if traceable and effect_of(node) is Effect.PURE else None


def in_order(needs: Iterable[Need]) -> list[Need]:
    """Sets of needs hash by address, so anything shown to the user goes through here."""
    return sorted(needs, key=lambda need: (need.variable.name, need.what))
