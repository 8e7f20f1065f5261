"""The report as JUnit XML: a suite for each model, and a case for each finding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from graphopt.findings import Exit
from graphopt.report.model import Report
from graphopt.report.outline import outline
from graphopt.report.terminal import render_text
from graphopt.report.wording import headline, printable, subject

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name=f"graphopt {report.command}")
    reports = (
        [*([report] if report.findings else []), *report.reports] if report.reports else [report]
    )
    models = _distinct(printable(subject(each) or each.command) for each in reports)
    root.extend(map(_suite, reports, models))
    for element in (root, *root):
        for total, tag in _TOTALS.items():
            element.set(total, str(sum(1 for _ in element.iter(tag))))
    del root.attrib["skipped"]  # The schema of Jenkins's xUnit plugin has it only on a suite.
    ElementTree.indent(root)
    body = ElementTree.tostring(root, "us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Numbers the repeats, since GitLab shows only the first case of a name."""
    seen: Counter[str] = Counter()
    for given in names:
        name = given
        while name in seen:
            seen[given] += 1
            name = f"{given} ({seen[given]})"
        seen[name] = 1
        yield name


def _suite(report: Report, model: str) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite", name=model)
    whole = ElementTree.SubElement(suite, "testcase", classname=model, name=report.command)
    ElementTree.SubElement(whole, "system-out").text = render_text(outline(report))
    could_not_run = report.exit_code not in (Exit.OK, Exit.MODEL, Exit.VERIFICATION)
    titles = (f"{f.code} {f.node or f.variable or f.operator or ''}" for f in report.findings)
    names = _distinct(printable(title.strip()) for title in titles)
    for finding, name in zip(report.findings, names, strict=True):
        case = ElementTree.SubElement(suite, "testcase", classname=model, name=name)
        message = printable(headline(finding))
        if finding.known:
            outcome = ElementTree.SubElement(case, "skipped", message="known from the baseline")
        elif finding.severity == "error":
            tag = "error" if could_not_run else "failure"
            outcome = ElementTree.SubElement(case, tag, type=str(finding.code), message=message)
        else:
            outcome = ElementTree.SubElement(case, "system-out")
        lines = (f"{finding.severity}: {message}", *finding.details, finding.hint or "")
        outcome.text = "\n".join(printable(line) for line in lines if line)
    return suite
