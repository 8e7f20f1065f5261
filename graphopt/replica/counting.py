"""How many replicas there are."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from graphopt.findings import UsageError
from graphopt.ir import Model, Node
from graphopt.ops.core.communication import MAX_REPLICAS, Collective
from graphopt.ops.core.effects import with_callees
from graphopt.replica.pairing import collective_of


def collectives_in(model: Model) -> dict[Node, Collective]:
    return {node: found for node in with_callees(model.graph) if (found := collective_of(node))}


def count_replicas(
    model: Model, files: int, collectives: Mapping[Node, Collective], stated: int | None
) -> int | None:
    """The number of replicas, if the user or the files say."""
    metadata = {entry.key: entry.value for entry in model.source.metadata_props}
    claims: dict[int, str] = {}
    for node, exchange in collectives.items():
        if exchange.world:
            claims.setdefault(exchange.world, node.title)
    with suppress(KeyError, ValueError):
        if 0 < (factor := int(metadata["__replicationFactor"])) <= MAX_REPLICAS:
            claims[factor] = "the metadata's __replicationFactor"
    claimed = max(claims, default=None)  # A smaller one is for a part of the replicas.
    if stated is not None and not 0 < stated <= MAX_REPLICAS:
        raise UsageError(f"--replicas must be 1 to {MAX_REPLICAS}, not {stated}")
    if stated is not None and files > 1 and stated != files:
        raise UsageError(f"--replicas {stated} contradicts the {files} rank files given")
    count = files if files > 1 else stated
    if count is None:
        listed = (rank + 1 for exchange in collectives.values() for rank in exchange.ranks)
        return claimed or max((number for number in listed if number > 1), default=None)
    given = f"{files} rank files were given" if files > 1 else f"--replicas is {count}"
    if claimed not in (None, count):
        raise UsageError(f"{given}, but {claims[claimed or 0]} is for {claimed} replicas")
    for node, exchange in collectives.items():
        grouped = exchange.layout in ("strided", "spread") and exchange.world is None
        if max(exchange.ranks, default=0) >= count or (
            grouped and exchange.group_of(0, count) is None
        ):
            raise UsageError(f"{given}, which doesn't fit the groups of {node.label}")
    return count
