"""Option values, in the forms that people type."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from graphopt.findings import FileError, UsageError

T = TypeVar("T")

_MAX_SIZE = 2**63 - 1
_KEPT = {"?": None, "None": None, "null": None, "-1": -1}
# After a size, and before the name of the next pin.
_BETWEEN_PINS = re.compile(r"(?<=[\w?\])])[, ]+(?=(?:[^\W\d]|/)[^, ]* *[:=\[])")
# In 1x3 or Nx3xHxW, but not in max_length.
_BETWEEN_SIZES = re.compile(
    r"\s*[,\N{MULTIPLICATION SIGN}]\s*|(?<=[\d?A-Z])\s*x\s*(?=[\d?A-Z-])|(?<=[\d?])\s*X\s*|\s+"
)


def names(values: Iterable[str] | None) -> list[str]:
    """From a repeated option whose values may be lists. A comma within brackets is a name's."""
    parts = (part for value in values or () for part in re.split(r",(?![^\[]*\])", value))
    return [part.strip() for part in parts if part.strip()]


def separated(values: Iterable[str] | None) -> list[str]:
    """One pin an item, from values such as `batch=1,sequence=8` and `ids:1x8 mask:1x8`."""
    pins: list[str] = []
    for text in values or ():
        parts = _BETWEEN_PINS.split(text)
        pins += parts if all(re.search(r".[:=\[]", part) for part in parts) else [text]
    return pins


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


def new_shape(text: str) -> tuple[str, list[int | str | None]]:
    """In `input:0:N,3,224,224` the name ends at the last colon. `?` or -1 leaves a dim alone."""
    text = re.sub(r"(?<![:= ]) *(?=\[[^\[:=]*\]$)", ":", text)  # As in a report: input[1, 3].
    name, sizes = _split(text, "write it as input:1,3,224,224")
    try:
        return name, [
            _KEPT[p] if p in _KEPT else p if p.isidentifier() else _size(p) for p in _parts(sizes)
        ]
    except ValueError as error:
        raise ValueError(f"{error}, and ? leaves a dim alone") from None


def shape(text: str) -> tuple[str, list[int | None]]:
    """For the commands that change no model."""
    name, sizes = new_shape(text)
    for size in sizes:
        if isinstance(size, str):
            raise ValueError(
                f"'{size}' is not a size; ? leaves a dim alone, and run-passes frees one"
            )
    return name, [size if isinstance(size, int) and size >= 0 else None for size in sizes]


def value(text: str) -> tuple[str, Any]:
    name, equals, source = text.partition("=")
    if not equals or not name:
        raise ValueError("write it as NAME=[1,2] or NAME=FILE.npy")
    if source.lower().endswith(".npy"):
        return name, _load_array(source)
    try:
        return name, json.loads({"True": "true", "False": "false"}.get(source, source))
    except (ValueError, RecursionError):
        pass
    try:
        return name, json.loads(f"[{source}]")
    except (ValueError, RecursionError):
        raise ValueError("the value is neither JSON nor a .npy file") from None


def state(text: str) -> tuple[str, str]:
    output, equals, input_ = text.partition("=")
    if not (output and equals and input_):
        raise ValueError("write it as OUTPUT=INPUT")
    return output, input_


def _split(text: str, cure: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+)[:=]([^:=]*)", text, re.DOTALL)
    if match is None:
        raise ValueError(cure)
    return match[1].strip(), match[2].strip()


def _parts(text: str) -> list[str]:
    inner = text.replace('"', "").strip("[]() ").removesuffix(",")
    return _BETWEEN_SIZES.split(inner) if inner else []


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
