"""Is an optimized model right, and how fast does it run?

It is right when it passes the ONNX checker, keeps the interface, adds no operator domain, and
gives the original's outputs on every feed under ONNX Runtime.
"""

import math
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from benchmarks.corpus import MODEL, Feed, feeds_of, open_session, operators

# Largest error over the output's largest magnitude. Quantized models round at every layer.
FLOAT_TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 5e-2
LATENCY_SECONDS = 3
LATENCY_ROUNDS = 5


def error_between(expected: Any, actual: Any) -> float:
    if isinstance(expected, dict):
        if list(expected) != list(actual):
            return np.inf
        return error_between(np.array(list(expected.values())), np.array(list(actual.values())))
    if isinstance(expected, list):
        if len(expected) != len(actual):
            return np.inf
        return max(map(error_between, expected, actual), default=0.0)
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(expected, actual) else np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return np.inf
    gap = np.abs(expected[finite] - actual[finite]).max(initial=0)
    return float(np.nan_to_num(gap / np.abs(expected[finite]).max(initial=1e-6), nan=np.inf))


def outputs_of(path: Path, folder: Path) -> tuple[list[tuple[str, str]], list[Any]]:
    session = open_session(path)
    interface = [(v.name, v.type) for v in session.get_inputs() + session.get_outputs()]
    listing = folder / "shape_only.txt"
    shape_only = listing.read_text().split() if listing.exists() else []
    return interface, [
        np.array(value.shape) if output.name in shape_only else value
        for feed in feeds_of(folder)
        for output, value in zip(session.get_outputs(), session.run(None, feed), strict=True)
    ]


@lru_cache(maxsize=1)
def original_outputs(folder: Path) -> tuple[list[tuple[str, str]], list[Any]]:
    return outputs_of(folder / MODEL, folder)


def check(folder: Path, target: Path) -> None:
    """Raise an exception that says what is wrong with `target`, if anything is."""
    before = operators(folder / MODEL)
    if added := {d for d, _ in operators(target)} - {d for d, _ in before} - {""}:
        raise RuntimeError(f"new operator domains: {sorted(added)}")
    onnx.checker.check_model(str(target))
    interface, expected = original_outputs(folder)
    new_interface, actual = outputs_of(target, folder)
    if interface != new_interface:
        raise RuntimeError("inputs or outputs changed")
    quantized = any("Quantize" in op for _, op in before)
    error = error_between(expected, actual)
    if error > (QUANTIZED_TOLERANCE if quantized else FLOAT_TOLERANCE):
        raise RuntimeError(f"outputs differ by {error:.2g}")


def sessions_of(folder: Path, target: Path) -> list[ort.InferenceSession]:
    """The result and the original, on one thread, with the runtime's own optimizations on."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return [ort.InferenceSession(str(p), options) for p in (target, folder / MODEL)]


def first_output_error(pair: list[ort.InferenceSession], feed: Feed) -> float:
    """The norm of the difference, over the original's norm."""
    actual, expected = (session.run(None, feed)[0].astype(float) for session in pair)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def latency_ratio(pair: list[ort.InferenceSession], feed: Feed) -> float:
    """The result's run time over the original's."""
    best = [math.inf, math.inf]
    deadline, rounds = time.perf_counter() + LATENCY_SECONDS, 0
    while rounds < LATENCY_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for side, session in enumerate(pair):
            start = time.perf_counter()
            session.run(None, feed)
            best[side] = min(best[side], time.perf_counter() - start)
    return best[0] / best[1]
