"""The graph that every other layer works on."""

from graphopt.ir.attributes import AttributeVisitor, Reference
from graphopt.ir.checking import violations
from graphopt.ir.cloning import clone_graph, clone_model, instantiate
from graphopt.ir.dtype import DType
from graphopt.ir.graph import (
    ABSENT,
    Function,
    Graph,
    Listener,
    Node,
    Port,
    Value,
    is_attached,
    is_visible,
)
from graphopt.ir.model import Model
from graphopt.ir.naming import needs_copy, settle_names
from graphopt.ir.printing import format_graph
from graphopt.ir.structure import TensorKey, graph_key, operation_key
from graphopt.ir.tensor import Array, ArrayTensor, ProtoTensor, RecipeTensor, Tensor
from graphopt.ir.types import (
    UNKNOWN_TYPE,
    MapType,
    OptionalType,
    OtherType,
    SequenceType,
    Shape,
    TensorType,
    Type,
    format_shape,
    map_tensors,
    tensors_in,
    type_from_proto,
    write_type,
)
from graphopt.ir.worklist import Worklist

__all__ = [
    "ABSENT",
    "UNKNOWN_TYPE",
    "Array",
    "ArrayTensor",
    "AttributeVisitor",
    "DType",
    "Function",
    "Graph",
    "Listener",
    "MapType",
    "Model",
    "Node",
    "OptionalType",
    "OtherType",
    "Port",
    "ProtoTensor",
    "RecipeTensor",
    "Reference",
    "SequenceType",
    "Shape",
    "Tensor",
    "TensorKey",
    "TensorType",
    "Type",
    "Value",
    "Worklist",
    "clone_graph",
    "clone_model",
    "format_graph",
    "format_shape",
    "graph_key",
    "instantiate",
    "is_attached",
    "is_visible",
    "map_tensors",
    "needs_copy",
    "operation_key",
    "settle_names",
    "tensors_in",
    "type_from_proto",
    "violations",
    "write_type",
]
