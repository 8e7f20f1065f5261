"""A weight as channels, and rounding it to int8."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, DType, Tensor
from graphopt.precision.streams import StreamedTensor, bands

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
