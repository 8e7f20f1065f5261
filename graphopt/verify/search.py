"""Choosing the inputs to compare on: usual ones, edge cases, then whatever coverage still lacks."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator

import numpy as np

from graphopt.options.assumptions import Assumption
from graphopt.verify.coverage import Coverage, InputGoal
from graphopt.verify.inputs import Role, Sizes, Style
from graphopt.verify.measuring import Tolerance, elements_of, has_numbers
from graphopt.verify.trials import Trial, Trials

_USUAL_TRIALS = 5
_EXTRA_TRIALS = 24  # For open goals.
_KEPT_TRIALS = 12  # To vary inputs in.
_SMALL_RESULTS = 4096  # Elements. A model that makes more of few inputs is slow on many rows.
_MILD = (Style.PADDED, Style.FULL)
_HARSH = (Style.BROAD, Style.VAST, Style.FAINT)


class Search:
    """The caller compares each trial, and records it in the coverage, before it asks for the next.

    With `mild`, values stay ordinary: a lower precision isn't meant for any others.
    """

    def __init__(
        self,
        trials: Trials,
        coverage: Coverage,
        tolerance: Tolerance,
        assumed: Assumption,
        *,
        mild: bool,
    ) -> None:
        self.trials = trials
        self.coverage = coverage
        self.tolerance = tolerance
        self.assumed = assumed
        self.mild = mild
        self.styles = [*_MILD, *(() if mild else _HARSH), Style.MARKED]
        self.bases: list[tuple[Trial, Collection[str]]] = []  # Each with the outputs that agreed.
        self.ran: dict[str, bool] = {}  # For each input that was varied, whether that ever ran.

    def __iter__(self) -> Iterator[Trial]:
        """Raises RunError if the original runs on nothing."""
        for trial in self._usual():
            yield from self._offer(trial)
        if not self.bases:
            raise self.trials.errors[0]
        first = self.bases[0][0]
        for trial in filter(None, self._other_values(first)):
            yield from self._offer(trial)
        for sizes in self._other_sizes(first.sizes):
            if edge := self.trials.draw(sizes, Style.PADDED, first.setting):
                yield from self._offer(edge, keep=False)
        if not any(agreed for _, agreed in self.bases):
            return  # No output can be compared, whatever the inputs.
        yield from self._vary_inputs(self.bases)
        self.coverage.inputs = [goal for goal in self.coverage.inputs if not self._is_fixed(goal)]
        yield from self._pursue()

    def _is_fixed(self, goal: InputGoal) -> bool:
        """Whether it is a switch or a default, and the original ran on no other value of it."""
        first = goal.profiles[0]
        has_few_values = first.role is Role.SWITCH or first.has_default
        return has_few_values and self.ran.get(first.name) is False

    def _offer(self, trial: Trial, *, keep: bool = True) -> Iterator[Trial]:
        must_be_finite = Assumption.FINITE in self.assumed or trial.style in _HARSH
        if must_be_finite and not (trial.is_usual or trial.is_finite):
            return
        yield trial
        if keep and trial.style is not Style.SPOILED and len(self.bases) < _KEPT_TRIALS:
            self.bases.append((trial, self.coverage.agreed))

    def _usual(self) -> Iterator[Trial]:
        trials, planner = self.trials, self.trials.planner
        yield from trials.usual(planner.usual(), _USUAL_TRIALS)
        plans = planner.decoding()
        if Assumption.NONEMPTY in self.assumed:
            plans = ([sizes for sizes in plan if 0 not in sizes.values()] for plan in plans)
        for plan, setting in itertools.product(plans, trials.settings[:2]):
            if trial := trials.first(plan, Style.FULL, setting):
                yield trial._replace(is_usual=True)

    def _other_values(self, first: Trial) -> Iterator[Trial | None]:
        trials = self.trials
        for setting in trials.settings if len(trials.settings) > 1 else ():
            plans = ([first.sizes], *trials.planner.usual())
            yield trials.first(itertools.chain(*plans), Style.PADDED, setting)
        marked = itertools.islice(trials.maker.beside_marks(first.rows[0]), _EXTRA_TRIALS)
        for changes in (*trials.maker.overrides(), *marked):
            yield trials.rerun(first, changes)
        roles = {profile.role for profile in trials.profiles}
        styles = [] if self.mild else [*_HARSH, Style.MARKED]
        if any(profile.marks for profile in trials.profiles) and not self.mild:
            styles.append(Style.MARKED)
        if Role.DATA in roles and not self.mild and Assumption.FINITE not in self.assumed:
            styles.append(Style.SPOILED)
        sizes = first.sizes
        if trials.planner.is_table:
            sizes = max((trial.sizes for trial, _ in self.bases), key=lambda s: sum(s.values()))
        for style, setting in zip(styles, itertools.cycle(trials.settings)):
            yield trials.draw(sizes, style, setting) or trials.draw(sizes, style, first.setting)

    def _other_sizes(self, sizes: Sizes) -> Iterator[Sizes]:
        planner = self.trials.planner
        yield from planner.around(sizes, self.trials.landmarks.sizes)
        if Assumption.NONEMPTY not in self.assumed:
            yield from planner.emptied(sizes)
        yield from planner.parted(sizes, names_hold=Assumption.DIM_NAMES in self.assumed)

    def _pursue(self) -> Iterator[Trial]:
        """Fresh draws at the sizes that ran, for as long as goals are open."""
        bases = [trial for trial, _ in self.bases]
        results = (result for base in bases for result in base.expected.values())
        is_light = all(elements_of(result).size <= _SMALL_RESULTS for result in results)
        turns = zip(itertools.cycle(bases[:_USUAL_TRIALS]), itertools.cycle(self.styles[::-1]))
        for base, style in itertools.islice(turns, _EXTRA_TRIALS):
            if self.coverage.is_complete:
                return
            plan = [self.trials.planner.crowded(base.sizes)] * is_light + [base.sizes]
            draws = (self.trials.draw(sizes, style, base.setting) for sizes in plan)
            if trial := next(filter(None, draws), None):
                self.bases.clear()
                yield from self._offer(trial)
                if len(self.coverage.inputs) <= _KEPT_TRIALS:
                    yield from self._vary_inputs(self.bases, tries=1)

    def _vary_inputs(
        self, bases: list[tuple[Trial, Collection[str]]], tries: int = 3
    ) -> Iterator[Trial]:
        """Change one input at a time, until the original's outputs show it."""
        spare = 64 + 2 * len(self.coverage.inputs)  # Tries that may come to nothing.
        for base, agreed in bases:
            for goal in list(self.coverage.inputs) if agreed else ():
                for varied, is_generic in itertools.islice(self._variations(goal, base), tries):
                    moved = set() if varied is None else self._moved(base, varied, agreed)
                    if varied and not is_generic:
                        yield varied
                        moved &= self.coverage.agreed
                    if moved:
                        self.coverage.inputs.remove(goal)
                        break
                    if (spare := spare - 1) < 0:
                        return

    def _variations(self, goal: InputGoal, base: Trial) -> Iterator[tuple[Trial | None, bool]]:
        """Each with whether the base was as good a draw: then the candidate needn't run."""
        first, maker = goal.profiles[0], self.trials.maker
        styles = [base.style or Style.PADDED, *_MILD[::-1], Style.BROAD, Style.MARKED]
        if first.role is Role.DATA:
            styles[1:] = Style.MARKED, (Style.BROAD if self.mild else Style.VAST)
        draws = (maker.others(profile, base.sizes, styles) for profile in goal.profiles)
        for number, values in enumerate(zip(*draws, strict=True)):
            present = base.rows[0].get(first.name)
            if not np.array_equal(elements_of(values[0]), elements_of(present)):
                changes = {p.name: data for p, data in zip(goal.profiles, values, strict=True)}
                is_generic = not number and first.role is Role.DATA and present is not None
                varied = self.trials.rerun(base, changes)
                self.ran[first.name] = self.ran.get(first.name, False) or varied is not None
                yield varied, is_generic

    def _moved(self, base: Trial, varied: Trial, agreed: Collection[str]) -> set[str]:
        """An output that shows the change, if there is one."""
        for name in base.expected:
            before, after = base.expected[name], varied.expected[name]
            shows = name in agreed and not self.tolerance.gap(before, after).tolerated
            if shows and has_numbers(before) and has_numbers(after):
                return {name}
        return set()
