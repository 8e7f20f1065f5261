"""What the tables of a rotary embedding must be like, for the operator to take half of each."""

from __future__ import annotations

import numpy as np

from graphopt.analyses import same_dims
from graphopt.ir import Node, Shape, Value
from graphopt.ops import Reshaping, Unary, narrow
from graphopt.rewrite.matching.formulas import with_scalar
from graphopt.rewrite.matching.trees import Var, op
from graphopt.rewrite.rewriter import Rewriter

_LOOK_BACK = 12
_LARGEST_TABLE = 1 << 22

seed = Var()
COPIED = op.Expand(seed) | op.Tile(seed)
DOUBLED = op.Reshape(COPIED)


def joins_halves(edit: Rewriter, concat: Node) -> bool:
    last = (edit.rank(concat.output) or 0) - 1
    return len(concat.inputs) == 2 and concat.attributes["axis"] in (-1, last)


def repeats_each(edit: Rewriter, table: Value, shape: Shape) -> bool:
    """Whether the table is [batch or 1, sequence, 1, size], with each element there twice."""
    found, given = edit.match(DOUBLED, table), edit.shape(table) or (None,)
    if not (found and given[0] in (1, shape[0]) and same_dims(given[1:], (shape[1], 1, shape[3]))):
        return False
    return [(edit.shape(found[part]) or ())[-1:] for part in (seed, COPIED)] == [(1,), (2,)]


def fits(edit: Rewriter, table: Value, x: Value, parts: int, heads: int | None) -> bool:
    """Whether the table is [batch or 1, sequence, size / parts], with a 1 at x's axis of heads."""
    given, shape = edit.shape(table), list(edit.shape(x) or ())
    if given is None or not 2 <= len(given) <= len(shape):
        return False
    if heads is not None:
        shape[heads] = 1
    batch, *rest = (1,) * (len(shape) - len(given)) + given
    return batch in (1, shape[0]) and same_dims(tuple(rest), (*shape[1:-1], shape[-1] // parts))


def repeats_half(edit: Rewriter, value: Value) -> bool:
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
        if node is None or node.protected:
            return False
        if node.key == "Concat":
            return joins_halves(edit, node) and node.inputs[0] is node.inputs[1]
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
