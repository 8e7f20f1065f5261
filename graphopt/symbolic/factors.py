"""Taking polynomials apart: common factors and long division. Atoms are plain variables here."""

from functools import lru_cache
from math import gcd

from graphopt.symbolic.expr import (
    CACHE_SIZE,
    MAX_EXPANDED_SIZE,
    Atom,
    Dim,
    Expr,
    Monomial,
    join,
    polynomial,
    term_order,
    terms_of,
)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def split(dim: Dim, atom: Atom) -> tuple[Dim, Dim]:
    """`(slope, rest)` such that `dim == slope * atom + rest`. A power leaves `atom` in `slope`."""
    slope, rest = {}, {}
    for monomial, coefficient in terms_of(dim):
        if (others := _without(monomial, (atom,))) is None:
            rest[monomial] = coefficient
        else:
            slope[others] = coefficient
    return polynomial(slope), polynomial(rest)


def stride(expr: Expr) -> int:
    """The greatest common divisor of the coefficients, without the constant."""
    return gcd(*[coefficient for _, coefficient in expr.terms])


def common_factor(*dims: Dim) -> Dim:
    """The greatest single term that divides every term of these dims, which are not all 0."""
    terms = [term for dim in dims for term in terms_of(dim)]
    shared: Monomial = ()
    for atom in terms[-1][0]:
        if all(_without(monomial, (*shared, atom)) is not None for monomial, _ in terms):
            shared = (*shared, atom)
    return polynomial({shared: gcd(*[coefficient for _, coefficient in terms])})


@lru_cache(CACHE_SIZE)
def long_division(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """`(quotient, remainder)` such that `a == quotient * b + remainder`, for `b` other than 0."""
    (lead, scale), *tail = terms_of(b)
    pending = dict(terms_of(a))
    quotient, remainder = {}, {}
    work = 0
    while pending:
        monomial, coefficient = min(pending.items(), key=term_order) if tail else pending.popitem()
        pending.pop(monomial, None)
        factor = _without(monomial, lead)
        if factor is None or coefficient % scale:
            remainder[monomial] = coefficient
            continue
        quotient[factor] = coefficient // scale
        for other, weight in tail:
            key = join(factor, other)
            pending[key] = pending.get(key, 0) - quotient[factor] * weight
            if not pending[key]:
                del pending[key]
            work += len(key) + 1
        if work > 2 * MAX_EXPANDED_SIZE:  # n**20 by a + b + c + n would take thousands of terms.
            return 0, a
    return polynomial(quotient), polynomial(remainder)


def exact_div(a: Dim, b: Dim) -> Dim | None:
    """The polynomial `q` with `a == q * b`, or None if there is none or `b` is the constant 0."""
    if b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return None if a % b else a // b
    quotient, remainder = long_division(a, b)
    return quotient if remainder == 0 else None
