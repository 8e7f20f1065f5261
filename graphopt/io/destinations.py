"""Where models are written. Paths are checked before the long work, and made only after it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from graphopt.findings import FileError, UsageError
from graphopt.io import check_output, is_model
from graphopt.io.files import entry_of, link_chain

# Of baselines, configuration and operator files, input data and plugins.
_INPUT_SUFFIXES = (".json", ".toml", ".npz", ".npy", ".py")


def checked_file(path: str | os.PathLike[str]) -> Path:
    # Path would drop the slash, and a file would take the name of the folder that was meant.
    if os.fspath(path).endswith(("/", os.sep)):
        raise FileError(f"can't write {path}: it names a folder; name a file in it")
    target = Path(path)
    check_output(target)
    if target.suffix.lower() in _INPUT_SUFFIXES and _has_other_content(target):
        raise FileError(f"can't write {path}: that would replace a file that is no model")
    return target


def _has_other_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0 and not is_model(path)


def paths_in_folder(folder: Path, sources: Sequence[Path], root: Path | None = None) -> list[Path]:
    """Where several files go: as they lie below `root`, by default their common folder."""
    absolute = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100
    if len(set(absolute)) < len(absolute):
        raise UsageError("the same model is named twice")
    common = os.path.abspath(root or os.path.commonpath([p.parent for p in absolute]))  # noqa: PTH100
    targets = [folder / path.relative_to(common) for path in absolute]
    read = {entry for source in sources for entry in link_chain(source)}
    for source, target in zip(sources, targets, strict=True):
        if entry_of(target) in read and entry_of(target) not in link_chain(source):
            raise UsageError(f"the result of {source} would overwrite the input {target}")
        # The first part of the path that would have to be made, or else the file itself.
        first = next(each for each in (target, *target.parents) if os.path.lexists(each.parent))
        if not first.parent.is_dir():
            raise FileError(f"can't write {target}: {first.parent} is not a folder")
        check_output(first)
    return targets


def make_folder_for(target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"can't make the folder {error.filename}: {error.strerror}") from None
