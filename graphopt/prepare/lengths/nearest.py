"""For sizes at which a model can't run, the nearest ones at which it can."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, suppress

from graphopt.inference import Inference
from graphopt.ir import Model, clone_model
from graphopt.prepare.editor import StuckError
from graphopt.prepare.lengths.following import set_lengths
from graphopt.prepare.shape_requests import Axis

_FARTHEST = 1024


def nearest_sizes(
    model: Model, old: Mapping[Axis, int], wanted: Mapping[Axis, int]
) -> list[dict[Axis, int]]:
    """The next smaller and the next larger sizes, each of which was tried. Else the old ones."""
    names = {axis: f"size_{index}" for index, axis in enumerate(wanted)}
    free = clone_model(model)
    try:
        paddings = set_lengths(free, names)
    except StuckError:
        return [dict(old)]
    with closing(Inference(free)) as inference:
        inference.settle()
        conditions = {c for found in inference.conditions.values() for c in found} | {*paddings}
    conditions = {c for c in conditions if all(s.name in names.values() for s in c.symbols)}

    def nearest(axis: Axis, step: int) -> int:
        sizes = {names[each]: old[each] for each in wanted}
        for size in range(wanted[axis], max(wanted[axis] + step * _FARTHEST, 0), step):
            if all(condition.holds(sizes | {names[axis]: size}) for condition in conditions):
                return size
        return old[axis]

    found: list[dict[Axis, int]] = []
    for step in (-1, 1):
        sizes = {axis: nearest(axis, step) for axis in wanted}
        with suppress(StuckError):
            set_lengths(clone_model(model), sizes)
            found += [sizes] * (sizes not in found)
    return found or [dict(old)]
