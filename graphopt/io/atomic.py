"""Putting a model and its data file in place so that, at every moment, they load and match.

Everything is first written under scratch names, and then renamed. Two files can't be renamed at
once, so to replace a model that has a data file takes a detour through an interim pair:

    1. the model is replaced by one that reads a copy of the new data under a name of its own
    2. the data file, which nothing reads now, is replaced
    3. the model is replaced by the one that reads the data file, and the copy is deleted

A hard link would spare the copy, but onnx refuses to load data that has two links.
"""

from __future__ import annotations

import errno
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from graphopt.findings import FileError
from graphopt.io.files import SourceFile, entry_of
from graphopt.io.neighbours import data_users, is_model
from graphopt.io.signals import unwinding_on_termination
from graphopt.io.streaming import stream
from graphopt.io.tensors import FileTensor, Region
from graphopt.io.wire import Payload, Pieces
from graphopt.ir import DType


def check_output(path: str | os.PathLike[str]) -> None:
    """Raise `FileError` if a model couldn't be written there."""
    target = Path(path)
    with explained(target):
        if target.is_dir():
            raise FileError(f"can't write {target}: it is a folder; name a file in it")
        if not target.parent.is_dir():
            raise FileError(
                f"can't write {target}: there is no folder {target.parent}; create it first"
            )
        # Renaming onto a device, or onto a link such as /dev/stdout, would replace it.
        if (target.exists() and not target.is_file()) or entry_of(target).parent == Path("/dev"):
            raise FileError(f"can't write {target}: it is not a regular file; name one instead")
        if target.exists() and not target.is_symlink() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "the file is read-only")
        may_be_data = target.exists() and not is_model(target)
        if may_be_data and (user := data_users(target).get(entry_of(target))):
            raise FileError(
                f"can't write {target}: it holds the weights of {user}; choose another name"
            )
        probe = Replacement(target).scratch()
        probe.touch(exist_ok=False)
        probe.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a text file whole or not at all."""
    with replacing(path, durable=False) as replacement:
        replacement.stage([text.encode(errors="backslashreplace")], like=path).replace(path)


def copy_file(source: Path, path: Path) -> None:
    """Whole or not at all."""
    with replacing(path, durable=False) as replacement:
        replacement.stage_copy(source, like=path).replace(path)


@contextmanager
def replacing(target: Path, *, durable: bool) -> Iterator[Replacement]:
    """Has the target to itself, and leaves no scratch files, nor those of a killed run."""
    replacement = Replacement(target, durable=durable)
    lock = target.with_name(f".{replacement.stem}.lock")
    with unwinding_on_termination(), explained(target), _locked(lock):
        replacement.sweep()
        try:
            yield replacement
        finally:
            replacement.sweep()


class Replacement:
    """`durable` has the new files reach the disk before the old ones go."""

    def __init__(self, target: Path, *, durable: bool = False) -> None:
        self.target = target
        self.durable = durable
        # Not the target's own name, which may be as long as a name can be.
        self.stem = f"graphopt-{zlib.crc32(os.fsencode(target.name)):08x}"

    def scratch(self) -> Path:
        return self.target.with_name(f".{self.stem}-{os.urandom(6).hex()}.tmp")

    def stage(self, pieces: Pieces, like: Path) -> Path:
        """Write a scratch file with the permissions of the file that it is to replace."""
        path = self.scratch()
        with path.open("xb", buffering=0) as file:
            with suppress(OSError):
                if stat.S_ISREG(mode := like.lstat().st_mode):
                    path.chmod(stat.S_IMODE(mode))
            stream(pieces, file)
            if self.durable:
                os.fsync(file.fileno())
        return path

    def stage_copy(self, original: Path, like: Path) -> Path:
        source = SourceFile(original)
        whole = FileTensor(DType.UINT8, (source.size,), None, Region(source, 0, source.size))
        try:
            return self.stage([Payload(whole)], like)
        finally:
            source.release()

    def step_aside(self, data: Path, encode: Callable[[str], Pieces], like: Path) -> None:
        """Step 1: make the target a model that reads a copy of the staged `data`."""
        interim = self.target.with_name(f"{self.stem}-{os.urandom(6).hex()}.data")
        copy = self.stage_copy(data, like)
        model = self.stage(encode(interim.name), self.target)
        try:
            copy.replace(interim)
            model.replace(self.target)
        except BaseException:
            if model.exists():
                interim.unlink(missing_ok=True)
            raise

    def interims(self) -> Iterator[Path]:
        return self.target.parent.glob(f"{self.stem}-*.data")

    def sweep(self) -> None:
        for path in self.target.parent.glob(f".{self.stem}-*.tmp"):
            with suppress(OSError):
                path.unlink()


def sole_writer_in(folder: Path) -> AbstractContextManager[None]:
    """Keeps other runs from changing which data files the folder's models use."""
    # In a folder that users share, one may not be able to open another's file.
    user = 0 if sys.platform == "win32" else os.getuid()
    return _locked(folder / f".graphopt-user{user}.lock")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Makes runs that lock one path take turns, where the file system can."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    while True:
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as lock:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                if not os.path.samestat(os.fstat(lock.fileno()), path.stat()):
                    continue
            except FileNotFoundError:
                continue  # The run before this one deleted it when it was done.
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
            return


@contextmanager
def explained(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "free some space, or write elsewhere" if full else "choose another output path"
        raise FileError(f"can't write {target}: {error.strerror}; {cure}") from error
