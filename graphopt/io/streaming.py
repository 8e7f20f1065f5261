"""Writing an encoded message to a file, in constant memory."""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress
from io import FileIO

from graphopt.io import wire
from graphopt.io.tensors import FileTensor, Region
from graphopt.io.wire import Pieces
from graphopt.ir import Tensor
from graphopt.ir.tensor import CHUNK_BYTES

# Aligned writes of this size fill the page cache twice as fast as `copy_file_range` does. Larger
# ones make it take huge pages, which are slow to come by in a virtual machine.
BLOCK_BYTES = 1 << 17


def stream(pieces: Pieces, file: FileIO) -> None:
    """Write to a file that is empty so far."""
    _reserve(file, wire.length(pieces))
    buffer = _Buffer(file)
    for piece in pieces:
        if isinstance(piece, bytes):
            buffer.add(piece)
        else:
            buffer.add_tensor(piece.tensor)
    buffer.flush()


class _Buffer:
    def __init__(self, file: FileIO) -> None:
        self.file = file
        self.whole = self.free = memoryview(bytearray(CHUNK_BYTES))

    def add(self, data: bytes | memoryview) -> int:
        size = len(data)
        while len(data) >= (room := len(self.free)):
            data = memoryview(data)
            self.free[:], data = data[:room], data[room:]
            self._advance(room)
        self.free[: len(data)] = data
        self.free = self.free[len(data) :]
        return size

    def add_tensor(self, tensor: Tensor) -> None:
        if isinstance(tensor, FileTensor):
            self._copy(tensor.region)
        elif sum(map(self.add, tensor.chunks())) != tensor.nbytes:
            raise AssertionError(f"the data of {tensor!r} has another size")

    def flush(self) -> None:
        rest = self.whole[: len(self.whole) - len(self.free)]
        while rest:
            rest = rest[self.file.write(rest[:BLOCK_BYTES]) :]
        self.free = self.whole

    def _copy(self, region: Region) -> None:
        offset, end = region.offset, region.offset + region.length
        while space := self.free[: end - offset]:
            region.file.read_into(offset, space)
            offset += len(space)
            self._advance(len(space))

    def _advance(self, count: int) -> None:
        self.free = self.free[count:]
        if not self.free:
            self.flush()


def _reserve(file: FileIO, size: int) -> None:
    """Allocating all blocks at once is quicker. If it fails, the writes will say why.

    `os.posix_fallocate` would write to every block where the file system can't do this.
    """
    if sys.platform == "linux" and size > CHUNK_BYTES:
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).fallocate64(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(size))
