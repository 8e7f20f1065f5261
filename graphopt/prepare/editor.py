"""Edits that change what a model computes, because the user asked for them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from graphopt.analyses import Queries
from graphopt.analyses.emptiness import may_be_zero
from graphopt.analyses.queries import input_positions
from graphopt.analyses.uniformity import is_plain
from graphopt.findings import UsageError
from graphopt.ir import DType, Model, Node, Shape, Value
from graphopt.ops.core.signatures import first_opset
from graphopt.pipeline import Unit
from graphopt.rewrite import Rewriter
from graphopt.rewrite.building.reshapes import ALLOWZERO_OPSET, view_between
from graphopt.rewrite.building.size_recipes import Catalog, build, cost
from graphopt.rewrite.rewriter import Operand
from graphopt.runtimes.consumers import kernel_objection
from graphopt.symbolic import INT64_MAX


class Edit(NamedTuple):
    """For the report: what was asked for, and what it did."""

    option: str
    effect: str


class StuckError(UsageError):
    """A change of size can't be carried past a node."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node.title} {reason}")
        self.node = node


class Editor(Rewriter):
    """Builds nodes as a rule does, but nothing is undone, and no result has to stay the same.

    Use it in a `with` block, and say with `before` where new nodes go.
    """

    def __init__(self, model: Model) -> None:
        unit = Unit(model)
        super().__init__(unit, unit.target, unit.journal)
        self.catalog = Catalog(model.opset)
        self.before(model.graph.sink.next)

    def __enter__(self) -> Editor:
        return self

    def __exit__(self, *error: object) -> None:
        self.model.graph.listeners.clear()

    def before(self, node: Node) -> None:
        self.root = self.anchor = self.catalog.at = node

    def stuck(self, reason: str) -> StuckError:
        node = self.root
        return StuckError(node.graph.owner or node.previous if node.is_sink else node, reason)

    def insert(self, node: Node) -> Node:
        if (since := first_opset(node.op_type, node.domain) or 0) > node.opset:
            raise self.stuck(f"needs a {node.op_type}; first convert it with --opset {since}")
        super().insert(node)
        if (objection := kernel_objection(node, self.fact)) is not None:
            raise self.stuck(f"needs a {node.op_type}, but {objection}")
        return node

    def redo(self, node: Node, inputs: Iterable[Operand], **changed: Any) -> None:
        """Give a node other attributes."""
        self.take_over(node, self.copy(node, inputs, **changed).outputs)

    def take_over(self, node: Node, results: Iterable[Value]) -> None:
        """The nodes that were just added for these results take the place of the node.

        Its outputs stay the same variables, so that all that is known of them is kept.
        """
        results = list(results)
        last = results[0].producer
        if last is None or last.next is not node or results[0].uses:
            last = self.add_node("Identity", results, 1)
        twin = Node(
            last.op_type,
            last.inputs,
            node.outputs,
            last.attributes,
            opset=last.opset,
            domain=last.domain,
            name=node.name,
        )
        twin.origin = node.origin
        node.graph.remove(last)
        node.graph.insert(twin, node)
        node.graph.remove(node)
        self.before(twin)

    def offer(self, value: Value, shape: Shape | None) -> None:
        """From here on, sizes may be read from this tensor at run time."""
        if shape is not None and not all(isinstance(dim, int) for dim in shape):
            self.catalog.add_tensor(value, shape)

    def sizes(self, dims: Shape) -> Value:
        """A vector of these sizes."""
        recipe = min(self.catalog.vectors(dims), key=cost, default=None)
        if recipe is None:
            raise self.stuck("has sizes that can't be worked out")
        return build(recipe, self)

    def reshape(self, x: Value, source: Shape, result: Shape) -> Value:
        if source == result:
            return x
        view = view_between(source, result)
        # Runtimes have a Reshape for more types than they have a Squeeze for.
        if view is not None and (view.op_type == "Reshape" or is_plain(self.dtype(x))):
            return view.of(x, self)
        # A target's 0 copies a dim, unless allowzero says otherwise. A -1 can stand for one size.
        zeros = [axis for axis, dim in enumerate(result) if may_be_zero(self, dim)]
        lacking = [
            a for a, dim in enumerate(result) if not any(True for _ in self.catalog.vectors((dim,)))
        ]
        if not lacking and zeros and self.opset >= ALLOWZERO_OPSET:
            return self.add("Reshape", x, self.sizes(result), allowzero=1)
        left_over = lacking[:1] or (zeros if len(zeros) == 1 else [])
        target = tuple(-1 if axis in left_over else dim for axis, dim in enumerate(result))
        if 0 in target:
            raise self.stuck("has an empty tensor, which this opset can't reshape")
        return self.add("Reshape", x, self.sizes(target))

    def restate(self, setting: str, position: int, entry: Value | int, dtype: DType) -> None:
        """Change one element of a setting of the root, be that an attribute or an input."""
        node = self.root
        index = input_positions(node.op_type, node.opset).get(setting)
        if index is None:
            values = list(node.attributes[setting])
            values[position] = entry
            self.redo(node, node.inputs, **{setting: values})
            return
        if isinstance(entry, int):
            entry = self.constant(np.array([min(entry, dtype.limits[1])], dtype.numpy))
        vector = node.inputs[index]
        head = [self.add("Slice", vector, starts=[0], ends=[position])] if position else []
        tail = self.add("Slice", vector, starts=[position + 1], ends=[INT64_MAX])
        node.set_input(index, self.add("Concat", *head, entry, tail, axis=0))


def frozen_queries(model: Model) -> Queries:
    """What is known now, for looking back at while the model is edited."""
    ask = Queries(Unit(model))
    model.graph.listeners.clear()
    return ask
