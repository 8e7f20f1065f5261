"""Elementwise operators on symbolic values: the arithmetic that exporters do on shapes.

A formula takes one element of each input, and gives None where it can't be sure. Booleans are
the dims 0 and 1, so that a comparison that isn't decided still has an exact value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.ir import Array, DType
from graphopt.ops.core.site import Site
from graphopt.ops.core.symbolic_values import (
    Float,
    Real,
    fits,
    holds_placeholder,
    multiply,
    ratio,
    to_float,
)
from graphopt.ops.core.table import symbolic_kernel
from graphopt.symbolic import (
    Dim,
    bounds,
    equal,
    less,
    maximum,
    minimum,
    product,
    too_large,
    trunc_div,
)

_MAX_EXPONENT = 8


def each(formula: Callable[..., Any], *inputs: Array) -> Array:
    """The formula at each place of the broadcast inputs."""
    return np.asarray(np.frompyfunc(formula, len(inputs), 1)(*inputs), dtype=object)


# Integers and booleans


def is_less(a: Dim, b: Dim) -> Dim:
    """1 where a < b, and 0 elsewhere."""
    known = less(a, b)
    return minimum(1, maximum(0, b - a)) if known is None else int(known)


def _is_equal(a: Dim, b: Dim) -> Dim:
    known = equal(a, b)
    return 1 - minimum(1, maximum(a - b, b - a)) if known is None else int(known)


def _select(condition: Dim, a: Any, b: Any) -> Any:
    if isinstance(condition, int) or a == b:
        return b if condition == 0 else a
    if not isinstance(a, Dim) or not isinstance(b, Dim):
        return None
    if holds_placeholder(a) or holds_placeholder(b):
        return None
    below, above = is_less(a, b), is_less(b, a)
    if condition in (below, 1 - above):
        return minimum(a, b)
    if condition in (above, 1 - below):
        return maximum(a, b)
    return b if condition == _is_equal(a, b) else b + condition * (a - b)


def _divide(a: Dim, b: Dim) -> Dim | None:
    return None if b == 0 else trunc_div(a, b)


def _power(base: Dim, exponent: Any) -> Dim | None:
    if exponent not in range(_MAX_EXPONENT + 1):
        return None
    return product([base] * int(exponent))


_COMPARISONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Equal": _is_equal,
    "Greater": lambda a, b: is_less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - is_less(a, b),
    "Less": is_less,
    "LessOrEqual": lambda a, b: 1 - is_less(b, a),
}

_ON_INTEGERS: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: maximum(a, -a),
    "Add": operator.add,
    "And": minimum,
    "Div": _divide,
    "Max": maximum,
    "Min": minimum,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": maximum,
    "Pow": _power,
    "Relu": lambda a: maximum(a, 0),
    "Sign": lambda a: maximum(-1, minimum(1, a)),
    "Sub": operator.sub,
    "Xor": lambda a, b: maximum(a - b, b - a),
}


def checked(dim: Dim | None, dtype: DType) -> Dim | None:
    """A result of integer arithmetic, unless it may have overflowed."""
    return dim if dim is not None and (dtype is DType.BOOL or fits(dim, dtype)) else None


# Floats


def _aligned(formula: Callable[..., Dim]) -> Callable[..., Float | None]:
    """Lift a formula for which f(k * a, k * b) == k * f(a, b) from integers to floats."""

    def lifted(*numbers: Float) -> Float | None:
        ratios = [found for found in map(ratio, numbers) if found is not None]
        if len(ratios) < len(numbers):
            return None
        common = max(below for _, below in ratios)
        result = formula(*[above * (common // below) for above, below in ratios])
        return to_float(result, common, *[above for above, _ in ratios])

    return lifted


def _float_quotient(a: Float, b: Float) -> Float | None:
    left, right = ratio(a), ratio(b)
    if left is None or right is None:
        return None
    return to_float(left[0] * right[1], left[1] * right[0], left[0])


def _to_whole(on_real: Callable[[Real], Dim | None], on_float: np.ufunc) -> Callable[..., Any]:
    def rounded(number: Float) -> Float | None:
        if not isinstance(number, Real):
            return float(on_float(number))
        whole = on_real(number)
        # x / 0 is infinite or NaN, so a result that no longer shows the divisor would be wrong.
        if whole is None or (isinstance(whole, int) and bounds(number.denominator)[0] == 0):
            return None
        return to_float(whole)

    return rounded


def _half_to_even(number: Real) -> Dim | None:
    if (exact := ratio(number)) is None:
        return None
    above, below = exact
    return above if below == 1 else (above + below // 2 - 1 + above // below % 2) // below


def _float_power(base: Float, exponent: Any) -> Float | None:
    exact = ratio(base)
    if exact is None or (above := _power(exact[0], exponent)) is None:
        return None
    return to_float(above, exact[1] ** int(exponent))


_ON_FLOATS: dict[str, Callable[..., Float | None]] = {
    "Abs": _aligned(lambda a: maximum(a, -a)),
    "Add": _aligned(operator.add),
    "Max": _aligned(maximum),
    "Min": _aligned(minimum),
    "Neg": _aligned(operator.neg),
    "Sub": _aligned(operator.sub),
    "Ceil": _to_whole(Real.ceil, np.ceil),
    "Div": _float_quotient,
    "Floor": _to_whole(Real.floor, np.floor),
    "Pow": _float_power,
    "Round": _to_whole(_half_to_even, np.rint),
}


def _formula(name: str, dtype: DType) -> Callable[..., Any] | None:
    """An operator on single elements of this type."""
    if dtype.is_integer or dtype is DType.BOOL:
        on_integers = _ON_INTEGERS.get(name)
        return on_integers and (lambda *dims: checked(on_integers(*dims), dtype))
    on_floats = (lambda a, b: multiply(a, b, dtype)) if name == "Mul" else _ON_FLOATS.get(name)
    if on_floats is None or dtype not in (DType.FLOAT, DType.DOUBLE):
        return None

    def rounded(*numbers: Float) -> Float | None:
        result = on_floats(*numbers)
        return float(dtype.numpy.type(result)) if isinstance(result, float) else result

    return rounded


def fold(name: str, dtype: DType, elements: list[Any]) -> Any:
    """Combine elements with a binary operator."""
    formula = _formula(name, dtype)

    total = elements[0]
    for element in elements[1:]:
        if formula is None or total is None or (isinstance(total, Dim) and too_large(total)):
            return None
        total = formula(total, element)
    return total


# The kernels


@symbolic_kernel(*(name for name in _ON_INTEGERS | _ON_FLOATS if name not in ("Max", "Min")))
def arithmetic(op: Site, *inputs: Array) -> Array | None:
    formula = _formula(op.node.op_type, op.results[0].dtype)
    return None if formula is None else each(formula, *inputs)


@symbolic_kernel("Max", "Min", "Sum")
def variadic(op: Site, *inputs: Array) -> Array:
    name, dtype = op.node.op_type.replace("Sum", "Add"), op.results[0].dtype
    places = np.stack(np.broadcast_arrays(*inputs), axis=-1)
    rows = places.reshape(-1, len(inputs)).tolist()
    return np.array([fold(name, dtype, row) for row in rows], object).reshape(places.shape[:-1])


@symbolic_kernel("Mod")
def mod(op: Site, a: Array, b: Array) -> Array | None:
    def remainder(x: Dim, y: Dim) -> Dim | None:
        if y == 0 or holds_placeholder(y):
            return None
        return x - y * trunc_div(x, y) if op.attr("fmod", 0) else x % y

    return each(remainder, a, b) if op.results[0].dtype.is_integer else None


@symbolic_kernel("Clip")
def clip(op: Site, x: Array, low: Array | None, high: Array | None) -> Array:
    dtype = op.results[0].dtype
    least = op.attr("min", -math.inf) if low is None else low.item()
    most = op.attr("max", math.inf) if high is None else high.item()

    def clipped(element: Any) -> Any:
        if least != -math.inf:
            element = fold("Max", dtype, [element, least])
        return element if most == math.inf else fold("Min", dtype, [element, most])

    return each(clipped, x)


@symbolic_kernel(*_COMPARISONS)
def comparison(op: Site, a: Array, b: Array) -> Array | None:
    compare = _COMPARISONS[op.node.op_type]

    def on_integers(x: Dim, y: Dim) -> Dim | None:
        # The difference of a placeholder and anything may lie outside int64.
        if holds_placeholder(x) or holds_placeholder(y):
            decided = less(x, y) is not None and less(y, x) is not None
            return compare(x, y) if decided else None
        return compare(x, y)

    def on_floats(x: Float, y: Float) -> Dim | None:
        left, right = ratio(x), ratio(y)
        if left is None or right is None:
            return None
        result = on_integers(left[0] * right[1], right[0] * left[1])
        return result if isinstance(result, int) or left[1] * right[1] <= 256 else None

    dtype = op.facts[0].dtype
    if dtype.is_float:
        return each(on_floats, a, b) if dtype in (DType.FLOAT, DType.DOUBLE) else None
    return None if dtype is DType.STRING else each(on_integers, a, b)


@symbolic_kernel("Where")
def where(op: Site, condition: Array, x: Array, y: Array) -> Array:
    return each(_select, condition, x, y)
