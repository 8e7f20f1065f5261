"""What a collective makes of its inputs' facts."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from graphopt.ir import Node, Value
from graphopt.ops.core.communication import Collective
from graphopt.replica.equality import EQUAL, Equality, arises, meet_all
from graphopt.replica.pairing import collective_of
from graphopt.replica.partition import ONE_BLOCK, SINGLETONS, Partition, by_key, labels_of
from graphopt.replica.program import Program

_SHARED = ("all_reduce", "all_gather", "broadcast")  # A whole group gets the same result.
_BY_POSITION = ("reduce_scatter", "all_to_all")


class Exchange:
    """One collective node, with its groups worked out."""

    def __init__(self, program: Program, node: Node) -> None:
        self.node = node
        self.count = count = program.count
        described = [found for twin in program.twins(node) if (found := collective_of(twin))]
        # Only the later ranks of a mixture of experts show that it is sharded.
        self.collective = min(described, key=lambda each: len(each.replicated or ()))
        self.is_local = all(each.is_local for each in described)
        self.is_global = all(_spans_all(each, count) for each in described)
        # Each replica's group, where the groups are known and their members agree on them.
        self.groups: list[Sequence[int] | None] = []
        self._roots = [each.root for each in described]
        if count is not None and not self.is_global:
            own = described if len(described) == count else described * count
            groups = [each.group_of(rank, count) for rank, each in enumerate(own)]
            agreed = {g: g is not None and all(groups[m] == g for m in g) for g in set(groups)}
            self.groups = [group if agreed[group] else None for group in groups]
        # Noted at the last visit.
        self.inputs: list[Equality] = []
        self.control = EQUAL

    @property
    def size(self) -> int | None:
        """The number of replicas in a group, if all are in one and the groups are of one size."""
        if self.is_global:
            return self.count or self.collective.size
        sizes = {None if group is None else len(group) for group in self.groups}
        return sizes.pop() if len(sizes) == 1 else None

    @property
    def can_hang(self) -> bool:
        pairwise = self.collective.kind in ("send", "recv")
        return not (pairwise or self.is_local or self.agrees_within_groups(self.control))

    def first_peer(self, rank: int) -> int:
        """The lowest rank that is known to be in this one's group."""
        if self.is_global:
            return 0
        return min((self.groups and self.groups[rank]) or [rank])

    def agrees_within_groups(self, fact: Equality) -> bool:
        if fact is EQUAL:
            return True
        if self.count is None or not self.groups or self.collective.layout == "unknown":
            return False
        labels = labels_of(fact.blocks, self.count)
        # A replica that a list of ranks leaves out waits for nobody.
        complete = all(self.groups) or (self.collective.layout == "listed" and any(self.groups))
        groups = filter(None, set(self.groups))
        return complete and all(len({labels[rank] for rank in group}) == 1 for group in groups)

    def result(self, index: int, output: Value) -> Equality:
        collective, name = self.collective, self.node.title
        if self.can_hang:
            reason = f"comes from {name}, which some replicas may not reach"
            return self.control.regrouped(SINGLETONS, output, reason)
        if collective.kind == "sharded":
            if collective.replicated is None or not self.is_global:
                return arises(SINGLETONS, output, f"is this rank's part of {name}", "shard")
            whole = (self.inputs[i] for i in collective.replicated if i < len(self.inputs))
            return meet_all(whole).then(output)
        if collective.operands == "first" and index:
            reason = f"is left unset, since {name} handles only its first input"
            return arises(SINGLETONS, output, reason, "unknown")
        given = meet_all(self.inputs if collective.operands == "all" else self.inputs[index:][:1])
        if collective.kind == "send" or (self.is_local and self._ignores_position()):
            return given.then(output)
        blocks = self._blocks(given.blocks)
        if collective.kind in _SHARED:
            known = "within groups" if any(self.groups) else "in groups that the file doesn't list"
            reason = f"comes from {name}, which exchanges data only {known}"
            if given is not EQUAL:
                return given.regrouped(blocks, output, reason)
            return arises(blocks, output, reason, "exchange")
        reason = f"comes from {name} ({collective.kind}), which gives each replica its own result"
        return arises(blocks, output, reason, "exchange")

    def _ignores_position(self) -> bool:
        return self.collective.kind not in _BY_POSITION or self.collective.size == 1

    def _blocks(self, given: Partition) -> Partition:
        """Two replicas match if their groups hold the same blocks in the same order."""
        kind = self.collective.kind
        if kind not in _SHARED + _BY_POSITION:
            return SINGLETONS
        if self.is_global:
            return ONE_BLOCK if kind in _SHARED else SINGLETONS
        if self.count is None or not any(self.groups):
            everyone_takes_part = self.collective.layout != "listed"
            stays = kind in _SHARED and given == ONE_BLOCK and everyone_takes_part
            return ONE_BLOCK if stays else SINGLETONS
        labels = labels_of(given, self.count)
        contents: dict[Hashable, int] = {}
        numbers = {
            group: contents.setdefault(tuple([labels[rank] for rank in group]), len(contents))
            for group in filter(None, set(self.groups))
        }

        def key(rank: int, group: Sequence[int] | None) -> Hashable:
            if group is None:
                return rank
            root = self._roots[rank % len(self._roots)]
            # Whether a root counts within the group or among all ranks isn't documented.
            doubt = group if root is not None and len({labels[r] for r in group}) > 1 else None
            return numbers[group], group.index(rank) if kind in _BY_POSITION else None, doubt

        return by_key(key(*each) for each in enumerate(self.groups))


def _spans_all(collective: Collective, count: int | None) -> bool:
    if count is None:
        return collective.layout == "all"
    group = collective.group_of(0, count)
    return group is not None and len(set(group) if collective.ranks else group) == count
