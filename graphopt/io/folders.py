"""The folder of an export: its models, and the files that a loader needs beside them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from graphopt.findings import FileError
from graphopt.io.external import belongs_in
from graphopt.io.files import entry_of
from graphopt.io.neighbours import locations_in

# Weights for other frameworks, which often lie beside an export, and data that lost its model.
_OTHER_WEIGHTS = re.compile(
    r"(?i)(\.(safetensors|pt|pth|ckpt|h5|msgpack|ot|gguf|tflite|ort)|pytorch_model.*\.bin)"
    r"(\.index\.json)?$|\.onnx(\.\d+)?[._]data(_\d+)?$"
)


def models_in(folder: Path, out: Path | None) -> list[Path]:
    """At any depth, but for those in `out`, which an earlier run wrote."""
    found = [path for path in _files_in(folder, out) if path.suffix.lower() == ".onnx"]
    if not found:
        raise FileError(f"there is no .onnx file in the folder {folder}")
    return found


def side_files(folder: Path, out: Path, models: Sequence[Path]) -> list[Path]:
    """All that is neither a model nor weights: tokenizers, configurations and the like."""
    taken = {entry_of(m.parent / name) for m in models for name in (m.name, *locations_in(m))}
    found = [
        path
        for path in _files_in(folder, out)
        if entry_of(path) not in taken and path.is_file() and not _OTHER_WEIGHTS.search(path.name)
    ]
    for path in found:
        if not belongs_in(folder.resolve(), path.resolve()):
            raise FileError(
                f"{path} is a link to {path.resolve()}, outside the folder; "
                "if you trust that file, copy it into the folder"
            )
    return found


def _files_in(folder: Path, out: Path | None) -> list[Path]:
    skipped = out and out.resolve()
    found = []
    for place, subfolders, names in os.walk(folder):
        # Hidden folders hold environments and caches, with other people's models.
        visible = (name for name in subfolders if not name.startswith("."))
        subfolders[:] = [name for name in visible if Path(place, name).resolve() != skipped]
        found += [Path(place, name) for name in names if not name.startswith(".")]
    return sorted(found)
