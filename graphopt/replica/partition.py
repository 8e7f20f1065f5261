"""Partitions of the replicas into blocks that are certain to agree."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

Partition: TypeAlias = tuple[int, ...] | None
"""Each replica's block, numbered in order of appearance. The two extremes need no replica count."""

ONE_BLOCK: Partition = ()
SINGLETONS: Partition = None


def by_key(keys: Iterable[Hashable]) -> Partition:
    """The partition in which replicas with equal keys agree."""
    numbers: dict[Hashable, int] = {}
    blocks = tuple([numbers.setdefault(key, len(numbers)) for key in keys])
    if len(numbers) <= 1:
        return ONE_BLOCK
    return SINGLETONS if len(numbers) == len(blocks) else blocks


def refinement(a: Partition, b: Partition) -> Partition:
    """The common refinement: replicas agree if they do in both."""
    if a is None or b is None:
        return SINGLETONS
    return by_key(zip(a, b, strict=True)) if a and b and a != b else a or b


def labels_of(partition: Partition, count: int) -> Sequence[int]:
    return range(count) if partition is None else partition or (0,) * count


def fineness(partition: Partition) -> float:
    """Grows with the number of blocks."""
    return float("inf") if partition is None else max(partition, default=0)


def blocks_of(partition: tuple[int, ...]) -> list[list[int]]:
    blocks: list[list[int]] = [[] for _ in range(max(partition) + 1)]
    for replica, block in enumerate(partition):
        blocks[block].append(replica)
    return blocks
