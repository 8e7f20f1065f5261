"""What a person reads of a report, and in which order, before any format is chosen.

What must be acted on comes first, and long lists are cut, so that a model of any size fits
about one screen.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from graphopt.findings import Exit, Finding
from graphopt.phrases import counted, listed
from graphopt.report import speed, wording
from graphopt.report.blocks import Block, Entry, Heading, Line, Table
from graphopt.report.model import Report, Variable
from graphopt.report.placements import placements
from graphopt.report.wording import amount, byte_size

T = TypeVar("T")

_SHOWN_FINDINGS = {"error": 20, "warning": 5, "note": 3}
_SHOWN_ALIKE = 3
_SHOWN_GROUPS = 4
_SHOWN_ROWS = 6
_SHOWN_DIFFERENCES = 12


def outline(report: Report, *, everything: bool = False, verbose: bool = False) -> list[Block]:
    """`everything` cuts no list and adds all variables; `verbose` adds what each pass did."""
    if report.reports is not None:
        return [*_several(report, report.reports, everything), verdict(report)]
    if report.passes is not None:
        return list(_registry(report, everything or verbose))
    if report.explanation is not None:
        errors = counted(sum(f.severity == "error" for f in report.findings), "error")
        failed = Line(f"failed: the model has {errors}; see graphopt infer", "error")
        return [report.explanation, *([failed] if report.exit_code else [])]
    blocks = [*problems(report, everything), *_interface(report, everything)]
    blocks += _facts(report, everything)
    blocks += speed.static_costs(report, everything) if report.command == "infer" else ()
    blocks += speed.benchmark(report, everything)
    blocks += (*_optimization(report, everything or verbose), *trades(report, everything))
    blocks += precision(report, everything)
    blocks += declined(report, everything) if everything or verbose else ()
    blocks += replicas(report) if everything or _is_about_replicas(report) else ()
    blocks += (*placements(report, everything), *verification(report, everything), *sweep(report))
    blocks += differences(report, everything)
    if everything and report.variables:
        blocks += (Heading("Variables"), _variables(report.variables))
    return [*blocks, verdict(report)]


def problems(report: Report, everything: bool) -> Iterator[Block]:
    for severity, most in _SHOWN_FINDINGS.items():
        findings = [finding for finding in report.findings if finding.severity == severity]
        alike = [[each] for each in findings] if everything else _alike(findings)
        shown, rest = _cut(alike, most, everything, f"more {severity}")
        yield from map(_finding, shown)
        yield from rest
    groups, rest = _cut(report.blocked, _SHOWN_GROUPS, everything, "more cause")
    given = {finding.hint for finding in report.findings}
    for group in groups:
        details = [f"missing: {wording.missing_text(group.missing)}"] if group.missing else []
        details.append(f"blocks {counted(group.blocks, 'variable')}")
        details += [] if group.hint in given else [f"hint: {group.hint}"]
        yield Entry("unknown shape:", "warning", group.reason, details)
    if rest:
        roots = Counter(group.operator or "inputs" for group in report.blocked[len(groups) :])
        at = listed([f"{count} at {root}" for root, count in roots.most_common()], 4)
        yield Line(f"{rest[0].text}: {at}", "faint")


def failures(report: Report, everything: bool) -> Iterator[Block]:
    """Only what is wrong with the models that failed, without notes and what a baseline has."""
    for each in (report, *(report.reports or ())):
        if each.exit_code != Exit.OK:
            findings = [f for f in each.findings if f.severity != "note" and not f.known]
            yield from [] if each is report else [Heading(each.model or "")]
            yield from problems(replace(each, findings=findings), everything)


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


def verification(report: Report, everything: bool) -> Iterator[Block]:
    if (result := report.verification) is None or not result.outputs:
        return
    yield Heading("Verification")
    same = sum(output.outcome == "same" for output in result.outputs)
    agreeing = f"{same} of {counted(len(result.outputs), 'output')}"
    if result.inner_compared:
        agreeing += (
            f" and {result.inner_tensors} of {counted(result.inner_compared, 'inner tensor')}"
        )
    yield Line(f"{result.outcome}: {agreeing} the same in {counted(len(result.runs), 'run')}")
    sizes = Counter(", ".join(f"{n}={size}" for n, size in run.items()) for run in result.runs)
    runs, rest = _cut(
        [pair for pair in sizes.items() if pair[0]], _SHOWN_ROWS, everything, "more size"
    )
    yield from [Table(None, [(counted(n, "run"), text) for text, n in runs], [0])] if runs else []
    yield from rest
    notable = [c for c in result.outputs if everything or result.approximate or c.outcome != "same"]
    shown, rest = _cut(notable, _SHOWN_ROWS, everything, "more output")
    rows = [(c.name, c.outcome, wording.closeness(c), c.note or "") for c in shown]
    yield from [Table(None, rows)] if rows else []
    yield from rest
    layers = [(each.node, f"{each.before:.2g}", f"{each.after:.2g}") for each in result.layers]
    yield from [Table(("error grows most at", "from", "to"), layers, (1, 2))] if layers else []


def sweep(report: Report) -> Iterator[Block]:
    if not report.sweep:
        return
    names = list(report.sweep[0].sizes)
    outputs = [variable.name for variable in report.outputs][:3]
    rows = [
        (
            *(str(size) for size in row.sizes.values()),
            speed.known(row.multiply_adds, amount) if row.valid else "-",
            speed.known(row.peak_activation_bytes, byte_size) if row.valid else "-",
            *(wording.shape_text(row.outputs[n]) if n in row.outputs else "-" for n in outputs),
            "yes" if row.valid else f"no: {row.problem}",
        )
        for row in report.sweep
    ]
    header = (*names, "multiply-adds", "peak memory", *outputs, "valid")
    yield from (Heading("Sweep"), Table(header, rows, range(len(names) + 2)))
    if assumed := next((row.assumed_sizes for row in report.sweep if row.valid), None):
        yield Line(f"costs assume {wording.sizes_text(assumed)}", "faint")


def differences(report: Report, everything: bool) -> Iterator[Block]:
    if report.differences is None:
        return
    if not report.differences:
        yield Line("The models agree in interface, opsets, operator counts, size and shapes.")
    for aspect in dict.fromkeys(difference.aspect for difference in report.differences):
        found = [difference for difference in report.differences if difference.aspect == aspect]
        shown, rest = _cut(found, _SHOWN_DIFFERENCES, everything, "more difference")
        rows = [(d.name, *map(_side, (d.before, d.after))) for d in shown]
        yield Heading(aspect.capitalize() + ("" if aspect == "size" else "s"))
        yield Table(("", "first", "second"), rows, (1, 2) if aspect in ("size", "operator") else ())
        yield from rest


def _side(value: int | str | None) -> str:
    return f"{value:,}" if isinstance(value, int) else value or "-"


def _alike(findings: list[Finding]) -> list[list[Finding]]:
    """Findings that differ only in their place or in numbers, if they are many, go together."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        message = finding.message.replace(finding.variable or "\0", "")
        kind = finding.code, finding.operator, finding.known, re.sub(r"\d+", "", message)
        groups.setdefault(kind, []).append(finding)
    parts = ([g] if len(g) > _SHOWN_ALIKE else [[f] for f in g] for g in groups.values())
    place = {id(finding): index for index, finding in enumerate(findings)}
    return sorted((part for each in parts for part in each), key=lambda part: place[id(part[0])])


def _finding(alike: list[Finding]) -> Entry:
    finding, *others = alike
    details = [*finding.details, *([f"hint: {finding.hint}"] if finding.hint else [])]
    if others:
        places = [place for other in others if (place := other.node or other.variable)]
        at = f", at {listed(places, 3)}" if places else ""
        details.append(f"{len(others):,} more like it{at}; --all shows each")
    label = f"{'known ' if finding.known else ''}{finding.severity}[{finding.code}]"
    tone = "faint" if finding.known else finding.severity
    return Entry(label, tone, wording.headline(finding), details)


def _interface(report: Report, everything: bool) -> Iterator[Block]:
    for title, variables in (("Inputs", report.inputs), ("Outputs", report.outputs)):
        if variables:
            rows = _interface_rows(variables, report, merge=not everything)
            shown, rest = _cut(rows, _SHOWN_ROWS, everything, "more row")
            yield from (Heading(title), Table(None, shown))
            yield from rest


def _interface_rows(
    variables: list[Variable], report: Report, merge: bool
) -> list[tuple[str, ...]]:
    """In a long list, names that differ only in a number share a row, as a KV cache's do."""
    show_replicas = report.replicas is not None and (
        report.replicas.distributed or report.command == "replicas"
    )
    groups: dict[tuple[str, str, str], list[str]] = {}
    for variable in variables:
        merged = merge and len(variables) > _SHOWN_ROWS
        pattern = re.sub(r"\d+", "*", variable.name) if merged else variable.name
        agreement = wording.agreement_text(variable.replica) if show_replicas else ""
        groups.setdefault((pattern, variable.type, agreement), []).append(variable.name)
    return [
        (names[0] if len(set(names)) == 1 else f"{pattern} ({len(names)})", type_, agreement)
        for (pattern, type_, agreement), names in groups.items()
    ]


def _facts(report: Report, everything: bool) -> Iterator[Block]:
    if report.constraints:
        shown, rest = _cut(report.constraints, _SHOWN_ROWS, everything, "more constraint")
        rows = [(wording.condition_text(c), f"for {c.operator} {c.node}") for c in shown]
        yield from (Heading("Constraints"), Table(None, rows))
        yield from rest
    if (summary := report.summary) is None or not report.shape_kinds:
        return
    kinds = Counter(report.shape_kinds)
    counts = {
        "static": kinds["CONST"],
        "from input dims": kinds["RT_STATIC"],
        "unknown": kinds["NO_DESC"] + kinds["MISSING_INP"],
        "failed": kinds["FAILED"],
    }
    rows = [("shapes", ", ".join(f"{count:,} {what}" for what, count in counts.items() if count))]
    if report.optimization is None:
        opsets = ", ".join(f"{name} {version}" for name, version in summary.opsets.items())
        size = "" if summary.file_bytes is None else f", {byte_size(summary.file_bytes)}"
        rows.insert(0, ("graph", f"{counted(summary.nodes, 'node')}{size}, {opsets}"))
    if (costs := report.costs) is not None:
        rows.append(("parameters", f"{amount(costs.parameters)} ({byte_size(costs.weight_bytes)})"))
        at = f" at {wording.sizes_text(costs.sizes)}" if costs.sizes else ""
        rows.append(("multiply-adds", _brief(speed.multiply_adds_text(costs) + at, everything)))
        if everything and isinstance(costs.multiply_adds, str):
            rows.append(("", costs.multiply_adds))
        rows.append(("peak memory", _brief(speed.peak_text(costs) + at, everything)))
        caveats = costs.uncounted if everything else costs.uncounted[-3:]
        rows += [("" if number else "not counted", text) for number, text in enumerate(caveats)]
    yield from (Heading("Model"), Table(None, rows))


def _optimization(report: Report, details: bool) -> Iterator[Block]:
    if report.optimization is None or (after := report.summary) is None:
        return
    before = report.optimization.before
    change = Counter(after.operators)
    change.subtract(before.operators)
    changed = sorted((op for op in change if change[op]), key=lambda op: (-abs(change[op]), op))
    shown = changed if details else changed[:_SHOWN_ROWS]
    rows: list[tuple[str, ...]] = [("nodes", f"{before.nodes:,}", f"{after.nodes:,}")]
    rows += [(f"  {op}", *(f"{s.operators.get(op, 0):,}" for s in (before, after))) for op in shown]
    rows.append(("file size", byte_size(before.file_bytes), byte_size(after.file_bytes)))
    if before.opsets != after.opsets:
        rows.append(("opset", *(str(s.opsets.get("ai.onnx", "-")) for s in (before, after))))
    yield from (Heading("Optimization"), Table(("", "before", "after"), rows, (1, 2)))
    passes, analyses = report.optimization.passes, report.optimization.analysis_seconds
    if details or analyses:
        table = [
            (
                entry.name,
                f"{entry.changes:,}",
                f"{entry.nodes:+,}" if entry.nodes else "0",
                "" if entry.seconds is None else f"{entry.seconds * 1000:.1f} ms",
                listed([f"{rule} {n}" for rule, n in entry.rules.items()], 3),
            )
            for entry in passes
            if entry.changes or analyses
        ]
        table += [
            (f"{n} (analysis)", "", "", f"{s * 1000:.1f} ms", "") for n, s in analyses.items()
        ]
        header = ("", "changes", "nodes", "time" if analyses else "", "rules")
        yield from (Heading("Passes"), Table(header, table, (1, 2, 3)))


def trades(report: Report, everything: bool = True) -> Iterator[Block]:
    if report.trades:
        shown, rest = _cut(report.trades, _SHOWN_FINDINGS["error"], everything, "more change")
        yield from (Heading("Asked for"), Table(None, shown))
        yield from rest


def precision(report: Report, everything: bool) -> Iterator[Block]:
    if (result := report.precision) is None or not result.layers:
        return
    yield Heading("Precision")
    yield Line("layers: " + ", ".join(f"{n:,} {level}" for level, n in result.layers.items()))
    outputs = report.verification.outputs if report.verification else ()
    if errors := [c.relative_error for c in outputs if c.relative_error is not None]:
        yield Line(f"relative error: at most {max(errors):.2g}")
    elif not report.exit_code:
        yield Line("the error isn't measured: add --verify, or --max-error to limit it", "warning")
    shown, rest = _cut(list(result.kept), _SHOWN_ROWS, everything, "more layer")
    rows = [
        (k.node, k.precision, k.reason, "" if k.error is None else f"{k.error:.2g}") for k in shown
    ]
    yield from [Table(("kept", "at", "because", "error alone"), rows, (3,))] if rows else []
    yield from rest


def declined(report: Report, everything: bool) -> Iterator[Block]:
    groups = report.optimization.declined if report.optimization else ()
    shown, rest = _cut(list(groups), _SHOWN_DIFFERENCES, everything, "more reason")
    rows = [(g.rule, f"{g.operator} {listed(g.nodes, 1)}", g.reason, g.cure or "") for g in shown]
    yield from (Heading("Left alone"), Table(None, rows)) if rows else ()
    yield from rest


def _is_about_replicas(report: Report) -> bool:
    found = report.replicas
    asked = report.command == "replicas"
    return found is not None and (asked or found.distributed or bool(found.assumptions))


def replicas(report: Report) -> Iterator[Block]:
    if (found := report.replicas) is not None:
        yield Heading("Replicas")
        yield from map(Line, found.summary)
        if found.shards:
            yield Line(f"shards: {listed(found.shards, 8)}")
        if found.distributed or report.command == "replicas":
            yield from (Line(f"assumed: {text}", "faint") for text in found.assumptions)


def _variables(variables: list[Variable]) -> Table:
    rows = [
        (
            v.name,
            v.type,
            v.shape_kind,
            v.value_kind,
            wording.agreement_text(v.replica),
            wording.missing_text(v.missing),
        )
        for v in variables
    ]
    replica = "replica" if any(v.replica for v in variables) else ""
    return Table(("name", "type", "shape", "value", replica, "missing"), rows)


def _registry(report: Report, with_rules: bool) -> Iterator[Block]:
    for entry in report.passes or ():
        declared = {
            "needs": entry.needs + [f"operator.{name}" for name in entry.operator_attributes],
            "provides": entry.provides,
            "preserves": entry.preserves,
        }
        facts = [f"{what} {', '.join(names)}" for what, names in declared.items() if names]
        facts += [counted(len(entry.rules), "rule")] if entry.rules else []
        facts += [] if entry.changes_structure else ["leaves the structure alone"]
        facts += [] if entry.default else ["runs only with --enable or --passes"]
        rules = [f"{name}: {text}" for name, text in entry.rules.items()] if with_rules else []
        yield Entry(
            f"{entry.name}:", "note", entry.summary, ["; ".join(facts)] * bool(facts) + rules
        )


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


def _cut(items: list[T], most: int, everything: bool, noun: str) -> tuple[list[T], list[Line]]:
    if everything or len(items) <= most + 1:
        return items, []
    return items[:most], [Line(f"... and {counted(len(items) - most, noun)} (see --all)", "faint")]


def _brief(text: str, everything: bool) -> str:
    return text if everything or len(text) <= 100 else f"{text[:96]} ..."
