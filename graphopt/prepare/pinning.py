"""Writing pins into a model's interface, so that passes can build on them."""

from __future__ import annotations

from graphopt.findings import UsageError
from graphopt.inference.annotation import restate_input, restate_pinned_outputs
from graphopt.inference.engine.solver import Inference
from graphopt.inference.pins.applying import PinConflictError, Pins, apply_pins
from graphopt.ir import Model, Value
from graphopt.options.assumptions import Assumption
from graphopt.symbolic import equal


def bake_pins(model: Model, pins: Pins) -> None:
    """Specialize the model's inputs. One that is pinned by value becomes a constant.

    Call this before making the model's `Inference`. If it raises, the model is unchanged.
    """
    if not any(pins):
        return
    graph = model.graph
    inference = Inference(model, for_rewriting=True, assumed=Assumption.DIM_NAMES)
    try:
        _require_inputs(inference, pins)
        apply_pins(inference, pins)
        facts = {value: inference.fact(value) for value in graph.inputs}
        for value in graph.inputs:
            if value.name not in pins.values:
                _require_fitting_default(inference, value)
        restate_pinned_outputs(inference)
        for value in graph.inputs:
            restate_input(inference, value, name_dims=False)
    finally:
        inference.close()
    for value, fact in facts.items():
        if value.name in pins.values:
            assert fact.constant is not None
            graph.remove_input(value)
            graph.add_initializer(value, fact.constant)
            value.info = None


def _require_inputs(inference: Inference, pins: Pins) -> None:
    inputs = [value.name for value in inference.model.graph.inputs]
    symbols = inference.symbols
    dims = symbols.names()  # Nothing has been inferred yet, so these are the inputs' own.
    only = "only model inputs can be pinned when optimizing"
    for name in (*pins.shapes, *pins.values):
        if name not in inputs:
            if any(value.name == name for value in inference.variables()):
                raise UsageError(f"'{name}' is no model input: {only}")
            raise UsageError.unknown("input", name, inputs)
    inference.settle()
    for name in pins.dims:
        if (found := symbols.find(name)) is None:
            raise UsageError.unknown("dim", name, dims)
        if symbols.origins[found].kind != "input":
            raise UsageError(f"'{name}' is no dim of a model input: {only}")


def _require_fitting_default(inference: Inference, value: Value) -> None:
    default, shape = value.initializer, inference.fact(value).shape
    if default is None or shape is None:
        return
    pairs = zip(shape, default.shape, strict=False)
    if len(shape) != len(default.shape) or any(equal(a, b) is False for a, b in pairs):
        message = f"the pins don't fit the default of '{value.name}', which is {default}"
        raise PinConflictError(f"{message}; pin its value too")
