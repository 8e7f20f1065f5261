"""A model together with what reading it left behind for writing it."""

from __future__ import annotations

from graphopt.findings import FileError
from graphopt.io.mentions import Quantization
from graphopt.io.storage import Storage
from graphopt.ir import Model


class StoredModel(Model):
    __slots__ = ("quantization", "storage")
    storage: Storage
    quantization: Quantization


def storage_of(model: Model) -> Storage:
    return model.storage if isinstance(model, StoredModel) else Storage(model.path)


def require_weights(model: Model) -> None:
    """Raise `FileError` if any external data is missing."""
    if problems := list(storage_of(model).external.problems.values()):
        more = f" ({len(problems) - 1:,} more files are affected)" if len(problems) > 1 else ""
        raise FileError(problems[0] + more)


def stored_size(model: Model) -> int:
    """The bytes that the model took when it was read, with its external data."""
    storage = storage_of(model)
    size = model.source.ByteSize() if storage.file is None else storage.file.size
    return size + sum(stamp.size for stamp in {f.stamp for f in storage.external.files.values()})
