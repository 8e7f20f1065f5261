"""Hooks around the pipeline, each step and each analysis."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from graphopt.findings import InternalError, UsageError
from graphopt.inference import Inference
from graphopt.ir import format_graph, violations
from graphopt.pipeline.registry import PASSES
from graphopt.pipeline.scheduling import Step
from graphopt.pipeline.unit import Unit


class Instrument:
    def before_pipeline(self, unit: Unit) -> None: ...
    def after_pipeline(self, unit: Unit) -> None: ...
    def before_step(self, step: Step, unit: Unit) -> None: ...
    def after_step(self, step: Step, unit: Unit, changed: bool) -> None: ...
    def before_analysis(self, name: str, unit: Unit) -> None: ...
    def after_analysis(self, name: str, unit: Unit) -> None: ...


class Timer(Instrument):
    """Seconds by analysis and by pass, each without the analyses that it asked for.

    Passes that share a walk are charged for their own rules; the walk itself goes to the first.
    """

    def __init__(self) -> None:
        self.passes: dict[str, float] = {}
        self.analyses: dict[str, float] = {}
        self._open: list[float] = []

    def before_step(self, step: Step, unit: Unit) -> None:
        self._open.append(time.perf_counter())

    def after_step(self, step: Step, unit: Unit, changed: bool) -> None:
        rest = self._close()
        for entry in step[1:]:
            rest -= (seconds := unit.journal.seconds.pop(entry.name, 0.0))
            self.passes[entry.name] = self.passes.get(entry.name, 0.0) + seconds
        self.passes[step[0].name] = self.passes.get(step[0].name, 0.0) + max(rest, 0.0)

    def before_analysis(self, name: str, unit: Unit) -> None:
        self._open.append(time.perf_counter())

    def after_analysis(self, name: str, unit: Unit) -> None:
        self.analyses[name] = self.analyses.get(name, 0.0) + self._close()

    def _close(self) -> float:
        seconds = time.perf_counter() - self._open.pop()
        self._open = [start + seconds for start in self._open]
        return seconds


class PrintAfter(Instrument):
    """Prints the graph the first time that one of these passes runs, and after later changes."""

    def __init__(self, names: Sequence[str], write: Callable[[str], object]) -> None:
        for name in names:
            if name != "all" and name not in PASSES:
                raise UsageError.unknown("pass", name, PASSES)
        self.names = names
        self.write = write
        self._printed: set[str] = set()

    def after_step(self, step: Step, unit: Unit, changed: bool) -> None:
        names = ", ".join(e.name for e in step if e.name in self.names or "all" in self.names)
        if names and (changed or names not in self._printed):
            self._printed.add(names)
            fact = unit.analysis(Inference).fact
            self.write(
                f"// after {names}\n{format_graph(unit.model.graph, lambda v: str(fact(v)))}"
            )


class CheckEach(Instrument):
    """Stops at the first step that breaks the IR's invariants or makes a node fail."""

    def before_pipeline(self, unit: Unit) -> None:
        unit.edit.strict = True

    def after_step(self, step: Step, unit: Unit, changed: bool) -> None:
        if changed:
            require_sound(unit, [entry.name for entry in step])


def require_sound(unit: Unit, passes: Sequence[str]) -> None:
    if problem := next(violations(unit.model.graph), None) or _failure(unit):
        raise InternalError(f"after {', '.join(passes)}: {problem}")


def _failure(unit: Unit) -> str | None:
    fresh = Inference(unit.model, for_rewriting=True)
    fresh.settle()
    fresh.close()
    failed = (node for node in fresh.failures if node.graph is unit.model.graph)
    return next((f"{node.label} fails: {fresh.failures[node]}" for node in failed), None)
