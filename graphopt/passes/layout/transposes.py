"""Moving Transposes through the nodes between them, so that they cancel or merge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from graphopt.analyses import SENSITIVITIES
from graphopt.analyses.axes import axes_of
from graphopt.ir import Node, Value
from graphopt.ir.views import ReshapedTensor, TransposedTensor, has_plain_layout
from graphopt.ops import Elementwise, Reduction, Trait, has_trait, is_a
from graphopt.ops.core.signatures import attribute_of
from graphopt.ops.standard.normalization import spans_later_axes
from graphopt.pipeline import Unit, graph_pass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.building.folding import SMALL_ELEMENTS
from graphopt.rewrite.building.layouts import Layout, Region, move_regions, operands_of
from graphopt.rewrite.building.reshapes import Permutation, inverse, permutation, transposed
from graphopt.rewrite.matching.windows import cuts_of


@graph_pass("cancel-transposes", needs=("shapes",), preserves=SENSITIVITIES)
def cancel_transposes(unit: Unit) -> None:
    """Move Transposes through elementwise operators, reductions and the like, where some cancel."""
    move_regions(unit.edit, "transpose-region", _starts)


def _starts(node: Node, edit: Rewriter) -> Iterator[tuple[Node, Layout]]:
    if node.key == "Transpose" and (perm := permutation(node, edit)):
        layout = Untransposed(perm, edit)
        yield from ((user, layout) for user in node.output.users)


class Untransposed(Layout):
    """Each tensor as it would be before a Transpose by `perm`."""

    def __init__(self, perm: Permutation, edit: Rewriter) -> None:
        self.key = self.perm = perm
        self.edit = edit

    def accepts(self, node: Node) -> bool:
        if not (is_a(node, Elementwise) or self._names_axes(node)):
            return False
        if self.edit.rank(node.output) != len(self.perm):
            return False
        return all(self._can_enter(value) for value in operands_of(node))

    def _names_axes(self, node: Node) -> bool:
        edit, rank = self.edit, len(self.perm)
        if has_trait(node, Trait.ALONG_AXIS):
            return not spans_later_axes(node)
        if node.key == "Slice":
            return cuts_of(node, edit) is not None and all(
                edit.dtype(value).bits == 64 for value in node.inputs[1:2]
            )
        if node.key == "Pad":
            return bool(edit.setting(node, "pads")) and node.optional(3) is None
        keeps = is_a(node, Reduction) and Reduction(node).keeps_dims
        return bool(keeps and axes_of(node, rank, edit))

    def _can_enter(self, value: Value) -> bool:
        constant = self.edit.fact(value).constant
        if constant is None or not self.changes(value):
            return self.edit.rank(value) == len(self.perm) or not self.changes(value)
        owned = constant.size <= SMALL_ELEMENTS or (len(value.uses) == 1 and value.producer is None)
        return owned and has_plain_layout(constant) and self._weight(value).fits

    def changes(self, operand: Value) -> bool:
        shape = self.edit.shape(operand)
        return shape is None or any(dim != 1 for dim in shape)

    def cost(self, region: Region) -> int:
        total = 0
        for entry in region.entries:
            if self.edit.fact(entry).constant is None:
                perm = self._permutation(entry.producer)
                total += (perm != self.perm) - (perm is not None and region.uses_up(entry))
        for users in region.exits.values():
            perms = [self._permutation(user) for user in users]
            total += (None in perms) - perms.count(inverse(self.perm))
        return total

    def _permutation(self, node: Node | None) -> Permutation | None:
        if node is None or node.key != "Transpose" or node.protected:
            return None
        return permutation(node, self.edit)

    def _weight(self, value: Value) -> TransposedTensor:
        constant = self.edit.fact(value).constant
        assert constant is not None
        padded = (1,) * (len(self.perm) - len(constant.shape)) + constant.shape
        return TransposedTensor(ReshapedTensor(constant, padded), inverse(self.perm))

    def enter(self, value: Value) -> Value:
        if self.edit.fact(value).constant is not None:
            return self.edit.constant(self._weight(value), f"{value.name}_transposed")
        return transposed(value, inverse(self.perm), self.edit)

    def rebuild(self, node: Node, moved: Mapping[Value, Value]) -> Sequence[Value]:
        edit, perm = self.edit, self.perm
        data = [moved.get(value, value) for value in operands_of(node)]
        inputs: list[Value | list[int]] = [*data, *node.inputs[len(data) :]]
        if has_trait(node, Trait.APPROXIMATE) and not is_a(node, Elementwise):
            edit.changes(Inexact.ROUNDING)  # Its sums are taken in another order.
        if has_trait(node, Trait.ALONG_AXIS):
            return edit.copy(node, inputs, axis=perm[attribute_of(node, "axis")]).outputs
        if is_a(node, Elementwise):
            return edit.copy(node, inputs).outputs
        if node.key == "Pad":
            pads = edit.setting(node, "pads")
            name, index = "pads", 1
            setting = [pads[side + axis] for side in (0, len(perm)) for axis in inverse(perm)]
        else:
            axes = cuts_of(node, edit) if node.key == "Slice" else axes_of(node, len(perm), edit)
            name, index = "axes", 3 if node.key == "Slice" else 1
            setting = [perm[axis] for axis in axes or ()]
        if len(inputs) == 1:
            return edit.copy(node, inputs, **{name: setting}).outputs
        return edit.copy(node, [*inputs[:index], setting, *inputs[index + 1 :]]).outputs

    def leave(self, old: Value, new: Value, users: list[Node]) -> None:
        perms = [self._permutation(user) for user in users]
        for user, perm in zip(users, perms, strict=True):
            if perm is not None:
                both = [self.perm[axis] for axis in perm]
                self.edit.replace(user.output, transposed(new, both, self.edit))
        if None in perms:
            self.edit.replace(old, transposed(new, self.perm, self.edit))
