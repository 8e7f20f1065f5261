"""Rounding a weight to four bits, with a scale and a zero point for each block of a channel."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, DType, Tensor
from graphopt.precision.int8 import LEAST_SCALE, Matrix
from graphopt.precision.streams import StreamedTensor, packed, transposed

BLOCK = 32  # With 64, the error is a tenth larger.


class Int4(NamedTuple):
    """The parts are in the order of an operator's inputs."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor


def in_columns(matrix: Matrix) -> Int4:
    """For DequantizeLinear: a channel in each column."""
    codes, shape = _codes(matrix, matrix.depth), (_count(matrix), matrix.channels)
    codes = transposed(codes) if matrix.axis else codes
    zeros = StreamedTensor(DType.UINT8, shape, lambda: [_fitted(matrix)[1]])
    return Int4(
        packed(codes, DType.UINT4, codes.shape),
        StreamedTensor(DType.FLOAT, shape, lambda: [_fitted(matrix)[0]]),
        packed(zeros, DType.UINT4, shape),
    )


def in_rows(matrix: Matrix, *, by_block: bool) -> Int4:
    """For ONNX Runtime's operators: a channel in each row, filled up to whole blocks and bytes."""
    blocks, channels = _count(matrix), matrix.channels
    codes, row = _codes(matrix, blocks * BLOCK), (blocks, BLOCK // 2)
    shape = (channels, *row) if by_block else (channels, row[0] * row[1])
    filling, even = ((0, 0), (0, blocks % 2)), (channels, blocks + blocks % 2)
    zeros = StreamedTensor(DType.UINT8, even, lambda: [np.pad(_fitted(matrix)[1].T, filling)])
    return Int4(
        packed(codes if matrix.axis else transposed(codes), DType.UINT8, shape),
        StreamedTensor(DType.FLOAT, (channels, blocks), lambda: [_fitted(matrix)[0].T]),
        packed(zeros, DType.UINT8, (channels, even[1] // 2)),
    )


def _count(matrix: Matrix) -> int:
    return -(-matrix.depth // BLOCK)


def _codes(matrix: Matrix, depth: int) -> Tensor:
    """One to a byte, laid out as the weight is, with channels of this length."""

    def runs() -> Iterator[Array]:
        scales, zeros = _fitted(matrix)
        for blocks, channels, data in _tiles(matrix):
            place = blocks, None, channels
            data *= 1 / scales[place]
            data += zeros[place].astype(np.float32)
            codes = np.rint(data, out=data).clip(0, 15, out=data).astype(np.uint8)
            yield matrix.laid_out(codes.reshape(-1, data.shape[2])[: depth - blocks.start * BLOCK])

    shape = (matrix.channels, depth) if matrix.axis else (depth, matrix.channels)
    return StreamedTensor(DType.UINT8, shape, runs)


@lru_cache(maxsize=1)  # A weight's parts are written in a row. All scales at once would be large.
def _fitted(matrix: Matrix) -> tuple[Array, Array]:
    """The scales and the zero points, by block and channel."""
    shape = _count(matrix), matrix.channels
    scales, zeros = np.empty(shape, np.float32), np.empty(shape, np.uint8)
    for blocks, channels, data in _tiles(matrix):
        high, low = np.maximum(data.max(1), 0), np.minimum(data.min(1), 0)
        scale = np.maximum((high - low) / np.float32(15), LEAST_SCALE)
        scales[blocks, channels], zeros[blocks, channels] = scale, np.rint(-low / scale)
    return scales, zeros


def _tiles(matrix: Matrix) -> Iterator[tuple[slice, slice, Array]]:
    """Which blocks and channels, and their data by block, place in the block and channel."""
    for depth, channels, tile in matrix.tiles(BLOCK):
        if lacking := -len(tile) % BLOCK:
            tile = np.pad(tile, ((0, lacking), (0, 0)))
        data = np.ascontiguousarray(tile).reshape(-1, BLOCK, tile.shape[1])
        yield slice(depth // BLOCK, depth // BLOCK + len(data)), channels, data
