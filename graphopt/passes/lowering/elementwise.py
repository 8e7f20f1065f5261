"""Arithmetic, comparisons and logic. Each gives what the original does for NaN and infinities."""

from __future__ import annotations

from functools import reduce

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.rewrite import Assumption
from graphopt.rewrite.building.lowering import Builder, lowering, require

_MOST_FACTORS = 8
_HALF = 2**32


@lowering("GreaterOrEqual", "LessOrEqual")
def or_equal(node: Node, edit: Builder) -> Value:
    """a >= b -> Not(a < b) for integers, and Or(a > b, a == b) where there may be a NaN"""
    strict, opposite = ("Greater", "Less") if node.key == "GreaterOrEqual" else ("Less", "Greater")
    if edit.dtype(node.inputs[0]).is_integer:
        return edit.Not(edit.add(opposite, *node.inputs))
    return edit.Or(edit.add(strict, *node.inputs), edit.Equal(*node.inputs))


@lowering("Greater", "Less")
def mirrored_comparison(node: Node, edit: Builder) -> Value:
    """a > b -> b < a"""
    return edit.add("Less" if node.key == "Greater" else "Greater", *reversed(node.inputs))


@lowering("Equal")
def equal(node: Node, edit: Builder) -> Value:
    """Neither is less than the other, and neither is NaN."""
    a, b = node.inputs
    if (dtype := edit.dtype(a)) is DType.BOOL:
        return edit.Not(edit.Xor(a, b))
    differs = edit.Or(edit.Less(a, b), edit.Greater(a, b))
    if not dtype.is_integer:
        differs = edit.Or(differs, edit.Or(edit.IsNaN(a), edit.IsNaN(b)))
    return edit.Not(differs)


@lowering("IsNaN")
def is_nan(node: Node, edit: Builder) -> Value:
    """A NaN is neither below 1 nor above 0."""
    (x,) = node.inputs
    return edit.Not(edit.Or(edit.Less(x, 1), edit.Greater(x, 0)))


@lowering("IsInf")
def is_inf(node: Node, edit: Builder) -> Value:
    """x > the largest float, or x < the lowest"""
    (x,) = node.inputs
    most = edit.largest(x)
    above = edit.Greater(x, most if attribute_of(node, "detect_positive") else np.inf)
    return edit.Or(above, edit.Less(x, -most if attribute_of(node, "detect_negative") else -np.inf))


@lowering("Xor")
def xor(node: Node, edit: Builder) -> Value:
    """And(Or(a, b), Not(And(a, b)))"""
    return edit.And(edit.Or(*node.inputs), edit.Not(edit.And(*node.inputs)))


@lowering("And", "Or", "Not")
def logic(node: Node, edit: Builder) -> Value:
    """The same on the numbers 0 and 1."""
    bits = [edit.cast(value, DType.FLOAT) for value in node.inputs]
    if node.key == "Not":
        return edit.cast(edit.Sub(1, *bits), DType.BOOL)
    return edit.cast(edit.add("Mul" if node.key == "And" else "Add", *bits), DType.BOOL)


@lowering("Where")
def where(node: Node, edit: Builder) -> Value:
    """c * a + (1 - c) * b, for floats only if none is infinite, since 0 * inf is NaN"""
    condition, a, b = node.inputs
    if (dtype := edit.known_dtype(a)) is DType.BOOL:
        return edit.Or(edit.And(condition, a), edit.And(edit.Not(condition), b))
    known = [array for array in map(edit.array, (a, b)) if array is not None]
    if dtype.is_float:
        require(all(np.isfinite(array).all() for array in known), "it picks an infinity or NaN")
        is_finite = len(known) == 2 or Assumption.FINITE in edit.unit.assumed
        require(is_finite, "products can stand for it only with --assume finite")
    chosen = edit.cast(condition, dtype)
    return edit.Add(edit.Mul(chosen, a), edit.Mul(edit.Sub(1, chosen), b))


@lowering("Max", "Min")
def extremum_by_comparison(node: Node, edit: Builder) -> Value:
    """Max(a, b) -> Where(a > b, a, b), and a NaN wins"""

    def pick(a: Value, b: Value) -> Value:
        wins = edit.add("Greater" if node.key == "Max" else "Less", a, b)
        return edit.Where(wins if edit.dtype(a).is_integer else edit.Or(wins, edit.IsNaN(a)), a, b)

    return reduce(pick, node.inputs)


@lowering("Clip")
def clip(node: Node, edit: Builder) -> Value:
    """Min(Max(x, low), high), where a bound that is left out is the farthest finite number"""
    x = node.inputs[0]
    may_be_infinite = edit.dtype(x).is_float and Assumption.FINITE not in edit.unit.assumed
    for index, name, op_type, sign in ((1, "min", "Max", -1), (2, "max", "Min", 1)):
        bound = node.optional(index) or node.attributes.get(name)
        if bound is None and may_be_infinite:
            bound = sign * edit.largest(x)
        if bound is not None:
            x = getattr(edit, op_type)(x, bound)
    return x


@lowering("Sum", "Mean")
def sum_in_pairs(node: Node, edit: Builder) -> Value:
    """Sum(a, b, c) -> a + b + c"""
    total = reduce(edit.Add, node.inputs)
    return edit.Div(total, len(node.inputs)) if node.key == "Mean" else total


@lowering("Neg")
def negation(node: Node, edit: Builder) -> Value:
    """x * -1"""
    return edit.Mul(node.inputs[0], -1)


@lowering("Sub")
def difference(node: Node, edit: Builder) -> Value:
    """a + Neg(b)"""
    return edit.Add(node.inputs[0], edit.Neg(node.inputs[1]))


@lowering("Abs")
def magnitude(node: Node, edit: Builder) -> Value:
    """Relu(x) + Relu(-x)"""
    (x,) = node.inputs
    require(not edit.known_dtype(x).label.startswith("u"), "it is unsigned")
    return edit.Add(edit.Relu(x), edit.Relu(edit.Neg(x)))


@lowering("Reciprocal")
def reciprocal(node: Node, edit: Builder) -> Value:
    """1 / x"""
    return edit.Div(1, node.inputs[0])


@lowering("Sqrt")
def square_root(node: Node, edit: Builder) -> Value:
    """x ** 0.5"""
    return edit.Pow(node.inputs[0], 0.5)


@lowering("Pow")
def power_in_one_type(node: Node, edit: Builder) -> Value | None:
    """Before opset 12, base and exponent are floats of one type."""
    base, exponent = map(edit.known_dtype, node.inputs)
    if base is exponent and base.is_float:
        return None
    is_held = base.holds_every(exponent) or abs(edit.scalar(node.inputs[1]) or 2**9) < 2**8
    common = base if base.is_float and is_held else DType.DOUBLE
    return edit.cast(edit.Pow(*(edit.cast(value, common) for value in node.inputs)), base)


@lowering("Pow")
def power_as_product(node: Node, edit: Builder) -> Value | None:
    """x ** 3 -> x * x * x, and x ** 0.5 -> Sqrt(x)"""
    x, exponent = node.inputs[0], edit.scalar(node.inputs[1])
    if exponent is None or not edit.same_shape(x, node.output):
        return None
    if exponent < 0 and not edit.dtype(x).is_float:
        return None
    if abs(exponent) == 0.5:
        power = edit.Sqrt(x)
    else:
        require(abs(exponent) in range(1, _MOST_FACTORS + 1), f"its exponent is {exponent}")
        power = reduce(edit.Mul, [x] * int(abs(exponent)))
    return edit.Reciprocal(power) if exponent < 0 else power


@lowering("Round")
def round_half_to_even(node: Node, edit: Builder) -> Value:
    """Floor(x), or Ceil(x) past the half, and at the half if the floor is odd"""
    (x,) = node.inputs
    low = edit.Floor(x)
    is_odd = edit.Greater(edit.Mul(low, 0.5), edit.Floor(edit.Mul(low, 0.5)))
    rest = edit.Sub(x, low)
    rises = edit.Or(edit.Greater(rest, 0.5), edit.And(is_odd, edit.Not(edit.Less(rest, 0.5))))
    return edit.Where(rises, edit.Ceil(x), low)


@lowering("Mod")
def remainder(node: Node, edit: Builder) -> Value | None:
    """The remainder of the division towards 0, and unless `fmod`, moved to the divisor's side."""
    a, b = node.inputs
    truncates = node.attributes.get("fmod")
    if edit.known_dtype(a).is_integer:
        rest = edit.Sub(a, edit.Mul(edit.Div(a, b), b))
    elif truncates:
        return None
    else:
        rest = edit.Mod(a, b, fmod=1)
    if truncates:
        return rest
    below = edit.And(edit.Less(rest, 0), edit.Greater(b, 0))
    is_across = edit.Or(below, edit.And(edit.Greater(rest, 0), edit.Less(b, 0)))
    return edit.Where(is_across, edit.Add(rest, b), rest)


@lowering("Expm1")
def expm1(node: Node, edit: Builder) -> Value:
    """Exp(x) - 1, and near 0, where that cancels, Tanh(x / 2) * (Exp(x) + 1)"""
    x = edit.widened(node.inputs[0])
    power = edit.Exp(x)
    near = edit.Mul(edit.Tanh(edit.Mul(x, 0.5)), edit.Add(power, 1))
    y = edit.Where(edit.Less(edit.Abs(x), 1), near, edit.Sub(power, 1))
    return edit.cast(y, edit.dtype(node.output))


@lowering("Log1p")
def log1p(node: Node, edit: Builder) -> Value:
    """Log(u) for u = 1 + x, corrected near 0 by what rounding u lost"""
    x = edit.widened(node.inputs[0])
    u = edit.Add(x, 1)
    lost = edit.Div(edit.Sub(x, edit.Sub(u, 1)), u)
    y = edit.Add(edit.Log(u), edit.Where(edit.Less(edit.Abs(x), 0.5), lost, 0))
    return edit.cast(y, edit.dtype(node.output))


@lowering("BitwiseNot")
def complement(node: Node, edit: Builder) -> Value:
    """All ones, less x."""
    (x,) = node.inputs
    return edit.Sub(edit.like(x, -1), x)


@lowering("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(node: Node, edit: Builder) -> Value:
    """And is a sum over the bits that both have, Or is a + b - And, and Xor is Or - And."""
    dtype = edit.known_dtype(node.inputs[0])
    a, b = (edit.cast(value, DType.INT64) for value in node.inputs)
    y = common = _common_bits(a, b, min(dtype.bits, 32), edit)
    if dtype.bits > 32:
        upper = [edit.Div(edit.Sub(x, edit.Mod(x, _HALF)), _HALF) for x in (a, b)]
        y = common = edit.Add(common, edit.Mul(_common_bits(upper[0], upper[1], 32, edit), _HALF))
    if node.key != "BitwiseAnd":
        y = edit.Sub(edit.Add(a, b), common)
    return edit.cast(edit.Sub(y, common) if node.key == "BitwiseXor" else y, dtype)


def _common_bits(a: Value, b: Value, count: int, edit: Builder) -> Value:
    """The And of the lowest `count` bits of two int64 tensors."""
    weights = edit.constant([2**bit for bit in range(count)])
    lowest = (edit.unsqueeze(edit.Mod(x, 2**count), [-1]) for x in (a, b))
    both = edit.Mul(*(edit.Mod(edit.Div(x, weights), 2) for x in lowest))
    return edit.ReduceSum(edit.Mul(both, weights), axes=[-1], keepdims=0)
