"""Computing in another element type, where an operator lacks the node's own."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import defs

from graphopt.ir import DType, Node, Value
from graphopt.ops import is_pure
from graphopt.ops.core.signatures import schema_of
from graphopt.passes.lowering.builder import ANY_OPERATOR, Builder, lowering

# These only move or compare elements, so any type serves that holds them all.
_MOVING = frozenset(
    """ArgMax ArgMin Clip Compress Concat DepthToSpace Equal Expand Flatten Gather GatherElements
    GatherND Greater GreaterOrEqual Hardmax Less LessOrEqual Max MaxPool Min NonZero Pad Relu
    Reshape ReverseSequence Sign Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unique
    Unsqueeze Where""".split()  # noqa: SIM905
)
# In a wider integer, these give the same once the result has wrapped around again.
_WRAPPING = frozenset("Abs Add CumSum Div MatMul Mod Mul Neg Sub".split())  # noqa: SIM905
# For these, the type is part of what they do.
_TYPED = ("Cast", "Quantize", "Dequantize", "QLinear", "Like", "Range", "Sequence", "Optional")


@lowering("CastLike")
def cast_like(node: Node, edit: Builder) -> Value:
    """CastLike(x, y) -> Cast(x, the type of y)"""
    return edit.Cast(node.inputs[0], to=edit.known_dtype(node.inputs[1]), **node.attributes)


@lowering(ANY_OPERATOR)
def in_int32(node: Node, edit: Builder) -> list[Value] | None:
    return _computed_in(DType.INT32, node, edit)


@lowering(ANY_OPERATOR)
def in_int64(node: Node, edit: Builder) -> list[Value] | None:
    return _computed_in(DType.INT64, node, edit)


@lowering(ANY_OPERATOR)
def in_float32(node: Node, edit: Builder) -> list[Value] | None:
    return _computed_in(DType.FLOAT, node, edit)


@lowering(ANY_OPERATOR)
def in_float64(node: Node, edit: Builder) -> list[Value] | None:
    return _computed_in(DType.DOUBLE, node, edit)


def _computed_in(wider: DType, node: Node, edit: Builder) -> list[Value] | None:
    """op(x) -> Cast(op(Cast(x, wider)), the type of x)"""
    schema, data = schema_of(node), int(node.key == "Where")
    if schema is None or node.subgraphs or not node.inputs or edit.target.forbids(node.key):
        return None
    dtype, variable = edit.dtype(node.inputs[data]), schema.inputs[data].type_str
    if dtype is wider or not wider.holds_every(dtype) or not _gives_the_same(node, dtype, wider):
        return None

    def shares_type(formals: Sequence[defs.OpSchema.FormalParameter], index: int) -> bool:
        return bool(formals[min(index, len(formals) - 1)].type_str == variable)

    inputs = [
        edit.cast(x, wider) if node.optional(i) and shares_type(schema.inputs, i) else x
        for i, x in enumerate(node.inputs)
    ]
    return [
        edit.Cast(y, to=dtype) if y.producer and shares_type(schema.outputs, i) else y
        for i, y in enumerate(edit.copy(node, inputs).outputs)
    ]


def _gives_the_same(node: Node, dtype: DType, wider: DType) -> bool:
    if node.key in _MOVING:
        return True
    if node.key in ("ScatterElements", "ScatterND"):
        return node.attributes.get("reduction") in (None, "none")
    if dtype.is_float:
        return is_pure(node) and not any(word in node.op_type for word in _TYPED)
    return node.key in _WRAPPING and wider.is_integer
