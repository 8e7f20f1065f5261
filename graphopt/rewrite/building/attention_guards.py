"""Nodes that test at run time whether a fused attention operator gives what the model's own do.

Each test is a boolean scalar, and runs on any operands on which the model does.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from graphopt.analyses.emptiness import may_be_zero
from graphopt.ir import DType, Value
from graphopt.rewrite.matching.attention import Attention
from graphopt.rewrite.matching.attention_masks import ABSORBING
from graphopt.rewrite.rewriter import Rewriter
from graphopt.symbolic import Dim, equal, less_equal

_Size: TypeAlias = int | tuple[Value, int]  # A number, or an element of a vector of sizes.

_SHORTEST_PROMPT = 32  # With fewer tokens, the tests cost what the operator saves.
_ORDINARY = 1e15  # Scores below this vanish beside a mask that hides them.
_VISIBLE = -1e9


def sizes_agree(
    edit: Rewriter, match: Attention, mask: Value | None, heads: int, shared: int, is_prompt: bool
) -> Value | None:
    """Whether nothing is empty, and only the mask is broadcast. None if that is proved."""
    q, k, v = (_sizes(edit, x.value, x.perm) for x in (match.q, match.k, match.v))
    same = [(q[0], k[0]), (q[0], v[0]), (q[1], heads), (k[1], shared), (v[1], shared)]
    same += [(k[2], v[2])]
    ordered: list[tuple[_Size, _Size]] = [(1, q[0]), (1, q[2]), (1, k[2])]
    if mask is not None:
        own = _sizes(edit, mask, (0, 1, 2, 3))
        ordered += [*zip(own, (*q[:3], k[2]), strict=True), *((1, size) for size in own)]
        same += [(q[2], own[2]), (k[2], own[3])] if is_prompt else []
    for sizes, repeat in ((k, match.k.repeat), (v, match.v.repeat)):
        for axis in repeat.stretched if repeat else ():
            assert repeat is not None
            asked = (repeat.sizes, 3 if axis else 0)
            ordered += [(1, asked), (asked, sizes[axis])]
    ordered += [*same, *((b, a) for a, b in same)]
    return _are_ordered(edit, [pair for pair in ordered if not _is_proved(edit, *pair)])


def is_ordinary(edit: Rewriter, match: Attention) -> Value:
    """Whether q, k and v hold no NaN, and no product of them is huge."""
    operands = (match.q, match.k, match.v)
    squares = [edit.add("ReduceSumSquare", x.value, keepdims=0) for x in operands]
    # A comparison would be a step, and bar every rewrite before it that rounds differently.
    stretch = np.array(np.finfo(np.float32).max / _ORDINARY, np.float32)
    overflowing = edit.add("Mul", edit.add("Sum", *squares), stretch)
    return edit.add("Not", edit.add("IsNaN", edit.add("Sub", overflowing, overflowing)))


def has_ordinary_rows(edit: Rewriter, mask: Value) -> Value:
    """Whether each query sees some key, and the mask holds no NaN and no large bonus."""
    visible = _flags(edit, edit.add("Less", np.array(_VISIBLE, np.float32), mask))
    seen = edit.add("ReduceSum", visible, axes=[3])
    blind = edit.add("Less", seen, np.array(1, np.float32))
    wild = edit.add("Not", edit.add("Less", mask, np.array(_ORDINARY, np.float32)))
    return edit.add("And", *(_are_all_zero(edit, _flags(edit, x)) for x in (blind, wild)))


def may_be_prompt(edit: Rewriter, mask: Value) -> bool:
    *_, rows, columns = edit.shape(mask) or ()
    return less_equal(_SHORTEST_PROMPT, rows) is not False and equal(rows, columns) is not False


def is_causal_prompt(edit: Rewriter, mask: Value) -> Value:
    """Whether the mask is a large square that hides each later key, and not a whole row."""
    _, _, rows, columns = _sizes(edit, mask, (0, 1, 2, 3))
    is_square = _are_ordered(edit, [(_SHORTEST_PROMPT, rows), (rows, columns), (columns, rows)])
    shown = _flags(edit, edit.add("Less", np.array(ABSORBING, np.float32), mask))
    is_causal = _are_all_zero(edit, edit.add("Trilu", shown, np.array(1, np.int64)))
    return edit.add("And", edit.add("And", is_square, is_causal), has_ordinary_rows(edit, mask))


def _sizes(edit: Rewriter, value: Value, perm: tuple[int, ...]) -> list[_Size]:
    shape = edit.add("Shape", value)
    return [(shape, axis) for axis in perm]


def _is_proved(edit: Rewriter, low: _Size, high: _Size) -> bool:
    def dim(size: _Size) -> Dim | None:
        if isinstance(size, int):
            return size
        dims = edit.dims(size[0])
        return dims[size[1]] if dims else None

    a, b = dim(low), dim(high)
    if a is None or b is None:
        return False
    return not may_be_zero(edit, b) if a == 1 else bool(less_equal(a, b))


def _are_ordered(edit: Rewriter, pairs: list[tuple[_Size, _Size]]) -> Value | None:
    """Whether a <= b in every pair: all are picked out of one vector, to need few nodes."""
    if not pairs:
        return None
    sizes = list(dict.fromkeys(size for pair in pairs for size in pair))
    numbers = [size for size in sizes if isinstance(size, int)]
    places: dict[_Size, int] = {number: place for place, number in enumerate(numbers)}
    vectors = list(dict.fromkeys(size[0] for size in sizes if not isinstance(size, int)))
    for vector in vectors:
        start, (length,) = len(places), edit.shape(vector) or ()
        assert isinstance(length, int)
        places |= {(vector, index): start + index for index in range(length)}
    joined = edit.add("Concat", *([numbers] if numbers else []), *vectors, axis=0)
    lows, highs = (
        edit.add("Gather", joined, [places[x] for x in side]) for side in zip(*pairs, strict=True)
    )
    least = edit.add("ReduceMin", edit.add("Sub", highs, lows), keepdims=0)
    return edit.add("Less", np.array(-1, np.int64), least)


def _flags(edit: Rewriter, truths: Value) -> Value:
    return edit.add("Cast", truths, to=DType.FLOAT)


def _are_all_zero(edit: Rewriter, flags: Value) -> Value:
    return edit.add("Less", edit.add("ReduceSum", flags, keepdims=0), np.array(1, np.float32))
