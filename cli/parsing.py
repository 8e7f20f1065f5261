"""Option values, in the forms that people type."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, TypeVar

from graphopt.findings import FileError, UsageError

T = TypeVar("T")

_MAX_SIZE = 2**63 - 1
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def names(values: Iterable[str] | None) -> list[str]:
    """From a repeated option whose values may be comma-separated lists."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def assignments(
    flag: str, values: Iterable[str] | None, parse: Callable[[str], tuple[str, T]]
) -> dict[str, T]:
    found: dict[str, T] = {}
    for text in values or ():
        try:
            name, value = parse(text)
        except ValueError as error:
            raise UsageError(f"can't read {flag} {text}: {error}") from None
        if repr(found.setdefault(name, value)) != repr(value):
            raise UsageError(f"{flag} is given twice for '{name}', with different values")
    return found


def dim(text: str) -> tuple[str, int]:
    name, size = _split(text, "write it as batch=1")
    return name, _size(size)


def sweep(text: str) -> tuple[str, list[int]]:
    name, sizes = _split(text, "write it as batch=1,8")
    if not (parts := _parts(sizes)):
        raise ValueError("it has no sizes")
    return name, [_size(part) for part in parts]


def shape(text: str) -> tuple[str, list[int | None]]:
    """In `input:0:1,3,224,224` the name ends at the last colon. `?` or -1 leaves a dim alone."""
    name, sizes = _split(text, "write it as input:1,3,224,224")
    return name, [None if part in ("?", "-1", "None") else _size(part) for part in _parts(sizes)]


def value(text: str) -> tuple[str, Any]:
    name, equals, source = text.partition("=")
    if not equals or not name:
        raise ValueError("write it as NAME=[1,2] or NAME=FILE.npy")
    if source.lower().endswith(".npy"):
        return name, _load_array(source)
    try:
        return name, json.loads({"True": "true", "False": "false"}.get(source, source))
    except json.JSONDecodeError:
        pass
    try:
        return name, json.loads(f"[{source}]")
    except json.JSONDecodeError:
        raise ValueError("the value is neither JSON nor a .npy file") from None


def state(text: str) -> tuple[str, str]:
    output, equals, input_ = text.partition("=")
    if not (output and equals and input_):
        raise ValueError("write it as OUTPUT=INPUT")
    return output, input_


def byte_count(text: str) -> int:
    """10MB is 10,000,000 bytes, and 10MiB is 10 * 2**20."""
    match = re.fullmatch(
        r"(\d+(?:\.\d*)?|\.\d+) ?([kmgt]?)(i?)b?", text.strip().lower().replace("_", "")
    )
    if match is None or (match[3] and not match[2]):
        raise UsageError(f"can't read the size '{text}': write it as 10MB, 1.5GiB or 4096")
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]])


def _split(text: str, cure: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+)[:=]([^:=]*)", text, re.DOTALL)
    if match is None:
        raise ValueError(cure)
    return match[1].strip(), match[2].strip()


def _parts(text: str) -> list[str]:
    inner = text.strip("[]() ").removesuffix(",")
    return re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", inner) if inner else []


def _size(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text) or int(text) > _MAX_SIZE:
        raise ValueError(f"'{text}' is not a size; sizes are whole numbers from 0 up")
    return int(text)


def _load_array(path: str) -> Any:
    import numpy as np

    try:
        return np.load(path, allow_pickle=False)
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, EOFError):
        raise FileError(f"can't read {path}: it is not a plain array from numpy.save") from None
