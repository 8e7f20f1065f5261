"""Sizes for a model's input dims that meet its constraints."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import TypeAlias, TypeVar

from graphopt.inference import Inference, Reach, constraints
from graphopt.ir import Graph, Shape, Value, tensors_in
from graphopt.symbolic import Condition, Symbol, evaluate, product, symbols_of
from graphopt.symbolic.conditions import Broadcastable, Same
from graphopt.verify.inputs.roles import Profile, Role

T = TypeVar("T")
Sizes: TypeAlias = dict[str, int]
"""By the name of the dim. A key such as "mask[1]" gives one axis a size of its own."""

Plan: TypeAlias = list[Sizes]
"""Sizes to try in turn, since inference can't state every constraint."""

# A batch, and a size for the other dims. The later ones suit images and audio.
_USUAL = ((2, 7), (1, 1), (1, 19), (3, 1), (2, 32), (1, 64), (1, 224), (1, 4096), (1, 16000))
_CANDIDATES = (*range(1, 1100), *range(1104, 70_000, 16))
_MAX_ELEMENTS = 1 << 24
_MAX_ROW_ELEMENTS = 256  # Up to this, rows are records of a table, and many of them cost little.
_MAX_CROWD_ELEMENTS = 1024
_MAX_LANDMARK = 1100
_MOST_VARIANTS = 6  # Of one kind: branches with their own demands, empty dims, split axes.
_CACHE = re.compile("past|cache|(^|_)kv", re.IGNORECASE)


class SizePlanner:
    def __init__(self, inference: Inference, profiles: Sequence[Profile]) -> None:
        self.profiles = [p for p in profiles if not p.has_default]
        self.shapes = [(p, t.shape) for p in self.profiles for t in tensors_in(p.type) if t.shape]
        self.leading: dict[str, bool] = {}
        for _, shape in self.shapes:
            for axis, dim in enumerate(shape):
                for symbol in symbols_of([dim]):
                    self.leading[symbol.name] = self.leading.get(symbol.name, True) and axis == 0
        ones = dict.fromkeys(self.leading, 1)
        self.most = max(_MAX_ELEMENTS, self._elements(ones))
        self.is_table = all(self.leading.values()) and self._elements(ones) <= _MAX_ROW_ELEMENTS
        self.conditions = self._checkable(found.condition for found in constraints(inference))
        demands: defaultdict[Graph, list[Condition]] = defaultdict(list)
        for node, conditions in inference.conditions.items():
            if inference.reach_of(node.graph) is not Reach.NEVER:
                demands[node.graph] += conditions
        self.branches = [
            self._checkable(conditions)
            for graph, conditions in demands.items()
            if inference.reach_of(graph) is Reach.MAYBE
        ][:_MOST_VARIANTS]
        self.groups = self._grouped(self._checkable(c for each in demands.values() for c in each))

    def usual(self) -> Iterator[Plan]:
        """From small to large."""
        for number, (batch, base) in enumerate(_USUAL):
            if plan := [s for s in self._plan(batch, base) if not number or self._affordable(s)]:
                yield plan

    def typical(self) -> Iterator[Plan]:
        """First the sizes of a real image, or of a short text."""
        free = (symbols_of(shape[1:]) for p, shape in self.shapes if p.role is Role.DATA)
        base = 224 if any(len(symbols) > 1 for symbols in free) else 32
        for plan in (self._plan(1, base), self._plan(2, base)):
            yield [sizes for sizes in plan if self._affordable(sizes)]
        yield from self.usual()

    def decoding(self) -> Iterator[Plan]:
        """For a decoder: a prompt, a step of one token, and several tokens after a cache."""
        for batch, past, new in ((1, 0, 5), (2, 6, 1), (1, 4, 3)):
            sizes = dict.fromkeys(self.leading, batch)
            if self._set_decoder(sizes, past, new):
                yield [self._repaired(sizes, self.conditions), sizes]

    def crowded(self, sizes: Sizes) -> Sizes:
        """With many rows if they are small, so that rare things happen in some."""
        batches = [name for name, leads in self.leading.items() if leads]
        variant = self._repaired(sizes | dict.fromkeys(batches, 64), self.conditions)
        return variant if self._elements(variant) <= _MAX_CROWD_ELEMENTS else sizes

    def emptied(self, sizes: Sizes) -> Iterator[Sizes]:
        """Variants with one dim at 0."""
        for group in _ends(self._distinct_groups()):
            variant = self._repaired(sizes | dict.fromkeys(group, 0), self.conditions, group)
            if not _broken(variant, self.conditions):
                yield variant

    def parted(self, sizes: Sizes, *, names_hold: bool) -> Iterator[Sizes]:
        """Variants in which axes that are usually of one size are not."""
        axes: defaultdict[str, list[str]] = defaultdict(list)
        for profile, shape in self.shapes:
            for axis, dim in enumerate(shape):
                if isinstance(dim, Symbol):
                    axes[dim.name].append(f"{profile.name}[{axis}]")
        for group in _ends(
            [g for g in self._distinct_groups() if sum(len(axes[n]) for n in g) > 1]
        ):
            keys = group if names_hold else [key for name in group for key in axes[name]]
            if len(keys) > 1:
                size = sizes[group[0]]
                yield sizes | {key: size + index for index, key in enumerate(keys) if index}
                for key in _ends(keys):
                    yield from (sizes | {key: other} for other in (size + 1, 1) if other != size)

    def around(self, sizes: Sizes, landmarks: Mapping[str, Sequence[int]]) -> Iterator[Sizes]:
        """Variants at and just past the sizes that the model compares a dim with."""
        found = [(n, size) for n in self.leading for size in landmarks[n] if size <= _MAX_LANDMARK]
        for name, size in _ends(found):
            for near in (size, size + 1):
                group = self.groups[name]
                variant = self._repaired(sizes | dict.fromkeys(group, near), self.conditions, group)
                if self._affordable(variant):
                    yield variant

    def _plan(self, batch: int, base: int) -> Plan:
        """Dims first differ, so that a false equality between two shows; then they agree."""
        plan: Plan = []
        for spread in (0 if base == 1 else 2 if base < 32 else 32, 0):
            sizes: Sizes = {}
            lengths = itertools.cycle(base + spread * step for step in range(5))
            for group in self._distinct_groups():
                is_batch = not self.is_table and all(self.leading[name] for name in group)
                sizes |= dict.fromkeys(group, batch if is_batch else next(lengths))
            self._set_decoder(sizes, base // 2 + 1, base)
            for extra in (*self.branches, []):
                repaired = self._repaired(sizes, self.conditions + extra)
                plan += [repaired] if repaired not in plan else []
        return plan

    def _set_decoder(self, sizes: Sizes, past: int, new: int) -> bool:
        """A cache has the length `past`, and a mask spans that and the `new` tokens."""
        lengths: dict[str, int] = {}
        caches = [shape for p, shape in self.shapes if len(shape) > 2 and _is_cache(p.value)]
        masks = [shape for p, shape in self.shapes if p.role is Role.MASK]
        others = [s[1:2] for _, s in self.shapes if s not in caches and s not in masks]
        for shapes, length in ((masks, past + new), (others, new), (caches, past)):
            for symbol in symbols_of([dim for shape in shapes for dim in shape]) if caches else ():
                if not self.leading[symbol.name]:
                    lengths |= dict.fromkeys(self.groups[symbol.name], length)
        sizes |= lengths
        return bool(lengths)

    def _grouped(self, conditions: list[Condition]) -> dict[str, list[str]]:
        """For each dim, all that it meets in an operator that wants them equal, or broadcasts."""
        groups = {name: [name] for name in self.leading}
        for condition in conditions:
            names = sorted(symbol.name for symbol in condition.symbols)
            alike = dict.fromkeys(names, 97)
            pairs = isinstance(condition, Same | Broadcastable) and condition.holds(alike)
            if pairs and all(evaluate(operand, alike) == 97 for operand in condition.operands):
                names = [name for name in names if not condition.holds(alike | {name: 101})]
                for name in names[1:]:
                    if (other := groups[name]) is not (first := groups[names[0]]):
                        first += other
                        groups |= dict.fromkeys(other, first)
        return groups

    def _distinct_groups(self) -> list[list[str]]:
        return [group for name, group in self.groups.items() if name == group[0]]

    def _repaired(
        self, sizes: Sizes, conditions: list[Condition], fixed: Sequence[str] = ()
    ) -> Sizes:
        """Move one dim at a time to the nearest size at which fewer conditions are broken."""
        sizes, moved = dict(sizes), True
        while moved and (broken := _broken(sizes, conditions)):
            moved = False
            # A batch moves only if nothing else helps.
            names = dict.fromkeys(n for c in broken for n in sorted(s.name for s in c.symbols))
            for name in sorted(names, key=self.leading.__getitem__):
                group = self.groups[name]
                if name not in fixed and (size := _better(sizes, group, conditions)):
                    sizes |= dict.fromkeys(group, size)
                    moved = True
        return sizes

    def _checkable(self, conditions: Iterable[Condition]) -> list[Condition]:
        unique = dict.fromkeys(conditions)
        return [c for c in unique if all(symbol.name in self.leading for symbol in c.symbols)]

    def _affordable(self, sizes: Sizes) -> bool:
        return self._elements(sizes) <= self.most

    def _elements(self, sizes: Sizes) -> int:
        return max((evaluate(product(shape), sizes) for _, shape in self.shapes), default=0)


def dims_of(name: str, shape: Shape, sizes: Sizes) -> tuple[int, ...]:
    """The shape of the input `name` at these sizes."""
    return tuple(sizes.get(f"{name}[{a}]", evaluate(dim, sizes)) for a, dim in enumerate(shape))


def _is_cache(value: Value) -> bool:
    """By its name, or since it is extended and handed back."""
    return bool(_CACHE.search(value.name)) or any(
        (index > 2 if "Attention" in node.op_type else (node.key, index) == ("Concat", 0))
        and any(user.is_sink for result in node.outputs[-2:] for user in result.users)
        for node, index in value.uses
    )


def _better(sizes: Sizes, group: list[str], conditions: list[Condition]) -> int | None:
    members = set(group)
    involved = [c for c in conditions if any(symbol.name in members for symbol in c.symbols)]
    best, fewest, trial = None, len(_broken(sizes, involved)), dict(sizes)
    for size in _nearest_first(sizes[group[0]]):
        if not fewest:
            break
        trial |= dict.fromkeys(group, size)
        if (count := len(_broken(trial, involved))) < fewest:
            best, fewest = size, count
    return best


@cache
def _nearest_first(size: int) -> list[int]:
    """But 1 last: it meets many conditions, and shows little."""
    return sorted(_CANDIDATES, key=lambda other: (other == 1, abs(other - size)))


def _broken(sizes: Sizes, conditions: list[Condition]) -> list[Condition]:
    return [condition for condition in conditions if not condition.holds(sizes)]


def _ends(items: list[T]) -> list[T]:
    half = _MOST_VARIANTS // 2
    return items if len(items) <= _MOST_VARIANTS else items[:half] + items[-half:]
