"""Figures for models that differ on purpose: how close each output is, and where error arises."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import Graph, Value
from graphopt.verify.measuring import Gap, comparable, elements_of

_SHOWN_LAYERS = 5


class Closeness:
    """Of one output, over all runs."""

    def __init__(self) -> None:
        self.products = np.zeros(3)  # Of the two results with each other, and each with itself.
        self.rows = self.agreeing_rows = 0

    def add(self, expected: Any, actual: Any) -> None:
        ours, theirs = elements_of(expected), elements_of(actual)
        if ours.dtype.kind == "f" and ours.size:
            a, b = comparable(ours, theirs)
            with np.errstate(all="ignore"):
                self.products += a @ b, a @ a, b @ b
            if ours.ndim and ours.shape[-1] > 1:
                agreeing = ours.argmax(-1) == theirs.argmax(-1)
                self.rows += agreeing.size
                self.agreeing_rows += int(agreeing.sum())

    @property
    def cosine(self) -> float | None:
        mixed, ours, theirs = map(float, self.products)
        norm = math.sqrt(ours * theirs)
        return min(mixed / norm, 1.0) if 0 < norm < math.inf else None

    @property
    def top1(self) -> float | None:
        """The share of rows, along the last axis, whose greatest element is in the same place."""
        return self.agreeing_rows / self.rows if self.rows else None


class Growth(NamedTuple):
    node: str
    before: float
    after: float


def steepest_layers(graph: Graph, gaps: Mapping[str, Gap]) -> list[Growth]:
    """The nodes whose result has the most relative error over that of the tensors before it."""
    errors: dict[Value, float] = {}
    found = []
    for node in graph:
        before = max((errors.get(v, 0.0) for v in (*node.inputs, *node.captures())), default=0.0)
        for value in node.outputs:
            gap = gaps.get(value.name)
            errors[value] = after = before if gap is None or gap.reshaped else gap.relative
            if after > before:
                found.append(Growth(node.title, before, after))
    return sorted(found, key=lambda layer: layer.before - layer.after)[:_SHOWN_LAYERS]
