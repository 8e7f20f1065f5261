"""From a `TensorProto` to a `Tensor`: where its data is, and whether there is the right amount."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper

from graphopt.findings import FileError
from graphopt.io.external import ExternalFiles
from graphopt.io.files import SourceFile
from graphopt.io.tensors import FileTensor, MissingTensor, PackedTensor, Region, SparseTensor
from graphopt.ir import ArrayTensor, DType, ProtoTensor, Tensor

DAMAGED = "the model is damaged, so download or export it again"
MAX_RANK = 64  # NumPy's own limit.
_MAX_ELEMENTS = 2**58
_STUB_BYTES = 32
_DTYPES = {int(dtype): dtype for dtype in DType if dtype is not DType.UNDEFINED}


class Storage:
    """The files behind one model. `regions` has the data that the scanner left in `file`."""

    def __init__(
        self,
        path: Path | None = None,
        file: SourceFile | None = None,
        regions: Mapping[bytes, Region] | None = None,
    ) -> None:
        self.file = file
        self.regions = regions or {}
        self.unclaimed = set(self.regions)
        self.external = ExternalFiles(path)

    @property
    def files(self) -> list[SourceFile]:
        return [*([self.file] if self.file else []), *self.external.files.values()]

    def tensor(self, proto: TensorProto) -> Tensor:
        dtype = _DTYPES.get(proto.data_type)
        if dtype is None:
            raise _damaged(proto, f"has the unknown element type {proto.data_type}")
        shape = _shape(proto.dims[:], proto)
        size = math.prod(shape)
        needed = (size * dtype.bits + 7) // 8
        if proto.data_location == TensorProto.EXTERNAL:
            return self._external(proto, dtype, shape, needed)
        region, field = None, "raw_data"
        if dtype is not DType.STRING and proto.HasField(field):
            raw = proto.raw_data
            found = len(raw)
            if found <= _STUB_BYTES and (region := self.regions.get(raw)) is not None:
                self.unclaimed.discard(raw)
                found, field = region.entries, proto.DESCRIPTOR.fields_by_number[region.field].name
        else:
            field = helper.tensor_dtype_to_field(dtype)
            found = len(getattr(proto, field))
        if field != "raw_data" and dtype.bits not in (2, 4):  # These have a byte to an entry.
            needed = 2 * size if dtype in (DType.COMPLEX64, DType.COMPLEX128) else size
        if found != needed:
            unit = "bytes" if field == "raw_data" else "entries"
            raise _wrong_length(proto, dtype, f"{needed:,} {unit}", found)
        if proto.HasField("segment"):
            raise _damaged(proto, "is only a segment of a tensor")
        if region is None:
            return ProtoTensor(proto)
        kind = PackedTensor if "int" in field else FileTensor
        return kind(dtype, shape, proto, region)

    def sparse(self, proto: SparseTensorProto) -> SparseTensor:
        shape = _shape(proto.dims[:], proto.values)
        values = self.tensor(proto.values)
        if values.size or proto.HasField("indices"):
            indices = self.tensor(proto.indices)
        else:
            indices = ArrayTensor(np.zeros(0, np.int64))
        layouts = [(values.size,), (values.size, len(shape))] if shape else [(values.size,)]
        whole = indices.dtype.is_integer and indices.dtype.bits >= 8
        if len(values.shape) != 1 or indices.shape not in layouts or not whole:
            raise _damaged(proto.values, f"is sparse, with values {values} but indices {indices}")
        if indices.available:
            found = indices.numpy()
            bounds = shape if found.ndim == 2 else (math.prod(shape),)
            if ((found < 0) | (found >= bounds)).any():
                raise _damaged(proto.values, f"is sparse, with an index outside {list(shape)}")
        return SparseTensor(proto, values, indices)

    def _external(
        self, proto: TensorProto, dtype: DType, shape: tuple[int, ...], needed: int
    ) -> Tensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        try:
            offset, stated = int(entries.get("offset") or 0), int(entries.get("length") or 0)
        except ValueError:
            offset = stated = -1
        if offset < 0 or dtype is DType.STRING or not isinstance(location, str):
            raise _damaged(proto, "has an invalid reference to external data")
        if stated not in (0, needed):
            raise _wrong_length(proto, dtype, f"{needed:,} bytes", stated)
        region = self.external.region(location, offset, needed)
        if isinstance(region, str):
            return MissingTensor(dtype, shape, proto, region)
        return FileTensor(dtype, shape, proto, region)


def _shape(dims: Sequence[int], proto: TensorProto) -> tuple[int, ...]:
    if dims:
        if len(dims) > MAX_RANK:
            raise _damaged(proto, f"has {len(dims):,} dims, past the limit of {MAX_RANK}")
        if min(dims) < 0 or math.prod(filter(None, dims)) > _MAX_ELEMENTS:
            raise _damaged(proto, f"has the impossible dims {dims}")
    return tuple(dims)


def _wrong_length(proto: TensorProto, dtype: DType, needed: str, found: int) -> FileError:
    return _damaged(proto, f"is {dtype}{proto.dims[:]}, which takes {needed}, but has {found:,}")


def _damaged(proto: TensorProto, fault: str) -> FileError:
    subject = f"the tensor '{proto.name}'" if proto.name else "a tensor"
    return FileError(f"{subject} {fault}; {DAMAGED}")
