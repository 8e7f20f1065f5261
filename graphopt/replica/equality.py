"""What is known of one variable across the replicas, with the chain of causes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

from graphopt.ir import ABSENT, Node, Value
from graphopt.replica.partition import ONE_BLOCK, Partition, blocks_of, fineness, refinement

Source: TypeAlias = Literal["input", "dim", "shard", "declared", "random", "unknown", "exchange"]


class Equality:
    """Replicas in one block are proved to agree. Those in different blocks may or may not.

    Unless all agree, this is the last link of a chain that starts where the difference arises.
    """

    __slots__ = ("blocks", "cause", "origin", "partial_sum", "reason", "source", "variable")

    def __init__(
        self,
        blocks: Partition,
        variable: Value,
        reason: str,
        source: Source,
        cause: Equality | None = None,
    ) -> None:
        self.blocks = blocks
        self.variable = variable
        self.reason = reason  # Follows the variable's name. Empty if it only passes the cause on.
        self.source = source  # The kind of thing at the start of the chain.
        self.cause = cause
        self.origin: Equality | None = cause and (cause.origin or cause)  # The chain's first link.
        # The product of two shards on the chain, whose results nothing has added up.
        self.partial_sum: Node | None = None if cause is None else cause.partial_sum

    def __repr__(self) -> str:
        return str(self.to_json())

    def to_json(self) -> Literal["equal", "differs"] | list[list[int]]:
        if self.blocks is None:
            return "differs"
        return blocks_of(self.blocks) if self.blocks else "equal"

    def then(self, variable: Value, reason: str = "") -> Equality:
        """The same knowledge, of a variable that depends on this one."""
        return self if self is EQUAL else Equality(self.blocks, variable, reason, self.source, self)

    def regrouped(self, blocks: Partition, variable: Value, reason: str) -> Equality:
        """A fact with other blocks, which this one is the cause of."""
        return (
            EQUAL if blocks == ONE_BLOCK else Equality(blocks, variable, reason, self.source, self)
        )

    def chain(self) -> list[Equality]:
        """The links from the source of the difference to this one."""
        links: list[Equality] = []
        link = None if self is EQUAL else self
        while link is not None:
            links.append(link)
            link = link.cause
        return links[::-1]


EQUAL = Equality(ONE_BLOCK, ABSENT, "", "declared")


def arises(blocks: Partition, variable: Value, reason: str, source: Source) -> Equality:
    """The first link of a chain."""
    return EQUAL if blocks == ONE_BLOCK else Equality(blocks, variable, reason, source)


def meet(a: Equality, b: Equality) -> Equality:
    """What holds of something that depends on both. The cause is the more telling one."""
    if b is EQUAL or a is b:
        return a
    if a is EQUAL:
        return b
    if a.blocks == b.blocks:
        return b if b.partial_sum is not None and a.partial_sum is None else a
    blocks = refinement(a.blocks, b.blocks)
    if blocks in (a.blocks, b.blocks):
        return a if blocks == a.blocks else b
    return a.regrouped(blocks, a.variable, f"meets {b.variable.name}, which is grouped another way")


def meet_all(facts: Iterable[Equality]) -> Equality:
    result = EQUAL
    for fact in facts:
        if fact is not EQUAL:
            result = meet(result, fact)
    return result


def coarser(a: Equality, b: Equality) -> Equality:
    """The stronger of two facts that both hold of one thing."""
    return b if fineness(b.blocks) < fineness(a.blocks) else a
