"""How far apart two results are."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import Array

_SENTINEL = 1e8  # Values this large are masks, and say nothing of the scale of the rest.


class Gap(NamedTuple):
    """`error` is the largest difference over the element's magnitude plus the tensor's mean one."""

    error: float
    tolerated: bool
    detail: str = ""


NO_GAP = Gap(0.0, True)


class Tolerance(NamedTuple):
    """Without `atol`, the tensor's own scale sets it. Integers must match exactly."""

    rtol: float
    atol: float | None

    def gap(self, expected: Any, actual: Any) -> Gap:
        if isinstance(expected, dict) and isinstance(actual, dict):
            if expected.keys() != actual.keys():
                return _unlike("the keys differ")
            sides = (np.array([side[key] for key in expected]) for side in (expected, actual))
            return self.gap(*sides)
        if isinstance(expected, list) and isinstance(actual, list):
            if len(expected) != len(actual):
                return _unlike(f"{len(actual)} items, not {len(expected)}")
            return worst(list(map(self.gap, expected, actual)))
        if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
            return NO_GAP if expected is None and actual is None else _unlike("another type")
        if expected.shape != actual.shape:
            return _unlike(f"shape {list(actual.shape)}, not {list(expected.shape)}")
        if expected.dtype != actual.dtype:
            return _unlike(f"{actual.dtype}, not {expected.dtype}")
        return self._between(expected.ravel(), actual.ravel())

    def _between(self, expected: Array, actual: Array) -> Gap:
        unequal = np.flatnonzero(
            (expected != actual) & ((expected == expected) | (actual == actual))
        )
        if not unequal.size:
            return NO_GAP
        if expected.dtype.kind not in "fiu":
            return _unlike(f"{actual[unequal[0]]!r}, not {expected[unequal[0]]!r}")
        with np.errstate(all="ignore"):
            magnitude = np.abs(expected.astype(np.float64))
            ordinary = magnitude[magnitude < _SENTINEL]
            scale = float(ordinary.mean()) if ordinary.size else 0.0
            difference = np.abs(expected[unequal].astype(np.float64) - actual[unequal])
            errors = np.nan_to_num(
                difference / (magnitude[unequal] + scale), nan=np.inf, posinf=np.inf
            )
            atol = self.rtol * scale if self.atol is None else self.atol
            close = np.isfinite(difference) & (difference <= atol + self.rtol * magnitude[unequal])
        index = unequal[errors.argmax()]
        tolerated = expected.dtype.kind == "f" and bool(close.all())
        return Gap(
            float(errors.max()), tolerated, f"{actual[index]:.7g}, not {expected[index]:.7g}"
        )


def worst(gaps: list[Gap]) -> Gap:
    return max(gaps, key=lambda gap: (not gap.tolerated, gap.error), default=NO_GAP)


def is_finite(result: Any) -> bool:
    if isinstance(result, list):
        return all(map(is_finite, result))
    is_float = isinstance(result, np.ndarray) and result.dtype.kind == "f"
    return not is_float or bool(np.isfinite(result).all())


def _unlike(detail: str) -> Gap:
    return Gap(math.inf, False, detail)
