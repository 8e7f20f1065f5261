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
# The other parameters that name a file or a folder that the run reads, and what that is.
_ROLES = {
    "baseline": "baseline",
    "ops": "operator file",
    "config": "configuration",
    "input_data": "input data",
    "plugin": "plugin",
    "target": "target file",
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
    roles = dict(_files_read(parameters))
    outputs = list(_given(parameters, "out"))
    for out in outputs:
        _require_spared("model", out, roles)
    roles.update(dict.fromkeys(map(os.path.realpath, (*models, *outputs)), "model"))
    for report in map(Path, _given(parameters, "report")):
        from graphopt.io import check_output, is_model

        _require_spared("report", report, roles)
        if is_model(report):
            raise UsageError(f"the report would overwrite the model {report}; name another file")
        format_of(report)
        check_output(report)


def _files_read(parameters: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, role in _ROLES.items():
        for path in map(Path, _given(parameters, name)):
            files = [*path.glob("*.npz"), *path.glob("**/*put_*.pb")] if path.is_dir() else [path]
            yield from ((os.path.realpath(file), role) for file in files if file.exists())


def _require_spared(what: str, path: str | Path, roles: Mapping[str, str]) -> None:
    if taken := roles.get(os.path.realpath(path)):
        raise UsageError(f"the {what} would overwrite the {taken} {path}; name another file")


def _given(parameters: Mapping[str, Any], name: str) -> Iterator[str]:
    given = parameters.get(name) or ()
    return map(str, given if isinstance(given, tuple | list) else [given])
