"""The axes along which an operator can work on many rows at once.

A lane is an axis along which the operator treats every index alike, and apart from the others.
Rows can travel in any lane. An operator without a rule has none, and so stops them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from graphopt.analyses import Queries
from graphopt.ir import ABSENT, Node, Shape
from graphopt.ops import Family, Trait, has_trait, is_a, operator_of


class Entry(NamedTuple):
    """An element of a setting that has to change, such as a size. None stands for the lane's."""

    setting: str
    position: int
    value: int | None


class Lane(NamedTuple):
    inputs: Mapping[int, int]  # Each one's axis; below 0 where broadcasting would add that.
    outputs: Mapping[int, int]
    broadcast: Collection[int] = ()  # The inputs for which a size of 1 will do.
    entries: tuple[Entry, ...] = ()


LaneRule: TypeAlias = Callable[[Node, Queries], Iterable[Lane]]

_RULES: dict[str | type[Family] | Trait, LaneRule] = {}


def lane_rule(*subjects: str | type[Family] | Trait) -> Callable[[LaneRule], LaneRule]:
    """A rule for an operator's key comes before those for its traits and its family."""

    def register(rule: LaneRule) -> LaneRule:
        _RULES.update(dict.fromkeys(subjects, rule))
        return rule

    return register


def rule_for(node: Node) -> LaneRule | None:
    if operator_of(node) is None:
        return None
    general = (
        rule
        for subject, rule in _RULES.items()
        if not isinstance(subject, str)
        and (has_trait(node, subject) if isinstance(subject, Trait) else is_a(node, subject))
    )
    return _RULES.get(node.key) or next(general, None)


def lanes_of(node: Node, ask: Queries) -> list[Lane]:
    """Those that every result that is read has."""
    rule, values = rule_for(node), (*node.inputs, *node.outputs)
    if rule is None or any(ask.shape(v) is None for v in values if v is not ABSENT):
        return []
    read = {index for index, value in enumerate(node.outputs) if value.uses}
    return [lane for lane in rule(node, ask) if read <= lane.outputs.keys()]


def shape_of(node: Node, ask: Queries, index: int = 0) -> Shape:
    return ask.shape(node.optional(index) or ABSENT) or ()


def rank_of(node: Node, ask: Queries) -> int:
    """That of the first result."""
    return len(ask.shape(node.output) or ())


def everywhere(node: Node, axis: int) -> dict[int, int]:
    return dict.fromkeys(range(len(node.outputs)), axis)


def aligned(node: Node, ask: Queries, indices: Iterable[int], from_end: int) -> dict[int, int]:
    """Each input's axis that broadcasting lines up with one that is counted from the end."""
    return {i: len(shape_of(node, ask, i)) + from_end for i in indices if node.optional(i)}


def broadcasting(node: Node, ask: Queries, indices: Iterable[int]) -> Iterator[Lane]:
    indices, rank = list(indices), rank_of(node, ask)
    for axis in range(rank):
        yield Lane(aligned(node, ask, indices, axis - rank), {0: axis}, indices)


def beside_weights(node: Node, ask: Queries, axes: Iterable[int]) -> Iterator[Lane]:
    """Those of these axes of input 0 along which no other input varies."""
    rank = len(shape_of(node, ask))
    for axis in axes:
        others = aligned(node, ask, range(1, len(node.inputs)), axis - rank)
        if all(at < 0 or shape_of(node, ask, i)[at] == 1 for i, at in others.items()):
            yield Lane({0: axis}, everywhere(node, axis))


def other_axes(node: Node, ask: Queries, *taken: int) -> list[int]:
    rank = len(shape_of(node, ask))
    return [axis for axis in range(rank) if axis not in taken and axis - rank not in taken]
