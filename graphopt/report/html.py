"""The report as one self-contained page: page.html, with page.css and page.js inside it."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from graphopt.phrases import counted
from graphopt.report import outline, wording
from graphopt.report.blocks import Block
from graphopt.report.model import Report, Variable
from graphopt.report.sections import speed
from graphopt.report.sections.comparison import differences, verification
from graphopt.report.sections.optimization import (
    declined,
    precision,
    trades,
)
from graphopt.report.sections.replicas import placements, replicas
from graphopt.report.sections.shapes import sweep
from graphopt.report.wording import printable

_CHART_WIDTH, _CHART_HEIGHT = 800, 160
_DRAWN_CHARACTERS = 70
_DRAWN_ENDS = 3  # Of a long path, this many variables at each end.


class Hop(NamedTuple):
    """A box of a drawn path, and the edge that leaves it."""

    operator: str
    node: str
    variable: str
    type: str
    kind: str


class OperatorBar(NamedTuple):
    name: str
    before: int | None
    after: int


class Section:
    """One model's part of the page."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.verdict = outline.verdict(report)
        self._by_name = {variable.name: variable for variable in reversed(report.variables)}

    def blocks(self) -> list[Block]:
        """The parts that need nothing but text and tables."""
        report = self.report
        if report.passes is not None:
            return outline.outline(report, everything=True)
        return [
            *([report.explanation] if report.explanation else []),
            *speed.benchmark(report, everything=True),
            *trades(report),
            *precision(report, everything=True),
            *declined(report, everything=True),
            *placements(report, everything=True),
            *verification(report, everything=True),
            *sweep(report),
            *differences(report, everything=True),
            *replicas(report),
        ]

    def constraints(self) -> list[tuple[str, str, str]]:
        return [(wording.condition_text(c), c.node, c.operator) for c in self.report.constraints]

    def path(self, names: Sequence[str]) -> list[Hop]:
        variables = [self._by_name[name] for name in names if name in self._by_name]
        if (left_out := len(variables) - 2 * _DRAWN_ENDS) <= 1:
            return [*map(_hop, variables)]
        gap = Hop("", f"{left_out:,} more nodes", "", "", "gap")
        return [*map(_hop, variables[:_DRAWN_ENDS]), gap, *map(_hop, variables[-_DRAWN_ENDS:])]

    def operators(self) -> list[OperatorBar]:
        report = self.report
        after = report.summary.operators if report.summary else {}
        before = report.optimization.before.operators if report.optimization else None
        bars = [
            OperatorBar(name, None if before is None else before.get(name, 0), after.get(name, 0))
            for name in {**after, **(before or {})}
        ]
        return sorted(bars, key=lambda bar: (-max(bar.before or 0, bar.after), bar.name))

    def memory_outline(self) -> str:
        """The points of a step curve. Where nodes share a pixel, the largest shows."""
        live = self.report.costs.activation_bytes if self.report.costs else []
        if not (peak := max(live, default=0)):
            return ""
        steps = min(len(live), _CHART_WIDTH)
        points = [f"0,{_CHART_HEIGHT}"]
        for step in range(steps):
            top = max(live[step * len(live) // steps : (step + 1) * len(live) // steps])
            y = _CHART_HEIGHT * (1 - top / peak)
            points += (f"{x * _CHART_WIDTH / steps:.1f},{y:.1f}" for x in (step, step + 1))
        return " ".join([*points, f"{_CHART_WIDTH},{_CHART_HEIGHT}"])

    def rows(self) -> list[list[str]]:
        """The variables, for the script that draws their table."""
        return [
            [
                printable(cell)
                for cell in (
                    v.name,
                    v.type,
                    v.shape_kind,
                    v.value_kind,
                    v.operator or "",
                    wording.missing_text(v.missing),
                    wording.agreement_text(v.replica),
                )
            ]
            for v in self.report.variables
        ]


def render_html(report: Report) -> str:
    template, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        amount=wording.amount,
        bytes=wording.byte_size,
        counted=counted,
        headline=wording.headline,
        missing=wording.missing_text,
        charts=speed.cost_charts,
        multiply_adds=speed.multiply_adds_text,
        peak=speed.peak_text,
        sizes=wording.sizes_text,
        kind=lambda block: type(block).__name__,
    )
    return environment.from_string(template).render(
        report=report,
        subject=wording.subject(report),
        verdict=outline.verdict(report),
        sections=[Section(each) for each in report.reports or [report]],
        style=Markup(style),
        script=Markup(script),
        # The page's policy lets only this script run, whatever a name may have smuggled in.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        chart=(_CHART_WIDTH, _CHART_HEIGHT),
    )


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _hop(variable: Variable) -> Hop:
    source = "constant" if variable.value_kind == "CONST" else "input"
    texts = (variable.operator or source, variable.node or "", variable.name, variable.type)
    operator, node, name, type_ = (_clipped(printable(text)) for text in texts)
    return Hop(operator, node, name, type_, variable.shape_kind)


def _clipped(text: str) -> str:
    half = _DRAWN_CHARACTERS // 2
    return (
        text
        if len(text) <= _DRAWN_CHARACTERS
        else f"{text[: half - 1]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"
    )
