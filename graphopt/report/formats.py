"""Choosing a renderer, and writing report files."""

from __future__ import annotations

from pathlib import Path

from graphopt.findings import UsageError
from graphopt.report.model import Report
from graphopt.report.outline import outline

_BY_EXTENSION = {
    ".html": "html",
    ".htm": "html",
    ".json": "json",
    ".md": "markdown",
    ".xml": "junit",
    ".txt": "text",
}


def format_of(path: Path) -> str:
    if path.suffix.lower() not in _BY_EXTENSION:
        raise UsageError(f"can't tell the format of {path}: end it in .html, .json, .md or .xml")
    return _BY_EXTENSION[path.suffix.lower()]


def render(report: Report, format: str = "text", *, everything: bool = False) -> str:
    """The report as text, json, markdown, junit or html."""
    # Each renderer is imported when it is chosen, to keep start-up short.
    match format:
        case "text":
            from graphopt.report.terminal import render_text

            return render_text(outline(report, everything=everything))
        case "json":
            from graphopt.report.json_format import render_json

            return render_json(report)
        case "markdown":
            from graphopt.report.markdown import render_markdown

            return render_markdown(report, outline(report, everything=everything))
        case "junit":
            from graphopt.report.junit import render_junit

            return render_junit(report)
        case "html":
            from graphopt.report.html import render_html

            return render_html(report)
    raise UsageError.unknown("format", format, _BY_EXTENSION.values())
