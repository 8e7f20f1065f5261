"""From a path to a `ModelProto`."""

from __future__ import annotations

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from graphopt.findings import FileError
from graphopt.io.files import SourceFile
from graphopt.io.storage import Storage


def load(path: Path, *, scan: bool = True) -> tuple[onnx.ModelProto, Storage]:
    try:
        proto = onnx.load(path, load_external_data=False)
    except (OSError, DecodeError) as error:
        raise FileError(f"can't read {path}: {error}") from error
    if not proto.HasField("graph"):
        raise FileError(f"{path} has no graph")
    return proto, Storage(path, SourceFile(path))
