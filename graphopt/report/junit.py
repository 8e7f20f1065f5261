"""The report as JUnit XML: a suite for each model, and a case for each finding."""

from __future__ import annotations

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
    root.extend(map(_suite, reports))
    for element in (root, *root):
        for total, tag in _TOTALS.items():
            element.set(total, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    body = ElementTree.tostring(root, "us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _suite(report: Report) -> ElementTree.Element:
    model = printable(subject(report) or report.command)
    suite = ElementTree.Element("testsuite", name=model)
    whole = ElementTree.SubElement(suite, "testcase", classname=model, name=report.command)
    ElementTree.SubElement(whole, "system-out").text = render_text(outline(report))
    could_not_run = report.exit_code not in (Exit.OK, Exit.MODEL, Exit.VERIFICATION)
    for finding in report.findings:
        name = printable(f"{finding.code} {finding.node or finding.variable or ''}".strip())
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
