"""Relations between dims that a graph demands, and their plainest forms."""

from collections.abc import Mapping
from math import gcd
from typing import Any

from graphopt.symbolic.compare import equal, less_equal
from graphopt.symbolic.expr import (
    Dim,
    Expr,
    Symbol,
    arguments,
    linear_terms,
    polynomial,
    sort_key,
    symbols_of,
)
from graphopt.symbolic.factors import stride
from graphopt.symbolic.operations import Op
from graphopt.symbolic.printer import show_remainder
from graphopt.symbolic.ranges import Range, solve
from graphopt.symbolic.substitution import evaluate, one_implies_one


class Condition:
    """A relation that holds at some sizes and, for all that is known, not at others."""

    __slots__ = ("operands",)

    def __init__(self, *operands: Any) -> None:
        self.operands = operands

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.operands == self.operands

    def __hash__(self) -> int:
        return hash(self.operands)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.operands)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """Whether these sizes satisfy it. They don't if they make a divisor 0."""
        try:
            return self._test(*[evaluate(operand, sizes) for operand in self.operands])
        except ZeroDivisionError:
            return False

    def simplified(self) -> "list[Condition]":
        """The plainest conditions that follow from this one; none if it turns out always to hold.

        One that turns out never to hold stays as it is.
        """
        plain = self._simplify()
        return [self] if plain is None else plain

    def _test(self, *values: Any) -> bool:
        raise NotImplementedError

    def _simplify(self) -> "list[Condition] | None":
        return [self]


class AtMost(Condition):
    __slots__ = ()

    def __repr__(self) -> str:
        return "{} <= {}".format(*self.operands)

    def _test(self, *values: int) -> bool:
        return values[0] <= values[1]

    def _simplify(self) -> list[Condition] | None:
        a, b = self.operands
        return _within(b - a, 0, None)


class Same(Condition):
    __slots__ = ()

    def __repr__(self) -> str:
        return "{} == {}".format(*self.operands)

    def _test(self, *values: int) -> bool:
        return values[0] == values[1]

    def _simplify(self) -> list[Condition] | None:
        a, b = self.operands
        return _within(a - b, 0, 0)


class Broadcastable(Condition):
    __slots__ = ()

    def __repr__(self) -> str:
        a, b = self.operands
        ones = [f"{size} == 1" for size in (a, b) if equal(size, 1) is None]
        return " or ".join([f"{a} == {b}", *ones])

    def _test(self, *values: int) -> bool:
        return values[0] == values[1] or 1 in values

    def _simplify(self) -> list[Condition] | None:
        a, b = self.operands
        if one_implies_one(a, b) and one_implies_one(b, a):
            return _within(a - b, 0, 0)
        if isinstance(a, int) or isinstance(b, int):
            size, constant = (b, a) if isinstance(a, int) else (a, b)
            return _one_or(size, constant)
        if equal(a, b) is False and (equal(a, 1) is False or equal(b, 1) is False):
            return _within(b if equal(a, 1) is False else a, 1, 1)
        return [PlainBroadcastable(*sorted((a, b), key=sort_key))]


class PlainBroadcastable(Broadcastable):
    """The same relation, printed with each of its alternatives solved."""

    __slots__ = ()

    def __repr__(self) -> str:
        a, b = self.operands
        ways = (_within(difference, 0, 0) for difference in (a - b, a - 1, b - 1))
        texts = (" and ".join(map(str, way)) or "True" for way in ways if way is not None)
        return " or ".join(dict.fromkeys(texts)) or super().__repr__()


class OneOf(Condition):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"{self.operands[0]} in {self.operands[1:]}"

    def _test(self, *values: int) -> bool:
        return values[0] in values[1:]


class Divisible(Condition):
    __slots__ = ()

    def __repr__(self) -> str:
        a, k = self.operands
        if isinstance(a, Expr) and isinstance(k, int):
            return f"{show_remainder(a - a.const, k)} == {-a.const % abs(k)}"
        return f"{show_remainder(a, k)} == 0"

    def _test(self, *values: int) -> bool:
        return values[0] % values[1] == 0

    def _simplify(self) -> list[Condition] | None:
        a, k = self.operands
        return multiple_of(a, abs(k)) if isinstance(k, int) else [self]


class Within(Condition):
    """A solved `Range`."""

    __slots__ = ()

    def __repr__(self) -> str:
        core, lo, hi = self.operands
        least, most = Range(core, lo, hi).span
        if least == most:
            relation, mirrored, limit = "==", "==", least
        elif hi is None:
            relation, mirrored, limit = ">=", "<=", lo
        elif lo is None:
            relation, mirrored, limit = "<=", ">=", hi
        else:
            return f"{lo} <= {core} <= {hi}"
        added = {monomial: c for monomial, c in core.terms if c > 0}
        taken = {monomial: -c for monomial, c in core.terms if c < 0}
        if 0 < len(taken) < len(added):
            return f"{polynomial(taken)} {mirrored} {polynomial(added) - limit}"
        return f"{polynomial(added)} {relation} {polynomial(taken) + limit}"

    def _test(self, *values: Any) -> bool:
        value, lo, hi = values
        return bool((lo is None or lo <= value) and (hi is None or value <= hi))


def at_most(a: Dim, b: Dim) -> Condition | bool:
    known = less_equal(a, b)
    return AtMost(a, b) if known is None else known


def same(a: Dim, b: Dim) -> Condition | bool:
    known = equal(a, b)
    return Same(a, b) if known is None else known


def divisible(a: Dim, k: Dim) -> Condition | bool:
    known = False if k == 0 else equal(a % k, 0)
    return Divisible(a, k) if known is None else known


def broadcastable(a: Dim, b: Dim) -> Condition | bool:
    if a == b or a == 1 or b == 1:
        return True
    ours, theirs = set(arguments(a, Op.BROADCAST)), set(arguments(b, Op.BROADCAST))
    if ours <= theirs or theirs <= ours:  # One is already the result of broadcasting the other.
        return True
    ways = equal(a, b), equal(a, 1), equal(b, 1)
    if True in ways:
        return True
    return Broadcastable(a, b) if None in ways else False


def _within(dim: Dim, lo: int | None, hi: int | None) -> list[Condition] | None:
    ranges = solve(dim, lo, hi)
    if ranges is None:
        return None
    return [plain for each in ranges for plain in _as_congruence(each) or [Within(*each)]]


def _as_congruence(fact: Range) -> list[Condition] | None:
    """`x + k * q == 0` says only that `k` divides `x`, if the sum can't reach `k` or `-k`."""
    lo, hi = fact.span
    least, most = fact.core.span
    for quotient, k in linear_terms(fact.core, Op.FLOOR_DIV) if lo == hi else ():
        if lo - abs(k) < least and most < lo + abs(k):
            return multiple_of(fact.core - k * quotient - lo, abs(k))
    return None


def multiple_of(dim: Dim, k: int) -> list[Condition] | None:
    """The plain form of `dim % k == 0` for a positive `k`, or None if it can't hold."""
    if isinstance(dim, Expr):
        dim = polynomial({**{monomial: c % k for monomial, c in dim.terms}, (): dim.const % k})
    if not isinstance(dim, Expr):
        return None if dim % k else []
    shared = gcd(k, stride(dim))
    if dim.const % shared:
        return None
    core, const, k = (dim - dim.const) // shared, dim.const // shared, k // shared
    assert isinstance(core, Expr)
    unit = stride(core)
    return [Divisible(core // unit + const * pow(unit, -1, k) % k, k)]


def _one_or(size: Dim, constant: int) -> list[Condition] | None:
    match solve(size, 1, 1), solve(size, constant, constant):
        case None, _:
            return _within(size, constant, constant)
        case _, None:
            return _within(size, 1, 1)
        case [first], [second] if first.core is second.core:
            (a, b), (c, d) = sorted((first.span, second.span))
            if b + 1 >= c:
                return _within(first.core, a, max(b, d))
            if a == b and c == d:
                return [OneOf(first.core, a, c)]
    return [OneOf(size, *sorted((1, constant)))]
