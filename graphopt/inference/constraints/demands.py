"""What the graph demands of its input dims."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from graphopt.inference.constraints.indices import Lookup, lookups
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Inference
from graphopt.ir import Node
from graphopt.symbolic import (
    Condition,
    Dim,
    Symbol,
    as_declared,
    at_most,
    bounds,
    broadcastable,
    divisible,
    less_equal,
    merge_conditions,
    same,
    substitute,
    symbols_of,
)
from graphopt.symbolic.conditions import AtMost, Broadcastable, Divisible, Same, Within
from graphopt.symbolic.expr import CACHE_SIZE
from graphopt.symbolic.ranges import Range

_TESTS = {Same: same, AtMost: at_most, Broadcastable: broadcastable, Divisible: divisible}
_MOST_SYMBOLS_TO_MERGE = 8  # In a larger group, only conditions on the same symbols are compared.
_MOST_SIZES_TO_TRY = 64
_USUAL_SIZES = (1, 1024)  # Trying these is far cheaper than a proof, and nearly always enough.


class Constraint(NamedTuple):
    """A condition on the input dims without which the model fails."""

    text: str
    condition: Condition
    node: Node  # The first that demands it.
    non_empty: bool = False  # Whether empty inputs may be exempt.


class Conflict(NamedTuple):
    """No size of an input dim meets both a condition and the earlier ones."""

    size: Symbol
    condition: Condition
    earlier: dict[Condition, Node]


def constraints(inference: Inference) -> list[Constraint]:
    always, unless_empty = demanded(inference)
    found = {plain: Constraint(str(plain), plain, always[c]) for plain, c in _merged(always)}
    # What holds only for non-empty inputs must not displace a weaker condition that always does.
    for plain, given in _merged([*found, *unless_empty]) if unless_empty else ():
        if plain not in found and given in unless_empty:
            found[plain] = Constraint(str(plain), plain, unless_empty[given], non_empty=True)
    return list(found.values())


def demanded(inference: Inference) -> tuple[dict[Condition, Node], dict[Condition, Node]]:
    """The conditions of the nodes that must run: for all inputs, and for non-empty ones."""
    inference.settle()
    always: dict[Condition, Node] = {}
    unless_empty: dict[Condition, Node] = {}
    for node in inference.nodes() if inference.conditions else ():
        conditions = inference.conditions.get(node)
        if conditions and inference.reach_of(node.graph) is Reach.ALWAYS:
            for condition in map(in_authors_names, conditions):
                if isinstance(condition, Condition):
                    always.setdefault(condition, node)
    for lookup in lookups(inference):
        holds = at_most(as_declared(lookup.needed), as_declared(lookup.size))
        if isinstance(holds, Condition) and inference.reach_of(lookup.node.graph) is Reach.ALWAYS:
            if _binds(lookup, lookup.dims):
                always.setdefault(holds, lookup.node)
            elif _binds(lookup, _non_empty(lookup.dims)):
                unless_empty.setdefault(holds, lookup.node)
    return always, unless_empty


@lru_cache(CACHE_SIZE)
def in_authors_names(condition: Condition) -> Condition | bool:
    """What is left of a condition where one name is one size."""
    operands = tuple(map(as_declared, condition.operands))
    return condition if operands == condition.operands else _TESTS[type(condition)](*operands)


def overruns(inference: Inference) -> list[Lookup]:
    """The lookups that go out of range whenever no input is empty."""
    return [
        lookup
        for lookup in lookups(inference)
        if less_equal(lookup.needed, lookup.size) is False
        and all(bounds(dim)[0] > 0 for dim in _non_empty(lookup.dims))
    ]


def only_when_empty(inference: Inference) -> dict[Node, Condition]:
    """The nodes with a condition that can hold only if one of their inputs has no elements."""
    inference.settle()
    verdicts: dict[Condition, bool] = {}
    found: dict[Node, Condition] = {}
    for node, conditions in inference.conditions.items():
        for condition in conditions:
            if condition not in verdicts:
                names = [each.name for each in condition.symbols]
                usual = any(condition.holds(dict.fromkeys(names, size)) for size in _USUAL_SIZES)
                verdicts[condition] = not usual and _fails_without_zeros(condition, None)
            if verdicts[condition]:
                dims = [dim for value in node.inputs for dim in inference.fact(value).shape or ()]
                emptying = [s for s in condition.symbols if any(_vanishes(d, s) for d in dims)]
                if _fails_without_zeros(condition, emptying):
                    found.setdefault(node, condition)
    return found


def conflicts(inference: Inference) -> dict[Node, Conflict]:
    """For each input dim that no size can satisfy, the first node that leaves it none."""
    inference.settle()
    demands: dict[Symbol, dict[Condition, Node]] = {}
    for node, conditions in inference.conditions.items():
        for condition in conditions:
            size, *others = condition.symbols
            if not (others or size.opaque) and inference.reach_of(node.graph) is Reach.ALWAYS:
                demands.setdefault(size, {}).setdefault(condition, node)
    found = {}
    for size, nodes in demands.items():
        if len(nodes) > 1 and (conflict := _conflict(size, nodes)) is not None:
            found[nodes[conflict.condition]] = conflict
    return found


def _conflict(size: Symbol, nodes: dict[Condition, Node]) -> Conflict | None:
    conditions = list(nodes)
    if not _leave_no_size(size, conditions):
        return None
    ends = range(len(conditions))
    index = bisect_left(ends, True, key=lambda end: _leave_no_size(size, conditions[: end + 1]))
    last, earlier = conditions[index], conditions[:index]
    rivals = [each for each in earlier if _leave_no_size(size, [each, last])][:1] or earlier
    return Conflict(size, last, {each: nodes[each] for each in rivals})


def _leave_no_size(size: Symbol, conditions: list[Condition]) -> bool:
    def fits(number: int) -> bool:
        return all(condition.holds({size.name: number}) for condition in conditions)

    if any(map(fits, _USUAL_SIZES)):
        return False
    spans = [size.span, *(span for c in conditions for dim, span in spans_of(c) if dim is size)]
    lo, hi = max(span[0] for span in spans), min(span[1] for span in spans)
    return hi - lo < _MOST_SIZES_TO_TRY and not any(map(fits, range(lo, hi + 1)))


def spans_of(condition: Condition) -> Iterator[tuple[Symbol, tuple[int, int]]]:
    """The least and the greatest size that the condition allows a symbol, where it says."""
    for plain in condition.simplified():
        if isinstance(plain, Within) and isinstance(core := plain.operands[0], Symbol):
            yield core, Range(*plain.operands).span


def _binds(lookup: Lookup, dims: Iterable[Dim]) -> bool:
    """Whether the lookup's condition also holds wherever one of these dims is 0."""
    excess = lookup.needed - lookup.size
    return all(bounds(dim)[0] > 0 or less_equal(excess, dim) for dim in dims)


def _non_empty(dims: Iterable[Dim], symbols: Iterable[Symbol] | None = None) -> list[Dim]:
    """The dims, given that none of the symbols is 0."""
    dims = list(dims)
    if symbols is None:
        symbols = [each for each in symbols_of(dims) if not each.opaque]
    positive: dict[Symbol, Dim] = {
        each: each.within(1, each.hi) for each in symbols if each.lo == 0 and each.hi > 1
    }
    try:
        return [substitute(dim, positive) for dim in dims]
    except ZeroDivisionError:
        return dims


def _fails_without_zeros(condition: Condition, symbols: Iterable[Symbol] | None) -> bool:
    if isinstance(condition, Divisible):
        return False
    return _TESTS[type(condition)](*_non_empty(condition.operands, symbols)) is False


def _vanishes(dim: Dim, size: Symbol) -> bool:
    try:
        return size.lo == 0 and dim != 0 and substitute(dim, {size: 0}) == 0
    except ZeroDivisionError:
        return False


def _merged(conditions: Iterable[Condition]) -> list[tuple[Condition, Condition]]:
    """Merges those that share symbols, group by group, so that many inputs stay cheap."""
    leaders: dict[Symbol, Symbol] = {}

    def leader(member: Symbol) -> Symbol:
        while (above := leaders.setdefault(member, member)) is not member:
            leaders[member] = member = leaders[above]
        return member

    members = {condition: list(condition.symbols) for condition in conditions}
    members = {c: found for c, found in members.items() if not any(s.opaque for s in found)}
    for first, *others in members.values():
        for other in others:
            leaders[leader(other)] = leader(first)
    sizes = Counter(map(leader, list(leaders)))
    groups: dict[Hashable, list[Condition]] = {}
    for condition, found in members.items():
        key = leader(found[0])
        small = sizes[key] <= _MOST_SYMBOLS_TO_MERGE
        groups.setdefault(key if small else frozenset(found), []).append(condition)
    return [pair for group in groups.values() for pair in merge_conditions(group)]
