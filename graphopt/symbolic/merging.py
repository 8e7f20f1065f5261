"""Reducing everything that a graph demands to the few conditions worth telling."""

from collections.abc import Iterable

from graphopt.symbolic.compare import equal
from graphopt.symbolic.conditions import (
    Broadcastable,
    Condition,
    Divisible,
    OneOf,
    Same,
    Within,
    at_most,
    broadcastable,
    multiple_of,
    same,
)
from graphopt.symbolic.expr import Atom, Dim, Expr, linear_terms
from graphopt.symbolic.intervals import never_negative
from graphopt.symbolic.operations import INT64_MAX, INT64_MIN, Op
from graphopt.symbolic.ranges import Range, anything_in, assuming, isolate
from graphopt.symbolic.substitution import replace_atoms, substitute

_MOST_TO_COMPARE_WITH = 32
"""Each condition is compared with this many related ones, which keeps merging linear."""

_SMALL = 256


def merge_conditions(conditions: Iterable[Condition]) -> list[tuple[Condition, Condition]]:
    """Plain conditions that say what these do, without those that others imply.

    Each comes with the given condition that demands it, or that demands its strongest part.
    """
    origins: dict[Condition, Condition] = {}
    for original in dict.fromkeys(conditions):
        for part in _without_floors(original):
            for plain in part.simplified():
                origins.setdefault(plain, original)
    _combine_congruences(origins)

    kept: list[Condition] = []
    for condition in origins:
        symbols = condition.symbols
        related = [each for each in kept if not symbols.isdisjoint(each.symbols)]
        related = related[-_MOST_TO_COMPARE_WITH:]
        if not any(_implies(each, condition) for each in related):
            weaker = {each for each in related if _implies(condition, each)}
            kept = [*(each for each in kept if each not in weaker), condition]
    return [(condition, origins[condition]) for condition in kept]


def _without_floors(condition: Condition) -> list[Condition]:
    """`h == 2 * max(1, h // 2)` is `h == 2 * (h // 2)` and `2 <= h`.

    Pooling puts such a floor under a size. It matters only for small sizes, which are all tried.
    """
    if not isinstance(condition, Same) or len(condition.symbols) != 1:
        return [condition]
    (size,) = condition.symbols
    floors = [atom for side in condition.operands for atom, _ in linear_terms(side, Op.MAX)]
    if not floors or size.lo < 0 or size.hi <= _SMALL:
        return [condition]
    large = size.within(_SMALL, size.hi)
    sides = (substitute(substitute(x, {size: large}), {large: size}) for x in condition.operands)
    plain = same(*sides)
    if not isinstance(plain, Same) or any(linear_terms(x, Op.MAX) for x in plain.operands):
        return [condition]
    small = range(size.lo, _SMALL)
    passing = [n for n in small if condition.holds({size.name: n})]
    first = min(passing, default=_SMALL)
    if passing != [n for n in small if n >= first and plain.holds({size.name: n})]:
        return [condition]
    least = at_most(first, size)
    return [plain, least] if isinstance(least, Condition) else [plain]


def _congruence(condition: Condition) -> tuple[Dim, int, int] | None:
    """`(core, residue, modulus)` if the condition is `core % modulus == residue`."""
    if isinstance(condition, Divisible):
        a, k = condition.operands
        if isinstance(a, Expr) and isinstance(k, int) and k > 0:
            return a - a.const, -a.const % k, k
    return None


_QUOTIENT = anything_in(INT64_MIN, INT64_MAX)


def _combine_congruences(origins: dict[Condition, Condition]) -> None:
    """`h % 2 == 0` makes `h` some `2 * q`, which turns `h // 2 % 2 == 0` into `q % 2 == 0`."""
    pending = sorted(filter(_congruence, origins), key=_period)
    while pending:
        base = pending.pop(0)
        for other in pending[:_MOST_TO_COMPARE_WITH]:
            if (both := _both(base, other)) is not None:
                pending.remove(other)
                first, second = origins.pop(base, None), origins.pop(other, None)
                origin = first if both == base else second
                if origin is not None:
                    origins.setdefault(both, origin)
                base = both


def _period(condition: Condition) -> tuple[int, int]:
    """Orders `h % 2`, `h // 2 % 2`, `h // 4 % 2`: each step loses more of the range of `h`."""
    a, k = condition.operands
    return -a.span[1], k


def _both(base: Condition, other: Condition) -> Condition | None:
    """One congruence that says the same as these two."""
    congruence = _congruence(base)
    if congruence is None or base.symbols != other.symbols:
        return None
    core, residue, modulus = congruence
    a, k = other.operands
    match multiple_of(_replaced(a, _assuming(base)), k):
        case []:
            return base
        case [inner] if (step := _congruence(inner)) and step[0] is _QUOTIENT:
            combined = multiple_of(core - residue - modulus * step[1], modulus * step[2])
            return combined[0] if combined else None
    return None


def _assuming(condition: Condition) -> dict[Atom, Dim]:
    if isinstance(condition, Within):
        return assuming(Range(*condition.operands))
    if congruence := _congruence(condition):
        core, residue, modulus = congruence
        return isolate(core, modulus * _QUOTIENT + residue)
    return {}


def _replaced(dim: Dim, mapping: dict[Atom, Dim]) -> Dim:
    try:
        return replace_atoms(dim, mapping)
    except ZeroDivisionError:
        return dim


def _implies(fact: Condition, claim: Condition) -> bool:
    if isinstance(fact, OneOf):
        core, *values = fact.operands
        return all(_implies(Within(core, value, value), claim) for value in values)
    if isinstance(claim, Within):
        return all(_is_never_negative(fact, slack) for slack in _slacks(claim))
    mapping = _assuming(fact)
    a, *others = (_replaced(operand, mapping) for operand in claim.operands)
    if isinstance(claim, Divisible):
        return isinstance(k := others[0], int) and k != 0 and equal(a % k, 0) is True
    if isinstance(claim, OneOf):
        return any(equal(a, value) for value in others)
    return isinstance(claim, Broadcastable) and broadcastable(a, others[0]) is True


def _slacks(condition: Condition) -> list[Dim]:
    """What the condition demands not to be negative."""
    if not isinstance(condition, Within):
        return []
    core, lo, hi = condition.operands
    return [*([] if lo is None else [core - lo]), *([] if hi is None else [hi - core])]


def _is_never_negative(fact: Condition, dim: Dim) -> bool:
    if any(never_negative(dim - slack) for slack in _slacks(fact)):
        return True
    return never_negative(_replaced(dim, _assuming(fact)))
