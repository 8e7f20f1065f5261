"""Einsum."""

from __future__ import annotations

import re
from typing import TypeAlias

import numpy as np

from graphopt.ir import Array, Shape
from graphopt.ops.core.operands import invalid
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import cost_rule, declare, kernel, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.products import sums_like_the_runtime
from graphopt.symbolic import Dim, broadcast, broadcastable, product

Label: TypeAlias = str | int  # A letter, or an axis of the ellipsis, counted from its end.

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


@shape_rule("Einsum")
def einsum(op: Site, *operands: Shape) -> Shape:
    terms, result = axis_labels(op, [len(shape) for shape in operands])
    sizes = _sizes(op, terms, operands)
    return tuple(sizes[label] for label in result)


@cost_rule("Einsum")
def einsum_cost(op: Site, *operands: Shape) -> Dim:
    """Operands are contracted in pairs, from left to right."""
    terms, result = axis_labels(op, [len(shape) for shape in operands])
    sizes, live = _sizes(op, terms, operands), set(terms[0])
    total: Dim = 0
    for index, term in enumerate(terms[1:], start=1):
        live.update(term)
        total += product([size for label, size in sizes.items() if label in live])
        live &= set(result).union(*terms[index + 1 :])
    return total


@kernel("Einsum")
def einsum_value(op: Site, *operands: Array) -> Array | None:
    if not sums_like_the_runtime(operands[0]):
        return None
    terms, result = axis_labels(op, [array.ndim for array in operands])
    numbers = {label: i for i, label in enumerate(dict.fromkeys(x for t in terms for x in t))}
    arguments: list[object] = []
    for array, term in zip(operands, terms, strict=True):
        arguments += [array, [numbers[label] for label in term]]
    try:
        return np.asarray(np.einsum(*arguments, [numbers[x] for x in result], optimize=True))  # type: ignore[call-overload]
    except ValueError:  # NumPy limits the number of labels.
        return None


def axis_labels(op: Site, ranks: list[int]) -> tuple[list[list[Label]], list[Label]]:
    """A label for each axis of each operand, and of the result."""
    equation = op.required("equation").replace(" ", "")
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    if not all(re.fullmatch(_TERM, text) for text in (*texts, right)):
        raise invalid(f"the equation {equation!r} is malformed")
    if len(texts) != len(ranks):
        raise invalid(f"the equation has {len(texts)} operands, but the node {len(ranks)}")
    terms, hidden = [], 0
    for text, rank in zip(texts, ranks, strict=True):
        named = len(text.replace("...", ""))
        op.rank((1,) * rank, f"the operand '{text}'", named, None if "." in text else named)
        terms.append(_expanded(text, rank - named))
        hidden = max(hidden, rank - named)
    letters = re.sub(r"[.,]", "", left)
    if not arrow:
        right = "..." + "".join(sorted(x for x in letters if letters.count(x) == 1))
    for letter in right.replace("...", ""):
        if letter not in letters or right.count(letter) > 1:
            raise invalid(f"the result's '{letter}' is repeated, or is in no operand")
    return terms, _expanded(right, hidden)


def _expanded(text: str, hidden: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


def _sizes(op: Site, terms: list[list[Label]], operands: tuple[Shape, ...]) -> dict[Label, Dim]:
    sizes: dict[Label, Dim] = {}
    for term, shape in zip(terms, operands, strict=True):
        own: dict[Label, Dim] = {}
        for label, dim in zip(term, shape, strict=True):
            own[label] = op.same(own.get(label, dim), dim, f"the diagonal's dims for '{label}'")
        for label, dim in own.items():
            earlier, name = sizes.get(label, 1), label if isinstance(label, str) else "..."
            message = f"the dims for '{name}' differ, {{}} and {{}}"
            op.require(broadcastable(earlier, dim), message, earlier, dim)
            sizes[label] = broadcast(earlier, dim)
    return sizes


declare(Trait.CONTRACTS | Trait.APPROXIMATE | Trait.HIDES_ZERO_SIGN, "Einsum")
declare(Trait.LAYER, "Einsum")
