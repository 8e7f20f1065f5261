"""A whole verification: choose inputs, compare, and trace a difference to its cause."""

from __future__ import annotations

import bisect
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from graphopt.findings import Code, Finding
from graphopt.inference import Pins, infer_model
from graphopt.io import Annotations
from graphopt.ir import Model
from graphopt.rewrite import Change
from graphopt.verify.inputs import read_arrays
from graphopt.verify.interfaces import interface_difference, narrowed
from graphopt.verify.judging import Judge, Judgement, Outcome, Reference, lasting_differences
from graphopt.verify.options import VerifyOptions
from graphopt.verify.runtime import RunError, Runtime, require_runtime
from graphopt.verify.trials import Trial, trials

_NO_PINS = Pins()
_WHY_NOT = {
    Outcome.RANDOM: "it is random",
    Outcome.CHAOTIC: "rounding alone moves it as much",
}


class History(NamedTuple):
    """How the candidate came about. `replay(n)` gives the model after the first n changes."""

    changes: Sequence[Change]
    replay: Callable[[int], Model]


class Compared(NamedTuple):
    name: str
    outcome: Literal["same", "different", "not verified"]
    error: float | None
    note: str | None


class Verdict(NamedTuple):
    outcome: Literal["passed", "partial", "failed"]
    findings: list[Finding]
    runs: Sequence[dict[str, int]] = ()
    outputs: Sequence[Compared] = ()
    inner_tensors: int = 0  # Those found to agree, where the outputs alone didn't settle it.


def prepare_verification(options: VerifyOptions) -> None:
    """Raise now what would otherwise be raised after the long work."""
    require_runtime()
    if options.input_data is not None:
        read_arrays(options.input_data)


def verify(
    original: Model,
    candidate: Model,
    options: VerifyOptions,
    *,
    pins: Pins = _NO_PINS,
    annotations: Annotations | None = None,
    history: History | None = None,
) -> Verdict:
    if problem := interface_difference(original, candidate, pins):
        return _failed(problem)
    inference = infer_model(original, narrowed(original, candidate, pins), False)
    with tempfile.TemporaryDirectory(prefix="graphopt-") as folder, closing(Runtime()) as runtime:
        reference = Reference(inference, options, runtime, Path(folder))
        try:
            return _compare(Judge(reference, candidate, annotations, "candidate"), options, history)
        except RunError as error:
            hint = None if error.loading else "give inputs on which it runs with --input-data"
            return _failed(
                f"nothing could be compared, as the original doesn't run: {error}", hint=hint
            )


def _compare(judge: Judge, options: VerifyOptions, history: History | None) -> Verdict:
    runs: list[dict[str, int]] = []
    outputs: dict[str, Judgement] = {}
    agreeing: set[str] = set()
    for trial in trials(judge.reference, options):
        runs.append(trial.sizes)
        found = _examine(judge, trial, probing=len(runs) == 1)
        for name, judgement in found.outputs.items():
            outputs[name] = max(outputs.get(name, judgement), judgement, key=_gravity)
        agreeing.update(
            name for name, inner in found.inner.items() if inner.outcome is Outcome.SAME
        )
        if found.problem is not None:
            finding = _difference(judge, trial, found, history)
            return Verdict("failed", [finding], runs, _listed(outputs))
    left_out = {name: _WHY_NOT[j.outcome] for name, j in outputs.items() if j.outcome in _WHY_NOT}
    if not left_out:
        return Verdict("passed", [], runs, _listed(outputs))
    details = tuple(f"{name}: {why}" for name, why in left_out.items())
    if len(left_out) == len(outputs) and not agreeing:
        failure = _failed("nothing could be compared", details=details)
        return failure._replace(runs=runs, outputs=_listed(outputs))
    message = f"not verified: {', '.join(left_out)}"
    warning = Finding(Code.PARTLY_VERIFIED, "warning", message, details=details)
    return Verdict("partial", [warning], runs, _listed(outputs), len(agreeing))


class _Found(NamedTuple):
    problem: str | None
    variable: str | None
    outputs: dict[str, Judgement]
    inner: dict[str, Judgement]


def _examine(judge: Judge, trial: Trial, *, probing: bool) -> _Found:
    """With `probing`, inner tensors stand in for outputs that can't be compared."""
    try:
        outputs = judge.outputs(trial.feed, trial.expected)
    except RunError as error:
        verb = "load" if error.loading else "run where the original does"
        return _Found(f"the candidate doesn't {verb}: {error}", None, {}, {})
    worst = max((judgement.outcome for judgement in outputs.values()), default=Outcome.SAME)
    looks_inside = worst is Outcome.DIFFERENT or (worst is not Outcome.SAME and probing)
    inner = judge.inner_tensors(trial.feed) if looks_inside else {}
    judged = inner | outputs
    differing = lasting_differences(judge.reference, judged) if looks_inside else []
    differing += [name for name in outputs if outputs[name].outcome is Outcome.DIFFERENT]
    if not differing:
        return _Found(None, None, outputs, inner)
    first, gap = differing[0], judged[differing[0]].gap
    return _Found(f"the results first differ at {first}: {gap.detail}", first, outputs, inner)


def _difference(judge: Judge, trial: Trial, found: _Found, history: History | None) -> Finding:
    assert found.problem is not None
    sizes = ", ".join(f"{name}={size}" for name, size in trial.sizes.items())
    finding = Finding(Code.VERIFICATION_FAILED, "error", found.problem, variable=found.variable)
    finding = finding._replace(details=(f"with {sizes}",) if sizes else ())
    if history is None:
        return finding
    count = _first_bad_change(judge.reference, trial, history)
    if not 0 < count <= len(history.changes):
        culprit = "the opset upgrade" if count == 0 else "the shapes written into the model"
        return finding._replace(details=(*finding.details, f"at fault: {culprit}"))
    change = history.changes[count - 1]
    rule = f"rule '{change.rule}' of " if change.rule else ""
    where = f", at node {change.node}" if change.node else ""
    return finding._replace(
        message=f"{finding.message}; at fault is {rule}pass '{change.pass_name}'{where}",
        hint=f"--skip {change.pass_name} works around it",
    )


def _first_bad_change(reference: Reference, trial: Trial, history: History) -> int:
    """The least number of changes after which the model is wrong, found by bisection."""

    def is_wrong(count: int) -> bool:
        judge = Judge(reference, history.replay(count), None, f"after{count}")
        try:
            return _examine(judge, trial, probing=True).problem is not None
        finally:
            shutil.rmtree(judge.staged.path.parent, ignore_errors=True)

    return bisect.bisect_left(range(len(history.changes) + 1), True, key=is_wrong)


def _gravity(judgement: Judgement) -> tuple[int, float]:
    return judgement.outcome, judgement.gap.error


def _listed(outputs: dict[str, Judgement]) -> list[Compared]:
    return [
        Compared(name, "not verified", None, _WHY_NOT[outcome])
        if outcome in _WHY_NOT
        else Compared(name, "same", gap.error, None)
        if outcome is Outcome.SAME
        else Compared(name, "different", gap.error, gap.detail)
        for name, (outcome, gap) in outputs.items()
    ]


def _failed(message: str, *, details: tuple[str, ...] = (), hint: str | None = None) -> Verdict:
    finding = Finding(Code.VERIFICATION_FAILED, "error", message, details=details, hint=hint)
    return Verdict("failed", [finding])
