"""The passes, what they did, and what the user traded."""

from __future__ import annotations

from typing import NamedTuple

from graphopt.report.model.shapes import Summary


class PassInfo(NamedTuple):
    """A registered pass. `rules` gives each rule's summary."""

    name: str
    summary: str
    default: bool
    changes_structure: bool
    needs: list[str]
    provides: list[str]
    preserves: list[str]
    operator_attributes: list[str]
    rules: dict[str, str]


class PassResult(NamedTuple):
    """What one pass did. `nodes` is the change in their number; `seconds` needs --time-passes."""

    name: str
    changes: int
    nodes: int
    rules: dict[str, int]
    seconds: float | None


class Declined(NamedTuple):
    """Nodes that a rule left for one reason. `cure` has the options that would let it."""

    rule: str
    operator: str
    reason: str
    cure: str | None
    nodes: list[str]


class Optimization(NamedTuple):
    """What the passes did. The rest of the report describes the optimized model."""

    before: Summary
    passes: list[PassResult]
    analysis_seconds: dict[str, float]
    declined: tuple[Declined, ...] = ()


class Trade(NamedTuple):
    """Something that the user gave up by name, such as an assumption or a lower precision."""

    option: str
    effect: str


class KeptLayer(NamedTuple):
    """A layer above the precision that was asked for. `error` is what it alone would cause."""

    node: str
    operator: str
    precision: str
    reason: str
    error: float | None


class Precision(NamedTuple):
    """How many layers got each precision. The outputs' errors are those of the verification."""

    asked: str
    layers: dict[str, int]
    kept: tuple[KeptLayer, ...]
