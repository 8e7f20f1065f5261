"""Giving each layer of a model its precision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import TensorProto, helper

from graphopt.ir import ABSENT, DType, Graph, Node, Port, Value, settle_names
from graphopt.passes.precision.fragility import Fragility
from graphopt.passes.precision.halving import Halver, surroundings
from graphopt.passes.precision.integers import Quantizer
from graphopt.passes.precision.keeping import KeptByHand
from graphopt.passes.precision.layers import RULE, Layer, layers_of, refusal_at
from graphopt.passes.precision.levels import Level
from graphopt.pipeline import Unit
from graphopt.rewrite import Rewriter
from graphopt.runtimes.consumers import Consumers

_HALF_LIMIT = 65504 / 2  # Other inputs may give somewhat larger values.

Plan: TypeAlias = Mapping[str, Level]
"""The lowest level that each layer may get, by its name."""


class Outcome(NamedTuple):
    level: Level
    refusal: str | None  # Why that isn't the planned one.


def switch_name(layer: str, level: Level) -> str:
    return f"graphopt:{level}:{layer}"


class Lowering:
    """One model's layers. `apply` and `add_switches` change the model, so each works only once."""

    def __init__(self, unit: Unit, asked: Level, kept: KeptByHand) -> None:
        self.unit = unit
        self.asked = asked
        self.kept = kept
        self.fragility = Fragility(unit.edit)
        self.layers: dict[str, Layer] = {}
        for layer in layers_of(unit.edit, self.fragility, kept, asked):
            label = layer.label  # Two subgraphs may have the same one.
            self.layers[f"{label} ({len(self.layers)})" if label in self.layers else label] = layer
        unit.edit.current_pass = RULE
        unit.state(Consumers).give_up()

    def apply(self, plan: Plan) -> dict[str, Outcome]:
        pairs = [
            (layer, plan.get(name, Level.FLOAT).or_next_of(layer.levels))
            for name, layer in self.layers.items()
        ]
        with np.errstate(all="ignore"):
            outcomes = self._halve(pairs) if self.asked is Level.FLOAT16 else self._quantize(pairs)
        settle_names(self.unit.model)
        return dict(zip(self.layers, outcomes, strict=True))

    def _quantize(self, pairs: Sequence[tuple[Layer, Level]]) -> list[Outcome]:
        quantizer = Quantizer(self.unit.edit)
        return [
            Outcome(level, None)
            if level is Level.FLOAT
            else Outcome(*quantizer.lower(layer, level))
            for layer, level in pairs
        ]

    def _halve(self, pairs: Sequence[tuple[Layer, Level]]) -> list[Outcome]:
        edit, levels = self.unit.edit, {layer.nodes[0]: level for layer, level in pairs}
        halved = {node for node, level in levels.items() if level is Level.FLOAT16}
        nodes = surroundings(halved, levels.keys() - halved, self.fragility, self.kept)
        refused = Halver(edit, nodes).lower()
        return [
            Outcome(Level.FLOAT, refusal_at(node, edit))
            if node in refused
            else Outcome(level, None)
            for node, level in levels.items()
        ]

    def add_switches(self) -> None:
        """Add a boolean input for each layer and level, so that one session can try every plan."""
        edit, quantizer = self.unit.edit, Quantizer(self.unit.edit)
        for label, layer in self.layers.items():
            for level in layer.levels[:-1]:
                switch = Value(name := switch_name(label, level))
                switch.info = helper.make_tensor_value_info(name, TensorProto.BOOL, ())
                self.unit.model.graph.add_input(switch)
                on, off = zip(*(_branch(node, switch) for node in layer.nodes), strict=True)
                with np.errstate(all="ignore"):
                    if level is Level.FLOAT16:
                        _halve_alone(on[0], edit)
                    else:
                        quantizer.lower(
                            layer.moved_to(dict(zip(layer.nodes, on, strict=True))), level
                        )
                layer = layer.moved_to(dict(zip(layer.nodes, off, strict=True)))
        settle_names(self.unit.model)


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
