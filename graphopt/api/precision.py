"""`--precision`: planning each layer's level, within an error if one is given, and reporting it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from graphopt.findings import UsageError
from graphopt.inference import Inference, annotate
from graphopt.io import Annotations
from graphopt.ir import Model, Value, clone_model, settle_names
from graphopt.pipeline import Unit
from graphopt.precision.kept_by_hand import KeptByHand
from graphopt.precision.levels import USUAL_ERROR, Level
from graphopt.precision.plans import LayeredModel, Plan
from graphopt.precision.shards import float_constants, release
from graphopt.prepare.opset.versions import Versions, ir_version_for
from graphopt.replica import ReplicaOptions
from graphopt.report.model import Report, Trade
from graphopt.report.precision import nothing_lowered, out_of_reach, summary_of
from graphopt.runtimes import Target
from graphopt.verify import VerifyOptions

if TYPE_CHECKING:
    from graphopt.api.verification import Verifier
    from graphopt.verify.budget import Budget

_MARGIN = 0.9  # Other inputs, and a runtime's own fusions, move the error a little.
_ROUNDS = 6
_OPSETS = {Level.INT8: 11, Level.INT4: 21}  # For DynamicQuantizeLinear, and for blocks of int4.
_EFFECTS = {
    Level.FLOAT16: "layers compute in float16",
    Level.INT8: "weights, and the inputs of their products, are rounded to 8 bits",
    Level.INT4: "weights are rounded to 4 bits",
}


class Precision:
    # Integer products share their quantized input as it is, and each keeps its name and its level.
    skipped = ("join-sibling-products",)

    def __init__(self, name: str, keep_float: Sequence[str], max_error: float | None) -> None:
        self.asked = Level.named(name)
        self.kept = KeptByHand(keep_float)
        self.max_error = max_error
        self.trades = [Trade(f"--precision {name}", _EFFECTS[self.asked])]
        self._constants: list[Value] = []
        self.verified: bool | None = None  # By the search, which ends with a verification.

    def with_tolerance(self, options: VerifyOptions) -> VerifyOptions:
        """Float32's tolerances would fail every model."""
        is_stated = (options.max_error, options.rtol, options.atol) != (None, None, None)
        return options if is_stated else options._replace(max_error=USUAL_ERROR[self.asked])

    def prepare(
        self,
        models: Sequence[Model],
        versions: Versions,
        target: Target,
        said: ReplicaOptions | None,
    ) -> Versions:
        """Before the passes. Returns the versions to write, which may have to be newer."""
        for model in models:
            self.kept.remember(model)
            if len(models) > 1:
                self._constants += float_constants(model, said or ReplicaOptions())
        needed, opset = _OPSETS.get(self.asked, 0), versions.opset_of(models[0], target)
        if opset >= needed or (self.asked is Level.INT4 and "com.microsoft" in target.domains):
            return versions
        ir_version = versions.ir_version or target.ir_version
        is_capped = (versions.opset or target.opset or needed) < needed
        if not is_capped and (ir_version is None or ir_version >= ir_version_for(needed)):
            effect = f"the opset goes from {opset} to {needed}, the first with its operators"
            self.trades.append(Trade(f"--precision {self.asked}", effect))
            return versions._replace(opset=needed)
        if self.asked is Level.INT4:
            raise UsageError(
                f"int4 in standard operators needs opset {needed} and IR version "
                f"{ir_version_for(needed)}; allow those, or use --target onnxruntime or "
                "--precision int8"
            )
        return versions

    def lower(self, units: Sequence[Unit], report: Report, verifier: Verifier | None) -> None:
        """After the passes."""
        release(self._constants)
        for unit in units:
            settle_names(unit.model)
            unit.invalidate()
        self.kept.require_matches(units[0].model)
        ranks = [LayeredModel(unit, self.asked, self.kept) for unit in units]
        plan: Plan = _common_plan(ranks)
        harms: Mapping[tuple[str, Level], float] = {}
        if verifier and self.max_error is not None and set(plan.values()) - {Level.FLOAT}:
            budget = self._search(units, self.max_error, report, verifier)
            plan, harms = budget.plan, budget.harms
        outcomes, *_ = [rank.apply(plan) for rank in ranks]
        report.trades += self.trades
        report.precision = summary = summary_of(self.asked, ranks[0].layers, outcomes, harms)
        if self.verified is None and summary.layers.keys() <= {Level.FLOAT}:
            report.findings.append(nothing_lowered(summary))

    def _search(
        self, units: Sequence[Unit], max_error: float, report: Report, verifier: Verifier
    ) -> Budget:
        """Verification has the last word, as it tries more inputs, and on the model as written."""
        from graphopt.precision.switches import add_switches
        from graphopt.verify.budget import Budget

        switched = self._copies(units)
        for rank in switched:
            add_switches(rank)
        with verifier.runs([_annotated(rank) for rank in switched]) as (feeds, run):
            budget = Budget(switched[0].layers, feeds, run, verifier.progress)
            aim = max_error * _MARGIN
            for _ in range(_ROUNDS):
                reached, trial = budget.tighten(aim), Report(report.command)
                if not budget.lowered:
                    break
                for twin in (twins := self._copies(units)):
                    twin.apply(budget.plan)
                self.verified = verifier.verify(trial, [_annotated(twin) for twin in twins])
                error = _largest_error(trial)
                if self.verified or error <= max_error:  # Or else it failed for another reason.
                    report.verification = trial.verification
                    report.findings += trial.findings
                    return budget
                aim = reached * max(_MARGIN * max_error / error, 0.25)
        self.verified = False
        report.findings.append(out_of_reach(self.asked, max_error, is_exhausted=not budget.lowered))
        return budget

    def _copies(self, units: Sequence[Unit]) -> list[LayeredModel]:
        twins = [Unit(clone_model(u.model), assumed=u.assumed, target=u.target) for u in units]
        return [LayeredModel(twin, self.asked, self.kept) for twin in twins]


def _largest_error(report: Report) -> float:
    """An output that differs without a figure has NaN, or another shape."""
    outputs = report.verification.outputs if report.verification else ()
    different = (output for output in outputs if output.outcome == "different")
    return max((output.relative_error or math.inf for output in different), default=0.0)


def _common_plan(ranks: Sequence[LayeredModel]) -> dict[str, Level]:
    """The lowest levels that all ranks can have, so that they stay built alike."""
    plan = {}
    for name, layer in ranks[0].layers.items():
        twins = [rank.layers[name].levels if name in rank.layers else () for rank in ranks]
        shared = (level for level in layer.levels if all(level in levels for levels in twins))
        plan[name] = next(shared, Level.FLOAT)
    return plan


def _annotated(layered: LayeredModel) -> tuple[Model, Annotations]:
    return layered.unit.model, annotate(layered.unit.analysis(Inference), name_inputs=False)
