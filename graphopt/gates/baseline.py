"""Comparing a report with a stored one.

A re-export renumbers nodes and inner variables, so things are matched by their exact names
first, and then by their names without numbers. Only the interface must keep its names.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias, cast

from graphopt.findings import Code, FileError, Finding
from graphopt.options.text_files import read_text
from graphopt.phrases import listed
from graphopt.report.json_format import to_json
from graphopt.report.model import SCHEMA_VERSION, BlockedGroup, Constraint, Report
from graphopt.report.wording import condition_text, headline

Record: TypeAlias = dict[str, Any]

_COUNTER_IN_NAME = re.compile(r"(?<=[A-Za-z_./:])[_\d]*\d|(?<=')\d+(?=')")
_COUNTER = re.compile(r"_?\d+")
_COUNTED = (Code.TOO_MANY_NODES, Code.NOT_STATIC, Code.FORBIDDEN_OPERATOR, Code.STALE_SHAPE)
_AMOUNT = re.compile(r"(?:^|the model has )(\d[\d,]*) ")
_RENEW = "if that is intended, write the baseline anew with --report FILE.json"
_RANKS = {"note": 0, "warning": 1, "error": 2}
# These say how the stored run was judged, not what the model was like.
_VERDICTS = (Code.REGRESSION, Code.INTERFACE_CHANGED, Code.WARNINGS, Code.UNKNOWN_SHAPE)


class Baseline:
    """With `alone`, a report that it compares is all that there is of the run."""

    def __init__(self, stored: Record, *, alone: bool = True) -> None:
        self.stored = stored
        self.alone = alone

    def among_many(self) -> Baseline:
        return Baseline(self.stored, alone=False)

    def unmatched(self, reports: Sequence[Report]) -> list[Finding]:
        """The stored models that are gone. A run may leave out those that are still there."""
        entries: list[Record] = self.stored.get("reports") or []
        if not entries:
            return []
        pairs = [(self._for(report), report.model) for report in reports]
        found = [(old["model"], new) for old, new in pairs if "model" in old]
        if not found:
            names = listed([entry["model"] for entry in entries], 3)
            message = f"the baseline matches no model of this run: it is of {names}"
            return [Finding(Code.REGRESSION, "error", message, hint=_RENEW)]
        moves = {_moved(old, new or "") for old, new in found}
        missed = sorted({entry["model"] for entry in entries} - {old for old, _ in found})
        return [
            Finding(Code.REGRESSION, "error", f"the baseline's model {path} is gone", hint=_RENEW)
            for path in missed
            if not any(_exists(path, *move) for move in moves)
        ]

    def compare(self, report: Report) -> list[Finding]:
        """Mark the report's findings that the baseline has too, and list what got worse."""
        old = self._for(report)
        before = [finding for finding in old["findings"] if finding["code"] not in _VERDICTS]
        current = to_json(report.findings)
        twins = _matched(current, before, _same_finding, _renumbered_finding, _renamed_finding)
        known = [_is_known(*pair, before, old, report) for pair in zip(current, twins, strict=True)]
        report.findings = [f._replace(known=k) for f, k in zip(report.findings, known, strict=True)]
        worse = [
            f"new {finding.severity}: {headline(finding)}"
            for finding in report.findings
            if finding.severity != "note" and not finding.known
        ]
        worse += [f"new unknown shape: {group.reason}" for group in self.new_groups(report)]
        if old.get("summary"):
            worse += [
                f"new constraint on the inputs: {condition_text(constraint)}"
                for constraint in report.constraints
                if not any(_follows(constraint, stored) for stored in old.get("constraints", ()))
            ]
        findings = [
            Finding(Code.REGRESSION, "error", f"worse than the baseline: {w}") for w in worse
        ]
        if old.get("summary"):
            findings += _interface_changes(old, to_json(report.inputs), to_json(report.outputs))
        return findings + (self.unmatched([report]) if self.alone else [])

    def new_groups(self, report: Report) -> list[BlockedGroup]:
        before = self._for(report).get("blocked", [])
        twins = _matched(to_json(report.blocked), before, _same_group, _similar_group)
        return [group for group, twin in zip(report.blocked, twins, strict=True) if twin is None]

    def _for(self, report: Report) -> Record:
        """Of a baseline of several models, the one whose path ends most alike, if just one does."""
        if not self.stored.get("reports"):
            return self.stored
        for stored in self.stored["reports"]:
            if stored["model"] == report.model:
                return cast(Record, stored)

        def likeness(stored: Record) -> int:
            return _common_end(stored["model"], report.model or "")

        ranked: list[Record] = sorted(self.stored["reports"], key=likeness, reverse=True)
        best, second, *_ = *map(likeness, ranked[:2]), 0
        return ranked[0] if best > second else {"findings": []}


def _parts(path: str) -> tuple[str, ...]:
    return PureWindowsPath(path).parts  # Knows both kinds of separator.


def _common_end(first: str, second: str) -> int:
    return sum(takewhile(bool, map(eq, _parts(first)[::-1], _parts(second)[::-1])))


def _moved(old: str, new: str) -> tuple[tuple[str, ...], Path]:
    """The folder that the models were in, and the one that they are in now."""
    common = _common_end(old, new)
    return _parts(old)[:-common], Path(*Path(new).parts[:-common])


def _exists(stored: str, before: tuple[str, ...], now: Path) -> bool:
    parts = _parts(stored)
    inside = parts[: len(before)] == before and not PureWindowsPath(*parts[len(before) :]).anchor
    return (now.joinpath(*parts[len(before) :]) if inside else Path(stored)).exists()


def read_baseline(path: str | os.PathLike[str]) -> Baseline:
    cure = "write one with --report FILE.json"
    try:
        stored = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise FileError(f"the baseline {path} is not JSON ({error}); {cure}") from None
    version = stored.get("schema_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise FileError(f"the baseline {path} has schema version {version}; upgrade graphopt")
    if not isinstance(version, int) or not _is_report(stored):
        raise FileError(f"the baseline {path} is not a graphopt report; {cure}")
    if not stored.get("summary") and not stored.get("reports"):
        # Next to nothing could be worse than a run that never saw a model.
        raise FileError(f"the baseline {path} describes no model; {cure}, in a run that reads one")
    return Baseline(stored)


_FIELDS = {
    "findings": ("code", "severity", "message"),
    "blocked": ("variable", "reason"),
    "constraints": ("condition",),
    "inputs": ("name", "type"),
    "outputs": ("name", "type"),
}


def _is_report(stored: Any) -> bool:
    """Whether it has the fields that are read here."""
    try:
        return (
            all(
                isinstance(r[f], str)
                for key, fields in _FIELDS.items()
                for r in stored.get(key, ())
                for f in fields
            )
            and isinstance(stored.get("summary") or {}, dict)
            and all(finding["severity"] in _RANKS for finding in stored["findings"])
            and all(
                isinstance(each["model"], str) and _is_report(each)
                for each in stored.get("reports") or ()
            )
        )
    except (AttributeError, KeyError, TypeError):
        return False


def _matched(
    new: Sequence[Record], old: Sequence[Record], *keys: Callable[[Record], Hashable]
) -> list[Record | None]:
    """For each new record, an old one of its own, by the first key that finds one."""
    twins: list[Record | None] = [None] * len(new)
    for key in keys:
        taken = {id(twin) for twin in twins}
        free: dict[Hashable, list[Record]] = {}
        for record in old:
            if id(record) not in taken:
                free.setdefault(key(record), []).append(record)
        for index, record in enumerate(new):
            if twins[index] is None and (candidates := free.get(key(record))):
                twins[index] = candidates.pop()
    return twins


def _is_known(
    finding: Record, twin: Record | None, before: Sequence[Record], old: Record, report: Report
) -> bool:
    """A finding that states an amount is known while that amount doesn't grow."""
    code, message = finding["code"], finding["message"]
    same_kind = [stored["message"] for stored in before if stored["code"] == code]
    if code == Code.FILE_TOO_LARGE and report.summary is not None:
        size = (old.get("summary") or {}).get("file_bytes")
        return (
            bool(same_kind) and isinstance(size, int) and (report.summary.file_bytes or 0) <= size
        )
    if twin is not None:
        return _RANKS[finding["severity"]] <= _RANKS[twin["severity"]]
    if code == Code.FORBIDDEN_OPERATOR:
        same_kind = [text for text in same_kind if text.split()[:1] == message.split()[:1]]
    if code in _COUNTED:
        now = [f.message for f in report.findings if f.code == Code.STALE_SHAPE]
        amount = sum(map(_amount, now)) if code == Code.STALE_SHAPE else _amount(message)
        # Stale shapes that were listed one by one are matched one by one.
        return any(amount <= _amount(text) for text in same_kind if _AMOUNT.search(text))
    return False


def _amount(message: str) -> int:
    found = _AMOUNT.search(message)
    return int(found[1].replace(",", "")) if found else 1


def _same_finding(finding: Record) -> Hashable:
    return finding["code"], finding.get("node"), finding["message"]


def _renumbered_finding(finding: Record) -> Hashable:
    return finding["code"], finding.get("operator"), _COUNTER_IN_NAME.sub("", finding["message"])


def _renamed_finding(finding: Record) -> Hashable:
    message = finding["message"]
    for name in (finding.get("node"), finding.get("variable")):
        if name and not name.isdigit():
            message = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "", message)
    return _renumbered_finding({**finding, "message": message})


def _same_group(group: Record) -> Hashable:
    return group["variable"], group.get("operator")


def _similar_group(group: Record) -> Hashable:
    # What a model input lacks is tied to its name; anything else to the operator at its root.
    return group.get("operator") or _COUNTER.sub("", group["variable"])


def _follows(constraint: Constraint, stored: Record) -> bool:
    """Whether inputs that met the stored condition meet the new one: equal, or a looser bound."""
    if stored.get("unless_empty") and not constraint.unless_empty:
        return False
    new, old = constraint.condition, str(stored["condition"])
    first, second = (re.fullmatch(r"(.+) (<=|>=) (\d+)(.*)", text) for text in (new, old))
    if not first or not second or first.group(1, 2, 4) != second.group(1, 2, 4):
        return new == old
    return (int(first[3]) - int(second[3])) * (1 if first[2] == "<=" else -1) >= 0


def _interface_changes(
    old: Record, inputs: list[Record], outputs: list[Record]
) -> Iterator[Finding]:
    dims = {dim for v in (*inputs, *old.get("inputs", ())) for dim in v.get("shape") or ()}
    for kind, current in (("input", inputs), ("output", outputs)):
        before, after = (
            {v["name"]: v for v in side} for side in (old.get(f"{kind}s", ()), current)
        )
        for name in before | after:
            if name not in after or name not in before:
                message = f"the {kind} '{name}' is {'gone' if name in before else 'new'}"
            elif _signature(before[name], dims) != _signature(after[name], dims):
                message = (
                    f"the {kind} '{name}' was {before[name]['type']}, and is {after[name]['type']}"
                )
            else:
                continue
            yield Finding(Code.INTERFACE_CHANGED, "error", message, variable=name)
        if before.keys() == after.keys() and list(before) != list(after):
            message = f"the {kind}s changed their order, to {listed(list(after), 6)}"
            yield Finding(Code.INTERFACE_CHANGED, "error", message)


def _signature(variable: Record, input_dims: set[Any]) -> str:
    """A generated symbol is named after an inner variable, so its name is no part of this."""

    def keep(word: re.Match[str]) -> str:
        return word[0] if word[0] in input_dims or word[0] in ("min", "max") else "?"

    return re.sub(r"\[.*?\]", lambda dims: re.sub(r"[^\W\d]\w*", keep, dims[0]), variable["type"])
