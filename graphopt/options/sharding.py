"""What the user can say about the ranks that are held against an unsharded model."""

from __future__ import annotations

from typing import NamedTuple


class Sharding(NamedTuple):
    replicas: int | None = None  # How many ranks one file stands for.
    split: tuple[str, ...] = ()  # Of inputs: NAME:AXIS, or with each rank's part NAME:AXIS:0,0,1,1.
    join: tuple[str, ...] = ()  # Of outputs: NAME:AXIS or NAME:sum.
    static: bool = False  # Whether to judge by placements alone, and run nothing.
