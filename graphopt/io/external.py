"""Finding the files of external data, without letting a model name files that aren't its own."""

from __future__ import annotations

import os
import stat
from pathlib import Path, PureWindowsPath

from graphopt.findings import FileError
from graphopt.io.files import SourceFile, link_chain
from graphopt.io.tensors import Region

_HELD_FILES = 64  # Some exporters write a file a tensor, which is more than a process may open.
LFS_POINTER = b"version https://git-lfs"


class ExternalFiles:
    def __init__(self, model: Path | None) -> None:
        self.folders = [] if model is None else [entry.parent for entry in link_chain(model)]
        self.files: dict[str, SourceFile] = {}
        self.problems: dict[str, str] = {}  # By location: why its data can't be had.

    def region(self, location: str, offset: int, length: int) -> Region | str:
        """Where the data is, or else why it is missing."""
        if location not in self.files and location not in self.problems:
            self._open(location)
        file = self.files.get(location)
        if file is None:
            return self.problems[location]
        if offset + length <= file.size:
            return Region(file, offset, length)
        return self.problems.setdefault(
            location,
            f"the weights file {file.path} is cut short, at {file.size:,} bytes of at least "
            f"{offset + length:,}; download or export it again",
        )

    def _open(self, location: str) -> None:
        _check_location(location)
        if not self.folders:
            self.problems[location] = (
                f"the weights file '{location}' can't be found for a model in memory; "
                "pass the model's path, or load it with its external data"
            )
            return
        places = [folder / location for folder in self.folders]
        path = next((place for place in places if os.path.lexists(place)), places[0])
        target = Path(os.path.realpath(path))
        if not any(belongs_in(folder, target) for folder in self.folders):
            raise FileError(
                f"the weights file '{location}' is a link to {target}, outside the model's folder; "
                "if you trust that file, copy it into the folder"
            )
        try:
            if not stat.S_ISREG(target.stat().st_mode):
                raise FileError(f"the weights file '{location}' is not a regular file")
            file = SourceFile(path)
        except (FileNotFoundError, NotADirectoryError):
            self.problems[location] = (
                f"the weights file '{location}' is missing: looked for {path}; "
                "put it there, since it belongs with the model"
            )
            return
        except OSError as error:
            self.problems[location] = f"can't read the weights file {path}: {error.strerror}"
            return
        if file.size < 1024 and file.read(0, file.size).startswith(LFS_POINTER):
            self.problems[location] = (
                f"the weights file {path} is a Git LFS pointer; run `git lfs pull` to get the data"
            )
            return
        if len(self.files) >= _HELD_FILES:
            file.release()
        self.files[location] = file


def belongs_in(folder: Path, file: Path) -> bool:
    """Whether a link in the folder may lead to this file. Both paths are free of links."""
    return any(file.is_relative_to(home) for home in (folder, *_blob_stores(folder)))


def _check_location(location: str) -> None:
    if not location or "\0" in location:
        raise FileError("a tensor is marked as external, but names no file; export the model again")
    path = PureWindowsPath(location)  # Knows both kinds of separator, and drives.
    depth = 0
    for part in path.parts:
        depth += -1 if part == ".." else 1
        if depth < 0 or path.anchor:
            raise FileError(
                f"the weights file '{location}' lies outside the model's folder, where graphopt "
                "doesn't read; save the model with its data beside it, under a relative name"
            )


def _blob_stores(folder: Path) -> list[Path]:
    """Where the links of a snapshot in the Hugging Face cache lead, if the folder is in one."""
    for parent in folder.parents:
        repository = parent.parent
        if parent.name == "snapshots" and "--" in repository.name:
            return [repository / "blobs", repository.parent / "blobs"]
    return []
