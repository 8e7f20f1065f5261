"""Running the scheduled passes, round after round, until none changes anything."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from graphopt.findings import Code, Finding, GraphoptError, InternalError
from graphopt.ir import Listener, Node, is_attached
from graphopt.ops.core.signatures import schema_of
from graphopt.ops.core.validity import is_runtime_extra
from graphopt.pipeline.instruments import Instrument, require_sound
from graphopt.pipeline.order import STAGES
from graphopt.pipeline.registry import Pass
from graphopt.pipeline.scheduling import Step
from graphopt.pipeline.unit import Unit
from graphopt.rewrite import Change, Driver
from graphopt.rewrite.journal import LimitReached
from graphopt.rewrite.safety import invalidity

MAX_ROUNDS = 20


def run_pipeline(
    units: Sequence[Unit], steps: Sequence[Step], instruments: Sequence[Instrument] = ()
) -> None:
    """Several units are the ranks of one model: each step runs on all before the next begins."""
    for unit in units:
        unit.ranks = units
        for instrument in instruments:
            instrument.before_pipeline(unit)
    # A model's constants may hold NaN or overflow, which is no cause for NumPy to warn the user.
    with suppress(LimitReached), np.errstate(all="ignore"):
        units[0].journal.check_limit()
        if not _Manager(units, steps, instruments).run_rounds():
            last = units[0].journal.changes[-1]
            culprit = last.rule or last.pass_name
            message = f"rewriting stopped at its limit; '{culprit}' still fired"
            hint = f"the model is valid; --skip {last.pass_name} avoids the wasted time"
            units[0].findings.append(Finding(Code.NOT_CONVERGED, "warning", message, hint=hint))
    for unit in units:
        for instrument in reversed(instruments):
            instrument.after_pipeline(unit)


class _Manager:
    def __init__(
        self, units: Sequence[Unit], steps: Sequence[Step], instruments: Sequence[Instrument]
    ) -> None:
        self.units = units
        self.steps = steps
        self.instruments = instruments
        self.providers = {name: s for s in steps for entry in s for name in entry.provides}

    def run_rounds(self) -> bool:
        """Returns whether a fixpoint was reached: every step has seen the final graph."""
        idle, count = 0, len(self.steps)
        for turn in range(MAX_ROUNDS * count):
            edits = self._edits()
            if not self._run_everywhere(self.steps[turn % count]):
                return False
            idle = idle + 1 if self._edits() == edits else 0
            if idle == count:
                break
        return idle == count

    def _edits(self) -> list[int]:
        return [unit.journal.edits for unit in self.units]

    def _run_everywhere(self, step: Step) -> bool:
        """First runs again the provider of each need that a change has undone."""
        for need in (need for entry in step for need in entry.needs):
            provider = self.providers.get(need, step)
            has_lapsed = any(need not in unit.attributes for unit in self.units)
            if provider is not step and has_lapsed and not self._run_everywhere(provider):
                return False
        return all([self._run_step(step, unit) for unit in self.units])  # noqa: C419

    def _run_step(self, step: Step, unit: Unit) -> bool:
        for instrument in self.instruments:
            instrument.before_step(step, unit)
        before, converged = self._edits(), True
        if step[0].run is None:
            converged = Driver(unit.edit, [r for entry in step for r in entry.rules]).run()
        else:
            _run_pass(step[0], unit)
        changed = before != self._edits()
        if changed and not any(entry.changes_structure for entry in step):
            raise InternalError(
                f"pass '{step[0].name}' changed the graph, but declares that it doesn't"
            )
        if changed and (plugins := [entry.name for entry in step if entry.name not in STAGES]):
            require_sound(unit, plugins)  # They may have edited the graph past the rewriter.
        for rank in self.units if changed else ():
            rank.invalidate(set.intersection(*(set(entry.preserves) for entry in step)))
        unit.attributes.update(name for entry in step for name in entry.provides)
        for instrument in reversed(self.instruments):
            instrument.after_step(step, unit, changed)
        return converged


class _Additions(Listener):
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def node_added(self, node: Node) -> None:
        self.nodes.append(node)


def _run_pass(entry: Pass, unit: Unit) -> None:
    assert entry.run is not None
    journal, listeners, added = unit.journal, unit.model.graph.listeners, _Additions()
    edits, nodes, recorded = journal.edits, journal.nodes, len(journal.changes)
    for rank in unit.ranks:
        rank.edit.current_pass = entry.name
    listeners.append(added)
    try:
        entry.run(unit)
    except (GraphoptError, MemoryError):
        raise
    except Exception as error:
        raise InternalError(f"pass '{entry.name}': {error!r}") from error
    finally:
        listeners.remove(added)
    _check_additions(entry, added.nodes, unit)
    if journal.edits != edits and len(journal.changes) == recorded:
        journal.record(Change(entry.name, None, None), journal.nodes - nodes)


def _is_foreign(node: Node) -> bool:
    return schema_of(node) is None or is_runtime_extra(node, node.opset)


def _check_additions(entry: Pass, added: Sequence[Node], unit: Unit) -> None:
    """A pass may edit the graph without the rewriter, and then nothing can be undone."""
    for node in added:
        # What a function's body brings along is the file's own, and may be a runtime's operator.
        is_copy = node.origin is not None and node.origin.op_type == node.op_type
        if node.source is None and is_attached(node) and not (is_copy and _is_foreign(node)):
            refusal = invalidity(node, unit.edit)
            if refusal is not None or node.domain not in unit.model.opsets:
                reason = refusal.reason if refusal else f"nothing imports the domain {node.domain}"
                raise InternalError(f"pass '{entry.name}' wrote an invalid node: {reason}")
