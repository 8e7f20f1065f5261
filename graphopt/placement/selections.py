"""Which indices of one axis a rank holds, and in which order. Sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array
from graphopt.symbolic import Dim, exact_div, product

NOWHERE = -1  # The `axis` of a step that repeats an element.
_MAX_LISTED = 1 << 22
_MAX_RUNS_SHOWN = 4


class Step(NamedTuple):
    """One digit of an index: it takes `length` values, which lie `stride` apart along `axis`."""

    length: Dim
    stride: Dim = 1
    axis: int = 0
    picks: tuple[int, ...] | None = None  # Uneven multiples of the stride. The first is 0.

    @property
    def extent(self) -> tuple[Dim, Dim]:
        """The least and the greatest multiple of the stride."""
        return (0, self.length - 1) if self.picks is None else (min(self.picks), max(self.picks))

    def split(self, inner: Dim) -> tuple[Step, Step] | None:
        """The same indices as two digits, of which the second has this length."""
        outer = exact_div(self.length, inner) if self.picks is None else None
        if outer is None:
            return None
        return Step(outer, self.stride * inner, self.axis), self._replace(length=inner)


def merged(steps: Iterable[Step]) -> tuple[Step, ...]:
    """The fewest digits for the same indices, the most significant first."""
    kept: list[Step] = []
    for step in steps:
        if step.length == 1:
            continue
        last = kept[-1] if kept else None
        even = last is not None and last.picks is None and step.picks is None
        if last and even and (last.axis, last.stride) == (step.axis, step.stride * step.length):
            kept[-1] = step._replace(length=last.length * step.length)
        else:
            kept.append(step)
    return tuple(kept)


def length_of(steps: Iterable[Step]) -> Dim:
    return product(step.length for step in steps)


class Selection(NamedTuple):
    """The indices `start + sum(digit * stride)`, with the last digit running fastest."""

    start: Dim
    steps: tuple[Step, ...]

    @staticmethod
    @lru_cache(4096)
    def run(start: Dim, length: Dim, stride: Dim = 1) -> Selection:
        return Selection(start, merged([Step(length, stride)]))

    @staticmethod
    def of(indices: Array) -> Selection:
        """These indices, of which there is at least one."""
        start, steps = int(indices[0]), []
        rest = indices - start
        while len(rest) > 1:
            stride = int(rest[1])
            breaks = np.flatnonzero(np.diff(rest) != stride) + 1
            length = int(np.gcd.reduce([len(rest), *breaks]))
            if length == 1 or stride <= 0:
                unit = int(np.gcd.reduce(rest)) or 1
                steps.append(Step(len(rest), unit, 0, tuple((rest // unit).tolist())))
                break
            steps.append(Step(length, stride))
            rest = rest[::length]
        return Selection(start, tuple(reversed(steps)))

    @property
    def length(self) -> Dim:
        return length_of(self.steps)

    def is_whole(self, size: Dim) -> bool:
        return self == Selection.run(0, size)

    def indices(self) -> Array | None:
        """All of them, if they are numbers."""
        numbers = [self.start, *(n for step in self.steps for n in (step.length, step.stride))]
        if not all(isinstance(number, int) for number in numbers):
            return None
        if not isinstance(length := self.length, int) or length > _MAX_LISTED:
            return None
        found = np.array([self.start])
        for step in self.steps:
            assert isinstance(step.length, int) and isinstance(step.stride, int)
            digits = np.arange(step.length) if step.picks is None else np.array(step.picks)
            found = np.add.outer(found, digits * step.stride).reshape(-1)
        return found

    def refined(self, unit: Dim) -> Selection:
        """The same part of an axis that has `unit` indices for each of this one's."""
        outer = (step._replace(stride=step.stride * unit) for step in self.steps)
        return self if unit == 1 else Selection(self.start * unit, merged([*outer, Step(unit)]))

    def coarsened(self, unit: Dim) -> Selection | None:
        """The inverse of `refined`, if this selection takes whole units."""
        if unit == 1:
            return self
        indices = self.indices()
        if indices is None or not isinstance(unit, int) or not unit or not len(indices):
            return None
        coarse = Selection.of(indices[::unit] // unit)
        again = coarse.refined(unit).indices()
        return coarse if again is not None and np.array_equal(again, indices) else None

    def __str__(self) -> str:
        if (indices := self.indices()) is not None and len(indices):
            runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
            shown = [f"{run[0]}:{run[-1] + 1}" for run in runs[:_MAX_RUNS_SHOWN]]
            return ", ".join(shown + ["..."] * (len(runs) > len(shown)))
        if self == Selection.run(self.start, self.length):
            return f"{self.start}:{self.start + self.length}"
        return f"{self.length} indices from {self.start} on"


def tile(boxes: Sequence[Sequence[Selection]], sizes: Sequence[Dim]) -> bool:
    """Whether the boxes, each a selection an axis, hold every element exactly once."""
    if not sizes or not boxes:
        return len(boxes) == 1
    by_first: dict[Selection, list[Sequence[Selection]]] = {}
    for first, *rest in boxes:
        by_first.setdefault(first, []).append(rest)
    return _tile_axis(list(by_first), sizes[0]) and all(
        tile(rests, sizes[1:]) for rests in by_first.values()
    )


def _tile_axis(selections: list[Selection], size: Dim) -> bool:
    listed = [indices for each in selections if (indices := each.indices()) is not None]
    if len(listed) == len(selections) and isinstance(size, int):
        held = np.sort(np.concatenate(listed))
        return len(held) == size and np.array_equal(held, np.arange(size))
    # Symbolic ones must follow each other, once what all of them hold whole is set aside.
    outer = selections[0].steps[:1]
    if len(selections[0].steps) > 1 and all(each.steps[:1] == outer for each in selections):
        (step,) = outer
        inner = [Selection(each.start, each.steps[1:]) for each in selections]
        spans = step.picks is None and step.length * step.stride == size
        return spans and _tile_axis(inner, step.stride)
    runs = {each.start: each for each in selections}
    if len(runs) < len(selections):
        return False
    end: Dim = 0
    while (each := runs.pop(end, None)) is not None and each == Selection.run(end, each.length):
        end += each.length
    return each is None and not runs and end == size
