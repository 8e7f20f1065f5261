"""Rotary position embeddings that an exporter spelled out, on [batch, heads, sequence, size]."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Node, Value
from graphopt.ops import Reshaping, Unary, narrow
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter, same_dims
from graphopt.rewrite.building.run_time_sizes import size_of
from graphopt.rewrite.matching.formulas import (
    consumer,
    other_input,
    private,
    start_of_piece,
    with_scalar,
)

rewrite = RulePass("fuse-rotary-embeddings", "Fuse rotary position embeddings.")

_LOOK_BACK = 12
_LARGEST_TABLE = 1 << 22


@rewrite("Neg", changes=Inexact.ROUNDING)
def fuse_rotation_of_whole(node: Node, edit: Rewriter) -> None:
    """x * cos + Concat(-x2, x1) * sin -> RotaryEmbedding, where cos and sin repeat their halves"""
    rotated = consumer(node.output, "Concat")
    turn = consumer(rotated.output, "Mul") if rotated else None
    total = consumer(turn.output, "Add") if turn else None
    if not (rotated and turn and total):
        return
    keep = private(other_input(total, turn.output), "Mul")
    if keep is None or not _joins_halves(edit, rotated) or rotated.inputs[0] is not node.output:
        return
    x = _whole(edit, rotated.inputs[1], node.inputs[0])
    if x is None or x not in keep.inputs:
        return
    tables = [other_input(keep, x), other_input(turn, rotated.output)]
    if all(_fits(edit, table, x, 1) and _repeats_half(edit, table) for table in tables):
        _fuse(edit, total, x, tables)


@rewrite("Sub", changes=Inexact.ROUNDING)
def fuse_rotation_of_halves(node: Node, edit: Rewriter) -> None:
    """Concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin) -> RotaryEmbedding"""
    joined = consumer(node.output, "Concat")
    if joined is None or not _joins_halves(edit, joined) or joined.inputs[0] is not node.output:
        return
    total = private(joined.inputs[1], "Add")
    products = [private(value, "Mul") for value in node.inputs + (total.inputs if total else [])]
    factors = [product.inputs for product in products if product]
    if len(factors) != 4:
        return
    added = {frozenset(pair) for pair in factors[2:]}
    for first, cos in (factors[0], factors[0][::-1]):
        for second, sin in (factors[1], factors[1][::-1]):
            if added != {frozenset((second, cos)), frozenset((first, sin))}:
                continue
            x = _whole(edit, first, second)
            if x is not None and _fits(edit, cos, x, 2) and _fits(edit, sin, x, 2):
                _fuse(edit, joined, x, [cos, sin])
                return


def _fuse(edit: Rewriter, last: Node, x: Value, tables: list[Value]) -> None:
    edit.anchor = last
    caches = [_as_cache(edit, table, x) for table in tables]
    edit.replace(last.output, edit.add("RotaryEmbedding", x, *caches))


def _joins_halves(edit: Rewriter, concat: Node) -> bool:
    last = (edit.rank(concat.output) or 0) - 1
    return len(concat.inputs) == 2 and concat.attributes["axis"] in (-1, last)


def _whole(edit: Rewriter, first: Value, second: Value) -> Value | None:
    """The 4-D tensor whose last axis these are the two halves of."""
    a, b = first.produced_by("Slice", "Split"), second.produced_by("Slice", "Split")
    if a is None or b is None or a.inputs[0] is not b.inputs[0]:
        return None
    x = a.inputs[0]
    shape = edit.shape(x) or ()
    if len(shape) != 4 or not isinstance(shape[3], int) or shape[3] % 2:
        return None
    half = shape[3] // 2
    if not half or not all(same_dims(edit.shape(v), (*shape[:3], half)) for v in (first, second)):
        return None
    starts = start_of_piece(edit, first, 3), start_of_piece(edit, second, 3)
    return x if starts == (0, half) else None


def _fits(edit: Rewriter, table: Value, x: Value, parts: int) -> bool:
    """Whether the table is [batch or 1, 1, sequence, size / parts], leading 1s aside."""
    given, shape = edit.shape(table), edit.shape(x) or ()
    if given is None or not 2 <= len(given) <= 4:
        return False
    batch, heads, *rest = (1,) * (4 - len(given)) + given
    wanted = (shape[2], shape[3] // parts)
    return heads == 1 and batch in (1, shape[0]) and same_dims(tuple(rest), wanted)


def _repeats_half(edit: Rewriter, value: Value) -> bool:
    """Whether the second half of the last axis is a copy of the first."""
    size = (edit.shape(value) or (None,))[-1]
    for _ in range(_LOOK_BACK):
        fact, node = edit.fact(value), value.producer
        if not fact.shape or fact.shape[-1] != size:
            return False
        if fact.constant is not None:
            if fact.constant.size > _LARGEST_TABLE:
                return False
            first, second = np.split(fact.constant.numpy(), 2, axis=-1)
            return np.array_equal(first, second)
        if node is None or node.pinned:
            return False
        if node.key == "Concat":
            return _joins_halves(edit, node) and node.inputs[0] is node.inputs[1]
        source = _source_of_rows(edit, node)
        if source is None:
            return False
        value = source
    return False


def _source_of_rows(edit: Rewriter, node: Node) -> Value | None:
    """The input whose rows the node picks, or maps element by element, if it keeps their size."""
    if node.key in ("Mul", "Div"):
        step = with_scalar(edit, node)
        return step[0] if step else None
    if narrow(node, Unary) or narrow(node, Reshaping) or node.key == "Expand":
        return node.inputs[0]
    last = (-1, (edit.rank(node.inputs[0]) or 0) - 1) if node.inputs else ()
    if node.key == "Gather":
        return None if node.attributes.get("axis", 0) in last else node.inputs[0]
    if node.key == "Slice":
        axes = edit.setting(node, "axes")
        return node.inputs[0] if axes and not set(axes) & set(last) else None
    return None


def _as_cache(edit: Rewriter, table: Value, x: Value) -> Value:
    """[batch, sequence, size / 2]: the runtime broadcasts nothing. All layers share the result."""
    batch, _, _, size = edit.shape(x) or ()
    given = edit.shape(table) or ()
    if len(given) == 4:
        lifted = table.produced_by("Unsqueeze", "Reshape")
        wanted = (given[0], *given[2:])
        is_lifted = lifted is not None and edit.shape(lifted.inputs[0]) == wanted
        table = lifted.inputs[0] if lifted and is_lifted else edit.add("Squeeze", table, axes=[1])
        given = wanted
    if given[-1] == size:
        table = edit.add("Slice", table, starts=[0], ends=[size // 2], axes=[-1])
    if len(given) == 3 and given[0] == batch:
        return table
    return edit.add("Expand", table, edit.add("Concat", size_of(edit, x, 0), [1, 1], axis=0))
