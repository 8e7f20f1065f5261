"""The whole analysis, from starting facts to findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from graphopt.findings import Finding
from graphopt.inference import Inference
from graphopt.ir import Node, Value
from graphopt.replica.checks import (
    disagreeing_calls,
    doubts,
    drifting_state,
    hangs,
    is_redundant,
    redundant_collective,
    repeated_addends,
    shared_masks,
    uneven_operands,
    unmet_expectations,
)
from graphopt.replica.control import visit_control
from graphopt.replica.equality import EQUAL, Equality, arises
from graphopt.replica.exchanges import Exchange
from graphopt.replica.explanations import explain_difference, explain_equality, listing
from graphopt.replica.options import Declarations, ReplicaOptions
from graphopt.replica.partition import SINGLETONS
from graphopt.replica.program import Program
from graphopt.replica.seeds import Seeds
from graphopt.replica.steps import Drift, run_steps
from graphopt.replica.sweep import Sweep


class Analysis:
    def __init__(self, ranks: Sequence[Inference], options: ReplicaOptions, edited: bool) -> None:
        self.program = program = Program(ranks, options.replicas)
        self.declarations = Declarations(
            options, program.graph, program.extras, program.dims(), edited=edited
        )
        self._shapes: dict[Value, Equality] = {}
        self.sweep, self.drifts = self._run(strict=False)

    def value(self, value: Value) -> Equality:
        return self._certain(value) or self.sweep.memory.always(value)

    def value_at(self, value: Value, node: Node | None, *, done: bool) -> Equality:
        """Just before a node, or once it is `done`. Without a node, at the end of a step."""
        memory = self.sweep.memory
        if node is not None and node not in memory.spans:
            return self.value(value)
        tick = memory.now if node is None else memory.spans[node][done]
        return self._certain(value) or memory.at(value, tick)

    def shape(self, value: Value) -> Equality:
        known = self._certain(value) or self._shapes.get(value)
        return known or _shape(self.sweep, value)

    def explain(self, value: Value) -> list[str]:
        if self.program.count == 1:
            return ["there is only one replica"]
        if (fact := self.value(value)) is EQUAL:
            return [explain_equality(self.sweep, value)]
        return explain_difference(fact)

    @cached_property
    def provably_redundant(self) -> list[Exchange]:
        """The collectives that are redundant even if no default about weights or seeds holds."""
        if not any(map(is_redundant, self.sweep.exchanges.values())):
            return []
        return list(filter(is_redundant, self._run(strict=True)[0].exchanges.values()))

    def findings(self) -> Iterator[Finding]:
        sweep = self.sweep
        if self.program.mismatch is not None:
            yield self.program.mismatch
        if self.program.mismatch is not None or self.program.count == 1:
            return
        yield from unmet_expectations(sweep, self.declarations.expected)
        yield from hangs(sweep)
        yield from uneven_operands(sweep)
        yield from drifting_state(self.drifts)
        yield from repeated_addends(sweep)
        proved = {exchange.node for exchange in self.provably_redundant}
        for exchange in filter(is_redundant, sweep.exchanges.values()):
            sure = len(self.program.ranks) > 1 or exchange.node in proved
            yield redundant_collective(exchange, proved=sure)
        yield from shared_masks(sweep)
        yield from disagreeing_calls(sweep)
        yield from doubts(sweep)

    def summary(self) -> list[str]:
        program, graph = self.program, self.program.graph
        if program.mismatch is not None:
            return ["The rank files aren't built alike, so nothing is known to be equal."]
        facts = zip(graph.ports, map(self.value, graph.outputs), strict=True)
        differing = [port.name for port, fact in facts if fact is not EQUAL]
        replicas = "all replicas" if program.count is None else f"all {program.count} replicas"
        lines = [f"Every output is equal on {replicas}."]
        if differing:
            share = f"{len(graph.ports) - len(differing)} of {len(graph.ports)}"
            names = listing(differing)
            lines = [f"Outputs equal on {replicas}: {share}. May differ: {names}."]
        if self.drifts and program.count != 1:
            lines.append(f"State that drifts: {listing([v.name for v in self.drifts])}.")
        return lines

    def _run(self, *, strict: bool) -> tuple[Sweep, dict[Value, Drift]]:
        seeds = Seeds(self.program, self.declarations, strict=strict)
        sweep = Sweep(self.program, seeds, visit_control)
        if self.program.mismatch is not None:
            return sweep, {}
        with self.program.hiding(seeds.unlike_the_file()) as hidden:
            drifts = run_steps(sweep, self.declarations)
            if hidden and not strict:  # Later, inference will again know more than is true.
                self._shapes = {v: _shape(sweep, v) for v in self.program.values()}
        return sweep, drifts

    def _certain(self, value: Value) -> Equality | None:
        """The fact of every variable, in the two cases that leave nothing to work out."""
        if self.program.mismatch is not None:
            return arises(SINGLETONS, value, "is in rank files that aren't built alike", "unknown")
        return EQUAL if self.program.count == 1 else None


def _shape(sweep: Sweep, value: Value) -> Equality:
    # A write keeps the shape, so the content that the variable started with decides.
    memory = sweep.memory
    return sweep.sizes.shape(value, memory.facts.get(value) or memory.read(value))
