"""The outcome of one command, made of the records beside this file."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

from graphopt.findings import Finding, GraphoptError
from graphopt.report.model.comparison import Difference, Verification
from graphopt.report.model.costs import (
    Benchmark,
    Costs,
    SweepRow,
)
from graphopt.report.model.optimization import (
    Optimization,
    PassInfo,
    Precision,
    Trade,
)
from graphopt.report.model.replicas import Placements, ReplicaSummary
from graphopt.report.model.shapes import (
    BlockedGroup,
    Constraint,
    Explanation,
    Summary,
    Variable,
)
from graphopt.version import __version__

SCHEMA_VERSION = 1


@dataclass(repr=False, eq=False)
class Report:
    """The outcome of one command.

    `other_models` are the further ranks, or the second of two that are compared. `reports` has
    one report for each model, where `infer` got several.
    """

    command: str
    model: str | None = None
    other_models: list[str] = field(default_factory=list)
    schema_version: int = SCHEMA_VERSION
    graphopt_version: str = __version__
    exit_code: int = 0
    written: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    blocked: list[BlockedGroup] = field(default_factory=list)
    summary: Summary | None = None
    shape_kinds: dict[str, int] = field(default_factory=dict)
    inputs: list[Variable] = field(default_factory=list)
    outputs: list[Variable] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    costs: Costs | None = None
    sweep: list[SweepRow] | None = None
    optimization: Optimization | None = None
    trades: list[Trade] = field(default_factory=list)
    precision: Precision | None = None
    replicas: ReplicaSummary | None = None
    placements: Placements | None = None
    verification: Verification | None = None
    benchmark: Benchmark | None = None
    explanation: Explanation | None = None
    differences: list[Difference] | None = None
    passes: list[PassInfo] | None = None
    reports: list[Report] | None = None
    _list_variables: Callable[[], list[Variable]] = list

    @classmethod
    def of_error(cls, command: str, model: str | None, error: GraphoptError) -> Report:
        finding = Finding(error.code, "error", str(error))
        return cls(command, model, exit_code=int(error.exit_code), findings=[finding])

    @cached_property
    def variables(self) -> list[Variable]:
        """Made on first use: a terminal report of a large model doesn't need them."""
        return self._list_variables()

    def __repr__(self) -> str:
        return f"<Report of {self.command}: exit code {self.exit_code}>"

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "variables": self.variables, "_list_variables": list}

    def detached(self) -> Report:
        """A complete copy that no longer holds on to the model."""
        return copy(self)
