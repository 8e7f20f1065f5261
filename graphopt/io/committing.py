"""Putting a written model in place, and deciding which data files come and go with it."""

from __future__ import annotations

import filecmp
import itertools
import os
import re
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from pathlib import Path

from graphopt.io import wire
from graphopt.io.atomic import Replacement, explained, sole_writer_in
from graphopt.io.files import entry_of
from graphopt.io.neighbours import data_users, is_model, locations_in
from graphopt.io.wire import Pieces


def data_names(target: Path, suffix: str) -> Iterator[Path]:
    """OUT with the suffix, OUT.1.data and so on."""
    stem = os.fsencode(target.name).decode(errors="replace")  # A location has to be UTF-8.
    for number in itertools.count():
        yield target.with_name(f"{stem}.{number}.data" if number else stem + suffix)


class Commit:
    """A model in scratch files.

    `encode` gives the content of the model and of its data file, for a name of that file.
    `needed` are files to leave alone, besides those of the models around.
    """

    def __init__(
        self,
        replacement: Replacement,
        encode: Callable[[str], tuple[Pieces, Pieces]],
        needed: Set[Path],
        suffix: str,
    ) -> None:
        self.suffix = suffix
        self.replacement = replacement
        self.target = replacement.target
        self.encode = encode
        self.needed = set(needed)
        self.data_path = next(data_names(self.target, suffix))
        pieces, data = encode(self.data_path.name)
        self.data = replacement.stage(data, like=self.data_path) if data else None
        self.model = replacement.stage(pieces, like=self.target)

    def run(self) -> int:
        """Returns the size of the model and its data."""
        target = self.target
        with explained(target):
            before = {entry_of(target.parent / location) for location in locations_in(target)}
            if self.data is None and not before:
                self.model.replace(target)
            else:
                with sole_writer_in(target.parent):
                    self.needed.update(data_users(target))
                    if self.data is not None:
                        self._place_data(self.data, before)
                    self.model.replace(target)
                    self._drop_unused(before)
        return sum(map(wire.length, self.encode(self.data_path.name)))

    def _place_data(self, data: Path, before: Set[Path]) -> None:
        # Sharing an equal file keeps the model's bytes the same from run to run.
        names = data_names(self.target, self.suffix)
        path = next(p for p in names if self._is_free(p) or _equal(p, data))
        if path != self.data_path:
            self.data_path = path
            self.model = self.replacement.stage(self.encode(path.name)[0], like=self.target)
        if self._is_free(path):
            if entry_of(path) in before or (before and path.exists()):
                self.replacement.step_aside(data, lambda name: self.encode(name)[0], like=path)
            data.replace(path)
        self.needed.add(entry_of(path))

    def _is_free(self, path: Path) -> bool:
        return entry_of(path) not in self.needed and not path.is_dir() and not is_model(path)

    def _drop_unused(self, before: Set[Path]) -> None:
        """A file of another name than `*data`, such as a checkpoint, may have a use of its own."""
        folder = entry_of(self.target).parent
        replaced = [p for p in before if p.name.endswith("data") and p.is_relative_to(folder)]
        numbered = re.compile(rf"{re.escape(self.target.name)}\.\d+\.data")
        left = [path for path in folder.glob("*.data") if numbered.fullmatch(path.name)]
        for path in (*replaced, *left, *self.replacement.interims()):
            if self._is_free(path):
                with suppress(OSError):
                    path.unlink()


def _equal(path: Path, data: Path) -> bool:
    """onnx refuses data that is a link of either kind."""
    plain = path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1
    return plain and filecmp.cmp(path, data, shallow=False)
