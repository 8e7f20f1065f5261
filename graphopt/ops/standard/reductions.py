"""Operators that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphopt.ir import Array, Node, Shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.families import Reduction
from graphopt.ops.core.rules import Dims, Ints, plain
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import declare, kernel, shape_rule, symbolic_kernel
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.elementwise import exact_integers, has_nan, is_integer, widened
from graphopt.ops.standard.size_arithmetic import fold

_Axes = tuple[int, ...]


def _log_sum_exp(x: Array, axes: _Axes) -> Any:
    peak = x.max(axes, keepdims=True)
    return np.log(np.exp(x - peak).sum(axes)) + peak.squeeze(axes)


_SUMS: dict[str, Callable[[Array, _Axes], Any]] = {
    "ReduceL1": lambda x, axes: np.abs(x).sum(axes),
    "ReduceL2": lambda x, axes: np.sqrt((x * x).sum(axes)),
    "ReduceLogSum": lambda x, axes: np.log(x.sum(axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda x, axes: (x * x).sum(axes),
}
_EXTREMA = ("ReduceMax", "ReduceMin")
_ON_ELEMENTS = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}


def reduced_axes(node: Node, rank: int, axes: Sequence[int] | None) -> _Axes:
    """The axes that a valid Reduce combines, in order, given its `axes` input or attribute."""
    if axes:
        return tuple(sorted({axis % rank for axis in axes}))
    return () if node.attributes.get("noop_with_empty_axes") else tuple(range(rank))


def _reduced(op: Site, x: Shape, axes: _Axes) -> Shape:
    if op.attr("keepdims", 1):
        return tuple([1 if axis in axes else dim for axis, dim in enumerate(x)])
    return tuple([dim for axis, dim in enumerate(x) if axis not in axes])


@shape_rule(*_SUMS, *_EXTREMA, family=Reduction)
def reduce_(op: Site, x: Fact, axes: Dims | None) -> Shape | None:
    keeps = op.attr("keepdims", 1)
    if x.shape is None:
        return None if axes or keeps or op.attr("noop_with_empty_axes") else ()
    rank, given = len(x.shape), plain(axes or ())
    if given is not None:
        return _reduced(op, x.shape, reduced_axes(op.node, rank, [op.axis(a, rank) for a in given]))
    assert axes is not None
    if keeps:
        return tuple(1 if d == 1 else op.unknown(i, (*axes, d)) for i, d in enumerate(x.shape))
    # Where several axes are given, some may be the same.
    because = (*axes, *x.shape)
    return tuple(op.unknown(i, because) for i in range(rank - 1)) if len(axes) == 1 else None


def _in_double(x: Array, combine: Callable[[Array], Any]) -> Array | None:
    """Sums and products, where neither their order nor their precision matters much."""
    wide = x.astype(np.float64)
    result = np.asarray(combine(wide))
    if is_integer(x):
        if exact_integers(np.ceil(np.asarray(combine(np.abs(wide)))), x) is None:
            return None
        return exact_integers(result, x)
    # An overflow on the way depends on the order.
    return result if np.isfinite(result.astype(x.dtype)).all() else None


@kernel(*_SUMS, *_EXTREMA)
def reduce_value(op: Site, x: Array, axes: Ints | None) -> Array | None:
    name, over = op.node.op_type, reduced_axes(op.node, x.ndim, axes)
    if x.ndim and not over and name not in (*_ON_ELEMENTS, "ReduceMean"):
        return None  # Runtimes differ on whether the rest of the formula still applies.
    if not x.size and name not in ("ReduceSum", "ReduceProd"):
        return None
    if name in _EXTREMA:
        result = None if has_nan(x) else (x.max if name == "ReduceMax" else x.min)(over)
    else:
        result = _in_double(x, lambda wide: _SUMS[name](wide, over))
    return None if result is None else np.reshape(result, plain(_reduced(op, x.shape, over)) or ())


@symbolic_kernel(*_ON_ELEMENTS)
def reduce_elements(op: Site, x: Array, axes: Ints | None) -> Array | None:
    over, dtype = reduced_axes(op.node, x.ndim, axes), op.results[0].dtype
    if not x.size:
        return None
    rows = np.moveaxis(x, over, range(-len(over), 0)).reshape(op.results[0].size or 1, -1)
    results = [fold(_ON_ELEMENTS[op.node.op_type], dtype, row) for row in rows.tolist()]
    return np.array(results, object).reshape(plain(_reduced(op, x.shape, over)) or ())


@shape_rule("ArgMax", "ArgMin")
def arg_extremum(op: Site, x: Shape) -> Shape:
    return _reduced(op, x, (op.axis(op.attr("axis", 0), len(x)),))


@kernel("ArgMax", "ArgMin")
def arg_extremum_value(op: Site, x: Array) -> Array | None:
    if not x.size or has_nan(x):
        return None
    axis, keeps = op.attr("axis", 0), bool(op.attr("keepdims", 1))
    find: Any = np.argmax if op.node.op_type == "ArgMax" else np.argmin
    if op.attr("select_last_index"):
        return np.asarray(x.shape[axis] - 1 - find(np.flip(widened(x), axis), axis, keepdims=keeps))
    return np.asarray(find(widened(x), axis, keepdims=keeps))


@shape_rule("CumProd", "CumSum")
def cumulative(op: Site, x: Shape, axis: Fact) -> Shape:
    op.rank(x, "the input", 1)
    if axis.constant is not None:
        op.require(axis.size == 1, "the axis has {} elements, but needs 1", axis.constant.size)
        op.axis(axis.constant.numpy().item(), len(x))
    return x


@shape_rule("LogCumSumExp")
def log_cum_sum_exp(op: Site, x: Shape) -> Shape:
    op.axis(op.attr("axis", 0), len(x))
    return x


@kernel("LogCumSumExp")
def log_cum_sum_exp_value(op: Site, x: Array) -> Array | None:
    return _in_double(x, lambda wide: np.logaddexp.accumulate(wide, op.attr("axis", 0)))


@kernel("CumProd", "CumSum")
def cumulative_value(op: Site, x: Array, axis: Ints) -> Array:
    combine = np.add if op.node.op_type == "CumSum" else np.multiply
    return _scan(op, widened(x), axis[0], combine)


@symbolic_kernel("CumProd", "CumSum")
def cumulative_elements(op: Site, x: Array, axis: Ints) -> Array | None:
    name, dtype = "Add" if op.node.op_type == "CumSum" else "Mul", op.results[0].dtype
    if not dtype.is_integer:
        return None
    return _scan(op, x, axis[0], np.frompyfunc(lambda a, b: fold(name, dtype, [a, b]), 2, 1))


def _scan(op: Site, x: Array, axis: int, combine: Any) -> Array:
    order = slice(None, None, -1 if op.attr("reverse") else 1)
    steps = np.moveaxis(x, axis, 0)[order]
    totals: Array = combine.accumulate(steps, 0, dtype=x.dtype)
    if op.attr("exclusive"):
        neutral = np.full_like(totals[:1], 0 if op.node.op_type == "CumSum" else 1)
        totals = np.concatenate([neutral, totals[:-1]])
    return np.moveaxis(totals[order], 0, axis)


declare(Trait.APPROXIMATE, *_SUMS, "CumProd", "CumSum")
declare(Trait.ASSOCIATIVE, *_EXTREMA, "ReduceMean", "ReduceProd", "ReduceSum")
declare(Trait.HAS_AXIS, "ArgMax", "ArgMin")
declare(Trait.SELECTS, "ReduceMax", "ReduceMin")
declare(Trait.COMPARES, "ArgMax", "ArgMin")
declare(Trait.WRAPS, "CumSum")
declare(Trait.TOLERANT, "ReduceMax", "ReduceMin")
declare(Trait.NONNEGATIVE, "ReduceL1", "ReduceL2", "ReduceSumSquare")
declare(Trait.SUMS, "CumSum", "ReduceMean", "ReduceSum")
