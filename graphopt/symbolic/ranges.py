"""Solving `lo <= expr <= hi` for the plainest expressions inside."""

from typing import NamedTuple

from graphopt.symbolic.expr import Atom, Compound, Dim, Expr, sort_key, span_of, symbol
from graphopt.symbolic.factors import split, stride
from graphopt.symbolic.operations import Op


class Range(NamedTuple):
    """`lo <= core <= hi`. An end is None where the bounds of `core` already see to it."""

    core: Expr
    lo: int | None
    hi: int | None

    @property
    def span(self) -> tuple[int, int]:
        least, most = self.core.span
        return least if self.lo is None else self.lo, most if self.hi is None else self.hi


def solve(dim: Dim, lo: int | None, hi: int | None) -> list[Range] | None:
    """Ranges that together say the same as `lo <= dim <= hi`, or None if that can't hold.

    A core has no constant, no common integer factor, and a positive leading coefficient.
    """
    least, most = span_of(dim)
    lo = None if lo is None or lo <= least else lo
    hi = None if hi is None or hi >= most else hi
    if (least if lo is None else lo) > (most if hi is None else hi):
        return None
    if not isinstance(dim, Expr) or (lo is None and hi is None):
        return []
    if dim.terms[0][1] < 0:
        return solve(-dim, None if hi is None else -hi, None if lo is None else -lo)
    if (step := stride(dim)) > 1 or dim.const:
        return solve(
            (dim - dim.const) // step,
            None if lo is None else -((dim.const - lo) // step),
            None if hi is None else (hi - dim.const) // step,
        )
    if isinstance(dim, Compound):
        if dim.op is Op.FLOOR_DIV and isinstance(k := dim.args[1], int):
            return solve(
                dim.args[0], None if lo is None else lo * k, None if hi is None else hi * k + k - 1
            )
        if dim.op in (Op.MIN, Op.MAX):
            return _solve_extremum(dim, lo, hi)
    factors = dim.terms[0][0]
    is_product = len(dim.terms) == 1 and len(factors) > 1
    if is_product and lo == 1 and hi in (1, None) and all(each.lo >= 0 for each in factors):
        return _all_of([solve(each, lo, hi) for each in dict.fromkeys(factors)])
    return [Range(dim, lo, hi)]


def _solve_extremum(atom: Compound, lo: int | None, hi: int | None) -> list[Range] | None:
    """One end binds every argument. The other binds some argument, and perhaps only one can."""
    every, some = ((lo, None), (None, hi)) if atom.op is Op.MIN else ((None, hi), (lo, None))
    able = [arg for arg in atom.args if _overlaps(arg, *some)]
    parts = [solve(arg, *((lo, hi) if able == [arg] else every)) for arg in atom.args]
    if len(able) != 1 and some != (None, None):
        parts.append([Range(atom, *some)])
    return _all_of(parts)


def _overlaps(dim: Dim, lo: int | None, hi: int | None) -> bool:
    least, most = span_of(dim)
    return (lo is None or lo <= most) and (hi is None or least <= hi)


def _all_of(parts: list[list[Range] | None]) -> list[Range] | None:
    if any(part is None for part in parts):
        return None
    return list(dict.fromkeys(each for part in parts for each in part or ()))


def anything_in(lo: int, hi: int, *label: Dim) -> Dim:
    """A stand-in for some value in a range. Two with different labels are independent."""
    return lo if lo == hi else symbol(f"\0{[*map(sort_key, label)]}", lo, hi)


def isolate(dim: Dim, value: Dim) -> dict[Atom, Dim]:
    """A replacement for one atom that follows from `dim == value`; empty if none is found."""
    for monomial, sign in dim.terms if isinstance(dim, Expr) else ():
        atom = monomial[0]
        slope, rest = split(dim, atom)
        if len(monomial) == 1 and slope == sign and sign in (1, -1):
            solved = sign * (value - rest)
            if isinstance(atom, Compound) and atom.op is Op.FLOOR_DIV:
                x, k = atom.args
                if isinstance(k, int):
                    remainder = anything_in(0, k - 1, x, k)
                    return isolate(x, k * solved + remainder) or {atom: solved}
            return {atom: solved}
    return {}


def assuming(fact: Range) -> dict[Atom, Dim]:
    """A replacement that builds `fact` into any expression that it is applied to."""
    return isolate(fact.core, anything_in(*fact.span, fact.core))
