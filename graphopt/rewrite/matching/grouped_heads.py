"""Recognizing heads of keys or values that are repeated, each for its group of query heads."""

from __future__ import annotations

from typing import NamedTuple

from graphopt.analyses import same_dims
from graphopt.ir import Value
from graphopt.rewrite.matching.trees import Var, op
from graphopt.rewrite.rewriter import Rewriter

source, sizes = Var(), Var()
LIFTED = op.Unsqueeze(source, shared=True) | op.Reshape(source, shared=True)
EXPANDED = op.Expand(LIFTED, sizes)
REPEATED = op.Reshape(EXPANDED)


class Repeat(NamedTuple):
    source: Value  # [batch, heads or 1, sequence, size]
    count: int
    sizes: Value  # What the Expand asks for: [batch, heads, count, sequence, size], or 1s.
    stretched: tuple[int, ...]  # Batch (0) and sequence (2), if the Expand may widen a 1 there.


def repeated_heads(edit: Rewriter, value: Value) -> Repeat | None:
    found = edit.match(REPEATED, value)
    if found is None:
        return None
    shape, expanded, merged = (edit.shape(found[p]) or () for p in (source, EXPANDED, REPEATED))
    if (len(shape), len(expanded), len(merged)) != (4, 5, 4):
        return None
    heads, count, size = expanded[1], expanded[2], shape[3]
    if not (isinstance(heads, int) and isinstance(count, int) and heads * count):
        return None
    if not (
        same_dims(edit.shape(found[LIFTED]), (*shape[:2], 1, *shape[2:]))
        and same_dims((expanded[4], *merged[1::2]), (size, heads * count, size))
    ):
        return None
    if same_dims(expanded[::3], shape[::2]) and same_dims(merged[::2], shape[::2]):
        return Repeat(found[source], count, found[sizes], ())
    asked = edit.dims(found[sizes]) or ()
    if len(asked) != 5 or not all(
        same_dims((merged[axis],), (expanded[place],)) or merged[axis] == asked[place]
        for axis, place in ((0, 0), (2, 3))
    ):
        return None
    stretched = tuple(axis for axis in (0, 2) if not same_dims((merged[axis],), (shape[axis],)))
    return Repeat(found[source], count, found[sizes], stretched)
