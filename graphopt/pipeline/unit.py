"""One model on its way through the pipeline."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from graphopt.analyses.cache import AnalysisCache, Observer
from graphopt.findings import Finding
from graphopt.ir import Model
from graphopt.rewrite import Assumption, Journal, Rewriter
from graphopt.runtimes import Target

T = TypeVar("T")

SOURCE_NAMES = "source-names"
"""The graph attribute that each name still stands for the data that it did in the file."""


class Unit(AnalysisCache):
    def __init__(
        self,
        model: Model,
        *,
        assumed: Assumption = Assumption.NONE,
        target: Target | None = None,
        options: Iterable[object] = (),
        observers: Sequence[Observer] = (),
        journal: Journal | None = None,
    ) -> None:
        super().__init__(model, assumed, observers)
        self.target = target or Target()
        self.ranks: Sequence[Unit] = (self,)  # All parts of a sharded model, in order.
        self.journal = journal or Journal()
        self.findings: list[Finding] = []
        self.attributes = {SOURCE_NAMES}  # What passes provided, and no change has undone since.
        self._options = {type(option): option for option in options}
        model.graph.listeners.append(self.journal)

    @cached_property
    def edit(self) -> Rewriter:
        return Rewriter(self, self.target, self.journal)

    def option(self, kind: type[T]) -> T:
        """The options of this type that the run was given, or else the defaults."""
        option = self._options.get(kind)
        return option if isinstance(option, kind) else kind()

    def invalidate(self, preserved: Collection[str] = ()) -> None:
        super().invalidate(preserved)
        self.attributes.intersection_update(preserved)
