"""What a rewrite rule can ask about the graph."""

from __future__ import annotations

from functools import cache
from typing import Any

from graphopt.analyses.cache import AnalysisCache
from graphopt.inference import Inference
from graphopt.ir import Array, DType, Node, Shape, Value
from graphopt.ops.core.fact import MAX_TRACKED_ELEMENTS
from graphopt.ops.core.signatures import find_schema
from graphopt.symbolic import Dim, equal


class Queries:
    """Each answer is None, or False, where the facts don't settle the question."""

    def __init__(self, unit: AnalysisCache) -> None:
        self.unit = unit
        self.inference = inference = unit.analysis(Inference)
        self.model = inference.model
        self.opset = inference.model.opset
        self.fact = inference.fact

    def dtype(self, value: Value) -> DType:
        return self.fact(value).dtype

    def shape(self, value: Value) -> Shape | None:
        return self.fact(value).shape

    def rank(self, value: Value) -> int | None:
        shape = self.fact(value).shape
        return None if shape is None else len(shape)

    def same_shape(self, a: Value, b: Value) -> bool:
        return same_dims(self.fact(a).shape, self.fact(b).shape)

    def array(self, value: Value) -> Array | None:
        """A small constant. For a weight, take `fact(value).constant` and read it sparingly."""
        constant = self.fact(value).constant
        small = constant is not None and constant.size <= MAX_TRACKED_ELEMENTS
        return constant.numpy() if constant is not None and small else None

    def scalar(self, value: Value) -> Any:
        """The Python number in a constant of one element, of whatever rank."""
        constant = self.fact(value).constant
        return constant.numpy().item() if constant is not None and constant.size == 1 else None

    def ints(self, value: Value) -> tuple[int, ...] | None:
        """The elements of a small constant."""
        array = self.array(value)
        return None if array is None else tuple(array.ravel().tolist())

    def dims(self, value: Value) -> tuple[Dim, ...] | None:
        """The elements of a small integer tensor, as numbers or expressions."""
        fact = self.fact(value)
        if not fact.dtype.is_integer:
            return None
        return self.ints(value) if fact.symbolic is None else tuple(fact.symbolic.flat)

    def setting(self, node: Node, name: str, default: Any = None) -> Any:
        """An attribute, or in later opsets the constant input of that name, as a flat tuple.

        `default` if the node has neither, and None if the input isn't a constant.
        """
        index = input_positions(node.op_type, node.opset).get(name)
        if index is None:
            given = node.attributes.get(name)
            return default if given is None else given if isinstance(given, tuple) else (given,)
        value = node.optional(index)
        return default if value is None else self.ints(value)

    def has_operator(self, op_type: str, dtype: DType | None = None) -> bool:
        """Whether the model's opset has this operator, for a first input of that type."""
        return _accepts(op_type, self.opset, dtype)


def same_dims(a: Shape | None, b: Shape | None) -> bool:
    if a is None or b is None or len(a) != len(b):
        return False
    return a == b or all(map(equal, a, b))


@cache
def input_positions(op_type: str, opset: int) -> dict[str, int]:
    schema = find_schema(op_type, opset)
    return {} if schema is None else {formal.name: i for i, formal in enumerate(schema.inputs)}


@cache
def _accepts(op_type: str, opset: int, dtype: DType | None) -> bool:
    schema = find_schema(op_type, opset)
    if schema is None or schema.deprecated:
        return False
    return dtype is None or f"tensor({dtype.name.lower()})" in schema.inputs[0].types
