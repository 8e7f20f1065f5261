"""Writing a model."""

from __future__ import annotations

import os
from pathlib import Path

from onnx import ModelProto, NodeProto

from graphopt.findings import FileError
from graphopt.io import wire
from graphopt.io.declarations import Annotations
from graphopt.io.encoding import Encoder
from graphopt.io.placement import Placement
from graphopt.ir import Model, Node


def to_proto(model: Model, annotations: Annotations | None = None) -> ModelProto:
    """The model with its weights inline. References to missing weights stay as they are."""
    pieces = Encoder(Placement(external=False), annotations).model(model)
    return ModelProto.FromString(wire.join(pieces))


def node_to_proto(node: Node) -> NodeProto:
    """The node under its values' present names, with its subgraphs and tensors inline."""
    return NodeProto.FromString(wire.join(Encoder(Placement(external=False)).node(node)))


def check_output(path: str | os.PathLike[str]) -> None:
    if not Path(path).parent.is_dir():
        raise FileError(f"can't write {path}: its folder doesn't exist")


def write_model(
    model: Model,
    path: str | os.PathLike[str],
    annotations: Annotations | None = None,
    *,
    external_data: bool | None = None,
) -> int:
    return Path(path).write_bytes(to_proto(model, annotations).SerializeToString())
