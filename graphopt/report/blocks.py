"""The pieces of text that every format can show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from graphopt.phrases import counted
from graphopt.report.model import Explanation

T = TypeVar("T")
FEW_ROWS = 6
MANY_ROWS = 12


class Heading(NamedTuple):
    text: str


class Line(NamedTuple):
    text: str
    tone: str = ""  # A severity, "good" or "faint".


class Entry(NamedTuple):
    """A labelled statement with its evidence, such as a finding."""

    label: str
    tone: str
    text: str
    details: Sequence[str]


class Table(NamedTuple):
    header: Sequence[str] | None
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()  # The columns to align right.


Block: TypeAlias = Heading | Line | Entry | Table | Explanation


def cut(items: list[T], most: int, everything: bool, noun: str) -> tuple[list[T], list[Line]]:
    """The items to show, and a line that counts the rest."""
    if everything or len(items) <= most + 1:
        return items, []
    return items[:most], [Line(f"... and {counted(len(items) - most, noun)} (see --all)", "faint")]
