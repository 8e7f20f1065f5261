"""Running the model again and again, until the state that it keeps has no more to lose."""

from __future__ import annotations

from typing import NamedTuple

from graphopt.ir import Value
from graphopt.replica.equality import Equality, meet
from graphopt.replica.options import Declarations
from graphopt.replica.sweep import Sweep


class Drift(NamedTuple):
    step: int  # The first that may start with the replicas further apart; they count from 1.
    fact: Equality


def run_steps(sweep: Sweep, declarations: Declarations) -> dict[Value, Drift]:
    """Afterwards the sweep's facts hold in every step. Returns the state that drifts."""
    program, memory = sweep.program, sweep.memory
    starts = dict(sweep.seeds.facts)
    drifts: dict[Value, Drift] = {}

    def begin() -> None:
        memory.begin_step()
        sweep.sizes.begin_step(starts)
        for value, fact in starts.items():
            memory.define(value, fact)

    def carry(fact: Equality, target: Value) -> bool:
        if target not in starts or (lower := meet(starts[target], fact)) is starts[target]:
            return False
        fell = lower.blocks != starts[target].blocks
        starts[target] = lower
        return fell

    for training in program.training:
        begin()
        sweep.run(training.initialization)
        for new, bound in training.resets:
            carry(memory.read(new).then(bound, f"is initialized from {new.name}"), bound)

    links = declarations.state + [link for each in program.training for link in each.updates]
    step, settled = 1, False
    while not settled:
        step, settled = step + 1, True
        sweep.check_progress(step, "steps")
        begin()
        for graph in (program.graph, *(training.algorithm for training in program.training)):
            sweep.run(graph)
        ends = [(memory.read(value), value) for value in starts if value in memory.cells]
        for new, target in links:
            reason = f"receives {new.name} at the end of each step"
            ends.append((memory.read(new).then(target, reason), target))
        for fact, target in ends:
            if carry(fact, target):
                settled = False
                drifts.setdefault(target, Drift(step, starts[target]))
    return drifts
