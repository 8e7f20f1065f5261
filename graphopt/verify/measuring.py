"""How far apart two results are."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import Array

_SENTINEL = 1e8  # Values this large are masks, and say nothing of the scale of the rest.
_HALF_SENTINEL = -9e3  # What float16 converters make of such a mask.
_FINEST = 100  # Times rtol: the least scale that a slice of a larger tensor is held to.
_NOTHING = np.zeros(0, np.intp)


class Sample(NamedTuple):
    """Evenly spaced elements of an inner tensor."""

    shape: list[int]
    elements: Array


class Gap(NamedTuple):
    """`error` is the largest difference over the element's magnitude plus the tensor's mean one.

    `local` is the same with the mean of the element's own row or column, if that is smaller.
    """

    error: float
    local: float
    relative: float  # The norm of the difference over that of the tensor.
    tolerated: bool
    detail: str = ""
    outliers: Array = _NOTHING  # The positions that are past the tolerance.
    reshaped: bool = False


NO_GAP = Gap(0.0, 0.0, 0.0, True)


class Tolerance(NamedTuple):
    """Without `atol`, the tensor's own scale sets it. Integers must match exactly."""

    rtol: float
    atol: float | None
    nan_as_infinity: bool = False  # Whether all that is no finite number is alike.

    def gap(self, expected: Any, actual: Any) -> Gap:
        if (mismatch := _mismatch(expected, actual)) is not None:
            return Gap(math.inf, math.inf, math.inf, False, mismatch, reshaped=True)
        ours, theirs = elements_of(expected), elements_of(actual)
        unequal = ours != theirs
        if ours.dtype.kind == "f" and unequal.any():
            is_number = np.isfinite if self.nan_as_infinity else lambda array: array == array
            unequal &= is_number(ours) | is_number(theirs)
        if not unequal.any():
            return NO_GAP
        positions = np.flatnonzero(unequal)
        if ours.dtype.kind not in "fiub":
            detail = f"{theirs.flat[positions[0]]!r}, not {ours.flat[positions[0]]!r}"
            return Gap(1.0, 1.0, _relative(ours, theirs), False, detail, positions)
        with np.errstate(all="ignore"):
            return self._between(ours, theirs, positions, isinstance(expected, Sample))

    def _between(self, ours: Array, theirs: Array, positions: Array, is_sample: bool) -> Gap:
        magnitude = np.abs(ours.astype(np.float64))
        own, ordinary = magnitude.ravel()[positions], magnitude < _SENTINEL
        magnitude = np.where(ordinary, magnitude, 0)
        scale = local = magnitude.sum() / max(ordinary.sum(), 1)
        if not is_sample and scale > _FINEST * self.rtol:
            local = np.maximum(_least_slice(magnitude, scale), _FINEST * self.rtol)
            local = np.broadcast_to(local, ours.shape).ravel()[positions]
        difference = distances(ours, theirs, positions)
        errors, fine = (np.nan_to_num(difference / (own + s), nan=np.inf) for s in (scale, local))
        atol = self.rtol * local if self.atol is None else self.atol
        close = np.isfinite(difference) & (difference <= atol + self.rtol * own)
        outliers = positions[~close] if ours.dtype.kind == "f" else positions
        index = positions[fine.argmax()]
        detail = f"{theirs.flat[index].item():.7g}, not {ours.flat[index].item():.7g}"
        measures = float(errors.max()), float(fine.max()), _relative(ours, theirs)
        return Gap(*measures, not outliers.size, detail, outliers)


def elements_of(result: Any) -> Array:
    """One array for a tensor, a sequence, a map or nothing."""
    if isinstance(result, np.ndarray):
        return result
    if isinstance(result, Sample):
        return result.elements
    if isinstance(result, dict):
        return np.array([result[key] for key in sorted(result)])
    items = [elements_of(item) for item in result or ()]
    if len({item.shape for item in items}) > 1:
        return np.concatenate([item.ravel() for item in items])
    return np.array(items)


def distances(expected: Any, actual: Any, positions: Array) -> Array:
    """At these positions of two results of one shape. Between strings, 0 or 1."""
    ours, theirs = (elements_of(result).ravel()[positions] for result in (expected, actual))
    if ours.dtype.kind not in "fiub":
        return np.asarray(ours != theirs, np.float64)
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(ours.astype(np.float64) - theirs))


def relative_error(expected: Any, actual: Any) -> float:
    """The norm of the difference over that of `expected`. Of integers, the share that differs."""
    if _mismatch(expected, actual) is not None:
        return math.inf
    return _relative(elements_of(expected), elements_of(actual))


def _relative(ours: Array, theirs: Array) -> float:
    if ours.dtype.kind != "f":
        return float(np.mean(ours != theirs)) if ours.size else 0.0
    a, b = comparable(ours, theirs)
    with np.errstate(all="ignore"):
        distance = float(np.linalg.norm(a - b))
        error = float(distance / np.linalg.norm(a)) if distance else 0.0
    return math.inf if math.isnan(error) else error


def comparable(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Flat, in float64, and without the masked places and NaNs on which both agree."""
    a, b = ours.astype(np.float64).ravel(), theirs.astype(np.float64).ravel()
    odd = ~(np.maximum(np.abs(a), np.abs(b)) < _SENTINEL)
    if not odd.any():
        return a, b
    kept = ~(odd & (np.isclose(a, b, equal_nan=True) | (np.maximum(a, b) <= _HALF_SENTINEL)))
    return a[kept], b[kept]


def is_finite(result: Any) -> bool:
    elements = elements_of(result)
    return elements.dtype.kind != "f" or bool(np.isfinite(elements).all())


def has_numbers(result: Any) -> bool:
    """Whether it has elements, of which no column is all NaN. NaN agrees whatever led to it."""
    elements = elements_of(result)
    if elements.dtype.kind != "f" or not elements.size:
        return bool(elements.size)
    columns = elements.reshape(-1, elements.shape[-1] if elements.ndim > 1 else 1)
    return not np.isnan(columns).all(axis=0).any()


def _least_slice(magnitude: Array, scale: float) -> Any:
    """For each element, the least mean of the slices that it is in, one an axis."""
    least: Any = scale
    for axis in range(magnitude.ndim):
        others = tuple(other for other in range(magnitude.ndim) if other != axis)
        least = np.minimum(least, magnitude.mean(others, keepdims=True))
    return least


def _mismatch(expected: Any, actual: Any) -> str | None:
    """A difference in anything but the elements."""
    if type(expected) is not type(actual):
        return "another type"
    if isinstance(expected, dict):
        return None if expected.keys() == actual.keys() else "the keys differ"
    if isinstance(expected, list):
        if len(expected) != len(actual):
            return f"{len(actual)} items, not {len(expected)}"
        return next(filter(None, map(_mismatch, expected, actual)), None)
    if expected is not None and expected.shape != actual.shape:
        return f"shape {list(actual.shape)}, not {list(expected.shape)}"
    if isinstance(expected, Sample):  # Inner tensors may have another precision.
        return None if expected.elements.shape == actual.elements.shape else "another shape"
    if expected is not None and expected.dtype != actual.dtype:
        return f"{actual.dtype}, not {expected.dtype}"
    return None
