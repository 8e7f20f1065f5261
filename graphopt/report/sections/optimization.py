"""The passes: what they did, what they left, and what the user traded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphopt.phrases import counted, listed
from graphopt.report.blocks import FEW_ROWS, MANY_ROWS, Block, Entry, Heading, Line, Table, cut
from graphopt.report.model import Report
from graphopt.report.wording import byte_size

_SHOWN_TRADES = 20


def optimization(report: Report, details: bool) -> Iterator[Block]:
    if report.optimization is None or (after := report.summary) is None:
        return
    before = report.optimization.before
    change = Counter(after.operators)
    change.subtract(before.operators)
    changed = sorted((op for op in change if change[op]), key=lambda op: (-abs(change[op]), op))
    shown = changed if details else changed[:FEW_ROWS]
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
        shown, rest = cut(report.trades, _SHOWN_TRADES, everything, "more change")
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
    shown, rest = cut(list(result.kept), FEW_ROWS, everything, "more layer")
    rows = [
        (k.node, k.precision, k.reason, "" if k.error is None else f"{k.error:.2g}") for k in shown
    ]
    yield from [Table(("kept", "at", "because", "error alone"), rows, (3,))] if rows else []
    yield from rest


def declined(report: Report, everything: bool) -> Iterator[Block]:
    groups = report.optimization.declined if report.optimization else ()
    shown, rest = cut(list(groups), MANY_ROWS, everything, "more reason")
    rows = [(g.rule, f"{g.operator} {listed(g.nodes, 1)}", g.reason, g.cure or "") for g in shown]
    yield from (Heading("Left alone"), Table(None, rows)) if rows else ()
    yield from rest


def registry(report: Report, with_rules: bool) -> Iterator[Block]:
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
