"""From a path to a `ModelProto`, whatever the form of the file, or to the reason why not."""

from __future__ import annotations

import stat
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from graphopt.findings import FileError
from graphopt.io import diagnosis, limits, scanner, text, wire
from graphopt.io.diagnosis import AGAIN
from graphopt.io.files import SourceFile
from graphopt.io.storage import Storage
from graphopt.io.tensors import Region


def load(path: Path, *, scan: bool = True) -> tuple[ModelProto, Storage]:
    """With `scan`, large tensors have stubs for their data, which the storage resolves."""
    file = _open(path)
    if not file.size:
        raise FileError(f"{path} is empty; {AGAIN}")
    head = file.read(0, min(file.size, diagnosis.HEAD_BYTES))
    if what := diagnosis.foreign_format(head):
        raise FileError(f"{path} is {what}")
    regions: dict[bytes, Region] = {}
    if not text.is_text(head):
        proto, regions = _parse(file, head, scanner.LARGE_BYTES if scan else file.size + 1)
    elif file.size <= wire.MAX_MESSAGE_BYTES:
        proto = text.parse(file.read(0, file.size), path)
    else:
        raise FileError(f"{path} is text, and past the limit of 2 GB for a model in text form")
    if not proto.HasField("graph"):
        raise FileError(f"{path} has no graph, so it is cut short or no ONNX model; {AGAIN}")
    if not regions:
        file.release()
    return proto, Storage(path, file, regions)


def _open(path: Path) -> SourceFile:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise FileError(diagnosis.why_not_a_file(path))
        return SourceFile(path)
    except OSError as error:
        raise FileError(diagnosis.why_unreadable(path, error)) from error
    except ValueError as error:
        raise FileError(f"{str(path)!r} isn't a valid path: {error}") from error


def _parse(file: SourceFile, head: bytes, large: int) -> tuple[ModelProto, dict[bytes, Region]]:
    begins_well = head[0] == ModelProto.IR_VERSION_FIELD_NUMBER << 3
    try:
        skeleton, regions = scanner.scan(file, large)
        return ModelProto.FromString(memoryview(skeleton)), regions  # type: ignore[arg-type]
    except (scanner.Malformed, DecodeError) as error:
        if "depth" in str(error).lower():
            raise limits.too_deep() from error
        if not begins_well:
            data = file.path.suffix in (".data", ".onnx_data", ".bin")
            cure = "if it holds weights, pass the model itself" if data else "check the path"
            fault = f"is not an ONNX model; {cure}"
        elif isinstance(error, scanner.CutShort):
            needed = f" of at least {error.needed:,}" if error.needed else ""
            fault = f"is cut short, at {file.size:,} bytes{needed}; {AGAIN}"
        else:
            fault = f"is damaged, or holds something other than a model; {AGAIN}"
        raise FileError(f"{file.path} {fault}") from error
