"""Loading what users add: plugins, and files that declare operators."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata, util
from pathlib import Path

from graphopt.findings import FileError, GraphoptError, UsageError

ENTRY_POINT_GROUP = "graphopt.plugins"

_loaded: list[Path] = []


@contextmanager
def extended(ops: Sequence[str | os.PathLike[str]] = ()) -> Iterator[None]:
    """Installed plugins are loaded, and these files' operators are known until the block ends."""
    _load_installed()
    if not ops:
        yield
        return
    from graphopt.ops.declared.operators import declared_operators

    with declared_operators([Path(path) for path in ops]):
        yield


def load_plugins(paths: Iterable[Path]) -> None:
    """Run each Python file, once in a process. Its decorators do the registering."""
    for path in paths:
        if not path.is_file():
            raise FileError(f"can't read the plugin {path}: there is no such file")
        if path.resolve() in _loaded:
            continue
        spec = util.spec_from_file_location(f"graphopt_plugin_{len(_loaded)}", path)
        if spec is None or spec.loader is None:
            raise UsageError(f"the plugin {path} is not a .py file")
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        sys.path.append(str(path.resolve().parent))  # Last, so its neighbours hide no package.
        with _blaming(str(path), spec.origin):
            spec.loader.exec_module(module)
        _loaded.append(path.resolve())


def loaded_plugins() -> list[Path]:
    return list(_loaded)


@cache
def _load_installed() -> None:
    for entry in sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda e: e.name):
        with _blaming(f"'{entry.name}' ({entry.value})"):
            entry.load()


@contextmanager
def _blaming(plugin: str, file: str | None = None) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        from traceback import walk_tb

        lines = [n for frame, n in walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
        place = f", at line {lines[-1]}" if lines else ""
        reason = (
            str(error) if isinstance(error, GraphoptError) else f"{type(error).__name__}: {error}"
        )
        raise UsageError(f"the plugin {plugin} failed to load{place}: {reason}") from error
