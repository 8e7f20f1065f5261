"""`--repair`: mending what no runtime loads, where it is clear what was meant."""

from __future__ import annotations

from collections.abc import Iterator

from graphopt.findings import Code, Finding
from graphopt.inference import Inference
from graphopt.ir import Model, Node, settle_names
from graphopt.ops.core.validity import form_faults
from graphopt.prepare.repairs import forms, names, operands
from graphopt.prepare.repairs.repair import Repair
from graphopt.prepare.repairs.tidying import tidy

_REPAIRS = (
    forms.attribute_forms,
    operands.slope_per_channel,
    operands.float_scales,
    operands.stale_cast,
    forms.other_opsets_form,
)
_MOST_PER_NODE = 8
_RENAMING = "gives each definition its own name, so that a node reads the latest one before it"


def repair(model: Model, opset: int | None) -> None:
    """Each repair joins the model's findings. `opset` is the one that the result is to have."""
    from graphopt.prepare.opset.fitted_passes import convert_nodes
    from graphopt.prepare.opset.upgrading import inline_calls, upgrade_opset

    done = [(f"'{name}'", _RENAMING) for name in names.separate_overwritten(model)]
    if not model.opsets:
        done.append(("the model", f"imports opset {forms.give_opset(model, opset)}"))
        tidy(model)  # The other domains aren't imported either.
    if not any(finding.severity == "error" for finding in model.findings):
        if any(any(form_faults(function.body.walk())) for function in model.functions):
            inline_calls(model)
        done += _repair_nodes(model)
        if opset and any(n.opset > model.opset for n in model.graph.walk() if not n.domain):
            upgrade_opset(model, max(opset, model.opset))  # Spares those nodes the way down.
        convert_nodes(model)
    if done:
        settle_names(model)
    model.findings += [Finding(Code.REPAIRED, "note", f"{what}: {how}") for what, how in done]


def with_cures(findings: list[Finding], inference: Inference) -> list[Finding]:
    """The findings, with a hint for each that `--repair` would deal with."""
    model = inference.model
    blamed = {(finding.node, finding.operator) for finding in findings}
    nodes = (node for node in inference.nodes() if (node.label, node.op_type) in blamed)
    cures = {(n.label, n.op_type): found.effect for n in nodes if (found := _first(n, inference))}
    repeats = any(finding.code is Code.DUPLICATE_NAME for finding in findings)
    overwritten = names.overwritten_names(model) if repeats else ()

    def cured(finding: Finding) -> Finding:
        if finding.code is Code.DUPLICATE_NAME:
            effect = _RENAMING if finding.variable in overwritten else None
        else:
            effect = cures.get((finding.node or "", finding.operator or ""))
        is_fault = effect is not None and finding.severity == "error"
        return finding._replace(hint=f"run-passes --repair {effect}") if is_fault else finding

    return [cured(finding) for finding in findings]


def _repair_nodes(model: Model) -> Iterator[tuple[str, str]]:
    """In order, since a fault hides the types of all that follows it."""
    inference = Inference(model)
    for first in list(model.graph.walk()):
        node: Node | None = first
        for _ in range(_MOST_PER_NODE):
            if node is None or not node.outputs:
                break
            inference.fact(node.output)
            if (found := _first(node, inference)) is None:
                break
            yield node.title, found.effect
            found.apply()
            node = node.output.producer
    inference.close()


def _first(node: Node, inference: Inference) -> Repair | None:
    return next(filter(None, (propose(node, inference) for propose in _REPAIRS)), None)
