"""Computing in another element type, where an operator lacks the node's own."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import defs

from graphopt.ir import DType, Node, Value
from graphopt.ops import Trait, has_trait, is_pure
from graphopt.ops.core.signatures import schema_of
from graphopt.rewrite.building.lowering import ANY_OPERATOR, Builder, lowering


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
    if any(has_trait(node, trait) for trait in (Trait.MOVES, Trait.COMPARES, Trait.ANY_WIDTH)):
        return True
    if node.key in ("ScatterElements", "ScatterND"):
        return node.attributes.get("reduction") in (None, "none")
    if dtype.is_float:
        return is_pure(node) and not has_trait(node, Trait.TYPE_BOUND)
    return has_trait(node, Trait.WRAPS) and wider.is_integer
