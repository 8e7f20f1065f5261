"""Timing one model on a runtime, as it would be deployed: with the runtime's optimizations on."""

from __future__ import annotations

import json
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from graphopt.runtimes.process import Feed, Runtime

_PROFILE_SECONDS = 0.3
_PROFILE_RUNS = 10  # A profile has several lines for each node and run.
_SUFFIX = "_kernel_time"


class NodeTime(NamedTuple):
    node: str
    operator: str
    seconds: float


class Stopwatch(Runtime):
    """The process holds no other model, so its memory is this one's."""

    def __init__(
        self, name: str, model: Path, feeds: Sequence[Feed], outputs: Sequence[str], threads: int
    ) -> None:
        super().__init__(name)
        self._command.append("--time")
        self._job = str(model), list(feeds), list(outputs), threads

    def load(self) -> float:
        """The seconds that loading takes. It also runs the model once, to warm it up."""
        seconds: float = self._ask(("load", *self._job, None))
        return seconds

    def laps(self, seconds: float, most: int) -> list[float]:
        """Of at least one run, and of more for that long. Each is the mean over the feeds."""
        laps: list[float] = self._ask(("laps", seconds, most))
        return laps

    def peak_bytes(self) -> int | None:
        """Beyond what the idle runtime takes. None where the system doesn't say."""
        peak: int | None = self._ask(("peak_bytes",))
        return peak

    def profile(self) -> list[NodeTime]:
        """ONNX Runtime's own nodes, costliest first. It loads anew, as profiling slows a run."""
        with tempfile.TemporaryDirectory(prefix="graphopt-") as folder:
            self._ask(("load", *self._job, str(Path(folder, "profile"))))
            runs = 1 + len(self.laps(_PROFILE_SECONDS, _PROFILE_RUNS))
            self._ask(("unload",))
            events = [e for file in Path(folder).iterdir() for e in _events(file)]
        durations = defaultdict(list)
        for name, operator, seconds in events:
            durations[name, operator].append(seconds)
        passes = runs * len(self._job[1])  # A node in a loop runs several times in each.
        times = (NodeTime(*key, median(d) * len(d) / passes) for key, d in durations.items())
        return sorted(times, key=lambda node: -node.seconds)


def _events(file: Path) -> list[tuple[str, str, float]]:
    """An If or a Loop is left out, since its time is that of the nodes in it."""
    # The runtime doesn't escape all names, and then the profile is lost, but not the timing.
    try:
        events = json.loads(file.read_bytes(), strict=False)
    except ValueError:
        return []
    return [
        (event["name"].removesuffix(_SUFFIX), event["args"]["op_name"], event["dur"] / 1e6)
        for event in events
        if event["name"].endswith(_SUFFIX)
        and event["args"]["op_name"] not in ("If", "Loop", "Scan")
    ]
