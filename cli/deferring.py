"""Putting off the modules that typer, NumPy and onnx import, but that few runs use.

Each is run when one of its attributes is first read. `importlib.util.LazyLoader` would run it as
soon as a second module imports it.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

DEFERRED = frozenset(
    {"ipaddress", "pickle", "socket", "subprocess", "tempfile"}
    | {"google.protobuf.json_format", "google.protobuf.text_format"}
    | {"onnx.compose", "onnx.gen_proto", "onnx.utils"}
    | {"numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars"}  # Only docstrings.
)


def defer_imports() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in DEFERRED else None
        if spec is None or spec.origin is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def load(attribute: str) -> object:
            if attribute == "__path__":  # Any `from` import asks whether this is a package.
                raise AttributeError(attribute)
            del vars(module)["__getattr__"]
            SourceFileLoader.exec_module(self, module)
            return getattr(module, attribute)

        vars(module)["__getattr__"] = load
