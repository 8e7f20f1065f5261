"""`graphopt infer`, on one model or on many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from graphopt.api.functions import infer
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
    from graphopt.commands.many_models import run_each
    from graphopt.io.folders import models_in

    gatekeeper, folder = Gatekeeper(options["gates"]), Path(out) if out else None
    options["gates"] = gatekeeper.for_each_of_many()
    found = (models_in(path, folder) if path.is_dir() else [path] for path in paths)
    models = list(dict.fromkeys(model for some in found for model in some))
    targets = paths_in_folder(folder, models) if folder else [None] * len(models)
    tasks = [
        (model, partial(_infer_file, model, target, options))
        for model, target in zip(models, targets, strict=True)
    ]
    return run_each("infer", tasks, gatekeeper, jobs, progress)


def _infer_file(path: Path, out: Path | None, options: dict[str, Any]) -> Report:
    result = infer(path, **options)
    if out is not None:
        make_folder_for(out)
        result.save(out)
    return result.report
