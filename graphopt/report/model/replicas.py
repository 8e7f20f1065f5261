"""How replicas relate to each other, and ranks to their original."""

from __future__ import annotations

from typing import Literal, NamedTuple


class ReplicaSummary(NamedTuple):
    """The outcome of the replica analysis, and what it rests on."""

    replicas: int | None
    distributed: bool
    summary: list[str]
    assumptions: list[str]
    shards: list[str]


class PlacedVariable(NamedTuple):
    """How a variable of the ranks relates to one of the original. `parts` has an entry a rank."""

    name: str
    kind: Literal["copy", "shard", "partial", "rearranged", "unknown"]
    original: str | None
    parts: list[str]


class Placements(NamedTuple):
    """Whether the ranks are proved to compute what the original does, and what that rests on."""

    proved: bool
    ranks: int
    assumptions: list[str]
    outputs: list[str]
    variables: list[PlacedVariable]
