"""The report as JSON."""

from __future__ import annotations

import json
import math
from typing import Any

from graphopt.report.model import Report


def render_json(report: Report) -> str:
    return json.dumps(to_json(report), indent=1, allow_nan=False) + "\n"


def to_json(data: Any) -> Any:
    """A report, or any part of one, as dicts and lists."""
    if isinstance(data, str | int | None):
        return data
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    if isinstance(data, Report):
        names = (name for name in data.__dataclass_fields__ if not name.startswith("_"))
        return {name: to_json(getattr(data, name)) for name in (*names, "variables")}
    if isinstance(data, dict):
        return {key: to_json(value) for key, value in data.items()}
    if hasattr(data, "_fields"):
        return {name: to_json(value) for name, value in zip(data._fields, data, strict=True)}
    return [to_json(item) for item in data]
