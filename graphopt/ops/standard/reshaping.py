"""Operators that give the same elements, in the same order, another shape."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.findings import Code
from graphopt.ir import Array, Shape, format_shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.families import Reshaping
from graphopt.ops.core.operands import shape_of
from graphopt.ops.core.rules import Dims, plain
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.symbolic_values import as_size, holds_placeholder
from graphopt.ops.core.table import declare, kernel, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.reshape_targets import (
    copying_fails,
    is_a_size,
    may_be_minus_one,
    size_or_copy,
    without_common,
)
from graphopt.symbolic import (
    Dim,
    Expr,
    bounds,
    common_factor,
    divisible,
    equal,
    exact_div,
    product,
    same,
)


@kernel("Flatten", "Reshape", "Squeeze", "Unsqueeze", symbolic=True)
def reshaped(op: Site, x: Array) -> Array | None:
    shape = op.results[0].shape
    sizes = None if shape is None else plain(shape)
    return None if sizes is None else x.reshape(sizes)


@shape_rule("Flatten", family=Reshaping)
def flatten(op: Site, x: Fact) -> Shape:
    axis = op.attr("axis", 1)
    if x.shape is None:
        return 1 if axis == 0 else op.unknown(0, x.causes), op.unknown(1, x.causes)
    if axis != len(x.shape):
        axis = op.axis(axis, len(x.shape))
    return product(x.shape[:axis]), product(x.shape[axis:])


def squeezed_axes(x: Shape, axes: Sequence[int] | None) -> tuple[int, ...] | None:
    """The axes that a Squeeze removes, in order; None if that depends on the sizes."""
    if axes:
        return tuple(sorted({axis % len(x) for axis in axes}))
    ones = [equal(dim, 1) for dim in x]
    # An empty list means no axis in the spec, and every axis of size 1 in ONNX Runtime.
    if None in ones or (axes is not None and True in ones):
        return None
    return tuple(axis for axis, one in enumerate(ones) if one)


@shape_rule("Squeeze", family=Reshaping)
def squeeze(op: Site, x: Shape, axes: Dims | None) -> Shape | None:
    if axes and plain(axes) is None:
        # Where several axes are given, some may be the same.
        return (
            tuple(op.unknown(i, (*axes, *x)) for i in range(len(x) - 1)) if len(axes) == 1 else None
        )
    given = None if axes is None else [op.axis(axis, len(x)) for axis in plain(axes) or ()]
    removed = squeezed_axes(x, given)
    if removed is None:
        return None
    for axis in removed:
        op.require(same(x[axis], 1), f"axis {axis} has size {{}}, but must have size 1", x[axis])
    return tuple(dim for axis, dim in enumerate(x) if axis not in removed)


@shape_rule("Unsqueeze", family=Reshaping)
def unsqueeze(op: Site, x: Shape, axes: Dims) -> Shape:
    rank, given = len(x) + len(axes), plain(axes)
    if given is None:
        return tuple(op.unknown(axis, (*axes, *x)) if x else 1 for axis in range(rank))
    dims = list(x)
    for axis in sorted(op.axes(given, rank)):
        dims.insert(axis, 1)
    return tuple(dims)


@shape_rule("Reshape", family=Reshaping)
def reshape(op: Site, x: Fact, shape: Dims) -> Shape:
    if (given := shape_of(op, 1)) is not None:
        op.rank(given, "the target shape", 1, 1)
    if shape.count(-1) > 1 or any(bounds(size)[1] < -1 for size in shape):
        message = f"the target {format_shape(shape)} may have one -1, and no other negative size"
        raise ContradictionError(Code.IMPOSSIBLE_RESHAPE, message)
    copies = not op.attr("allowzero", 0)
    if x.shape is None:
        least = 1 if copies else 0
        return tuple(
            size
            if bounds(size)[0] >= least and not holds_placeholder(size)
            else op.unknown(axis, (*x.causes, *shape))
            for axis, size in enumerate(shape)
        )
    if copies and 0 in shape[len(x.shape) :]:
        message = (
            f"the target {format_shape(shape)} copies a dim that {format_shape(x.shape)} lacks"
        )
        raise ContradictionError(Code.IMPOSSIBLE_RESHAPE, message)
    target = [x.shape[axis] if copies and size == 0 else size for axis, size in enumerate(shape)]
    doubtful = [
        axis
        for axis, size in enumerate(shape)
        if isinstance(size, Expr) and not is_a_size(op, x.shape, target, axis, copies)
    ]
    if doubtful and not (copies and copying_fails(op, x.shape, target, doubtful)):
        return _reshape_in_doubt(op, x.shape, target, doubtful, copies)
    return _reshape(op, x.shape, target)


def _reshape(op: Site, x: Shape, target: list[Dim]) -> Shape:
    """For a target of sizes and at most one -1."""
    if -1 in target:
        left = _left_over(op, x, target)
        if op.attr("allowzero", 0) and _may_skip_zeros(x, target):
            left = op.unless_lax(target.index(-1), left, x, tuple(target))
        return tuple(left if size == -1 else size for size in target)
    count, wanted = product(x), product(target)
    holds = same(count, wanted)
    # Counts in proportion agree on empty inputs alone. Only a branch may be meant for those.
    if holds is False or (op.node.graph.owner is None and _in_proportion(count, wanted)):
        raise _impossible(x, target, f"the number of elements would go from {count} to {wanted}")
    op.note(holds)
    return tuple(target)


def _left_over(op: Site, x: Shape, target: list[Dim]) -> Dim:
    """What the -1 of a target stands for."""
    count, rest = product(x), product(size for size in target if size != -1)
    # Beside a 0, any size would do. ONNX Runtime picks one with `allowzero`, and else fails.
    tolerant = op.attr("allowzero", 0) and bounds(rest)[0] <= 0
    if rest == 0:
        if not tolerant or same(count, 0) is False:
            raise _impossible(x, target, "no size for the -1 follows from a 0")
        return op.unknown(target.index(-1), (), reason="is a -1 beside a 0, which is ambiguous")
    if (left := exact_div(count, rest)) is not None:
        return left
    shared = common_factor(count, rest)
    shared = shared // shared.terms[0][1] if isinstance(shared, Expr) else 1
    above, below = count // shared, rest // shared
    holds = divisible(above, below)
    if holds is False and (not tolerant or op.node.graph.owner is None):
        raise _impossible(x, target, f"{count} elements are no multiple of {rest}")
    if not tolerant:
        op.note(holds)
    elif bounds(below)[0] > 0:
        op.note(same(shared * (above % below), 0))
    return above // below


def _may_skip_zeros(x: Shape, target: list[Dim]) -> bool:
    """For a -1 beside a 0, ONNX Runtime divides the sizes that aren't 0. Whether that matters."""
    sizes = [size for size in target if size != -1]
    if all(bounds(size)[0] > 0 for size in sizes):
        return False
    return any(bounds(dim)[0] <= 0 for dims in without_common(x, sizes) for dim in dims)


def _in_proportion(a: Dim, b: Dim) -> bool:
    """Whether two different counts are multiples of one expression, as 1024 * n and 700 * n."""
    if a == b or not isinstance(a, Expr) or not isinstance(b, Expr):
        return False
    return a * b.terms[0][1] == b * a.terms[0][1]


def _impossible(x: Shape, target: list[Dim], reason: str) -> ContradictionError:
    message = f"can't reshape {format_shape(x)} to {format_shape(tuple(target))}: {reason}"
    return ContradictionError(Code.IMPOSSIBLE_RESHAPE, message, *x)


def _reshape_in_doubt(
    op: Site, x: Shape, target: list[Dim], doubtful: list[int], copies: bool
) -> Shape:
    """For a target in which these elements may turn out to be 0 or -1."""
    others = [size for axis, size in enumerate(target) if axis not in doubtful]
    if len(doubtful) == 1 and all(bounds(size)[0] > 0 for size in others):
        return _reshape(op, x, [-1 if axis in doubtful else d for axis, d in enumerate(target)])
    dims = list(target)
    unknown = []
    for axis in doubtful:
        size = target[axis]
        if not holds_placeholder(size) and not may_be_minus_one(x, target, axis, copies):
            dims[axis] = size_or_copy(size, x[axis])
        elif -1 in target and not copies:
            dims[axis] = as_size(op, axis, size)
        else:
            unknown.append(axis)
    because = [*(target[axis] for axis in unknown), *x]
    for axis in unknown:
        dims[axis] = op.unknown(axis, because)
    if unknown and -1 not in dims:
        return tuple(dims)
    return _reshape(op, x, dims)


declare(Trait.MOVES, "Flatten", "Reshape", "Squeeze", "Unsqueeze")
declare(Trait.HAS_AXIS, "Flatten")
declare(Trait.TOTAL, "Flatten")
declare(Trait.TOTAL_IF_FIXED, "Reshape", "Squeeze", "Unsqueeze")
