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
    """Drop the sizes that the file claims for inner tensors, and those of outputs that changed."""
    graph = model.graph
    for holder in _inner_holders(model):
        if holder.info is not None:
            type_ = own_info(holder).type
            while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
                type_ = getattr(type_, kind).elem_type
            for dim in type_.tensor_type.shape.dim:
                dim.ClearField("value")
    with closing(Inference(model)) as inference:
        for port, value in zip(graph.ports, graph.outputs, strict=True):
            shape = inference.fact(value).shape or ()
            for axis, dim in enumerate(declared_dims(port)):
                size = shape[axis] if axis < len(shape) else None
                if dim.HasField("dim_value") and size != dim.dim_value:
                    declare_dim(port, axis, size if isinstance(size, int) else None)


def _inner_holders(model: Model) -> Iterator[Value | Port]:
    for graph in model.graph.graphs():
        is_inner = graph is not model.graph
        yield from graph.ports if is_inner else ()
        yield from (v for v in graph.values() if v.producer or (is_inner and v.is_input))
