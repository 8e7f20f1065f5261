"""Giving a tensor another shape or order of axes with one node, exactly at every size."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from graphopt.analyses import Queries, same_dims
from graphopt.ir import Node, Shape, Value
from graphopt.ops import Reshaping, narrow
from graphopt.rewrite.rewriter import Rewriter
from graphopt.symbolic import Dim, bounds, equal, product

Permutation: TypeAlias = tuple[int, ...]

ALLOWZERO_OPSET = 14


class View(NamedTuple):
    """A reshaping operator with constant settings."""

    op_type: str
    settings: dict[str, int | list[int]]

    def of(self, x: Value, edit: Rewriter) -> Value:
        return edit.add(self.op_type, x, **self.settings)


def constant_target(
    source: Shape | None, result: Shape, nonzero: Collection[Dim] = ()
) -> list[int] | None:
    """A Reshape target, with 0 and -1, that gives `result` whatever the sizes."""
    target = []
    for axis, dim in enumerate(result):
        if isinstance(dim, int) and dim > 0:
            target.append(dim)
        else:
            copied = source is not None and axis < len(source) and equal(source[axis], dim)
            target.append(0 if copied else -1)
    if -1 not in target:
        return target
    # Nothing can be divided by a size of 0, so next to one -1 has no meaning.
    copies = (dim for dim, entry in zip(result, target, strict=True) if entry == 0)
    solvable = all(bounds(dim)[0] > 0 or dim in nonzero for dim in copies)
    return target if solvable and target.count(-1) == 1 else None


def nonzero_dims(node: Node, edit: Rewriter) -> list[Dim]:
    """The dims of a Reshape's result that can't be 0 if it runs: those next to a -1."""
    if node.key != "Reshape" or node.attributes.get("allowzero"):
        return []
    target, result = edit.dims(node.inputs[1]), edit.shape(node.output)
    if target is None or result is None or -1 not in target:
        return []
    return [dim for dim, entry in zip(result, target, strict=True) if entry != -1]


def view_between(source: Shape | None, result: Shape, nonzero: Collection[Dim] = ()) -> View | None:
    """The one node that turns the first shape into the second, if constants can describe it."""
    target = constant_target(source, result, nonzero)
    if source is not None:
        # More runtimes take a Reshape than an Unsqueeze of several axes.
        if (axes := added_ones(source, result)) and (len(axes) == 1 or target is None):
            return View("Unsqueeze", {"axes": axes})
        if axes := added_ones(result, source):
            return View("Squeeze", {"axes": axes})
    return None if target is None else View("Reshape", {"shape": target})


def reshaped(
    x: Value, result: Shape, edit: Rewriter, nonzero: Collection[Dim] = ()
) -> Value | None:
    source = edit.shape(x)
    if same_dims(source, result):
        return x
    view = view_between(source, result, nonzero)
    return None if view is None else view.of(x, edit)


def added_ones(shorter: Shape, longer: Shape) -> list[int] | None:
    """The axes of size 1 that the longer shape has besides, if the two are otherwise equal."""
    axes: list[int] = []
    for axis, dim in enumerate(longer):
        matched = axis - len(axes)
        if matched < len(shorter) and equal(shorter[matched], dim):
            continue
        if dim != 1:
            return None
        axes.append(axis)
    return axes if len(longer) - len(axes) == len(shorter) else None


def merged_axes(fine: Shape, coarse: Shape) -> list[range] | None:
    """For each coarse dim, the run of fine axes whose product it is."""
    groups: list[range] = []
    end = 0
    for dim in coarse:
        start = end
        end += dim == 1 and fine[end : end + 1] == (1,)
        while not equal(product(fine[start:end]), dim):
            end += 1
            if end > len(fine):
                return None
        groups.append(range(start, end))
    if not groups or any(dim != 1 for dim in fine[end:]):
        return None
    return [*groups[:-1], range(groups[-1].start, len(fine))]


def keeps_order(node: Node, edit: Rewriter) -> bool:
    """Whether the node only reshapes, as does a Transpose that moves nothing but axes of size 1."""
    if node.key != "Transpose" or node.protected:
        return narrow(node, Reshaping) is not None
    shape, perm = edit.shape(node.inputs[0]), permutation(node, edit)
    if shape is None or perm is None:
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def permutation(node: Node, edit: Queries) -> Permutation | None:
    """A Transpose's `perm`, which by default reverses the axes."""
    if perm := node.attributes.get("perm"):
        return tuple(perm) if min(perm) >= 0 else None
    rank = edit.rank(node.inputs[0])
    return None if rank is None else tuple(reversed(range(rank)))


def inverse(perm: Permutation) -> Permutation:
    return tuple(map(perm.index, range(len(perm))))


def transposed(x: Value, perm: Sequence[int], edit: Rewriter) -> Value:
    """Transpose(x), merged with a Transpose that makes x."""
    inner = x.produced_by("Transpose")
    if inner is not None and (first := permutation(inner, edit)) is not None:
        x, perm = inner.inputs[0], [first[axis] for axis in perm]
    return x if list(perm) == sorted(perm) else edit.add("Transpose", x, perm=list(perm))
