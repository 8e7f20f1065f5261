"""The elements of a symbolic value: sizes, placeholders, and floats that hold a size.

Arithmetic on sizes is taken not to overflow int64, or int32 where a model chose that type. A
placeholder can be any number of its type, so nothing is assumed about one.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeAlias

from graphopt.ir import DType
from graphopt.symbolic import (
    Dim,
    Expr,
    Symbol,
    at_most,
    bounds,
    ceil_div,
    exact_div,
    maximum,
    symbols_of,
    too_large,
    trunc_div,
)

if TYPE_CHECKING:
    from graphopt.ops.core.site import Site

FLOAT_LIMIT = 2**24
"""float32 holds every integer below this. A size that passes through a float is taken to be."""

_MAX_GROWTH = 16  # 1.5 and 0.875 scale a size exactly. 0.1 is 13421773 / 2**27, and doesn't.


def holds_placeholder(dim: Dim) -> bool:
    """Whether this depends on a run-time integer that isn't the size of anything."""
    return isinstance(dim, Expr) and dim.opaque and any(each.span[0] < 0 for each in dim.symbols)


def fits(dim: Dim, dtype: DType) -> bool:
    """Whether an integer type holds this value."""
    least, most = dtype.limits
    if not isinstance(dim, Expr):
        return least <= dim <= most
    lo, hi = dim.span
    if least <= lo and hi <= most:
        return True
    if dtype.bits < 32 or (least == 0 and lo < 0) or holds_placeholder(dim):
        return False
    return _weight(dim) < most and least <= dim.const < most


def as_size(op: Site, axis: int, number: Dim, *, output: int = 0) -> Dim:
    """A number that becomes a dim of an output, so that the node fails if it is negative."""
    if holds_placeholder(number):
        return at_least_zero(op, axis, number, output=output)
    op.require(at_most(0, number), f"dim {axis} would be negative, {{}}", number)
    return number


def at_least_zero(op: Site, axis: int, number: Dim, *, output: int = 0) -> Dim:
    """max(number, 0) as a dim of an output. No dim holds a placeholder, since it may overflow."""
    if not holds_placeholder(number):
        return maximum(number, 0)
    if isinstance(number, Symbol):
        return op.size(number)
    lo, hi = bounds(maximum(number, 0))
    return op.unknown(axis, [number], output=output, lo=lo, hi=hi)


class Real:
    """The float32 or float64 nearest to `numerator / denominator`, which depends on symbols.

    The numerator is below `FLOAT_LIMIT`. So the rounding error is below `1 / denominator`,
    and never carries the quotient to an integer or across one.
    """

    __slots__ = ("denominator", "numerator")

    def __init__(self, numerator: Dim, denominator: Dim = 1) -> None:
        self.numerator = numerator
        self.denominator = denominator  # Never negative.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Real) and self._parts == other._parts

    def __hash__(self) -> int:
        return hash(self._parts)

    def __repr__(self) -> str:
        return f"float({self.numerator})" + (
            "" if self.denominator == 1 else f" / float({self.denominator})"
        )

    @property
    def _parts(self) -> tuple[Dim, Dim]:
        return self.numerator, self.denominator

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self._parts)

    def floor(self) -> Dim:
        return self.numerator // self.denominator

    def ceil(self) -> Dim:
        return ceil_div(self.numerator, self.denominator)

    def trunc(self) -> Dim:
        return trunc_div(self.numerator, self.denominator)


Float: TypeAlias = float | Real
Ratio: TypeAlias = tuple[Dim, int]


def ratio(number: Float) -> Ratio | None:
    """A float as a numerator over a power of two, if it is known exactly."""
    if not isinstance(number, Real):
        return number.as_integer_ratio() if math.isfinite(number) else None
    below = number.denominator
    return (number.numerator, below) if isinstance(below, int) and below.bit_count() == 1 else None


def to_float(numerator: Dim, denominator: Dim = 1, *operands: Dim) -> Float | None:
    """The float for a quotient that one operation computes from floats with these numerators."""
    if isinstance(denominator, int):
        if denominator == 0:
            return None
        if isinstance(numerator, int):
            return numerator / denominator if abs(numerator // denominator) < 2**127 else None
        shared = math.gcd(denominator, numerator.const, *[c for _, c in numerator.terms])
        shared = shared if denominator > 0 else -shared
        numerator, denominator = numerator // shared, denominator // shared
    if bounds(denominator)[0] < 0 or holds_placeholder(denominator):
        return None
    if too_large(numerator) or too_large(denominator):
        return None
    lo, hi = bounds(numerator)
    if max(-lo, hi) < FLOAT_LIMIT:
        return Real(numerator, denominator)
    if not isinstance(numerator, Expr) or holds_placeholder(numerator):
        return None
    heaviest = FLOAT_LIMIT - 1 if denominator == 1 else max([_MAX_GROWTH, *map(_weight, operands)])
    small = _weight(numerator) <= heaviest and abs(numerator.const) < FLOAT_LIMIT // 2
    return Real(numerator, denominator) if small else None


def multiply(a: Float, b: Float, dtype: DType) -> Float | None:
    left, right = ratio(a), ratio(b)
    if left is None or right is None or 0 in (left[0], right[0]):  # A zero's sign isn't tracked.
        return None
    exact = to_float(left[0] * right[0], left[1] * right[1], left[0], right[0])
    size, scale = (left, b) if isinstance(a, Real) else (right, a)
    if exact is None and size[1] == 1 and isinstance(scale, float) and dtype is DType.FLOAT:
        return _undone(size[0], scale)
    return exact


def _undone(size: Dim, scale: float) -> Float | None:
    """`size * scale` in float32, for a scale such as 1 / 300 and a multiple of 300."""
    if not 2**-24 < scale < 0.5:
        return None
    divisor = round(1 / scale)
    whole = exact_div(size, divisor)
    # Half the gap from a float32 to either neighbour is at least this, relatively.
    return to_float(whole) if whole is not None and abs(scale * divisor - 1) < 2**-25 else None


def _weight(dim: Dim) -> int:
    return max(abs(c) for _, c in dim.terms) if isinstance(dim, Expr) else 0
