"""Tensors as rearranged parts of other tensors.

Transpose, Reshape, Slice, Expand and the collectives that only move data change a view and keep
its root. So the ranks and the original needn't move their data in the same way: two views that
are equal hold the same elements.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from graphopt.ir import DType, Shape, Tensor
from graphopt.placement.selections import NOWHERE, Selection, Step, length_of, merged
from graphopt.symbolic import Dim, evaluate, exact_div, less_equal, symbols_of

Axis: TypeAlias = tuple[Step, ...]
_Moved: TypeAlias = tuple[Axis, tuple[tuple[int, Dim], ...]]  # With what each offset gains.


class Root:
    """A tensor that is no view: an input or a result of the original, or any file's constant."""

    __slots__ = ("dtype", "name", "shape", "tensor")

    def __init__(
        self, name: str, dtype: DType, shape: Shape | None, tensor: Tensor | None = None
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape  # Without one, the only view is the whole.
        self.tensor = tensor


class View(NamedTuple):
    """The element at some index is the root's at `offsets`, moved by each digit's step.

    Every method keeps a view within its root, or else gives None.
    """

    root: Root
    offsets: tuple[Dim, ...]
    axes: tuple[Axis, ...]

    @staticmethod
    def of(root: Root) -> View:
        axes = tuple(merged([Step(size, 1, axis)]) for axis, size in enumerate(root.shape or ()))
        return View(root, (0,) * len(axes), axes)

    @property
    def shape(self) -> Shape:
        return _shape(self.axes)

    @property
    def is_ranked(self) -> bool:
        return self.root.shape is not None

    def transposed(self, order: Sequence[int]) -> View:
        return self._replace(axes=tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Shape) -> View | None:
        axes = _regrouped(self.axes, shape)
        return None if axes is None else self._replace(axes=axes)

    def expanded(self, shape: Shape) -> View | None:
        padded = ((),) * (len(shape) - len(self.axes)) + self.axes
        pairs = zip(padded, shape, strict=True)
        axes = tuple(steps or merged([Step(size, 0, NOWHERE)]) for steps, size in pairs)
        return self._replace(axes=axes) if _shape(axes) == shape else None

    def selected(self, axis: int, selection: Selection) -> View | None:
        if (moved := _composed(self.axes[axis], selection)) is None:
            return None
        offsets = list(self.offsets)
        for along, gain in moved[1]:
            offsets[along] += gain
        return View(
            self.root, tuple(offsets), (*self.axes[:axis], moved[0], *self.axes[axis + 1 :])
        )

    def boxed(self, selections: Sequence[Selection]) -> View | None:
        view: View | None = self
        for axis, (selection, size) in enumerate(zip(selections, self.shape, strict=True)):
            if view is not None and not selection.is_whole(size):
                view = view.selected(axis, selection)
        return view

    def same_as(self, other: View) -> bool:
        """Equal, perhaps with the same uneven indices spelled in two ways."""
        if self[:2] != other[:2] or len(self.axes) != len(other.axes):
            return False
        return all(
            a == b or _same_indices(a, b) for a, b in zip(self.axes, other.axes, strict=True)
        )

    def guess_within(self, whole: View) -> list[Selection | None]:
        """What to select from each axis of `whole` to get this view. `boxed` must confirm it."""
        starts: list[Dim] = [0] * len(whole.axes)
        digits = [
            (step, axis, weight)
            for axis, steps in enumerate(whole.axes)
            for step, weight in _weighted(steps)
        ]
        digits.sort(key=lambda digit: -_magnitude(digit[0].stride))
        for along, (ours, theirs) in enumerate(zip(self.offsets, whole.offsets, strict=True)):
            rest = ours - theirs
            for step, axis, weight in digits:
                if step.axis == along and rest != 0:
                    starts[axis] += (digit := rest // step.stride) * weight
                    rest -= digit * step.stride
        return [*map(_guess, starts, self.axes, whole.axes)]

    def within(self, whole: View) -> list[Selection] | None:
        """What this view selects from each axis of another, if it is such a part of it."""
        if self.root is not whole.root or len(self.axes) != len(whole.axes):
            return None
        guesses = zip(self.guess_within(whole), self.shape, strict=True)
        box = [guess or Selection.run(0, size) for guess, size in guesses]
        part = whole.boxed(box)
        return box if part is not None and part.same_as(self) else None


def joined(views: Sequence[View], axis: int) -> View | None:
    """The views end to end along an axis, if they are parts of one root that make a view."""
    first = views[0]
    if len({(view.root, view.axes[:axis], view.axes[axis + 1 :]) for view in views}) > 1:
        return None
    moved = {i for view in views for i, at in enumerate(view.offsets) if at != first.offsets[i]}
    if len(moved) > 1:
        return None
    along = min(moved, default=NOWHERE)
    gaps = [view.offsets[along] - first.offsets[along] if moved else 0 for view in views]
    stride = gaps[1] if len(views) > 1 else 0
    alike = all(view.axes[axis] == first.axes[axis] for view in views)
    if alike and less_equal(0, stride) and all(gap == i * stride for i, gap in enumerate(gaps)):
        steps = merged([Step(len(views), stride, along), *first.axes[axis]])
    else:
        pairs = zip(gaps, views, strict=True)
        parts = [Selection(gap, view.axes[axis]).indices() for gap, view in pairs]
        listed = [part for part in parts if part is not None and len(part)]
        strays = any(step.axis != along for view in views for step in view.axes[axis])
        if strays or len(listed) < len(views) or along == NOWHERE:
            return None
        steps = _along(Selection.of(np.concatenate(listed)).steps, along)
    return first._replace(axes=(*first.axes[:axis], steps, *first.axes[axis + 1 :]))


@lru_cache(4096)
def _shape(axes: tuple[Axis, ...]) -> Shape:
    return tuple(map(length_of, axes))


@lru_cache(4096)
def _regrouped(axes: tuple[Axis, ...], shape: Shape) -> tuple[Axis, ...] | None:
    pending, grouped = list(merged(step for steps in axes for step in steps)), []
    for wanted in reversed(shape):
        taken: list[Step] = []
        while wanted != 1:
            if not pending or wanted == 0:
                return None
            step = pending.pop()
            if (rest := exact_div(wanted, step.length)) is None:
                if (halves := step.split(wanted)) is None:
                    return None
                pending.append(halves[0])
                step, rest = halves[1], 1
            taken.append(step)
            wanted = rest
        grouped.append(tuple(reversed(taken)))
    return None if pending else tuple(reversed(grouped))


def _weighted(steps: Axis) -> list[tuple[Step, Dim]]:
    """Each digit, with what it is worth in the axis's index."""
    return [(step, length_of(steps[place + 1 :])) for place, step in enumerate(steps)]


@lru_cache(4096)
def _composed(steps: Axis, selection: Selection) -> _Moved | None:
    if selection.is_whole(length_of(steps)):
        return steps, ()
    if length_of(steps) == 0:
        return None
    return _digit_by_digit(steps, selection) or _index_by_index(steps, selection)


def _digit_by_digit(steps: Axis, selection: Selection) -> _Moved | None:
    """Serves where each digit of the selection moves one digit of the axis, with no carry."""
    if any(step.picks for step in steps):
        return None
    digits, rest, starts = _weighted(steps), selection.start, []
    for _, weight in digits:
        starts.append(rest // weight if rest != 0 else 0)
        rest -= starts[-1] * weight
    lows, highs = list(starts), list(starts)
    pending, result = list(selection.steps), []
    while pending:
        own = pending.pop()
        rates = ((place, exact_div(own.stride, weight)) for place, (_, weight) in enumerate(digits))
        place, rate = next(((p, rate) for p, rate in rates if rate is not None), (0, None))
        if rate is None or not less_equal(0, rate):
            return None
        step = steps[place]
        room = exact_div(step.length, rate) if place else None
        if room is not None and room not in (1, own.length) and (halves := own.split(room)):
            pending += halves
            continue
        low, high = own.extent
        lows[place] += low * rate
        highs[place] += high * rate
        picks = None if step.axis == NOWHERE else own.picks
        result.append(Step(own.length, step.stride * rate, step.axis, picks))
    bounds = zip(lows, highs, steps, strict=True)
    if rest != 0 or not all(
        less_equal(0, low) and less_equal(high, step.length - 1) for low, high, step in bounds
    ):
        return None
    gains = zip(steps, starts, strict=True)
    moves = tuple((s.axis, start * s.stride) for s, start in gains if s.axis != NOWHERE)
    return merged(reversed(result)), moves


def _index_by_index(steps: Axis, selection: Selection) -> _Moved | None:
    table, indices = Selection(0, steps).indices(), selection.indices()
    alongs = {step.axis for step in steps} - {NOWHERE}
    if table is None or indices is None or len(alongs) != 1 or not len(indices):
        return None
    if indices.min() < 0 or indices.max() >= len(table):
        return None
    (along,), found = alongs, Selection.of(table[indices])
    return _along(found.steps, along), ((along, found.start),)


def _along(steps: Axis, axis: int) -> Axis:
    return tuple(step._replace(axis=axis) for step in steps)


def _same_indices(ours: Axis, theirs: Axis) -> bool:
    a, b = Selection(0, ours).indices(), Selection(0, theirs).indices()
    alongs = {step.axis for step in ours + theirs} - {NOWHERE}
    return len(alongs) <= 1 and a is not None and b is not None and np.array_equal(a, b)


def _guess(start: Dim, ours: Axis, theirs: Axis) -> Selection | None:
    if ours == theirs and start == 0:
        return Selection.run(0, length_of(ours))
    if theirs and all(step.axis == NOWHERE for step in theirs):
        return None  # Any part of it will do.
    steps = []
    for own in ours:
        candidates = (
            (1 if own.axis == NOWHERE else exact_div(own.stride, step.stride), weight)
            for step, weight in _weighted(theirs)
            if step.axis == own.axis
        )
        strides = [(rate, rate * weight) for rate, weight in candidates if rate is not None]
        if not strides:
            return None
        _, stride = min(strides, key=lambda pair: _magnitude(pair[0]))
        steps.append(Step(own.length, stride, 0, own.picks))
    return Selection(start, merged(steps))


def _magnitude(dim: Dim) -> int:
    """Orders strides, of which each is a multiple of the next."""
    try:
        return evaluate(dim, {symbol.name: 1 << 10 for symbol in symbols_of([dim])})
    except ZeroDivisionError:
        return 0
