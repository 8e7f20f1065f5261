"""Numbers and names as people read them, in every format."""

from __future__ import annotations

import re

from graphopt.findings import Finding
from graphopt.phrases import listed
from graphopt.report.model import Agreement, Comparison, Constraint, Missing, Report, Size

_UNPRINTABLE = re.compile(r"[^ -~]")


def printable(text: str) -> str:
    """Control characters spelled out, so that a name can't move the cursor or reorder a line."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0].isprintable() else ascii(m[0])[1:-1], text)


def byte_size(count: int | None) -> str:
    return "-" if count is None else _scaled(count, (" B", " kB", " MB", " GB", " TB"))


def amount(count: Size | None) -> str:
    if isinstance(count, int):
        return _scaled(count, ("", " k", " M", " G", " T"))
    return count or "-"


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1000:.3g} ms"


def bar(part: float, whole: float) -> str:
    """Of up to 20 characters."""
    return "#" * round(20 * min(part / whole, 1)) if whole else ""


def shape_text(shape: list[Size] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"


def sizes_text(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def missing_text(missing: list[Missing], most: int = 4) -> str:
    return listed([f"the {each.needs} of {each.name}" for each in missing], most)


def agreement_text(agreement: Agreement | None) -> str:
    if isinstance(agreement, list):
        return "{" + " | ".join(",".join(map(str, group)) for group in agreement) + "}"
    return agreement or ""


def condition_text(constraint: Constraint) -> str:
    return constraint.condition + " (unless an input is empty)" * constraint.unless_empty


def subject(report: Report) -> str:
    """The models that a report is about."""
    return listed([report.model, *report.other_models] if report.model else [], 2)


def headline(finding: Finding) -> str:
    """A finding's message, after the operator and the node that it is about."""
    place = " ".join(part for part in (finding.operator, finding.node) if part)
    return f"{place}: {finding.message}" if place else finding.message


def _scaled(count: int, units: tuple[str, ...]) -> str:
    if abs(count) < 1000:
        return f"{count}{units[0]}"
    power = min((len(str(abs(count))) - 1) // 3, len(units) - 1)
    return f"{count / 1000**power:.1f}{units[power]}"


def closeness(output: Comparison) -> str:
    figures = (
        ("relative error {:.2g}", output.relative_error),
        ("cosine {:.5f}", output.cosine),
        ("top-1 {:.1%}", output.top1_agreement),
    )
    finite = ((form, figure) for form, figure in figures if figure not in (None, float("inf")))
    return ", ".join(form.format(figure) for form, figure in finite)
