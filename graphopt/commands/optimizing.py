"""`graphopt run-passes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import graphopt.passes  # noqa: F401
from graphopt.api.extensions import extended
from graphopt.api.functions import optimize
from graphopt.findings import Exit, UsageError
from graphopt.io import Form
from graphopt.io.destinations import checked_file, paths_in_folder
from graphopt.pipeline import CheckEach, Instrument, PrintAfter
from graphopt.report.model import Report


def debugging_instruments(
    check_each: bool, print_after: Sequence[str], log: Callable[[str], object]
) -> list[Instrument]:
    instruments: list[Instrument] = [CheckEach()] if check_each else []
    if print_after:
        with extended():  # A name may be that of an installed plugin's pass.
            instruments.append(PrintAfter(print_after, lambda text: [*map(log, text.split("\n"))]))
    return instruments


def optimize_files(
    models: Sequence[Path], out: str | None, external_data: bool | None, jobs: int, **options: Any
) -> Report:
    """`options` are those of `optimize`. Nothing is written unless the exit code is 0."""
    if len(models) == 1 and models[0].is_dir():
        from graphopt.commands.exports import optimize_folder

        return optimize_folder(models[0], out, external_data, jobs, **options)
    if len(models) == 1:
        out = out or str(models[0].parent / f"{models[0].stem}.opt.onnx")
        if models[0].exists():  # Otherwise that is the thing to complain of.
            checked_file(out)
    elif not out:
        raise UsageError(
            "name the output with -o: a file for one model, or a folder for the ranks of a "
            "sharded one, which is what several files are taken for"
        )
    else:
        paths_in_folder(Path(out), models)
    result, form = optimize(list(models), **options), Form(external_data)
    result.measure(out, form)
    if result.report.exit_code == Exit.OK:
        options["progress"](f"writing {out}")
        result.write(out, form)
    return result.report
