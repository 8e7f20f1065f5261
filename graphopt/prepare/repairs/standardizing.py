"""Saying in standard ONNX what ONNX Runtime takes beyond it, where that needs the facts."""

from __future__ import annotations

from graphopt.findings import Code, Finding
from graphopt.inference import Inference
from graphopt.ir import Node, is_attached
from graphopt.ops.core.validity import is_runtime_extra
from graphopt.pipeline import Unit
from graphopt.prepare.repairs.repair import replace_node

_NEGATIVE_AXES = 11
_AXES = {"Squeeze": "axes", "Unsqueeze": "axes", "Slice": "axes", "Flatten": "axis"}


def standardize(unit: Unit) -> None:
    """A model that is written for that runtime keeps its fused operators."""
    bodies = (function.body.walk() for function in unit.model.functions)
    if any(is_runtime_extra(node, node.opset) for body in bodies for node in body):
        from graphopt.prepare.opset.upgrading import inline_calls

        inline_calls(unit.model)
    nodes = list(unit.model.graph.walk())
    for node in nodes if unit.model.opset < _NEGATIVE_AXES else ():
        if node.key in _AXES:
            _count_from_front(node, unit)
    extras = [node for node in nodes if is_runtime_extra(node, node.opset)]
    if extras and "com.microsoft" not in unit.target.domains:
        _spell_out(extras, unit)


def _count_from_front(node: Node, unit: Unit) -> None:
    name = _AXES[node.key]
    given = node.attributes.get(name, ())
    axes = given if isinstance(given, tuple) else (given,)
    if min(axes, default=0) < 0:
        shape = unit.analysis(Inference).fact(node.inputs[0]).shape
        if shape is not None:
            rank = len(shape) + (len(axes) if node.key == "Unsqueeze" else 0)
            counted = tuple(axis + rank if axis < 0 else axis for axis in axes)
            replace_node(node, {**node.attributes, name: counted if axes is given else counted[0]})


def _spell_out(extras: list[Node], unit: Unit) -> None:
    from graphopt.prepare.opset.fitting import Fitter

    journal = unit.journal
    limit, journal.limit = journal.limit, None  # A replay stops after this step, never inside.
    Fitter(unit).fit(set(extras).__contains__)
    journal.limit = limit if limit is None else max(limit, len(journal.changes))
    unit.invalidate()
    for key in dict.fromkeys(node.key for node in extras if not is_attached(node)):
        message = f"only ONNX Runtime has {key} in opset {unit.model.opset}, so it was spelled out"
        hint = "--target onnxruntime keeps it"
        unit.findings.append(Finding(Code.TIDIED, "note", message, hint=hint))
