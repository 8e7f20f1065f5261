"""Integer division. Dividing by 0 fails at run time, so a symbolic divisor is taken not to be 0."""

from functools import lru_cache
from math import gcd

from graphopt.symbolic.expr import (
    CACHE_SIZE,
    Compound,
    Dim,
    Expr,
    compound,
    linear_terms,
    polynomial,
    span_of,
    terms_of,
)
from graphopt.symbolic.extrema import maximum, minimum
from graphopt.symbolic.factors import common_factor, exact_div, long_division, stride
from graphopt.symbolic.intervals import never_negative
from graphopt.symbolic.operations import Op


@lru_cache(CACHE_SIZE)
def floor_div(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        return _by_expression(a, b)
    if not isinstance(a, Expr):
        return a // b
    if b == 0:
        raise ZeroDivisionError(f"{a} is divided by 0")
    return _by_constant(a, b) if b > 0 else -a // -b


def _by_constant(a: Expr, k: int) -> Dim:
    """In the atom `x // k` that is left, `x` has a positive leading coefficient, coefficients
    smaller than `k` that share no factor with it, and a constant in `range(k)`."""
    if k == 1:
        return a
    if carry := a.const // k:
        return (a - carry * k) // k + carry
    lo, hi = a.span
    if lo // k == hi // k:
        return lo // k
    if any(abs(c) >= k for _, c in a.terms):
        multiples = {monomial: c // k if c > 0 else -(-c // k) for monomial, c in a.terms}
        whole = polynomial(dict(multiples))
        rest = {monomial: c - k * multiples[monomial] for monomial, c in a.terms}
        return whole + polynomial({**rest, (): a.const}) // k
    if (factor := gcd(k, stride(a))) > 1:
        return polynomial({monomial: c // factor for monomial, c in terms_of(a)}) // (k // factor)
    if a.terms[0][1] < 0:
        return -((k - 1 - a) // k)
    match linear_terms(a, Op.FLOOR_DIV):
        case [(inner, 1 | -1 as sign)] if isinstance(j := inner.args[1], int):
            x = inner.args[0] if sign > 0 else j - 1 - inner.args[0]
            return (x + j * (a - sign * inner)) // (j * k)
    match linear_terms(a, Op.MAX):
        case [(atom, scale)] if scale > 0 and len(a.terms) == 1 and _floor_is_idle(atom, a, k):
            return (a + scale * (atom.args[1] - atom)) // k
    return compound(Op.FLOOR_DIV, (a, k))


def _floor_is_idle(atom: Compound, a: Expr, k: int) -> bool:
    """Whether `a // k` can't tell `max(number, x)` from `x`, as in `max(1, n) // 2`."""
    if len(atom.args) != 2 or not isinstance(atom.args[0], int):
        return False
    least = span_of(atom.args[1])[0]
    scale = a.terms[0][1]
    return (a.const + scale * least) // k == (a.const + scale * atom.args[0]) // k


def _by_expression(a: Dim, b: Expr) -> Dim:
    quotient, remainder = long_division(a, b)
    if remainder == 0:
        return quotient
    if len(terms_of(remainder)) < len(terms_of(a)):
        return quotient + remainder // b
    if b.terms[0][1] < 0 and b.span[1] <= 0:
        return -a // -b
    content = common_factor(b)
    for factor in (common_factor(a, b), exact_div(b, content)):
        if factor is not None and factor not in (1, -1):
            top, bottom = exact_div(a, factor), exact_div(b, factor)
            if top is not None and bottom is not None:
                return top // bottom
    if never_negative(a) and never_negative(b - a - 1):
        return 0
    return compound(Op.FLOOR_DIV, (a, b))


def ceil_div(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr) and (quotient := exact_div(a, b)) is not None:
        return quotient
    return (a + b - 1) // b if span_of(b)[0] >= 0 else -(-a // b)


def trunc_div(a: Dim, b: Dim) -> Dim:
    """Division that rounds toward zero, as ONNX's Div does on integers."""
    if (quotient := exact_div(a, b)) is not None:
        return quotient
    if never_negative(b):
        sign, magnitude = 1, b
    elif never_negative(-b):
        sign, magnitude = -1, -b
    else:
        return maximum(-1, minimum(1, b)) * _trunc_by_positive(a, maximum(1, b, -b))
    return sign * _trunc_by_positive(a, magnitude)


def _trunc_by_positive(a: Dim, b: Dim) -> Dim:
    return maximum(a, 0) // b - maximum(-a, 0) // b
