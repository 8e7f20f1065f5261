"""A model in which inputs choose each layer's level, so that one session can try every plan."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from graphopt.ir import ABSENT, DType, Graph, Node, Port, Value, settle_names
from graphopt.precision.halving import Halver
from graphopt.precision.layers import RULE
from graphopt.precision.levels import Level
from graphopt.precision.plans import LayeredModel
from graphopt.precision.quantizing import Quantizer
from graphopt.rewrite import Rewriter

_HALF_LIMIT = 65504 / 2  # Other inputs may give somewhat larger values.


def switch_name(layer: str, level: Level) -> str:
    return f"graphopt:{level}:{layer}"


@np.errstate(all="ignore")
def add_switches(layered: LayeredModel) -> None:
    """A boolean input for each layer and each of its levels but the last."""
    model, edit = layered.unit.model, layered.unit.edit
    quantizer = Quantizer(edit)
    for label, layer in layered.layers.items():
        for level in layer.levels[:-1]:
            switch = Value(name := switch_name(label, level))
            switch.info = helper.make_tensor_value_info(name, TensorProto.BOOL, ())
            model.graph.add_input(switch)
            on, off = zip(*(_branch(node, switch) for node in layer.nodes), strict=True)
            if level is Level.FLOAT16:
                _halve_alone(on[0], edit)
            else:
                quantizer.lower(layer.moved_to(on), level)
            layer = layer.moved_to(off)
    settle_names(model)


def _branch(node: Node, switch: Value) -> tuple[Node, Node]:
    """node -> If(switch, node, node). Returns the two copies."""
    results = [value for value in node.outputs if value is not ABSENT]
    branches, twins = {}, []
    for name in ("then_branch", "else_branch"):
        branches[name] = graph = Graph()
        outputs = [value if value is ABSENT else Value() for value in node.outputs]
        twin = Node(node.op_type, node.inputs, outputs, node.attributes, opset=node.opset)
        twins.append(graph.insert(twin))
        graph.set_outputs((Port(""), value) for value in outputs if value is not ABSENT)
    choice = Node(
        "If", [switch], [Value(value.name) for value in results], branches, opset=node.opset
    )
    node.graph.insert(choice, node)
    for old, new in zip(results, choice.outputs, strict=True):
        old.replace_uses(new)
    node.graph.remove(node)
    return twins[0], twins[1]


def _halve_alone(node: Node, edit: Rewriter) -> None:
    """With infinities wherever the node's inputs or results are too large for float16.

    ONNX Runtime's CPU provider computes float16 as float32, so it wouldn't show what a GPU does.
    """
    twins = []

    def limited(value: Value) -> Value:
        if value is ABSENT or value.constant is not None or edit.dtype(value) is not DType.FLOAT:
            return value
        fits = edit.add("Less", edit.add("Abs", value), np.array(_HALF_LIMIT, np.float32))
        return edit.add("Div", value, edit.add("Cast", fits, to=DType.FLOAT))

    def rule(node: Node, edit: Rewriter) -> list[Value]:
        twins.append(edit.copy(node, map(limited, node.inputs)))
        return [limited(value) for value in twins[0].outputs]

    Halver(edit, twins if edit.attempt(RULE, node, rule) else [node]).lower()
