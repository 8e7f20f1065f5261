"""One model on its way through the pipeline, with its cached analyses."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from graphopt.findings import Finding, UsageError
from graphopt.inference import Inference
from graphopt.ir import Graph, Model
from graphopt.pipeline.instruments import Instrument
from graphopt.pipeline.journal import Journal
from graphopt.pipeline.registry import ANALYSES, analysis
from graphopt.pipeline.rewriter import Rewriter

T = TypeVar("T")

_Key: TypeAlias = tuple[type, Graph]


class Unit:
    def __init__(
        self,
        model: Model,
        *,
        options: Iterable[object] = (),
        instruments: Sequence[Instrument] = (),
        journal: Journal | None = None,
    ) -> None:
        self.model = model
        self.ranks: Sequence[Unit] = (self,)  # All parts of a sharded model, in order.
        self.instruments = instruments
        self.journal = journal or Journal()
        self.findings: list[Finding] = []
        self.current_pass = ""
        self.strict = False  # Whether a rewrite that inference rejects is an error or is undone.
        self._options = {type(option): option for option in options}
        self._rewriter: Rewriter | None = None
        self._cache: dict[_Key, Any] = {}
        self._dependents: dict[_Key, list[_Key]] = {}
        self._building: list[_Key] = []
        model.graph.listeners.append(self.journal)

    @property
    def edit(self) -> Rewriter:
        if self._rewriter is None:
            self._rewriter = Rewriter(self)
        return self._rewriter

    def option(self, kind: type[T]) -> T:
        """The options of this type that the run was given, or else the defaults."""
        option = self._options.get(kind)
        return option if isinstance(option, kind) else kind()

    def analysis(self, kind: type[T], graph: Graph | None = None) -> T:
        """The analysis of the model, or of one subgraph, built on first request."""
        key = (kind, graph or self.model.graph)
        if self._building:
            self._dependents.setdefault(key, []).append(self._building[-1])
        if key not in self._cache:
            self._cache[key] = self._build(key)
        result: T = self._cache[key]
        return result

    def invalidate(self, preserved: Collection[str] = ()) -> None:
        """After a change, drop what isn't preserved, and whatever was built on that."""
        doomed = [key for key in self._cache if ANALYSES[key[0]].name not in preserved]
        while doomed:
            key = doomed.pop()
            still_holds = ANALYSES[key[0]].still_holds
            if key in self._cache and not (still_holds and still_holds(self._cache[key])):
                del self._cache[key]
                doomed += self._dependents.pop(key, ())

    def _build(self, key: _Key) -> Any:
        if key[0] not in ANALYSES:
            raise UsageError(f"no analysis is registered for {key[0].__name__}")
        info = ANALYSES[key[0]]
        if key in self._building:
            cycle = [ANALYSES[kind].name for kind, _ in self._building[self._building.index(key) :]]
            raise UsageError(f"these analyses need each other: {' -> '.join([*cycle, info.name])}")
        for instrument in self.instruments:
            instrument.before_analysis(info.name, self)
        self._building.append(key)
        try:
            return info.build(self, key[1])
        finally:
            self._building.pop()
            for instrument in reversed(self.instruments):
                instrument.after_analysis(info.name, self)


@analysis(Inference, "shapes", still_holds=lambda inference: True)  # It follows edits by itself.
def _shapes(unit: Unit, graph: Graph) -> Inference:
    if graph is not unit.model.graph:
        return unit.analysis(Inference)
    inference = Inference(unit.model, for_rewriting=True)
    inference.settle()
    return inference
