"""What a computed element of a Reshape's target means: a size, a 0 that copies a dim, or -1."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from graphopt.ir import Shape
from graphopt.ops.core.site import Site
from graphopt.ops.core.symbolic_values import holds_placeholder
from graphopt.ops.standard.size_arithmetic import is_less
from graphopt.symbolic import (
    Dim,
    Expr,
    bounds,
    common_factor,
    equal,
    less,
    less_equal,
    maximum,
    minimum,
    product,
    supposing,
)

_MOST_ZEROS_TO_TRY = 3


def is_a_size(op: Site, x: Shape, target: list[Dim], axis: int, copies: bool) -> bool:
    """Whether a computed element of the target is the dim itself, and no 0 or -1."""
    size = target[axis]
    if axis < len(x) and size == x[axis]:
        return True
    if holds_placeholder(size) or may_be_minus_one(x, target, axis, copies):
        return False
    if not copies or axis >= len(x) or equal(size, 0) is False:
        return True
    return _is_zero_only_with(op, size, x[axis])


def may_be_minus_one(x: Shape, target: list[Dim], axis: int, copies: bool) -> bool:
    size = target[axis]
    if bounds(size)[0] >= 0 or size in x or -1 in target or equal(size, -1) is False:
        return False
    if product(target) == product(x):
        return False  # The input would have a negative number of elements.
    there = supposing([*x, *target[:axis], *target[axis + 1 :]], (size, -1, -1))
    if there is None or any(less(dim, 0) for dim in there):
        return False  # No dim is negative, and a target has at most one -1.
    # Nor can a -1 be worked out beside a 0 that copies a 0.
    dims, others = there[: len(x)], there[len(x) :]
    beside = zip(dims[:axis] + dims[axis + 1 :], others, strict=False)
    return not (copies and any(dim == other == 0 for dim, other in beside))


def _is_zero_only_with(op: Site, size: Dim, copied: Dim) -> bool:
    """Whether, in a run that succeeds, `copied` is 0 wherever `size` is."""
    shared = common_factor(size)
    factors = [*shared.terms[0][0], size // shared] if isinstance(shared, Expr) else [size]
    for factor in factors:
        there = supposing([copied], (factor, 0, 0))
        if there is None or less_equal(there[0], 0):
            continue
        if not op.symbols.is_never_zero(factor):
            return False
    return True


def copying_fails(op: Site, x: Shape, target: list[Dim], doubtful: list[int]) -> bool:
    """Whether no tensor gets through if any of these sizes is 0 and copies a dim.

    So it is for `[h, 4] -> [h // 2, 2, 4]`, where copying gives too many elements.
    """
    if -1 in target or len(doubtful) > _MOST_ZEROS_TO_TRY:
        return False
    if any(bounds(target[axis])[0] < 0 or holds_placeholder(target[axis]) for axis in doubtful):
        return False
    for zeros in (c for n in range(len(doubtful)) for c in itertools.combinations(doubtful, n + 1)):
        copied = [x[axis] if axis in zeros else size for axis, size in enumerate(target)]
        given, wanted = without_common(x, copied)
        cases = [(target[a], 0, 0) if a in zeros else (target[a], 1, None) for a in doubtful]
        filled = [(dim, 1, None) for dim in x]
        there = supposing([product(given), product(wanted)], *cases, *filled)
        if there is not None and equal(*there) is not False:
            return False
        # An empty tensor fits any target that has a 0, whatever else is copied.
        changes = [(x[axis], 1, None) for axis in zeros]
        for change, dim in itertools.product(changes, x):
            there = supposing([product(copied)], *cases, change, (dim, 0, 0))
            may_fit = there is not None and equal(there[0], 0) is not False
            if may_fit and not op.symbols.is_never_zero(dim):
                return False
    return True


def without_common(a: Sequence[Dim], b: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    left, right = list(a), []
    for size in b:
        left.remove(size) if size in left else right.append(size)
    return left, right


def size_or_copy(size: Dim, copied: Dim) -> Dim:
    """`size`, or `copied` where that is 0."""
    there = supposing([copied], (size, 0, 0))
    if there and less_equal(there[0], 1):
        return maximum(size, minimum(copied, 1))
    return size + is_less(size, 1) * copied
