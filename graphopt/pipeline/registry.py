"""The registered passes and their rewrite rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from graphopt.analyses.cache import ANALYSES, AnalysisInfo
from graphopt.findings import UsageError
from graphopt.pipeline.order import STAGES, Stage
from graphopt.pipeline.unit import Unit
from graphopt.rewrite import Assumption, Inexact, RewriteRule, Root, RuleFunction
from graphopt.rewrite.journal import Change

R = TypeVar("R", bound=RuleFunction)
P = TypeVar("P", bound=Callable[[Unit], None])


class Pass(NamedTuple):
    """Either `run` does the work, or the rewrite driver applies `rules`."""

    name: str
    summary: str
    stage: Stage
    run: Callable[[Unit], None] | None
    rules: list[RewriteRule]
    needs: tuple[str, ...] = ()  # Graph attributes, each provided by a pass or an analysis.
    provides: tuple[str, ...] = ()
    preserves: tuple[str, ...] = ()  # Graph attributes that its edits leave valid.
    operator_attributes: tuple[str, ...] = ()  # Fields of the operator table that it reads.
    changes_structure: bool = True
    default: bool = True
    trade: tuple[str, str] | None = None  # The option that asks for it, and what it gives up.


PASSES: dict[str, Pass] = {}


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

    def __call__(
        self,
        *roots: Root,
        changes: Inexact = Inexact.NOT,
        assumes: Assumption = Assumption.NONE,
        effects: bool = False,
    ) -> Callable[[R], R]:
        """`roots` are the operators and families to offer the rule; `Family` means all."""

        def register(function: R) -> R:
            names = _kebab(function), self._pass.name, _summary(function)
            self._pass.rules.append(RewriteRule(*names, roots, function, changes, assumes, effects))
            return function

        return register


def rewrite(
    *roots: Root,
    stage: Stage = Stage.SIMPLIFY,
    changes: Inexact = Inexact.NOT,
    assumes: Assumption = Assumption.NONE,
) -> Callable[[R], R]:
    """Register one rule as a pass of its own, named after the function."""

    def register(function: R) -> R:
        rules = RulePass(_kebab(function), _summary(function), stage=stage)
        return rules(*roots, changes=changes, assumes=assumes)(function)

    return register


def trades_made(changes: Iterable[Change]) -> list[tuple[str, str]]:
    changed = {change.pass_name for change in changes}
    return [entry.trade for name, entry in PASSES.items() if entry.trade and name in changed]


def provider_of(attribute: str) -> Pass | AnalysisInfo | None:
    analyses = (info for info in ANALYSES.values() if info.name == attribute)
    passes = (entry for entry in PASSES.values() if attribute in entry.provides)
    return next(analyses, None) or next(passes, None)


def _register(entry: Pass) -> Pass:
    if entry.name in PASSES:
        raise UsageError(f"two passes are named '{entry.name}'")
    PASSES[entry.name] = entry._replace(stage=STAGES.get(entry.name, entry.stage))
    return entry


def _kebab(function: Callable[..., Any]) -> str:
    return function.__name__.strip("_").replace("_", "-")


def _summary(function: Callable[..., Any]) -> str:
    return " ".join((function.__doc__ or "").strip().split("\n\n")[0].split())
