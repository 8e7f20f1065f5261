"""A whole verification: choose inputs, compare, and trace a difference to its cause."""

from __future__ import annotations

import bisect
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

from graphopt.findings import Finding, UsageError
from graphopt.inference import Inference, Pins, infer_model
from graphopt.io import Annotations
from graphopt.ir import DType, Model
from graphopt.options.assumptions import Assumption
from graphopt.rewrite import Change
from graphopt.runtimes.process import RunError, Runtime, require_runtime
from graphopt.verify import survey
from graphopt.verify.adapters import Adapter
from graphopt.verify.coverage import Coverage
from graphopt.verify.inputs import Style, read_samples
from graphopt.verify.interfaces import adapter_between, interface_difference, narrowed
from graphopt.verify.judging import Examination, Judge
from graphopt.verify.options import VerifyOptions
from graphopt.verify.rounding import Standard
from graphopt.verify.sampling import INPUT_DATA_HINT, Staging, staged_reference
from graphopt.verify.search import Search
from graphopt.verify.tally import Tally, Verdict, failure
from graphopt.verify.trials import Trial, Trials, given_trials

_NO_PINS = Pins()
_LOOKS_INSIDE = 3  # In so many runs, inner tensors stand in for outputs that can't be compared.


class History(NamedTuple):
    """How the candidate came about. `replay(n)` gives the model after the first n changes."""

    changes: Sequence[Change]
    replay: Callable[[int], Model]


def prepare_verification(options: VerifyOptions) -> None:
    """Raise now what would otherwise be raised after the long work."""
    require_runtime()
    limits = {"--rtol": options.rtol, "--atol": options.atol, "--max-error": options.max_error}
    for flag, limit in limits.items():
        if limit is not None and not limit >= 0:  # No error would ever be above a NaN.
            raise UsageError(f"{flag} must be a number from 0 up, but is {limit}")
    if options.max_error is not None and (options.rtol, options.atol) != (None, None):
        raise UsageError("--max-error replaces --rtol and --atol: give one or the other")
    for _ in read_samples(options):
        pass


def verify(
    original: Model,
    candidate: Model,
    options: VerifyOptions,
    *,
    pins: Pins = _NO_PINS,
    assumed: Assumption = Assumption.NONE,
    annotations: Annotations | None = None,
    history: History | None = None,
    adapter: Adapter | None = None,
    runtime: Runtime | None = None,
    staging: Staging = staged_reference,
) -> Verdict:
    """With an `adapter`, the interfaces may differ. The candidate runs on `runtime`, if given."""
    with closing(Inference(candidate)) as theirs:
        if adapter is None:
            with closing(Inference(original)) as declared:
                if problem := interface_difference(declared, theirs, pins):
                    return Verdict("failed", [failure(problem)])
                adapter, pins = adapter_between(declared, theirs), narrowed(declared, theirs, pins)
        with (
            closing(infer_model(original, pins, False)) as ours,
            staging(ours, adapter, options.seed) as reference,
        ):
            precisions = [survey.least_precise(inference) for inference in (ours, theirs)]
            least = max(precisions, key=survey.RTOL.__getitem__)
            standard = Standard.of(options, least, survey.has_steps(reference.flow))
            runtime = runtime or reference.runtime
            judge = Judge(reference, standard, candidate, annotations, runtime, "candidate")
            is_halved = len(set(precisions)) > 1 and least not in (DType.FLOAT, DType.DOUBLE)
            approximate = is_halved or options.max_error is not None
            trials, coverage = _plan(judge, theirs, options, assumed, approximate)
            try:
                return _compare(trials, Tally(judge, coverage, approximate=approximate), history)
            except RunError as error:
                message = f"nothing could be compared, as the original doesn't run: {error}"
                hint = None if error.loading else INPUT_DATA_HINT
                return Verdict("failed", [failure(message, hint=hint)])


def _plan(
    judge: Judge, theirs: Inference, options: VerifyOptions, assumed: Assumption, approximate: bool
) -> tuple[Iterable[Trial], Coverage]:
    reference, generated = judge.reference, not options.input_data
    mild = approximate or judge.standard.precision not in (DType.FLOAT, DType.DOUBLE)
    coverage = Coverage(reference.flow, masks=generated and not mild, variety=generated)
    reference.trace(coverage.places)
    if not generated:
        return given_trials(reference, options), coverage
    trials = Trials(reference, theirs, finite=mild or Assumption.FINITE in assumed)
    coverage.watch(trials.profiles)
    return Search(trials, coverage, judge.standard.tolerance, assumed, mild=mild), coverage


def _compare(trials: Iterable[Trial], tally: Tally, history: History | None) -> Verdict:
    judge, first = tally.judge, None
    for trial in trials:
        first = first or trial
        thorough = tally.looks_inside < _LOOKS_INSIDE
        look_inside = tally.approximate and trial is first
        found = judge.examine(trial, thorough=thorough, look_inside=look_inside)
        tally.add(trial, found)
        if found.problem is not None:
            return tally.failed(_difference(judge, trial, found, history))
    if first and tally.left_out() and not tally.inner:
        found = judge.examine(first, thorough=True, look_inside=True)
        tally.add(first, found)
        if found.problem is not None:
            return tally.failed(_difference(judge, first, found, history))
    if obstacle := judge.obstacle_to_deploying():
        return tally.failed(failure(obstacle))
    return tally.verdict()


def _difference(judge: Judge, trial: Trial, found: Examination, history: History | None) -> Finding:
    assert found.problem is not None
    numbers = trial.setting | trial.sizes
    given = ", ".join(f"{name}={n}" for name, n in numbers.items() if n is not None)
    details: tuple[str, ...] = (f"with {given}",) if given else ()
    if trial.style is Style.SPOILED:
        details += ("with NaN in the inputs",)
    hint = _assumption_against(trial)
    is_close = found.outputs and all(each.gap.relative < 0.5 for each in found.outputs.values())
    if trial.is_usual and is_close and judge.standard.max_error is None:
        hint = "if they differ on purpose, state the error that you accept with --max-error"
    finding = failure(found.problem, details=details, hint=hint)
    finding = finding._replace(variable=found.variable)
    if history is None or judge.standard.max_error is not None:
        return finding
    count = _first_bad_change(judge, trial, history)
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


def _assumption_against(trial: Trial) -> str | None:
    """A hint at the assumption that would rule out the inputs on which the models differ."""
    ruled_out = {
        "dim-names": any(key.endswith("]") for key in trial.sizes),
        "nonempty": 0 in trial.sizes.values(),
        "finite": trial.style is Style.SPOILED,
    }
    name = next((name for name in ruled_out if ruled_out[name] and not trial.is_usual), None)
    return name and f"if such inputs never occur, say so with --assume {name}"


def _first_bad_change(judge: Judge, trial: Trial, history: History) -> int:
    """The least number of changes after which the model is wrong, found by bisection."""

    def is_wrong(count: int) -> bool:
        model, name = history.replay(count), f"after{count}"
        other = Judge(judge.reference, judge.standard, model, None, judge.runtime, name)
        try:
            return other.examine(trial, thorough=True).problem is not None
        finally:
            shutil.rmtree(other.staged.path.parent, ignore_errors=True)

    return bisect.bisect_left(range(len(history.changes) + 1), True, key=is_wrong)
