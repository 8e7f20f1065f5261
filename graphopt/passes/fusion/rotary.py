"""Rotary position embeddings that an exporter spelled out.

x is [batch, heads, sequence, size] or [batch, sequence, heads, size], or has no axis of heads.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from graphopt.ir import Node, Shape, Value
from graphopt.ops.core.rules import plain
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter, same_dims
from graphopt.rewrite.building.run_time_sizes import size_of
from graphopt.rewrite.matching.formulas import consumer, start_of_piece
from graphopt.rewrite.matching.rotary_tables import fits, joins_halves, repeats_each, repeats_half
from graphopt.rewrite.matching.trees import Match, Pattern, Var, op

rewrite = RulePass("fuse-rotary-embeddings", "Fuse rotary position embeddings.")

x, first, second, cos, sin = (Var() for _ in range(5))
TURNED = op.Concat(op.Neg(second), first)
OF_WHOLE = op.Add(op.Mul(x, cos), op.Mul(TURNED, sin))
LOW = op.Sub(op.Mul(first, cos), op.Mul(second, sin))
HIGH = op.Add(op.Mul(second, cos), op.Mul(first, sin))
OF_HALVES = op.Concat(LOW, HIGH)
WOVEN = op.Concat(op.Unsqueeze(LOW), op.Unsqueeze(HIGH))
OF_EVEN_AND_ODD = op.Reshape(WOVEN)
ODD, EVEN = op.Unsqueeze(op.Neg(second)), op.Unsqueeze(first)
STACKED = op.Concat(ODD, EVEN)
PAIRED = op.Reshape(STACKED)
OF_PAIRS = op.Add(op.Mul(x, cos), op.Mul(PAIRED, sin))

_UNFIT = "cos and sin aren't known to have the batch and the length of x, and no heads"


class _Layout(NamedTuple):
    x: Value
    tables: list[Value]
    heads: int | None  # The axis of x that holds them.


@rewrite("Neg", changes=Inexact.ROUNDING)
def fuse_rotation_of_whole(node: Node, edit: Rewriter) -> None:
    """x * cos + Concat(-x2, x1) * sin -> RotaryEmbedding, where cos and sin repeat their halves"""
    found = _around(edit, OF_WHOLE, node) if consumer(node.output, "Concat") else None
    if not (found and joins_halves(edit, found.node(TURNED))):
        return
    tables = [found[cos], found[sin]]
    if _whole(edit, found[first], found[second]) is not found[x]:
        edit.decline("the parts aren't the two halves of each head")
    elif (layout := _layout(edit, found[x], tables, 1)) is None:
        edit.decline(_UNFIT)
    elif not all(repeats_half(edit, table) for table in tables):
        edit.decline("cos and sin aren't known to repeat their halves")
    else:
        _fuse(edit, found, layout)


@rewrite("Sub", changes=Inexact.ROUNDING)
def fuse_rotation_of_halves(node: Node, edit: Rewriter) -> None:
    """Concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin) -> RotaryEmbedding"""
    joined = consumer(node.output, "Concat")
    found = joined and joins_halves(edit, joined) and edit.match(OF_HALVES, joined.output)
    if not found:
        return
    for halves, tables in _readings(found):
        if (whole := _whole(edit, *halves)) is None:
            continue
        if layout := _layout(edit, whole, tables, 2):
            _fuse(edit, found, layout)
            return
        edit.decline(_UNFIT)


@rewrite("Sub", changes=Inexact.ROUNDING)
def fuse_rotation_of_even_and_odd(node: Node, edit: Rewriter) -> None:
    """Interleave(even * cos - odd * sin, odd * cos + even * sin) -> RotaryEmbedding"""
    lifted = consumer(node.output, "Unsqueeze")
    joined = lifted and consumer(lifted.output, "Concat")
    merged = joined and joins_halves(edit, joined) and consumer(joined.output, "Reshape")
    found = merged and edit.match(OF_EVEN_AND_ODD, merged.output)
    if not found:
        return
    for pieces, tables in _readings(found):
        cut = pieces[0].produced_by("Slice", "Gather")
        if cut is None or not _has_even_heads(shape := edit.shape(cut.inputs[0]) or ()):
            continue
        whole, woven = cut.inputs[0], (*shape[:-1], shape[-1] // 2, 2)
        if not (
            all(_takes_every_other(edit, piece, whole, i) for i, piece in enumerate(pieces))
            and same_dims(edit.shape(found[WOVEN]), woven)
            and all(same_dims(edit.shape(found[part]), woven[:-1]) for part in (LOW, HIGH))
            and all(same_dims(edit.shape(piece), woven[:-1]) for piece in pieces)
        ):
            continue
        if layout := _layout(edit, whole, tables, 2):
            _fuse(edit, found, layout, interleaved=1)
            return
        edit.decline(_UNFIT)


@rewrite("Neg", changes=Inexact.ROUNDING)
def fuse_rotation_of_pairs(node: Node, edit: Rewriter) -> None:
    """x * cos + Interleave(-odd, even) * sin -> an interleaved RotaryEmbedding

    Here x is [batch, sequence, heads, size], as in GPT-J.
    """
    found = _around(edit, OF_PAIRS, node) if consumer(node.output, "Unsqueeze") else None
    shape = edit.shape(found[x]) if found else None
    if not (found and shape and len(shape) == 4 and (fixed := plain(shape[2:])) and all(fixed)):
        return
    size = fixed[1]
    halves, tables = (*shape[:3], size // 2), [found[cos], found[sin]]
    shapes = {first: halves, second: halves, ODD: (*halves, 1), EVEN: (*halves, 1)}
    shapes |= {STACKED: (*halves, 2), PAIRED: shape}
    if not (
        all(same_dims(edit.shape(found[part]), wanted) for part, wanted in shapes.items())
        and all(
            _takes_every_other(edit, found[p], found[x], i) for i, p in enumerate((first, second))
        )
    ):
        edit.decline("the parts aren't the even and the odd elements of each head")
    elif not all(repeats_each(edit, table, shape) for table in tables):
        edit.decline(_UNFIT + ", and to repeat each element")
    else:
        edit.anchor = found.node(OF_PAIRS)
        steps = {"starts": [0], "ends": [size], "axes": [3], "steps": [2]}
        rows = [edit.add("Slice", each, **steps) for each in tables]
        _fuse(edit, found, _Layout(found[x], rows, 2), interleaved=1)


def _around(edit: Rewriter, pattern: Pattern, neg: Node) -> Match | None:
    """The match in which this node negates a piece of x."""
    cut = neg.inputs[0].produced_by("Slice", "Split")
    if cut is None:
        return None
    return edit.match_after(pattern, neg.output, {x: cut.inputs[0], second: neg.inputs[0]})


def _readings(found: Match) -> list[tuple[list[Value], list[Value]]]:
    """The pieces of x and the tables. The formula can't tell which is which."""
    pieces, tables = [found[first], found[second]], [found[cos], found[sin]]
    return [(pieces, tables), (tables, pieces)]


def _layout(edit: Rewriter, x: Value, tables: list[Value], parts: int) -> _Layout | None:
    shape = edit.shape(x) or ()
    can_join_heads = all(isinstance(size, int) and size > 0 for size in shape[2:])
    axes_of_heads = [1, 2] if can_join_heads else [1]
    for heads in axes_of_heads if len(shape) == 4 else [None]:
        if all(fits(edit, table, x, parts, heads) for table in tables):
            return _Layout(x, tables, heads)
    return None


def _fuse(edit: Rewriter, found: Match, layout: _Layout, interleaved: int | None = None) -> None:
    assert found.result.producer is not None
    edit.anchor = found.result.producer
    x, shape = layout.x, edit.shape(layout.x) or ()
    caches = [_as_cache(edit, table, layout) for table in layout.tables]
    count = {None: 1, 1: None, 2: shape[2]}[layout.heads]
    split = plain(shape[2:]) if layout.heads == 2 else None
    if split:
        x = edit.add("Reshape", x, [0, 0, math.prod(split)])
    turned = edit.add("RotaryEmbedding", x, *caches, interleaved=interleaved, num_heads=count)
    if not edit.same_shape(turned, found.result):
        fixed = plain(edit.shape(found.result) or ())
        if fixed and all(fixed):
            turned = edit.add("Reshape", turned, fixed)
        elif split:
            turned = edit.add("Reshape", turned, [0, 0, *split])
    if found.result.produced_by("Reshape") and not edit.same_shape(turned, found.result):
        edit.decline("the pairs are joined to another shape than x's")
        return
    edit.replace(found.result, turned)


def _takes_every_other(edit: Rewriter, piece: Value, x: Value, start: int) -> bool:
    cut, shape = piece.produced_by("Slice", "Gather"), edit.shape(x) or ()
    if cut is None or cut.inputs[0] is not x or not isinstance(size := shape[-1], int):
        return False
    last = (-1, len(shape) - 1)
    if cut.key == "Gather":
        wanted = tuple(range(start, size, 2))
        return cut.attributes.get("axis", 0) in last and edit.ints(cut.inputs[1]) == wanted
    axes, starts, steps = (edit.setting(cut, name) for name in ("axes", "starts", "steps"))
    return axes in [(axis,) for axis in last] and (starts, steps) == ((start,), (2,))


def _has_even_heads(shape: Shape) -> bool:
    size = shape[-1] if len(shape) in (3, 4) else None
    return isinstance(size, int) and size > 0 and size % 2 == 0


def _whole(edit: Rewriter, first: Value, second: Value) -> Value | None:
    """The tensor whose last axis these are the two halves of."""
    a, b = first.produced_by("Slice", "Split"), second.produced_by("Slice", "Split")
    if a is None or b is None or a.inputs[0] is not b.inputs[0]:
        return None
    x = a.inputs[0]
    shape = edit.shape(x) or ()
    if not _has_even_heads(shape):
        return None
    half, last = shape[-1] // 2, len(shape) - 1
    if not all(same_dims(edit.shape(v), (*shape[:-1], half)) for v in (first, second)):
        return None
    starts = start_of_piece(edit, first, last), start_of_piece(edit, second, last)
    return x if starts == (0, half) else None


def _as_cache(edit: Rewriter, table: Value, layout: _Layout) -> Value:
    """[batch, sequence, size / 2]: the runtime broadcasts nothing. All layers share the result."""
    size, given = (edit.shape(layout.x) or ())[-1], edit.shape(table) or ()
    if layout.heads == 2 or len(given) == 4:
        axis = len(given) - 2 if layout.heads == 2 else 1
        lifted = table.produced_by("Unsqueeze", "Reshape")
        wanted = (*given[:axis], *given[axis + 1 :])
        if lifted is not None and edit.shape(lifted.inputs[0]) == wanted:
            table = lifted.inputs[0]
        else:
            table = edit.add("Squeeze", table, axes=[axis])
    if given[-1] == size:
        table = edit.add("Slice", table, starts=[0], ends=[size // 2], axes=[-1])
    return _for_each_sample(edit, table, layout.x)


def _for_each_sample(edit: Rewriter, table: Value, x: Value) -> Value:
    if (edit.shape(table) or ())[-3:-2] == (edit.shape(x) or ())[:1]:
        return table
    return edit.add("Expand", table, edit.add("Concat", size_of(edit, x, 0), [1, 1], axis=0))
