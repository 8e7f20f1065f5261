"""`run-passes --verify`: holding the result against the sources, which are read anew."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from graphopt.api.interface_adapter import adapter_for
from graphopt.api.recipe import Recipe
from graphopt.io import Annotations, Source
from graphopt.ir import Model, settle_names
from graphopt.pipeline import Step
from graphopt.prepare.interface import Edited
from graphopt.replica import ReplicaOptions
from graphopt.report import building
from graphopt.report.model import Report
from graphopt.rewrite import Journal
from graphopt.runtimes.process import Feed, Results
from graphopt.verify import VerifyOptions
from graphopt.verify.adapters import Adapter
from graphopt.verify.sampling import runs_alone, sample_feeds
from graphopt.verify.verdict import History, verify

if TYPE_CHECKING:
    from graphopt.lockstep.against_ranks import RankFile

Ranks: TypeAlias = Sequence[tuple[Model, Annotations]]
Runs: TypeAlias = AbstractContextManager[tuple[list[Feed], Callable[[Feed], Results]]]


@dataclass
class Verifier:
    sources: Sequence[Source]
    recipe: Recipe
    edited: Sequence[Edited]
    steps: Sequence[Step]
    journal: Journal
    options: VerifyOptions
    has_collectives: bool
    progress: Callable[[str], object]

    def verify(self, report: Report, ranks: Ranks) -> bool:
        """Add the verdict to the report. Returns whether the ranks may be written."""
        if self.has_collectives:
            return self._verify_in_lockstep(report, ranks)
        for rank, (model, types) in enumerate(ranks):
            self.progress("verifying")
            history = History(self.journal.changes, self._replay) if rank == 0 else None
            verdict = verify(
                self._original(rank),
                model,
                self.options,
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

        return verify_on_target(report, ranks[0], self.feeds, self.recipe.target, self.options)

    def _verify_in_lockstep(self, report: Report, ranks: Ranks) -> bool:
        from graphopt.lockstep.against_ranks import verify_against_ranks

        self.progress("verifying")
        files, replicas = self._rank_files(ranks), self.recipe.replicas or ReplicaOptions()
        verdict = verify_against_ranks(files, replicas, self.options, self.recipe.assumed)
        building.add_verdict(report, verdict)
        return verdict.outcome != "failed"

    def _rank_files(self, ranks: Ranks) -> list[RankFile]:
        from graphopt.lockstep.against_ranks import RankFile

        return [
            RankFile(self._original(rank), *after, adapter_for(self.edited[rank]) or Adapter())
            for rank, after in enumerate(ranks)
        ]

    def runs(self, ranks: Ranks) -> Runs:
        """Sample feeds, and what runs these variants of the result on them."""
        from graphopt.lockstep.against_ranks import runs_in_lockstep

        if len(ranks) == 1 and not self.has_collectives:
            return runs_alone(ranks[0][0], self.feeds())
        replicas = self.recipe.replicas or ReplicaOptions()
        return runs_in_lockstep(self._rank_files(ranks), replicas, self.options)

    def feeds(self) -> list[Feed]:
        """Typical ones, or the user's, as the result takes them."""
        adapter = adapter_for(self.edited[0]) or Adapter()
        samples = sample_feeds(self._original(0), self.options)
        return [adapter.feed(adapter.admitted([feed] * adapter.rows)) for feed in samples]

    def _original(self, rank: int) -> Model:
        original = self.recipe.read(self.sources[rank])
        self.recipe.interface.make_reference(original, self.edited[rank])
        return original

    def _replay(self, count: int) -> Model:
        """The first rank as it was after that many changes."""
        models = [self.recipe.specialized(source)[0] for source in self.sources]
        units = self.recipe.units(models, (), Journal(limit=count))
        self.recipe.run(self.recipe.upgraded(units, ()), self.steps, ())
        settle_names(models[0])
        return models[0]
