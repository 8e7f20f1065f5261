"""Recognizing heads of keys or values that are repeated, each for its group of query heads."""

from __future__ import annotations

from typing import NamedTuple

from graphopt.analyses import same_dims
from graphopt.ir import Node, Value
from graphopt.rewrite.matching.trees import Var, op
from graphopt.rewrite.rewriter import Rewriter

lifted, sizes = Var(), Var()
EXPANDED = op.Expand(lifted, sizes)
REPEATED = op.Reshape(EXPANDED)


class Repeat(NamedTuple):
    source: Value  # [batch, heads or 1, sequence, size]
    copies: int
    sizes: Value  # What the Expand asks for: [batch, heads, copies, sequence, size], or 1s.
    stretched: tuple[int, ...]  # Batch (0) and sequence (2), if the Expand may widen a 1 there.


def repeated_heads(edit: Rewriter, value: Value) -> Repeat | None:
    found = edit.match(REPEATED, value) if value.produced_by("Reshape") else None
    if found is None:
        return None
    given, expanded, merged = (edit.shape(found[p]) or () for p in (lifted, EXPANDED, REPEATED))
    if (len(given), len(expanded), len(merged)) != (5, 5, 4):
        return None
    heads, copies, size = expanded[1], expanded[2], given[4]
    if not (isinstance(heads, int) and isinstance(copies, int) and heads * copies):
        return None
    if not same_dims((given[2], expanded[4], *merged[1::2]), (1, size, heads * copies, size)):
        return None
    asked, stretched = edit.dims(found[sizes]) or (), []
    for axis, place in ((0, 0), (2, 3)):
        if same_dims((merged[axis], expanded[place]), (given[place],) * 2):
            continue
        is_kept = same_dims((merged[axis],), (expanded[place],))
        if len(asked) != 5 or not (is_kept or merged[axis] == asked[place]):
            return None
        if not same_dims((merged[axis],), (given[place],)):
            stretched.append(axis)
    source = _unlifted(edit, found.node(EXPANDED))
    return Repeat(source, copies, found[sizes], tuple(stretched))


def _unlifted(edit: Rewriter, expand: Node) -> Value:
    """The input of the Expand, without the axis for the copies."""
    value = expand.inputs[0]
    lift, shape = value.produced_by("Unsqueeze", "Reshape"), edit.shape(value) or ()
    if lift and same_dims(edit.shape(lift.inputs[0]), (*shape[:2], *shape[3:])):
        return lift.inputs[0]
    anchor, edit.anchor = edit.anchor, expand
    squeezed = edit.add("Squeeze", value, axes=[2])
    edit.anchor = anchor
    return squeezed
