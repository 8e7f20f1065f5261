"""Checking a target file that a user wrote. An error names its line and its key."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from onnx import defs

from graphopt.findings import UsageError
from graphopt.ops import OPERATORS
from graphopt.options.text_files import read_text, read_toml
from graphopt.runtimes.forms import Form
from graphopt.runtimes.interfaces import FLAWS
from graphopt.runtimes.target import DTYPES, NAMES, Target
from graphopt.runtimes.worker import BACKENDS

_Check: TypeAlias = Callable[[Any], object]


class _MistakeError(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.keys: list[str] = []


def checked_table(path: Path) -> dict[str, Any]:
    table = read_toml(path)
    if not table:
        raise UsageError(f"{path}: a target file needs at least one key, such as opset = 13")
    try:
        _table(_TOP)(table)
    except _MistakeError as error:
        place = f"{path}, line {_line_of(error.keys, read_text(path))}"
        raise UsageError(f"{place}, key {'.'.join(error.keys)!a}: {error}") from None
    return table


def _line_of(keys: list[str], text: str) -> int:
    """tomllib keeps no positions, so this looks for each key after the one that holds it."""
    text, start = re.sub(r"#.*", "", re.sub(r"\r\n?", "\n", text)), 0
    for key in keys:
        word = re.compile(rf"(?<![\w:-])[\"']?{re.escape(key)}[\"']?[ \t]*(=|\.|\][ \t\]]*$)", re.M)
        start = found.start() if (found := word.search(text, start)) else start
    return text.count("\n", 0, start) + 1


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, _MistakeError) as error:
        mistake = error if isinstance(error, _MistakeError) else _MistakeError(str(error))
        mistake.keys.insert(0, key)
        raise mistake from None


def _typed(kind: type, example: str) -> _Check:
    def check(value: Any) -> None:
        if type(value) is not kind:
            raise UsageError(f"must be {example}, not {ascii(value)[:60]}")

    return check


_text = _typed(str, "text in quotes")
_flag = _typed(bool, "true or false")
_mapping = _typed(dict, "a table")


def _number(least: int) -> _Check:
    def check(value: Any) -> None:
        _typed(int, "a whole number")(value)
        if value < least:
            raise UsageError(f"must be at least {least}, not {value}")

    return check


def _choice(kind: str, known: Collection[str]) -> _Check:
    def check(value: Any) -> None:
        _text(value)
        if value not in known:
            raise UsageError.unknown(kind, value, known)

    return check


def _each(item: _Check, *, least: int = 0) -> _Check:
    def check(values: Any) -> None:
        _typed(list, "a list in square brackets")(values)
        if len(values) < least:
            raise UsageError("can't be empty")
        for value in values:
            item(value)

    return check


def _table(checks: Mapping[str, _Check]) -> _Check:
    def check(table: Any) -> None:
        _mapping(table)
        for key, value in table.items():
            with _under(key):
                _choice("key", checks)(key)
                checks[key](value)

    return check


def _operator(key: Any) -> None:
    """Those of other domains can't be known."""
    _text(key)
    if "::" not in key and key not in OPERATORS and not defs.has(key):
        raise UsageError.unknown("operator", key, OPERATORS)


def _pattern(pattern: Any) -> None:
    _text(pattern)
    if not any(map(Target(forbidden=(pattern,)).forbids, OPERATORS)):
        _operator(pattern)


def _form(key: str | None) -> _Check:
    def check(text: Any) -> None:
        _text(text)
        names = Form.parse(text).names
        schemas = [s for s in defs.get_all_schemas_with_history() if s.name == key] if names else []
        known = {n for s in schemas for n in (*s.attributes, *(formal.name for formal in s.inputs))}
        for name in names:
            if known and name not in known:
                raise UsageError.unknown(f"input or attribute of {key}", name, sorted(known))

    return check


_types = _each(_choice("type", DTYPES), least=1)


def _limits(key: str | None) -> dict[str, _Check]:
    return {
        "types": _types,
        "ranks": _each(_number(0), least=1),
        "forbid-form": _each(_form(key)),
    }


def _operators(table: Any) -> None:
    _mapping(table)
    for key, entry in table.items():
        with _under(key):
            if key in _TOP:
                raise UsageError("it belongs above the line [operators]")
            _operator(key)
            checks = {"since": _number(1), "missing": _flag, "expanded": _types, **_limits(key)}
            _each(_table(checks))(entry if isinstance(entry, list) else [entry])


def _domains(table: Any) -> None:
    _mapping(table)
    for domain, version in table.items():
        with _under(domain):
            if isinstance(version, dict):
                raise UsageError('put the domain in quotes, as in "com.microsoft" = 1')
            if domain in _TOP:
                raise UsageError("it belongs above the line [domains]")
            _number(1)(version)


_TOP: dict[str, _Check] = {
    "description": _text,
    "extends": _choice("target", NAMES),
    "runtime": _choice("runtime", BACKENDS),
    "opset": _number(7),
    "ir-version": _number(3),
    "forbid-op": _each(_pattern),
    "allow-op": _each(_operator, least=1),
    "functions": _flag,
    "input-types": _types,
    "forbid-interface": _each(_choice("interface", FLAWS)),
    "external-data": _flag,
    "defaults": _flag,
    "reused-settings": _flag,
    **_limits(None),
    "domains": _domains,
    "operators": _operators,
}
