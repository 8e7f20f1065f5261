"""What the elementwise rules ask about the elements of a tensor."""

from __future__ import annotations

from typing import Any

from graphopt.analyses.queries import Queries
from graphopt.ir import DType, Node, Tensor, Value
from graphopt.ir.tensor import decode
from graphopt.ops import Trait, has_trait

WIDE_FLOATS = (DType.FLOAT, DType.DOUBLE)  # In float16, ordinary numbers are near the limits.

# Whether the first input is to be the greater, and whether strictly.
_ORDERINGS = {
    "Greater": (True, True),
    "GreaterOrEqual": (True, False),
    "Less": (False, True),
    "LessOrEqual": (False, False),
}
_LOOK_BACK = 6


def uniform(ask: Queries, value: Value) -> Any:
    """The Python number that every element holds, or None."""
    for _ in range(_LOOK_BACK):
        fact = ask.fact(value)
        if fact.constant is not None:
            return _repeated_element(fact.constant)
        if fact.symbolic is not None:
            first, *rest = fact.symbolic.ravel().tolist() or [None]
            plain = isinstance(first, int) and all(isinstance(item, int) for item in rest)
            return first if plain and set(rest) <= {first} else None
        if filled := value.produced_by("ConstantOfShape"):
            fill = filled.attributes.get("value")
            return 0.0 if fill is None else _repeated_element(fill)
        if test := value.produced_by(*_ORDERINGS):
            return _decided(ask, test)
        if choice := value.produced_by("Where"):
            # A Where gives a boolean only in rare graphs, which needn't be followed.
            return None if fact.dtype is DType.BOOL else _chosen(ask, choice)
        mover = mover_of(value)
        if mover is None:
            break
        value = mover.inputs[0]
    return None


def mover_of(value: Value) -> Node | None:
    """The producer, if each element of the value is one of its first input's."""
    node = value.producer
    return node if node and not node.protected and has_trait(node, Trait.MOVES) else None


def _decided(ask: Queries, test: Node) -> bool | None:
    """The outcome of comparing a Range with a number that it never reaches, as in `i >= 0`."""
    if ask.dtype(test.inputs[0]) is not DType.INT64:
        return None
    greater, strict = _ORDERINGS[test.key]
    high, low = test.inputs if greater else test.inputs[::-1]
    if (limit := ask.scalar(low)) is not None:
        return True if _is_above(ask, high, limit - (not strict)) else None
    if (limit := ask.scalar(high)) is not None:
        return False if _is_above(ask, low, limit - strict) else None
    return None


def _is_above(ask: Queries, value: Value, limit: int) -> bool:
    # No arithmetic is looked through, since that could wrap around.
    for _ in range(_LOOK_BACK):
        value = mover.inputs[0] if (mover := mover_of(value)) else value
    counter = value.produced_by("Range")
    if counter is None:
        return False
    first, step = ask.scalar(counter.inputs[0]), ask.scalar(counter.inputs[2])
    return first is not None and step is not None and first > limit and step > 0


def _chosen(ask: Queries, where: Node) -> Any:
    """The constant arm that a Where always takes. ONNX Runtime may lose the sign of a zero."""
    decided = uniform(ask, where.inputs[0])
    number = None if decided is None else ask.scalar(where.inputs[1 if decided else 2])
    return number if is_plain(ask.dtype(where.output)) and repr(number) != "-0.0" else None


def _repeated_element(tensor: Tensor) -> Any:
    dtype = tensor.dtype
    if not (tensor.size and tensor.available and is_plain(dtype)):
        return None
    if tensor.size == 1:
        return tensor.numpy().item()
    width = dtype.bits // 8
    head = tensor.read(0, min(tensor.size, 8) * width)
    first = head[:width]
    if head != first * (len(head) // width):
        return None
    if any(bytes(chunk) != first * (len(chunk) // width) for chunk in tensor.chunks()):
        return None
    return decode(first, dtype, ()).item()


def is_plain(dtype: DType) -> bool:
    """Whether this is bool, an integer of whole bytes, or an IEEE float."""
    if dtype.is_float:
        return dtype.bits >= 16
    return dtype is DType.BOOL or (dtype.is_integer and dtype.bits >= 8)


def fills_output(ask: Queries, operand: Value, node: Node) -> bool:
    """Whether broadcasting with the node's other inputs leaves the operand's shape as it is."""
    if ask.same_shape(operand, node.output):
        return True
    rank = ask.rank(operand) or 0
    shapes = (ask.shape(other) for other in node.inputs if other is not operand)
    return all(s is not None and len(s) <= rank and s == (1,) * len(s) for s in shapes)
