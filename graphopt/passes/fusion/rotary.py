"""Rotary position embeddings that an exporter spelled out, on [batch, heads, sequence, size]."""

from __future__ import annotations

from graphopt.ir import Node, Value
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
OF_HALVES = op.Concat(
    op.Sub(op.Mul(first, cos), op.Mul(second, sin)), op.Add(op.Mul(second, cos), op.Mul(first, sin))
)
ODD, EVEN = op.Unsqueeze(op.Neg(second)), op.Unsqueeze(first)
STACKED = op.Concat(ODD, EVEN)
PAIRED = op.Reshape(STACKED)
OF_PAIRS = op.Add(op.Mul(x, cos), op.Mul(PAIRED, sin))

_UNFIT = "cos and sin aren't known to have the batch and the length of x, and no heads"


@rewrite("Neg", changes=Inexact.ROUNDING)
def fuse_rotation_of_whole(node: Node, edit: Rewriter) -> None:
    """x * cos + Concat(-x2, x1) * sin -> RotaryEmbedding, where cos and sin repeat their halves"""
    found = _around(edit, OF_WHOLE, node) if consumer(node.output, "Concat") else None
    if not (found and joins_halves(edit, found.node(TURNED))):
        return
    tables = [found[cos], found[sin]]
    if _whole(edit, found[first], found[second]) is not found[x]:
        edit.decline("the parts aren't the two halves of each head")
    elif not all(fits(edit, table, found[x], 1) for table in tables):
        edit.decline(_UNFIT)
    elif not all(repeats_half(edit, table) for table in tables):
        edit.decline("cos and sin aren't known to repeat their halves")
    else:
        _fuse(edit, found, found[x], tables)


@rewrite("Sub", changes=Inexact.ROUNDING)
def fuse_rotation_of_halves(node: Node, edit: Rewriter) -> None:
    """Concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin) -> RotaryEmbedding"""
    joined = consumer(node.output, "Concat")
    found = joined and joins_halves(edit, joined) and edit.match(OF_HALVES, joined.output)
    if not found:
        return
    pairs = [found[first], found[second]], [found[cos], found[sin]]
    for halves, tables in (pairs, pairs[::-1]):  # The formula can't tell which is which.
        if (whole := _whole(edit, *halves)) is None:
            continue
        if all(fits(edit, table, whole, 2) for table in tables):
            _fuse(edit, found, whole, tables)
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
    heads, size = fixed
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
        steps = {"starts": [0], "ends": [size], "axes": [2], "steps": [2]}
        rows = [edit.add("Slice", edit.add("Squeeze", each, axes=[2]), **steps) for each in tables]
        caches = [_for_each_sample(edit, each, found[x]) for each in rows]
        flat = edit.add("Reshape", found[x], [0, 0, heads * size])
        turned = edit.add("RotaryEmbedding", flat, *caches, interleaved=1, num_heads=heads)
        edit.replace(found.result, edit.add("Reshape", turned, [0, 0, heads, size]))


def _around(edit: Rewriter, pattern: Pattern, neg: Node) -> Match | None:
    """The match in which this node negates a piece of x."""
    cut = neg.inputs[0].produced_by("Slice", "Split")
    if cut is None:
        return None
    return edit.match_after(pattern, neg.output, {x: cut.inputs[0], second: neg.inputs[0]})


def _fuse(edit: Rewriter, found: Match, x: Value, tables: list[Value]) -> None:
    assert found.result.producer is not None
    edit.anchor = found.result.producer
    caches = [_as_cache(edit, table, x) for table in tables]
    edit.replace(found.result, edit.add("RotaryEmbedding", x, *caches))


def _takes_every_other(edit: Rewriter, piece: Value, x: Value, start: int) -> bool:
    cut = piece.produced_by("Slice")
    if cut is None or cut.inputs[0] is not x or edit.setting(cut, "axes") not in ((3,), (-1,)):
        return False
    return (edit.setting(cut, "starts"), edit.setting(cut, "steps")) == ((start,), (2,))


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


def _as_cache(edit: Rewriter, table: Value, x: Value) -> Value:
    """[batch, sequence, size / 2]: the runtime broadcasts nothing. All layers share the result."""
    size = (edit.shape(x) or ())[3]
    given = edit.shape(table) or ()
    if len(given) == 4:
        lifted = table.produced_by("Unsqueeze", "Reshape")
        wanted = (given[0], *given[2:])
        is_lifted = lifted is not None and edit.shape(lifted.inputs[0]) == wanted
        table = lifted.inputs[0] if lifted and is_lifted else edit.add("Squeeze", table, axes=[1])
        given = wanted
    if given[-1] == size:
        table = edit.add("Slice", table, starts=[0], ends=[size // 2], axes=[-1])
    return _for_each_sample(edit, table, x)


def _for_each_sample(edit: Rewriter, table: Value, x: Value) -> Value:
    if (edit.shape(table) or ())[-3:-2] == (edit.shape(x) or ())[:1]:
        return table
    return edit.add("Expand", table, edit.add("Concat", size_of(edit, x, 0), [1, 1], axis=0))
