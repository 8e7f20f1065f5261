"""Plant seeded faults in the models of a corpus, and count those that `graphopt verify` catches.

A fault counts if the model still runs on the corpus's own feeds, and an output moves by more than
1%. Exits with 1 if under 98% of those fail, or over 1% pass.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from benchmarks.corpus import MODEL, Feed, feeds_of, open_session
from benchmarks.faults import Fault, faulty_models

_OUTCOMES = ("failed", "partial", "passed")
_TRIES_PER_FAULT = 8


def results_of(path: Path, feeds: list[Feed], seconds: float) -> Iterator[dict[str, Any]]:
    """A run is stopped after `seconds`, since a fault can make a loop endless."""
    session = open_session(path)
    names = [output.name for output in session.get_outputs()]
    for feed in feeds:
        options = ort.RunOptions()
        watchdog = threading.Timer(seconds, setattr, (options, "terminate", True))
        watchdog.start()
        try:
            results = session.run(None, feed, options)
        finally:
            watchdog.cancel()
        yield dict(zip(names, results, strict=True))


def is_moved(before: Any, after: Any, *, by_shape: bool) -> bool:
    if isinstance(before, list):  # A ZipMap's probabilities.
        before, after = (np.array([list(row.values()) for row in rows]) for rows in (before, after))
    if before.shape != after.shape or by_shape:
        return bool(before.shape != after.shape)
    with np.errstate(all="ignore"):
        distance = np.linalg.norm(before.astype(float) - after)
    return not distance <= 0.01 * np.linalg.norm(before.astype(float))


def harmful_faults(
    folder: Path, original: Path, faulty: Path, rng: Random, tries: int
) -> Iterator[Fault]:
    """Each is in the file `faulty` until the next is asked for."""
    listing = folder / "shape_only.txt"
    chaotic = listing.read_text().split() if listing.exists() else []
    feeds = feeds_of(folder)
    start = time.monotonic()
    expected = list(results_of(original, feeds, 600))
    patience = 2 + 5 * (time.monotonic() - start)
    for fault, model in itertools.islice(faulty_models(original, rng), tries):
        faulty.write_bytes(model.SerializeToString())
        try:
            pairs = zip(expected, results_of(faulty, feeds, patience), strict=True)
            harms = any(is_moved(a[n], b[n], by_shape=n in chaotic) for a, b in pairs for n in a)
        except Exception:  # The runtime's errors have no common base class.
            continue  # Any run would show a fault that keeps the model from running.
        if harms:
            yield fault


def outcomes_on(folder: Path, args: argparse.Namespace) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        original, faulty = Path(scratch, MODEL), Path(scratch, "faulty.onnx")
        onnx.save(
            onnx.load(folder / MODEL), original, save_as_external_data=True, size_threshold=4096
        )
        rng = Random(f"{args.seed} {folder.name}")
        faults = harmful_faults(folder, original, faulty, rng, args.faults * _TRIES_PER_FAULT)
        for fault in itertools.islice(faults, args.faults):
            command = [args.graphopt, "verify", original, faulty, "--format", "json"]
            report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
            outcome = (report["verification"] or {"outcome": "crashed"})["outcome"]
            outcomes[outcome] += 1
            if outcome != "failed":
                print(f"{folder.name}: {outcome}: {fault.kind} at {fault.node}", file=sys.stderr)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.catching", description=__doc__)
    parser.add_argument("corpus", type=Path, nargs="+", help="folders of models, or single ones")
    parser.add_argument("--faults", type=int, default=10, help="a model (default: 10)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--graphopt", default=Path(sys.executable).with_name("graphopt"))
    args = parser.parse_args()

    def row(name: str, counts: Counter[str]) -> None:
        cells = (name, counts.total(), *(counts[outcome] for outcome in _OUTCOMES))
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    print("| Model | Faults | Failed | Partial | Passed |\n|---|---|---|---|---|")
    total: Counter[str] = Counter()
    for path in (path for corpus in args.corpus for path in sorted(corpus.rglob(MODEL))):
        outcomes = outcomes_on(path.parent, args)
        row(path.parent.name, outcomes)
        total += outcomes
    row("all", total)
    count = total.total()
    return int(not count or total["failed"] < 0.98 * count or total["passed"] > 0.01 * count)


if __name__ == "__main__":
    sys.exit(main())
