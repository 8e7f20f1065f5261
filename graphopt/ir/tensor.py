"""Constant tensors, whose data is read only when somebody asks for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, numpy_helper

from graphopt.ir.dtype import DType

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

CHUNK_BYTES = 1 << 18  # Small enough to stay in the processor's cache.
_CACHED_BYTES = 8192  # Larger data isn't kept once read, so that memory stays flat.
_SAMPLE_BYTES = 32
_DTYPES = {int(dtype): dtype for dtype in DType}


class Tensor:
    """An immutable array. Subclasses say where the data is.

    `proto` is the message that the tensor was read from, if any: the writer keeps its metadata.
    """

    __slots__ = ("_array", "_fingerprint", "dtype", "proto", "shape", "size")

    def __init__(
        self, dtype: DType, shape: tuple[int, ...], proto: TensorProto | None = None
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.proto = proto
        self._array: Array | None = None
        self._fingerprint: Hashable = None

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def nbytes(self) -> int:
        """The size of the data in a file."""
        if self.dtype is DType.STRING:
            return sum(len(item) + 2 for item in self._strings())
        return (self.size * self.dtype.bits + 7) // 8

    @property
    def available(self) -> bool:
        """False where the data is in a file that is missing."""
        return True

    def numpy(self) -> Array:
        """The data, which the caller must not change."""
        if self._array is not None:
            return self._array
        array = self._load()
        if array.nbytes <= _CACHED_BYTES:
            self._array = array
        return array

    def read(self, offset: int, length: int) -> bytes:
        """A part of the data as `raw_data` holds it. Not for strings."""
        return bytes(self._raw()[offset : offset + length])

    def chunks(self) -> Iterator[bytes | memoryview]:
        """The data as `raw_data` holds it, in small pieces. Not for strings."""
        raw = self._raw()
        for offset in range(0, len(raw), CHUNK_BYTES):
            yield raw[offset : offset + CHUNK_BYTES]

    def fingerprint(self) -> Hashable:
        """Equal for equal tensors, and cheap: the type, the shape and three small samples."""
        if self._fingerprint is None:
            self._fingerprint = (self.dtype, self.shape, self._samples())
        return self._fingerprint

    def same_data(self, other: Tensor) -> bool:
        """Whether the two are equal bit for bit, so 0.0 isn't -0.0 and a NaN equals itself."""
        if self is other:
            return True
        if self.fingerprint() != other.fingerprint():
            return False
        if self.dtype is DType.STRING or self.nbytes <= 3 * _SAMPLE_BYTES:
            return True  # The fingerprint holds it all.
        theirs, ahead = other.chunks(), b""
        for ours in self.chunks():
            while len(ahead) < len(ours):
                ahead += next(theirs)
            if not ahead.startswith(ours):
                return False
            ahead = ahead[len(ours) :]
        return True

    def _load(self) -> Array:
        raise NotImplementedError

    def _raw(self) -> memoryview:
        array = self.numpy()
        if self.dtype.bits < 8:
            return memoryview(numpy_helper.from_array(array).raw_data)
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data

    def _strings(self) -> tuple[bytes, ...]:
        return tuple(
            item if isinstance(item, bytes) else item.encode() for item in self.numpy().flat
        )

    def _samples(self) -> Hashable:
        if not self.available:
            return id(self)
        if self.dtype is DType.STRING:
            return self._strings()
        length = self.nbytes
        if length <= 3 * _SAMPLE_BYTES:
            return self.read(0, length)
        return self._read_each((0, length // 2, length - _SAMPLE_BYTES), _SAMPLE_BYTES)

    def _read_each(self, offsets: Iterable[int], length: int) -> tuple[bytes, ...]:
        raw = self._raw()  # Only once, since it may have to be computed.
        return tuple(bytes(raw[offset : offset + length]) for offset in offsets)


def decode(raw: bytes | bytearray, dtype: DType, shape: tuple[int, ...]) -> Array:
    """The array that `raw_data` stands for."""
    if dtype.bits < 8:
        return numpy_helper.to_array(TensorProto(data_type=dtype, dims=shape, raw_data=bytes(raw)))
    return np.frombuffer(raw, dtype.numpy).reshape(shape)


class ArrayTensor(Tensor):
    """Data in memory."""

    __slots__ = ()

    def __init__(self, array: Array) -> None:
        super().__init__(DType.of(array), array.shape)
        self._array = array


class ProtoTensor(Tensor):
    """Data inside a `TensorProto`, in any of its fields."""

    __slots__ = ()
    proto: TensorProto

    def __init__(self, proto: TensorProto) -> None:
        super().__init__(_DTYPES[proto.data_type], tuple(proto.dims[:]), proto)

    def _load(self) -> Array:
        if self.dtype is DType.STRING:
            # Text that isn't UTF-8 stays bytes.
            items = [text_or_bytes(item) for item in self.proto.string_data]
            return np.array(items, dtype=object).reshape(self.shape)
        if (raw := self.proto.raw_data) or not self.size:
            return decode(raw, self.dtype, self.shape)
        return numpy_helper.to_array(self.proto)

    def _strings(self) -> tuple[bytes, ...]:
        return tuple(self.proto.string_data)


class RecipeTensor(Tensor):
    """Data that is computed whenever it is needed, such as a weight that a pass transposed.

    `compute` must not fail, and gives the same array each time.
    """

    __slots__ = ("compute",)

    def __init__(self, dtype: DType, shape: tuple[int, ...], compute: Callable[[], Array]) -> None:
        super().__init__(dtype, shape)
        self.compute = compute

    def _load(self) -> Array:
        return self.compute()


def text_or_bytes(item: bytes) -> str | bytes:
    try:
        return item.decode()
    except UnicodeDecodeError:
        return item
