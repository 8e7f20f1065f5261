"""Concat and Split: merging them, and undoing one with the other."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from graphopt.analyses import SENSITIVITIES, same_dims
from graphopt.analyses.emptiness import may_be_zero
from graphopt.ir import ABSENT, Node, Value
from graphopt.pipeline import RulePass, Unit, graph_pass
from graphopt.rewrite import Rewriter, editable_graphs
from graphopt.rewrite.matching.formulas import consumer
from graphopt.rewrite.matching.quantized import in_quantized_group, reads_dequantized
from graphopt.rewrite.matching.windows import Cut, sliced, window_of
from graphopt.symbolic import Dim, less_equal

rewrite = RulePass(
    "simplify-concats", "Merge Concats and Splits, and take parts from their source."
)

_MOST_PARTS = 64  # Each reader of a Concat looks at all of its parts.


@rewrite("Concat")
def drop_empty_parts(node: Node, edit: Rewriter) -> Value | None:
    """Concat(x, empty, y) -> Concat(x, y)"""
    axis = node.attributes["axis"]
    kept = [part for part in node.inputs if _length(part, axis, edit) != 0]
    if not kept or len(kept) == len(node.inputs) or in_quantized_group(node):
        return None
    joined = _joined(kept, axis, edit)
    # Where all parts are empty, ONNX Runtime goes by the first one's dims, and checks no others.
    is_matrix = edit.rank(node.output) != 1
    if is_matrix and kept[0] is not node.inputs[0] and not edit.same_shape(joined, node.output):
        return edit.decline("the empty part may decide the shape, unless --assume nonempty")
    return joined


@rewrite("Concat")
def merge_concats(node: Node, edit: Rewriter) -> Value | None:
    """Concat(Concat(x, y), z) -> Concat(x, y, z)"""
    if _is_nested(node, edit):
        return None  # The outermost takes in all at once, which keeps a long chain linear.
    parts, stack = [], node.inputs[::-1]
    while stack:
        inner = (part := stack.pop()).produced_by("Concat")
        if inner is not None and _is_nested(inner, edit):
            stack += inner.inputs[::-1]
        else:
            parts.append(part)
    return None if parts == node.inputs else edit.copy(node, parts).output


def _is_nested(node: Node, edit: Rewriter) -> bool:
    user = consumer(node.output, "Concat")
    return user is not None and _axis(node, edit) == _axis(user, edit)


@rewrite("Concat")
def undo_split(node: Node, edit: Rewriter) -> Value | None:
    """Concat(all parts of Split(x), y) -> Concat(x, y)"""
    parts, index = [], 0
    while index < len(node.inputs):
        part = node.inputs[index]
        split = part.produced_by("Split") if part.index == 0 else None
        whole = (
            split is not None and node.inputs[index : index + len(split.outputs)] == split.outputs
        )
        if split is not None and whole and _axis(split, edit) == _axis(node, edit):
            parts.append(split.inputs[0])
            index += len(split.outputs)
        else:
            parts.append(part)
            index += 1
    return None if parts == node.inputs else _joined(parts, node.attributes["axis"], edit)


@rewrite("Split")
def undo_concat(node: Node, edit: Rewriter) -> list[Value | None] | None:
    """Split(Concat(x, y)) -> x, y"""
    concat = node.inputs[0].produced_by("Concat")
    if concat is None or ABSENT in node.outputs or _axis(concat, edit) != _axis(node, edit):
        return None
    ours = _offsets(node.outputs, _axis(node, edit), edit)
    theirs = _offsets(concat.inputs, _axis(node, edit), edit)
    if ours is None or theirs is None:
        return None
    spans = zip(pairwise(theirs), concat.inputs, strict=True)
    parts = {span: part for span, part in spans if not _may_misfit(part, concat, edit)}
    found = [parts.get(span) for span in pairwise(ours)]
    return found if any(p and v.uses for p, v in zip(found, node.outputs, strict=True)) else None


@rewrite("Slice", "Gather")
def take_from_part(node: Node, edit: Rewriter) -> Value | None:
    """Concat(x, y)[i:j] -> y, or y[k:l], where the range lies in that part"""
    concat = node.inputs[0].produced_by("Concat")
    if concat is None or len(concat.inputs) > _MOST_PARTS:
        return None
    axis = _axis(concat, edit)
    is_element = node.key == "Gather" and edit.rank(node.inputs[1]) == 0
    offsets = _offsets(concat.inputs, axis, edit)
    if offsets is None:
        return None
    window = _element_window(node, edit) if is_element else window_of(node, edit)
    if window is None:
        return None
    taken, start, end = window
    if taken != axis:
        return None
    if not is_element and start in offsets and end in offsets:
        parts = concat.inputs[offsets.index(start) : offsets.index(end)]
        if all(_may_misfit(part, concat, edit) for part in parts):
            return None
        if len(parts) == 1 or concat.output.sole_user is node:
            return _joined(parts, axis, edit)
    for part, (low, high) in zip(concat.inputs, pairwise(offsets), strict=True):
        first, last = start - low, end - low
        if (
            isinstance(first, int)
            and isinstance(last, int)
            and first >= 0
            and less_equal(end, high)
        ):
            if is_element:
                return edit.add("Gather", part, np.array(first, np.int64), axis=axis)
            return sliced(part, {axis: Cut(first, last)}, edit)
    return None


def _element_window(gather: Node, edit: Rewriter) -> tuple[int, Dim, Dim] | None:
    axis, index = _axis(gather, edit), edit.scalar(gather.inputs[1])
    length = _length(gather.inputs[0], axis, edit)
    if index is None or length is None:
        return None
    start = index + length if index < 0 else index
    return axis, start, start + 1


@rewrite("Split")
def merge_splits(node: Node, edit: Rewriter) -> None:
    """Split(a part of Split(x)) -> Split(x)"""
    if not any(consumer(value, "Split") for value in node.outputs):
        return
    axis, parts = _axis(node, edit), []
    for value in node.outputs:
        user = consumer(value, "Split")
        is_nested = user and user.inputs[0] is value and _axis(user, edit) == axis
        parts += user.outputs if user and is_nested else [value]
    lengths = [None if part is ABSENT else _length(part, axis, edit) for part in parts]
    if len(parts) > len(node.outputs) and all(isinstance(length, int) for length in lengths):
        merged = edit.add_node("Split", node.inputs[:1], len(parts), axis=axis, split=lengths)
        for old, new in zip(parts, merged.outputs, strict=True):
            edit.replace(old, new)


@graph_pass("split-instead-of-slices", needs=("shapes",), preserves=SENSITIVITIES)
def split_instead_of_slices(unit: Unit) -> None:
    """Replace Slices or Gathers that share out an axis among them by one Split."""
    edit = unit.edit
    for graph in editable_graphs(unit):
        siblings: defaultdict[tuple[Value, int], dict[Dim, tuple[int, Node]]] = defaultdict(dict)
        for node in graph:
            if node.key not in ("Slice", "Gather") or len(node.inputs[0].uses) < 2:
                continue
            window = None if node.protected or reads_dequantized(node) else window_of(node, edit)
            if window is not None and node.output.uses:
                axis, start, end = window
                if isinstance(start, int) and isinstance(end, int) and start < end:
                    siblings[node.inputs[0], axis].setdefault(start, (end, node))
        for (_, axis), by_start in siblings.items():
            tiles, lengths, reached = [], [], 0
            while reached in by_start:
                end, node = by_start[reached]
                tiles.append(node)
                lengths.append(end - reached)
                reached = end
            if len(tiles) > 1 and reached == _length(tiles[0].inputs[0], axis, edit):
                first = min(tiles, key=lambda tile: tile.position)
                edit.attempt("split-siblings", first, partial(_split, tiles, axis, lengths))


def _split(tiles: list[Node], axis: int, lengths: list[int], first: Node, edit: Rewriter) -> None:
    split = edit.add_node("Split", first.inputs[:1], len(tiles), axis=axis, split=lengths)
    for tile, part in zip(tiles, split.outputs, strict=True):
        edit.replace(tile.output, part)


def _axis(node: Node, edit: Rewriter) -> int:
    """Counted from the front where the rank is known."""
    axis: int = node.attributes.get("axis", 0)
    return axis + (edit.rank(node.inputs[0]) or 0) if axis < 0 else axis


def _length(value: Value, axis: int, edit: Rewriter) -> Dim | None:
    shape = edit.shape(value)
    return shape[axis] if shape and -len(shape) <= axis < len(shape) else None


def _may_misfit(part: Value, concat: Node, edit: Rewriter) -> bool:
    """ONNX Runtime doesn't check the other dims of a part that takes up no room."""
    axis, own, whole = _axis(concat, edit), edit.shape(part) or (), edit.shape(concat.output) or ()
    others = (shape[:axis] + shape[axis + 1 :] for shape in (own, whole))
    return may_be_zero(edit, own[axis]) and not same_dims(*others)


def _offsets(parts: list[Value], axis: int, edit: Rewriter) -> list[Dim] | None:
    lengths = [length for part in parts if (length := _length(part, axis, edit)) is not None]
    return [0, *accumulate(lengths)] if len(lengths) == len(parts) else None


def _joined(parts: list[Value], axis: int, edit: Rewriter) -> Value:
    return parts[0] if len(parts) == 1 else edit.add("Concat", *parts, axis=axis)
