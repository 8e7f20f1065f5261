"""The registered passes, rewrite rules and analyses."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from graphopt.findings import UsageError
from graphopt.ir import Node, Value
from graphopt.ops import Family

if TYPE_CHECKING:
    from graphopt.pipeline.rewriter import Rewriter
    from graphopt.pipeline.unit import Unit

Replacement: TypeAlias = Value | Sequence[Value | None] | None
"""What takes the place of a node's outputs. None leaves an output, or the whole node, alone."""

RuleFunction: TypeAlias = Callable[[Node, "Rewriter"], Replacement]
Root: TypeAlias = str | type[Family]

R = TypeVar("R", bound=RuleFunction)
P = TypeVar("P", bound=Callable[["Unit"], None])
A = TypeVar("A", bound=Callable[..., Any])


class Stage(enum.IntEnum):
    """When a pass runs. The rule passes of one stage share one walk over the graph."""

    PREPARE = 0
    SIMPLIFY = 1
    FUSE = 2  # Patterns of many nodes, which match best once simplified.
    LOWER = 3  # Rewrites that would hide a pattern from an earlier stage.
    FINISH = 4


class RewriteRule(NamedTuple):
    name: str
    pass_name: str
    roots: tuple[Root, ...]
    function: RuleFunction
    effects: bool  # Whether it is also offered nodes that aren't pure.

    @property
    def summary(self) -> str:
        return _summary(self.function)


class Pass(NamedTuple):
    """Either `run` does the work, or the rewrite driver applies `rules`."""

    name: str
    summary: str
    stage: Stage
    run: Callable[[Unit], None] | None
    rules: list[RewriteRule]
    needs: tuple[str, ...] = ()  # Graph attributes, each provided by a pass or an analysis.
    provides: tuple[str, ...] = ()
    preserves: tuple[str, ...] = ()  # Analyses that its edits leave valid.
    operator_attributes: tuple[str, ...] = ()  # Fields of the operator table that it reads.
    changes_structure: bool = True
    default: bool = True


class AnalysisInfo(NamedTuple):
    name: str
    build: Callable[..., Any]
    still_holds: Callable[[Any], bool] | None


PASSES: dict[str, Pass] = {}
ANALYSES: dict[type, AnalysisInfo] = {}


def graph_pass(name: str, *, stage: Stage = Stage.FINISH, **declared: Any) -> Callable[[P], P]:
    """Register a function that works on a whole model. `declared` are fields of `Pass`."""

    def register(function: P) -> P:
        _register(Pass(name, _summary(function), stage, function, [], **declared))
        return function

    return register


class RulePass:
    """Registers a pass made of rewrite rules. Calling it gives the decorator that adds one."""

    def __init__(
        self, name: str, summary: str, *, stage: Stage = Stage.SIMPLIFY, **declared: Any
    ) -> None:
        declared["needs"] = ("shapes", *declared.get("needs", ()))
        self._pass = _register(Pass(name, summary, stage, None, [], **declared))

    def __call__(self, *roots: Root, effects: bool = False) -> Callable[[R], R]:
        """`roots` are the operators and families to offer the rule; `Family` means all."""

        def register(function: R) -> R:
            rule = RewriteRule(_kebab(function), self._pass.name, roots, function, effects)
            self._pass.rules.append(rule)
            return function

        return register


def rewrite(*roots: Root, stage: Stage = Stage.SIMPLIFY) -> Callable[[R], R]:
    """Register one rule as a pass of its own, named after the function."""

    def register(function: R) -> R:
        return RulePass(_kebab(function), _summary(function), stage=stage)(*roots)(function)

    return register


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


def provider_of(attribute: str) -> Pass | AnalysisInfo | None:
    analyses = (info for info in ANALYSES.values() if info.name == attribute)
    passes = (entry for entry in PASSES.values() if attribute in entry.provides)
    return next(analyses, None) or next(passes, None)


def _register(entry: Pass) -> Pass:
    if entry.name in PASSES:
        raise UsageError(f"two passes are named '{entry.name}'")
    PASSES[entry.name] = entry
    return entry


def _kebab(function: Callable[..., Any]) -> str:
    return function.__name__.strip("_").replace("_", "-")


def _summary(function: Callable[..., Any]) -> str:
    return " ".join((function.__doc__ or "").strip().split("\n\n")[0].split())
