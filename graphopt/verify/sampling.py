"""Realistic feeds for a model, for calibration and timing."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TypeAlias

from graphopt.findings import VerificationError
from graphopt.inference import Inference, Pins, infer_model
from graphopt.ir import Model
from graphopt.runtimes.process import Feed, Results, RunError, Runtime, require_runtime
from graphopt.verify.adapters import Adapter
from graphopt.verify.inputs import given_feeds
from graphopt.verify.options import VerifyOptions
from graphopt.verify.reference import Reference
from graphopt.verify.trials import Trials

Staging: TypeAlias = Callable[[Inference, Adapter, int], AbstractContextManager[Reference]]

_NO_PINS = Pins()
INPUT_DATA_HINT = "give inputs on which it runs with --input-data"


@contextmanager
def staged_reference(inference: Inference, adapter: Adapter, seed: int) -> Iterator[Reference]:
    with tempfile.TemporaryDirectory(prefix="graphopt-") as folder, closing(Runtime()) as runtime:
        yield Reference(inference, adapter, runtime, Path(folder), seed)


def sample_feeds(
    model: Model,
    options: VerifyOptions,
    *,
    count: int = 4,
    pins: Pins = _NO_PINS,
    staging: Staging = staged_reference,
) -> list[Feed]:
    """All of `options.input_data`, or else up to `count` generated feeds on which the model runs.

    The first has a batch of 1, and the size of an image or of a short text.
    """
    with closing(infer_model(model, pins, False)) as inference:
        if options.input_data:
            return [feed for _, feed in given_feeds(inference, options)]
        require_runtime()
        with staging(inference, Adapter(), options.seed) as reference:
            trials = Trials(reference)
            plans = itertools.chain.from_iterable(trials.planner.typical() for _ in range(count))
            try:
                if feeds := [trial.rows[0] for trial in trials.usual(plans, count)]:
                    return feeds
            except RunError as error:
                raise VerificationError(f"the model doesn't load: {error}") from None
    raise VerificationError(f"the model doesn't run: {trials.errors[0]}; {INPUT_DATA_HINT}")


@contextmanager
def runs_alone(
    model: Model, feeds: list[Feed]
) -> Iterator[tuple[list[Feed], Callable[[Feed], Results]]]:
    """The feeds, and what runs the model, with the same random numbers each time."""
    with closing(Inference(model)) as facts, staged_reference(facts, Adapter(), 0) as reference:
        yield feeds, lambda feed: reference.run([feed])[0]
