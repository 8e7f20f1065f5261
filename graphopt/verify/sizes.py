"""Sizes for a model's input dims that meet its constraints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from graphopt.inference import Inference, constraints
from graphopt.ir import tensors_in
from graphopt.symbolic import Condition, evaluate, product, symbols_of

Sizes: TypeAlias = dict[str, int]

# Leading dims tend to be batches, and stay small. The later plans suit images and audio, whose
# least sizes inference can't always state.
_PLANS = ((2, 7), (1, 1), (1, 19), (3, 1), (3, 32), (2, 64), (1, 224), (1, 4096), (1, 16000))
_CANDIDATES = (*range(1, 1100), *range(1104, 70_000, 16))
_MAX_ELEMENTS = 1 << 24
_MAX_EMPTY_TRIALS = 4


class SizePlanner:
    def __init__(self, inference: Inference) -> None:
        facts = (inference.fact(value) for value in inference.model.graph.inputs)
        self.shapes = [t.shape for fact in facts for t in tensors_in(fact.type) if t.shape]
        self.leading: dict[str, bool] = {}
        for shape in self.shapes:
            for axis, dim in enumerate(shape):
                for symbol in symbols_of([dim]):
                    self.leading[symbol.name] = self.leading.get(symbol.name, True) and axis == 0
        self.most = max(_MAX_ELEMENTS, self._elements(dict.fromkeys(self.leading, 1)))
        self.conditions = [found.condition for found in constraints(inference)]

    def plans(self) -> Iterator[list[Sizes]]:
        """In each, dims first differ, so that a false equality between two shows; then agree."""
        only_leading = all(self.leading.values()) and all(len(s) == 1 for s in self.shapes)
        for number, (batch, base) in enumerate(_PLANS):
            step = 0 if base == 1 else 2 if base < 32 else 32
            plan: list[Sizes] = []
            for spread in (step, 0):
                sizes = {
                    name: batch if leading and not only_leading else base + spread * min(index, 4)
                    for index, (name, leading) in enumerate(self.leading.items())
                }
                sizes = self._repaired(sizes, ())
                if sizes not in plan and (number == 0 or self._elements(sizes) <= self.most):
                    plan.append(sizes)
            yield plan

    def emptied(self, sizes: Sizes) -> Iterator[Sizes]:
        """Variants with one dim at 0, such as an empty cache."""
        for name in list(sizes)[-_MAX_EMPTY_TRIALS:]:
            variant = self._repaired({**sizes, name: 0}, [name])
            if not self._broken(variant):
                yield variant

    def _repaired(self, sizes: Sizes, fixed: Sequence[str]) -> Sizes:
        """Move one dim at a time to the nearest size at which fewer conditions are broken."""
        while broken := self._broken(sizes):
            names = dict.fromkeys(n for c in broken for n in sorted(s.name for s in c.symbols))
            moves = (self._move(sizes, name) for name in names if name not in fixed)
            if (better := next(filter(None, moves), None)) is None:
                break
            sizes = better
        return sizes

    def _move(self, sizes: Sizes, name: str) -> Sizes | None:
        involved = [c for c in self.conditions if any(s.name == name for s in c.symbols)]
        best, fewest = None, len(self._broken(sizes, involved))
        # A size of 1 meets many conditions, but shows little.
        for size in sorted(_CANDIDATES, key=lambda size: (size == 1, abs(size - sizes[name]))):
            trial = {**sizes, name: size}
            if (count := len(self._broken(trial, involved))) < fewest:
                best, fewest = trial, count
            if not fewest:
                break
        return best

    def _broken(self, sizes: Sizes, among: list[Condition] | None = None) -> list[Condition]:
        conditions = self.conditions if among is None else among
        return [
            c
            for c in conditions
            if {s.name for s in c.symbols} <= sizes.keys() and not c.holds(sizes)
        ]

    def _elements(self, sizes: Sizes) -> int:
        return max((evaluate(product(shape), sizes) for shape in self.shapes), default=0)
