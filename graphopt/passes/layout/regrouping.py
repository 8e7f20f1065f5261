"""Moving reshapes through the nodes between them, and computing on matrices where that pays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from graphopt.analyses import SENSITIVITIES
from graphopt.analyses.axes import axes_of
from graphopt.ir import Node, Shape, Value, is_visible
from graphopt.ops import (
    Elementwise,
    Reduction,
    Reshaping,
    Trait,
    has_trait,
    is_a,
    narrow,
)
from graphopt.ops.core.signatures import attribute_of
from graphopt.pipeline import Unit, graph_pass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.building.layouts import Layout, Region, move_regions, operands_of
from graphopt.rewrite.building.reshapes import reshaped, view_between
from graphopt.rewrite.building.size_recipes import SHAPE_RANGE_OPSET
from graphopt.rewrite.matching.affine import FLOATS
from graphopt.symbolic import equal, product


@graph_pass("cancel-reshapes", needs=("shapes",), preserves=SENSITIVITIES)
def cancel_reshapes(unit: Unit) -> None:
    """Move reshapes through elementwise and row-wise operators, where some then cancel."""
    move_regions(unit.edit, "reshape-region", _after_reshape)


@graph_pass("flatten-batches", needs=("shapes",), default=False)
def flatten_batches(unit: Unit) -> None:
    """Keep [batch, sequence, width] as one matrix across layers, so MatMul and Add become Gemm.

    Weight quantizers look only at MatMul, so this is for a model that stays as it is.
    """
    move_regions(unit.edit, "flatten-region", _at_product)


def _after_reshape(node: Node, edit: Rewriter) -> Iterator[tuple[Node, Layout]]:
    if not is_a(node, Reshaping):
        return
    new, old = edit.shape(node.inputs[0]), edit.shape(node.output)
    if new is None or old is None:
        return
    # Rows without elements may change in number.
    by_rows = new and old and new[-1] == old[-1] and equal(product(new[:-1]), product(old[:-1]))
    layout = Regrouped(old[:-1], new[:-1], 1, edit) if by_rows else Regrouped(old, new, 0, edit)
    yield from ((user, layout) for user in node.output.users)


def _at_product(node: Node, edit: Rewriter) -> Iterator[tuple[Node, Layout]]:
    if node.key == "MatMul" and (shape := edit.shape(node.output)) and len(shape) > 1:
        yield node, Flattened(shape[:-1], (product(shape[:-1]),), 1, edit)


class Regrouped(Layout):
    """Tensors whose dims `old` become `new`. After these come `kept` axes, none or one."""

    def __init__(self, old: Shape, new: Shape, kept: int, edit: Rewriter) -> None:
        self.key = old, new, kept
        self.old, self.new, self.kept, self.edit = old, new, kept, edit
        self._measured: Value | None = None  # Outside the region, with a shape that starts `old`.
        self._targets: dict[Shape, Value] = {}

    def accepts(self, node: Node) -> bool:
        if not (is_a(node, Elementwise) or (self.kept and self._works_on_rows(node))):
            return False
        changed = [value for value in operands_of(node) if self.changes(value)]
        return bool(changed) and all(map(self._fits, changed + node.outputs))

    def _works_on_rows(self, node: Node) -> bool:
        edit, last = self.edit, len(self.old)
        if node.key == "MatMul":
            weight = edit.fact(node.inputs[1])
            if node.output in node.graph.outputs:
                return False  # A Reshape copies what it returns, and token scores are large.
            return bool(weight.size) and edit.rank(node.inputs[1]) == 2 and bool(self.new)
        if has_trait(node, Trait.ALONG_AXIS):
            axis = attribute_of(node, "axis")
            others = node.inputs[len(operands_of(node)) :]
            return axis in (-1, last) and all(edit.rank(value) == 1 for value in others)
        keeps = is_a(node, Reduction) and Reduction(node).keeps_dims
        return keeps and axes_of(node, last + 1, edit) == [last]

    def _fits(self, value: Value) -> bool:
        shape = self.edit.shape(value)
        rank = len(self.old)
        return shape is not None and len(shape) == rank + self.kept and shape[:rank] == self.old

    def changes(self, operand: Value) -> bool:
        shape = self.edit.shape(operand)
        if shape is None or self._fits(operand) or len(shape) > len(self.new) + self.kept:
            return True
        return any(dim != 1 for dim in shape[: max(0, len(shape) - self.kept)])

    def _shape(self, value: Value) -> Shape:
        shape = self.edit.shape(value)
        assert shape is not None
        return self.new + shape[len(self.old) :]

    def _source(self, entry: Value) -> Value | None:
        """What to reshape for an entry: if possible, what it was itself reshaped from."""
        inner, wanted = narrow(entry.producer, Reshaping), self._shape(entry)
        for value in (entry,) if inner is None else (inner.data, entry):
            shape = self.edit.shape(value)
            if shape == wanted or view_between(shape, wanted):
                return value
        return None

    def cost(self, region: Region) -> int | None:
        edit, total = self.edit, 0
        first = min(region.nodes, key=lambda node: node.position)
        self._measured, self._targets = None, {}
        for entry in region.entries:
            if (source := self._source(entry)) is None:
                return None
            total += edit.shape(source) != self._shape(entry)
            total -= source is not entry and region.uses_up(entry)
            if self._fits(source) and is_visible(source, first):
                self._measured = source
        computed: set[Shape] = set()
        for value, users in region.exits.items():
            shape = self._shape(value)
            for wanted in self._wanted(value, users):
                result = edit.shape(wanted)
                assert result is not None
                if not self._can_give(shape, result):
                    return None
                total += (result != shape) - (wanted is not value)
                if result != shape and view_between(shape, result) is None:
                    computed.add(result)
        return total + len(computed) + bool(computed)

    def _wanted(self, value: Value, users: list[Node]) -> list[Value]:
        """The values outside to replace: the results of reshapes, and for other users `value`."""
        shape = self._shape(value)
        wanted: dict[Value, None] = {}
        for user in users:
            view = narrow(user, Reshaping)
            result = self.edit.shape(user.output) if view and view.data is value else None
            direct = result is not None and self._can_give(shape, result)
            wanted[user.output if direct else value] = None
        return list(wanted)

    def _can_give(self, shape: Shape, result: Shape) -> bool:
        if shape == result or view_between(shape, result):
            return True
        head, tail = result[: len(self.old)], result[len(self.old) :]
        measurable = self._measured is not None and self.edit.opset >= SHAPE_RANGE_OPSET
        return measurable and head == self.old and all(isinstance(dim, int) for dim in tail)

    def enter(self, value: Value) -> Value:
        source = self._source(value)
        result = source and reshaped(source, self._shape(value), self.edit)
        assert result is not None
        return result

    def rebuild(self, node: Node, moved: Mapping[Value, Value]) -> Sequence[Value]:
        edit = self.edit
        data = [moved.get(value, value) for value in operands_of(node)]
        inputs, last = [*data, *node.inputs[len(data) :]], len(self.new)
        if has_trait(node, Trait.ALONG_AXIS):
            counted = attribute_of(node, "axis") != -1
            return edit.copy(node, inputs, **({"axis": last} if counted else {})).outputs
        if not is_a(node, Reduction) or edit.setting(node, "axes") == (-1,):
            return edit.copy(node, inputs).outputs
        if len(inputs) == 1:
            return edit.copy(node, inputs, axes=[last]).outputs
        return edit.copy(node, [inputs[0], [last]]).outputs

    def leave(self, old: Value, new: Value, users: list[Node]) -> None:
        edit = self.edit
        for wanted in self._wanted(old, users):
            result = edit.shape(wanted)
            assert result is not None
            value = reshaped(new, result, edit)
            edit.replace(
                wanted, value or edit.add("Reshape", new, self._target(result), allowzero=1)
            )

    def _target(self, shape: Shape) -> Value:
        edit, targets, rank = self.edit, self._targets, len(self.old)
        if self.old not in targets:
            targets[self.old] = edit.add("Shape", self._measured, end=rank)
        if shape not in targets:
            tail = [dim for dim in shape[rank:] if isinstance(dim, int)]
            targets[shape] = edit.add("Concat", targets[self.old], tail, axis=0)
        return targets[shape]


class Flattened(Regrouped):
    """Rows of one matrix, where a MatMul and its bias are one Gemm."""

    _products: dict[Node, Node]  # For an Add that becomes a Gemm, its MatMul.

    def cost(self, region: Region) -> int | None:
        self._products = dict(filter(None, (self._biased(n, region) for n in region.nodes)))
        total = super().cost(region)
        return None if total is None else total - len(self._products)

    def _biased(self, node: Node, region: Region) -> tuple[Node, Node] | None:
        """(Add, MatMul), if this MatMul and its user can be one Gemm."""
        add = node.output.sole_user if node.key == "MatMul" else None
        if add is None or add.key != "Add" or add not in region.nodes:
            return None
        fits = self.edit.same_shape(add.output, node.output)
        return (add, node) if fits and self.edit.dtype(add.output) in FLOATS else None

    def rebuild(self, node: Node, moved: Mapping[Value, Value]) -> Sequence[Value]:
        if node.key == "MatMul" and self._products.get(node.output.sole_user or node) is node:
            return []
        if (matmul := self._products.get(node)) is None:
            return super().rebuild(node, moved)
        (bias,) = (moved.get(v, v) for v in node.inputs if v is not matmul.output)
        self.edit.changes(Inexact.ROUNDING)
        return [self.edit.add("Gemm", moved[matmul.inputs[0]], matmul.inputs[1], bias)]
