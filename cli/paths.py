"""Mistakes in a command line's paths, caught before any work is done."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from graphopt.findings import UsageError
from graphopt.report.formats import format_of

_MODELS = ("models", "model", "first", "second", "rank")
# The other parameters that name a file, and what that file is.
_ROLES = {
    "out": "model",
    "baseline": "baseline",
    "ops": "operator file",
    "config": "configuration",
    "input_data": "input data",
}


def models_in(parameters: Mapping[str, Any]) -> list[str]:
    return [path for name in _MODELS for path in _given(parameters, name)]


def check_paths(parameters: Mapping[str, Any]) -> None:
    models = models_in(parameters)
    for model in models[1:]:
        if re.fullmatch(r".+[=:][\[(]?[-?\d][-?\d,x ]*[\])]?", model) and not Path(model).exists():
            raise UsageError(f"'{model}' is no file; if it is a pin, give it a flag of its own")
    if parameters.get("out") == "-":
        raise UsageError("a model can't go to standard output, which has the report; name a file")
    roles = dict.fromkeys(map(os.path.realpath, models), "model")
    for name, role in _ROLES.items():
        roles.update(dict.fromkeys(map(os.path.realpath, _given(parameters, name)), role))
    for report in _given(parameters, "report"):
        from graphopt.io import check_output

        if taken := roles.get(os.path.realpath(report)):
            raise UsageError(f"the report would overwrite the {taken} {report}; name another file")
        format_of(Path(report))
        check_output(report)


def _given(parameters: Mapping[str, Any], name: str) -> Iterator[str]:
    given = parameters.get(name) or ()
    return map(str, given if isinstance(given, tuple | list) else [given])
