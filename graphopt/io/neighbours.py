"""The data files that the models around a path depend on, which a write must leave alone.

A data file doesn't say whose it is, and models get copied, renamed and linked, so the only way to
know is to ask the models.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from graphopt.findings import FileError
from graphopt.io import scanner, text, wire
from graphopt.io.files import SourceFile, Stamp, entry_of, link_chain

_ENTRIES_BELOW = 10_000  # The folder may be a home directory.
_HEAD_BYTES = 4096
_BINARY_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")
_TEXT_START = re.compile(  # Past comments, a field of the model. JSON may have them in any order.
    rb'(?i)(\xef\xbb\xbf)?(\s|#.*\n)*[{<]?\s*"?'
    rb'(ir_?version|opset_?import|producer_?name|doc_?string|domain|functions|graph)"?\s*[:{]'
)
_LOCATION = re.compile(re.escape(wire.delimited(1, b"location")) + b"\x12")


def data_users(target: Path) -> dict[Path, Path]:
    """For each file that a model other than `target` needs, one such model.

    A link on the way to the data is needed too, and so is a file that is missing.
    """
    own = entry_of(target)
    users: dict[Path, Path] = {}
    for model in (*link_chain(own)[1:], *_files_around(own.parent)):
        names = link_chain(model)
        if own not in names:  # A link to the target is only another name for it.
            places = (name.parent / place for place in locations_in(model) for name in names)
            users.update((entry, model) for place in places for entry in link_chain(place))
    return users


def locations_in(path: Path) -> frozenset[str]:
    """The data files that a model names. A file that is no model names none."""
    try:
        return _locations(path, Stamp.of(path.stat())) if is_model(path) else frozenset()
    except (OSError, FileError, scanner.Malformed):
        return frozenset()


def is_model(path: Path) -> bool:
    """By its first bytes, since a copy may have any name."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            if text.is_text(head):
                return bool(_TEXT_START.match(head))
            return bool(_BINARY_START.match(head)) or path.suffix.lower() == ".onnx"
    return False


@lru_cache(maxsize=4096)  # Each write of a folder's models asks about all the others.
def _locations(path: Path, stamp: Stamp) -> frozenset[str]:
    file = SourceFile(path)
    content: bytes | bytearray
    if text.is_text(file.read(0, min(file.size, _HEAD_BYTES))):
        content = file.read(0, file.size)
        content = text.parse(content, path).SerializeToString() if b"location" in content else b""
    else:
        content, _ = scanner.scan(file)
    # Searching the encoding reaches every place where a tensor can be, in a damaged model too.
    found = set()
    for match in _LOCATION.finditer(content):
        with suppress(IndexError):
            length, start = wire.read_varint(content, match.end())
            found.add(os.fsdecode(bytes(content[start : start + length])))
    return frozenset(location for location in found if location and "\0" not in location)


def _files_around(folder: Path) -> Iterator[Path]:
    """All that is in the folder, and what is named like a model below it and above it."""
    here = _entries(folder)
    yield from (Path(entry) for entry in here)
    above = (entry for parent in folder.parents for entry in _entries(parent))
    for entry in (*_beside_links(here), *above) if here else ():
        if ".onnx" in entry.name.lower() or text.form_of(Path(entry.name)):
            yield Path(entry)


def _beside_links(entries: list[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
    """The content of subfolders with a link. Runtimes let a model reach up by nothing else."""
    waiting = list(entries)
    for entry in islice(waiting, len(entries) + _ENTRIES_BELOW):
        if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
            waiting += (inside := _entries(entry))
            if any(each.is_symlink() for each in inside):
                yield from inside


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    """Without the scratch files of runs that are under way, or were killed."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".graphopt-")]
    except OSError:
        return []
