"""Layers that an export left in training mode."""

from __future__ import annotations

from collections.abc import Iterator

from graphopt.findings import Code, Finding
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Inference
from graphopt.ir import ABSENT, Node

_EFFECTS = {
    "BatchNormalization": "normalizes by each batch's own statistics",
    "Dropout": "zeroes elements at random",
}


def training_modes(inference: Inference) -> Iterator[Finding]:
    """One warning for each operator, unless the model is meant for training."""
    model, found = inference.model, dict[str, list[Node]]()
    for node in inference.nodes():
        if node.key in _EFFECTS and _is_training(node, inference):
            found.setdefault(node.key, []).append(node)
    if not found or model.source.training_info or any(map(_only_trains, inference.nodes())):
        return
    for key, (first, *others) in found.items():
        yield Finding(
            Code.TRAINING_MODE,
            "warning",
            f"is in training mode, so it {_EFFECTS[key]}",
            node=first.label,
            operator=key,
            details=(f"so are {len(others):,} more",) if others else (),
            hint="for inference, export the model again in evaluation mode, as after model.eval()",
        )


def _is_training(node: Node, inference: Inference) -> bool:
    if inference.reach_of(node.graph) is Reach.NEVER:
        return False
    if node.key == "BatchNormalization":
        statistics = node.opset < 14 and any(value is not ABSENT for value in node.outputs[1:])
        return statistics or bool(node.attributes.get("training_mode"))
    given = map(node.optional, (1, 2))
    ratio, mode = (None if value is None else inference.fact(value).constant for value in given)
    drops = ratio is None or bool(ratio.numpy().any())
    return drops and mode is not None and bool(mode.numpy().any())


def _only_trains(node: Node) -> bool:
    return "training" in node.domain or "Grad" in node.op_type or "Loss" in node.op_type
