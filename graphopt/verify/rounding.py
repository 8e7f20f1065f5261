"""Whether a difference past the tolerance is one that rounding alone could cause."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import DType
from graphopt.verify.measuring import Gap, Tolerance, distances, elements_of
from graphopt.verify.options import VerifyOptions
from graphopt.verify.survey import RTOL

_MARGIN = 8  # A difference is real if it is this many times what the noise causes.
_CHAOS = 1e-2  # A tensor that rounding moves this much can't vouch for anything.
_ULP = {DType.DOUBLE: 2.0**-52, DType.FLOAT: 2.0**-23, DType.FLOAT16: 2.0**-10}


class Outcome(enum.IntEnum):
    """From best to worst."""

    SAME = 0
    SATURATED = 1  # Nothing is left of it but the last place of a Sigmoid, or the like.
    RANDOM = 2
    CHAOTIC = 3
    DIFFERENT = 4


class Standard(NamedTuple):
    """What the two models are held to."""

    precision: DType  # The least that either computes in.
    tolerance: Tolerance
    strict: bool  # The user gave the tolerance, so noise excuses nothing small.
    stepped: bool  # The model quantizes, or the like: rounding then acts rarely, and in jumps.
    max_error: float | None

    @staticmethod
    def of(options: VerifyOptions, precision: DType, stepped: bool) -> Standard:
        rtol = RTOL[precision] if options.rtol is None else options.rtol
        strict = options.rtol is not None or options.atol is not None
        return Standard(
            precision, Tolerance(rtol, options.atol), strict, stepped, options.max_error
        )

    @property
    def weak_noise(self) -> list[float]:
        """As much as another order of operations causes."""
        ulp = _ULP.get(self.precision, 2.0**-8)
        return [min(ulps * ulp, RTOL[self.precision] / 8) for ulps in (2, 4, 8, 8)]

    @property
    def strong_noise(self) -> list[float]:
        """Enough to tip over, in one of the runs, whatever stands on a threshold."""
        return [RTOL[self.precision] / 2] * 4


class Doubt:
    """One tensor that is past the tolerance. It is different until noisy runs explain it."""

    def __init__(self, expected: Any, actual: Any, gap: Gap, standard: Standard) -> None:
        self.expected = expected
        self.gap = gap
        self.standard = standard
        self.weak = self.strong = np.zeros(3)
        self.reshaped = False
        elements = elements_of(expected)
        self.is_sparse = 0 < gap.outliers.size <= 10 * RTOL[standard.precision] * elements.size
        # A few elements, or whole numbers, may have stood on a threshold.
        self.may_be_tipped = self.is_sparse or (elements.dtype.kind != "f" and not gap.reshaped)
        self.distances = distances(expected, actual, gap.outliers) if self.may_be_tipped else None
        self.is_last_place = not gap.reshaped and bool(
            (distances(expected, actual, gap.outliers) <= 4 * _ULP[DType.FLOAT]).all()
        )
        self.tipped = np.zeros(gap.outliers.size if self.may_be_tipped else 1, bool)

    def weigh(self, noisy: Any, *, strong: bool) -> None:
        noise = self.standard.tolerance.gap(self.expected, noisy)
        self.reshaped |= noise.reshaped
        self.strong = np.maximum(self.strong, noise[:3])
        if not strong:
            self.weak = np.maximum(self.weak, noise[:3])
        if self.distances is not None and not noise.reshaped:
            moved = distances(self.expected, noisy, self.gap.outliers)
            self.tipped |= self.distances <= _MARGIN * moved

    def wants(self, *, strong: bool) -> bool:
        """Whether another noisy run could better the outcome."""
        outcome = self.outcome
        if self.is_sparse and outcome is not Outcome.SAME:
            return True
        may_jump = self.may_be_tipped or self.standard.stepped or self.gap.reshaped
        return outcome is Outcome.DIFFERENT and (may_jump or not strong)

    @property
    def outcome(self) -> Outcome:
        gap, standard = self.gap, self.standard
        if gap.reshaped:
            return Outcome.CHAOTIC if self.reshaped else Outcome.DIFFERENT
        chaos = max(_CHAOS, 10 * RTOL[standard.precision])
        if standard.strict and gap.error <= chaos and not self.weak[0] > chaos:
            return Outcome.DIFFERENT
        if self.tipped.all():
            return Outcome.SAME if self.is_sparse else Outcome.CHAOTIC
        if self._within(self.weak):
            is_calm = max(gap.error, self.weak[0]) <= chaos and gap.relative <= chaos / 4
            if is_calm:
                return Outcome.SAME
            return Outcome.SATURATED if self.is_last_place else Outcome.CHAOTIC
        is_jump = standard.stepped and self._within(self.strong)
        return Outcome.CHAOTIC if is_jump else Outcome.DIFFERENT

    def _within(self, noise: Any) -> bool:
        """By each measure that is past the tolerance."""
        with np.errstate(over="ignore"):
            allowed = np.maximum(_MARGIN * noise, self.standard.tolerance.rtol)
        return bool(noise.any() and (np.array(self.gap[:3]) <= allowed).all())
