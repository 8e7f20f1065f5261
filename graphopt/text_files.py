"""Reading the text files that people write: configuration, operator declarations, baselines."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from graphopt.findings import FileError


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
