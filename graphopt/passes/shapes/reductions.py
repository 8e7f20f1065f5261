"""Reductions that take in the reshapes, transposes and other reductions around them."""

from __future__ import annotations

from graphopt.analyses.axes import axes_of
from graphopt.analyses.emptiness import may_be_zero
from graphopt.ir import Node, Value
from graphopt.ops import Reduction, Reshaping, Trait, has_trait
from graphopt.ops.core.signatures import attribute_of
from graphopt.passes.shapes.reshapes import rewrite
from graphopt.rewrite import Assumption, Inexact, Rewriter, same_dims
from graphopt.rewrite.building.reshapes import permutation
from graphopt.rewrite.matching.formulas import private


@rewrite(Reshaping)
def absorb_into_reduction(node: Node, edit: Rewriter) -> Value | None:
    """Unsqueeze(Reduce(x, keepdims=0)) -> Reduce(x, keepdims=1), and the reverse with Squeeze"""
    inner = node.inputs[0].producer
    if inner is None or inner.protected or inner.output.sole_user is not node:
        return None
    if inner.domain or (kept := attribute_of(inner, "keepdims")) is None:
        return None
    shape = edit.shape(inner.inputs[0]) or ()
    if (axes := axes_of(inner, len(shape), edit)) is None:
        return None
    with_ones = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
    without = tuple(dim for axis, dim in enumerate(shape) if axis not in axes)
    if not same_dims(without if kept else with_ones, edit.shape(node.output)):
        return None
    return edit.copy(inner, inner.inputs, keepdims=int(not kept)).output


@rewrite(Reduction)
def reduce_without_transpose(node: Node, edit: Rewriter) -> Value | None:
    """Reduce(Transpose(x), keepdims=0) -> Reduce(x), where the axes that remain are in order"""
    inner = node.inputs[0].produced_by("Transpose")
    if inner is None or Reduction(node).keeps_dims:
        return None
    perm = permutation(inner, edit)
    axes = None if perm is None else axes_of(node, len(perm), edit)
    if perm is None or axes is None:
        return None
    remaining = [axis for place, axis in enumerate(perm) if place not in axes]
    if remaining != sorted(remaining):
        return None
    if has_trait(node, Trait.APPROXIMATE):
        edit.changes(Inexact.ROUNDING)
    reduced = sorted(perm[axis] for axis in axes)
    return edit.add(node.op_type, inner.inputs[0], axes=reduced, keepdims=0)


@rewrite(Reduction)
def merge_reductions(node: Node, edit: Rewriter) -> Value | None:
    """ReduceMean(ReduceMean(x, 3), 2) -> ReduceMean(x, [2, 3]); also Sum, Max and Min"""
    inner = private(node.inputs[0], node.key)
    if inner is None or not has_trait(node, Trait.ASSOCIATIVE):
        return None
    if node.key == "ReduceProd":
        return None  # In another order, ordinary factors can overflow on the way.
    x, keeps = inner.inputs[0], Reduction(node).keeps_dims
    shape = edit.shape(x) or ()
    first, second = axes_of(inner, len(shape), edit), axes_of(node, edit.rank(inner.output), edit)
    if first is None or second is None or keeps != Reduction(inner).keeps_dims:
        return None
    left = [axis for axis in range(len(shape)) if keeps or axis not in first]
    axes = sorted({*first, *(left[axis] for axis in second)})
    if any(may_be_zero(edit, shape[axis]) for axis in axes) and node.key != "ReduceSum":
        return None
    if not edit.dtype(x).is_float:
        if node.key not in ("ReduceMax", "ReduceMin"):
            return None  # A mean is truncated, and ONNX Runtime saturates sums.
    elif has_trait(node, Trait.APPROXIMATE):
        edit.changes(Inexact.ROUNDING)
    else:  # Whether ONNX Runtime's extremum passes a NaN on depends on where it stands.
        edit.assumes(Assumption.FINITE)
        edit.changes(Inexact.ZERO_SIGN)
    return edit.add(node.key, x, axes=axes, keepdims=int(keeps))
