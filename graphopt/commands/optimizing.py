"""`graphopt run-passes`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphopt.api import optimize
from graphopt.findings import Exit, UsageError
from graphopt.io import check_output
from graphopt.report.model import Report
from graphopt.result import paths_in_folder


def optimize_files(
    models: Sequence[Path], out: Path | None, external_data: bool | None, **options: Any
) -> Report:
    """`options` are those of `optimize`. Nothing is written unless the exit code is 0."""
    if len(models) == 1:
        out = out or models[0].parent / f"{models[0].stem}.opt.onnx"
        if models[0].exists():  # Otherwise that is the thing to complain of.
            check_output(out)
    elif out is None:
        raise UsageError("several files are the ranks of one model: name a folder for them with -o")
    else:
        for target in paths_in_folder(out, models):
            check_output(target)
    result = optimize(list(models), **options)
    if result.report.exit_code == Exit.OK:
        options["progress"](f"writing {out}")
        result.save(out, external_data=external_data)
    return result.report
