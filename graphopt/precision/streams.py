"""Weights that are computed a band of rows at a time, while they are written."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from graphopt.ir import Array, DType, Tensor
from graphopt.ir.tensor import CHUNK_BYTES, decode
from graphopt.ir.views import MappedTensor, TransposedTensor, rows_of

_SMALL_BYTES = 1024


class StreamedTensor(Tensor):
    """`runs()` gives arrays whose bytes, one after another, are the data."""

    __slots__ = ("runs",)

    def __init__(
        self, dtype: DType, shape: tuple[int, ...], runs: Callable[[], Iterable[Array]]
    ) -> None:
        super().__init__(dtype, shape)
        self.runs = runs

    def chunks(self) -> Iterator[bytes | memoryview]:
        return (np.ascontiguousarray(run).reshape(-1).view(np.uint8).data for run in self.runs())

    def _load(self) -> Array:
        return decode(b"".join(self.chunks()), self.dtype, self.shape)

    def _samples(self) -> Hashable:
        # Samples would cost as much as comparing all the data does.
        return super()._samples() if self.nbytes <= _SMALL_BYTES else ()


def bands(tensor: Tensor, width: int, multiple: int) -> Iterator[tuple[int, Array]]:
    """Rows as float32, each band with its first row's number, which is such a multiple."""
    height = max(1, CHUNK_BYTES // (4 * width * multiple)) * multiple
    band, first, filled = np.empty((height, width), np.float32), 0, 0
    for _, rows in rows_of(tensor, width):
        while len(rows):
            taken, rows = rows[: height - filled], rows[height - filled :]
            band[filled : filled + len(taken)] = taken
            filled += len(taken)
            if filled == height:
                yield first, band  # The caller may overwrite it, as the next band will.
                first, filled = first + height, 0
    if filled:
        yield first, band[:filled]


def halved(tensor: Tensor) -> Tensor:
    return MappedTensor(tensor, DType.FLOAT16, 1, lambda rows, first: rows)


def transposed(matrix: Tensor) -> Tensor:
    return TransposedTensor(matrix, (1, 0))


def packed(codes: Tensor, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    """Codes of four bits, given one to a byte, with two to a byte."""

    def runs() -> Iterator[Array]:
        rest = b""
        for chunk in codes.chunks():
            data = rest + chunk
            pairs = np.frombuffer(data, "<u2", len(data) // 2)
            yield (pairs | pairs >> 4).astype(np.uint8)
            rest = data[pairs.nbytes :]
        yield np.frombuffer(rest, np.uint8)

    return StreamedTensor(dtype, shape, runs)
