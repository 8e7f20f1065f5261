"""Deciding whether a candidate's results in one run are the original's, rounding aside."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from graphopt.io import Annotations
from graphopt.ir import Graph, Model, Node, Value
from graphopt.runtimes.process import Results, RunError, Runtime
from graphopt.verify import survey
from graphopt.verify.inputs import Style
from graphopt.verify.measuring import NO_GAP, Gap, has_numbers
from graphopt.verify.reference import Reference
from graphopt.verify.rounding import Doubt, Outcome, Standard
from graphopt.verify.staging import Staged, take_samples
from graphopt.verify.trials import Trial


class Judgement(NamedTuple):
    outcome: Outcome
    gap: Gap


class Examination(NamedTuple):
    problem: str | None
    variable: str | None
    outputs: dict[str, Judgement]
    inner: dict[str, Judgement]  # Empty unless they were needed.
    actual: Results


class Judge:
    """Compares one candidate, on its own runtime, with the reference."""

    def __init__(
        self,
        reference: Reference,
        standard: Standard,
        model: Model,
        annotations: Annotations | None,
        runtime: Runtime,
        name: str,
    ) -> None:
        self.reference = reference
        self.standard = standard
        self.model = model
        self.runtime = runtime
        unseeded = survey.unseeded(model.graph)
        self.staged = Staged(model, annotations, reference.folder / name, unseeded)
        # With a seed from the same name, twin random nodes draw the same numbers.
        draws_alike = runtime is reference.runtime and all(
            name in reference.unseeded
            and node.function is None
            and _alike(node, reference.unseeded[name])
            for name, node in unseeded.items()
        )
        self.incomparable = set() if draws_alike else reference.random

    @cached_property
    def probes(self) -> list[str]:
        return survey.shared_tensors(self.reference.flow, self.model)

    @cached_property
    def _probed(self) -> Path:
        return self.staged.inspected(self.probes, {})

    def obstacle_to_deploying(self) -> str | None:
        """The runs have the runtime's optimizations off, but its users have them on."""
        runtime, original = self.runtime, self.reference
        error = runtime.refusal(self.staged.path) if runtime is original.runtime else None
        if error is None or runtime.refusal(original.staged.path):
            return None
        return f"the candidate doesn't load with the runtime's own optimizations on: {error}"

    def examine(self, trial: Trial, *, thorough: bool, look_inside: bool = False) -> Examination:
        """With `thorough`, inner tensors stand in for outputs that can't be compared."""
        try:
            actual = self._run(self.runtime, self.staged.plain, trial, ())
        except RunError as error:
            verb = "load" if error.loading else "run where the original does"
            return Examination(f"the candidate doesn't {verb}: {error}", None, {}, {}, {})
        gaps = self._gaps(trial, trial.expected, actual)
        outputs = self._judge(trial, trial.expected, actual, gaps, None)
        worst = max((judgement.outcome for judgement in outputs.values()), default=Outcome.SAME)
        is_grave = worst is Outcome.DIFFERENT or any(gap.reshaped for gap in gaps.values())
        wanted = look_inside or is_grave or (thorough and worst is not Outcome.SAME)
        inner = self._inside(trial) if wanted else {}
        for name, judgement in outputs.items():
            # Where the inner tensors show how little rounding there was, it excuses less.
            closer = inner.pop(name, judgement)
            if judgement.outcome not in (Outcome.CHAOTIC, Outcome.SATURATED):
                continue
            if closer.outcome is Outcome.DIFFERENT:
                outputs[name] = closer
            elif judgement.gap.reshaped and not _only_resized(inner):
                outputs[name] = judgement._replace(outcome=Outcome.DIFFERENT)
        judged, graph = inner | outputs, self.reference.inference.model.graph
        differing = _lasting_differences(graph, judged) if self.standard.max_error is None else []
        differing += [name for name in outputs if outputs[name].outcome is Outcome.DIFFERENT]
        if not differing:
            return Examination(None, None, outputs, inner, actual)
        first = differing[0]
        return Examination(self._problem(first, judged[first].gap), first, outputs, inner, actual)

    def _problem(self, name: str, gap: Gap) -> str:
        if (most := self.standard.max_error) is None or gap.reshaped:
            return f"the results first differ at {name}: {gap.detail}"
        return f"the relative error of {name} is {gap.relative:.3g}, past --max-error {most:g}"

    def _inside(self, trial: Trial) -> dict[str, Judgement]:
        """The inner tensors that hold numbers, and the outputs again. Empty if probing fails."""
        reference = self.reference
        if len(trial.rows) > 1 or not self.probes:
            return {}
        try:
            expected = reference.inspect(trial.rows, self.probes, {})
            actual = self._run(reference.runtime, self._probed, trial, self.probes)
        except RunError:
            return {}
        expected = {name: result for name, result in expected.items() if has_numbers(result)}
        gaps = self._gaps(trial, expected, actual)
        identical = {name: gap is NO_GAP for name, gap in gaps.items()}
        apart = survey.rounding_apart(reference.inference.model.graph, identical)
        return self._judge(trial, expected, actual, gaps, apart)

    def _gaps(self, trial: Trial, expected: Results, actual: Results) -> dict[str, Gap]:
        tolerance = self.standard.tolerance._replace(nan_as_infinity=trial.style is Style.SPOILED)
        return {name: tolerance.gap(result, actual.get(name)) for name, result in expected.items()}

    def _judge(
        self,
        trial: Trial,
        expected: Results,
        actual: Results,
        gaps: dict[str, Gap],
        noise_on: Collection[Value] | None,
    ) -> dict[str, Judgement]:
        standard = self.standard
        outcomes = dict.fromkeys(gaps.keys() & self.incomparable, Outcome.RANDOM)
        comparable = {name: gap for name, gap in gaps.items() if name not in outcomes}
        if (most := standard.max_error) is not None:
            outcomes |= {
                n: Outcome.DIFFERENT for n, gap in comparable.items() if gap.relative > most
            }
        elif doubts := {
            name: Doubt(expected[name], actual.get(name), gap, standard)
            for name, gap in comparable.items()
            if not gap.tolerated
        }:
            self._weigh(trial, doubts, noise_on)
            outcomes |= {name: doubt.outcome for name, doubt in doubts.items()}
        return {n: Judgement(outcomes.get(n, Outcome.SAME), gap) for n, gap in gaps.items()}

    def _weigh(self, trial: Trial, doubts: dict[str, Doubt], on: Collection[Value] | None) -> None:
        probes = () if on is None else self.probes
        for strong, steps in (
            (False, self.standard.weak_noise),
            (True, self.standard.strong_noise),
        ):
            runs = self.reference.noisy_runs(trial.rows, probes, steps, on)
            while wanting := [name for name in doubts if doubts[name].wants(strong=strong)]:
                if (results := next(runs, None)) is None:
                    break
                for name in wanting:
                    doubts[name].weigh(results[name], strong=strong)

    def _run(self, runtime: Runtime, path: Path, trial: Trial, probes: Sequence[str]) -> Results:
        adapter = self.reference.adapter
        feed = adapter.feed(trial.rows)
        own = {v.name: feed[v.name] for v in self.model.graph.inputs if v.name in feed}
        results = runtime.run(path, own, fresh=self.reference.is_random)
        return take_samples(results, probes) | adapter.aligned(
            adapter.actual(results), trial.expected
        )


def _only_resized(inner: dict[str, Judgement]) -> bool:
    """Whether all agrees up to a threshold, past which a few more or fewer items are kept."""
    kept = [judgement for judgement in inner.values() if not judgement.gap.reshaped]
    return bool(kept) and all(judgement.outcome is Outcome.SAME for judgement in kept)


def _lasting_differences(graph: Graph, judged: dict[str, Judgement]) -> list[str]:
    """The tensors whose difference reaches an output, in order.

    Another tool may reuse a name for another value. Then all that follows from it agrees again.
    """
    if all(judgement.outcome is not Outcome.DIFFERENT for judgement in judged.values()):
        return []
    spreads: set[Value] = set()
    lasting = []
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
