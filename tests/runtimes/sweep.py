"""python -m tests.runtimes.sweep TARGET [--random COUNT] [-k PATTERN]

Whether a target's file tells the truth, on models that it wasn't measured with: ONNX's node cases,
or random graphs. Each is optimized for the target, and if that succeeds, run on its runtime.
"""

import argparse
import re
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx

import graphopt
from graphopt.runtimes import load_target
from graphopt.runtimes.process import RunError, Runtime
from tests.fuzzing.cases import generate
from tests.lowering.conformance import RANDOM, variants
from tests.support import node_cases


def conformance_cases():
    for case, inputs, _ in node_cases():
        if not RANDOM.search(case.name) and "expanded" not in case.name:
            *_, (_, model, feed) = (v for v in variants(case.model, inputs) if "sym" not in v[0])
            yield case.name, model, feed


def random_cases(seeds):
    for seed in seeds:
        case = generate(seed, may_mutate=False)
        feed = max(case.feeds.values(), key=lambda f: sum(map(np.size, f.values())), default=None)
        if feed and all(np.size(a) and np.isfinite(np.float64(a)).all() for a in feed.values()):
            yield f"seed {seed}", with_sizes_of(feed, case.model), feed


def with_sizes_of(feed, model):
    for info in model.graph.input:
        for dim, size in zip(
            info.type.tensor_type.shape.dim, np.shape(feed.get(info.name)), strict=False
        ):
            dim.dim_value = size
    return model


def differs(expected, actual):
    if np.size(expected) != np.size(actual):
        return True
    a, b = (np.asarray(array, np.float64).ravel() for array in (expected, actual))
    scale = np.abs(a[np.abs(a) < 1e8]).max(initial=1e-3)
    step = 2e-2 if expected.dtype == np.float16 else 1e-3
    return not np.allclose(a, b, step, step * scale, equal_nan=True)


def verdict(model, feed, target, judge, runtime, path):
    """'void' if ONNX Runtime can't judge it; else 'right', 'refused', 'unusable' or 'wrong'."""
    onnx.save(model, path)
    if not load_target(target).defaults:
        stored = {tensor.name for tensor in model.graph.initializer}
        feed = {name: array for name, array in feed.items() if name not in stored}
    try:
        expected = judge.run(path, feed, fresh=True)
    except RunError:
        return "void", ""
    arrays = (*feed.values(), *expected.values())
    if not all(isinstance(a, np.ndarray | np.generic) and a.dtype.kind in "fiub" for a in arrays):
        return "void", ""
    result = graphopt.optimize(model, target=target)
    if result.report.exit_code:
        return "refused", result.report.findings[-1].message
    result.save(path)
    try:
        actual = runtime.run(path, feed, fresh=True, outputs=list(expected))
    except RunError as error:
        return "unusable", str(error)[-200:]
    wrong = [name for name in expected if differs(expected[name], actual[name])]
    return ("wrong", wrong[0]) if wrong else ("right", "")


def verdicts(cases, target):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Runtime()) as judge,
        closing(Runtime(load_target(target).runtime)) as runtime,
    ):
        path = Path(folder, "model.onnx")
        for name, model, feed in cases:
            yield name, *verdict(model, feed, target, judge, runtime, path), path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("--random", type=int, default=0, help="so many random graphs instead")
    parser.add_argument("--seed", type=int, default=0, help="the first one's")
    parser.add_argument("-k", default="", help="only the cases whose name has this pattern")
    parser.add_argument("--keep", type=Path, help="a folder for the results that fail")
    args = parser.parse_args()
    seeds = range(args.seed, args.seed + args.random)
    cases = random_cases(seeds) if seeds else conformance_cases()
    counts = Counter()
    chosen = (case for case in cases if re.search(args.k, case[0]))
    for name, outcome, why, path in verdicts(chosen, args.target):
        counts[outcome] += 1
        if outcome in ("wrong", "unusable"):
            print(f"{name}: {outcome}: {why}", flush=True)
            if args.keep:
                path.replace(args.keep / f"{name}.onnx")
    print(dict(counts))
    return bool(counts["wrong"] or counts["unusable"])


if __name__ == "__main__":
    sys.exit(main())
