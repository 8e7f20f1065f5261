"""One description for the collectives of every vendor: what moves, and among which replicas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

MAX_REPLICAS = 1 << 16

Kind: TypeAlias = Literal[
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "all_to_all",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
    "send",
    "recv",
    "sharded",  # Computes on shards, and exchanges data on the way.
]

Layout: TypeAlias = Literal[
    "all",
    "strided",  # Groups of `size` replicas, `stride` apart.
    "spread",  # Groups of `size` replicas, as far apart as can be.
    "listed",  # Only `ranks` take part.
    "unknown",  # The file doesn't say who is in a group.
]


class Collective(NamedTuple):
    kind: Kind
    reduction: str = ""  # sum, mean, prod, min, max, and, or; 'local' for none; or anything else.
    layout: Layout = "all"
    size: int | None = None  # Replicas in a group, where the node says.
    world: int | None = None  # Replicas in all, where the node says.
    stride: int = 1
    ranks: tuple[int, ...] = ()
    root: int | None = None
    axis: int | None = 0  # What a gather joins and a scatter splits; None for no single axis.
    # Output i comes from input i alone ("each"), from all inputs, or only output 0 is computed.
    operands: Literal["each", "all", "first"] = "each"
    # For a sharded operator: the inputs whose equality makes the result equal; None if none does.
    replicated: tuple[int, ...] | None = None

    def group_of(self, rank: int, count: int) -> Sequence[int] | None:
        """The replicas with which this one exchanges data, itself among them, if that is known."""
        if self.layout == "unknown" or self.world not in (None, count):
            return None
        if self.layout == "all":
            return range(count)
        if self.layout == "listed":
            return self.ranks if rank in self.ranks and max(self.ranks) < count else None
        assert self.size is not None
        stride = self.stride if self.layout == "strided" else count // self.size
        span = stride * self.size
        if not span or count % span:
            return None
        first = rank - rank % span + rank % stride
        return range(first, first + span, stride)

    @property
    def is_local(self) -> bool:
        """Whether each replica keeps to itself."""
        return self.reduction == "local" or (self.layout == "strided" and self.size == 1)

    @property
    def is_packed(self) -> bool:
        """Whether its inputs lie end to end in one buffer, of which each replica owns a part."""
        return self.operands == "all" and self.axis is None
