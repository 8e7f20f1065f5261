"""What dims come to in one case of several."""

from collections.abc import Sequence

from graphopt.symbolic.expr import Dim
from graphopt.symbolic.ranges import assuming, solve
from graphopt.symbolic.substitution import replace_atoms


def supposing(dims: Sequence[Dim], *cases: tuple[Dim, int | None, int | None]) -> list[Dim] | None:
    """The dims where `lo <= dim <= hi` for each `(dim, lo, hi)`, or None if that can't be.

    The results may hold stand-ins for symbols, so they are only for comparing with each other.
    """
    current = [*dims, *(dim for dim, _, _ in cases)]
    for index, (_, lo, hi) in enumerate(cases, len(dims)):
        facts = solve(current[index], lo, hi)
        if facts is None:
            return None
        for fact in facts:
            mapping = assuming(fact)
            try:
                current = [replace_atoms(dim, mapping) for dim in current]
            except ZeroDivisionError:
                continue
    return current[: len(dims)]
