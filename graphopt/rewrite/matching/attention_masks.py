"""What a model does to attention scores to hide some keys, as one term to add to them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.rewrite.matching.formulas import private, unscaled
from graphopt.rewrite.rewriter import Rewriter

ABSORBING = -1e30  # Added to any ordinary score, a number below this stays as it is.


class Mask(NamedTuple):
    steps: list[tuple[Node, int]]  # Add and Where nodes, innermost first, with the scores' place.

    @property
    def terms(self) -> list[Value]:
        return [node.inputs[1 - place] for node, place in self.steps if node.key == "Add"]

    @property
    def fills(self) -> bool:
        """Whether it overwrites scores, and so hides a NaN among them, which a sum doesn't."""
        return any(node.key == "Where" for node, _ in self.steps)

    def as_term(self, edit: Rewriter) -> Value | None:
        term = None
        for node, place in self.steps:
            operands = list(node.inputs)
            if node.key == "Add" and term is None:
                term = operands[1 - place]
            else:
                operands[place] = term or edit.constant(np.zeros((), edit.dtype(node.output).numpy))
                term = edit.add(node.key, *operands)
        return term


def unmasked(edit: Rewriter, value: Value) -> tuple[Value, Mask]:
    """Look through one added mask and one that fills.

    Two sums would be regrouped, which is harmless only if the later mask is all or nothing.
    """
    steps: list[tuple[Node, int]] = []
    remaining = ["Add", "Where"]
    while node := private(value, *remaining):
        places = (0, 1) if node.key == "Add" else (1, 2)
        place = next((p for p in places if _are_scores(edit, node.inputs[p])), None)
        if place is None:
            break
        if node.key == "Where":
            fill = edit.scalar(node.inputs[3 - place])
            is_half = edit.dtype(value) is DType.FLOAT16
            if fill is None or not fill <= (-np.inf if is_half else ABSORBING):
                break
        if steps or node.key == "Where" or not _is_all_or_nothing(edit, node.inputs[1 - place]):
            remaining.remove(node.key)
        steps.insert(0, (node, place))
        value = node.inputs[place]
    return value, Mask(steps)


def _is_all_or_nothing(edit: Rewriter, mask: Value) -> bool:
    """Whether it is Where(keep, 0, lowest), or (1 - keep) * lowest for an integer keep."""
    if where := mask.produced_by("Where"):
        arms = [edit.scalar(arm) for arm in where.inputs[1:]]
        return all(arm is not None and (arm == 0 or arm <= ABSORBING) for arm in arms)
    product = mask.produced_by("Mul")
    factor = edit.scalar(product.inputs[1]) if product else None
    return bool(product and factor and factor <= ABSORBING and _is_whole(edit, product.inputs[0]))


def _is_whole(edit: Rewriter, value: Value) -> bool:
    if node := value.produced_by("Sub"):
        value = node.inputs[1] if edit.scalar(node.inputs[0]) == 1 else value
    cast = value.produced_by("Cast")
    return cast is not None and not edit.dtype(cast.inputs[0]).is_float


def _are_scores(edit: Rewriter, value: Value, depth: int = 2) -> bool:
    value = unscaled(edit, value)[0]
    node = private(value, "Add", "Where", "Tanh", "Cast") if depth else None
    inner = node.inputs if node else ()
    return bool(private(value, "MatMul")) or any(_are_scores(edit, x, depth - 1) for x in inner)
