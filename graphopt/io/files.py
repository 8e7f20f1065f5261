"""A file that weights are read from, for as long as a model needs it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from graphopt.findings import FileError
from graphopt.ir.tensor import CHUNK_BYTES

_MAX_LINKS = 40


class Stamp(NamedTuple):
    """Tells one file, in one state, from any other."""

    identity: tuple[int, int]
    size: int
    modified: int

    @staticmethod
    def of(status: os.stat_result) -> Stamp:
        return Stamp((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns)


def entry_of(path: Path) -> Path:
    """The one spelling of a name in a folder. If the name is that of a link, it isn't followed."""
    return Path(os.path.realpath(path.parent), path.name)


def link_chain(path: Path) -> list[Path]:
    """The path's entry and, if it is a link, each further one on the way to the real file."""
    entries = [entry_of(path)]
    while os.path.islink(entries[-1]) and len(entries) < _MAX_LINKS:  # noqa: PTH114  Never raises.
        entries.append(entry_of(entries[-1].parent / entries[-1].readlink()))
    return entries


class SourceFile:
    """Stays open, so it can still be read after the output has taken over its name."""

    _held: FileIO | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._held = FileIO(path)
        self.entries = link_chain(path)
        self.stamp = Stamp.of(os.fstat(self._held.fileno()))
        self.size = self.stamp.size
        self._expected: Stamp | None = self.stamp

    def release(self) -> None:
        """Give the descriptor back. From now on each read opens the file anew."""
        if self._held is not None:
            self._held.close()
            self._held = None

    __del__ = release

    def read(self, offset: int, length: int) -> bytes:
        parts = []
        with self._opened() as file:
            file.seek(offset)
            while length:
                if not (part := file.read(length)):
                    raise self.changed()
                parts.append(part)
                length -= len(part)
        return b"".join(parts)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._opened() as file:
            file.seek(offset)
            while buffer:
                if not (count := file.readinto(buffer)):
                    raise self.changed()
                buffer = buffer[count:]

    def chunks(self, offset: int, length: int) -> Iterator[bytes]:
        end = offset + length
        for start in range(offset, end, CHUNK_BYTES):
            yield self.read(start, min(CHUNK_BYTES, end - start))

    def require_unchanged(self) -> None:
        """Raise `FileError` if the path now leads to other content. The file may have gone."""
        if self._stamp_at_path() not in (self._expected, None):
            raise self.changed()

    def accept_replacement(self) -> None:
        """What is at the path now is graphopt's own output."""
        self._expected = self._stamp_at_path()

    def _stamp_at_path(self) -> Stamp | None:
        try:
            return Stamp.of(self.entries[0].stat())
        except OSError:
            return None

    def changed(self) -> FileError:
        return FileError(
            f"{self.path} changed while graphopt was working on it; "
            "run again once nothing else writes to it"
        )

    @contextmanager
    def _opened(self) -> Iterator[FileIO]:
        with self._lock:
            try:
                file = self._held or FileIO(self.entries[0])
                try:
                    yield file
                    if Stamp.of(os.fstat(file.fileno())) != self.stamp:
                        raise self.changed()
                finally:
                    if file is not self._held:
                        file.close()
            except OSError as error:
                raise FileError(f"can't read {self.path}: {error.strerror}") from error
