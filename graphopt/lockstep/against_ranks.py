"""Optimized ranks against the ranks as they were, both in lockstep."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphopt.inference import Inference
from graphopt.io import Annotations
from graphopt.ir import Model, Value
from graphopt.lockstep.running import Lockstep, Ranks, stand_in
from graphopt.options.assumptions import Assumption
from graphopt.replica import ReplicaOptions
from graphopt.replica.counting import collectives_in, count_replicas
from graphopt.replica.options import Declarations, is_broadcast
from graphopt.runtimes.process import Feed, Results, RunError
from graphopt.verify import VerifyOptions
from graphopt.verify.adapters import Adapter
from graphopt.verify.reference import Reference
from graphopt.verify.sampling import sample_feeds
from graphopt.verify.tally import Verdict
from graphopt.verify.tracing import Place
from graphopt.verify.verdict import verify

_USUAL_COUNT = 2  # Of ranks, where nothing says how many there are.


class RankFile(NamedTuple):
    before: Model
    after: Model
    annotations: Annotations | None
    adapter: Adapter  # Between the two interfaces.


def verify_against_ranks(
    files: Sequence[RankFile], said: ReplicaOptions, options: VerifyOptions, assumed: Assumption
) -> Verdict:
    """Each rank gets other data, apart from the inputs that are declared equal."""
    first, ranks = files[0].before, _Ranks(files, said)
    before, after = ranks.before, ranks.after
    with (
        closing(Lockstep(before, ranks.feeds_before, ranks.results_before)) as ours,
        closing(Lockstep(after, ranks.feeds_after, ranks.results_after)) as theirs,
    ):
        verdict = verify(
            first,
            stand_in(first),
            options,
            assumed=assumed,
            adapter=Adapter(),
            runtime=theirs,
            staging=partial(_staged, ours, len(before)),
        )
        stuck = ours.findings() if verdict.outcome == "failed" and not verdict.runs else []
        return verdict._replace(findings=(stuck or theirs.findings()) + verdict.findings)


@contextmanager
def runs_in_lockstep(
    files: Sequence[RankFile], said: ReplicaOptions, options: VerifyOptions
) -> Iterator[tuple[list[Feed], Callable[[Feed], Results]]]:
    """Sample feeds, and what runs the new ranks. Inputs that only those have go to all alike."""
    ranks = _Ranks(files, said)
    with closing(Lockstep(ranks.before, ranks.feeds_before, ranks.results_before)) as ours:
        staging = partial(_staged, ours, len(ranks.files))
        feeds = sample_feeds(files[0].before, options, staging=staging)
    old = {value.name for value in ranks.inputs}

    def share(feed: Feed) -> list[Feed]:
        added = {name: data for name, data in feed.items() if name not in old}
        return [own | added for own in ranks.feeds_after(feed)]

    with closing(Lockstep(ranks.after, share, ranks.results_after)) as theirs:
        yield feeds, partial(theirs.run, Path())


class _Ranks:
    def __init__(self, files: Sequence[RankFile], said: ReplicaOptions) -> None:
        first = files[0].before
        count = count_replicas(first, len(files), collectives_in(first), said.replicas)
        self.files = files if len(files) > 1 else [files[0]] * (count or _USUAL_COUNT)
        self.before: Ranks = [(file.before, None) for file in self.files]
        self.after: Ranks = [(file.after, file.annotations) for file in self.files]
        self.inputs = (graph := files[0].before.graph).inputs
        starts = Declarations(said, graph, edited=True).starts
        self.equal = {value for value in self.inputs if value in starts and starts[value].equal}
        self.equal |= {value for value in self.inputs if is_broadcast(files[0].before, value)}

    def feeds_before(self, feed: Feed) -> list[Feed]:
        feeds: list[Feed] = []
        for rank, file in enumerate(self.files):
            own = {
                twin.name: _varied(feed[value.name], twin, 0 if value in self.equal else rank)
                for value, twin in zip(self.inputs, file.before.graph.inputs, strict=False)
                if value.name in feed
            }
            feeds += file.adapter.admitted([own])
        return feeds

    def feeds_after(self, feed: Feed) -> list[Feed]:
        pairs = zip(self.files, self.feeds_before(feed), strict=True)
        return [file.adapter.feed([own]) for file, own in pairs]

    def results_before(self, outputs: list[list[Any]]) -> Results:
        pairs = zip(self.files, outputs, strict=True)
        return _together(f.adapter.expected([_named(f.before, own)]) for f, own in pairs)

    def results_after(self, outputs: list[list[Any]]) -> Results:
        pairs = zip(self.files, outputs, strict=True)
        return _together(f.adapter.actual(_named(f.after, own)) for f, own in pairs)


def _varied(data: Any, value: Value, rank: int) -> Any:
    """The same entries in another order, in the rank's own sizes. Lists of sizes stay."""
    if not rank or not isinstance(data, np.ndarray) or value.info is None:
        return data
    dims = value.info.type.tensor_type.shape.dim
    if len(dims) == data.ndim:
        shape = [max(dim.dim_value, 0) or size for dim, size in zip(dims, data.shape, strict=True)]
        data = np.resize(data, shape)
    if data.dtype.kind == "f" and data.size == 1:
        return (data / (rank + 1)).astype(data.dtype).reshape(data.shape)
    return np.roll(data, rank) if data.dtype.kind == "f" or data.ndim > 1 else data


def _named(model: Model, outputs: list[Any]) -> Results:
    return {port.name: result for port, result in zip(model.graph.ports, outputs, strict=True)}


def _together(ranks: Iterable[Results]) -> Results:
    return {_on_rank(name, rank): own[name] for rank, own in enumerate(ranks) for name in own}


def _on_rank(name: str, rank: int) -> str:
    return f"{name} on rank {rank}" if rank else name


class _RanksReference(Reference):
    """The first rank tells what inputs suit them all. Nothing can be added to its graph."""

    def trace(self, places: Collection[Place]) -> None:
        pass

    def inspect(self, rows: Sequence[Feed], probes: Sequence[str], factors: Feed) -> Results:
        if probes:
            raise RunError("the inner tensors of ranks aren't probed", loading=True)
        return self.run(rows)[0]


@contextmanager
def _staged(
    runtime: Lockstep, count: int, inference: Inference, adapter: Adapter, seed: int
) -> Iterator[Reference]:
    with tempfile.TemporaryDirectory(prefix="graphopt-") as folder:
        reference = _RanksReference(inference, adapter, runtime, Path(folder), seed)
        reference.random = {_on_rank(n, rank) for n in reference.random for rank in range(count)}
        yield reference
