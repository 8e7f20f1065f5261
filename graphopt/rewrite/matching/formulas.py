"""Reading arithmetic by its meaning, whatever order an exporter wrote it in.

Nothing here looks through a value that has other users, since a fusion couldn't remove it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TypeAlias

from graphopt.analyses.uniformity import fills_output
from graphopt.ir import DType, Node, Value
from graphopt.rewrite.matching.windows import window_of
from graphopt.rewrite.rewriter import Rewriter

Polynomial: TypeAlias = dict[int, float]
"""The coefficient of each power."""

_DEPTH = 8


def is_close(found: float, exact: float, dtype: DType) -> bool:
    """Whether they differ by no more than the rounding of a few constants of this type."""
    return math.isclose(found, exact, rel_tol=1.5e-3 if dtype is DType.FLOAT16 else 5e-7)


def private(value: Value, *keys: str) -> Node | None:
    """The producer, if it is one of these operators and the value has only one use."""
    return value.produced_by(*keys) if len(value.uses) == 1 else None


def consumer(value: Value, *keys: str) -> Node | None:
    """The only user, if it is one of these operators and in the same graph."""
    user = value.sole_user
    if user is None or user.key not in keys or user.protected:
        return None
    return user if user.graph is value.graph else None


def other_input(node: Node, value: Value) -> Value:
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def with_scalar(edit: Rewriter, node: Node | None) -> tuple[Value, float] | None:
    """For x + c, x - c, x * c, x / c or x ** c: x, and the finite term, factor or exponent."""
    if node is None:
        return None
    for side in (1, 0) if node.key in ("Add", "Mul") else (1,):
        number, x = edit.scalar(node.inputs[side]), node.inputs[1 - side]
        if number is None or not math.isfinite(number) or not fills_output(edit, x, node):
            continue
        if node.key == "Div":
            return (x, 1 / number) if number else None
        return x, -number if node.key == "Sub" else number
    return None


def unscaled(edit: Rewriter, value: Value) -> tuple[Value, float]:
    """x and c, such that the value is c * x."""
    factor = 1.0
    for _ in range(_DEPTH):
        step = with_scalar(edit, private(value, "Mul", "Div"))
        if step is None:
            break
        value, factor = step[0], factor * step[1]
    return value, factor


def squared(edit: Rewriter, value: Value) -> Value | None:
    """The x of x * x or x ** 2."""
    node = private(value, "Mul", "Pow")
    if node is None:
        return None
    x, other = node.inputs
    return x if (other is x if node.key == "Mul" else with_scalar(edit, node) == (x, 2)) else None


def start_of_piece(edit: Rewriter, value: Value, axis: int) -> int | None:
    """Where the output of a Split or a Slice starts, if it is one run of this axis alone."""
    node = value.producer
    assert node is not None
    if node.key == "Slice":
        taken, start, _ = window_of(node, edit) or (None, None, None)
    else:
        taken = node.attributes.get("axis", 0) % (edit.rank(value) or 1)
        before = node.outputs[: min(value.index, _DEPTH)]
        sizes = [shape[taken] for piece in before if (shape := edit.shape(piece))]
        start = sum(sizes) if len(sizes) == value.index else None
    return start if taken == axis and isinstance(start, int) else None


def polynomial(edit: Rewriter, value: Value, x: Value, depth: int = _DEPTH) -> Polynomial | None:
    """The value as a polynomial in x."""
    if value is x:
        return {1: 1.0}
    node = private(value, "Add", "Mul", "Div", "Pow") if depth else None
    if node is None:
        return None
    if step := with_scalar(edit, node):
        inner, number = polynomial(edit, step[0], x, depth - 1), step[1]
        if inner is None:
            return None
        if node.key != "Pow":
            return (_sum if node.key == "Add" else _product)(inner, {0: number})
        square = _product(inner, inner)
        return {2.0: square, 3.0: _product(square, inner)}.get(number)
    if node.key not in ("Add", "Mul"):
        return None
    a, b = (polynomial(edit, operand, x, depth - 1) for operand in node.inputs)
    return (_sum if node.key == "Add" else _product)(a, b) if a and b else None


def is_polynomial(edit: Rewriter, value: Value, x: Value, exact: Polynomial) -> bool:
    found, dtype = polynomial(edit, value, x), edit.dtype(x)
    if found is None or found.keys() != exact.keys():
        return False
    return all(is_close(found[power], exact[power], dtype) for power in exact)


def _sum(a: Polynomial, b: Polynomial) -> Polynomial:
    return {power: a.get(power, 0) + b.get(power, 0) for power in a | b}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for i, left in a.items():
        for j, right in b.items():
            result[i + j] += left * right
    return result
