"""Constant targets for Reshape, and shorter runs of reshaping operators and Transposes."""

from __future__ import annotations

from graphopt.ir import Node, Value
from graphopt.ops import Reshaping, is_a
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter, same_dims
from graphopt.rewrite.building.reshapes import (
    ALLOWZERO_OPSET,
    constant_target,
    inverse,
    keeps_order,
    merged_axes,
    nonzero_dims,
    permutation,
    reshaped,
    transposed,
    view_between,
)
from graphopt.symbolic import bounds, equal

rewrite = RulePass("simplify-reshapes", "Make targets constant, and merge reshapes and transposes.")
late = RulePass(
    "merge-computed-reshapes",
    "Merge reshapes whose target shape is computed at run time.",
)


@rewrite(Reshaping, "Transpose")
def merge_reshapes(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(Unsqueeze(x)), and any other two that keep the elements' order -> one, or x"""
    inner = node.inputs[0].producer
    if inner is None or not keeps_order(inner, edit) or not keeps_order(node, edit):
        return None
    if (result := edit.shape(node.output)) is None:
        return None
    nonzero = nonzero_dims(node, edit) + nonzero_dims(inner, edit)
    # Two that can't be merged may still be undone by a third.
    sources = [inner.inputs[0]]
    if (first := sources[0].producer) is not None and keeps_order(first, edit):
        sources.insert(0, first.inputs[0])
    return next(filter(None, (reshaped(x, result, edit, nonzero) for x in sources)), None)


@rewrite("Reshape")
def make_target_constant(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(x, Concat(batch, sequence, 12, 64)) -> Reshape(x, [0, 0, 12, 64])"""
    if node.inputs[1].producer is None:
        return None
    x, computed = node.inputs
    result = edit.shape(node.output)
    if result is None or edit.fact(computed).constant is not None:
        return None
    target = constant_target(edit.shape(x), result, nonzero_dims(node, edit))
    return None if target is None else edit.copy(node, [x, target], allowzero=None).output


@late("Reshape")
def skip_reshaped_input(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(Unsqueeze(x), computed) -> Reshape(x, computed), where no 0 can copy a dim"""
    inner = node.inputs[0].producer
    if inner is None or node.inputs[0].sole_user is not node or not keeps_order(inner, edit):
        return None
    target, result = edit.dims(node.inputs[1]), edit.shape(node.output)
    if target is None or result is None:
        return None
    inputs, nonzero = [inner.inputs[0], node.inputs[1]], nonzero_dims(node, edit)
    sizes = [(entry, dim) for entry, dim in zip(target, result, strict=True) if entry != -1]
    if not all(equal(entry, dim) for entry, dim in sizes):
        return None
    if all(bounds(dim)[0] > 0 or dim in nonzero for _, dim in sizes):
        return edit.copy(node, inputs).output
    if -1 in target or edit.opset < ALLOWZERO_OPSET:
        return None
    return edit.copy(node, inputs, allowzero=1).output


@rewrite("Transpose")
def merge_transposes(node: Node, edit: Rewriter) -> Value | None:
    """Transpose(Transpose(x)) -> Transpose(x), or x"""
    inner = node.inputs[0].produced_by("Transpose")
    if inner is None or permutation(inner, edit) is None:
        return None
    perm = permutation(node, edit)
    return None if perm is None else transposed(node.inputs[0], perm, edit)


@rewrite(Reshaping)
def transpose_without_reshapes(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(Transpose(Reshape(x))) -> Transpose(x), where dims are only merged and split again"""
    middle = node.inputs[0].produced_by("Transpose")
    first = middle and middle.inputs[0].producer
    if middle is None or first is None or first.protected or not is_a(first, Reshaping):
        return None
    x, perm = first.inputs[0], permutation(middle, edit)
    source, merged, result = (edit.shape(v) for v in (x, first.output, node.output))
    if source is None or merged is None or result is None or perm is None:
        return None
    if middle.output.sole_user is not node:
        return None
    if groups := merged_axes(source, merged):
        order = [axis for group in perm for axis in groups[group]]
        shape = tuple(source[axis] for axis in order)
        if same_dims(shape, result):
            return transposed(x, order, edit)
        if view := view_between(shape, result):
            return view.of(transposed(x, order, edit), edit)
    if groups := merged_axes(result, tuple(merged[axis] for axis in perm)):
        back = tuple(axis for group in inverse(perm) for axis in groups[group])
        split = reshaped(x, tuple(result[axis] for axis in back), edit, nonzero_dims(node, edit))
        return None if split is None else transposed(split, inverse(back), edit)
    return None


@rewrite("Transpose")
def merge_transposes_across_reshape(node: Node, edit: Rewriter) -> Value | None:
    """Transpose(Reshape(Transpose(x))) -> Transpose(Reshape(x)), where it only splits dims"""
    middle = node.inputs[0].producer
    if middle is None or middle.protected or not is_a(middle, Reshaping):
        return None
    first = middle.inputs[0].produced_by("Transpose")
    if first is None or middle.output.sole_user is not node:
        return None
    coarse, fine = edit.shape(first.output), edit.shape(middle.output)
    before, after = permutation(first, edit), permutation(node, edit)
    if coarse is None or fine is None or before is None or after is None:
        return None
    if not (groups := merged_axes(fine, coarse)):
        return None
    back = tuple(axis for group in inverse(before) for axis in groups[group])
    split = reshaped(first.inputs[0], tuple(fine[axis] for axis in back), edit)
    return None if split is None else transposed(split, [back.index(a) for a in after], edit)
