"""Trying other sizes, shapes and values on one inference, which recomputes only what changes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from graphopt.findings import UsageError
from graphopt.inference.costing import Costs, costs
from graphopt.inference.engine.solver import Inference
from graphopt.inference.pins.applying import PinConflictError, Pinning, Pins, find_variable
from graphopt.ir import Shape, Type, format_shape, tensors_in
from graphopt.ops import Cause, Need
from graphopt.symbolic import Dim, symbols_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class SweepRow(NamedTuple):
    """One combination of sizes. Where the model can't run, only `problem` is filled in."""

    sizes: Mapping[str, int]
    problem: str | None
    outputs: Mapping[str, Type]
    multiply_adds: int | None = None
    peak_bytes: int | None = None
    costs: Costs | None = None  # Says what the two figures assume for the dims that stay free.


def sweep(inference: Inference, axes: Mapping[str, Sequence[int]]) -> list[SweepRow]:
    """A row for each combination, the last axis fastest. The inference is left as it was."""
    pinning, graph, symbols = Pinning(inference), inference.model.graph, inference.symbols
    for name in axes:
        if symbols.find(name) in symbols.pinned:
            raise UsageError(f"'{name}' is pinned, so it can't be swept too")

    def row(sizes: Mapping[str, int]) -> SweepRow:
        try:
            pinning.set(Pins(sizes))
        except PinConflictError as error:
            return SweepRow(sizes, str(error), {})
        for problem in pinning.errors().values():
            return SweepRow(sizes, problem, {})
        types = (inference.fact(value).type for value in graph.outputs)
        outputs = {port.name: type_ for port, type_ in zip(graph.ports, types, strict=True)}
        cost = costs(inference)
        arithmetic = cost.multiply_adds_at_sizes or (None if cost.unknown_nodes else 0)
        peak = cost.peak_bytes or (None if cost.unknown_variables else 0)
        return SweepRow(sizes, None, outputs, arithmetic, peak, cost)

    try:
        return [row(dict(zip(axes, s, strict=True))) for s in itertools.product(*axes.values())]
    finally:
        pinning.clear()


class Sources(NamedTuple):
    """Names, under the keyword by which `WhatIf.change` takes them."""

    dims: tuple[str, ...]
    shapes: tuple[str, ...]
    values: tuple[str, ...]


class WhatIf:
    """Change what is known only at run time, and learn which shapes changed."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._pinning = Pinning(inference)
        self._pins = Pins()

    def sources(self, *names: str) -> Sources:
        """What the shapes of these variables depend on, whether or not it was changed since."""
        inference, symbols = self._inference, self._inference.symbols
        targets = [find_variable(inference, name) for name in names]
        self._pinning.clear()
        waiting: list[Cause] = []
        for fact in map(inference.fact, targets):
            dims: list[Dim] = [
                dim for tensor in tensors_in(fact.type) for dim in tensor.shape or ()
            ]
            waiting += (*fact.causes, *symbols_of(dims))
        found: dict[str, set[str]] = {"dim": set(), "shape": set(), "value": set()}
        seen = set()
        while waiting:
            if (cause := waiting.pop()) in seen:
                continue
            seen.add(cause)
            if isinstance(cause, Need):
                found[cause.what].add(cause.variable.name)
            elif cause.opaque:
                waiting += symbols.origins[cause.name].causes
            else:
                found["dim"].add(symbols.text(cause))
        self._pinning.set(self._pins)
        return Sources(*(tuple(sorted(each)) for each in found.values()))

    def change(
        self,
        *,
        dims: Mapping[str, int | None] | None = None,
        shapes: Mapping[str, Sequence[int | str | None] | None] | None = None,
        values: Mapping[str, ArrayLike | None] | None = None,
    ) -> dict[str, Shape | None]:
        """The new shapes of the variables whose shapes changed.

        Earlier changes stay; None takes one back. A UsageError leaves everything as it was.
        """
        inference = self._inference
        before = {value: inference.fact(value).shape for value in inference.variables()}
        pins = Pins(*map(_updated, self._pins, (dims, shapes, values)))
        try:
            self._pinning.set(pins)
        except UsageError:
            self._pinning.set(self._pins)
            raise
        self._pins = pins
        after = ((value, inference.fact(value).shape) for value in inference.variables())
        return {value.name: shape for value, shape in after if _differ(before.get(value), shape)}


def _differ(a: Shape | None, b: Shape | None) -> bool:
    # A generated symbol whose bounds changed is another object, but the same size.
    return a != b and format_shape(a) != format_shape(b)


def _updated(old: Mapping[str, Any], new: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: pin for name, pin in {**old, **(new or {})}.items() if pin is not None}
