"""The suites: which tools run on which models, and what is measured of their output."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx

from benchmarks import correctness, synthetic
from benchmarks.corpus import MODEL, Feed, feeds_of, operators, stored_bytes
from benchmarks.race import Result, Track
from benchmarks.shapes import Shapes, judge, real_shapes
from benchmarks.tools import (
    FOR_RUNTIME,
    INFER,
    OPTIMIZER_PEERS,
    PEERS,
    PRECISION_PEERS,
    PRECISIONS,
    RUN_PASSES,
    SHAPE_PEERS,
    UPGRADE,
)

DECODER = "smollm_kv_dynamo"
FLOAT_TRANSFORMERS = (
    "bert_dynamo",
    "distilgpt2_ts",
    "minilm",
    "smollm_kv_dynamo",
    "t5_enc_dynamo",
    "vit_ts",
    "whisper_enc_ts",
)


@dataclass
class Sitting:
    """What the command line chose, and each suite's results so far."""

    track: Track
    folders: list[Path]
    tools: list[str] | None
    runs: int
    check_peers: bool
    sizes: list[int]
    gigabytes: float
    results: dict[str, list[Result]] = field(default_factory=dict)

    def choose(self, default: Sequence[str], on_request: Sequence[str] = ()) -> list[str]:
        if self.tools is None:
            return list(default)
        return [tool for tool in (*default, *on_request) if tool.split()[0] in self.tools]

    def inspect_optimized(self, folder: Path, result: Result, target: Path) -> None:
        source = folder / MODEL
        size = stored_bytes(target)
        result.figures["nodes_before"] = len(operators(source))
        result.figures["nodes"] = len(operators(target))
        result.figures["file_mb"] = size / 1e6
        result.figures["growth"] = size / stored_bytes(source)
        if self.check_peers or result.tool not in PEERS:
            result.checked = True
            correctness.check(folder, target)

    def race_optimizers(self, folder: Path, tools: list[str], runs: int) -> list[Result]:
        inspect = partial(self.inspect_optimized, folder)
        return self.track.race(folder.name, folder / MODEL, tools, runs, inspect)


def optimize(sitting: Sitting) -> Iterator[Result]:
    tools = sitting.choose([RUN_PASSES, *OPTIMIZER_PEERS])
    for folder in sitting.folders:
        yield from sitting.race_optimizers(folder, tools, sitting.runs)


def opset23(sitting: Sitting) -> Iterator[Result]:
    """The peers run at the model's own opset, unless the optimize suite has just run them."""
    earlier = sitting.results.get("optimize", [])
    for folder in sitting.folders:
        if folder.name in FLOAT_TRANSFORMERS:
            peers = [r for r in earlier if r.model == folder.name and r.tool in PEERS]
            tools = sitting.choose([UPGRADE] if peers else [UPGRADE, *OPTIMIZER_PEERS])
            yield from sitting.race_optimizers(folder, tools, runs=1)
            yield from peers


def inspect_latency(folder: Path, feed: Feed, result: Result, target: Path) -> None:
    result.figures["latency"] = correctness.latency_ratio(
        correctness.sessions_of(folder, target), feed
    )


def latency(sitting: Sitting) -> Iterator[Result]:
    tools = sitting.choose([RUN_PASSES, FOR_RUNTIME], on_request=OPTIMIZER_PEERS)
    for folder in sitting.folders:
        inspect = partial(inspect_latency, folder, feeds_of(folder)[0])
        yield from sitting.track.race(folder.name, folder / MODEL, tools, 1, inspect)


def inspect_precision(folder: Path, result: Result, target: Path) -> None:
    pair, feeds = correctness.sessions_of(folder, target), feeds_of(folder)
    result.figures.update(
        latency=geometric_mean(correctness.latency_ratio(pair, feed) for feed in feeds),
        error=max(correctness.first_output_error(pair, feed) for feed in feeds),
        file_mb=stored_bytes(target) / 1e6,
    )


def precision(sitting: Sitting) -> Iterator[Result]:
    tools = sitting.choose([*PRECISIONS, *PRECISION_PEERS])
    for folder in sitting.folders:
        if folder.name in FLOAT_TRANSFORMERS and folder.name != DECODER:
            inspect = partial(inspect_precision, folder)
            yield from sitting.track.race(folder.name, folder / MODEL, tools, 1, inspect)


def decoder_feed(folder: Path, batch: int, cached: int, new: int) -> Feed:
    """A real cache and real tokens, repeated to these sizes. Sample n has n pads on its left."""
    real, total = feeds_of(folder)[0], cached + new
    caches = {
        name: array.take(range(cached), axis=2, mode="wrap").repeat(batch, axis=0)
        for name, array in real.items()
        if name.startswith("past")
    }
    positions = np.arange(total) - np.arange(batch)[:, None]
    return caches | {
        "input_ids": np.resize(real["input_ids"], (batch, new)),
        "attention_mask": (positions >= 0).astype(np.int64),
        "position_ids": positions[:, cached:].clip(0),
    }


def decoding(sitting: Sitting) -> Iterator[Result]:
    tools = sitting.choose([RUN_PASSES, FOR_RUNTIME], on_request=OPTIMIZER_PEERS)
    for folder in (folder for folder in sitting.folders if folder.name == DECODER):
        for batch, cached, new in ((8, 1024, 1), (1, 16, 1), (1, 0, 1024)):
            name = f"batch {batch}, {cached:,} cached tokens, {new:,} new"
            inspect = partial(inspect_latency, folder, decoder_feed(folder, batch, cached, new))
            yield from sitting.track.race(name, folder / MODEL, tools, 1, inspect)


def inspect_shapes(feeds: list[Feed], runs: list[Shapes], result: Result, target: Path) -> None:
    resolved, ranked, wrong = judge(onnx.load(target, load_external_data=False), feeds, runs)
    result.figures.update(resolved=resolved, ranked=ranked, wrong=len(wrong))
    result.checked = True
    if wrong:
        raise RuntimeError(f"wrong shapes, such as {wrong[0]}")


def write_unannotated(source: Path, target: Path) -> None:
    model = onnx.load(source)
    del model.graph.value_info[:]
    onnx.save(model, target)


def shapes(sitting: Sitting) -> Iterator[Result]:
    """The tools get each model without its value_info, and must write it back annotated."""
    tools = sitting.choose([INFER, *SHAPE_PEERS])
    for folder in sitting.folders if tools else ():
        with tempfile.TemporaryDirectory(dir=sitting.track.scratch) as scratch:
            source = Path(scratch, MODEL)
            write_unannotated(folder / MODEL, source)
            feeds = feeds_of(folder)
            runs = real_shapes(source, feeds)
            inspect = partial(inspect_shapes, feeds, runs)
            for result in sitting.track.race(folder.name, source, tools, sitting.runs, inspect):
                # A tool that gives up has resolved nothing.
                result.figures = {"resolved": 0, "tensors": len(runs[0])} | result.figures
                yield result


def inspect_validity(result: Result, target: Path) -> None:
    """ONNX Runtime takes minutes to load the largest graphs, so only the checker sees them."""
    onnx.checker.check_model(target)
    result.figures["nodes"] = len(operators(target))


def scaling(sitting: Sitting) -> Iterator[Result]:
    tools = sitting.choose([RUN_PASSES, INFER], on_request=PEERS)
    for graph in synthetic.GRAPHS:
        smallest: dict[str, float] = {}
        for size in sorted(sitting.sizes):
            with tempfile.TemporaryDirectory(dir=sitting.track.scratch) as scratch:
                source = Path(scratch, MODEL)
                onnx.save(graph(size), source)
                name = f"{graph.__name__}, {size:,}"
                results = sitting.track.race(name, source, tools, sitting.runs, inspect_validity)
            for result in results:
                if result.fault is None and size == min(sitting.sizes):
                    smallest[result.tool] = result.figures["seconds"]
                elif result.fault is None and result.tool in smallest:
                    result.figures["slowdown"] = result.figures["seconds"] / smallest[result.tool]
            yield from results


def large(sitting: Sitting) -> Iterator[Result]:
    """Needs twice the weights' size on disk."""
    tools = sitting.choose([RUN_PASSES, INFER], on_request=PEERS)
    with tempfile.TemporaryDirectory(dir=sitting.track.scratch) as scratch:
        folder = Path(scratch, f"{sitting.gigabytes:g} GB of weights")
        folder.mkdir()
        synthetic.write_large(folder, sitting.gigabytes)
        yield from sitting.race_optimizers(folder, tools, runs=1)


SUITES: dict[str, Callable[[Sitting], Iterator[Result]]] = {
    suite.__name__: suite
    for suite in (optimize, shapes, latency, precision, decoding, opset23, scaling, large)
}
