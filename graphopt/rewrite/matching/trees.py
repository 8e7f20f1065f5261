"""Patterns that are pictures of a graph, and say why they didn't match.

x = Var()
swapped = op.Reshape(op.Transpose(op.Reshape(x), perm=(0, 2, 1)))
if found := edit.match(swapped, value):
    source = found[x]
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from graphopt.analyses import Queries
from graphopt.ir import Node, Value
from graphopt.ops import Commutative, is_a
from graphopt.ops.core.signatures import attribute_of

_Bound: TypeAlias = dict["Pattern", Value]


class Match:
    """The value that each part of a pattern stands for."""

    def __init__(self, bound: _Bound, result: Value) -> None:
        self._bound = bound
        self.result = result

    def __getitem__(self, part: Pattern) -> Value:
        return self._bound[part]

    def __contains__(self, part: Pattern) -> bool:
        """Whether this is the alternative that matched."""
        return part in self._bound

    def node(self, part: Pattern) -> Node:
        node = self._bound[part].producer
        assert node is not None
        return node


class _Search:
    """One attempt, and the failure that got furthest."""

    root: Value

    def __init__(self, ask: Queries, progress: int) -> None:
        self.ask = ask
        self.progress = progress  # With no more parts than these, a failure is no near miss.
        self.reason: str | None = None

    def fail(self, bound: _Bound, reason: str) -> None:
        if len(bound) > self.progress:
            self.progress, self.reason = len(bound), reason


class Pattern:
    """A part that is used twice stands for one value. `a | b` tries `a` first."""

    depth = 0

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)

    def bindings(self, value: Value, bound: _Bound, search: _Search) -> Iterator[_Bound]:
        if self not in bound:
            yield from self._bindings(value, bound, search)
        elif bound[self] is value:
            yield bound
        else:
            search.fail(bound, f"it reads '{value.name}' in place of '{bound[self].name}'")

    def _bindings(self, value: Value, bound: _Bound, search: _Search) -> Iterator[_Bound]:
        raise NotImplementedError


class Var(Pattern):
    """Any value."""

    def _bindings(self, value: Value, bound: _Bound, search: _Search) -> Iterator[_Bound]:
        yield {**bound, self: value}


class Scalar(Pattern):
    """A constant of one element: this number, or any."""

    def __init__(self, number: float | None = None) -> None:
        self.number = number

    def _bindings(self, value: Value, bound: _Bound, search: _Search) -> Iterator[_Bound]:
        found = search.ask.scalar(value)
        if found is not None and self.number in (None, found):
            yield {**bound, self: value}
        else:
            wanted = "a constant number" if self.number is None else self.number
            search.fail(bound, f"'{value.name}' isn't {wanted}")


class _Either(Pattern):
    def __init__(self, *alternatives: Pattern) -> None:
        self.alternatives = alternatives
        self.depth = max(each.depth for each in alternatives)

    def _bindings(self, value: Value, bound: _Bound, search: _Search) -> Iterator[_Bound]:
        for alternative in self.alternatives:
            yield from ({**b, self: value} for b in alternative.bindings(value, bound, search))


class _Operation(Pattern):
    def __init__(self, key: str, *operands: Pattern, shared: bool = False, **settings: Any) -> None:
        self.key = key
        self.operands = operands
        self.depth = 1 + max((each.depth for each in operands), default=0)
        self.shared = shared
        self.settings = settings

    def _bindings(self, value: Value, bound: _Bound, search: _Search) -> Iterator[_Bound]:
        node = value.produced_by(self.key)
        if node is None or len(node.inputs) < len(self.operands):
            search.fail(bound, f"'{value.name}' doesn't come from a {self.key}")
            return
        bound = {**bound, self: value}
        if not (self.shared or value is search.root or _has_one_reader(value)):
            search.fail(bound, f"other nodes read the result of the {self.key} too")
        elif self._has_settings(node, bound, search):
            yield from self._operands(node.inputs, 0, bound, search)
            if self.operands and is_a(node, Commutative):
                yield from self._operands(node.inputs[::-1], 0, bound, search)

    def _has_settings(self, node: Node, bound: _Bound, search: _Search) -> bool:
        for name, wanted in self.settings.items():
            found = attribute_of(node, name)
            if found is None:
                found = search.ask.setting(node, name)
            if found != wanted:
                search.fail(bound, f"the {self.key} has {name} {found}")
                return False
        return True

    def _operands(
        self, inputs: list[Value], index: int, bound: _Bound, search: _Search
    ) -> Iterator[_Bound]:
        if index == len(self.operands):
            yield bound
            return
        for further in self.operands[index].bindings(inputs[index], bound, search):
            yield from self._operands(inputs, index + 1, further, search)


def _has_one_reader(value: Value) -> bool:
    return len(value.uses) == 1 or (len(value.uses) == 2 and len(value.users) == 1)


class _Operations:
    """`op.Add(a, b)` is the result of an Add of `a` and `b`, in either order.

    Inputs after those given may be anything. A keyword is an attribute, or the constant input of
    that name. Only one node may read an inner result, unless `shared=True`.
    """

    def __getattr__(self, key: str) -> Callable[..., Pattern]:
        return lambda *operands, **settings: _Operation(key, *operands, **settings)


op = _Operations()


def match_tree(
    pattern: Pattern, candidates: Iterable[Value], given: Mapping[Pattern, Value], ask: Queries
) -> Match | str | None:
    """The first match; or else why there is none, if it is a near miss."""
    search = _Search(ask, len(given) + 1)
    for search.root in candidates:
        if (bound := next(pattern.bindings(search.root, dict(given), search), None)) is not None:
            return Match(bound, search.root)
    return search.reason


def onward(value: Value, steps: int) -> Iterator[Value]:
    """The results of a few nodes downstream, each the first user of the one before."""
    for _ in range(steps):
        user = next(iter(value.uses), (None,))[0]
        if user is None or user.graph is not value.graph or not user.outputs:
            return
        yield (value := user.output)
