"""One command on many models, each on its own."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from graphopt.findings import GraphoptError
from graphopt.gates.checks import Gatekeeper
from graphopt.io.signals import unwinding_on_termination
from graphopt.report.model import Report


def run_each(
    command: str,
    tasks: Sequence[tuple[Path, Callable[[], Report]]],
    gatekeeper: Gatekeeper,
    jobs: int,
    progress: Callable[[str], object],
) -> Report:
    """A task is a model and the work on it. A model that fails doesn't stop the others."""
    guarded = [(model, partial(_guarded, command, model, work)) for model, work in tasks]
    outcomes: Iterable[Report] = (work() for _, work in guarded)
    if (jobs := min(jobs or os.cpu_count() or 1, len(tasks))) > 1:
        from graphopt.commands.workers import in_parallel

        outcomes = in_parallel(command, guarded, jobs)
    reports = []
    for each in outcomes:
        reports.append(each)
        progress(f"{len(reports)} of {len(tasks)}: {each.model}")
    report = Report(command, written=[path for r in reports for path in r.written], reports=reports)
    gatekeeper.judge_many(report)
    return report


def _guarded(command: str, model: Path, work: Callable[[], Report]) -> Report:
    with unwinding_on_termination():
        try:
            report = work().detached()
        except Exception as error:
            report = Report.of_error(command, str(model), GraphoptError.covering(error))
    gc.collect()  # Closes the model's files, also where automatic collection is off.
    return report
