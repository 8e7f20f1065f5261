"""Between which numbers the elements of an integer tensor lie."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from graphopt.analyses.axes import axes_of
from graphopt.analyses.queries import Queries
from graphopt.ir import ABSENT, DType, Node, Value
from graphopt.ops import Trait, has_trait, is_pure
from graphopt.ops.core.signatures import schema_of

_LOOK_BACK = 8  # Nodes.

_ARITHMETIC: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
}
_SHRINKING = ("Abs", "Div", "Mod", "Pad")  # No result is farther from 0 than some operand.
_SUMS = ("CumSum", "ReduceSum")


class Span(NamedTuple):
    low: int
    high: int

    def fits(self, dtype: DType) -> bool:
        least, greatest = dtype.limits
        return least <= self.low and self.high <= greatest


_UNBOUNDED = Span(*DType.INT64.limits)


def span_of(value: Value, ask: Queries, depth: int = _LOOK_BACK) -> Span:
    dtype, node = ask.dtype(value), value.producer
    if not (dtype.is_integer or dtype is DType.BOOL):
        return _UNBOUNDED
    if (constant := ask.fact(value).constant) is not None:
        data = constant.numpy()
        return Span(int(data.min()), int(data.max())) if data.size else Span(0, 0)
    if node is not None and depth and (span := result_span(node, ask, depth - 1)).fits(dtype):
        return span
    return Span(*dtype.limits)  # Past those, a result wraps around.


def result_span(node: Node, ask: Queries, depth: int = _LOOK_BACK) -> Span:
    """Before the result wraps around."""
    if node.key == "Cast":
        return span_of(node.inputs[0], ask, depth)
    spans = [span_of(node.inputs[index], ask, depth) for index in bounded_operands(node)]
    if not spans or has_trait(node, Trait.COMPARES):
        return _UNBOUNDED
    if node.key in _ARITHMETIC:
        corners = [_ARITHMETIC[node.key](*ends) for ends in itertools.product(*spans)]
        return Span(min(corners), max(corners))
    low, high = min(span.low for span in spans), max(span.high for span in spans)
    if node.key == "Clip" and len(spans) == 3:
        return Span(min(spans[1].low, spans[2].low), spans[2].high)
    if node.key == "Abs" or (node.key in ("Div", "Mod") and spans[1].low <= 0):
        return Span(min(low, -high), max(high, -low))
    if node.key == "Mod":
        return Span(-spans[1].high, spans[1].high)
    if node.key in _SHRINKING:
        return Span(min(low, 0), max(high, 0))
    if node.key in _SUMS:
        count = _terms(node, ask)
        return Span(min(low * count, 0), max(high * count, 0))
    # The extremum of no elements is one of the type's limits.
    is_empty = node.key.startswith("Reduce") and not ask.fact(node.inputs[0]).size
    return _UNBOUNDED if is_empty else Span(low, high)


def bounded_operands(node: Node) -> list[int]:
    """The inputs that hold the data of an operator whose results can be bounded."""
    is_known = node.key in (*_ARITHMETIC, *_SHRINKING, *_SUMS, "Range") or any(
        has_trait(node, trait) for trait in (Trait.MOVES, Trait.SELECTS, Trait.COMPARES)
    )
    schema = schema_of(node) if is_known else None
    return [] if schema is None else inputs_typed(node, schema.inputs[node.key == "Where"].type_str)


def inputs_typed(node: Node, variable: str) -> list[int]:
    """The inputs to which the schema gives this type variable."""
    schema = schema_of(node)
    if schema is None or not schema.inputs or node.subgraphs or not is_pure(node):
        return []
    formals = itertools.chain(schema.inputs, itertools.repeat(schema.inputs[-1]))
    pairs = enumerate(zip(node.inputs, formals, strict=False))
    return [
        i for i, (value, formal) in pairs if value is not ABSENT and formal.type_str == variable
    ]


def _terms(node: Node, ask: Queries) -> int:
    """At most how many elements go into one sum. A dim that passes through int32 fits it."""
    shape = ask.shape(node.inputs[0])
    if shape is None:
        return _UNBOUNDED.high
    axes = axes_of(node, len(shape), ask)
    dims = shape if axes is None else [shape[axis] for axis in axes]
    return math.prod(dim if isinstance(dim, int) else DType.INT32.limits[1] for dim in dims)
