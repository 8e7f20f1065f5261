"""Choosing each layer's precision, so that the outputs stay within an error."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphopt.findings import VerificationError
from graphopt.precision.layers import Layer
from graphopt.precision.levels import Level
from graphopt.precision.plans import Plan
from graphopt.precision.switches import switch_name
from graphopt.runtimes.process import Feed, Results, RunError
from graphopt.verify.measuring import relative_error

_QUICK_ELEMENTS = 256  # Each layer is measured on one feed: the largest up to this, if any.


class Budget:
    """Raises the layers that do the most harm for their size, a level at a time.

    `run` runs the model with switches. A layer's harm is the outputs' error when it alone is
    lowered. Such errors add up roughly as squares do, which tells how many layers to raise before
    the whole plan is measured again.
    """

    def __init__(
        self,
        layers: Mapping[str, Layer],
        feeds: Sequence[Feed],
        run: Callable[[Feed], Results],
        progress: Callable[[str], object],
    ) -> None:
        self.layers = layers
        self.plan = {name: layer.levels[0] for name, layer in layers.items()}
        self.harms: dict[tuple[str, Level], float] = {}
        self._feeds = sorted(feeds, key=_elements)
        self._run = run
        self._progress = progress
        self._quick = max(0, sum(_elements(feed) <= _QUICK_ELEMENTS for feed in feeds) - 1)
        self._expected = [self._results({}, feed) for feed in self._feeds]

    @property
    def lowered(self) -> list[str]:
        return [name for name, level in self.plan.items() if level is not Level.FLOAT]

    def error(self) -> float:
        """That of the present plan, in the worst output on the worst feed."""
        feeds = range(len(self._feeds))
        return max((e for feed in feeds for e in self._errors(self.plan, feed)), default=0.0)

    def tighten(self, aim: float) -> float:
        """Raise layers until the error, which is returned, is at most `aim`, or none is left."""
        while (error := self.error()) > aim and self.lowered:
            # The sum of squares is only a guide, so it is trusted for no more than a halving.
            goal = self._total() * max(aim / error, 0.5)
            self._raise_worst(aim)
            while self.lowered and ((total := self._total()) > goal or total == math.inf):
                self._raise_worst(aim)
        return self._take_back(aim, error)

    def _take_back(self, aim: float, error: float) -> float:
        """A large layer is raised late, and may then leave room for many small ones again."""
        safe = self.plan
        for share in (1.0, 0.8, 0.6, 0.4):  # The harms were measured on only one feed.
            self.plan, room = dict(safe), (share * aim) ** 2 - error**2
            while steps := [
                (name, *step) for name in safe if (step := self._step_down(name, room))
            ]:
                name, level, added = min(steps, key=lambda s: s[2] / self.layers[s[0]].size)
                self.plan[name], room = level, room - added
            if self.plan != safe and (bolder := self.error()) <= aim:
                return bolder
        self.plan = safe
        return error

    def _step_down(self, name: str, room: float) -> tuple[Level, float] | None:
        """The level below the layer's, if what it adds to the squared error fits."""
        levels, level = self.layers[name].levels, self.plan[name]
        if level is levels[0]:
            return None
        lower = levels[levels.index(level) - 1]
        added = self.harms[name, lower] ** 2 - self.harms.get((name, level), 0.0) ** 2
        return (lower, max(added, 0.0)) if added <= room else None

    def _raise_worst(self, aim: float) -> None:
        """First those that are too much by themselves, whatever their size."""
        names = [name for name in self.lowered if self._harm(name) > aim] or self.lowered
        name = max(names, key=lambda n: self._harm(n) / math.sqrt(self.layers[n].size))
        levels = self.layers[name].levels
        self.plan[name] = levels[levels.index(self.plan[name]) + 1]

    def _total(self) -> float:
        return math.hypot(*map(self._harm, self.lowered))

    def _harm(self, name: str) -> float:
        key = name, self.plan[name]
        if key not in self.harms:
            self._progress(f"measuring {name} in {key[1]}")
            self.harms[key] = math.hypot(*self._errors(dict([key]), self._quick))
        return self.harms[key]

    def _errors(self, plan: Plan, feed: int) -> list[float]:
        actual = self._results(plan, self._feeds[feed])
        return [relative_error(wanted, actual.get(n)) for n, wanted in self._expected[feed].items()]

    def _results(self, plan: Plan, feed: Feed) -> Results:
        switches = {
            switch_name(name, level): np.array(plan.get(name) is level)
            for name, layer in self.layers.items()
            for level in layer.levels[:-1]
        }
        try:
            return self._run(feed | switches)
        except RunError as error:
            if error.loading or not plan:
                raise VerificationError(f"the error can't be measured: {error}") from None
            return {}  # Rounding has led to an impossible size or index: an infinite error.


def _elements(feed: Feed) -> int:
    return sum(getattr(data, "size", 1) for data in feed.values())
