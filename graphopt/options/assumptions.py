"""What the user may promise about a model's inputs, so that more rewrites are right."""

from __future__ import annotations

import enum
from collections.abc import Iterable

from graphopt.findings import UsageError


class Assumption(enum.Flag):
    NONE = 0
    DIM_NAMES = enum.auto()
    FINITE = enum.auto()
    NONEMPTY = enum.auto()
    NO_TIES = enum.auto()

    @classmethod
    def named(cls, names: Iterable[str]) -> Assumption:
        known, assumed = {member.label: member for member in cls}, cls.NONE
        for name in names:
            if name not in known:
                raise UsageError.unknown("assumption", name, known)
            assumed |= known[name]
        return assumed

    @property
    def label(self) -> str:
        """As `--assume` takes it."""
        return ",".join(str(member.name).lower().replace("_", "-") for member in self)

    @property
    def meaning(self) -> str:
        return "; ".join(_MEANINGS[member] for member in self)


_MEANINGS = {
    Assumption.DIM_NAMES: "one dim name is one size",
    Assumption.FINITE: "no NaN or infinity occurs",
    Assumption.NONEMPTY: "no input has a dim of 0",
    Assumption.NO_TIES: "no result of the data lies within rounding of a threshold or a tie",
}
