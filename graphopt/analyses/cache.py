"""Registering analyses, and keeping their results until an edit outdates them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from graphopt.findings import UsageError
from graphopt.inference import Inference
from graphopt.inference.namesakes import merge_proven_namesakes
from graphopt.ir import Graph, Listener, Model
from graphopt.options.assumptions import Assumption

T = TypeVar("T")
A = TypeVar("A", bound=Callable[..., Any])

_Key: TypeAlias = tuple[type, Graph]


class AnalysisInfo(NamedTuple):
    name: str
    build: Callable[..., Any]
    still_holds: Callable[[Any], bool] | None


class Observer(Protocol):
    def before_analysis(self, name: str, unit: Any) -> None: ...
    def after_analysis(self, name: str, unit: Any) -> None: ...


ANALYSES: dict[type, AnalysisInfo] = {}


def analysis(
    result: type, name: str, *, still_holds: Callable[[Any], bool] | None = None
) -> Callable[[A], A]:
    """Register `build(unit, graph)`, whose `result` provides the graph attribute `name`.

    `still_holds(result)` is asked before a change drops the result from the cache.
    """

    def register(build: A) -> A:
        ANALYSES[result] = AnalysisInfo(name, build, still_holds)
        return build

    return register


class AnalysisCache:
    """One model's analyses. A result that is a `Listener` hears of edits while it is cached."""

    def __init__(
        self, model: Model, assumed: Assumption, observers: Sequence[Observer] = ()
    ) -> None:
        self.model = model
        self.assumed = assumed
        self._observers = observers
        self._cache: dict[_Key, Any] = {}
        self._dependents: dict[_Key, list[_Key]] = {}
        self._building: list[_Key] = []
        self._states: dict[type, Any] = {}

    def analysis(self, kind: type[T], graph: Graph | None = None) -> T:
        """The analysis of the model, or of one subgraph, built on first request."""
        key = (kind, graph or self.model.graph)
        if self._building:
            self._dependents.setdefault(key, []).append(self._building[-1])
        if key not in self._cache:
            self._cache[key] = self._build(key)
        result: T = self._cache[key]
        return result

    def state(self, kind: type[T]) -> T:
        """What a pass keeps from round to round. Unlike an analysis, no edit drops it."""
        if kind not in self._states:
            self._states[kind] = kind()
        state: T = self._states[kind]
        return state

    def invalidate(self, preserved: Collection[str] = ()) -> None:
        """After a change, drop what isn't preserved, and whatever was built on that."""
        doomed = [key for key in self._cache if ANALYSES[key[0]].name not in preserved]
        while doomed:
            key = doomed.pop()
            still_holds = ANALYSES[key[0]].still_holds
            if key in self._cache and not (still_holds and still_holds(self._cache[key])):
                if isinstance(dropped := self._cache.pop(key), Listener):
                    self.model.graph.listeners.remove(dropped)
                doomed += self._dependents.pop(key, ())

    def _build(self, key: _Key) -> Any:
        if key[0] not in ANALYSES:
            raise UsageError(f"no analysis is registered for {key[0].__name__}")
        info = ANALYSES[key[0]]
        if key in self._building:
            cycle = [ANALYSES[kind].name for kind, _ in self._building[self._building.index(key) :]]
            raise UsageError(f"these analyses need each other: {' -> '.join([*cycle, info.name])}")
        for observer in self._observers:
            observer.before_analysis(info.name, self)
        self._building.append(key)
        try:
            result = info.build(self, key[1])
        finally:
            self._building.pop()
            for observer in reversed(self._observers):
                observer.after_analysis(info.name, self)
        if isinstance(result, Listener) and result not in self.model.graph.listeners:
            self.model.graph.listeners.append(result)
        return result


# Inference recomputes what each edit reaches, so it is the one analysis that always holds.
@analysis(Inference, "shapes", still_holds=lambda inference: True)
def _shapes(unit: AnalysisCache, graph: Graph) -> Inference:
    if graph is not unit.model.graph:
        return unit.analysis(Inference)
    inference = Inference(unit.model, for_rewriting=True, assumed=unit.assumed)
    merge_proven_namesakes(inference)
    return inference
