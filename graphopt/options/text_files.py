"""Reading the text files that people write: configuration, operator declarations, baselines."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path
from typing import Any

from graphopt.findings import FileError, UsageError


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, or UTF-16 as a PowerShell redirect writes it. A byte-order mark is no part of it."""
    try:
        content = Path(path).read_bytes()
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileError(f"{path} isn't UTF-8 text, at line {line}; save it as UTF-8") from None


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """An error quotes its line, in ASCII, so that a pasted no-break space or curly quote shows."""
    import tomllib

    lines = re.split(r"\r\n?|\n", read_text(path))
    try:
        return tomllib.loads("\n".join(lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        quoted = f", in {lines[int(place[1]) - 1].strip()[:100]!a}" if place else ""
        raise UsageError(f"{path}: not valid TOML: {error}{quoted}") from None
