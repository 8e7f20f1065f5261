"""`infer --target`: which nodes a runtime won't take, and which of them `run-passes` can cure."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from graphopt.findings import Code, Finding, GraphoptError
from graphopt.inference import Inference
from graphopt.io.storage import storage_of
from graphopt.ir import Node
from graphopt.report.model import Report
from graphopt.report.wording import counted, listed
from graphopt.runtimes import Target

_CURABLE = "run-passes with this --target cures it"


def misfits_of(inference: Inference, target: Target, rehearse: Callable[[], Report]) -> list[Finding]:
    """`rehearse` optimizes the model for the target, which alone shows what is left over."""
    findings = list(_objections(inference, target))
    if not findings:
        return []
    try:
        left = [finding for finding in rehearse().findings if finding.severity == "error"]
    except GraphoptError as error:
        left = [Finding(error.code, "error", str(error))]
    if not left:
        return [finding._replace(hint=_CURABLE) for finding in findings]
    stuck = [finding for finding in left if finding.operator and finding.code == Code.LOWERING_FAILED]
    if not stuck:
        return [f._replace(hint=f"run-passes stops first: {left[0].message}") for f in findings]
    obstacles = {finding.operator: finding for finding in stuck}
    judged = [_judged(finding, obstacles.get(finding.operator)) for finding in findings]
    # Those that only arise on the way, as when the opset is lowered.
    named = {finding.operator for finding in findings}
    return judged + [finding for finding in stuck if finding.operator not in named]


def _judged(finding: Finding, obstacle: Finding | None) -> Finding:
    if obstacle is None:
        return finding._replace(hint=_CURABLE)
    hint = obstacle.hint or "run-passes can't cure it: change the model, or cut this part off"
    return finding._replace(details=(*finding.details, *obstacle.details[1:]), hint=hint)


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
    groups: dict[str, list[Node]] = {}
    for node in inference.nodes():
        if (reason := target.objection(node, inference.fact)) is not None:
            groups.setdefault(reason, []).append(node)
    for reason, nodes in groups.items():
        labels = [node.label for node in nodes]
        yield _error(f"{reason}, but the model has {counted(len(nodes), 'such node')}")._replace(
            node=labels[0], operator=nodes[0].key, details=(f"at {listed(labels, 5)}",)
        )


def _error(message: str) -> Finding:
    return Finding(Code.UNFIT_FOR_TARGET, "error", message)
