"""One run of the original, and finding inputs on which it runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.inference import Inference
from graphopt.runtimes.process import Feed, Results, RunError
from graphopt.verify.inputs import (
    InputMaker,
    Landmarks,
    Setting,
    SizePlanner,
    Sizes,
    Style,
    given_feeds,
    profiles_of,
)
from graphopt.verify.measuring import is_finite
from graphopt.verify.options import VerifyOptions
from graphopt.verify.reference import Reference
from graphopt.verify.tracing import Place


class Trial(NamedTuple):
    sizes: Sizes
    style: Style | None  # None for the user's own data.
    setting: Setting
    rows: Sequence[Feed]
    expected: Results
    reached: Collection[Place]
    is_usual: bool = False  # Whether it is much like what the model is made for.

    @property
    def is_finite(self) -> bool:
        return all(map(is_finite, self.expected.values()))


class Trials:
    """The landmarks of the `others` count as the original's own do."""

    def __init__(self, reference: Reference, *others: Inference, finite: bool = False) -> None:
        inference = reference.inference
        self.reference = reference
        self.landmarks = Landmarks(inference, *others)
        # A default that another model has made a constant can't be varied in both.
        inputs = [{value.name for value in other.model.graph.inputs} for other in others]
        self.profiles = [
            profile
            for profile in profiles_of(reference.flow, self.landmarks)
            if not profile.has_default or all(profile.name in names for names in inputs)
        ]
        self.planner = SizePlanner(inference, self.profiles)
        self.maker = InputMaker(inference, self.profiles, reference.seed, finite=finite)
        self.settings = self.maker.settings()
        self.errors: list[RunError] = []

    def usual(self, plans: Iterable[Sequence[Sizes]], count: int) -> Iterator[Trial]:
        """One for each plan that runs, up to `count`. Styles and switches take turns."""
        found = 0
        for plan in plans:
            style = Style.FULL if found % 2 else Style.PADDED
            turn = found % len(self.settings)
            settings = (self.settings[turn:] + self.settings[:turn])[:4]
            if trial := next(filter(None, (self.first(plan, style, s) for s in settings)), None):
                yield trial._replace(is_usual=True)
                if (found := found + 1) == count:
                    return

    def first(self, plan: Iterable[Sizes], style: Style, setting: Setting) -> Trial | None:
        """At the first sizes that run. Tamer values are tried until the results are finite."""
        for sizes in plan:
            styles = dict.fromkeys((style, Style.FULL, Style.SMALL, Style.TAME, Style.MARKED))
            fallback = None
            for trial in filter(None, (self.draw(sizes, each, setting) for each in styles)):
                if trial.is_finite:
                    return trial
                fallback = fallback or trial
            if fallback:
                return fallback
        return None

    def draw(self, sizes: Sizes, style: Style, setting: Setting) -> Trial | None:
        """None if the original doesn't run on it."""
        count = self.reference.adapter.rows if style is not Style.FULL else 1
        rows = [self.maker.feed(sizes, style, setting) for _ in range(count)]
        return self.rerun(Trial(sizes, style, setting, rows, {}, ()), {})

    def rerun(self, trial: Trial, changes: Feed) -> Trial | None:
        rows = self.reference.adapter.admitted([row | changes for row in trial.rows])
        try:
            expected, reached = self.reference.run(rows)
        except RunError as error:
            if error.loading:
                raise
            self.errors.append(error)
            return None
        return trial._replace(rows=rows, expected=expected, reached=reached, is_usual=False)


def given_trials(reference: Reference, options: VerifyOptions) -> Iterator[Trial]:
    """Raises RunError if the original fails on one."""
    adapter = reference.adapter
    for sizes, feed in given_feeds(reference.inference, options):
        # Further rows must differ, or it wouldn't show if they were mixed up.
        others = ({n: _rolled(feed[n], shift) for n in feed} for shift in range(1, adapter.rows))
        rows = adapter.admitted([feed, *others])
        yield Trial(sizes, None, {}, rows, *reference.run(rows), is_usual=True)


def _rolled(array: Any, shift: int) -> Any:
    return np.roll(array, shift, -1) if array.ndim > 1 else array
