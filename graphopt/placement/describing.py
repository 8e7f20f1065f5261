"""Placements in words, for reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from graphopt.ir import Value
from graphopt.placement import sums
from graphopt.placement.facts import Fault, Known, Placement
from graphopt.placement.mismatches import describe_part
from graphopt.placement.proof import Proof
from graphopt.placement.rank import Rank
from graphopt.placement.views import View

Kind = Literal["copy", "shard", "partial", "rearranged", "unknown"]


class Description(NamedTuple):
    name: str
    kind: Kind
    original: str | None  # The variable of the original that it relates to.
    parts: list[str]  # What each rank holds of that; for an unknown one, why.


def describe_all(proof: Proof) -> Iterator[Description]:
    """The first rank's inputs, weights and results. Other ranks' are found by name."""
    named = [{value.name: value for value in rank.known} for rank in proof.ranks]
    for value in proof.ranks[0].inference.variables():
        if value in proof.ranks[0].known:
            pairs = zip(proof.ranks, named, strict=True)
            twins = [(rank, own[value.name]) for rank, own in pairs if value.name in own]
            if (found := _describe(proof, value.name, twins)) is not None:
                yield found


def _describe(proof: Proof, name: str, twins: Sequence[tuple[Rank, Value]]) -> Description | None:
    known: list[Known] = [rank.known[value] for rank, value in twins]
    for each in known:
        if isinstance(each, Fault):
            where = "" if each.node is None else f"at {each.node.title}, "
            return Description(name, "unknown", None, [where + each.message])
    held = [each for each in known if isinstance(each, Placement)]
    if held[0].view.root.tensor is not None and not held[0].terms:
        read = [rank.weights[name] for rank, _ in twins if name in rank.weights]
        if len(read) < len(twins) or twins[0][1].initializer is None:
            return None
        return _related(name, *read[0][:2], [Placement(part) for _, _, part in read])
    others = proof.original.variables.get(held[0].view.root, [])
    for other, whole in sorted(others, key=lambda pair: pair[0] != name):
        if (found := _related(name, other, whole, held)) is not None:
            return found
    if not others and not any(each.terms for each in held):
        return None
    other = others[0][0] if others else held[0].view.root.name
    kind: Kind = "partial" if any(each.terms for each in held) else "rearranged"
    return Description(name, kind, other, [*filter(None, map(sums.describe, held))])


def _related(name: str, other: str, whole: View, held: list[Placement]) -> Description | None:
    parts = []
    for each in held:
        if (box := [] if each.view == whole else each.view.within(whole)) is None:
            return None
        cut = (axis for axis, part in enumerate(box) if not part.is_whole(whole.shape[axis]))
        words = [describe_part(whole, axis, box[axis]) for axis in cut]
        parts.append(" and ".join(filter(None, [*words, sums.describe(each)])))
    if not any(parts):
        return Description(name, "copy", other, [])
    kind: Kind = "partial" if any(each.terms for each in held) else "shard"
    return Description(name, kind, other, [part or "all" for part in parts])
