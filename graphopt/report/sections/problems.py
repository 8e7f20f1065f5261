"""Findings and unknown shapes: what a reader must act on."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from graphopt.findings import Exit, Finding
from graphopt.phrases import counted, listed
from graphopt.report import wording
from graphopt.report.blocks import Block, Entry, Heading, Line, cut
from graphopt.report.model import Report

_SHOWN_FINDINGS = {"error": 20, "warning": 5, "note": 3}
_SHOWN_ALIKE = 3
_SHOWN_GROUPS = 4


def problems(report: Report, everything: bool) -> Iterator[Block]:
    for severity, most in _SHOWN_FINDINGS.items():
        findings = [finding for finding in report.findings if finding.severity == severity]
        alike = [[each] for each in findings] if everything else _alike(findings)
        shown, rest = cut(alike, most, everything, f"more {severity}")
        yield from map(_finding, shown)
        yield from rest
    groups, rest = cut(report.blocked, _SHOWN_GROUPS, everything, "more cause")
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
