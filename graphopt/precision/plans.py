"""Giving each layer of a model its precision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graphopt.analyses.fragility import Fragility
from graphopt.ir import settle_names
from graphopt.pipeline import Unit
from graphopt.precision.halving import Halver, surroundings
from graphopt.precision.kept_by_hand import KeptByHand
from graphopt.precision.layers import RULE, Layer, layers_of, refusal_at
from graphopt.precision.levels import Level
from graphopt.precision.quantizing import Quantizer
from graphopt.runtimes.consumers import Consumers

Plan: TypeAlias = Mapping[str, Level]
"""The lowest level that each layer may get, by its name."""


class Outcome(NamedTuple):
    level: Level
    refusal: str | None  # Why that isn't the planned one.


class LayeredModel:
    """One model's layers. `apply` changes the model, so it works only once."""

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
