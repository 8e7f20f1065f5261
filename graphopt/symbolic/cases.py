"""What dims come to in one case of several."""

from collections.abc import Sequence

from graphopt.symbolic.expr import Compound, Dim
from graphopt.symbolic.operations import Op
from graphopt.symbolic.ranges import Range, assuming, solve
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
        dim = current[index]
        if facts and hi is None and isinstance(dim, Compound) and dim.op is Op.FLOOR_DIV:
            facts = [Range(dim, lo, hi)]  # `n // 7 >= 1` says more as `n == 7 * q + r`.
        for fact in facts:
            mapping = assuming(fact)
            try:
                current = [replace_atoms(each, mapping) for each in current]
            except ZeroDivisionError:
                continue
    return current[: len(dims)]
