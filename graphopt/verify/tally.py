"""Adding up the runs of a verification to its verdict."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from graphopt.findings import Code, Finding
from graphopt.verify.closeness import Closeness, Growth, steepest_layers
from graphopt.verify.coverage import Coverage
from graphopt.verify.judging import Examination, Judge
from graphopt.verify.measuring import NO_GAP, Gap, has_numbers
from graphopt.verify.rounding import Outcome
from graphopt.verify.trials import Trial

_LISTED_GOALS = 12
_BLANK = "it was always empty or NaN"


class Compared(NamedTuple):
    name: str
    outcome: Literal["same", "different", "not verified"]
    error: float | None
    note: str | None
    relative_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None


class Verdict(NamedTuple):
    outcome: Literal["passed", "partial", "failed"]
    findings: list[Finding]
    runs: Sequence[dict[str, int]] = ()
    outputs: Sequence[Compared] = ()
    inner_tensors: int = 0  # Those found to agree, where the outputs alone didn't settle it.
    inner_compared: int = 0
    unexercised: Sequence[str] = ()
    layers: Sequence[Growth] = ()
    approximate: bool = False  # Whether the models differ on purpose.


class _Output:
    def __init__(self) -> None:
        self.votes: Counter[Outcome] = Counter()  # Of the usual runs.
        self.difference: Gap | None = None
        self.error = self.relative = 0.0
        self.closeness = Closeness()


class Tally:
    def __init__(self, judge: Judge, coverage: Coverage, *, approximate: bool) -> None:
        self.judge = judge
        self.coverage = coverage
        self.approximate = approximate
        self.runs: list[dict[str, int]] = []
        self.outputs: defaultdict[str, _Output] = defaultdict(_Output)
        self.inner: Counter[str] = Counter()  # How much more often each agreed than not.
        self.looks_inside = 0
        self.layers: list[Growth] = []

    def add(self, trial: Trial, found: Examination) -> None:
        self.runs.append(trial.sizes)
        for name, (outcome, gap) in found.outputs.items():
            output, expected = self.outputs[name], trial.expected[name]
            if trial.is_usual and has_numbers(expected):
                output.votes[outcome] += 1
            if outcome is Outcome.DIFFERENT:
                output.difference = gap
            if outcome in (Outcome.SAME, Outcome.DIFFERENT):
                output.error = max(output.error, gap.error)
                output.relative = max(output.relative, gap.relative)
                if not gap.reshaped and (trial.is_usual or (gap is not NO_GAP and found.problem)):
                    output.closeness.add(expected, found.actual[name])
        same = [name for name, each in found.outputs.items() if each.outcome is Outcome.SAME]
        self.coverage.record(trial, same)
        self.looks_inside += bool(found.inner)
        for name, each in found.inner.items():
            self.inner[name] += 1 if each.outcome is Outcome.SAME else -1
        if found.inner and (found.problem or (self.approximate and not self.layers)):
            reference, judged = self.judge.reference, found.inner | found.outputs
            gaps = {v.name: judged[v.name].gap for v in reference.inexact if v.name in judged}
            self.layers = steepest_layers(reference.inference.model.graph, gaps)

    @property
    def agreeing(self) -> int:
        return sum(lead > 0 for lead in self.inner.values())

    def failed(self, finding: Finding) -> Verdict:
        # An output may be blank only because the runs ended early.
        left_out = {name: why for name, why in self.left_out().items() if why != _BLANK}
        return self._verdict("failed", [finding], left_out)

    def verdict(self) -> Verdict:
        """For runs in which nothing was found to differ."""
        left_out = self.left_out()
        unexercised = self.coverage.unexercised(self.outputs.keys() - left_out.keys())
        details = tuple(f"{name}: {why}" for name, why in left_out.items())
        findings = []
        if left_out and len(left_out) == len(self.outputs):
            carried = f"{self.agreeing} of {len(self.inner)} inner tensors agree"
            if not self.agreeing or 2 * self.agreeing < len(self.inner):
                message = "nothing could be compared"
                if self.inner:
                    message = f"no output could be compared, and only {carried}"
                return self._verdict("failed", [failure(message, details=details)], left_out)
            details += (f"the verdict rests on the inner tensors: {carried}",)
        if left_out:
            message = f"not verified: {', '.join(left_out)}"
            findings.append(Finding(Code.PARTLY_VERIFIED, "warning", message, details=details))
        if unexercised:
            message = "parts of the model weren't exercised, so a fault in them wouldn't show"
            rest = len(unexercised) - _LISTED_GOALS
            listed = (*unexercised[:_LISTED_GOALS], *([f"and {rest} more"] if rest > 0 else []))
            hint = "give inputs that reach them with --input-data"
            findings.append(
                Finding(Code.PARTLY_VERIFIED, "warning", message, details=listed, hint=hint)
            )
        verdict = self._verdict("partial" if findings else "passed", findings, left_out)
        return verdict._replace(unexercised=unexercised)

    def left_out(self) -> dict[str, str]:
        """The outputs that aren't verified, each with the reason."""
        reasons = {}
        for name, output in self.outputs.items():
            if name in self.judge.reference.random:
                reasons[name] = "it is random"
            elif output.votes[Outcome.CHAOTIC] > output.votes[Outcome.SAME]:
                reasons[name] = "rounding alone moves it as much"
            elif name in self.coverage.blank:
                reasons[name] = _BLANK
        return reasons

    def _verdict(
        self,
        outcome: Literal["passed", "partial", "failed"],
        findings: list[Finding],
        left_out: dict[str, str],
    ) -> Verdict:
        outputs = [_compared(name, each, left_out.get(name)) for name, each in self.outputs.items()]
        counts = (self.agreeing, len(self.inner)) if left_out else (0, 0)
        return Verdict(
            outcome, findings, self.runs, outputs, *counts, (), self.layers, self.approximate
        )


def failure(message: str, *, details: tuple[str, ...] = (), hint: str | None = None) -> Finding:
    return Finding(Code.VERIFICATION_FAILED, "error", message, details=details, hint=hint)


def _compared(name: str, output: _Output, why_not: str | None) -> Compared:
    figures = output.relative, output.closeness.cosine, output.closeness.top1
    if output.difference is not None:
        return Compared(name, "different", output.error, output.difference.detail, *figures)
    if why_not is not None:
        return Compared(name, "not verified", None, why_not)
    return Compared(name, "same", output.error, None, *figures)
