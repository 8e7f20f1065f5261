"""ONNX in and out, with the weights left on disk."""

from graphopt.io.atomic import check_output
from graphopt.io.declarations import Annotations
from graphopt.io.neighbours import is_model
from graphopt.io.reading import Source, read_graph, read_model
from graphopt.io.stored import require_weights, stored_size
from graphopt.io.tensors import SparseTensor
from graphopt.io.writing import (
    Form,
    encoded_size,
    node_to_proto,
    to_proto,
    write_model,
    write_models,
)

__all__ = [
    "Annotations",
    "Form",
    "Source",
    "SparseTensor",
    "check_output",
    "encoded_size",
    "is_model",
    "node_to_proto",
    "read_graph",
    "read_model",
    "require_weights",
    "stored_size",
    "to_proto",
    "write_model",
    "write_models",
]
