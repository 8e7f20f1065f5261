"""The new target of a Reshape, from where the elements of each changed dim go."""

from __future__ import annotations

from graphopt.ir import Node, Shape, Value
from graphopt.prepare.lengths.changes import Change, Lengths
from graphopt.prepare.rows.places import places_at
from graphopt.symbolic import Dim, exact_div, product


def follow_reshape(lengths: Lengths, node: Node) -> None:
    edit, (x, target) = lengths.edit, node.inputs
    new, before = lengths.shapes(x)[1], lengths.before.shape(node.output)
    own = None if lengths.problem(node) else edit.shape(node.output)
    if before is None or (own is not None and not lengths.is_fixed(target)):
        _regrouped(lengths, node, before or (), ())  # The model computes the target itself.
        return
    result = _regrouped(lengths, node, before, lengths.before.dims(target) or ())
    if result is None:
        raise edit.stuck("splits a dim that changes, and doesn't say which part is to grow")
    # What follows couldn't be told from a dim that never changed.
    if any(lengths.parts.get(Change(size, size)) for size in before):
        raise edit.stuck("merges the new sizes into the old product; choose others")
    if own is not None and lengths.runs_unedited and lengths.differ(own, result):
        raise edit.stuck("has a -1 that would take up the change of another dim")
    if result != own:
        edit.take_over(node, [edit.reshape(x, new, result)])


def _regrouped(lengths: Lengths, node: Node, before: Shape, target: Shape) -> Shape | None:
    """The new shape of the result, which had the shape `before`."""
    result, offset = list(before), product(())
    merged: dict[int, list[tuple[Dim, Change]]] = {}
    for whole in map(Change, *lengths.shapes(node.inputs[0])):
        for part in _parts(lengths, node.inputs[0], whole):
            if part.old != part.new:
                places = list(places_at(before, offset, part.old))
                places = [p for p in places if before[p.axis] == 1] if places[1:] else places
                if len(places) == 1:
                    ((axis, outer),) = places
                    merged.setdefault(axis, []).append((outer, part))
                elif -1 in target and _is_part(before, target.index(-1), offset, part.old):
                    axis = target.index(-1)
                else:
                    return None
                result[axis] = result[axis] * part.new // part.old
            offset *= part.old
    for axis, found in merged.items():
        _remember(lengths, node.output, Change(before[axis], result[axis]), found)
    return tuple(result)


def _parts(lengths: Lengths, value: Value, whole: Change) -> tuple[Change, ...]:
    """Where axes of one size were merged from different dims, the Reshape upstream says which."""
    if whole not in lengths.parts or lengths.parts[whole]:
        return lengths.parts.get(whole) or (whole,)
    while (value, whole) not in lengths.parts_at:
        inputs = value.producer.inputs if value.producer else ()
        sources = {x for x in inputs if whole in lengths.changes(x).values()}
        if len(sources) != 1:
            return (whole,)
        (value,) = sources
    return lengths.parts_at[value, whole]


def _is_part(shape: Shape, axis: int, offset: Dim, size: Dim) -> bool:
    """Whether the axis is one of those into which a dim of this size, at this offset, is split."""
    start, end = product(shape[:axis]), product(shape[: axis + 1])
    return exact_div(start, offset) is not None and exact_div(offset * size, end) is not None


def _remember(
    lengths: Lengths, value: Value, whole: Change, found: list[tuple[Dim, Change]]
) -> None:
    """Note an axis as its changed parts, each after its offset, and the sizes between them."""
    parts, offset = [], product(())
    for outer, part in [*found, (whole.old, Change(1, 1))]:
        gap = outer // offset
        parts += [each for each in (Change(gap, gap), part) if each != (1, 1)]
        offset = outer * part.old
    lengths.parts_at[value, whole] = tuple(parts)
    if len(parts) > 1 and lengths.parts.setdefault(whole, tuple(parts)) != tuple(parts):
        lengths.parts[whole] = None
