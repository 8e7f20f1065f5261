"""Carrying new sizes of the inputs through the constants that hold the old ones.

A file doesn't say which of its numbers came from a size. So each rule here changes a number only
where the old and the new shapes leave one reading, and is stuck where they leave two.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from graphopt.inference import Reach
from graphopt.ir import ABSENT, DType, Model, Node, Shape, TensorType, Value
from graphopt.ops import Elementwise, Fact, Trait, has_trait, is_a
from graphopt.prepare.declarations import declare_dim, forget_sizes
from graphopt.prepare.editor import Editor, frozen_queries
from graphopt.prepare.requests import Axis
from graphopt.prepare.rows.places import places_at
from graphopt.symbolic import INT64_MAX, Dim, Symbol, exact_div, product, symbol

_TRIAL_FACTORS = (2, 0.5, 4, 3)  # A named dim is free if the model runs at one of these multiples.


class Change(NamedTuple):
    old: Dim
    new: Dim


def set_lengths(model: Model, sizes: Mapping[Axis, int | str]) -> None:
    """After a StuckError the model is of no more use."""
    follower = _Follower(model, sizes)
    with follower.edit:
        follower.follow()
    forget_sizes(model)


class _Follower:
    def __init__(self, model: Model, sizes: Mapping[Axis, int | str]) -> None:
        self.before = frozen_queries(model)
        inputs = {value.name: value for value in model.graph.inputs}
        for (name, axis), size in sizes.items():
            declare_dim(inputs[name], axis, size)
        self.edit = Editor(model)
        self.freed: dict[str, int] = {}  # Each named dim, with its old size.
        for (name, axis), size in sizes.items():
            if isinstance(size, str):
                self._free(inputs[name], axis)
        # What a Reshape merged into an axis, by what became of that axis: None if that varies.
        self.parts: dict[Change, tuple[Change, ...] | None] = {}
        self.seen: dict[tuple[int, Dim], set[Dim]] = {}  # New sizes, by axis from the end and old.
        self.has_features = False

    def _free(self, value: Value, axis: int) -> None:
        """Dims that were one number and now have one name are still one size, and not 0."""
        old, new = (shape[axis] for shape in self._shapes(value))
        assert isinstance(old, int) and isinstance(new, Symbol)
        self.freed[new.name] = old

        def amended(fact: Fact) -> Fact:
            shape = list(fact.shape or ())
            shape[axis] = symbol(new.name, 1)
            return Fact(TensorType(fact.dtype, tuple(shape)))

        self.edit.inference.assume_also(value, amended)

    def follow(self) -> None:
        edit, graph = self.edit, self.edit.model.graph
        self._note(graph.inputs)
        for node in list(graph.walk()):
            if edit.inference.reach_of(node.graph) is Reach.NEVER:
                continue
            edit.before(node)
            rule = _Follower._broadcast if is_a(node, Elementwise) else _RULES.get(node.key)
            if "kernel_shape" in node.attributes and node.op_type.endswith("Pool"):
                rule = _Follower._pool
            is_touched = any(map(self.changes, node.inputs))
            if rule is not None and (is_touched or node.key == "Resize"):
                rule(self, node)
            self.has_features |= is_touched and has_trait(node, Trait.CONTRACTS)
            self._check(edit.root)
            edit.before(edit.root.next)
            self._note(node.outputs)
        for node in edit.inference.nodes():
            self._check(node)

    def changes(self, value: Value) -> dict[int, Change]:
        old, new = self.before.shape(value), self.edit.shape(value)
        if old is None or new is None or len(old) != len(new):
            return {}
        return {
            axis: Change(a, b) for axis, (a, b) in enumerate(zip(old, new, strict=True)) if a != b
        }

    def _shapes(self, value: Value) -> tuple[Shape, Shape]:
        old, new = self.before.shape(value), self.edit.shape(value)
        if old is None or new is None:
            raise self.edit.stuck(f"has '{value.name}', whose shape is unknown")
        return old, new

    def _note(self, values: list[Value]) -> None:
        for value in values:
            self.edit.offer(value, shape := self.edit.shape(value))
            for axis, (old, new) in self.changes(value).items():
                self.seen.setdefault((axis - len(shape or ()), old), set()).add(new)

    def _is_fixed(self, value: Value) -> bool:
        """Whether it is a constant, and the same one as before."""
        old, new = self.before.fact(value).constant, self.edit.fact(value).constant
        return old is not None and new is not None and old.same_data(new)

    def _check(self, node: Node) -> None:
        edit, inference = self.edit, self.edit.inference
        edit.before(node)
        for value in node.outputs:
            edit.fact(value)
        if inference.reach_of(node.graph) is Reach.NEVER or node in self.before.inference.failures:
            return
        problem = f"fails: {inference.failures[node]}" if node in inference.failures else None
        for condition in inference.conditions.get(node, ()):
            if all(symbol.name in self.freed for symbol in condition.symbols):
                trials = (
                    {n: int(old * f) for n, old in self.freed.items()} for f in _TRIAL_FACTORS
                )
                problem = problem if any(map(condition.holds, trials)) else f"needs {condition}"
        if problem is not None:
            tables = (v for v in node.inputs if self._is_fixed(v) and edit.dtype(v).is_float)
            table = next(tables, None)
            raise edit.stuck(problem if table is None else self._tied(table))

    def _tied(self, table: Value) -> str:
        return f"reads '{table.name}', a table of {self.edit.fact(table).type} for the old size"

    def _reshape(self, node: Node) -> None:
        edit, (x, target) = self.edit, node.inputs
        (old, new), before = self._shapes(x), self.before.shape(node.output)
        is_computed = not self._is_fixed(target)
        if before is None or (is_computed and edit.shape(node.output) is not None):
            self._regrouped(old, new, before or (), ())
            return
        result = self._regrouped(old, new, before, self.before.dims(target) or ())
        if result is None:
            raise edit.stuck("splits a dim that changes, and doesn't say which part is to grow")
        # What follows couldn't be told from a dim that never changed.
        if any(self.parts.get(Change(a, a)) for a in before):
            raise edit.stuck("merges the new sizes into the old product; choose others")
        if result != edit.shape(node.output):
            edit.take_over(node, [edit.reshape(x, new, result)])

    def _regrouped(self, old: Shape, new: Shape, before: Shape, target: Shape) -> Shape | None:
        """The new shape of a Reshape's result, which had the shape `before`."""
        result, offset = list(before), product(())
        merged: dict[int, list[tuple[Dim, Change]]] = {}
        for whole in map(Change, old, new):
            for part in self.parts.get(whole) or (whole,):
                if part.old != part.new:
                    places = list(places_at(before, offset, part.old))
                    places = [p for p in places if before[p.axis] == 1] if places[1:] else places
                    if len(places) == 1:
                        ((axis, outer),) = places
                        merged.setdefault(axis, []).append((outer, part))
                    elif -1 not in target or not _spans(before, target.index(-1), offset, part.old):
                        return None
                    else:
                        axis = target.index(-1)
                    result[axis] = result[axis] * part.new // part.old
                offset *= part.old
        for axis, found in merged.items():
            self._remember(Change(before[axis], result[axis]), found)
        return tuple(result)

    def _remember(self, whole: Change, found: list[tuple[Dim, Change]]) -> None:
        parts, offset = [], product(())
        for outer, part in [*found, (whole.old, Change(1, 1))]:
            gap = outer // offset
            parts += [each for each in (Change(gap, gap), part) if each != (1, 1)]
            offset = outer * part.old
        if len(parts) > 1 and self.parts.setdefault(whole, tuple(parts)) != tuple(parts):
            self.parts[whole] = None

    def _broadcast(self, node: Node) -> None:
        """A table would broadcast against a new size of 1, or against its own by chance."""
        edit = self.edit
        changed = {a - len(self._shapes(v)[0]) for v in node.inputs for a in self.changes(v)}
        for index, value in enumerate(node.inputs):
            shape = edit.shape(value) or ()
            for axis in (a + len(shape) for a in sorted(changed) if a >= -len(shape)):
                if (
                    shape[axis] == 1
                    or axis in self.changes(value)
                    or not isinstance(shape[axis], int)
                ):
                    continue
                constant = edit.fact(value).constant
                if constant is None or (constant.numpy() != constant.numpy().take([0], axis)).any():
                    raise edit.stuck(self._tied(value))
                line = edit.add("Slice", node.inputs[index], starts=[0], ends=[1], axes=[axis])
                node.set_input(index, line)

    def _expand(self, node: Node) -> None:
        (x, shape), edit = node.inputs, self.edit
        target, rank = edit.dims(shape) or (), len(self._shapes(x)[0])
        for axis, (old, _) in self.changes(x).items():
            position = axis - rank + len(target)
            if position >= 0 and target[position] == old != 1:
                edit.restate("shape", position, 1, DType.INT64)

    def _resize(self, node: Node) -> None:
        edit, sizes = self.edit, node.optional(3)
        if sizes is None or not self._is_fixed(sizes) or not (target := edit.ints(sizes)):
            return
        old, new = self._shapes(node.inputs[0])
        axes = [axis % len(old) for axis in node.attributes.get("axes", range(len(old)))]
        for position, (axis, size) in enumerate(zip(axes, target, strict=True)):
            others, factor = self.seen.get((axis - len(old), size), ()), exact_div(size, old[axis])
            if size == old[axis]:
                wanted = new[axis]
            elif len(others) == 1 and self.has_features:  # It is to match an earlier tensor.
                (wanted,) = others
            elif old[axis] == new[axis] and not others:
                continue
            elif factor is not None and self.has_features and old[axis] != new[axis]:
                wanted = new[axis] * factor
            elif self.has_features or factor is not None or exact_div(old[axis], size) is not None:
                raise edit.stuck(f"has the size {size}, which may or may not be meant to change")
            else:
                continue  # The model brings any image to a size of its own.
            if wanted != size:
                edit.restate("sizes", position, edit.sizes((wanted,)), DType.INT64)

    def _slice(self, node: Node) -> None:
        edit, changes = self.edit, self.changes(node.inputs[0])
        rank, dtype = len(self._shapes(node.inputs[0])[0]), edit.dtype(node.optional(1) or ABSENT)
        for name in ("starts", "ends"):
            old, new = self.before.setting(node, name) or (), edit.setting(edit.root, name) or ()
            axes = edit.setting(edit.root, "axes", range(len(old))) or ()
            for position, (axis, bound, now) in enumerate(zip(axes, old, new, strict=False)):
                if bound == now and (change := changes.get(axis % rank)):
                    if name == "ends" and bound == change.old != 1:
                        edit.restate(name, position, INT64_MAX, dtype)
                    else:
                        self._require_near_an_end(bound, change)

    def _gather(self, node: Node) -> None:
        (x, indices), changes = node.inputs, self.changes(node.inputs[0])
        constant = self.edit.fact(indices).constant
        if constant is None or not constant.size or not self._is_fixed(indices) or not changes:
            return
        if node.key != "Gather":
            raise self.edit.stuck(self._tied(indices))
        if change := changes.get(node.attributes.get("axis", 0) % len(self._shapes(x)[0])):
            self._require_near_an_end(int(np.abs(constant.numpy()).max()), change)

    def _require_near_an_end(self, index: int, change: Change) -> None:
        if index and isinstance(change.old, int) and change.old / 2 <= abs(index) <= change.old:
            reason = (
                f"has the index {index}, which may have been computed from the size {change.old}"
            )
            raise self.edit.stuck(reason)

    def _pool(self, node: Node) -> None:
        window = (None, None, *node.attributes["kernel_shape"])
        for axis, (old, _) in self.changes(node.inputs[0]).items():
            if window[axis] == old != 1 and (self.before.shape(node.output) or window)[axis] == 1:
                raise self.edit.stuck(f"has a window of {old}, which was all of the old size")

    def _transposed_conv(self, node: Node) -> None:
        if "output_shape" in node.attributes:
            raise self.edit.stuck("has a fixed output_shape")


def _spans(shape: Shape, axis: int, offset: Dim, size: Dim) -> bool:
    """Whether the axis is one of those into which a dim of this size, at this offset, is split."""
    start, end = product(shape[:axis]), product(shape[: axis + 1])
    return exact_div(start, offset) is not None and exact_div(offset * size, end) is not None


_RULES: dict[str, Callable[[_Follower, Node], None]] = {
    "Reshape": _Follower._reshape,
    "Expand": _Follower._expand,
    "Resize": _Follower._resize,
    "Slice": _Follower._slice,
    "ConvTranspose": _Follower._transposed_conv,
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), _Follower._gather),
}
