"""Bounds of polynomials, over all integers.

Adding up the bounds of the terms forgets that they share symbols: it can't tell that
`n - n // 2` is never negative. So a search replaces one atom after another by something that
bounds it, until the shared parts cancel. Its effort is limited per question, and it remembers
nothing between questions, so an answer doesn't depend on what was asked before.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import inf
from typing import NamedTuple

from graphopt.symbolic.expr import (
    CACHE_SIZE,
    Atom,
    Compound,
    Dim,
    Expr,
    Symbol,
    atoms_of,
    span_of,
    too_large,
)
from graphopt.symbolic.factors import exact_div, split
from graphopt.symbolic.operations import Op, Span, span_of_product

_STEPS_FOR_A_BOUND = 12
_STEPS_FOR_A_PROOF = 40
_MOST_UNKNOWNS = 5  # More come from data, such as the running sum of a mask, and not from sizes.
_MOST_NAMESAKES = 1  # Each layer with a cache has more, and they are unrelated.


def tight_span(expr: Expr) -> Span:
    if len(expr.terms) == 1 or _terms_are_independent(expr):
        return _termwise_span(expr)
    return (
        _Search(_STEPS_FOR_A_BOUND).lower_bound(expr, inf),
        -_Search(_STEPS_FOR_A_BOUND).lower_bound(-expr, inf),
    )


@lru_cache(CACHE_SIZE)
def never_negative(dim: Dim) -> bool:
    """Whether `dim >= 0` can be proved."""
    lo, hi = span_of(dim)
    if lo >= 0 or hi < 0 or not isinstance(dim, Expr) or _terms_are_independent(dim):
        return lo >= 0
    return _Search(_STEPS_FOR_A_PROOF).lower_bound(dim, 0) >= 0


def _terms_are_independent(expr: Expr) -> bool:
    uses = sum(len(atom.symbols) for monomial, _ in expr.terms for atom in monomial)
    return uses == len(expr.symbols) and all(each.depth == 1 for each in expr.symbols)


def _termwise_span(dim: Dim) -> Span:
    if not isinstance(dim, Expr):
        return dim, dim
    lo = hi = dim.const
    for monomial, coefficient in dim.terms:
        least, most = span_of_product([atom.span for atom in monomial])
        lo += coefficient * (least if coefficient > 0 else most)
        hi += coefficient * (most if coefficient > 0 else least)
    return lo, hi


class _Step(NamedTuple):
    """Wherever it is evaluated, `scale * expr` is at least one of the `cases`."""

    cases: list[Dim]
    scale: int = 1


class _Search:
    __slots__ = ("steps_left",)

    def __init__(self, steps: int) -> None:
        self.steps_left = steps

    def lower_bound(self, dim: Dim, goal: float) -> int:
        """The best bound found, stopping at the first that reaches `goal`."""
        best = _termwise_span(dim)[0]
        if best >= goal or not isinstance(dim, Expr) or self.steps_left <= 0:
            return best
        if too_large(dim) or _terms_are_independent(dim):
            return best
        if sum(each.opaque for each in dim.symbols) > _MOST_UNKNOWNS:
            return best
        if sum(each.namesake > 0 for each in dim.symbols) > _MOST_NAMESAKES:
            return best
        for cases, scale in _steps(dim):
            self.steps_left -= 1
            found = []
            for case in cases:
                # The result is an integer, so a scaled bound rounds up.
                found.append(-(-self.lower_bound(case, (goal - 1) * scale + 1) // scale))
                if found[-1] <= best or found[-1] < goal < inf:
                    break
            else:
                best = min(found)
            if best >= goal or self.steps_left <= 0:
                break
        return best


def _steps(expr: Expr) -> Iterator[_Step]:
    """Ways to be rid of one atom. Outer atoms go first, so that what they hold can cancel."""
    atoms = atoms_of(expr)
    for depth in sorted({atom.depth for atom in atoms}, reverse=True):
        # A split into cases loses nothing, and after it each case can make its own choices.
        level = [step for atom in atoms if atom.depth == depth for step in _eliminate(expr, atom)]
        yield from sorted(level, key=lambda step: len(step.cases) == 1)


def _eliminate(expr: Expr, atom: Atom) -> Iterator[_Step]:
    uses = [monomial for monomial, _ in expr.terms if atom in monomial]
    if atom.depth == 1 and len(uses) == 1:
        return
    slope, rest = split(expr, atom)
    least, most = _termwise_span(slope)
    rising, falling = least >= 0, most <= 0
    if isinstance(atom, Compound):
        if atom.op is Op.FLOOR_DIV:
            yield from _eliminate_quotient(atom, slope, rest)
        elif atom.op not in (Op.PRODUCT, Op.NOMINAL):
            cases = [slope * arg + rest for arg in atom.args]
            is_max = atom.op is Op.MAX or (atom.op is Op.BROADCAST and atom.span[0] > 0)
            if (rising and is_max) or (falling and atom.op is Op.MIN):
                yield from (_Step([case]) for case in reversed(cases))
            else:
                yield _Step(cases)
    elif isinstance(atom, Symbol) and falling:
        yield _Step([slope * atom.limit + rest])
    if len(uses) > 1:
        if rising:
            yield _Step([slope * atom.span[0] + rest])
        elif any(monomial.count(atom) > 1 for monomial in uses):
            square, linear = split(slope, atom)
            if _termwise_span(square)[0] >= 0:  # n * n >= n
                yield _Step([(square + linear) * atom + rest])


def _eliminate_quotient(atom: Compound, slope: Dim, rest: Dim) -> Iterator[_Step]:
    """For a positive `b`, `b * (a // b)` lies between `a - b + 1` and `a`."""
    a, b = atom.args
    if span_of(b)[0] < 0:
        return
    if isinstance(b, int):
        multiple, scale = slope, b
    elif (quotient := exact_div(slope, b)) is not None:
        multiple, scale = quotient, 1
    else:
        if span_of(a)[0] >= 0 and _termwise_span(slope)[1] <= 0:
            yield _Step([slope * a + rest])
        return
    least, most = _termwise_span(multiple)
    ends = [a - b + 1] if least >= 0 else [a] if most <= 0 else [a - b + 1, a]
    yield _Step([multiple * end + scale * rest for end in ends], scale)
