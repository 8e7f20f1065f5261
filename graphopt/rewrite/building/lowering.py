"""What lowerings are written with.

A lowering says a node in other operators. It is written once, with the meanings of opset 13 and
later, and may use any operator: what the model's opset or the target lacks is lowered in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias, TypeVar

import ml_dtypes
import numpy as np
from onnx import defs

from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops import ContradictionError
from graphopt.ops.core.signatures import find_schema, output_dtypes
from graphopt.rewrite import Replacement, Rewriter
from graphopt.rewrite.rewriter import Operand

PLAIN_OPSET = 13
END = 2**63 - 1  # Where a Slice ends that takes all the rest.

Lowering: TypeAlias = Callable[[Node, "Builder"], Replacement]
L = TypeVar("L", bound=Lowering)

ANY_OPERATOR = "*"
LOWERINGS: dict[str, list[Lowering]] = {}
"""By operator, in the order in which they are tried. Those of `ANY_OPERATOR` come last."""


class CannotLowerError(Exception):
    """The message says why, as a clause about the node: 'its axes aren't constant'."""


def lowering(*keys: str) -> Callable[[L], L]:
    """Register a lowering. It returns None, or raises `CannotLowerError`, if it doesn't apply."""

    def register(function: L) -> L:
        for key in keys:
            LOWERINGS.setdefault(key, []).append(function)
        return function

    return register


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise CannotLowerError(otherwise)


def require_only(node: Node, attributes: str, inputs: int) -> None:
    """For an operator that has no fixed definition: that it uses nothing else than these."""
    for name in sorted(node.attributes.keys() - attributes.split()):
        require(node.attributes[name] in (0, "", "NONE"), f"it has the attribute {name}")
    for index in range(inputs, len(node.inputs)):
        require(node.optional(index) is None, f"it has input {index}")


class Builder(Rewriter):
    """`edit.Mul(x, 0.5)` adds a node. A plain number takes the type of the last tensor operand."""

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self._add_typed, op_type)

    def _add_typed(self, op_type: str, *operands: Operand | float, **settings: Any) -> Value:
        tensors = [operand for operand in operands if isinstance(operand, Value)]
        typed = [self.like(tensors[-1], x) if isinstance(x, int | float) else x for x in operands]
        return self.add(op_type, *typed, **settings)

    def opset_for(
        self, domain: str, op_type: str, operands: Sequence[Value], settings: Mapping[str, Any]
    ) -> int:
        """The oldest opset in which the node is valid, from the model's and the plain one on."""
        if domain:
            return super().opset_for(domain, op_type, operands, settings)
        oldest = max(self.opset, PLAIN_OPSET)
        given = {name for name, setting in settings.items() if setting is not None}
        dtypes = tuple(map(self.dtype, operands))
        opsets = range(oldest, defs.onnx_opset_version() + 1)
        return next((opset for opset in opsets if _takes(op_type, opset, dtypes, given)), oldest)

    # What a lowering can't do without

    def known_dtype(self, value: Value) -> DType:
        require(dtype := self.dtype(value), f"the type of '{value.name}' isn't known")
        return dtype

    def known_shape(self, value: Value) -> Shape:
        if (shape := self.shape(value)) is None:
            raise CannotLowerError(f"the rank of '{value.name}' isn't known")
        return shape

    def known_rank(self, value: Value) -> int:
        return len(self.known_shape(value))

    def known_size(self, value: Value, axis: int) -> int:
        if not isinstance(size := self.known_shape(value)[axis], int):
            raise CannotLowerError(f"axis {axis} of '{value.name}' has no fixed size")
        return size

    def known_ints(self, value: Value) -> tuple[int, ...]:
        if (ints := self.ints(value)) is None:
            raise CannotLowerError(f"'{value.name}' isn't a constant")
        return ints

    # Shorthands

    def like(self, value: Value, data: Any) -> Value:
        """A constant of the value's element type."""
        return self.constant(np.array(data).astype(self.known_dtype(value).numpy))

    def largest(self, value: Value) -> float:
        """The largest finite number of the value's float type."""
        return float(ml_dtypes.finfo(self.known_dtype(value).numpy).max)  # type: ignore[no-untyped-call]

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if self.dtype(value) is dtype else self.Cast(value, to=dtype)

    def widened(self, value: Value) -> Value:
        """A float, with at least 32 bits."""
        return value if self.known_dtype(value).bits >= 32 else self.Cast(value, to=DType.FLOAT)

    def sizes(self, value: Value) -> list[Value]:
        return [self.size(value, axis) for axis in range(self.known_rank(value))]

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along that axis of a tensor of that rank."""
        return self.unsqueeze(vector, range(1, rank - axis % rank))

    def size(self, value: Value, axis: int) -> Value:
        """One dim, as an int64 scalar."""
        shape = self.shape(value)
        if shape is not None and isinstance(dim := shape[axis], int):
            return self.constant(np.array(dim, np.int64))
        return self.Gather(self.Shape(value), np.array(axis % len(shape) if shape else axis))

    def product(self, sizes: Sequence[Value]) -> Value:
        return reduce(self.Mul, sizes) if sizes else self.constant(np.array(1, np.int64))

    def vector(self, *sizes: int | Value) -> Value:
        """Numbers, int64 scalars and int64 vectors, joined."""
        parts = [self._as_vector(size) for size in sizes]
        known = [self.ints(part) for part in parts]
        if None not in known:
            return self.constant([size for part in known for size in part or ()])
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=0)

    def _as_vector(self, size: int | Value) -> Value:
        if isinstance(size, int):
            return self.constant([size])
        return self.Unsqueeze(size, axes=[0]) if self.rank(size) == 0 else size

    def reshape(self, value: Value, *sizes: int | Value) -> Value:
        """To the sizes of `vector`, among which 0 means 0."""
        return self.Reshape(value, self.vector(*sizes), allowzero=1)

    def slice(self, value: Value, axis: int, start: int | Value, end: int | Value = END) -> Value:
        return self.Slice(value, self.vector(start), self.vector(end), [axis])

    def positions(self, value: Value, axis: int) -> Value:
        """0, 1, 2, ... for as long as that axis is."""
        return self.Range(0, self.size(value, axis), 1)

    def unsqueeze(self, value: Value, axes: Iterable[int]) -> Value:
        return self.Unsqueeze(value, axes=axes) if (axes := list(axes)) else value

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        """Joined along a new axis."""
        return self.Concat(*(self.unsqueeze(value, [axis]) for value in values), axis=axis)

    def transpose(self, value: Value, perm: Iterable[int]) -> Value:
        perm = list(perm)
        return value if perm == sorted(perm) else self.Transpose(value, perm=perm)


def _takes(op_type: str, opset: int, dtypes: tuple[DType, ...], settings: set[str]) -> bool:
    schema = find_schema(op_type, opset)
    if schema is None or schema.deprecated:
        return False
    if not settings <= {*schema.attributes, *(formal.name for formal in schema.inputs)}:
        return False
    left_out = (DType.UNDEFINED,) * (schema.min_input - len(dtypes))
    try:
        output_dtypes(op_type, opset, "", dtypes + left_out, schema.min_output)
    except ContradictionError:
        return False
    return True
