"""The gates. Each one that fails adds an error to the report."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, get_args

from graphopt.findings import Code, Exit, Finding, UsageError
from graphopt.options.values import byte_count, several
from graphopt.phrases import counted, listed
from graphopt.report.model import BlockedGroup, Report
from graphopt.report.wording import byte_size

if TYPE_CHECKING:
    from graphopt.gates.baseline import Baseline

FailOn: TypeAlias = Literal["error", "warning", "unknown-shape"]


class Gates(NamedTuple):
    """What a model must meet. Errors always fail, unless ignored or known from the baseline."""

    require_static: bool = False
    fail_on: Sequence[FailOn] = ()
    max_nodes: int | None = None
    max_size: int | str | None = None  # Bytes or "10MB", with external data.
    forbid_ops: Sequence[str] = ()
    ignore: Sequence[str] = ()
    baseline: str | os.PathLike[str] | Baseline | None = None

    @property
    def forbidden(self) -> tuple[str, ...]:
        """The patterns of `forbid_ops`. No operator has a comma or a space in its name."""
        return tuple(" ".join(several(self.forbid_ops)).replace(",", " ").split())


class Gatekeeper:
    """Made before the long work, so that a mistake in the gates shows at once."""

    def __init__(self, gates: Gates) -> None:
        gates = gates._replace(
            fail_on=several(gates.fail_on),
            max_size=None if gates.max_size is None else byte_count(gates.max_size),
            forbid_ops=gates.forbidden,
            ignore=several(gates.ignore),
        )
        for code in gates.ignore:
            if code not in list(Code):
                raise UsageError.unknown("finding code", code, Code)
        for level in gates.fail_on:
            if level not in get_args(FailOn):
                raise UsageError.unknown("--fail-on level", level, get_args(FailOn))
        self.gates = gates
        self.baseline: Baseline | None = None
        if gates.baseline is not None:
            from graphopt.gates.baseline import Baseline, read_baseline

            given = gates.baseline
            self.baseline = given if isinstance(given, Baseline) else read_baseline(given)
        self._unjudged: list[Finding] = []

    def judge(self, report: Report) -> None:
        """Add the gates' findings, and set the exit code."""
        gates, new_groups = self.gates, report.blocked
        self._unjudged = list(report.findings)
        verdicts = list(_unmeasured(report)) if gates.max_size is not None else []
        self._keep(report, report.findings + list(_budgets(report, gates)))
        if self.baseline is not None:
            new_groups = self.baseline.new_groups(report)
            verdicts += self.baseline.compare(report)
        warnings = [f for f in report.findings if f.severity == "warning" and not f.known]
        if "warning" in gates.fail_on and warnings:
            verdicts.append(
                _error(
                    Code.WARNINGS, f"{counted(len(warnings), 'warning')}, and --fail-on forbids any"
                )
            )
        if "unknown-shape" in gates.fail_on and new_groups:
            verdicts.append(_unknown_shapes(new_groups))
        self._keep(report, report.findings + verdicts)
        if any(f.severity == "error" and not f.known for f in report.findings):
            report.exit_code = max(report.exit_code, int(Exit.MODEL))

    def judge_again(self, report: Report, file_bytes: int) -> None:
        """For when the form in which the model is written has become known."""
        assert report.summary is not None
        report.summary = report.summary._replace(file_bytes=file_bytes)
        report.findings, report.exit_code = self._unjudged, int(Exit.OK)
        self.judge(report)

    def for_each_of_many(self) -> Gates:
        """The gates for one model of several, which `judge_many` then takes together."""
        return self.gates._replace(baseline=self.baseline and self.baseline.among_many())

    def judge_many(self, report: Report) -> None:
        assert report.reports is not None
        if self.baseline is not None:
            self._keep(report, report.findings + self.baseline.unmatched(report.reports))
        failed = any(finding.severity == "error" for finding in report.findings)
        codes = (each.exit_code for each in report.reports)
        report.exit_code = max(int(Exit.MODEL if failed else Exit.OK), *codes)

    def refuse(self, report: Report) -> None:
        """For a model whose errors stop the work: nothing excuses them, and no gate has a say."""
        ignored = self.gates.ignore
        report.findings = [
            f for f in report.findings if f.severity == "error" or f.code not in ignored
        ]
        report.exit_code = int(Exit.MODEL)

    def _keep(self, report: Report, findings: list[Finding]) -> None:
        report.findings = [finding for finding in findings if finding.code not in self.gates.ignore]


def _budgets(report: Report, gates: Gates) -> Iterator[Finding]:
    if gates.require_static:
        yield from _dynamic_shapes(report)
    if (summary := report.summary) is None:
        return
    if gates.max_nodes is not None and summary.nodes > gates.max_nodes:
        message = f"{counted(summary.nodes, 'node')}, but the budget is {gates.max_nodes:,}"
        yield _error(Code.TOO_MANY_NODES, message)
    if gates.max_size is not None and (size := summary.file_bytes) is not None:
        budget = byte_count(gates.max_size)
        if size > budget:
            over = f"{byte_size(size - budget)} over the budget of {byte_size(budget)}"
            yield _error(Code.FILE_TOO_LARGE, f"the model takes {byte_size(size)}, {over}")
    if gates.forbid_ops:
        yield from _forbidden(report, summary.operators, gates.forbid_ops)


def _unmeasured(report: Report) -> Iterator[Finding]:
    """No baseline excuses this: the gate would never judge anything again."""
    if any(finding.code == Code.MISSING_EXTERNAL_DATA for finding in report.findings):
        message = "weights are missing, so the model's size can't be held against --max-size"
        yield _error(Code.FILE_TOO_LARGE, message)


def _forbidden(
    report: Report, counts: Mapping[str, int], names: Sequence[str]
) -> Iterator[Finding]:
    from graphopt.ops import OPERATORS
    from graphopt.runtimes.target import Target

    nodes: dict[str, dict[str, None]] = {}
    for variable in report.variables:
        if variable.operator and variable.node:
            nodes.setdefault(variable.operator, {})[variable.node] = None
    # The summary counts neither Constant nor the calls of functions.
    counts = {key: len(found) for key, found in nodes.items()} | dict(counts)
    target = Target(forbidden=tuple(names))
    for key, count in sorted(counts.items()):
        if target.forbids(key):
            message = f"{key} is forbidden, but the model has {counted(count, 'such node')}"
            details = (f"at {listed(list(nodes[key]), 5)}",) if key in nodes else ()
            yield _error(Code.FORBIDDEN_OPERATOR, message)._replace(details=details)
    yield from _misspelled(names, {*OPERATORS, *counts})


def _misspelled(names: Sequence[str], keys: Collection[str]) -> Iterator[Finding]:
    """A misspelled name would be a gate that can't fail."""
    from graphopt.runtimes.target import Target, spelling

    for name in names:
        if "." in spelling(name) or any(map(Target(forbidden=(name,)).forbids, keys)):
            continue
        from difflib import get_close_matches

        known = {spelling(type_): type_ for type_ in (key.rpartition("::")[2] for key in keys)}
        for nearest in get_close_matches(spelling(name), sorted(known), n=1, cutoff=0.75):
            message = f"--forbid-op names '{name}'; did you mean '{known[nearest]}'?"
            hint = "write an operator that graphopt doesn't know as domain::Type"
            yield Finding(Code.UNKNOWN_OPERATOR, "warning", message, hint=hint)


def _dynamic_shapes(report: Report) -> Iterator[Finding]:
    dynamic = [variable for variable in report.variables if variable.shape_kind != "CONST"]
    if not dynamic:
        return
    names = (d for v in report.inputs for d in v.shape or () if isinstance(d, str))
    sizes = report.costs.sizes if report.costs else {}  # At these, the model runs.
    free = {name: sizes.get(name, 1) for name in names}
    pins = " ".join(f"--dim {shlex.quote(f'{name}={size}')}" for name, size in free.items())
    yield _error(
        Code.NOT_STATIC, f"{counted(len(dynamic), 'variable')} without a static shape"
    )._replace(
        variable=dynamic[0].name,
        details=tuple(f"{variable.name}  {variable.type}" for variable in dynamic[:3]),
        hint=f"pin the input dims, for example: {pins}"
        if free
        else next((group.hint for group in report.blocked), "see what blocks the unknown shapes"),
    )


def _unknown_shapes(groups: list[BlockedGroup]) -> Finding:
    message = f"shapes are unknown for {counted(len(groups), 'reason')}, and --fail-on forbids any"
    details = tuple(group.reason for group in groups[:5])
    return _error(Code.UNKNOWN_SHAPE, message)._replace(
        variable=groups[0].variable, details=details
    )


def _error(code: Code, message: str) -> Finding:
    return Finding(code, "error", message)
