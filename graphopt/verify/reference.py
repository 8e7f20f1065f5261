"""The original, and its results: plain, traced, probed, and with rounding noise."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.inference import Inference
from graphopt.ir import DType, Value
from graphopt.runtimes.process import Feed, Results, RunError, Runtime
from graphopt.verify import survey
from graphopt.verify.adapters import Adapter
from graphopt.verify.flow import Flow
from graphopt.verify.staging import Staged, factor_of, take_samples
from graphopt.verify.tracing import TRACE, Place

_SMALL_MODEL_BYTES = 1 << 30  # Up to this, the probed variants stay loaded beside the plain ones.


class Reference:
    """A run takes `rows`: the feeds that one run of the candidate stands for."""

    def __init__(
        self, inference: Inference, adapter: Adapter, runtime: Runtime, folder: Path, seed: int
    ) -> None:
        graph = inference.model.graph
        self.inference = inference
        self.flow = Flow(inference)
        self.adapter = adapter
        self.runtime = runtime
        self.folder = folder
        self.seed = seed
        self.unseeded = survey.unseeded(graph)
        self.random = survey.random_values(graph)
        self.is_random = any(map(survey.is_random, graph))
        self.staged = Staged(inference.model, None, folder / "original", self.unseeded)
        runtime.open_models = 4 if self.staged.bytes < _SMALL_MODEL_BYTES else 2
        self._path = self.staged.plain
        self._places: list[Place] = []
        self._inspected: dict[tuple[str, ...], Path] = {}

    @cached_property
    def inexact(self) -> dict[Value, DType]:
        return survey.inexact_tensors(self.flow)

    def trace(self, places: Collection[Place]) -> None:
        """From now on, runs tell which of these they reached."""
        if places:
            self._path, self._places = self.staged.traced(places)

    def run(self, rows: Sequence[Feed]) -> tuple[Results, set[Place]]:
        try:
            results = [self.runtime.run(self._path, row, fresh=self.is_random) for row in rows]
        except RunError as error:
            if not (error.loading and self._places):
                raise
            # The counters must not take the blame. Without them, no place counts as reached.
            self._path, self._places = self.staged.plain, []
            return self.run(rows)
        counts = (zip(self._places, each.pop(TRACE, ()), strict=True) for each in results)
        reached = {place for pairs in counts for place, count in pairs if count}
        return self.adapter.expected(results), reached

    def inspect(self, rows: Sequence[Feed], probes: Sequence[str], factors: Feed) -> Results:
        """The outputs and samples of `probes`, with some tensors multiplied by `factors`."""
        if (key := tuple(probes)) not in self._inspected:
            scaled = {value.name: dtype for value, dtype in self.inexact.items()}
            self._inspected[key] = self.staged.inspected(probes, scaled)
        feed = {
            factor_of(value.name): np.array(factors.get(value.name, 1), dtype.numpy)
            for value, dtype in self.inexact.items()
        }
        path = self._inspected[key]
        results = [self.runtime.run(path, row | feed, fresh=self.is_random) for row in rows]
        samples = [take_samples(each, probes) for each in results]
        return samples[0] | self.adapter.expected(results)

    def noisy_runs(
        self,
        rows: Sequence[Feed],
        probes: Sequence[str],
        steps: Sequence[float],
        where: Collection[Value] | None,
    ) -> Iterator[Results]:
        """A run for each relative step. Two in a row push the same tensors opposite ways.

        The noise is on the tensors `where`, or else on the inputs and all inexact results.
        """
        noisy = [v for v in self.inexact if (survey.rounds(v) if where is None else v in where)]
        for number, step in enumerate(steps):
            rng = np.random.default_rng([self.seed, number // 2])
            step = -step if number % 2 else step
            signs = rng.choice([-1, 1], len(noisy))
            factors = {v.name: 1 + step * sign for v, sign in zip(noisy, signs, strict=True)}
            nudged = [{name: _nudged(row[name], step, rng) for name in row} for row in rows]
            with suppress(RunError):
                yield self.inspect(nudged if where is None else rows, probes, factors)


def _nudged(data: Any, step: float, rng: np.random.Generator) -> Any:
    """Whole numbers stay, since they are masks or counts rather than measurements."""
    if not isinstance(data, np.ndarray) or data.dtype.kind != "f":
        return data
    factor = 1 + step * rng.choice([-1, 1], data.shape)
    return np.where(data == np.round(data), data, data * factor).astype(data.dtype)
