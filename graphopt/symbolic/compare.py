"""Three-valued comparison: True or False for every value of the symbols, or None for unknown."""

from functools import lru_cache

from graphopt.symbolic.expr import CACHE_SIZE, Dim, Expr
from graphopt.symbolic.factors import stride
from graphopt.symbolic.intervals import never_negative


def bounds(dim: Dim) -> tuple[int, int]:
    """Inclusive bounds, given that sizes fit int64."""
    return (dim.lo, dim.hi) if isinstance(dim, Expr) else (dim, dim)


@lru_cache(CACHE_SIZE)
def less_equal(a: Dim, b: Dim) -> bool | None:
    (a_lo, a_hi), (b_lo, b_hi) = bounds(a), bounds(b)
    if a is b or a_hi <= b_lo:
        return True
    if a_lo > b_hi:
        return False
    if never_negative(b - a):
        return True
    return False if never_negative(a - b - 1) else None


def less(a: Dim, b: Dim) -> bool | None:
    opposite = less_equal(b, a)
    return None if opposite is None else not opposite


@lru_cache(CACHE_SIZE)
def equal(a: Dim, b: Dim) -> bool | None:
    if a == b:
        return True
    if isinstance(a, Expr) and isinstance(b, Expr) and _read_other_namesakes(a, b):
        return None
    difference = a - b
    if not isinstance(difference, Expr):
        return not difference
    if difference.const % stride(difference):
        return False
    at_most, at_least = less_equal(a, b), less_equal(b, a)
    if at_most is False or at_least is False:
        return False
    return True if at_most and at_least else None


def _read_other_namesakes(a: Expr, b: Expr) -> bool:
    """Each layer of a model has such pairs, and trying to relate them is slow and vain."""
    return any(each.namesake for each in a.symbols ^ b.symbols)
