"""What a person reads of a report, and in which order, before any format is chosen.

What must be acted on comes first, and long lists are cut, so that a model of any size fits
about one screen.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphopt.findings import Exit
from graphopt.phrases import counted, listed
from graphopt.report.blocks import Block, Heading, Line, Table
from graphopt.report.model import Report
from graphopt.report.sections import speed
from graphopt.report.sections.comparison import differences, verification
from graphopt.report.sections.optimization import (
    declined,
    optimization,
    precision,
    registry,
    trades,
)
from graphopt.report.sections.problems import problems
from graphopt.report.sections.replicas import is_about_replicas, placements, replicas
from graphopt.report.sections.shapes import facts, interface, sweep, variable_table


def outline(report: Report, *, everything: bool = False, verbose: bool = False) -> list[Block]:
    """`everything` cuts no list and adds all variables; `verbose` adds what each pass did."""
    if report.reports is not None:
        return [*_several(report, report.reports, everything), verdict(report)]
    if report.passes is not None:
        return list(registry(report, everything or verbose))
    if report.explanation is not None:
        errors = counted(sum(f.severity == "error" for f in report.findings), "error")
        failed = Line(f"failed: the model has {errors}; see graphopt infer", "error")
        return [report.explanation, *([failed] if report.exit_code else [])]
    blocks = [*problems(report, everything), *interface(report, everything)]
    blocks += facts(report, everything)
    blocks += speed.static_costs(report, everything) if report.command == "infer" else ()
    blocks += speed.benchmark(report, everything)
    blocks += (*optimization(report, everything or verbose), *trades(report, everything))
    blocks += precision(report, everything)
    blocks += declined(report, everything) if everything or verbose else ()
    blocks += replicas(report) if everything or is_about_replicas(report) else ()
    blocks += (*placements(report, everything), *verification(report, everything), *sweep(report))
    blocks += differences(report, everything)
    if everything and report.variables:
        blocks += (Heading("Variables"), variable_table(report.variables))
    return [*blocks, verdict(report)]


def verdict(report: Report) -> Line:
    """The last line, which says how the command went."""
    findings = [f for each in (report, *(report.reports or ())) for f in each.findings]
    severities = Counter(finding.severity for finding in findings if not finding.known)
    parts = [counted(severities[s], s) for s in ("error", "warning") if severities[s]]
    if known := sum(finding.known and finding.severity != "note" for finding in findings):
        parts.append(f"{known} known from the baseline")
    if report.differences is not None:
        parts.append(counted(len(report.differences), "difference"))
    kinds = [Counter(each.shape_kinds) for each in (report, *(report.reports or ()))]
    unknown = sum(counts["NO_DESC"] + counts["MISSING_INP"] for counts in kinds)
    if unknown and report.exit_code == Exit.OK:
        parts = [*(parts or ["no errors"]), counted(unknown, "unknown shape")]
    text = ", ".join(parts) or "no problems"
    if report.written:
        text += f"; wrote {listed(report.written, 4)}"
    elif report.command == "run-passes":
        text += "; no model was written"
    failed = report.exit_code != Exit.OK
    return Line(f"{'failed' if failed else 'ok'}: {text}", "error" if failed else "good")


def _several(report: Report, reports: list[Report], everything: bool) -> Iterator[Block]:
    yield from problems(report, everything)
    for each in reports:
        brief = [*problems(each, False), *trades(each, False), *sweep(each)]
        if blocks := outline(each, everything=True) if everything else brief:
            yield from (Heading(each.model or ""), *blocks)
    rows = [
        (
            each.model or "",
            _node_counts(each),
            f"{sum(group.blocks for group in each.blocked):,}" if each.summary else "-",
            verdict(each).text,
        )
        for each in reports
    ]
    yield Heading(counted(len(reports), "model"))
    yield Table(("", "nodes", "unknown shapes", "result"), rows, (1, 2))


def _node_counts(report: Report) -> str:
    summaries = report.optimization and report.optimization.before, report.summary
    return " -> ".join(f"{summary.nodes:,}" for summary in summaries if summary) or "-"
