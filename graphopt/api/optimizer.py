"""The steps of `optimize`, for one model or for the ranks of a sharded one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import graphopt.passes  # noqa: F401
from graphopt.findings import UsageError
from graphopt.inference import Inference, annotate, trust_declared
from graphopt.io import Annotations, Source, require_weights
from graphopt.ir import Model, settle_names
from graphopt.passes.cleanup.constants import Growth
from graphopt.pipeline import Instrument, Step, Timer, Unit, run_pipeline
from graphopt.pipeline.registry import trades_made
from graphopt.prepare.editing import UNEDITED, Edited, Interface
from graphopt.prepare.freezing import suggest_freezing
from graphopt.prepare.opset.versions import Versions, drop_unused_imports
from graphopt.prepare.repairs.standardizing import standardize
from graphopt.prepare.repairs.tidying import read_tidied
from graphopt.replica import ReplicaOptions, Replicas, protect_shards
from graphopt.replica.counting import collectives_in
from graphopt.report import building, declined
from graphopt.report.model import Report, Trade
from graphopt.rewrite import Assumption, Journal
from graphopt.rewrite.name_savings import kept_for_names
from graphopt.runtimes import Target
from graphopt.runtimes.consumers import newest_opset_for
from graphopt.verify import VerifyOptions

if TYPE_CHECKING:
    from graphopt.api.precision import Precision, Runs
    from graphopt.lockstep.against_ranks import RankFile
    from graphopt.runtimes.process import Feed


class Recipe(NamedTuple):
    """What is done to a model before any pass runs."""

    interface: Interface
    repair: bool
    trust_declared: bool
    versions: Versions
    replicas: ReplicaOptions | None
    assumed: Assumption
    target: Target
    growth: Growth

    def read(self, source: Source) -> Model:
        model = read_tidied(source, needs_opset=not self.repair)
        require_weights(model)
        if self.repair:
            from graphopt.prepare.repairs.mending import repair

            repair(model, self.versions.opset)
        return model

    def specialized(self, source: Source) -> tuple[Model, Edited]:
        """The model with its final interface."""
        model = self.read(source)
        return model, UNEDITED if _has_errors(model) else self.interface.edit(model)

    def units(
        self, models: list[Model], instruments: Sequence[Instrument], journal: Journal
    ) -> list[Unit]:
        options = self.replicas or ReplicaOptions()
        protect_shards(models, options)
        # Only the first rank's changes are reported, since all get the same.
        journals = [journal, *(Journal() for _ in models[1:])]
        units = [
            Unit(
                model,
                assumed=self.assumed,
                target=self.target,
                options=[options, self.growth],
                observers=instruments,
                journal=own,
            )
            for model, own in zip(models, journals, strict=True)
        ]
        for unit in units if self.trust_declared else ():
            trust_declared(unit.analysis(Inference))
        return units

    def upgraded(self, units: list[Unit], instruments: Sequence[Instrument]) -> list[Unit]:
        opset = self.versions.opset or 0
        if all(unit.model.opset >= opset for unit in units):
            return units
        from graphopt.prepare.opset.upgrading import upgrade_opset

        models = [unit.model for unit in units]
        for model in models:
            model.graph.listeners.clear()  # What was known of the old opset is of no more use.
            if model.opset < opset:
                upgrade_opset(model, opset)
        return self.units(models, instruments, units[0].journal)

    def run(
        self, units: list[Unit], steps: Sequence[Step], instruments: Sequence[Instrument]
    ) -> None:
        for unit in units:
            standardize(unit)
        if self.versions == Versions() and self.target == Target():
            run_pipeline(units, steps, instruments)
        else:
            from graphopt.prepare.opset.steering import run_fitted

            run_fitted(units, steps, instruments, self.versions)
        for unit in units:
            drop_unused_imports(unit.model)


class Job:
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

            self.verify_options = precision.with_tolerance(verify) if precision else verify
            prepare_verification(self.verify_options)
        self.sources = sources
        self.recipe = recipe
        self.steps = steps
        self.progress = progress
        self.timer = Timer() if time_passes else None
        self.journal = Journal()
        self.hooks = hooks = [
            _Progress(progress),
            *instruments,
            *([self.timer] if self.timer else []),
        ]
        models, self.edited = zip(*map(recipe.specialized, sources), strict=True)
        self.precision = precision
        if precision is not None:
            versions = precision.prepare(models, recipe.versions, recipe.target, recipe.replicas)
            self.recipe = recipe._replace(versions=versions)
        self.units = recipe.units(list(models), hooks, self.journal)
        self.has_collectives = bool(verify) and any(collectives_in(u.model) for u in self.units)

    @property
    def inference(self) -> Inference:
        return self.units[0].analysis(Inference)

    def examine(self) -> Report:
        report = building.examination("run-passes", self.inference)
        building.add_other_ranks(report, [unit.analysis(Inference) for unit in self.units[1:]])
        return report

    def rewrite(self, report: Report) -> None:
        """Run the passes, and make the report describe their result."""
        assert report.summary is not None
        self.units = self.recipe.upgraded(self.units, self.hooks)
        first = self.units[0]
        self.recipe.run(self.units, self.steps, self.hooks)
        if self.precision is not None:
            self.precision.lower(self.units, report, self)
        self.progress("reporting")
        for unit in self.units:
            settle_names(unit.model)
        first.invalidate()
        report.findings += first.findings
        report.findings += filter(None, [suggest_freezing(first.model)])
        newest = self.recipe.versions.ceiling(report.summary.opsets.get("ai.onnx", 0), first.target)
        report.findings += declined.findings_of(
            self.journal, min(newest, newest_opset_for(first.model))
        )
        report.trades += [Trade(*edit) for edit in self.edited[0].edits]
        report.findings += declined.names_notes(kept_for_names(first.edit))
        report.trades += building.trades_of(self.recipe.assumed)
        if name := self.recipe.target.name:
            report.trades.append(Trade(f"--target {name}", self.recipe.target.promise))
        report.trades += [Trade(*trade) for trade in trades_made(self.journal.changes)]
        building.describe(report, self.inference, first.analysis(Replicas))
        report.optimization = building.optimization_of(
            report.summary, self.steps, self.journal, self.timer
        )
        report.summary = building.summary_of(self.inference, None)
        report.costs = building.costs_of(self.inference)

    def annotated(self) -> list[tuple[Model, Annotations]]:
        return [(u.model, annotate(u.analysis(Inference), name_inputs=False)) for u in self.units]

    def verify(self, report: Report, ranks: Sequence[tuple[Model, Annotations]]) -> bool:
        from graphopt.api.adapting import adapter_for
        from graphopt.verify.verdict import History, verify

        if self.has_collectives:
            return self._verify_in_lockstep(report, ranks)
        for rank, (model, types) in enumerate(ranks):
            self.progress("verifying")
            history = History(self.journal.changes, self._replay) if rank == 0 else None
            verdict = verify(
                self._original(rank),
                model,
                self.verify_options,
                assumed=self.recipe.assumed,
                annotations=types,
                history=history,
                adapter=adapter_for(self.edited[rank]),
            )
            building.add_verdict(report, verdict)
            if verdict.outcome == "failed":
                return False
        if self.recipe.target.name is None or len(ranks) > 1:
            return True
        from graphopt.api.target_check import verify_on_target

        return verify_on_target(
            report, ranks[0], self.feeds, self.recipe.target, self.verify_options
        )

    def _verify_in_lockstep(
        self, report: Report, ranks: Sequence[tuple[Model, Annotations]]
    ) -> bool:
        from graphopt.lockstep.against_ranks import verify_against_ranks

        self.progress("verifying")
        files, options = self._rank_files(ranks), self.recipe.replicas or ReplicaOptions()
        verdict = verify_against_ranks(files, options, self.verify_options, self.recipe.assumed)
        building.add_verdict(report, verdict)
        return verdict.outcome != "failed"

    def _rank_files(self, ranks: Sequence[tuple[Model, Annotations]]) -> list[RankFile]:
        from graphopt.api.adapting import adapter_for
        from graphopt.lockstep.against_ranks import RankFile
        from graphopt.verify.adapters import Adapter

        return [
            RankFile(self._original(rank), *after, adapter_for(self.edited[rank]) or Adapter())
            for rank, after in enumerate(ranks)
        ]

    def runs(self, ranks: Sequence[tuple[Model, Annotations]]) -> Runs:
        """Sample feeds, and what runs these variants of the result on them."""
        from graphopt.lockstep.against_ranks import runs_in_lockstep
        from graphopt.verify.sampling import runs_alone

        if len(ranks) == 1 and not self.has_collectives:
            return runs_alone(ranks[0][0], self.feeds())
        options = self.recipe.replicas or ReplicaOptions()
        return runs_in_lockstep(self._rank_files(ranks), options, self.verify_options)

    def feeds(self) -> list[Feed]:
        """Typical ones, or the user's, as the result takes them."""
        from graphopt.api.adapting import adapter_for
        from graphopt.verify.adapters import Adapter
        from graphopt.verify.sampling import sample_feeds

        adapter = adapter_for(self.edited[0]) or Adapter()
        samples = sample_feeds(self._original(0), self.verify_options)
        return [adapter.feed(adapter.admitted([feed] * adapter.rows)) for feed in samples]

    def _original(self, rank: int) -> Model:
        original = self.recipe.read(self.sources[rank])
        self.recipe.interface.make_reference(original, self.edited[rank])
        return original

    def _replay(self, changes: int) -> Model:
        """The first rank as it was after that many changes."""
        models = [self.recipe.specialized(source)[0] for source in self.sources]
        units = self.recipe.units(models, (), Journal(limit=changes))
        self.recipe.run(self.recipe.upgraded(units, ()), self.steps, ())
        settle_names(models[0])
        return models[0]


class _Progress(Instrument):
    def __init__(self, show: Callable[[str], object]) -> None:
        self.show = show

    def before_analysis(self, name: str, unit: Unit) -> None:
        self.show(f"analysing {name}")

    def before_step(self, step: Step, unit: Unit) -> None:
        self.show(f"{', '.join(entry.name for entry in step)} ({unit.model.graph.size:,} nodes)")


def _has_errors(model: Model) -> bool:
    return any(finding.severity == "error" for finding in model.findings)
