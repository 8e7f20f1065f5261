"""What one rank holds in a variable: a part of one of the original's tensors, or who knows what."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

from graphopt.ir import Node, Shape
from graphopt.placement.selections import Selection
from graphopt.placement.views import View

Box: TypeAlias = tuple[Selection, ...]


class Fault(NamedTuple):
    """Where and why a variable's relation to the original was lost."""

    node: Node | None
    message: str
    details: tuple[str, ...] = ()
    hint: str | None = None
    # False where the ranks may well be right, in a way that no rule follows.
    telling: bool = True

    def order(self) -> tuple[float, bool]:
        """Earlier nodes first. A node in a function's body counts as the last."""
        inside = self.node is None or not self.node.live or self.node.graph.source is None
        return (math.inf if inside or self.node is None else self.node.position), not self.telling


class LostError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


class Cut(NamedTuple):
    """The weight or input that a shard goes back to, for messages."""

    name: str
    part: str = ""  # As in "rows 32:64".


class Term(NamedTuple):
    """One term of a sum in the original, and how often the rank counts each of its summands."""

    path: tuple[int, ...]  # The operands by which it reaches the root, which tell terms apart.
    sizes: Shape  # Of the axes that it sums over. A bias has none.
    counts: tuple[tuple[Box, Fraction], ...]
    kind: Literal["contraction", "addend", "whole"]
    node: Node  # Where it arose on the rank.
    reduction: str = "sum"
    reducer: Node | None = None  # The last node that added it up or scaled it.
    cut: Cut | None = None


class Placement(NamedTuple):
    """The elements of `view`; with `terms`, as they would be with only those summands."""

    view: View
    terms: tuple[Term, ...] = ()
    cut: Cut | None = None
    suspect: Fault | None = None  # To blame, should the view turn out to fit nothing.


Known: TypeAlias = Placement | Fault
