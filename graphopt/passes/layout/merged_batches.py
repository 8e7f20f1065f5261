"""Attention that merges batch and heads into one axis, because PyTorch's bmm takes only three."""

from __future__ import annotations

from graphopt.ir import Node, Shape, Value
from graphopt.ops import Elementwise, Reshaping, is_a, narrow
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter, same_dims
from graphopt.rewrite.building.reshapes import permutation, reshaped, view_between
from graphopt.rewrite.matching.quantized import reads_dequantized
from graphopt.symbolic import equal

rewrite = RulePass(
    "unmerge-batches", "Remove the Reshapes that merge batch and heads around MatMul."
)

_MOST_NODES = 16


@rewrite("Reshape")
def multiply_without_merging(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(Softmax(Reshape(q) @ Reshape(k)) @ Reshape(v)) -> Softmax(q @ k) @ v"""
    merged, apart = edit.shape(node.inputs[0]), edit.shape(node.output)
    if not merged or not apart or len(merged) < 3 or not same_dims(merged[1:], apart[2:]):
        return None
    if not equal(merged[0], apart[0] * apart[1]):
        return None
    tree = _Tree(edit, apart[:2], len(merged))
    if not tree.take(node.inputs[0]) or tree.added > 0:
        return None
    has_product = any(member.key == "MatMul" for member in tree.nodes)
    return tree.build(node.inputs[0]) if has_product else None


class _Tree:
    """The nodes that compute a value from reshaped tensors, and that nothing else depends on."""

    def __init__(self, edit: Rewriter, batch: Shape, rank: int) -> None:
        self.edit, self.batch, self.rank = edit, batch, rank
        self.nodes: set[Node] = set()
        self.added = 0  # How many more nodes its leaves would take.

    def take(self, value: Value) -> bool:
        """Whether a merged value can be had with its batch axes apart."""
        if view := narrow(value.producer, Reshaping):
            source, wanted = self.edit.shape(view.data), self._apart(value)
            is_ready = same_dims(source, wanted)
            self.added += (not is_ready) - (len(value.uses) == 1)
            return is_ready or view_between(source, wanted) is not None
        node = value.producer
        if node is None or len(value.uses) > 1 or len(self.nodes) == _MOST_NODES:
            return False
        if not self._ignores_batch(node):
            return False
        self.nodes.add(node)
        return all(self.take(v) if self._is_merged(v) else self._is_shared(v) for v in node.inputs)

    def build(self, value: Value) -> Value:
        edit, node = self.edit, value.producer
        assert node is not None
        if node not in self.nodes:
            leaf = reshaped(node.inputs[0], self._apart(value), edit)
            assert leaf is not None
            return leaf
        inputs = [self.build(v) if self._is_merged(v) else v for v in node.inputs]
        if node.key == "Transpose":
            perm = [0, *(axis + 1 for axis in permutation(node, edit) or ())]
            return edit.copy(node, inputs, perm=perm).output
        if node.key == "Softmax":
            return edit.copy(node, inputs, axis=self.rank).output
        return edit.copy(node, inputs).output

    def _ignores_batch(self, node: Node) -> bool:
        if node.protected or node.graph is not self.edit.root.graph or reads_dequantized(node):
            return False
        if not any(map(self._is_merged, node.inputs)):
            return False
        if node.key == "Transpose":
            return (permutation(node, self.edit) or (1,))[0] == 0
        if node.key == "Softmax":
            return node.attributes.get("axis", -1 if node.opset >= 13 else 1) in (-1, self.rank - 1)
        return node.key == "MatMul" or is_a(node, Elementwise)

    def _is_merged(self, value: Value) -> bool:
        shape = self.edit.shape(value) or ()
        return len(shape) == self.rank and bool(equal(shape[0], self.batch[0] * self.batch[1]))

    def _is_shared(self, value: Value) -> bool:
        """Whether all of the batch gets the same."""
        shape = self.edit.shape(value)
        return shape is not None and shape[: max(0, len(shape) + 1 - self.rank)] in ((), (1,))

    def _apart(self, value: Value) -> Shape:
        return self.batch + (self.edit.shape(value) or ())[1:]
