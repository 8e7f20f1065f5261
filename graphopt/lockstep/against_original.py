"""The ranks, run in lockstep, against the unsharded model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from graphopt.inference import Pins
from graphopt.ir import Array
from graphopt.lockstep.running import Lockstep, stand_in
from graphopt.options.assumptions import Assumption
from graphopt.placement.interface import Interface, Output, Portion, tilings
from graphopt.runtimes.process import Feed, Results
from graphopt.verify import VerifyOptions
from graphopt.verify.adapters import Adapter
from graphopt.verify.tally import Verdict
from graphopt.verify.verdict import verify

# What a proof assumes too. A dim name ties together what the ranks split.
_ALWAYS_ASSUMED = Assumption.DIM_NAMES | Assumption.FINITE | Assumption.NONEMPTY


def verify_against_original(
    interface: Interface, options: VerifyOptions, pins: Pins, assumed: Assumption
) -> Verdict:
    original, adapter = interface.original.model, Parts(interface)
    fixed = {interface.original.symbols.text(dim): size for dim, size in interface.sizes.items()}
    ranks = [(rank.model, None) for rank in interface.ranks]
    with closing(Lockstep(ranks, adapter.share, adapter.collect)) as runtime:
        verdict = verify(
            original,
            stand_in(original),
            options,
            pins=pins._replace(dims={**fixed, **pins.dims}),
            assumed=assumed | _ALWAYS_ASSUMED,
            adapter=adapter,
            runtime=runtime,
        )
        return verdict._replace(findings=runtime.findings() + verdict.findings)


class Parts(Adapter):
    """Splits the original's inputs among the ranks, and joins their outputs."""

    def __init__(self, interface: Interface) -> None:
        self.interface = interface

    def admitted(self, feeds: Sequence[Feed]) -> Sequence[Feed]:
        """A dim that the ranks divide is filled up to a multiple, with its first entries."""
        feed = dict(feeds[0])
        for each in self.interface.inputs:
            for axis, size in enumerate(each.shape):
                data, count = feed[each.value.name], self.interface.multiples.get(size, 1)
                if count > 1 and (length := data.shape[axis]) % count:
                    indices = np.arange(length + -length % count)
                    feed[each.value.name] = data.take(indices, axis, mode="wrap")
        return [feed]

    def share(self, feed: Feed) -> list[Feed]:
        return [
            {
                twin.name: _part(feed[each.value.name], each.portions[rank])
                for each in self.interface.inputs
                if (twin := each.twins[rank]) is not None
            }
            for rank in range(len(self.interface.ranks))
        ]

    def collect(self, outputs: list[list[Any]]) -> Results:
        return {
            each.name: [outputs[rank][place] for rank, place in each.places.items()]
            for each in self.interface.outputs
        }

    def aligned(self, actual: Results, expected: Results) -> Results:
        outputs = self.interface.outputs
        return {
            each.name: _joined(each, actual[each.name], expected[each.name]) for each in outputs
        }


def _region(shape: tuple[int, ...], portion: Portion) -> tuple[Any, ...]:
    spans = (portion.get(axis, (0, 1)) for axis in range(len(shape)))
    return (*(slice(int(a * n), int(b * n)) for (a, b), n in zip(spans, shape, strict=True)), ...)


def _part(data: Any, portion: Portion) -> Any:
    return np.ascontiguousarray(data[_region(data.shape, portion)]) if portion else data


def _joined(output: Output, parts: list[Any], expected: Any) -> Any:
    """The whole that the parts make. Where ranks hold copies, the worst copy stands for all."""
    if not all(isinstance(each, np.ndarray) for each in (expected, *parts)):
        return max(parts, key=lambda part: _distance(part, expected))
    if output.join == "sum" and len({part.shape for part in parts}) == 1:
        return np.asarray(sum(parts))
    wholes = []
    axis = output.join if isinstance(output.join, int) else None
    for portions in tilings(expected.shape, [part.shape for part in parts], axis):
        whole = np.empty(expected.shape, parts[0].dtype)
        regions = [_region(whole.shape, portion) for portion in portions]
        pairs = zip(regions, parts, strict=True)
        for region, part in sorted(pairs, key=lambda p: _distance(p[1], expected[p[0]])):
            whole[region] = part
        wholes.append(whole)
    if wholes:
        return min(wholes, key=lambda whole: _distance(whole, expected))
    # The comparison must fail, on a shape that shows why.
    return next((part for part in parts if part.shape != expected.shape), np.stack([parts[0]] * 2))


def _distance(actual: Any, expected: Any) -> float:
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return max(map(_distance, actual, expected), default=0.0)
    a: Array = np.asarray(actual)
    b: Array = np.asarray(expected)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return np.inf
    if a.dtype.kind != "f":
        return float(np.sum(a != b))
    with np.errstate(all="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
