"""Running the scheduled passes, round after round, until none changes anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from graphopt.findings import Code, Finding, GraphoptError, InternalError, ModelError
from graphopt.ops.signatures import check_attributes
from graphopt.pipeline.driver import Driver
from graphopt.pipeline.journal import Change, LimitReached
from graphopt.pipeline.registry import Pass
from graphopt.pipeline.scheduling import Step
from graphopt.pipeline.unit import Unit

MAX_ROUNDS = 20


def run_pipeline(units: Sequence[Unit], steps: Sequence[Step]) -> None:
    """Several units are the ranks of one model: each step runs on all before the next begins."""
    for unit in units:
        unit.ranks = units
        for instrument in unit.instruments:
            instrument.before_pipeline(unit)
    # A model's constants may hold NaN or overflow, which is no cause for NumPy to warn the user.
    with suppress(LimitReached), np.errstate(all="ignore"):
        units[0].journal.check_limit()
        if not _run_rounds(units, steps):
            last = units[0].journal.changes[-1]
            message = f"rewriting stopped at its limit; '{last.rule or last.pass_name}' still fired"
            hint = f"the model is valid; --skip {last.pass_name} avoids the wasted time"
            units[0].findings.append(Finding(Code.NOT_CONVERGED, "warning", message, hint=hint))
    for unit in units:
        for instrument in reversed(unit.instruments):
            instrument.after_pipeline(unit)


def _run_rounds(units: Sequence[Unit], steps: Sequence[Step]) -> bool:
    """Returns whether a fixpoint was reached: every step has seen the final graph."""
    idle = 0
    for turn in range(MAX_ROUNDS * len(steps)):
        edits = sum(unit.journal.edits for unit in units)
        converged = [_run_step(steps[turn % len(steps)], unit) for unit in units]
        if not all(converged):
            return False
        idle = idle + 1 if sum(unit.journal.edits for unit in units) == edits else 0
        if idle == len(steps):
            break
    return idle == len(steps)


def _run_step(step: Step, unit: Unit) -> bool:
    for instrument in unit.instruments:
        instrument.before_step(step, unit)
    edits, converged = [rank.journal.edits for rank in unit.ranks], True
    with _blaming_attributes(unit):
        if step[0].run is None:
            converged = Driver(unit, [rule for entry in step for rule in entry.rules]).run()
        else:
            _run_pass(step[0], unit)
    changed = [
        rank for rank, count in zip(unit.ranks, edits, strict=True) if rank.journal.edits != count
    ]
    if changed and not any(entry.changes_structure for entry in step):
        raise InternalError(
            f"pass '{step[0].name}' changed the graph, but declares that it doesn't"
        )
    for rank in unit.ranks if changed else ():
        rank.invalidate(set.intersection(*(set(entry.preserves) for entry in step)))
    for instrument in reversed(unit.instruments):
        instrument.after_step(step, unit, unit in changed)
    return converged


def _run_pass(entry: Pass, unit: Unit) -> None:
    assert entry.run is not None
    journal = unit.journal
    edits, nodes, recorded = journal.edits, journal.nodes, len(journal.changes)
    for rank in unit.ranks:
        rank.current_pass = entry.name
    try:
        entry.run(unit)
    except (GraphoptError, MemoryError):
        raise
    except Exception as error:
        raise InternalError(f"pass '{entry.name}': {error!r}") from error
    if journal.edits != edits and len(journal.changes) == recorded:
        journal.record(Change(entry.name, None, None), journal.nodes - nodes)


@contextmanager
def _blaming_attributes(unit: Unit) -> Iterator[None]:
    """Passes take the attributes' types on trust, so a crash may be the model's fault."""
    try:
        yield
    except InternalError as error:
        for node in unit.model.graph.walk():
            if node.source is not None and (fault := check_attributes(node)) is not None:
                raise ModelError(f"{node.op_type} {node.label}: {fault}") from error
        raise
