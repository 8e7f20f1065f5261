"""Running the passes so that their result fits the wanted opset and the target."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from graphopt.findings import Code, ModelError, UnfitError
from graphopt.inference import Inference
from graphopt.ir import Model
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.pipeline import Instrument, Stage, Step, Unit, run_pipeline
from graphopt.prepare.opset.fitting import STEP_NAME, Fitter, Misfit
from graphopt.prepare.opset.refusals import findings_of, ir_version_needed
from graphopt.prepare.opset.upgrading import scratch_unit, upgrade_opset
from graphopt.prepare.opset.versions import Versions, ir_version_for
from graphopt.rewrite.journal import LimitReached
from graphopt.runtimes.interfaces import flaws_of, with_size_hint

MAX_ROUNDS = 4


def run_fitted(
    units: Sequence[Unit],
    steps: Sequence[Step],
    instruments: Sequence[Instrument],
    versions: Versions,
) -> None:
    """Raises `UnfitError` with all the nodes that are left over, and the models are then unusable.

    Passes go first, since they fold, fuse and remove much that couldn't be replaced. With no
    target named, what --forbid-op objects to is left for its gate to report.
    """
    target = units[0].target
    opsets = [versions.opset_of(unit.model, target) for unit in units]
    lowered = [unit.model.opset > opset for unit, opset in zip(units, opsets, strict=True)]
    with suppress(LimitReached):
        if any(lowered):
            run_pipeline(units, [s for s in steps if s[0].stage < Stage.FUSE], instruments)
            units[0].journal.check_limit()
            for unit, opset in zip(units, opsets, strict=True):
                lower_opset(unit, min(opset, unit.model.opset))
        misfits = _run_until_fit(units, steps, instruments)
        if target.name is not None:
            graph, fact = units[0].model.graph, units[0].analysis(Inference).fact
            if left := [*findings_of(misfits), *flaws_of(graph, target, fact)]:
                raise UnfitError(with_size_hint(left, graph, fact))
        explained = findings_of([misfit for misfit in misfits if misfit.obstacle])
        units[0].findings += [finding._replace(severity="note") for finding in explained]
    for unit, is_lowered in zip(units, lowered, strict=True):
        _set_ir_version(unit, versions.ir_version, is_lowered)


def convert_nodes(model: Model) -> None:
    """Bring each node that is marked with another opset than the model's into the model's."""
    upgrade_opset(model, model.opset)
    if any(node.opset > model.opset and not node.domain for node in model.graph.walk()):
        with scratch_unit(model) as unit:
            lower_opset(unit, model.opset)


def lower_opset(unit: Unit, opset: int) -> None:
    """Convert each node whose opset is higher. After an `UnfitError` the model is unusable."""
    model, journal = unit.model, unit.journal
    if model.source.training_info:
        message = f"the model's training graphs can't be converted to opset {opset}"
        raise ModelError(message, Code.LOWERING_FAILED)
    # A model that is half converted can't be run, so a replay never stops inside.
    limit, journal.limit = journal.limit, None
    _inline_functions(unit)
    for function in model.functions:
        if function.opsets.get("", 0) > opset:
            message = f"the function {function.source.name} can't be inlined, to lower its opset"
            raise ModelError(message, Code.LOWERING_FAILED)
    model.opsets[""] = unit.edit.opset = opset
    fitter = Fitter(unit)
    if fitter.fit(fitter.is_too_new):
        misfits = fitter.fit()
        raise UnfitError(findings_of(misfits, _lowest_opsets(unit, misfits)))
    unit.invalidate()
    journal.limit = limit
    if limit is not None and len(journal.changes) >= limit:
        raise LimitReached


def _run_until_fit(
    units: Sequence[Unit], steps: Sequence[Step], instruments: Sequence[Instrument]
) -> list[Misfit]:
    target, misfits = units[0].target, []
    run_pipeline(units, steps, instruments)
    for round_ in range(MAX_ROUNDS if target.name or target.forbidden else 0):
        units[0].journal.check_limit()
        edits = [unit.journal.edits for unit in units]
        misfits = [misfit for unit in units for misfit in _fit(unit)]
        if edits == [unit.journal.edits for unit in units] or round_ == MAX_ROUNDS - 1:
            break
        run_pipeline(units, steps, instruments)
    return misfits


def _fit(unit: Unit) -> list[Misfit]:
    fitter = Fitter(unit)
    calls = [node for node in unit.model.graph.walk() if node.function is not None]
    if calls and any(map(fitter.misfit, unit.analysis(Inference).nodes())):
        _inline_functions(unit)
    misfits = fitter.fit()
    unit.invalidate()
    return misfits


def _inline_functions(unit: Unit) -> None:
    """How a node in a function is replaced may differ from call to call."""
    unit.edit.current_pass = STEP_NAME
    inline_functions(unit)


def _lowest_opsets(unit: Unit, misfits: Sequence[Misfit]) -> list[int]:
    """For each node, the lowest opset that it can be brought to."""
    opsets, wanted = unit.model.opsets, unit.model.opset

    def takes(opset: int, misfit: Misfit) -> bool:
        opsets[""] = opset
        return Fitter(unit).can_replace(misfit.node)

    higher = [range(wanted + 1, misfit.node.opset) for misfit in misfits]
    lowest = [
        next((opset for opset in candidates if takes(opset, misfit)), misfit.node.opset)
        for misfit, candidates in zip(misfits, higher, strict=True)
    ]
    opsets[""] = wanted
    return [
        opset if opset > wanted and not misfit.node.domain else 0
        for opset, misfit in zip(lowest, misfits, strict=True)
    ]


def _set_ir_version(unit: Unit, asked: int | None, is_lowered: bool) -> None:
    model, ceiling = unit.model, asked or unit.target.ir_version
    if ceiling is None and not is_lowered:
        return
    if ceiling is not None and ceiling < model.ir_version and model.functions:
        _inline_functions(unit)
    needed, cause = ir_version_needed(unit.analysis(Inference))
    if ceiling is not None and ceiling < min(needed, model.ir_version):
        message = f"the model can't have IR version {ceiling}: {cause} needs version {needed}"
        raise ModelError(message, Code.LOWERING_FAILED)
    matching = max(needed, ir_version_for(model.opset)) if is_lowered else model.ir_version
    model.ir_version = asked or min(model.ir_version, matching, ceiling or matching)
