"""Rounding a weight to integers and scales."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, DType, Tensor
from graphopt.passes.precision.streams import StreamedTensor, bands

BLOCK = 32  # The weights that share a scale in int4. Of 64, the error is a tenth larger.

_MANY_SCALES = 256  # In float16 they save more than their Cast takes.
LEAST_SCALE = np.float32(1e-30)  # For zeros. It can be divided by.


class Matrix(NamedTuple):
    """A weight as rows of `width` elements. A channel runs along `axis`: 0 for a column."""

    tensor: Tensor
    width: int
    axis: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.tensor.size // self.width, self.width

    @property
    def depth(self) -> int:
        """The length of a channel."""
        return self.shape[self.axis]

    @property
    def channels(self) -> int:
        return self.shape[1 - self.axis]

    @property
    def by_channel(self) -> tuple[int, ...]:
        """A shape with an element for each channel that broadcasts to the weight, in rows."""
        shape = self.tensor.shape
        if len(shape) == 2:
            return self.channels, 1
        leading = next(n for n in range(len(shape)) if math.prod(shape[n:]) == self.width)
        return (*shape[:leading], *[1] * (len(shape) - leading))

    def tiles(self, multiple: int) -> Iterator[tuple[int, slice, Array]]:
        """Pieces with a channel in each column: at which depth, of which channels, and the data."""
        for first, band in bands(self.tensor, self.width, 1 if self.axis else multiple):
            if self.axis:
                yield 0, slice(first, first + len(band)), band.T
            else:
                yield first, slice(None), band

    def laid_out(self, tile: Array) -> Array:
        """A tile's results, back in the order in which the weight is stored."""
        return tile.T if self.axis else tile


class Int8:
    """Symmetric, with a scale for each channel.

    Without VNNI, x86 multiplies uint8 by int8 two neighbours at a time, and adds each pair in 16
    bits, which saturate. With `paired`, no pair sums to more than 128, and 255 * 128 fits.
    """

    def __init__(self, matrix: Matrix, *, paired: bool) -> None:
        self.matrix = matrix
        self.paired = paired

    @cached_property
    def scales(self) -> Array:
        largest = np.zeros(self.matrix.channels, np.float32)
        for _, channels, tile in self.matrix.tiles(2):
            if self.paired and len(tile) > 1:
                sums = tile[:-1:2] + tile[1::2]
                largest[channels] = np.maximum(largest[channels], np.abs(sums, out=sums).max(0))
            largest[channels] = np.maximum(largest[channels], np.abs(tile, out=tile).max(0))
        # Rounding adds up to 1 to the sum of a pair.
        return _compact(largest / np.float32(127))

    @property
    def codes(self) -> Tensor:
        """In the weight's own shape."""
        return StreamedTensor(DType.INT8, self.matrix.tensor.shape, self._runs)

    def _runs(self) -> Iterator[Array]:
        factors = 1 / self.scales.astype(np.float32)
        for _, channels, tile in self.matrix.tiles(2):
            tile *= factors[channels]
            yield self.matrix.laid_out(np.rint(tile, out=tile)).astype(np.int8)


def _compact(scales: Array) -> Array:
    """Rounded up to float16, if they are many and none becomes notably larger by that."""
    half = scales.astype(np.float16)
    half = np.where((half < scales) | (half == 0), np.nextafter(half, np.float16(np.inf)), half)
    fits = ((half <= scales * np.float32(1.02)) | (scales == 0)).all()
    return half if fits and len(scales) >= _MANY_SCALES else scales.clip(LEAST_SCALE)


class Int4(NamedTuple):
    """From 0 to 15, with a scale and a zero point for each block of a channel."""

    matrix: Matrix

    @property
    def blocks(self) -> int:
        return -(-self.matrix.depth // BLOCK)

    @property
    def scales(self) -> Array:
        """By block and channel, as are `zeros`."""
        return _fitted(self)[0]

    @property
    def zeros(self) -> Array:
        return _fitted(self)[1]

    def codes(self, *, whole_blocks: bool) -> Tensor:
        """One to a byte, laid out as the weight is. `whole_blocks` fills up the last block."""
        matrix = self.matrix
        depth = self.blocks * BLOCK if whole_blocks else matrix.depth

        def runs() -> Iterator[Array]:
            scales, zeros = _fitted(self)
            for blocks, channels, data in self.tiles():
                place = blocks, None, channels
                codes = _codes(data, scales[place], zeros[place].astype(np.float32))
                tile = codes.astype(np.uint8).reshape(-1, data.shape[-1])
                yield matrix.laid_out(tile[: depth - blocks.start * BLOCK])

        shape = (matrix.channels, depth) if matrix.axis else (depth, matrix.channels)
        return StreamedTensor(DType.UINT8, shape, runs)

    def tiles(self) -> Iterator[tuple[slice, slice, Array]]:
        """Which blocks and channels, and their data by block, place in the block and channel."""
        for depth, channels, tile in self.matrix.tiles(BLOCK):
            if lacking := -len(tile) % BLOCK:
                tile = np.pad(tile, ((0, lacking), (0, 0)))
            data = np.ascontiguousarray(tile).reshape(-1, BLOCK, tile.shape[1])
            yield slice(depth // BLOCK, depth // BLOCK + len(data)), channels, data


@lru_cache(maxsize=1)  # A weight's parts are written in a row. All scales at once would be large.
def _fitted(weight: Int4) -> tuple[Array, Array]:
    shape = weight.blocks, weight.matrix.channels
    scales, zeros = np.empty(shape, np.float32), np.empty(shape, np.uint8)
    for blocks, channels, data in weight.tiles():
        high = np.maximum(data.max(1, keepdims=True), 0)
        low = np.minimum(data.min(1, keepdims=True), 0)
        scale = np.maximum((high - low) / np.float32(15), LEAST_SCALE)
        zero = np.rint(-low / scale)
        scales[blocks, channels], zeros[blocks, channels] = scale[:, 0], zero[:, 0]
    return scales, zeros


def _codes(data: Array, scale: Array, zero: Array) -> Array:
    codes: Array = data * (1 / scale)
    codes += zero
    return np.rint(codes, out=codes).clip(0, 15, out=codes)
