"""The tensors that only a file gives rise to: on disk, missing, or sparse."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from graphopt.findings import FileError
from graphopt.io import wire
from graphopt.io.files import SourceFile
from graphopt.ir import Array, DType, Tensor
from graphopt.ir.tensor import decode

RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER
MAX_DENSE_BYTES = 1 << 28


class Region(NamedTuple):
    """Bytes of a file that are a tensor's data."""

    file: SourceFile
    offset: int
    length: int
    field: int = RAW_DATA  # The field of the `TensorProto` that they came from.
    entries: int = 0  # How many entries of that field they make.


class FileTensor(Tensor):
    """Data on disk, inside the model's file or outside it, and laid out as `raw_data` is."""

    __slots__ = ("region",)

    def __init__(
        self, dtype: DType, shape: tuple[int, ...], proto: TensorProto | None, region: Region
    ) -> None:
        super().__init__(dtype, shape, proto)
        self.region = region

    def read(self, offset: int, length: int) -> bytes:
        file, start, size = self.region[:3]
        return file.read(start + offset, max(0, min(length, size - offset)))

    def chunks(self) -> Iterator[bytes]:
        file, start, size = self.region[:3]
        return file.chunks(start, size)

    def _load(self) -> Array:
        return decode(self.read(0, self.region.length), self.dtype, self.shape)

    def _read_each(self, offsets: Iterable[int], length: int) -> tuple[bytes, ...]:
        return tuple(self.read(offset, length) for offset in offsets)


class PackedTensor(Tensor):
    """Data on disk as the varints of a typed field, which can only be decoded from the start."""

    __slots__ = ("encoded",)

    def __init__(
        self, dtype: DType, shape: tuple[int, ...], proto: TensorProto, region: Region
    ) -> None:
        super().__init__(dtype, shape, proto)
        self.encoded = FileTensor(DType.UINT8, (region.length,), None, region)

    def _load(self) -> Array:
        region = self.encoded.region
        proto = TensorProto(data_type=self.dtype, dims=self.shape)
        proto.MergeFromString(wire.delimited(region.field, self.encoded.read(0, region.length)))
        return numpy_helper.to_array(proto)


class MissingTensor(Tensor):
    """External data that can't be had. `problem` says why."""

    __slots__ = ("problem",)
    proto: TensorProto

    def __init__(
        self, dtype: DType, shape: tuple[int, ...], proto: TensorProto, problem: str
    ) -> None:
        super().__init__(dtype, shape, proto)
        self.problem = problem

    @property
    def available(self) -> bool:
        return False

    def _load(self) -> Array:
        raise FileError(self.problem)


class SparseTensor(Tensor):
    """Reads as the dense tensor that it stands for, and is written back sparse."""

    __slots__ = ("indices", "source", "values")

    def __init__(self, source: SparseTensorProto, values: Tensor, indices: Tensor) -> None:
        super().__init__(values.dtype, tuple(source.dims))
        self.source = source
        self.values = values
        self.indices = indices

    @property
    def available(self) -> bool:
        # A few bytes of a file can stand for any amount of memory.
        fits = self.size * self.dtype.numpy.itemsize <= MAX_DENSE_BYTES
        return fits and self.values.available and self.indices.available

    @property
    def nbytes(self) -> int:
        return self.values.nbytes if self.dtype is DType.STRING else super().nbytes

    def same_data(self, other: Tensor) -> bool:
        return (
            isinstance(other, SparseTensor)
            and self.shape == other.shape
            and self.values.same_data(other.values)
            and self.indices.same_data(other.indices)
        )

    def _samples(self) -> Hashable:
        return self.values.fingerprint(), self.indices.fingerprint()

    def _load(self) -> Array:
        values, indices = self.values.numpy(), self.indices.numpy()
        if not self.available:
            raise FileError(f"the sparse tensor {self!r} is too large to make dense")
        dense = np.full(self.shape, "" if self.dtype is DType.STRING else 0, self.dtype.numpy)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense


def is_external(tensor: Tensor) -> bool:
    """Whether the tensor was read from external data."""
    return tensor.proto is not None and tensor.proto.data_location == TensorProto.EXTERNAL
