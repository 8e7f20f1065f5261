"""`graphopt infer`, on one model or on many."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from graphopt.api import infer
from graphopt.findings import FileError, GraphoptError
from graphopt.gates.checks import Gatekeeper
from graphopt.io import check_output
from graphopt.report.model import Report
from graphopt.result import paths_in_folder


def infer_files(
    paths: Sequence[Path],
    out: Path | None,
    jobs: int,
    progress: Callable[[str], object],
    **options: Any,
) -> Report:
    """`options` are those of `infer`. With several models, or a folder, `out` is a folder."""
    if len(paths) == 1 and not paths[0].is_dir():
        progress(f"inferring {paths[0]}")
        return _infer_file(paths[0], out, options)
    Gatekeeper(options["gates"])  # A mistake in the gates is one error, not one for each model.
    models = list(dict.fromkeys(model for path in paths for model in _models_in(path)))
    targets: Sequence[Path | None] = paths_in_folder(out, models) if out else [None] * len(models)
    reports = []
    for report in _in_parallel(partial(_infer_among_many, options), models, targets, jobs):
        reports.append(report)
        progress(f"{len(reports)} of {len(models)}: {report.model}")
    return Report(
        "infer",
        exit_code=max(report.exit_code for report in reports),
        written=[path for report in reports for path in report.written],
        reports=reports,
    )


def _infer_file(path: Path, out: Path | None, options: dict[str, Any]) -> Report:
    if out is not None:
        check_output(out)
    result = infer(path, **options)
    if out is not None:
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


def _in_parallel(
    work: Callable[[Path, Path | None], Report],
    models: Sequence[Path],
    targets: Sequence[Path | None],
    jobs: int,
) -> Iterator[Report]:
    jobs = min(jobs or os.cpu_count() or 1, len(models))
    if jobs == 1:
        yield from map(work, models, targets)
        return
    from concurrent.futures import ProcessPoolExecutor
    from concurrent.futures.process import BrokenProcessPool

    from graphopt.extensions import load_plugins, loaded_plugins

    with ProcessPoolExecutor(jobs, initializer=load_plugins, initargs=(loaded_plugins(),)) as pool:
        futures = [pool.submit(work, *pair) for pair in zip(models, targets, strict=True)]
        try:
            for model, future in zip(models, futures, strict=True):
                try:
                    yield future.result()
                except BrokenProcessPool:
                    error = FileError(
                        "a worker was killed, perhaps for lack of memory; try --jobs 1"
                    )
                    yield Report.of_error("infer", str(model), error)
        finally:
            pool.shutdown(cancel_futures=True)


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
