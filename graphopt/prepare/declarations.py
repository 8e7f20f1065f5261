"""Changing what a model declares. A declaration may be shared, so none is changed in place."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

from onnx import TensorShapeProto, ValueInfoProto

from graphopt.inference import Inference
from graphopt.ir import Model, Port, Value


def own_info(holder: Value | Port) -> ValueInfoProto:
    """The declaration, as a copy that takes its place and may be changed."""
    info = ValueInfoProto(name=holder.name)
    if holder.info is not None:
        info.CopyFrom(holder.info)
    holder.info = info
    return info


def declared_dims(holder: Value | Port) -> list[TensorShapeProto.Dimension]:
    return [] if holder.info is None else list(holder.info.type.tensor_type.shape.dim)


def fixed_size(dim: TensorShapeProto.Dimension) -> int | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None


def declare_dim(holder: Value | Port, axis: int, size: int | str | None) -> None:
    dim = own_info(holder).type.tensor_type.shape.dim[axis]
    dim.ClearField("value")
    if isinstance(size, int):
        dim.dim_value = size
    elif size is not None:
        dim.dim_param = size


def forget_sizes(model: Model) -> None:
    """Drop each declared size that is no longer known to hold, and the names of inner dims."""
    with closing(Inference(model)) as inference:
        for holder, value in _claims(model):
            shape = inference.fact(value).shape or ()
            is_output = holder in model.graph.ports
            type_ = own_info(holder).type
            while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
                type_ = getattr(type_, kind).elem_type
            for axis, dim in enumerate(type_.tensor_type.shape.dim):
                holds = shape[axis : axis + 1] == (fixed_size(dim),)
                if not (holds or (is_output and dim.dim_param)):
                    dim.ClearField("value")


def _claims(model: Model) -> Iterator[tuple[Value | Port, Value]]:
    for graph in model.graph.graphs():
        yield from (pair for pair in zip(graph.ports, graph.outputs, strict=True) if pair[0].info)
        for value in graph.values():
            if value.info is not None and (value.producer or (value.is_input and graph.owner)):
                yield value, value
