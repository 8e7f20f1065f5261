"""Target files: the built-in ones, and those that users write."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from graphopt.findings import UsageError
from graphopt.ir import DType
from graphopt.runtimes.forms import Form
from graphopt.runtimes.target import DTYPES, NAMES, Limits, Target

FOLDER = Path(__file__).with_name("targets")


def load_target(given: str | os.PathLike[str] | None, forbidden: Sequence[str] = ()) -> Target:
    """A built-in target by its name, or the one that a file describes, less these operators."""
    target = Target() if given is None else _named(given)
    return replace(target, forbidden=(*target.forbidden, *forbidden))


def _named(given: str | os.PathLike[str]) -> Target:
    if isinstance(given, str) and given.lower() in NAMES:
        return built_in(given.lower())
    path = Path(given)
    if not path.suffix.lower().startswith(".t") and len(path.parts) < 2 and not path.is_file():
        raise UsageError.unknown("target", str(given), NAMES)
    from graphopt.runtimes.validation import checked_table

    table = checked_table(path)
    if "extends" in table:
        table = _extended(tomllib.loads(_text_of(table["extends"])), table)
    operators = {key: _entries(entry) for key, entry in table.get("operators", {}).items()}
    return _target(path.stem, table, operators)


def _extended(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """What is allowed or forbidden is added to the base's, and the rest replaces it."""
    table = base | own
    for key in base.keys() & own.keys():
        if key.startswith(("allow-", "forbid-")):
            table[key] = base[key] + own[key]
        elif isinstance(own[key], dict):
            table[key] = base[key] | own[key]
    return table


def _text_of(name: str) -> str:
    return (FOLDER / f"{name}.toml").read_text("utf-8")


@cache
def built_in(name: str) -> Target:
    head, _, lines = _text_of(name).partition("\n[operators]\n")
    return _target(name, tomllib.loads(head), _OperatorLines(lines))


class _OperatorLines(Mapping[str, Sequence[Limits]]):
    """Every run asks about a few operators, so only their lines are parsed."""

    def __init__(self, text: str) -> None:
        pairs = (line.partition(" = ") for line in text.splitlines())
        self._lines = {key.strip('"'): entry for key, _, entry in pairs if entry}
        self._parsed: dict[str, Sequence[Limits]] = {}

    def __getitem__(self, key: str) -> Sequence[Limits]:
        if key not in self._parsed:
            self._parsed[key] = _entries(tomllib.loads(f"it = {self._lines[key]}")["it"])
        return self._parsed[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)


def _target(name: str, table: dict[str, Any], operators: Mapping[str, Sequence[Limits]]) -> Target:
    return Target(
        name=name,
        description=table.get("description", ""),
        runtime=table.get("runtime"),
        opset=table.get("opset"),
        ir_version=table.get("ir-version"),
        forbidden=tuple(table.get("forbid-op", ())),
        allowed=frozenset(table["allow-op"]) if "allow-op" in table else None,
        functions=table.get("functions", True),
        external_data=table.get("external-data", True),
        defaults=table.get("defaults", True),
        reused_settings=table.get("reused-settings", True),
        input_types=_types(table, "input-types"),
        interfaces=table.get("forbid-interface", ()),
        domains=table.get("domains", {}),
        limits=_limits(table),
        operators=operators,
    )


def _entries(entry: dict[str, Any] | list[dict[str, Any]]) -> list[Limits]:
    tables = entry if isinstance(entry, list) else [entry]
    return sorted(map(_limits, tables), key=lambda limits: limits.since)


def _limits(table: dict[str, Any]) -> Limits:
    return Limits(
        since=table.get("since", 1),
        missing=table.get("missing", False),
        expanded=_types(table, "expanded") or (),
        types=_types(table, "types"),
        ranks=table.get("ranks"),
        forms=[Form.parse(text) for text in table.get("forbid-form", ())],
    )


def _types(table: dict[str, Any], key: str) -> frozenset[DType] | None:
    return frozenset(DTYPES[name] for name in table[key]) if key in table else None
