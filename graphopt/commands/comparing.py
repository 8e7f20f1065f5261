"""`graphopt diff` and `graphopt verify`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from graphopt.api.extensions import extended
from graphopt.findings import Exit
from graphopt.inference import Inference, Pins, apply_pins, infer_model
from graphopt.io import read_model, require_weights
from graphopt.options.assumptions import Assumption
from graphopt.options.sharding import Sharding
from graphopt.prepare.repairs.tidying import read_tidied
from graphopt.replica.counting import collectives_in
from graphopt.report import building
from graphopt.report.model import Difference, Report, Size, Trade

if TYPE_CHECKING:
    from graphopt.verify import VerifyOptions


def diff_files(first: Path, second: Path, ops: Any, trust_declared: bool, **pins: Any) -> Report:
    """Differences are no failure. A model's own errors are left to `infer`."""
    with extended(ops):
        inferences = [infer_model(read_tidied(p), Pins(), trust_declared) for p in (first, second)]
        _pin_where_known(inferences, Pins(**pins))
        a, b = reports = [building.examination("diff", inference) for inference in inferences]
        for report, inference in zip(reports, inferences, strict=True):
            building.describe(report, inference)
        return Report("diff", str(first), [str(second)], differences=list(_differences(a, b)))


def verify_files(
    original: Path,
    candidates: Sequence[Path],
    sharding: Sharding,
    options: VerifyOptions,
    assume: Sequence[str],
    ops: Any,
    trust_declared: bool,
    **pins: Any,
) -> Report:
    from graphopt.verify.verdict import prepare_verification, verify

    assumed = Assumption.named(assume)
    if not sharding.static:
        prepare_verification(options)
    report = Report("verify", str(original), [*map(str, candidates)])
    report.trades += [Trade(f"--assume {each.label}", each.meaning) for each in assumed]
    with extended(ops):
        models = [read_model(path) for path in (original, *candidates)]
        for model in models:
            require_weights(model)
        if len(candidates) > 1 or sharding != Sharding() or collectives_in(models[1]):
            from graphopt.commands.sharding import verify_ranks

            verify_ranks(report, models, sharding, options, Pins(**pins), assumed)
            return report
        verdict = verify(models[0], models[1], options, pins=Pins(**pins), assumed=assumed)
    building.add_verdict(report, verdict)
    report.exit_code = int(Exit.VERIFICATION if verdict.outcome == "failed" else Exit.OK)
    return report


def _pin_where_known(inferences: Sequence[Inference], pins: Pins) -> None:
    """A pin holds for the models that have its name, as one may be pinned already."""

    def has(inference: Inference, name: str) -> bool:
        variables = (value.name for value in inference.variables())
        return inference.symbols.find(name) is not None or name in variables

    known = {name: [has(each, name) for each in inferences] for kind in pins for name in kind}
    for index, inference in enumerate(inferences):
        own = {name for name, found in known.items() if found[index] or not any(found)}
        kinds: Any = ({name: pin for name, pin in kind.items() if name in own} for kind in pins)
        apply_pins(inference, Pins(*kinds))
        inference.settle()


def _differences(a: Report, b: Report) -> Iterator[Difference]:
    assert a.summary is not None and b.summary is not None
    yield from _changed("input", *(_interface(report, "inputs") for report in (a, b)))
    yield from _changed("output", *(_interface(report, "outputs") for report in (a, b)))
    summaries = (a.summary, b.summary)
    yield from _changed("opset", *({**s.opsets, "IR version": s.ir_version} for s in summaries))
    yield from _changed("size", *({"nodes": s.nodes, "bytes": s.file_bytes} for s in summaries))
    counts = dict.fromkeys(sorted({*a.summary.operators, *b.summary.operators}), 0)
    yield from _changed("operator", *(counts | s.operators for s in summaries))
    before, after = ({v.name: v.type for v in report.variables} for report in (a, b))
    interface = {v.name for report in (a, b) for v in (*report.inputs, *report.outputs)}
    shared = [name for name in before if name in after and name not in interface]
    yield from _changed(
        "shape", *({name: side[name] for name in shared} for side in (before, after))
    )


def _interface(report: Report, side: Literal["inputs", "outputs"]) -> dict[str, str]:
    return {variable.name: variable.type for variable in getattr(report, side)}


def _changed(
    aspect: Any, before: Mapping[str, Size | None], after: Mapping[str, Size | None]
) -> Iterator[Difference]:
    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            yield Difference(aspect, name, before.get(name), after.get(name))
    if aspect in ("input", "output") and before.keys() == after.keys() and [*before] != [*after]:
        yield Difference(aspect, "(order)", ", ".join(before), ", ".join(after))
