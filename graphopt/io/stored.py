"""A model together with what reading it left behind for writing it."""

from __future__ import annotations

from onnx import GraphProto, ModelProto

from graphopt.findings import FileError
from graphopt.io import wire
from graphopt.io.mentions import Quantization
from graphopt.io.storage import Storage
from graphopt.ir import Model, Node


class StoredModel(Model):
    __slots__ = ("loose", "quantization", "storage")
    loose: list[Node]
    storage: Storage
    quantization: Quantization


def storage_of(model: Model) -> Storage:
    return model.storage if isinstance(model, StoredModel) else Storage(model.path)


def loosely_written(model: Model) -> list[Node]:
    """The few nodes whose protos may say something in a way that ONNX doesn't allow."""
    return model.loose if isinstance(model, StoredModel) else []


def require_weights(model: Model) -> None:
    """Raise `FileError` if any external data is missing."""
    if problems := list(storage_of(model).external.problems.values()):
        more = f" ({len(problems) - 1:,} more files are affected)" if len(problems) > 1 else ""
        raise FileError(problems[0] + more)


def stored_size(model: Model) -> int:
    """The bytes that the model took when it was read, with its external data."""
    storage = storage_of(model)
    size = _encoded_size(model.source) if storage.file is None else storage.file.size
    return size + sum(stamp.size for stamp in {f.stamp for f in storage.external.files.values()})


def _encoded_size(model: ModelProto) -> int:
    """A weight at a time, since `ByteSize` encodes the message, and so fails past 2 GB."""

    def as_field(field: int, size: int) -> int:
        return len(wire.header(field, size)) + size

    graph = wire.without(model.graph, ["initializer"]).ByteSize()
    for tensor in model.graph.initializer:
        graph += as_field(GraphProto.INITIALIZER_FIELD_NUMBER, tensor.ByteSize())
    return wire.without(model, ["graph"]).ByteSize() + as_field(model.GRAPH_FIELD_NUMBER, graph)
