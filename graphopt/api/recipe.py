"""How a source becomes an optimized model. Verification follows it again, to blame a change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphopt.inference import Inference, trust_declared
from graphopt.io import Source, require_weights
from graphopt.ir import Model
from graphopt.passes.cleanup.constants import Growth
from graphopt.pipeline import Instrument, Step, Unit, run_pipeline
from graphopt.prepare.interface import UNEDITED, Edited, Interface
from graphopt.prepare.opset.versions import Versions, drop_unused_imports
from graphopt.prepare.repairs.standardizing import standardize
from graphopt.prepare.repairs.tidying import read_tidied
from graphopt.replica import ReplicaOptions, protect_shards
from graphopt.rewrite import Assumption, Journal
from graphopt.runtimes import Target
from graphopt.runtimes.consumers import Consumers, separate_settings


class Recipe(NamedTuple):
    """What the user asked for, apart from the passes and the precision."""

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
            from graphopt.prepare.opset.fitted_passes import run_fitted

            run_fitted(units, steps, instruments, self.versions)
        for unit in units:
            drop_unused_imports(unit.model)
            fact = unit.analysis(Inference).fact
            separate_settings(unit.model, self.target, unit.state(Consumers), fact)


def _has_errors(model: Model) -> bool:
    return any(finding.severity == "error" for finding in model.findings)
