"""What a model takes and gives, and what is known of its variables."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from graphopt.phrases import counted
from graphopt.report import wording
from graphopt.report.blocks import FEW_ROWS, Block, Heading, Line, Table, cut
from graphopt.report.model import Report, Variable
from graphopt.report.sections import speed
from graphopt.report.wording import amount, byte_size

_READABLE = 160  # Characters. A longer constraint is mostly about empty tensors.


def interface(report: Report, everything: bool) -> Iterator[Block]:
    for title, variables in (("Inputs", report.inputs), ("Outputs", report.outputs)):
        if variables:
            rows = _interface_rows(variables, report, merge=not everything)
            shown, rest = cut(rows, FEW_ROWS, everything, "more row")
            yield from (Heading(title), Table(None, shown))
            yield from rest


def facts(report: Report, everything: bool) -> Iterator[Block]:
    rows = [(wording.condition_text(c), f"for {c.operator} {c.node}") for c in report.constraints]
    if rows:
        rows.sort(key=lambda row: len(row[0]) > _READABLE)
        readable = sum(len(text) <= _READABLE for text, _ in rows)
        rows, rest = cut(rows, min(FEW_ROWS, readable or 1), everything, "more constraint")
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


def variable_table(variables: list[Variable]) -> Table:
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


def _interface_rows(
    variables: list[Variable], report: Report, merge: bool
) -> list[tuple[str, ...]]:
    """In a long list, names that differ only in a number share a row, as a KV cache's do."""
    show_replicas = report.replicas is not None and (
        report.replicas.distributed or report.command == "replicas"
    )
    groups: dict[tuple[str, str, str], list[str]] = {}
    for variable in variables:
        merged = merge and len(variables) > FEW_ROWS
        pattern = re.sub(r"\d+", "*", variable.name) if merged else variable.name
        agreement = wording.agreement_text(variable.replica) if show_replicas else ""
        groups.setdefault((pattern, variable.type, agreement), []).append(variable.name)
    return [
        (names[0] if len(set(names)) == 1 else f"{pattern} ({len(names)})", type_, agreement)
        for (pattern, type_, agreement), names in groups.items()
    ]


def _brief(text: str, everything: bool) -> str:
    return text if everything or len(text) <= 100 else f"{text[:96]} ..."
