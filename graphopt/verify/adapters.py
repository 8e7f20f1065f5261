"""Comparing a candidate whose interface differs from the original's on purpose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.ir import DType
from graphopt.runtimes.process import Feed, Results


class Adapter:
    """Translates between two interfaces. This one changes nothing: override what differs.

    `expected` and `actual` both give results under the original's output names.
    """

    rows = 1
    """One run of the candidate stands for up to this many of the original, all of one size."""

    def admitted(self, feeds: Sequence[Feed]) -> Sequence[Feed]:
        """The nearest feeds of the original that the candidate can be given without loss."""
        return feeds

    def feed(self, feeds: Sequence[Feed]) -> Feed:
        """What the candidate gets for these admitted feeds."""
        return feeds[0]

    def expected(self, results: Sequence[Results]) -> Results:
        """What the candidate owes of the original's results."""
        return results[0]

    def actual(self, results: Results) -> Results:
        """The candidate's results in the original's terms."""
        return results

    def aligned(self, actual: Results, expected: Results) -> Results:
        """The same again, for results that only the expected shapes tell how to put together."""
        return actual


class Retyped(Adapter):
    """For inputs and outputs that are float16 in one model and float32 in the other."""

    def __init__(
        self, inputs: Mapping[str, tuple[DType, DType]], outputs: Mapping[str, tuple[DType, DType]]
    ) -> None:
        self.ours = {name: types[0] for name, types in (*inputs.items(), *outputs.items())}
        self.theirs = {name: types[1] for name, types in inputs.items()}

    def admitted(self, feeds: Sequence[Feed]) -> Sequence[Feed]:
        return [_cast(_cast(feed, self.theirs), self.ours) for feed in feeds]

    def feed(self, feeds: Sequence[Feed]) -> Feed:
        return _cast(feeds[0], self.theirs)

    def actual(self, results: Results) -> Results:
        return _cast(results, self.ours)


def _cast(arrays: Mapping[str, Any], types: Mapping[str, DType]) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        return {n: a.astype(types[n].numpy) if n in types else a for n, a in arrays.items()}
