"""`--precision`: planning each layer's level, within an error if one is given, and reporting it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, TypeAlias

from graphopt.findings import Code, Finding, UsageError
from graphopt.inference import Inference, annotate
from graphopt.io import Annotations
from graphopt.ir import Model, clone_graph, settle_names
from graphopt.passes.precision.keeping import KeptByHand
from graphopt.passes.precision.levels import USUAL_ERROR, Level
from graphopt.passes.precision.lowering import Lowering, Outcome, Plan
from graphopt.pipeline import Unit
from graphopt.prepare.opset.versions import Versions, ir_version_for
from graphopt.report import model as data
from graphopt.report.model import Report, Trade
from graphopt.runtimes import Target
from graphopt.verify import VerifyOptions

if TYPE_CHECKING:
    from graphopt.verify.budget import Budget

Verify: TypeAlias = Callable[[Report, Sequence[tuple[Model, Annotations]]], bool]

_MARGIN = 0.9  # Other inputs, and a runtime's own fusions, move the error a little.
_ROUNDS = 6
_OPSETS = {Level.INT8: 11, Level.INT4: 21}  # For DynamicQuantizeLinear, and for blocks of int4.
_EFFECTS = {
    Level.FLOAT16: "layers compute in float16",
    Level.INT8: "weights, and the inputs of their products, are rounded to 8 bits",
    Level.INT4: "weights are rounded to 4 bits",
}


class Precision:
    def __init__(self, name: str, keep_float: Sequence[str], measuring: VerifyOptions) -> None:
        self.asked = Level.named(name)
        self.kept = KeptByHand(keep_float)
        self.measuring = measuring
        self.max_error = measuring.max_error
        self.trades = [Trade(f"--precision {name}", _EFFECTS[self.asked])]
        self.verified: bool | None = None  # By the search, which ends with a verification.

    @property
    def verify_options(self) -> VerifyOptions:
        """Float32's tolerances would fail every model."""
        options = self.measuring
        is_stated = (options.max_error, options.rtol, options.atol) != (None, None, None)
        return options if is_stated else options._replace(max_error=USUAL_ERROR[self.asked])

    def prepare(self, models: Sequence[Model], versions: Versions, target: Target) -> Versions:
        """Before the passes. Returns the versions to write, which may have to be newer."""
        for model in models:
            self.kept.remember(model)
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

    def lower(
        self, units: Sequence[Unit], report: Report, verify: Verify, progress: Callable[[str], object]
    ) -> None:
        """After the passes."""
        progress(f"lowering to {self.asked}")
        for unit in units:
            settle_names(unit.model)
            unit.invalidate()
        self.kept.require_matches(units[0].model)
        ranks = [Lowering(unit, self.asked, self.kept) for unit in units]
        plan: Plan = _common_plan(ranks)
        harms: Mapping[tuple[str, Level], float] = {}
        if self.max_error is not None and set(plan.values()) - {Level.FLOAT}:
            budget = self._search(units, report, verify, progress)
            plan, harms = budget.plan, budget.harms
        outcomes, *_ = [rank.apply(plan) for rank in ranks]
        report.trades += self.trades
        report.precision = self._summary(ranks[0], outcomes, harms)
        if self.verified is None and set(report.precision.layers) <= {Level.FLOAT}:
            report.findings.append(_nothing_lowered(self.asked, report.precision))

    def _search(
        self, units: Sequence[Unit], report: Report, verify: Verify, progress: Callable[[str], object]
    ) -> Budget:
        """Verification has the last word, as it tries more inputs, and on the model as written."""
        from graphopt.verify.budget import Budget
        from graphopt.verify.switching import switched_runs

        assert self.max_error is not None
        switched = self._copies(units)
        for rank in switched:
            rank.add_switches()
        with switched_runs(units, [rank.unit for rank in switched], self.measuring) as (feeds, run):
            budget = Budget(switched[0].layers, feeds, run, progress)
            aim = self.max_error * _MARGIN
            for _ in range(_ROUNDS):
                reached, trial = budget.tighten(aim), Report(report.command)
                if not budget.lowered:
                    break
                self.verified = verify(trial, [_applied(c, budget.plan) for c in self._copies(units)])
                error = measured_error(trial)
                if self.verified or error is None or error <= self.max_error:
                    report.verification = trial.verification
                    report.findings += trial.findings
                    return budget
                aim = reached * max(_MARGIN * self.max_error / error, 0.25)
        self.verified = False
        report.findings.append(_out_of_reach(self.asked, self.max_error, budget))
        return budget

    def _copies(self, units: Sequence[Unit]) -> list[Lowering]:
        """They share the weights."""
        copies = []
        for unit in units:
            model = copy(unit.model)
            model.graph, model.opsets = clone_graph(model.graph), dict(model.opsets)
            twin = Unit(model, assumed=unit.assumed, target=unit.target)
            copies.append(Lowering(twin, self.asked, self.kept))
        return copies

    def _summary(
        self,
        lowering: Lowering,
        outcomes: Mapping[str, Outcome],
        harms: Mapping[tuple[str, Level], float],
    ) -> data.Precision:
        kept = []
        for name, (level, refusal) in outcomes.items():
            layer = lowering.layers[name]
            harm = harms.get((name, layer.levels[0]))
            is_raised = level is not layer.levels[0]
            reason = refusal or ("--max-error" if is_raised else layer.reason)
            if reason is not None:
                operator = layer.nodes[0].op_type
                kept.append(data.KeptLayer(name, operator, level.value, reason, _finite(harm)))
        counts = Counter(outcome.level for outcome in outcomes.values())
        layers = {level.value: counts[level] for level in Level if counts[level]}
        kept.sort(key=lambda layer: -(layer.error or 0))
        return data.Precision(self.asked.value, layers, tuple(kept))


def measured_error(report: Report) -> float | None:
    """The largest relative error that verification found."""
    outputs = report.verification.outputs if report.verification else ()
    errors = [output.relative_error for output in outputs if output.relative_error is not None]
    return max(errors, default=None)


def _common_plan(ranks: Sequence[Lowering]) -> dict[str, Level]:
    """The lowest levels that all ranks can have, so that they stay built alike."""
    plan = {}
    for name, layer in ranks[0].layers.items():
        twins = [rank.layers[name].levels if name in rank.layers else () for rank in ranks]
        shared = (level for level in layer.levels if all(level in levels for levels in twins))
        plan[name] = next(shared, Level.FLOAT)
    return plan


def _applied(lowering: Lowering, plan: Plan) -> tuple[Model, Annotations]:
    lowering.apply(plan)
    return lowering.unit.model, annotate(lowering.unit.analysis(Inference), name_inputs=False)


def _finite(error: float | None) -> float | None:
    return error if error is not None and error < float("inf") else None


def _nothing_lowered(asked: Level, summary: data.Precision) -> Finding:
    reasons = tuple(dict.fromkeys(layer.reason for layer in summary.kept))
    cause = "every layer is kept in float" if reasons else "no layer has float weights that gain"
    message = f"--precision {asked} changed nothing: {cause}"
    return Finding(Code.PRECISION_UNCHANGED, "warning", message, details=reasons[:5])


def _out_of_reach(asked: Level, max_error: float, budget: Budget) -> Finding:
    if budget.lowered:
        cause = f"verification still failed after {_ROUNDS} rounds of raising layers"
    else:
        cause = "every layer would have to stay in float"
    lower = "" if asked is Level.FLOAT16 else ", or try --precision float16"
    return Finding(
        Code.ERROR_BUDGET_MISSED,
        "error",
        f"--precision {asked} can't keep the outputs within {max_error:g}: {cause}",
        hint=f"allow a larger --max-error{lower}",
    )
