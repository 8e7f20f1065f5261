"""Where in a tensor the rows of a batch are, and moving them elsewhere.

Everything rests on one invariant. A tensor of the new model either is the same as in the original,
and is *shared* by all rows, or has a place: along one axis it is [outer, rows, inner], and each
row holds what the original's tensor holds when it is run on that row. Shapes here are always the
original's, unless they are called grown.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.analyses import Queries
from graphopt.ir import Shape, Value
from graphopt.prepare.editor import Editor
from graphopt.symbolic import Dim, exact_div, product


class Place(NamedTuple):
    axis: int
    outer: Dim = 1  # Other than 1 where the rows are merged behind something, as in [time * batch].

    def offset(self, shape: Shape) -> Dim:
        """The size of all that comes before the rows in memory. No reshaping changes it."""
        return product(shape[: self.axis]) * self.outer


def places_at(shape: Shape, offset: Dim, count: Dim) -> Iterator[Place]:
    """Where so many rows, with this offset, may be said to be. Only one row leaves a choice."""
    for axis, size in enumerate(shape):
        outer = exact_div(offset, product(shape[:axis]))
        if outer is not None and exact_div(size, outer * count) is not None:
            yield Place(axis, outer)


class Rows:
    """The places found so far. `ask` knows the original, which had `batch` rows."""

    def __init__(self, ask: Queries, edit: Editor, batch: int, count: Dim) -> None:
        self.ask = ask
        self.edit = edit
        self.batch = batch
        self.count = count
        self.places: dict[Value, Place] = {}
        # Among axes of size 1, a Reshape leaves open which one the author meant for the rows.
        self.guessed: set[Value] = set()

    def shape(self, value: Value) -> Shape:
        shape = self.ask.shape(value)
        if shape is None:
            raise self.edit.stuck(f"has '{value.name}', which is no tensor of known rank")
        return shape

    def inner(self, size: Dim, outer: Dim) -> Dim:
        inner = exact_div(size, outer * self.batch)
        if inner is None:
            raise self.edit.stuck("would split the rows")
        return inner

    def grown(self, shape: Shape, place: Place) -> Shape:
        size = self.inner(shape[place.axis], 1) * self.count
        return (*shape[: place.axis], size, *shape[place.axis + 1 :])

    def settle(self, value: Value, place: Place) -> None:
        shape = self.shape(value)
        self.inner(shape[place.axis], place.outer)
        self.places[value] = place

    def steady(self, value: Value) -> Place:
        """A place for its rows that doesn't depend on the other sizes."""
        place = self.places[value]
        return place if isinstance(place.outer, int) else Place(place.axis)

    def moved(self, value: Value, shape: Shape, place: Place) -> Value:
        """The value with another shape, of as many elements, and its rows at another place."""
        edit, source, start = self.edit, self.shape(value), self.places[value]
        here, there = start.offset(source), place.offset(shape)
        total, now = product(source), self.grown(source, start)
        if here != there and self.batch > 1:
            raise edit.stuck("would mix the rows")
        direct = exact_div(here, there) is not None or exact_div(there, here) is not None
        for offset in (there,) if direct else (1, there):
            if offset != here and total != 0:
                # The rows change places with all that lies between the two offsets.
                forward = exact_div(offset, here) is not None
                near, far = (here, offset) if forward else (offset, here)
                between, after = self.inner(far, near), self.inner(total, far)
                middle = (self.count, between) if forward else (between, self.count)
                value = edit.reshape(value, now, (near, *middle, after))
                value = edit.add("Transpose", value, perm=(0, 2, 1, 3))
                now, here = (near, *middle[::-1], after), offset
        return edit.reshape(value, now, self.grown(shape, place))

    def spread(self, value: Value, source: Shape, axis: int, have: Shape, want: Shape) -> Value:
        """Broadcast along an axis that is [outer, rows, inner], from one such triple to another."""
        edit, head, tail = self.edit, source[:axis], source[axis + 1 :]
        kept = [part for part in range(3) if want[part] != 1] or [1]
        have, want = (tuple(parts[part] for part in kept) for parts in (have, want))
        value = edit.reshape(value, source, (*head, *have, *tail))
        if have != want:
            factors = [1 if a == b else b for a, b in zip(have, want, strict=True)]
            repeats = edit.sizes((*(1,) * len(head), *factors, *(1,) * len(tail)))
            value = edit.add("Expand" if edit.has_operator("Expand") else "Tile", value, repeats)
        return edit.reshape(value, (*head, *want, *tail), (*head, product(want), *tail))

    def first_row(self, value: Value, shape: Shape, place: Place) -> tuple[Value, Shape]:
        """A shared tensor with one row in the place of the original's batch, and its shape."""
        if self.batch == 1:
            return value, shape
        edit, head, tail = self.edit, shape[: place.axis], shape[place.axis + 1 :]
        inner = self.inner(shape[place.axis], place.outer)
        value = edit.reshape(value, shape, (*head, place.outer, self.batch, inner, *tail))
        value = edit.add("Slice", value, starts=[0], ends=[1], axes=[place.axis + 1])
        result = (*head, place.outer * inner, *tail)
        return edit.reshape(value, (*head, place.outer, 1, inner, *tail), result), result
