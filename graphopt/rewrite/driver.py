"""The worklist driver: applies rewrite rules in graph order until none fires."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import NamedTuple, TypeAlias

from graphopt.analyses import AnalysisCache
from graphopt.inference import Inference
from graphopt.ir import Graph, Listener, Node, Value, Worklist, is_attached
from graphopt.ops import Family, is_a, is_pure
from graphopt.ops.core.signatures import schema_of
from graphopt.options.assumptions import Assumption
from graphopt.rewrite.rewriter import Rewriter, RuleFunction
from graphopt.rewrite.safety import Inexact

MAX_REWRITES_PER_NODE = 50


Root: TypeAlias = str | type[Family]


class RewriteRule(NamedTuple):
    name: str
    pass_name: str
    summary: str
    roots: tuple[Root, ...]
    function: RuleFunction
    changes: Inexact
    assumes: Assumption
    effects: bool  # Whether it is also offered nodes that aren't pure.


def editable_graphs(unit: AnalysisCache) -> Iterator[Graph]:
    """The graphs that passes may work on, outer ones first.

    That leaves out subgraphs of unknown operators, and any in which a node fails: a branch that
    is never taken may hold anything.
    """
    inference = unit.analysis(Inference)
    stack = [unit.model.graph]
    while stack:
        graph = stack.pop()
        if graph.owner is not None:
            inference.settle()
            if not is_attached(graph.owner) or inference.failure_in(graph):
                continue
        yield graph
        owners = (node for node in reversed(graph) if node.subgraphs and not node.protected)
        stack += (g for node in owners if schema_of(node) for g in reversed(node.subgraphs))


class Driver(Listener):
    def __init__(self, edit: Rewriter, rules: Sequence[RewriteRule]) -> None:
        self.edit = edit
        self.rules = rules
        self._families = {root for r in rules for root in r.roots if not isinstance(root, str)}
        self._by_key: dict[str, list[RewriteRule]] = {}
        self._worklist = Worklist(Graph())
        self._touched: list[Node] = []

    def run(self) -> bool:
        """Returns whether it converged."""
        # A pattern that needs a newer opset would only be matched again in vain.
        refusals = self.edit.journal.refusals
        for rule in self.rules:
            earlier = refusals.get(rule.name, {})
            refusals[rule.name] = {node: why for node, why in earlier.items() if why.opset}
        listeners = self.edit.model.graph.listeners
        listeners.append(self)
        try:
            converged = [self._drain(graph) for graph in editable_graphs(self.edit.unit)]
        finally:
            listeners.remove(self)
        return all(converged)

    def node_added(self, node: Node) -> None:
        self._touched.append(node)

    def node_removed(self, node: Node) -> None:
        self._worklist.discard(node)
        # Many rules wait for a value to have one user.
        self._touched += [user for value in node.inputs if (user := value.sole_user)]

    def input_changed(self, node: Node, index: int, old: Value) -> None:
        self._touched.append(node)
        if node.outputs and (user := node.output.sole_user):
            self._touched.append(user)

    def _queue_touched(self) -> None:
        worklist = self._worklist
        for node in self._touched:
            if node.live and node.graph is worklist.graph and self._rules_for(node):
                worklist.push(node)

    def _drain(self, graph: Graph) -> bool:
        edit = self.edit
        attempt, seconds, refusals = edit.attempt, edit.journal.seconds, edit.journal.refusals
        self._worklist = worklist = Worklist(graph, filter(self._rules_for, graph))
        budget = MAX_REWRITES_PER_NODE * (graph.size + 100)
        largest = graph.size
        while (node := worklist.pop()) is not None:
            pure = is_pure(node)
            start = perf_counter()
            for rule in self._rules_for(node):
                if not (pure or (rule.effects and not node.protected)):
                    continue
                if (earlier := refusals[rule.name].get(node)) and earlier.opset:
                    continue
                self._touched.clear()  # An attempt that was undone is no news.
                edit.current_pass = name = rule.pass_name
                fired = attempt(rule.name, node, rule.function, rule.changes, rule.assumes)
                seconds[name] = seconds.get(name, 0.0) - start + (start := perf_counter())
                if fired:
                    budget -= 1
                    self._queue_touched()
                    break
            if graph.size > largest and node.function is not None:
                budget += MAX_REWRITES_PER_NODE * (graph.size - largest)
                largest = graph.size
            if budget < 0:
                return False
        return True

    def _rules_for(self, node: Node) -> list[RewriteRule]:
        rules = self._by_key.get(node.key)
        if rules is None:
            families = {family for family in self._families if _is_in(node, family)}
            rules = self._by_key[node.key] = [
                rule
                for rule in self.rules
                if node.key in rule.roots or not families.isdisjoint(rule.roots)
            ]
        return rules


def _is_in(node: Node, family: type[Family]) -> bool:
    return not node.is_sink and (family is Family or is_a(node, family))
