"""Operators that pick elements by their values, so that most have a size that depends on data."""

from __future__ import annotations

import numpy as np

from graphopt.ir import ABSENT, Array, Node, Shape, Value
from graphopt.ops.core.fact import MAX_SYMBOLIC_ELEMENTS, Copy, Fact
from graphopt.ops.core.rules import Dims, Ints
from graphopt.ops.core.site import Site
from graphopt.ops.core.symbolic_values import as_size
from graphopt.ops.core.table import declare, kernel, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.elementwise import has_nan, widened
from graphopt.ops.standard.size_arithmetic import is_less
from graphopt.symbolic import Dim, at_most, bounds, minimum, product


@shape_rule("NonZero")
def non_zero(op: Site, x: Fact) -> Shape:
    if x.shape is None:
        return op.unknown(0, x.causes), op.data_dependent(1)
    # For a scalar the spec gives no row, and ONNX Runtime one.
    rows = len(x.shape) or op.unknown(0, (), hi=1, reason="differs between runtimes")
    return rows, _count_non_zero(op, x, product(x.shape))


def _count_non_zero(op: Site, x: Fact, total: Dim) -> Dim:
    mask = op.node.inputs[0]
    filled = mask.produced_by("ConstantOfShape")
    if filled and (value := filled.attributes.get("value")) and value.available:
        return total if value.numpy().all() else 0  # A range, as written before Range existed.
    if isinstance(x, Copy) and (expand := mask.produced_by("Expand")):
        mask = expand.inputs[0]
    # Each `x[mask]` and `x[~mask]` of a model is a NonZero of its own, but they share one count.
    first, is_opposite = _first_to_count(op.node, mask)
    count = op.data_dependent(1, hi=total, like=first.output)
    return total - count if is_opposite else count


def _first_to_count(node: Node, mask: Value) -> tuple[Node, bool]:
    """The earliest NonZero of this mask or of its negation, and whether it is the latter."""
    negation = mask.produced_by("Not")
    root = negation.inputs[0] if negation else mask
    negated = [user.output for user in root.users if user.key == "Not" and not user.protected]
    found = [
        (user, (variant is root) != (mask is root))
        for variant in (root, *negated)
        for user in variant.users
        if user.key == "NonZero" and user.graph is node.graph and not user.protected
    ]
    return min([(node, False), *found], key=lambda pair: pair[0].position)


@kernel("NonZero")
def non_zero_value(op: Site, x: Array) -> Array | None:
    return np.array(np.nonzero(x)) if x.ndim and x.dtype != object else None


@shape_rule("Compress")
def compress(op: Site, x: Shape, condition: Fact) -> Shape:
    dims, axis = _along_axis(op, x)
    most = dims[axis] if not condition.shape else minimum(dims[axis], product(condition.shape))
    flags = op.elements(1) if condition.constant is not None else None
    if flags is not None and isinstance(most, int):
        dims[axis] = sum(flags.reshape(-1)[:most])
    elif flags is not None and flags.size <= MAX_SYMBOLIC_ELEMENTS:
        dims[axis] = sum(is_less(i, dims[axis]) for i, flag in enumerate(flags.flat) if flag)
    else:
        dims[axis] = op.data_dependent(axis, hi=most)
    return tuple(dims)


@kernel("Compress", symbolic=True)
def compress_value(op: Site, x: Array, condition: Ints) -> Array:
    axis = op.attr("axis")
    return np.compress(
        np.array(condition, bool)[: x.size if axis is None else x.shape[axis]], x, axis
    )


def _along_axis(op: Site, x: Shape) -> tuple[list[Dim], int]:
    """Without an axis, these operators work on the flattened input."""
    axis = op.attr("axis")
    return ([product(x)], 0) if axis is None else (list(x), op.axis(axis, len(x)))


@shape_rule("Unique")
def unique(op: Site, x: Shape) -> list[Shape]:
    dims, axis = _along_axis(op, x)
    size = dims[axis]
    first = next((index for index, value in enumerate(op.node.outputs) if value is not ABSENT), 0)
    least = 1 if bounds(product(x))[0] > 0 else 0
    dims[axis] = count = op.data_dependent(0 if first else axis, output=first, lo=least, hi=size)
    return [tuple(dims), (count,), (size,), (count,)]


@kernel("Unique")
def unique_value(op: Site, x: Array) -> list[Array] | None:
    axis = op.attr("axis")
    if x.dtype.kind not in "fiub" or not x.size or has_nan(x):
        return None
    _, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if op.attr("sorted", 1) else np.argsort(firsts)
    firsts = firsts[order]
    return [np.take(x, firsts, axis), firsts, np.argsort(order)[inverse.ravel()], counts[order]]


@shape_rule("TopK")
def top_k(op: Site, x: Shape, k: Dims) -> list[Shape]:
    axis = op.axis(op.attr("axis", -1), len(x))
    op.require(len(k) == 1, "k has {} elements, but needs 1", len(k))
    count = as_size(op, axis, k[0])
    op.require(at_most(count, x[axis]), "k is {}, but the axis has only {}", count, x[axis])
    return [(*x[:axis], count, *x[axis + 1 :])] * 2


@kernel("TopK")
def top_k_value(op: Site, x: Array, k: Ints) -> list[Array] | None:
    if has_nan(x) or not op.attr("sorted", 1):
        return None
    axis, keys = op.attr("axis", -1), widened(x)
    if op.attr("largest", 1):
        keys = -keys if keys.dtype.kind == "f" else ~keys
    order = np.argsort(keys, axis, kind="stable").take(np.arange(k[0]), axis)
    return [np.take_along_axis(x, order, axis), order]


declare(Trait.HAS_AXIS, "TopK")
declare(Trait.STEPS, "Unique")
declare(Trait.ANY_WIDTH, "Compress", "NonZero", "TopK", "Unique")
