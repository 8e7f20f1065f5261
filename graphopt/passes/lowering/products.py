"""Gemm, Einsum and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphopt.ir import Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.ops.standard.einsum import Label, axis_labels
from graphopt.rewrite.building.lowering import END, Builder, lowering, require
from graphopt.symbolic import equal


@lowering("Gemm")
def gemm(node: Node, edit: Builder) -> Value:
    """alpha * MatMul(a, b) + beta * c"""
    a, b = (
        swapped(x, edit) if node.attributes.get(name) else x
        for x, name in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    alpha, beta = node.attributes.get("alpha", 1), node.attributes.get("beta", 1)
    require(edit.dtype(a).is_float or alpha % 1 == beta % 1 == 0, "it scales integers")
    y = scaled(edit.MatMul(a, b), alpha, edit)
    bias = node.optional(2)
    return y if bias is None or beta == 0 else edit.Add(y, scaled(bias, beta, edit))


def swapped(x: Value, edit: Builder) -> Value:
    """With its last two axes exchanged, if it has two."""
    axes = range(edit.known_rank(x))
    return edit.transpose(x, [*axes[:-2], *reversed(axes[-2:])])


def scaled(x: Value, factor: float, edit: Builder) -> Value:
    return x if factor == 1 else edit.Mul(x, factor)


@lowering("LSTM", "GRU", "RNN")
def sequence_first(node: Node, edit: Builder) -> list[Value | None] | None:
    """layout=1 -> layout=0, between Transposes"""
    if not attribute_of(node, "layout"):
        return None
    inputs = [
        edit.transpose(x, (1, 0, 2)) if index in (0, 5, 6) and node.optional(index) else x
        for index, x in enumerate(node.inputs)
    ]
    return [
        edit.transpose(y, (1, 0, 2) if y.index else (2, 0, 1, 3)) if y.producer else None
        for y in edit.copy(node, inputs, layout=None).outputs
    ]


class _Term(NamedTuple):
    value: Value
    labels: list[Label]


@lowering("Einsum")
def einsum(node: Node, edit: Builder) -> Value:
    """A MatMul for each pair of operands, from left to right."""
    ranks = [edit.known_rank(value) for value in node.inputs]
    labels, result = axis_labels(edit.inference.site(node), ranks)
    terms = [
        _without_diagonals(_Term(*pair), edit) for pair in zip(node.inputs, labels, strict=True)
    ]
    total, *rest = terms
    while rest:
        term, *rest = rest
        later = set(result).union(*(each.labels for each in rest))
        a = _summed(total, later.union(term.labels), edit)
        total = _contracted(a, _summed(term, later.union(a.labels), edit), later, edit)
    return _arranged(_summed(total, set(result), edit), result, edit)


def _without_diagonals(term: _Term, edit: Builder) -> _Term:
    """In two axes of size n that are merged, the diagonal is every (n + 1)th element."""
    x, labels = term
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == twice][:2]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        x = edit.transpose(x, others + pair)
        *sizes, size, _ = edit.sizes(x)
        merged = edit.reshape(x, *sizes, edit.Mul(size, size))
        x = edit.Slice(merged, [0], [END], [-1], edit.vector(edit.Add(size, 1)))
        labels = [*(labels[axis] for axis in others), twice]
    return _Term(x, labels)


def _summed(term: _Term, kept: set[Label], edit: Builder) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    total = edit.ReduceSum(term.value, axes=axes, keepdims=0) if axes else term.value
    return _Term(total, [label for label in term.labels if label in kept])


def _arranged(term: _Term, labels: Sequence[Label | None], edit: Builder) -> Value:
    """With its axes in this order, and an axis of size 1 for each label that it lacks."""
    x = edit.transpose(term.value, [term.labels.index(x) for x in labels if x in term.labels])
    return edit.unsqueeze(x, [axis for axis, x in enumerate(labels) if x not in term.labels])


def _contracted(a: _Term, b: _Term, kept: set[Label], edit: Builder) -> _Term:
    """One own label of each makes the rows and the columns, and MatMul broadcasts the others."""
    labels = list(dict.fromkeys(a.labels + b.labels))
    inner = [label for label in labels if label not in kept]
    if not inner:
        return _Term(edit.Mul(_arranged(a, labels, edit), _arranged(b, labels, edit)), labels)
    a, b = _broadcast(a, b, inner, edit), _broadcast(b, a, inner, edit)
    row, column = (
        next((label for label in reversed(ours.labels) if label not in theirs.labels), None)
        for ours, theirs in ((a, b), (b, a))
    )
    batch = [label for label in labels if label not in (*inner, row, column)]
    left = _arranged(a, [*_from_first(batch, a), row, *inner], edit)
    right = _arranged(b, [*_from_first(batch, b), *inner, column], edit)
    if (count := len(inner)) > 1:
        sizes = edit.sizes(left)
        left = edit.reshape(left, *sizes[:-count], depth := edit.product(sizes[-count:]))
        sizes = edit.sizes(right)
        right = edit.reshape(right, *sizes[: -count - 1], depth, sizes[-1])
    product = edit.MatMul(left, right)
    if idle := [axis for axis, label in ((-2, row), (-1, column)) if label is None]:
        product = edit.Squeeze(product, axes=idle)
    return _Term(product, [label for label in (*batch, row, column) if label is not None])


def _from_first(batch: list[Label], term: _Term) -> list[Label]:
    """Leading axes that the term lacks need no place, so a weight stays a matrix."""
    return batch[next((i for i, x in enumerate(batch) if x in term.labels), len(batch)) :]


def _broadcast(term: _Term, other: _Term, inner: list[Label], edit: Builder) -> _Term:
    """Einsum lets a summed axis be 1 in one operand, and MatMul doesn't."""
    sizes: list[int | Value] = [1] * len(term.labels)
    for label in inner:
        ours, theirs = term.labels.index(label), other.labels.index(label)
        dim, wanted = edit.known_shape(term.value)[ours], edit.known_shape(other.value)[theirs]
        if not equal(dim, wanted) and equal(dim, 1) is not False:
            sizes[ours] = edit.size(other.value, theirs)
    if all(size == 1 for size in sizes):
        return term
    return _Term(edit.Expand(term.value, edit.vector(*sizes)), term.labels)
