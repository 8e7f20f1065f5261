"""Options from graphopt.toml, or from [tool.graphopt] in pyproject.toml.

A key is a flag's name. At the top level it holds for every command that has the flag; in a
table named after a command, for that one.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from graphopt.findings import UsageError

_PATHS = ("ops", "plugin", "baseline", "report", "input-data", "output")
_SEPARATORS = {"dim": "=", "shape": ":", "value": "=", "sweep": "=", "state": "="}
_SEPARATORS |= dict.fromkeys(("rename", "dtype", "mean", "scale"), "=")
_NOT_SETTINGS = ("config", "no-config", "help")


def apply_config(context: typer.Context, named: Path | None) -> Path | None:
    """Make the file's settings the defaults of the command's options, so that flags win."""
    if context.params.get("no_config") or context.resilient_parsing:
        return named
    path = named or _nearest()
    if path is None:
        return named
    table = _read(path)
    own = _settings_of(context.command)
    _check_keys(table, path, context.obj())
    defaults = {}
    for key, value in _for_command(table, context.info_name or "").items():
        if key == "plugin" and named is None:
            print(f"warning: not loading the plugins in {path} without --config", file=sys.stderr)
        elif key in own:
            defaults[own[key].name] = _as_given(key, value, own[key], path)
    context.default_map = defaults
    if defaults:
        context.meta[__name__] = path
    return named


def config_of(context: typer.Context) -> Path | None:
    """The file that gave the command some of its options."""
    return context.meta.get(__name__)


def _for_command(table: Mapping[str, Any], command: str) -> dict[str, Any]:
    """A command's table wins over the top level, and tables of pins name by name."""
    settings = {key: value for key, value in table.items() if not _is_command_table(key, value)}
    own = table.get(command)
    for key, value in own.items() if isinstance(own, dict) else ():
        both = isinstance(value, dict) and isinstance(settings.get(key), dict)
        settings[key] = dict(_flat(settings[key])) | dict(_flat(value)) if both else value
    return settings


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads a name with dots in it, such as past.0.key, as tables within tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _nearest() -> Path | None:
    try:
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (path := folder / "graphopt.toml").is_file():
                return path
            path = folder / "pyproject.toml"
            if path.is_file() and _mentions_us(path) and _read(path):
                return path
    except OSError:
        pass  # A folder that is gone, or not ours to read, ends the search.
    return None


def _mentions_us(path: Path) -> bool:
    """If not, another tool's file is none of our business, broken or not."""
    return b"graphopt" in path.read_bytes().replace(b"\0", b"")


def _read(path: Path) -> dict[str, Any]:
    from graphopt.options.text_files import read_toml

    document = read_toml(path)
    tools = document.get("tool")
    if isinstance(tools, dict) and "graphopt" in tools:
        document = tools["graphopt"]
    elif path.name == "pyproject.toml":
        document = {}
    if not isinstance(document, dict):
        raise UsageError(f"{path}: tool.graphopt must be a table")
    return _dashed(document)


def _dashed(table: Mapping[str, Any]) -> dict[str, Any]:
    dashed = {key.replace("_", "-"): value for key, value in table.items()}
    return {k: _dashed(v) if _is_command_table(k, v) else v for k, v in dashed.items()}


def _is_command_table(key: str, value: Any) -> bool:
    # `verify`, `passes` and `replicas` are flags as well as commands.
    return isinstance(value, dict) and key not in _SEPARATORS


def _check_keys(table: Mapping[str, Any], path: Path, commands: Mapping[str, Any]) -> None:
    known = {name: _settings_of(command) for name, command in commands.items()}
    anywhere = {key for settings in known.values() for key in settings}
    try:
        for key, value in table.items():
            if not _is_command_table(key, value):
                _require_known("key", key, anywhere)
                continue
            _require_known("table", key, {*known, *_SEPARATORS})
            for inner in value:
                _require_known(f"{key} key", inner, set(known[key]))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _require_known(kind: str, key: str, known: set[str]) -> None:
    if key not in known:
        raise UsageError.unknown(kind, key, sorted(known))


def _settings_of(command: Any) -> dict[str, Any]:
    flags = ((flag, option) for option in command.params for flag in option.opts)
    named = {flag.removeprefix("--"): option for flag, option in flags if flag.startswith("--")}
    return {key: option for key, option in named.items() if key not in _NOT_SETTINGS}


def _as_given(key: str, value: Any, option: Any, path: Path) -> Any:
    """A setting in the form that its flag would take."""
    if isinstance(value, dict):
        if key not in _SEPARATORS:
            raise UsageError(f"{path}: '{key}' can't be a table")
        pairs = (
            (k, v if isinstance(v, str) else json.dumps(v, default=str)) for k, v in _flat(value)
        )
        value = [f"{name}{_SEPARATORS[key]}{text}" for name, text in pairs]
    items = value if isinstance(value, list) else [value]
    if option.is_flag != all(isinstance(item, bool) for item in items) and items:
        raise UsageError(f"{path}: '{key}' must {'' if option.is_flag else 'not '}be true or false")
    if isinstance(value, list) and not option.multiple:
        raise UsageError(f"{path}: '{key}' takes one value, not a list")
    if option.is_flag:
        return value
    texts = [_located(str(item), path.parent) if key in _PATHS else str(item) for item in items]
    if key == "target" and texts[0].lower().endswith(".toml"):
        return _located(texts[0], path.parent)
    if key == "value":
        texts = [_beside(text, path.parent) for text in texts]
    return texts if option.multiple else texts[0]


def _located(path: str, folder: Path) -> str:
    return os.path.join(folder, os.path.expanduser(path))  # noqa: PTH111, PTH118  Keeps a last "/".


def _beside(pin: str, folder: Path) -> str:
    name, _, source = pin.rpartition("=")
    return f"{name}={_located(source, folder)}" if source.lower().endswith(".npy") else pin
