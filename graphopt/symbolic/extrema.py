"""`min` and `max`.

What the arguments share is moved outside, and what remains has no negative coefficient. So
`max(0, n - 5)` and `max(0, 5 - n)` are both written with one atom over `5` and `n`, and cancel.
"""

from collections.abc import Iterable
from functools import lru_cache
from math import gcd

from graphopt.symbolic.compare import bounds
from graphopt.symbolic.expr import (
    CACHE_SIZE,
    Dim,
    Expr,
    compound,
    linear_terms,
    polynomial,
    sort_key,
    terms_of,
)
from graphopt.symbolic.intervals import never_negative
from graphopt.symbolic.operations import Op

_MOST_TO_COMPARE_IN_PAIRS = 6


def minimum(*dims: Dim) -> Dim:
    return _extremum(Op.MIN, *dims)


def maximum(*dims: Dim) -> Dim:
    return _extremum(Op.MAX, *dims)


@lru_cache(CACHE_SIZE)
def _extremum(op: Op, *dims: Dim) -> Dim:
    constants = [int(dim) for dim in dims if not isinstance(dim, Expr)]
    if len(constants) == len(dims):
        return min(constants) if op is Op.MIN else max(constants)
    args = _prune(op, [*constants, *(dim for dim in dims if isinstance(dim, Expr))])
    parts = [part for arg in args for part in _flatten(op, arg)]
    if len(args) == 1 and len(parts) <= 2:
        return args[0]
    args = _prune(op, parts)
    if len(args) == 1:
        return args[0]

    rows = [dict(terms_of(arg)) for arg in args]
    monomials = {monomial: None for row in rows for monomial in row}
    shared = {monomial: min(row.get(monomial, 0) for row in rows) for monomial in monomials}
    rows = [{key: row.get(key, 0) - least for key, least in shared.items()} for row in rows]
    scale = gcd(*[coefficient for row in rows for coefficient in row.values()])
    args = [polynomial({key: c // scale for key, c in row.items()}) for row in rows]
    return scale * compound(op, tuple(sorted(args, key=sort_key))) + polynomial(shared)


def _flatten(op: Op, dim: Dim) -> list[Dim]:
    """Within a min, `min(a, b) + c` is `a + c, b + c`, and `c - max(a, b)` is `c - a, c - b`."""
    nested = linear_terms(dim, Op.MIN, Op.MAX)
    if len(nested) == 1:
        ((atom, scale),) = nested
        if (atom.op is op) == (scale > 0):
            rest = dim - scale * atom
            return [part for arg in atom.args for part in _flatten(op, rest + scale * arg)]
    return [dim]


def _prune(op: Op, dims: Iterable[Dim]) -> list[Dim]:
    """Without the arguments that never decide the result."""
    candidates = sorted(dict.fromkeys(dims), key=sort_key)
    thorough = len(candidates) <= _MOST_TO_COMPARE_IN_PAIRS

    def wins(a: Dim, b: Dim) -> bool:
        small, large = (a, b) if op is Op.MIN else (b, a)
        if bounds(small)[1] <= bounds(large)[0]:
            return True
        if isinstance(small, Expr) and isinstance(large, Expr) and small.terms == large.terms:
            return small.const <= large.const
        return thorough and never_negative(large - small)

    kept: list[Dim] = []
    for dim in candidates:
        if not any(wins(other, dim) for other in kept):
            kept = [*(other for other in kept if not wins(dim, other)), dim]
    return kept
