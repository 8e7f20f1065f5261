"""The inputs to compare on: those on which the original turns out to run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.verify.inputs import FLAVOURS, InputMaker, given_feed, read_arrays
from graphopt.verify.judging import Reference
from graphopt.verify.measuring import is_finite
from graphopt.verify.options import VerifyOptions
from graphopt.verify.runtime import Feed, Results, RunError
from graphopt.verify.sizes import SizePlanner, Sizes

_WANTED = 4


class Trial(NamedTuple):
    sizes: Sizes
    feed: Feed
    expected: Results


def trials(reference: Reference, options: VerifyOptions) -> Iterator[Trial]:
    """Raises RunError if the original runs on nothing."""
    inference = reference.inference
    if options.input_data is not None:
        sizes, feed = given_feed(inference, read_arrays(options.input_data))
        yield Trial(sizes, feed, reference.run(feed))
        return
    planner, maker = SizePlanner(inference), InputMaker(inference, options.seed)
    found: list[Sizes] = []
    errors: list[RunError] = []
    for plan in planner.plans():
        # Each plan has fallbacks, for models whose constraints inference couldn't state.
        if trial := next(filter(None, (_try(reference, maker, s, errors) for s in plan)), None):
            found.append(trial.sizes)
            yield trial
        if len(found) == _WANTED:
            break
    if not found:
        raise errors[0]
    for sizes in planner.emptied(found[0]):
        if trial := _try(reference, maker, sizes, errors, flavours=1):
            yield trial


def _try(
    reference: Reference,
    maker: InputMaker,
    sizes: Sizes,
    errors: list[RunError],
    flavours: int = FLAVOURS,
) -> Trial | None:
    """Finite results are preferred, since NaN agrees with NaN whatever led to it."""
    fallback = None
    for flavour in range(flavours):
        feed = maker.feed(sizes, flavour)
        try:
            trial = Trial(sizes, feed, reference.run(feed))
        except RunError as error:
            if error.loading:
                raise
            errors.append(error)
            continue
        if all(map(is_finite, trial.expected.values())):
            return trial
        fallback = fallback or trial
    return fallback
