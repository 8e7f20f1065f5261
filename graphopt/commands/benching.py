"""`graphopt bench`."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from graphopt.api.extensions import extended
from graphopt.findings import Code, Exit, Finding, ModelError, UsageError, VerificationError
from graphopt.inference import Inference, Pins, infer_model
from graphopt.io import read_model, require_weights
from graphopt.io.stored import stored_size
from graphopt.ir import Model, Value
from graphopt.report.model import Benchmark, NodeTime, Report, Timing
from graphopt.report.wording import bar
from graphopt.runtimes import load_target
from graphopt.runtimes.process import Feed, RunError, require_runtime
from graphopt.runtimes.stopwatch import Stopwatch
from graphopt.symbolic import Symbol, symbols_of
from graphopt.verify import VerifyOptions
from graphopt.verify.interfaces import narrowed
from graphopt.verify.sampling import sample_feeds

_TURN_SECONDS = 0.05  # Short, so that a busy moment of the machine hits all models alike.
_TURN_RUNS = 2000
_LEAST_TURNS = 5
_LISTED_NODES = 50


class BenchOptions(NamedTuple):
    target: str | None
    threads: int  # 0 leaves it to the runtime.
    seconds: float  # For each model.
    max_ratio: float | None
    inputs: VerifyOptions


def bench_files(
    paths: Sequence[Path],
    options: BenchOptions,
    progress: Callable[[str], object],
    ops: Any,
    trust_declared: bool,
    **pins: Any,
) -> Report:
    runtime = _runtime(options, len(paths))
    report = Report("bench", str(paths[0]), [*map(str, paths[1:])])
    progress("preparing inputs")
    with extended(ops):
        models = [read_model(path) for path in paths]
        for model in models:
            require_weights(model)
        feeds = _feeds(models, options.inputs, Pins(**pins), report)
    with ExitStack() as stack:
        entrants = [
            stack.enter_context(closing(_Entrant(model, own, runtime, options.threads)))
            for model, own in zip(models, feeds, strict=True)
        ]
        for entrant in entrants:
            progress(f"loading {entrant.name}")
            entrant.load()
        _race(entrants, options.seconds * len(entrants), progress)
        progress("profiling")
        first = float(np.median(entrants[0].laps))
        timings = [entrant.timing(first, profiled=runtime == "onnxruntime") for entrant in entrants]
    report.benchmark = Benchmark(entrants[0].watch.backend.title, options.threads or None, timings)
    if options.max_ratio is not None:
        report.findings += _too_slow(timings, options.max_ratio)
    if any(finding.severity == "error" for finding in report.findings):
        report.exit_code = int(Exit.MODEL)
    return report


def _runtime(options: BenchOptions, count: int) -> str:
    if options.max_ratio is not None and count < 2:
        raise UsageError("--max-ratio compares with the first model, so it needs a second")
    target = load_target(options.target or "onnxruntime")
    if target.runtime is None:
        raise UsageError(f"graphopt can't start {target.name}, so it can't time models on it")
    require_runtime(target.runtime, "timing")
    return target.runtime


def _feeds(
    models: Sequence[Model], options: VerifyOptions, pins: Pins, report: Report
) -> list[list[Feed]]:
    """The same for all models, as far as they take the same inputs."""
    with ExitStack() as stack:
        first, *others = inferences = [stack.enter_context(closing(Inference(m))) for m in models]
        shared = pins
        for other in others:
            shared = narrowed(first, other, shared)
        common, feeds = _samples(models[0], options, shared), []
        for inference in inferences:
            model, names = inference.model, {value.name for value in inference.model.graph.inputs}
            if all(_takes(inference, value, common[0]) for value in model.graph.inputs):
                feeds.append([{n: feed[n] for n in feed if n in names} for feed in common])
                continue
            feeds.append(_samples(model, options, pins._replace(shapes={}, values={})))
            message = f"{model.path} takes other inputs than the first model, and gets its own"
            hint = "the ratio is fair only if their sizes agree; pin them with --dim"
            report.findings.append(Finding(Code.OTHER_INPUTS, "warning", message, hint=hint))
        return feeds


def _takes(inference: Inference, value: Value, feed: Feed) -> bool:
    fact, data = inference.fact(value), feed.get(value.name)
    if not isinstance(data, np.ndarray):
        return data is not None or value.initializer is not None
    sizes = zip(fact.shape or (), data.shape, strict=False)
    fits = all(dim == size for dim, size in sizes if isinstance(dim, int))
    return fits and fact.dtype is fact.dtype.of(data)


def _samples(model: Model, options: VerifyOptions, pins: Pins) -> list[Feed]:
    if not options.input_data:
        with closing(infer_model(model, pins, False)) as inference:
            pins = pins._replace(dims={**dict.fromkeys(_batch_dims(inference), 1), **pins.dims})
    try:
        return sample_feeds(model, options, count=1, pins=pins)
    except VerificationError as error:
        raise ModelError(f"{model.path}: {error}", Code.NOT_TIMED) from None


def _batch_dims(inference: Inference) -> list[str]:
    """The free dims that only ever lead an input."""
    shapes = [inference.fact(value).shape or () for value in inference.model.graph.inputs]
    inner = symbols_of([dim for shape in shapes for dim in shape[1:]])
    leading = (shape[0] for shape in shapes if len(shape) > 1)
    return [inference.symbols.text(d) for d in leading if isinstance(d, Symbol) and d not in inner]


class _Entrant:
    def __init__(self, model: Model, feeds: Sequence[Feed], runtime: str, threads: int) -> None:
        assert model.path is not None
        self.name = os.fspath(model.path)
        self.file_bytes = stored_size(model)
        self.inputs = {name: list(np.shape(data)) for name, data in feeds[0].items()}
        outputs = [port.name for port in model.graph.ports]
        self.watch = Stopwatch(runtime, model.path, feeds, outputs, threads)
        self.load_seconds = 0.0
        self.laps: list[float] = []

    def load(self) -> None:
        with self._blamed():
            self.load_seconds = self.watch.load()

    def take_turn(self) -> None:
        with self._blamed():
            self.laps += self.watch.laps(_TURN_SECONDS, _TURN_RUNS)

    def timing(self, first: float, *, profiled: bool) -> Timing:
        low, middle, high = map(float, np.percentile(self.laps, (25, 50, 75)))
        with self._blamed():
            peak = self.watch.peak_bytes()
            nodes = self.watch.profile() if profiled else []
        self.close()
        total, operators = (
            sum(node.seconds for node in nodes) or 1.0,
            defaultdict[str, float](float),
        )
        for node in nodes:
            operators[node.operator] += node.seconds / total
        return Timing(
            self.name,
            self.inputs,
            len(self.laps),
            middle,
            low,
            high,
            middle / first,
            self.load_seconds,
            peak,
            self.file_bytes,
            dict(sorted(operators.items(), key=lambda pair: -pair[1])),
            [NodeTime(*node, node.seconds / total) for node in nodes[:_LISTED_NODES]],
        )

    def close(self) -> None:
        self.watch.close()

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            title, verb = self.watch.backend.title, "load" if error.loading else "run"
            raise ModelError(
                f"{title} doesn't {verb} {self.name}: {error}", Code.NOT_TIMED
            ) from None


def _race(entrants: Sequence[_Entrant], seconds: float, progress: Callable[[str], object]) -> None:
    start, turns, done = perf_counter(), 0, 0.0
    while done < 1:
        progress(f"timing [{bar(done, 1):20}] {done:.0%}")
        for entrant in entrants:
            entrant.take_turn()
        turns += 1
        done = min(turns / _LEAST_TURNS, (perf_counter() - start) / seconds if seconds else 1)


def _too_slow(timings: Sequence[Timing], most: float) -> Iterator[Finding]:
    for timing in timings[1:]:
        if timing.ratio > most:
            message = f"{timing.model} takes {timing.ratio:.3g} of the first model's time"
            yield Finding(Code.TOO_SLOW, "error", f"{message}; --max-ratio allows {most:g}")
