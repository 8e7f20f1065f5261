"""The pieces of text that every format can show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from graphopt.report.model import Explanation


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
