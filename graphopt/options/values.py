"""Option values that the Python interface takes in more than one form."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

from graphopt.findings import UsageError

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def several(given: str | os.PathLike[str] | Iterable[Any]) -> tuple[Any, ...]:
    """A lone name or path counts as a list of one, and not as a list of its characters."""
    return (given,) if isinstance(given, str | os.PathLike) else tuple(given)


def byte_count(size: int | str) -> int:
    """10MB is 10,000,000 bytes, and 10MiB is 10 * 2**20."""
    if not isinstance(size, str):
        return size
    from decimal import Decimal

    text = size.strip().lower().replace("_", "")
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+)\s*([kmgt]?)(i?)b?", text)
    if match is None or (match[3] and not match[2]):
        raise UsageError(f"can't read the size '{size}': write it as 10MB, 1.5GiB or 4096")
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]])
