"""The steps of `optimize`, for one model or for the ranks of a sharded one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import graphopt.passes  # noqa: F401
from graphopt.api.recipe import Recipe
from graphopt.api.result import Result
from graphopt.findings import Exit, Finding, ModelError, UnfitError, UsageError, VerificationError
from graphopt.gates.checks import Gatekeeper
from graphopt.inference import Inference, annotate
from graphopt.io import Source, encoded_size
from graphopt.ir import settle_names
from graphopt.pipeline import Instrument, Step, Timer, Unit
from graphopt.pipeline.registry import trades_made
from graphopt.prepare.freezing import suggest_freezing
from graphopt.replica import Replicas
from graphopt.replica.counting import collectives_in
from graphopt.report import building, declined
from graphopt.report.model import Report, Trade
from graphopt.rewrite import Journal
from graphopt.rewrite.name_savings import kept_for_names
from graphopt.runtimes.consumers import newest_opset_for
from graphopt.verify import VerifyOptions

if TYPE_CHECKING:
    from graphopt.api.precision import Precision
    from graphopt.api.verification import Verifier


class Job:
    """Making one reads the sources and edits their interface. `run` does the rest."""

    def __init__(
        self,
        sources: Sequence[Source],
        recipe: Recipe,
        steps: Sequence[Step],
        verify: VerifyOptions | None,
        precision: Precision | None,
        time_passes: bool,
        instruments: Sequence[Instrument],
        progress: Callable[[str], object],
    ) -> None:
        if not sources:
            raise UsageError("there is no model to optimize")
        recipe.versions.check(recipe.target)
        if verify:
            from graphopt.verify.verdict import prepare_verification

            verify = precision.with_tolerance(verify) if precision else verify
            prepare_verification(verify)
        self.sources = sources
        self.recipe = recipe
        self.steps = steps
        self.progress = progress
        self.timer = Timer() if time_passes else None
        self.journal = Journal()
        self.hooks = [_Progress(progress), *instruments, *([self.timer] if self.timer else [])]
        models, self.edited = zip(*map(recipe.specialized, sources), strict=True)
        self.precision = precision
        if precision is not None:
            versions = precision.prepare(models, recipe.versions, recipe.target, recipe.replicas)
            self.recipe = recipe._replace(versions=versions)
        self.units = recipe.units(list(models), self.hooks, self.journal)
        self.verifier = self._verifier(verify) if verify else None

    def run(self, gatekeeper: Gatekeeper) -> Result:
        report = self._examine()
        if any(finding.severity == "error" for finding in report.findings):
            building.describe(report, self.inference)
            gatekeeper.refuse(report)
            return Result(report, refusal=ModelError("a model with errors can't be optimized"))
        try:
            self._rewrite(report)
            self._describe(report)
        except UnfitError as error:
            report.findings += error.findings
            gatekeeper.refuse(report)
            return Result(report, refusal=error)
        ranks = [(u.model, annotate(u.analysis(Inference), name_inputs=False)) for u in self.units]
        if gatekeeper.gates.max_size is not None and report.summary is not None:
            largest = max(encoded_size(*rank) for rank in ranks)
            report.summary = report.summary._replace(file_bytes=largest)
        agrees = self.precision.verified if self.precision else None
        if agrees is None:
            agrees = self.verifier is None or self.verifier.verify(report, ranks)
        gatekeeper.judge(report)
        if not agrees:
            report.exit_code = int(Exit.VERIFICATION)
            failure = VerificationError("the optimized model failed verification")
            return Result(report, refusal=failure)
        return Result(report, ranks, None, gatekeeper, self.recipe.target)

    @property
    def inference(self) -> Inference:
        return self.units[0].analysis(Inference)

    def _verifier(self, options: VerifyOptions) -> Verifier:
        from graphopt.api.verification import Verifier

        return Verifier(
            sources=self.sources,
            recipe=self.recipe,
            edited=self.edited,
            steps=self.steps,
            journal=self.journal,
            options=options,
            has_collectives=any(collectives_in(unit.model) for unit in self.units),
            progress=self.progress,
        )

    def _examine(self) -> Report:
        report = building.examination("run-passes", self.inference)
        building.add_other_ranks(report, [unit.analysis(Inference) for unit in self.units[1:]])
        return report

    def _rewrite(self, report: Report) -> None:
        self.units = self.recipe.upgraded(self.units, self.hooks)
        self.recipe.run(self.units, self.steps, self.hooks)
        if self.precision is not None:
            self.progress(f"lowering to {self.precision.asked}")
            self.precision.lower(self.units, report, self.verifier)

    def _describe(self, report: Report) -> None:
        """Make the report of the input one of the result."""
        assert report.summary is not None
        first = self.units[0]
        self.progress("reporting")
        for unit in self.units:
            settle_names(unit.model)
        first.invalidate()
        report.findings += self._notes(report.summary.opsets.get("ai.onnx", 0))
        report.trades += self._trades()
        building.describe(report, self.inference, first.analysis(Replicas))
        report.optimization = building.optimization_of(
            report.summary, self.steps, self.journal, self.timer
        )
        report.summary = building.summary_of(self.inference, None)
        report.costs = building.costs_of(self.inference)

    def _notes(self, opset: int) -> Iterator[Finding]:
        """What the passes met, and which options would have let them do more."""
        first = self.units[0]
        yield from first.findings
        yield from filter(None, [suggest_freezing(first.model)])
        ceiling = self.recipe.versions.ceiling(opset, first.target)
        yield from declined.findings_of(self.journal, min(ceiling, newest_opset_for(first.model)))
        yield from declined.names_notes(kept_for_names(first.edit))

    def _trades(self) -> Iterator[Trade]:
        yield from (Trade(*edit) for edit in self.edited[0].edits)
        yield from building.trades_of(self.recipe.assumed)
        if name := self.recipe.target.name:
            yield Trade(f"--target {name}", self.recipe.target.promise)
        yield from (Trade(*trade) for trade in trades_made(self.journal.changes))


class _Progress(Instrument):
    def __init__(self, show: Callable[[str], object]) -> None:
        self.show = show

    def before_analysis(self, name: str, unit: Unit) -> None:
        self.show(f"analysing {name}")

    def before_step(self, step: Step, unit: Unit) -> None:
        self.show(f"{', '.join(entry.name for entry in step)} ({unit.model.graph.size:,} nodes)")
