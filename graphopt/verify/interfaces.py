"""Whether a candidate takes the original's inputs and gives its outputs."""

from __future__ import annotations

from graphopt.inference import Inference, Pins
from graphopt.ir import Model, Type, map_tensors


def interface_difference(original: Model, candidate: Model, pins: Pins) -> str | None:
    """An input that the user pins by value, or that has a default, may have left the interface."""
    ours, theirs = _input_types(original), _input_types(candidate)
    optional = {v.name for m in (original, candidate) for v in m.graph.inputs if v.initializer}
    names = (
        [name for name in side if name not in optional and name not in pins.values]
        for side in (ours, theirs)
    )
    outputs = ([port.name for port in model.graph.ports] for model in (original, candidate))
    for what, (before, after) in (("inputs", names), ("outputs", outputs)):
        if before != after:
            return f"the {what} differ: the original has {before}, and the candidate {after}"
    for name in ours.keys() & theirs.keys():
        if _without_shapes(ours[name]) != _without_shapes(theirs[name]):
            return f"the input '{name}' changed from {ours[name]} to {theirs[name]}"
    return None


def narrowed(original: Model, candidate: Model, pins: Pins) -> Pins:
    """The pins, and the sizes that a candidate made for deployment has fixed."""
    ours, shapes = _input_types(original), {}
    for name, type_ in _input_types(candidate).items():
        before, after = (getattr(t, "shape", None) for t in (ours.get(name), type_))
        if name not in ours or name in pins.values or after is None:
            continue
        if before is None or len(before) == len(after):
            free = (
                [True] * len(after) if before is None else [not isinstance(d, int) for d in before]
            )
            sizes = [
                d if isinstance(d, int) and f else None for d, f in zip(after, free, strict=True)
            ]
            if any(size is not None for size in sizes):
                shapes[name] = sizes
    return pins._replace(shapes={**shapes, **pins.shapes})


def _input_types(model: Model) -> dict[str, Type]:
    inference = Inference(model)
    inference.close()
    return {value.name: inference.fact(value).type for value in model.graph.inputs}


def _without_shapes(type_: Type) -> Type:
    return map_tensors(type_, lambda tensor: tensor._replace(shape=None))
