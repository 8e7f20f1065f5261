"""Operators that work on one element at a time: their shapes, and their exact kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import zip_longest

import numpy as np

from graphopt.ir import Array, Node, Shape
from graphopt.ops.core.families import Binary, Commutative, Elementwise, Unary
from graphopt.ops.core.operands import choice
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import declare, kernel, shape_rule, steps_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import Expr, product, same, too_large

EXACT_IN_DOUBLE = 2**53
"""ONNX Runtime takes some integer arithmetic through float64, which is exact below this."""

_UNARY: dict[str, Callable[[Array], Array]] = {
    "Abs": np.abs,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sqrt": np.sqrt,
}
_COMMUTATIVE: dict[str, Callable[[Array, Array], Array]] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}
_ORDERED: dict[str, Callable[[Array, Array], Array]] = {
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Sub": np.subtract,
}
_BINARY = _COMMUTATIVE | _ORDERED

NEUTRAL_OPERAND = {
    **dict.fromkeys(["Add", "Sub", "Or", "Xor", "BitwiseOr", "BitwiseXor", "BitShift"], 0),
    **dict.fromkeys(["Mul", "Div", "Pow", "And"], 1),
}
"""As the second input, it leaves the first as it is."""

OPPOSITE_ORDERING = {
    "Less": "GreaterOrEqual",
    "GreaterOrEqual": "Less",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
}


def widened(x: Array) -> Array:
    """ONNX Runtime computes on floats of fewer than 32 bits as float32."""
    narrow = x.dtype.itemsize < 4 and x.dtype.kind in "fV"
    return x.astype(np.float32) if narrow else x


def is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def has_nan(x: Array) -> bool:
    return x.dtype.kind in "fV" and bool(np.isnan(x).any())


def within(x: Array, least: float, most: float) -> bool:
    """Whether all elements lie in this range, compared exactly. NaN doesn't."""
    return x.size == 0 or bool(least <= x.min().item() and x.max().item() <= most)


def exact_integers(x: Array, like: Array) -> Array | None:
    """A result in float64 as integers of the same type as `like`, unless any is in doubt."""
    info = np.iinfo(like.dtype)
    least, most = max(info.min, 1 - EXACT_IN_DOUBLE), min(info.max, EXACT_IN_DOUBLE - 1)
    return x.astype(like.dtype) if within(x, least, most) and (x == np.trunc(x)).all() else None


@shape_rule(*_UNARY, "IsInf", family=Unary)
def unary(op: Site, x: Shape) -> Shape:
    return x


@shape_rule(*_COMMUTATIVE, family=Commutative)
@shape_rule(*_ORDERED, "Div", "Mod", "Pow", "PRelu", family=Binary)
def binary(op: Site, a: Shape, b: Shape) -> Shape:
    return op.broadcast(a, b)


@shape_rule("BitShift", family=Binary)
def bit_shift(op: Site, x: Shape, y: Shape) -> Shape:
    choice(op, "direction", "LEFT", "RIGHT")
    op.required("direction")
    return op.broadcast(x, y)


@shape_rule("Max", "Mean", "Min", "Sum", "Where", family=Elementwise)
def variadic(op: Site, *inputs: Shape) -> Shape:
    result = inputs[0]
    for shape in inputs[1:]:
        # A dim that has grown too large is about to become a symbol, so no more is added to it.
        pairs = zip_longest(reversed(shape), reversed(result), fillvalue=1)
        dims = [1 if too_large(sofar) and isinstance(dim, Expr) else dim for dim, sofar in pairs]
        result = op.broadcast(result, tuple(reversed(dims[: len(shape)])))
    return result


@shape_rule("Clip", family=Elementwise)
def clip(op: Site, x: Shape) -> Shape:
    for limit in op.facts[1:]:
        if limit.shape:
            count = product(limit.shape)
            op.require(same(count, 1), "a limit has {} elements, but must be a scalar", count)
    return x


@kernel(*_UNARY)
def unary_value(op: Site, x: Array) -> Array:
    return _UNARY[op.node.op_type](widened(x))


@kernel(*_BINARY)
def binary_value(op: Site, a: Array, b: Array) -> Array:
    return _BINARY[op.node.op_type](widened(a), widened(b))


@kernel("IsInf")
def is_inf_value(op: Site, x: Array) -> Array:
    x = widened(x)
    positive = np.isposinf(x) & bool(op.attr("detect_positive", 1))
    return np.asarray(positive | (np.isneginf(x) & bool(op.attr("detect_negative", 1))))


def _division_traps(a: Array, b: Array) -> bool:
    overflows = b.dtype.kind == "i" and ((b == -1) & (a == np.iinfo(a.dtype).min)).any()
    return bool(overflows or not b.all())


@kernel("Div")
def div_value(op: Site, a: Array, b: Array) -> Array | None:
    if not is_integer(a):
        return np.asarray(widened(a) / widened(b))
    return None if _division_traps(a, b) else np.asarray((a - np.fmod(a, b)) // b)


@kernel("Mod")
def mod_value(op: Site, a: Array, b: Array) -> Array | None:
    fmod = op.attr("fmod", 0)
    if not is_integer(a):
        if not fmod and op.node.opset < 28:
            return None
    elif _division_traps(a, b) or (
        fmod and not all(within(x, -EXACT_IN_DOUBLE, EXACT_IN_DOUBLE) for x in (a, b))
    ):
        return None
    return np.asarray((np.fmod if fmod else np.mod)(widened(a), widened(b)))


@kernel("Pow")
def pow_value(op: Site, base: Array, exponent: Array) -> Array | None:
    power = np.asarray(np.power(base.astype(np.float64), exponent.astype(np.float64)))
    return exact_integers(power, base) if is_integer(base) else power


@kernel("BitShift")
def bit_shift_value(op: Site, x: Array, y: Array) -> Array | None:
    if not within(y, 0, 8 * x.itemsize - 1):
        return None
    return np.asarray(x << y if op.attr("direction") == "LEFT" else x >> y)


@kernel("PRelu")
def prelu_value(op: Site, x: Array, slope: Array) -> Array:
    return np.where(x > 0, x, widened(x) * widened(slope))


@kernel("Max", "Min")
def extremum_value(op: Site, *inputs: Array) -> Array:
    return reduce(np.maximum if op.node.op_type == "Max" else np.minimum, map(widened, inputs))


@kernel("Mean", "Sum")
def sum_value(op: Site, *inputs: Array) -> Array:
    total: Array = reduce(np.add, map(widened, inputs))
    return total if op.node.op_type == "Sum" else total * (1 / len(inputs))


@kernel("Where")
def where_value(op: Site, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@kernel("Clip")
def clip_value(op: Site, x: Array, low: Array | None, high: Array | None) -> Array | None:
    if any(has_nan(each) for each in (x, low, high) if each is not None):
        return None
    if (low is None or high is None) and not is_integer(x) and np.isinf(x).any():
        return None  # A limit that is left out is the largest finite number, or else none at all.
    if op.node.opset < 11:
        low, high = np.array(op.attr("min", -np.inf)), np.array(op.attr("max", np.inf))
    x = x if low is None else np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


@steps_rule("IsNaN", "IsInf")
def never_steps(node: Node, index: int) -> bool:
    return False


declare(Trait.STEPS, "Ceil", "Floor", "Mod", "Round")
declare(Trait.APPROXIMATE, "Mean", "Pow", "Sum")
declare(Trait.BROADCASTS_ONE_WAY, "Clip", "PRelu")
declare(Trait.VARIADIC, "Max", "Mean", "Min", "Sum")
declare(Trait.HIDES_ZERO_SIGN, "Abs")
declare(Trait.SHOWS_ZERO_SIGN, "Reciprocal")
declare(Trait.SELECTS | Trait.ANY_WIDTH, "Clip", "Max", "Min", "Where")
declare(Trait.COMPARES, "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
declare(Trait.WRAPS, "Abs", "Add", "Div", "Mod", "Mul", "Neg", "Sub")
declare(Trait.TOLERANT, "Abs", "Add", "Clip", "Div", "Max", "Mean", "Min", "Mul", "Neg", "PRelu")
declare(Trait.TOLERANT, "Sub", "Sum", "Where")
declare(Trait.NONNEGATIVE, "Abs")
declare(Trait.KEEPS_SIGN, "Div", "Mul", "Pow", "Reciprocal")
declare(Trait.SUMS, "Add", "Mean", "Sum")
