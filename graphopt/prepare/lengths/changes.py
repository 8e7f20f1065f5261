"""The shapes of a model before and after its inputs got new sizes, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from graphopt.inference import Reach
from graphopt.ir import Model, Node, Shape, TensorType, Value
from graphopt.ops import Fact
from graphopt.prepare.declarations import declare_dim
from graphopt.prepare.editor import Editor, StuckError, frozen_queries
from graphopt.prepare.shape_requests import Axis
from graphopt.symbolic import Condition, Dim, Symbol, equal, substitute, symbol

_TRIAL_FACTORS = (2, 0.5, 4, 3)  # A named dim is free if the model runs at one of these multiples.


class Change(NamedTuple):
    old: Dim
    new: Dim


class Lengths:
    """`before` knows the model as it was, and `edit` as it is."""

    def __init__(self, model: Model, sizes: Mapping[Axis, int | str]) -> None:
        self.before = frozen_queries(model)
        inputs = {value.name: value for value in model.graph.inputs}
        for (name, axis), size in sizes.items():
            declare_dim(inputs[name], axis, size)
        self.edit = Editor(model)
        self.freed: dict[Symbol, int] = {}  # Each named dim, with its old size.
        for (name, axis), size in sizes.items():
            if isinstance(size, str):
                self._free(inputs[name], axis)
        self.runs_unedited = not any(map(self.problem, self.edit.inference.nodes()))
        # What a Reshape merged into an axis, by what became of that axis: None if that varies.
        self.parts: dict[Change, tuple[Change, ...] | None] = {}
        self.parts_at: dict[tuple[Value, Change], tuple[Change, ...]] = {}  # By Reshape's result.
        self.paddings: list[Condition] = []  # Under which fixed padding is what it would be.
        self.seen: dict[tuple[int, Dim], set[Dim]] = {}  # New sizes, by axis from the end and old.
        self.has_features = False  # Whether a layer with weights has met the new sizes.

    def _free(self, value: Value, axis: int) -> None:
        """Dims that were one number and now have one name are still one size, and not 0."""
        old, new = (shape[axis] for shape in self.shapes(value))
        assert isinstance(old, int) and isinstance(new, Symbol)
        common = symbol(new.name, 1)
        self.freed[common] = old

        def amended(fact: Fact) -> Fact:
            shape = fact.shape or ()
            return Fact(TensorType(fact.dtype, (*shape[:axis], common, *shape[axis + 1 :])))

        self.edit.inference.assume_also(value, amended)

    def shapes(self, value: Value) -> tuple[Shape, Shape]:
        old, new = self.before.shape(value), self.edit.shape(value)
        if old is None or new is None:
            raise self.edit.stuck(f"has '{value.name}', whose shape is unknown")
        return old, new

    def changes(self, value: Value) -> dict[int, Change]:
        """By axis."""
        old, new = self.before.shape(value), self.edit.shape(value)
        if old is None or new is None or len(old) != len(new):
            return {}
        return {axis: c for axis, c in enumerate(map(Change, old, new)) if c.old != c.new}

    def note(self, values: list[Value]) -> None:
        for value in values:
            self.edit.offer(value, shape := self.edit.shape(value))
            for axis, (old, new) in self.changes(value).items():
                self.seen.setdefault((axis - len(shape or ()), old), set()).add(new)

    def is_fixed(self, value: Value) -> bool:
        """Whether it is a constant, and the same one as before."""
        old, new = self.before.fact(value).constant, self.edit.fact(value).constant
        return old is not None and new is not None and old.same_data(new)

    def differ(self, a: Shape, b: Shape) -> bool:
        """Whether they do at twice the old sizes, whatever the forms of their dims."""
        sizes: dict[Symbol, Dim] = {name: 2 * old for name, old in self.freed.items()}
        pairs = zip(a, b, strict=True)
        return not all(equal(substitute(x, sizes), substitute(y, sizes)) for x, y in pairs)

    def problem(self, node: Node) -> str | None:
        """Why the node can't run at the new sizes, though it could at the old ones."""
        inference = self.edit.inference
        for value in node.outputs:
            inference.fact(value)
        if inference.reach_of(node.graph) is Reach.NEVER or node in self.before.inference.failures:
            return None
        if node in inference.failures:
            return f"fails: {inference.failures[node]}"
        for condition in inference.conditions.get(node, ()):
            trials = ({s.name: int(n * f) for s, n in self.freed.items()} for f in _TRIAL_FACTORS)
            if condition.symbols <= self.freed.keys() and not any(map(condition.holds, trials)):
                return f"needs {condition}"
        return None

    def tied(self, table: Value) -> StuckError:
        type_ = self.edit.fact(table).type
        return self.edit.stuck(f"reads '{table.name}', a table of {type_} for the old size")
