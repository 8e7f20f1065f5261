"""`graphopt infer`, on one model or on many."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from graphopt.api.functions import infer
from graphopt.findings import FileError, GraphoptError
from graphopt.gates.checks import Gatekeeper
from graphopt.io.destinations import checked_file, make_folder_for, paths_in_folder
from graphopt.report.model import Report


def infer_files(
    paths: Sequence[Path],
    out: str | None,
    jobs: int,
    progress: Callable[[str], object],
    **options: Any,
) -> Report:
    """`options` are those of `infer`. With several models, or a folder, `out` is a folder."""
    if len(paths) == 1 and not paths[0].is_dir():
        progress(f"inferring {paths[0]}")
        return _infer_file(paths[0], checked_file(out) if out else None, options)
    Gatekeeper(options["gates"])  # A mistake in the gates is one error, not one for each model.
    models = list(dict.fromkeys(model for path in paths for model in _models_in(path)))
    targets: Sequence[Path | None] = (
        paths_in_folder(Path(out), models) if out else [None] * len(models)
    )
    work = partial(_infer_among_many, options)
    outcomes: Iterable[Report] = map(work, models, targets)
    if (jobs := min(jobs or os.cpu_count() or 1, len(models))) > 1:
        from graphopt.commands.workers import in_parallel

        outcomes = in_parallel(work, models, targets, jobs)
    reports = []
    for report in outcomes:
        reports.append(report)
        progress(f"{len(reports)} of {len(models)}: {report.model}")
    return Report(
        "infer",
        exit_code=max(report.exit_code for report in reports),
        written=[path for report in reports for path in report.written],
        reports=reports,
    )


def _infer_file(path: Path, out: Path | None, options: dict[str, Any]) -> Report:
    result = infer(path, **options)
    if out is not None:
        make_folder_for(out)
        result.save(out)
    return result.report


def _infer_among_many(options: dict[str, Any], path: Path, out: Path | None) -> Report:
    import gc

    try:
        report = _infer_file(path, out, options).detached()
    except Exception as error:
        report = Report.of_error("infer", str(path), GraphoptError.covering(error))
    gc.collect()  # Closes the model's files, also where automatic collection is off.
    return report


def _models_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = []
    for folder, subfolders, names in os.walk(path):
        # Hidden folders hold environments and caches, with other people's models.
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        found += [Path(folder, n) for n in names if n.lower().endswith(".onnx") and n[0] != "."]
    if not found:
        raise FileError(f"there is no .onnx file in the folder {path}")
    return sorted(found)
