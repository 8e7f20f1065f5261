"""Leaving to an operator's own broadcasting what Expand and its kin spell out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest

import numpy as np

from graphopt.analyses.uniformity import uniform
from graphopt.ir import ArrayTensor, Node, Shape, Tensor, Value
from graphopt.ops import Binary, Elementwise, Reshaping, Trait, Unary, has_trait, is_a
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter, same_dims
from graphopt.rewrite.matching.formulas import private
from graphopt.rewrite.matching.quantized import reads_dequantized
from graphopt.symbolic import broadcast, equal

rewrite = RulePass(
    "simplify-broadcasts", "Remove Expands that an operator's own broadcasting covers."
)
late = RulePass("hoist-elementwise", "Do elementwise work before a broadcast or a reshape.")

_MOST_OPERANDS = 8
_MOST_READERS = 160  # Every layer of a model reads its mask.


@rewrite("Expand")
def make_expansion_constant(node: Node, edit: Rewriter) -> Value | None:
    """Expand(x, Concat(batch, 3, sequence)) -> Expand(x, [1, 3, 1]), where x has those sizes"""
    x, computed = node.inputs
    if computed.producer is None or edit.fact(computed).constant is not None:
        return None
    source, result = edit.shape(x), edit.shape(node.output)
    if source is None or result is None:
        return None
    target = []
    for dim, had in zip_longest(result[::-1], source[::-1], fillvalue=1):
        size = 1 if equal(dim, had) else dim
        if not isinstance(size, int):
            return None
        target.append(size)
    return edit.add("Expand", x, target[::-1])


@rewrite("Expand")
def merge_expansions(node: Node, edit: Rewriter) -> Value | None:
    """Expand(Expand(x), shape) -> Expand(x, shape), where the second does all the work"""
    x, target = node.inputs
    if (seed := _seed(x, edit)) is None or (dims := edit.dims(target)) is None:
        return None
    if not same_dims(_broadcast(seed[1], dims), edit.shape(node.output)):
        return None
    return edit.add("Expand", seed[0], target)


@rewrite(Elementwise)
def leave_to_broadcasting(node: Node, edit: Rewriter) -> Value | None:
    """Expand(x) + y, Unsqueeze(x, 0) + y, ConstantOfShape + y -> x + y, where y gives the shape"""
    if not 1 < len(node.inputs) <= _MOST_OPERANDS or not _broadcasts_all_ways(node):
        return None
    for index, operand in enumerate(node.inputs):
        if (seed := _seed(operand, edit)) is None:
            continue
        shapes = [seed[1] if i == index else edit.shape(v) for i, v in enumerate(node.inputs)]
        if same_dims(reduce(_broadcast, shapes), edit.shape(node.output)):
            inputs = [seed[0] if i == index else v for i, v in enumerate(node.inputs)]
            return _on_smaller(node, inputs, edit)
    return None


@rewrite("MatMul")
def leave_batch_to_broadcasting(node: Node, edit: Rewriter) -> Value | None:
    """MatMul(a, Unsqueeze(b, 0)) -> MatMul(a, b), where a gives the rank"""
    a, b = node.inputs
    inner = b.produced_by("Unsqueeze")
    if inner is None or (seed := _seed(b, edit)) is None or len(seed[1]) < 2:
        return None
    if edit.rank(a) is None or edit.rank(a) != edit.rank(node.output):
        return None
    return edit.copy(node, [a, seed[0]]).output


@rewrite(Unary)
def expand_last(node: Node, edit: Rewriter) -> Value | None:
    """Exp(ConstantOfShape(shape)) -> Expand(Exp(the value), shape)"""
    inner = node.inputs[0].produced_by("ConstantOfShape", "Expand")
    if inner is None or inner.output.sole_user is not node:
        return None
    dtype = edit.dtype(node.output)
    if dtype is not edit.dtype(inner.output) and inner.key == "Expand":
        return None
    seed = _seed(inner.output, edit)
    if seed is None or not dtype:
        return None
    return edit.add("Expand", edit.copy(node, [seed[0]]).output, inner.inputs[-1])


@late(Binary)
def reshape_result_instead(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(a) + Reshape(b) -> Reshape(a + b), where a and b have one shape"""
    first, second = private(node.inputs[0], "Reshape"), private(node.inputs[1], "Reshape")
    if first is None or second is None or not first.graph is second.graph is node.graph:
        return None
    a, b = first.inputs[0], second.inputs[0]
    if not (edit.same_shape(a, b) and edit.same_shape(first.output, second.output)):
        return None
    if reads_dequantized(first) or reads_dequantized(second):
        return None
    return edit.copy(first, [edit.copy(node, [a, b]).output, *first.inputs[1:]]).output


@late("Expand", "And")
def compute_before_broadcasting(node: Node, edit: Rewriter) -> None:
    """f(Expand(mask)) + y, f(mask and true) + y -> f(mask) + y, where each y gives the shape"""
    seed = _seed(node.output, edit) if node.key == "Expand" else _beside_true(node, edit)
    readers = _absorbing(node.output, seed[1], edit) if seed else None
    if seed is None or readers is None:
        return
    smaller: dict[Value, Value | Tensor] = {node.output: seed[0]}
    for reader, absorbs in readers.items():
        edit.anchor = reader
        result = _on_smaller(reader, [smaller.get(value, value) for value in reader.inputs], edit)
        if absorbs:
            edit.replace(reader.output, result)
        else:
            smaller[reader.output] = result


def _beside_true(node: Node, edit: Rewriter) -> tuple[Value, Shape] | None:
    for x, other in (node.inputs, node.inputs[::-1]):
        if uniform(edit, other) and (shape := edit.shape(x)) is not None:
            return x, shape
    return None


def _absorbing(value: Value, shape: Shape, edit: Rewriter) -> dict[Node, bool] | None:
    """The nodes that would notice if a value had this shape, in order, if all are elementwise.

    With each comes whether its other inputs make up for the difference.
    """
    shapes: dict[Value, Shape | None] = {value: shape}
    readers: dict[Node, bool] = {}
    waiting = set(value.users)
    while waiting:
        if len(readers) + len(waiting) > _MOST_READERS:
            return None
        waiting.remove(reader := min(waiting, key=lambda node: node.position))
        if reader.graph is not value.graph or not _may_shrink(reader, edit):
            return None
        result = reduce(_broadcast, [shapes.get(v, edit.shape(v)) for v in reader.inputs])
        readers[reader] = same_dims(result, edit.shape(reader.output))
        if not readers[reader]:
            shapes[reader.output] = result
            waiting.update(reader.output.users)
    return readers


def _may_shrink(node: Node, edit: Rewriter) -> bool:
    if node.is_sink or node.protected or len(node.inputs) > _MOST_OPERANDS:
        return False
    if not (is_a(node, Elementwise) and _broadcasts_all_ways(node)):
        return False
    # An empty result would have spared it a division by 0.
    divides = node.key in ("Div", "Mod") and edit.dtype(node.output).is_integer
    return not (divides or reads_dequantized(node))


def _on_smaller(node: Node, inputs: Sequence[Value | Tensor], edit: Rewriter) -> Value:
    if node.key == "Where":  # ONNX Runtime turns a -0.0 into 0.0 in an arm that it broadcasts.
        edit.changes(Inexact.ZERO_SIGN)
    return edit.copy(node, inputs).output


def _broadcasts_all_ways(node: Node) -> bool:
    """For an elementwise node: whether any input may be smaller than the result."""
    is_early = has_trait(node, Trait.VARIADIC) and node.opset < 8
    return not (is_early or has_trait(node, Trait.BROADCASTS_ONE_WAY))


def _seed(value: Value, edit: Rewriter) -> tuple[Value | Tensor, Shape] | None:
    """What a value is a broadcast of, and its shape."""
    node = value.producer
    if node is None or node.protected:
        return None
    if node.key == "ConstantOfShape":
        fill = node.attributes.get("value")
        number = np.float32(0) if fill is None else fill.numpy()
        return ArrayTensor(np.asarray(number).reshape(())), ()
    if not (node.key == "Expand" or is_a(node, Reshaping)):
        return None
    source, result = edit.shape(node.inputs[0]), edit.shape(value)
    if source is None or result is None:
        return None
    padded = (1,) * (len(result) - len(source)) + source
    widens = node.key == "Expand" or (len(result) > len(source) and same_dims(padded, result))
    return (node.inputs[0], source) if widens else None


def _broadcast(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None:
        return None
    pairs = zip_longest(a[::-1], b[::-1], fillvalue=1)
    dims = [x if y == 1 or x == y else y if x == 1 else broadcast(x, y) for x, y in pairs]
    return tuple(dims[::-1])
