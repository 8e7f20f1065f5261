"""Taking a small part of a tensor early, so that only that part is computed."""

from __future__ import annotations

from heapq import heappop, heappush

import numpy as np

from graphopt.analyses.axes import Feeding, axes_feeding
from graphopt.ir import Node, Shape, Value
from graphopt.ops import Reshaping, Trait, has_trait, is_a, is_pure
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.building.reshapes import nonzero_dims, reshaped, view_between
from graphopt.rewrite.matching.quantized import reads_dequantized
from graphopt.rewrite.matching.windows import ENDLESS, Cut, cuts_of, sliced
from graphopt.symbolic import INT64_MAX, Dim, bounds, equal, minimum

rewrite = RulePass("hoist-slices", "Slice before computing, where only a small part is read.")


@rewrite("Slice")
def slice_first(node: Node, edit: Rewriter) -> Value | None:
    """MatMul(Relu(x), w)[:, -1:] -> MatMul(Relu(x[:, -1:]), w), as far up as is exact"""
    x = node.inputs[0]
    cuts = cuts_of(node, edit) if x.sole_user and x.producer else None
    if not cuts or not all(cut.is_constant and cut.step > 0 for cut in cuts.values()):
        return None
    for axis, cut in cuts.items():
        part = _Part(node, axis, cut, (edit.shape(node.output) or ())[axis], edit).built()
        if part is not None:
            others = {place: each for place, each in cuts.items() if place != axis}
            return sliced(part, others, edit) if others else part
    return None


@rewrite("Gather")
def select_first(node: Node, edit: Rewriter) -> Value | None:
    """f(x)[:, 0] -> f(x[:, :1])[:, 0], as for a classifier that reads one token"""
    x, index = node.inputs[0], edit.scalar(node.inputs[1])
    if index not in (0, -1) or x.sole_user is None or not (shape := edit.shape(x)):
        return None
    axis, cut = node.attributes.get("axis", 0) % len(shape), Cut(index, index + 1 or INT64_MAX)
    part = _Part(node, axis, cut, minimum(shape[axis], 1), edit).built()
    return part and edit.copy(node, [part, np.zeros_like(edit.array(node.inputs[1]))]).output


class _Part:
    """The nodes of whose results nothing reads more than one cut of one axis."""

    def __init__(self, reader: Node, axis: int, cut: Cut, length: Dim, edit: Rewriter) -> None:
        self.reader, self.axis, self.cut, self.length, self.edit = reader, axis, cut, length, edit
        self.feeding: dict[Node, Feeding] = {reader: {0: axis}}
        self.axes: dict[Node, int] = {}  # Later nodes first.
        self._parts: dict[tuple[Value, int], Value] = {}

    def built(self) -> Value | None:
        whole = self.reader.inputs[0]
        if not self._is_worth_cutting(whole):
            return None
        self._grow()
        nodes = self._worthwhile()
        if all(has_trait(node, Trait.MOVES) or node.key == "Concat" for node in nodes):
            return None
        if any(map(_contracts, nodes)):
            self.edit.changes(Inexact.ROUNDING)  # A runtime sums a few rows in another order.
        for node in nodes:
            results = self._rebuilt(node)
            if results is None:
                return None
            for old, new in zip(node.outputs, results, strict=True):
                self._parts[old, self.axes[node]] = new
        part = self._parts[whole, self.axis]
        # Where inference can't tell that it is small now, it would be cut again without end.
        return None if self._is_worth_cutting(part) else part

    def _is_worth_cutting(self, value: Value) -> bool:
        shape, most = self.edit.shape(value), bounds(self.length)[1]
        return most < ENDLESS and (not shape or 0 < 2 * most <= bounds(shape[self.axis])[1])

    def _grow(self) -> None:
        """From the reader upstream, so that each node comes after all of its users."""
        queue: list[tuple[int, Node]] = []
        seen: set[Node] = set()
        node = self.reader
        while True:
            for index in self.feeding.get(node, ()):
                source = node.inputs[index].producer
                if source is not None and source.graph is node.graph and source not in seen:
                    seen.add(source)
                    heappush(queue, (-source.position, source))
            if not queue:
                return
            _, node = heappop(queue)
            self._take(node)

    def _take(self, node: Node) -> None:
        uses = (use for value in node.outputs for use in value.uses)
        axis, *others = {self.feeding.get(user, {}).get(index) for user, index in uses}
        if others or axis is None or not is_pure(node) or reads_dequantized(node):
            return
        feeding = axes_feeding(node, axis, self.edit)
        if feeding and all(self._can_cut(node, axis, *pair) for pair in feeding.items()):
            self.feeding[node], self.axes[node] = feeding, axis

    def _can_cut(self, node: Node, axis: int, index: int, place: int) -> bool:
        value = node.inputs[index]
        source, result = self.edit.shape(value) or (), self.edit.shape(node.output) or ()
        if value.constant is not None and value.sole_user is None:
            return False  # The part would be stored beside the whole.
        if is_a(node, Reshaping):
            before, after = self._narrowed(source, place), self._narrowed(result, axis)
            return before == after or bool(
                view_between(before, after, nonzero_dims(node, self.edit))
            )
        # An axis that may be broadcast has to keep its one element.
        return bool(equal(source[place], result[axis]) or self.cut.indices(1))

    def _worthwhile(self) -> list[Node]:
        """In order. A node that needs a further Slice must pay for it with a product upstream."""
        paying: set[Node] = set()
        for node in reversed(self.axes):
            if _contracts(node) or not paying.isdisjoint(v.producer for v in node.inputs):
                paying.add(node)
        kept = {self.reader: None}
        for node in self.axes:
            cut = {v for index in self.feeding[node] if (v := node.inputs[index]).constant is None}
            is_needed = all(user in kept for value in node.outputs for user in value.users)
            if is_needed and (node in paying or len(cut) <= 1):
                kept[node] = None
        return list(kept)[:0:-1]

    def _rebuilt(self, node: Node) -> list[Value] | None:
        edit, inputs = self.edit, list(node.inputs)
        for index, axis in self.feeding[node].items():
            if (key := (inputs[index], axis)) not in self._parts:
                self._parts[key] = sliced(inputs[index], {axis: self.cut}, edit)
            inputs[index] = self._parts[key]
        if not is_a(node, Reshaping):
            return edit.copy(node, inputs).outputs
        shape, axis = list(edit.shape(node.output) or ()), self.axes[node]
        shape[axis] = (edit.shape(inputs[0]) or ())[self.feeding[node][0]]
        result = reshaped(inputs[0], tuple(shape), edit, nonzero_dims(node, edit))
        return None if result is None else [result]

    def _narrowed(self, shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], self.length, *shape[axis + 1 :])


def _contracts(node: Node) -> bool:
    return has_trait(node, Trait.CONTRACTS) or node.key == "Attention"
