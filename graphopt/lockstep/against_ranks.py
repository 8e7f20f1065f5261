"""Optimized ranks against the ranks as they were, both in lockstep."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.inference import Inference
from graphopt.ir import Model, Value
from graphopt.lockstep.running import Lockstep, Ranks, stand_in
from graphopt.options.assumptions import Assumption
from graphopt.verify import VerifyOptions
from graphopt.verify.adapters import Adapter
from graphopt.verify.reference import Reference
from graphopt.verify.runtime import Feed, Results, RunError
from graphopt.verify.tally import Verdict
from graphopt.verify.tracing import Place
from graphopt.verify.verdict import verify


def verify_against_ranks(
    before: Sequence[Model],
    after: Ranks,
    equal: Collection[str],
    options: VerifyOptions,
    assumed: Assumption,
) -> Verdict:
    """One entry a rank. Each gets other data, apart from the `equal` inputs."""
    share, collect = partial(_share, before, equal), partial(_collect, before)
    with (
        closing(Lockstep([(model, None) for model in before], share, collect)) as ours,
        closing(Lockstep(after, share, collect)) as theirs,
    ):
        verdict = verify(
            before[0],
            stand_in(before[0]),
            options,
            assumed=assumed,
            adapter=Adapter(),
            runtime=theirs,
            staging=partial(_staged, ours, len(before)),
        )
        stuck = ours.findings() if verdict.outcome == "failed" and not verdict.runs else []
        return verdict._replace(findings=(stuck or theirs.findings()) + verdict.findings)


def _share(models: Sequence[Model], equal: Collection[str], feed: Feed) -> list[Feed]:
    return [
        {
            own.name: feed[first.name]
            if first.name in equal
            else _varied(feed[first.name], own, rank)
            for first, own in zip(models[0].graph.inputs, model.graph.inputs, strict=False)
            if first.name in feed
        }
        for rank, model in enumerate(models)
    ]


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


def _collect(models: Sequence[Model], outputs: list[list[Any]]) -> Results:
    return {
        _on_rank(port.name, rank): result
        for rank, results in enumerate(outputs)
        for port, result in zip(models[rank].graph.ports, results, strict=True)
    }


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
