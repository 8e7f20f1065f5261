"""Starting inference with what the user has said about a model."""

from __future__ import annotations

from graphopt.inference.engine.solver import Inference
from graphopt.inference.pins.applying import Pins, apply_pins
from graphopt.inference.pins.declared_types import trust_declared
from graphopt.ir import Model
from graphopt.options.assumptions import Assumption


def infer_model(
    model: Model, pins: Pins, trusting: bool, assumed: Assumption = Assumption.NONE
) -> Inference:
    inference = Inference(model, assumed=assumed)
    if trusting:
        trust_declared(inference)
    apply_pins(inference, pins)
    inference.settle()
    return inference
