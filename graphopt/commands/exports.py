"""`graphopt run-passes FOLDER`: every model of an export, and the files that go with them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from graphopt.api.functions import optimize
from graphopt.commands.many_models import run_each
from graphopt.findings import Exit, FileError, UsageError
from graphopt.gates.checks import Gatekeeper
from graphopt.io import Form
from graphopt.io.atomic import copy_file
from graphopt.io.destinations import make_folder_for, paths_in_folder
from graphopt.io.folders import models_in, side_files
from graphopt.io.loading import load
from graphopt.io.neighbours import locations_in
from graphopt.pipeline import PrintAfter
from graphopt.report.model import Report

_OF_ANY_NODE = ("inputs", "outputs", "keep_float")
_LISTS = ("nhwc", "slice", *_OF_ANY_NODE)


def optimize_folder(
    folder: Path, out: str | None, external_data: bool | None, jobs: int, **options: Any
) -> Report:
    """`options` are those of `optimize`."""
    if not out:
        raise UsageError(f"{folder} is a folder; name the folder for the results with -o")
    progress, gatekeeper = options.pop("progress"), Gatekeeper(options["gates"])
    options["gates"] = gatekeeper.for_each_of_many()
    models = models_in(folder, Path(out))
    in_place = Path(out).resolve() == folder.resolve()
    others = [] if in_place else side_files(folder, Path(out), models)
    targets = paths_in_folder(Path(out), [*models, *others], folder)
    tasks = [
        (model, partial(_optimize_one, model, target, external_data, own))
        for model, target, own in zip(models, targets, _shared_out(options, models), strict=False)
    ]
    if any(isinstance(instrument, PrintAfter) for instrument in options["instruments"]):
        jobs = 1  # The printed graphs would run into each other.
    report = run_each("run-passes", tasks, gatekeeper, jobs, progress)
    if report.written:
        for source, target in zip(others, targets[len(models) :], strict=True):
            make_folder_for(target)
            copy_file(source, target)
            report.written.append(str(target))
    return report


def _optimize_one(
    model: Path, target: Path, external_data: bool | None, options: dict[str, Any]
) -> Report:
    # Loaders that download an export, as optimum and Transformers.js do, go by this name.
    suffix = "_data" if f"{model.name}_data" in locations_in(model) else ".data"
    result, form = optimize(model, **options), Form(external_data, suffix)
    result.measure(target, form)
    if result.report.exit_code == Exit.OK:
        make_folder_for(target)
        result.write(target, form)
    return result.report


def _shared_out(options: dict[str, Any], models: Sequence[Path]) -> list[dict[str, Any]]:
    """Each model's options, without the entries that name only what the others have."""
    shares = [dict(options) for _ in models]
    by_name = [k for k, v in options.items() if v and (isinstance(v, Mapping) or k in _LISTS)]
    found = [_names_in(model) for model in models] if by_name else []
    for key in by_name:
        names = [ports | inner if key in _OF_ANY_NODE else ports for ports, inner in found]
        entries = options[key]
        patterns = {e: e.rpartition("[")[0].strip() if key == "slice" else e for e in entries}
        wanted = [{e for e in entries if _matches(patterns[e], own)} for own in names]
        unknown = set(entries).difference(*wanted)  # Each model reports these.
        for share, own in zip(shares, wanted, strict=True):
            kept = [entry for entry in entries if entry in own | unknown]
            share[key] = {e: entries[e] for e in kept} if isinstance(entries, Mapping) else kept
    return shares


def _matches(pattern: str, names: set[str]) -> bool:
    return pattern in names or any(fnmatchcase(name, pattern) for name in names)


def _names_in(model: Path) -> tuple[set[str], set[str]]:
    """Those of the inputs, outputs and dims; and those of the nodes, operators and tensors."""
    with suppress(FileError):  # The model's own report will say so.
        graph = load(model)[0].graph
        dims = (dim for value in graph.input for dim in value.type.tensor_type.shape.dim)
        ports = {v.name for v in (*graph.input, *graph.output)} | {dim.dim_param for dim in dims}
        inner = {name for n in graph.node for name in (n.name, n.op_type, *n.input, *n.output)}
        return _texts(ports), _texts(inner)
    return set(), set()


def _texts(names: Collection[str | bytes]) -> set[str]:
    return {name for name in names if isinstance(name, str)}
