"""Whether a model suits a target: by its file for `infer`, and on its runtime for `--verify`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Final

from graphopt.api.result import Result
from graphopt.findings import Code, Finding, GraphoptError
from graphopt.inference import Inference
from graphopt.io import Annotations
from graphopt.io.stored import storage_of
from graphopt.ir import Model, Node
from graphopt.phrases import counted, listed
from graphopt.report.model import Report
from graphopt.runtimes import Target
from graphopt.runtimes.consumers import reused_settings
from graphopt.runtimes.interfaces import flaws_of

if TYPE_CHECKING:
    from graphopt.runtimes.process import Feed
    from graphopt.verify import VerifyOptions

_CURABLE = "run-passes with this --target cures it"


def misfits_of(
    inference: Inference, target: Target, rehearse: Callable[[], Result]
) -> list[Finding]:
    """What the runtime won't take. `rehearse` optimizes for it, which shows what can be cured."""
    findings = list(_objections(inference, target))
    if not findings:
        return []
    try:
        left = [finding for finding in rehearse().report.findings if finding.severity == "error"]
    except GraphoptError as error:
        left = [Finding(error.code, "error", str(error))]
    if not left:
        return [_judged(finding, None) for finding in findings]
    stuck = [
        finding for finding in left if finding.operator and finding.code == Code.LOWERING_FAILED
    ]
    if not stuck and left[0].code != Code.UNFIT_FOR_TARGET:
        return [f._replace(hint=f"run-passes stops first: {left[0].message}") for f in findings]
    obstacles = {finding.operator: finding for finding in stuck}
    judged = [_judged(finding, obstacles.get(finding.operator)) for finding in findings]
    # Those that only arise on the way, as when the opset is lowered.
    named = {finding.operator for finding in findings}
    return judged + [finding for finding in stuck if finding.operator not in named]


def _judged(finding: Finding, obstacle: Finding | None) -> Finding:
    if obstacle is None:
        return finding._replace(hint=finding.hint or _CURABLE)
    hint = obstacle.hint or "run-passes can't cure it: change the model, or cut this part off"
    return finding._replace(
        details=(*finding.details, *(d for d in obstacle.details if not d.startswith("at "))),
        hint=hint,
    )


def _objections(inference: Inference, target: Target) -> Iterator[Finding]:
    model = inference.model
    for name, own, newest in (
        ("opset", model.opset, target.opset),
        ("IR version", model.ir_version, target.ir_version),
    ):
        if newest is not None and own > newest:
            yield _error(f"the model has {name} {own}, but {target.name} takes at most {newest}")
    if storage_of(model).external.files and not target.external_data:
        yield _error(f"the model has external data, which {target.name} doesn't read")
    yield from flaws_of(model.graph, target, inference.fact)
    defaults = [value.name for value in model.graph.inputs if value.initializer is not None]
    if defaults and not target.defaults:
        message = f"{target.name} can't feed an input that has a default: {listed(defaults, 3)}"
        yield _error(message)._replace(severity="warning", hint="run-passes makes it a constant")
    places = () if target.reused_settings else reused_settings(model.graph)
    if labels := list(dict.fromkeys(node.label for node, _ in places)):
        message = f"{target.name} takes no operand as a setting too, as at {listed(labels, 5)}"
        yield _error(message)._replace(node=labels[0])
    groups: dict[str, list[Node]] = {}
    for node in inference.nodes():
        if (reason := target.objection(node, inference.fact)) is not None:
            groups.setdefault(reason, []).append(node)
    for reason, nodes in groups.items():
        labels = [node.label for node in nodes]
        yield _error(f"{reason}, but the model has {counted(len(nodes), 'such node')}")._replace(
            node=labels[0],
            operator=nodes[0].key,
            details=(f"at {listed(labels, 5)}",) * bool(labels[1:]),
        )


def _error(message: str) -> Finding:
    return Finding(Code.UNFIT_FOR_TARGET, "error", message)


def verify_on_target(
    report: Report,
    result: tuple[Model, Annotations],
    feeds: Callable[[], Sequence[Feed]],
    target: Target,
    options: VerifyOptions,
) -> bool:
    """Add to a verification on ONNX Runtime what the target's own runtime makes of the result."""
    from graphopt.verify.on_target import check_on_target

    assert report.verification is not None
    if target.runtime == "onnxruntime":
        return True
    chaotic = [each.name for each in report.verification.outputs if each.outcome == "not verified"]
    finding = check_on_target(*result, feeds, target, options, chaotic)
    report.findings.append(finding)
    if finding.severity != "note":
        outcome: Final = "failed" if finding.severity == "error" else "partial"
        report.verification = report.verification._replace(outcome=outcome)
    return finding.severity != "error"
