"""Whether a candidate takes the original's inputs and gives its outputs."""

from __future__ import annotations

from graphopt.inference import Inference, Pins
from graphopt.ir import DType, TensorType, Type, map_tensors
from graphopt.verify.adapters import Adapter, Retyped

_INTERCHANGEABLE = {DType.FLOAT, DType.FLOAT16}


def interface_difference(original: Inference, candidate: Inference, pins: Pins) -> str | None:
    """An input that the user pins by value, or that has a default, may have left the interface."""
    ours, theirs = _input_types(original), _input_types(candidate)
    graphs = original.model.graph, candidate.model.graph
    optional = {value.name for graph in graphs for value in graph.inputs if value.initializer}
    names = (
        [name for name in side if name not in optional and name not in pins.values]
        for side in (ours, theirs)
    )
    outputs = ([port.name for port in graph.ports] for graph in graphs)
    for what, (before, after) in (("inputs", names), ("outputs", outputs)):
        if before != after:
            return f"the {what} differ: the original has {before}, and the candidate {after}"
    retyped = _retyped(ours, theirs)
    for name in (name for name in ours if name in theirs and name not in retyped):
        if _without_shapes(ours[name]) != _without_shapes(theirs[name]):
            return f"the input '{name}' changed from {ours[name]} to {theirs[name]}"
    return None


def adapter_between(original: Inference, candidate: Inference) -> Adapter:
    inputs = _retyped(_input_types(original), _input_types(candidate))
    outputs = _retyped(_output_types(original), _output_types(candidate))
    return Retyped(inputs, outputs) if inputs or outputs else Adapter()


def narrowed(original: Inference, candidate: Inference, pins: Pins) -> Pins:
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


def _input_types(inference: Inference) -> dict[str, Type]:
    return {value.name: inference.fact(value).type for value in inference.model.graph.inputs}


def _output_types(inference: Inference) -> dict[str, Type]:
    graph = inference.model.graph
    return {p.name: inference.fact(v).type for p, v in zip(graph.ports, graph.outputs, strict=True)}


def _retyped(ours: dict[str, Type], theirs: dict[str, Type]) -> dict[str, tuple[DType, DType]]:
    pairs = ((name, type_, theirs.get(name)) for name, type_ in ours.items())
    return {
        name: (a.dtype, b.dtype)
        for name, a, b in pairs
        if isinstance(a, TensorType) and isinstance(b, TensorType)
        if {a.dtype, b.dtype} == _INTERCHANGEABLE
    }


def _without_shapes(type_: Type) -> Type:
    return map_tensors(type_, lambda tensor: tensor._replace(shape=None))
