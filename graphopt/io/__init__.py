"""ONNX in and out, with the weights left on disk."""

from graphopt.io.atomic import check_output
from graphopt.io.declarations import Annotations
from graphopt.io.reading import Source, read_graph, read_model
from graphopt.io.stored import require_weights, stored_size
from graphopt.io.tensors import SparseTensor
from graphopt.io.writing import encoded_size, node_to_proto, to_proto, write_model

__all__ = [
    "Annotations",
    "Source",
    "SparseTensor",
    "check_output",
    "encoded_size",
    "node_to_proto",
    "read_graph",
    "read_model",
    "require_weights",
    "stored_size",
    "to_proto",
    "write_model",
]
