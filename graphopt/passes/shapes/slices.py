"""Shorter runs of Slice, Gather and Pad."""

from __future__ import annotations

from graphopt.ir import Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter
from graphopt.rewrite.matching.pads import border_of
from graphopt.rewrite.matching.windows import ENDLESS, Cut, cut_of, cuts_of, sliced
from graphopt.symbolic import INT64_MAX, Dim, less_equal

rewrite = RulePass("simplify-slices", "Make bounds constant, and merge Slices, Gathers and Pads.")


@rewrite("Slice")
def make_bounds_constant(node: Node, edit: Rewriter) -> Value | None:
    """x[: n - 1], x[2:n] -> x[:-1], x[2:], where n is the axis's size"""
    if all(value.producer is None for value in node.inputs[1:3]):
        return None
    cuts, shape = cuts_of(node, edit), edit.shape(node.inputs[0]) or ()
    if cuts is None or any(cut.step < 0 for cut in cuts.values()):
        return None
    inputs: list[Value | list[int]] = list(node.inputs)
    for index in (1, 2):
        found = [_constant_bound(cut[index - 1], shape[axis]) for axis, cut in cuts.items()]
        numbers = [number for number in found if number is not None]
        fact = edit.fact(node.inputs[index])
        if fact.constant is None and fact.dtype.bits == 64 and len(numbers) == len(found):
            inputs[index] = numbers
    return None if inputs == node.inputs else edit.copy(node, inputs).output


def _constant_bound(bound: Dim, dim: Dim) -> int | None:
    if isinstance(bound, int):
        return bound
    if less_equal(dim, bound):
        return INT64_MAX
    back = bound - dim
    # A negative bound counts from the end once more. With n - 1 that happens only on an empty axis.
    return back if isinstance(back, int) and (back == -1 or less_equal(0, bound)) else None


@rewrite("Slice")
def merge_slices(node: Node, edit: Rewriter) -> Value | None:
    """x[a:b][c:d] -> x[e:f], and x[a:b][:, c:d] -> x[a:b, c:d]"""
    inner = node.inputs[0].produced_by("Slice")
    if inner is None or inner.output.sole_user is not node:
        return None
    x = inner.inputs[0]
    first, second, shape = cuts_of(inner, edit), cuts_of(node, edit), edit.shape(x) or ()
    if not first or not second:
        return None
    if not all(cut.is_constant for cut in (*first.values(), *second.values())):
        return None if first.keys() & second.keys() else _join_bounds(inner, node, edit)
    merged = first | second
    for axis in first.keys() & second.keys():
        if (cut := _compose(first[axis], second[axis], shape[axis])) is None:
            return None
        merged[axis] = cut
    return sliced(x, merged, edit)


def _join_bounds(inner: Node, outer: Node, edit: Rewriter) -> Value | None:
    """Slices of different axes as one, if the Concat that this takes for the bounds is only one."""
    cuts = (cuts_of(inner, edit) or {}) | (cuts_of(outer, edit) or {})
    if any(edit.dtype(node.inputs[1]).bits != 64 for node in (inner, outer)):
        return None
    starts, ends, steps = zip(*cuts.values(), strict=True)
    bounds: list[Value | tuple[int, ...]] = [starts, ends]
    computed = [i for i in (0, 1) if not all(isinstance(b, int) for b in (starts, ends)[i])]
    if len(computed) != 1:
        return None
    (index,) = computed
    bounds[index] = edit.add("Concat", inner.inputs[index + 1], outer.inputs[index + 1], axis=0)
    return edit.add("Slice", inner.inputs[0], *bounds, list(cuts), steps)


def _compose(first: Cut, second: Cut, dim: Dim) -> Cut | None:
    if (outer := first.indices(dim)) is not None:
        inner = second.indices(len(outer))
        if inner is None:
            return None
        start, step = outer.start + inner.start * outer.step, outer.step * inner.step
        return cut_of(range(start, start + len(inner) * step, step))
    (a, b, stride), (c, d, step) = first, second
    assert isinstance(a, int) and isinstance(b, int) and isinstance(c, int) and isinstance(d, int)
    if min(a, c) < 0 or min(stride, step) < 1:
        return None
    if d >= ENDLESS:
        end = b
    elif min(b, d) >= 0:
        end = min(b, a + d * stride)
    elif d < 0 and stride == 1 and (b < 0 or b >= ENDLESS):
        end = d + min(b, 0)
    else:
        return None
    return Cut(a + c * stride, end, stride * step)


@rewrite("Gather")
def merge_gathers(node: Node, edit: Rewriter) -> Value | None:
    """x[i][j] -> x[i[j]], for constant indices"""
    inner = node.inputs[0].produced_by("Gather")
    if inner is None or inner.output.sole_user is not node:
        return None
    first, second = edit.array(inner.inputs[1]), edit.array(node.inputs[1])
    rank = edit.rank(inner.inputs[0])
    if first is None or second is None or first.ndim != 1 or not rank:
        return None
    if inner.attributes.get("axis", 0) % rank != node.attributes.get("axis", 0) % rank:
        return None
    if not ((-len(first) <= second) & (second < len(first))).all():
        return None
    return edit.copy(
        inner, [inner.inputs[0], first.take(second.ravel()).reshape(second.shape)]
    ).output


@rewrite("Unsqueeze")
def keep_gathered_axis(node: Node, edit: Rewriter) -> Value | None:
    """Unsqueeze(x[i]) -> x[[i]], for a constant index"""
    inner = node.inputs[0].produced_by("Gather")
    if inner is None or inner.output.sole_user is not node:
        return None
    index, rank = edit.array(inner.inputs[1]), edit.rank(inner.inputs[0])
    axes = edit.setting(node, "axes")
    if index is None or index.ndim or not rank or axes is None or len(axes) != 1:
        return None
    if axes[0] % rank != inner.attributes.get("axis", 0) % rank:
        return None
    return edit.copy(inner, [inner.inputs[0], index.reshape(1)]).output


@rewrite("Pad")
def merge_pads(node: Node, edit: Rewriter) -> Value | None:
    """Pad(Pad(x, a), b) -> Pad(x, a + b), where both add the same constant"""
    inner = node.inputs[0].produced_by("Pad")
    if inner is None or inner.output.sole_user is not node:
        return None
    first, second = border_of(inner, edit), border_of(node, edit)
    if first is None or second is None or not first.is_filled_like(second):
        return None
    pads = [a + b for a, b in zip(first.pads, second.pads, strict=True)]
    if len(node.inputs) == 1:
        return edit.copy(node, inner.inputs, pads=pads).output
    return edit.copy(node, [inner.inputs[0], pads, *node.inputs[2:3]]).output
