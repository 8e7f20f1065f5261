"""Two models side by side: their verification, and their differences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphopt.phrases import counted
from graphopt.report import wording
from graphopt.report.blocks import FEW_ROWS, MANY_ROWS, Block, Heading, Line, Table, cut
from graphopt.report.model import Report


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
    runs, rest = cut([pair for pair in sizes.items() if pair[0]], FEW_ROWS, everything, "more size")
    yield from [Table(None, [(counted(n, "run"), text) for text, n in runs], [0])] if runs else []
    yield from rest
    notable = [c for c in result.outputs if everything or result.approximate or c.outcome != "same"]
    shown, rest = cut(notable, FEW_ROWS, everything, "more output")
    rows = [(c.name, c.outcome, wording.closeness(c), c.note or "") for c in shown]
    yield from [Table(None, rows)] if rows else []
    yield from rest
    layers = [(each.node, f"{each.before:.2g}", f"{each.after:.2g}") for each in result.layers]
    yield from [Table(("error grows most at", "from", "to"), layers, (1, 2))] if layers else []


def differences(report: Report, everything: bool) -> Iterator[Block]:
    if report.differences is None:
        return
    if not report.differences:
        yield Line("The models agree in interface, opsets, operator counts, size and shapes.")
    for aspect in dict.fromkeys(difference.aspect for difference in report.differences):
        found = [difference for difference in report.differences if difference.aspect == aspect]
        shown, rest = cut(found, MANY_ROWS, everything, "more difference")
        rows = [(d.name, *map(_side, (d.before, d.after))) for d in shown]
        yield Heading(aspect.capitalize() + ("" if aspect == "size" else "s"))
        yield Table(("", "first", "second"), rows, (1, 2) if aspect in ("size", "operator") else ())
        yield from rest


def _side(value: int | str | None) -> str:
    return f"{value:,}" if isinstance(value, int) else value or "-"
