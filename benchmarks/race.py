"""Time tools against each other on one model, as whole processes."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from benchmarks import synthetic
from benchmarks.corpus import MODEL, model_files
from benchmarks.tools import command

# A small launcher does the timing, because a child inherits its parent's peak memory at fork.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status) & 255)
"""
TIMED_OUT = 124  # The exit status of timeout(1).


@dataclass
class Result:
    """One tool on one model."""

    model: str
    tool: str
    samples: list[float] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    checked: bool = False
    fault: str | None = None


Inspector = Callable[[Result, Path], None]
"""Adds figures about an output file to a result, and raises if that output is wrong."""


@dataclass(frozen=True)
class Track:
    """Where the programs are, and the conditions under which all of them run."""

    graphopt: Path
    peers: Path
    scratch: Path
    timeout: int

    def race(
        self, model: str, source: Path, tools: Sequence[str], runs: int, inspect: Inspector
    ) -> list[Result]:
        """The tools take turns, so that a slow spell of the machine hits them alike."""
        results = [Result(model, tool) for tool in tools]
        for run in range(1, runs + 1):
            for result in results:
                if result.fault:
                    continue
                print(f"{model}: {result.tool}, run {run} of {runs}", file=sys.stderr)
                with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                    target = Path(folder, MODEL)
                    try:
                        self.warm_up(result.tool, source)
                        self.measure(result, source, target)
                        if run == runs:
                            inspect(result, target)
                    except Exception as error:  # Whatever goes wrong is this tool's verdict.
                        result.fault = " ".join(f"{error}".split())[:160] or repr(error)
        return results

    def warm_up(self, tool: str, source: Path) -> None:
        """Have the model and the tool's own files in the page cache, which forgets idle ones.

        Otherwise the peers, which share an environment, keep each other's files warm.
        """
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            tiny = Path(folder, "tiny.onnx")
            onnx.save(synthetic.deep_chain(5), tiny)
            self.measure(Result("tiny", tool), tiny, Path(folder, MODEL))
        for path in model_files(source):
            with path.open("rb") as file:
                while file.read(1 << 24):
                    pass

    def measure(self, result: Result, source: Path, target: Path) -> None:
        words = command(result.tool, self.graphopt, self.peers, source, target)
        done = subprocess.run(
            [sys.executable, "-S", "-c", LAUNCHER, "timeout", str(self.timeout), *words],
            cwd=target.parent,  # ort-symbolic leaves a copy of the model there when it fails.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode == TIMED_OUT:
            raise RuntimeError(f"not done in {self.timeout} s")
        if done.returncode or not target.exists():
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise RuntimeError(f"exit {done.returncode}: {last_line or 'no output'}")
        seconds, megabytes = map(float, done.stdout.split())
        result.samples.append(seconds)
        result.figures["seconds"] = statistics.median(result.samples)
        result.figures["peak_mb"] = max(megabytes, result.figures.get("peak_mb", 0))
