"""Deciding whether a candidate's results are the original's, rounding aside."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphopt.inference import Inference
from graphopt.io import Annotations
from graphopt.ir import Model, Node, Value
from graphopt.verify import survey
from graphopt.verify.measuring import Gap, Tolerance, worst
from graphopt.verify.options import VerifyOptions
from graphopt.verify.runtime import Feed, Results, RunError, Runtime
from graphopt.verify.staging import Staged, sample_of, shape_of

_NOISE_ULPS = (2, 4, 8, 8)  # One noisy run of the original for each.
_NOISE_MARGIN = 8  # A difference is real if it is this many times what the noise causes.
_CHAOS = 1e-2  # A tensor that rounding moves this much can't vouch for anything.


class Outcome(enum.IntEnum):
    """From best to worst."""

    SAME = 0
    RANDOM = 1
    CHAOTIC = 2
    DIFFERENT = 3


class Judgement(NamedTuple):
    outcome: Outcome
    gap: Gap


class Reference:
    """The original, and its results: plain, probed, and with rounding noise."""

    def __init__(
        self, inference: Inference, options: VerifyOptions, runtime: Runtime, folder: Path
    ) -> None:
        self.inference = inference
        self.runtime = runtime
        self.folder = folder
        self.seed = options.seed
        self.staged = Staged(inference.model, None, folder / "original")
        self.unseeded = survey.unseeded(inference.model.graph)
        self.random = survey.random_values(inference.model.graph)
        self.is_random = any(map(survey.is_random, inference.model.graph))
        rtol = survey.default_rtol(inference) if options.rtol is None else options.rtol
        self.tolerance = Tolerance(rtol, options.atol)
        self.strict = options.rtol is not None or options.atol is not None
        self._paths: dict[tuple[tuple[str, ...], int | None], Path] = {}

    def run(self, feed: Feed, probes: Sequence[str] = (), noise: int | None = None) -> Results:
        key = (tuple(probes), noise)
        if noise is not None:
            rng = np.random.default_rng([self.seed, noise])
            factors = survey.rounding_noise(self.inference, _NOISE_ULPS[noise], rng)
            feed = {name: _nudged(data, _NOISE_ULPS[noise], rng) for name, data in feed.items()}
        if key not in self._paths:
            self._paths[key] = self.staged.variant(
                self.unseeded, probes, None if noise is None else factors
            )
        return self.runtime.run(self._paths[key], feed, fresh=self.is_random)

    def noisy_runs(self, feed: Feed, probes: Sequence[str]) -> Iterator[Results]:
        for number in range(len(_NOISE_ULPS)):
            try:
                yield self.run(feed, probes, number)
            except RunError:
                continue


class Judge:
    """Compares one candidate with the reference. A RunError means that the candidate fails."""

    def __init__(
        self, reference: Reference, model: Model, annotations: Annotations | None, name: str
    ) -> None:
        self.reference = reference
        self.model = model
        self.staged = Staged(model, annotations, reference.folder / name)
        self.unseeded = survey.unseeded(model.graph)
        # With a seed from the same name, twin random nodes draw the same numbers.
        self.draws_alike = all(
            name in reference.unseeded
            and node.function is None
            and _alike(node, reference.unseeded[name])
            for name, node in self.unseeded.items()
        )
        self._paths: dict[tuple[str, ...], Path] = {}

    @cached_property
    def probes(self) -> list[str]:
        return survey.shared_tensors(self.reference.inference, self.model)

    def outputs(self, feed: Feed, expected: Results) -> dict[str, Judgement]:
        return self._judge(feed, expected, (), [port.name for port in self.model.graph.ports])

    def inner_tensors(self, feed: Feed) -> dict[str, Judgement]:
        """Empty if the models can't be probed."""
        try:
            expected = self.reference.run(feed, self.probes) if self.probes else {}
            return self._judge(feed, expected, self.probes, self.probes) if expected else {}
        except RunError:
            return {}

    def _judge(
        self, feed: Feed, expected: Results, probes: Sequence[str], names: Sequence[str]
    ) -> dict[str, Judgement]:
        reference = self.reference

        def gap(results: Results, name: str) -> Gap:
            keys = (shape_of(name), sample_of(name)) if probes else (name,)
            return worst([reference.tolerance.gap(expected[key], results[key]) for key in keys])

        actual = self._run(feed, probes)
        gaps = {name: gap(actual, name) for name in names}
        comparable = [n for n in names if self.draws_alike or n not in reference.random]
        noise = {name: 0.0 for name in comparable if not gaps[name].tolerated}
        noisy_runs = reference.noisy_runs(feed, probes)
        while any(self._outcome(gaps[n], noise[n]) is Outcome.DIFFERENT for n in noise):
            if (results := next(noisy_runs, None)) is None:
                break
            noise = {name: max(error, gap(results, name).error) for name, error in noise.items()}
        outcomes = {name: self._outcome(gaps[name], error) for name, error in noise.items()}
        return {
            name: Judgement(
                max(outcomes.get(name, Outcome.SAME), Outcome(name in reference.random)), gaps[name]
            )
            for name in names
        }

    def _outcome(self, gap: Gap, noise: float) -> Outcome:
        """For a gap that is past the tolerance, given the one that rounding alone causes."""
        if not noise or gap.error > _NOISE_MARGIN * noise:
            return Outcome.DIFFERENT
        if max(gap.error, noise) > _CHAOS:
            return Outcome.CHAOTIC
        return Outcome.DIFFERENT if self.reference.strict else Outcome.SAME

    def _run(self, feed: Feed, probes: Sequence[str]) -> Results:
        if (key := tuple(probes)) not in self._paths:
            self._paths[key] = self.staged.variant(self.unseeded, probes)
        own = {
            value.name: feed[value.name] for value in self.model.graph.inputs if value.name in feed
        }
        return self.reference.runtime.run(self._paths[key], own, fresh=self.reference.is_random)


def lasting_differences(reference: Reference, judged: dict[str, Judgement]) -> list[str]:
    """The inner tensors whose difference reaches further, in order.

    Another tool may reuse a name for another value. Then all that follows from it agrees again.
    """
    spreads: set[Value] = set()
    lasting = []
    graph = reference.inference.model.graph
    reaches = set(graph.outputs)
    for node in reversed(graph):
        for value in node.outputs:
            judgement = judged.get(value.name)
            if value in reaches and (judgement is None or judgement.outcome is not Outcome.SAME):
                spreads.add(value)
                if judgement is not None and judgement.outcome is Outcome.DIFFERENT:
                    lasting.append(value.name)
        if not spreads.isdisjoint(node.outputs):
            reaches.update(node.inputs, node.captures())
    return lasting[::-1]


def _alike(ours: Node, theirs: Node) -> bool:
    return ours.key == theirs.key and ours.attributes == theirs.attributes


def _nudged(data: Any, ulps: int, rng: np.random.Generator) -> Any:
    """Whole numbers stay, since they are masks or counts rather than measurements."""
    if not isinstance(data, np.ndarray) or data.dtype.kind != "f":
        return data
    factor = 1 + ulps * float(np.finfo(data.dtype).eps) * rng.choice([-1, 1], data.shape)
    return np.where(data == np.round(data), data, data * factor).astype(data.dtype)
