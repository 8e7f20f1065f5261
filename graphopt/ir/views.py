"""Tensors that are other tensors reshaped, transposed, scaled or joined, read piece by piece.

None of them holds data, so a weight of any size can be changed on its way to the output file.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from graphopt.ir.dtype import DType
from graphopt.ir.tensor import CHUNK_BYTES, Array, Tensor

SLAB_BYTES = 1 << 24  # The most that a transposition holds at once.
# It copies in stripes that fit the innermost cache.
_STRIPE_ROWS, _STRIPE_BYTES = 16, 1 << 16


class View(Tensor):
    __slots__ = ("source",)

    def __init__(self, source: Tensor, dtype: DType, shape: tuple[int, ...]) -> None:
        super().__init__(dtype, shape)
        self.source = source

    def read(self, offset: int, length: int) -> bytes:
        width = self.dtype.numpy.itemsize
        start, stop = offset // width, min(-(-(offset + length) // width), self.size)
        return self._elements(start, stop).tobytes()[offset % width :][:length]

    def _elements(self, start: int, stop: int) -> Array:
        """A run of the flattened data."""
        raise NotImplementedError

    def _read_each(self, offsets: Iterable[int], length: int) -> tuple[bytes, ...]:
        return tuple(self.read(offset, length) for offset in offsets)


class ReshapedTensor(View):
    __slots__ = ()

    def __init__(self, source: Tensor, shape: tuple[int, ...]) -> None:
        inner = source.source if isinstance(source, ReshapedTensor) else source
        super().__init__(inner, source.dtype, shape)

    def read(self, offset: int, length: int) -> bytes:
        return self.source.read(offset, length)

    def chunks(self) -> Iterator[bytes | memoryview]:
        return self.source.chunks()

    def _load(self) -> Array:
        return self.source.numpy().reshape(self.shape)


class MappedTensor(View):
    """`function(rows, first)` maps each element by itself, in rows of `width` elements."""

    __slots__ = ("function", "width")

    def __init__(
        self, source: Tensor, dtype: DType, width: int, function: Callable[[Array, int], Array]
    ) -> None:
        super().__init__(source, dtype, source.shape)
        self.width = width
        self.function = function

    def chunks(self) -> Iterator[bytes | memoryview]:
        return _in_chunks(
            self._map(rows, first) for first, rows in rows_of(self.source, self.width)
        )

    def _elements(self, start: int, stop: int) -> Array:
        first, skipped = divmod(start, self.width)
        # The rest of the rows isn't read, since a transposed source reads element by element.
        rows = np.pad(_run_of(self.source, start, stop), (skipped, -stop % self.width))
        return self._map(rows.reshape(-1, self.width), first).ravel()[skipped:][: stop - start]

    def _load(self) -> Array:
        return self._map(self.source.numpy().reshape(-1, self.width), 0).reshape(self.shape)

    def _map(self, rows: Array, first: int) -> Array:
        with np.errstate(all="ignore"):
            return self.function(rows, first).astype(self.dtype.numpy, copy=False)


class TransposedTensor(View):
    """Reads all of the source once for each slab of the result."""

    __slots__ = ("perm",)

    def __init__(self, source: Tensor, perm: tuple[int, ...]) -> None:
        if isinstance(source, TransposedTensor):
            perm = tuple([source.perm[axis] for axis in perm])
            source = source.source
        super().__init__(source, source.dtype, tuple(source.shape[axis] for axis in perm))
        self.perm: tuple[int, ...] = perm

    @property
    def fits(self) -> bool:
        """Whether one row of the source, and one of the result, each fit a slab."""
        return self.nbytes <= SLAB_BYTES * min(self.shape[0], self.source.shape[0])

    def chunks(self) -> Iterator[bytes | memoryview]:
        if self.perm[0] == 0:
            return _in_chunks(block.transpose(self.perm) for _, block in self._source_blocks())
        step = max(1, SLAB_BYTES * self.shape[0] // self.nbytes)
        return _in_chunks(self._slab(row, row + step) for row in range(0, self.shape[0], step))

    def _slab(self, start: int, stop: int) -> Array:
        slab = np.empty((min(stop, self.shape[0]) - start, *self.shape[1:]), self.dtype.numpy)
        target = slab.transpose(np.argsort(self.perm))
        wanted = (*[slice(None)] * self.perm[0], slice(start, stop))
        for first, block in self._source_blocks():
            into, part = target[first : first + len(block)], block[wanted]
            step = max(_STRIPE_ROWS, _STRIPE_BYTES * len(part) // part.nbytes)
            for row in range(0, len(part), step):
                into[row : row + step] = part[row : row + step]
        return slab

    def _source_blocks(self) -> Iterator[tuple[int, Array]]:
        row = self.source.shape[1:]
        for first, rows in rows_of(self.source, math.prod(row)):
            yield first, rows.reshape(-1, *row)

    def _elements(self, start: int, stop: int) -> Array:
        index = np.unravel_index(np.arange(start, stop), self.shape)
        places = np.ravel_multi_index([index[a] for a in np.argsort(self.perm)], self.source.shape)
        width = self.dtype.numpy.itemsize
        pieces = self.source._read_each([place * width for place in places.tolist()], width)
        return np.frombuffer(b"".join(pieces), self.dtype.numpy)

    def _load(self) -> Array:
        return self.source.numpy().transpose(self.perm)


class JoinedTensor(View):
    """Parts side by side along an axis. Unless that is the first, all are loaded to write it."""

    __slots__ = ("axis", "parts")

    def __init__(self, parts: Sequence[Tensor], axis: int) -> None:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        super().__init__(parts[0], parts[0].dtype, tuple(shape))
        self.parts = parts
        self.axis = axis

    def chunks(self) -> Iterator[bytes | memoryview]:
        if self.axis == 0:
            return (chunk for part in self.parts for chunk in part.chunks())
        arrays = [part.numpy() for part in self.parts]
        step = max(1, CHUNK_BYTES * self.shape[0] // self.nbytes)
        return _in_chunks(
            np.concatenate([array[row : row + step] for array in arrays], self.axis)
            for row in range(0, self.shape[0], step)
        )

    def _elements(self, start: int, stop: int) -> Array:
        widths = [math.prod(part.shape[self.axis :]) for part in self.parts]
        total, runs = sum(widths), []
        for row in range(start // total, -(-stop // total)):
            place = row * total
            for part, width in zip(self.parts, widths, strict=True):
                low, high = max(start - place, 0), min(stop - place, width)
                if low < high:
                    runs.append(_run_of(part, row * width + low, row * width + high))
                place += width
        return np.concatenate(runs)

    def _load(self) -> Array:
        return np.concatenate([part.numpy() for part in self.parts], self.axis)


def has_plain_layout(tensor: Tensor) -> bool:
    """Whether there are elements, each of whole bytes, as all views but a reshaped one need."""
    return tensor.size > 0 and tensor.dtype.bits >= 8


def rows_of(tensor: Tensor, width: int) -> Iterator[tuple[int, Array]]:
    """The data in blocks of whole rows of `width` elements, each with its first row's number."""
    row_bytes = width * tensor.dtype.numpy.itemsize
    first, rest = 0, b""
    for chunk in tensor.chunks():
        # A row that straddles two chunks is a block of its own, so that no chunk is copied.
        head = -len(rest) % row_bytes
        rest += chunk[:head]
        body = memoryview(chunk)[head:]
        whole = len(body) - len(body) % row_bytes
        for data in (rest, body[:whole]):
            if len(data) >= row_bytes:
                yield first, np.frombuffer(data, tensor.dtype.numpy).reshape(-1, width)
                first += len(data) // row_bytes
        if len(chunk) >= head:
            rest = bytes(body[whole:])


def _run_of(tensor: Tensor, start: int, stop: int) -> Array:
    width = tensor.dtype.numpy.itemsize
    return np.frombuffer(tensor.read(start * width, (stop - start) * width), tensor.dtype.numpy)


def _in_chunks(arrays: Iterable[Array]) -> Iterator[bytes | memoryview]:
    for array in arrays:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        for offset in range(0, len(data), CHUNK_BYTES):
            yield data[offset : offset + CHUNK_BYTES]
