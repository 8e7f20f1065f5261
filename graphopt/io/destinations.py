"""Where models are written. Paths are checked before the long work, and made only after it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from graphopt.findings import FileError, UsageError
from graphopt.io import check_output


def checked_file(path: str | os.PathLike[str]) -> Path:
    # Path would drop the slash, and a file would take the name of the folder that was meant.
    if os.fspath(path).endswith(("/", os.sep)):
        raise FileError(f"can't write {path}: it names a folder; name a file in it")
    check_output(path)
    return Path(path)


def paths_in_folder(folder: Path, sources: Sequence[Path]) -> list[Path]:
    """Where several models go: as they lie below their common folder."""
    absolute = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100
    if len(set(absolute)) < len(absolute):
        raise UsageError("the same model is named twice")
    common = os.path.commonpath([path.parent for path in absolute])
    targets = [folder / path.relative_to(common) for path in absolute]
    for target in targets:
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
