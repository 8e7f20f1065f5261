"""Computing in int32 what the model computes in int64, for runtimes that lack that type."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from graphopt.ir import ABSENT, DType, Node, RecipeTensor, Value
from graphopt.ops import Family, Trait, has_trait, is_pure
from graphopt.ops.core.signatures import schema_of
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter
from graphopt.rewrite.building.reshapes import axes_of
from graphopt.rewrite.rewriter import Operand

Span: TypeAlias = tuple[int, int]  # The least and the greatest element.

rewrite = RulePass(
    "narrow-integers", "Compute in int32 wherever the values are sure to fit.", default=False
)

_SELECTING = ("Clip", "Concat", "Max", "Min", "Range", "ReduceMax", "ReduceMin", "Where")
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
}
_SHRINKING = ("Abs", "Div", "Mod", "Pad")  # No result is farther from 0 than some operand.
_SUMS = ("CumSum", "ReduceSum")
_COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ArgMax", "ArgMin")
_INDICES = "Tind"  # What the schemas call the type of indices that may have either width.
_LOOK_BACK = 8


@rewrite(Family)
def narrow_indices(node: Node, edit: Rewriter) -> list[Value] | None:
    """Gather(x, Cast(i, to=int64)) -> Gather(x, i)"""
    # Pad's axes have that type too, but ONNX's own checker takes only int64 there.
    group = _typed(node, _INDICES) if node.key != "Pad" else []
    # Runtimes read constant bounds when they load a model, and some expect int64 there.
    is_settled = node.key == "Slice" and all(edit.fact(node.inputs[i]).constant for i in group)
    if is_settled or not _all_fit(node, group, edit):
        return None
    return edit.copy(node, _narrowed(node, group, edit)).outputs


@rewrite(Family)
def narrow_operands(node: Node, edit: Rewriter) -> list[Value] | None:
    """Op(Cast(a, to=int64), b) -> Cast(Op(a, b), to=int64), if the result fits"""
    group = _operands(node)
    if not _all_fit(node, group, edit) or all(edit.fact(v).constant for v in node.inputs):
        return None
    if node.key in _COMPARING:
        return edit.copy(node, _narrowed(node, group, edit)).outputs
    if not _fits(_result_span(node, edit, _LOOK_BACK)):
        return None
    results = edit.copy(node, _narrowed(node, group, edit)).outputs
    return [edit.add("Cast", value, to=DType.INT64) for value in results]


def _typed(node: Node, variable: str) -> list[int]:
    """The inputs to which the schema gives this type variable."""
    schema = schema_of(node)
    if schema is None or not schema.inputs or node.subgraphs or not is_pure(node):
        return []
    formals = itertools.chain(schema.inputs, itertools.repeat(schema.inputs[-1]))
    pairs = enumerate(zip(node.inputs, formals, strict=False))
    return [
        i for i, (value, formal) in pairs if value is not ABSENT and formal.type_str == variable
    ]


def _operands(node: Node) -> list[int]:
    """The inputs that hold the data of an operator whose results can be bounded."""
    known = node.key in (*_SELECTING, *_ARITHMETIC, *_SHRINKING, *_SUMS, *_COMPARING)
    schema = schema_of(node) if known or has_trait(node, Trait.MOVES) else None
    return [] if schema is None else _typed(node, schema.inputs[node.key == "Where"].type_str)


def _all_fit(node: Node, group: list[int], edit: Rewriter) -> bool:
    def fits(value: Value) -> bool:
        if edit.dtype(value) is not DType.INT64:
            return False
        if (cast := value.produced_by("Cast")) is not None:
            return DType.INT32.holds_every(edit.dtype(cast.inputs[0]))
        is_bound = node.key == "Slice" and value is not node.inputs[0]  # Those are clamped anyway.
        return edit.fact(value).constant is not None and (is_bound or _fits(_span(value, edit, 0)))

    return bool(group) and all(fits(node.inputs[index]) for index in group)


def _narrowed(node: Node, group: list[int], edit: Rewriter) -> list[Operand]:
    def narrow(value: Value) -> Operand:
        if (cast := value.produced_by("Cast")) is not None:
            (x,) = cast.inputs
            return x if edit.dtype(x) is DType.INT32 else edit.add("Cast", x, to=DType.INT32)
        wide = edit.fact(value).constant
        assert wide is not None
        if (small := edit.array(value)) is not None:
            return np.array(small.clip(*DType.INT32.limits), np.int32)
        return RecipeTensor(DType.INT32, wide.shape, lambda: wide.numpy().astype(np.int32))

    return [narrow(value) if i in group else value for i, value in enumerate(node.inputs)]


def _fits(span: Span) -> bool:
    return DType.INT32.limits[0] <= span[0] and span[1] <= DType.INT32.limits[1]


def _span(value: Value, edit: Rewriter, depth: int) -> Span:
    dtype, node = edit.dtype(value), value.producer
    if not (dtype.is_integer or dtype is DType.BOOL):
        return DType.INT64.limits
    if (constant := edit.fact(value).constant) is not None:
        data = constant.numpy()
        return (int(data.min()), int(data.max())) if data.size else (0, 0)
    if node is None or not depth:
        return dtype.limits
    low, high = _result_span(node, edit, depth - 1)
    # Past the type's limits, the result wraps around.
    return (low, high) if dtype.limits[0] <= low and high <= dtype.limits[1] else dtype.limits


def _result_span(node: Node, edit: Rewriter, depth: int) -> Span:
    if node.key == "Cast":
        return _span(node.inputs[0], edit, depth)
    spans = [_span(node.inputs[index], edit, depth) for index in _operands(node)]
    if not spans or node.key in _COMPARING:
        return DType.INT64.limits
    if node.key in _ARITHMETIC:
        corners = [_ARITHMETIC[node.key](*ends) for ends in itertools.product(*spans)]
        return min(corners), max(corners)
    low, high = min(span[0] for span in spans), max(span[1] for span in spans)
    if node.key == "Clip" and len(spans) == 3:
        return min(spans[1][0], spans[2][0]), spans[2][1]
    if node.key == "Abs" or (node.key in ("Div", "Mod") and spans[1][0] <= 0):
        return min(low, -high), max(high, -low)
    if node.key == "Mod":
        return -spans[1][1], spans[1][1]
    if node.key in _SHRINKING:
        return min(low, 0), max(high, 0)
    if node.key in _SUMS:
        count = _terms(node, edit)
        return min(low * count, 0), max(high * count, 0)
    # The extremum of no elements is one of the type's limits.
    is_empty = node.key.startswith("Reduce") and not edit.fact(node.inputs[0]).size
    return DType.INT64.limits if is_empty else (low, high)


def _terms(node: Node, edit: Rewriter) -> int:
    """At most how many elements go into one sum. A dim that passes through int32 fits it."""
    shape = edit.shape(node.inputs[0])
    axes = axes_of(node, len(shape or ()), edit)
    if shape is None:
        return DType.INT64.limits[1]
    dims = shape if axes is None else [shape[axis] for axis in axes]
    return math.prod(dim if isinstance(dim, int) else DType.INT32.limits[1] for dim in dims)
