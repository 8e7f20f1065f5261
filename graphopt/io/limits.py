"""What graphopt refuses to take on: versions that it doesn't know, and unbounded structure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import onnx

from graphopt.findings import FileError
from graphopt.ir import Function, Graph, Model, Reference

MAX_SUBGRAPH_DEPTH = 30  # Protobuf's parser stops at 100 messages, and a level takes three.
MAX_CALL_DEPTH = 50
MAX_EXPANDED_NODES = 1_000_000

_UPGRADE = "upgrade it with `pip install --upgrade onnx graphopt`"


def check_ir_version(version: int) -> None:
    if version > onnx.IR_VERSION:
        raise FileError(
            f"the model has IR version {version}, and the newest that the installed onnx knows is "
            f"{onnx.IR_VERSION}; {_UPGRADE}"
        )


def check_opsets(opsets: Mapping[str, int]) -> None:
    known = onnx.defs.C.schema_version_map()
    for domain, version in opsets.items():
        name = domain or "ai.onnx"
        if domain in known and version > (newest := known[domain][1]):
            raise FileError(
                f"the model uses opset {version} of {name}, and the newest that the installed onnx "
                f"knows is {newest}; {_UPGRADE}, or export with opset {newest} or lower"
            )
        if not 0 <= version < 2**31:
            raise FileError(f"the model uses the impossible opset {version} of {name}")


def too_deep() -> FileError:
    return FileError(
        f"subgraphs are nested past the limit of {MAX_SUBGRAPH_DEPTH} levels; "
        "export the model with flatter control flow"
    )


def check_functions(model: Model) -> None:
    """Refuse calls that recur, nest too deeply or multiply, without expanding any."""
    meter = _Meter()
    for function in model.functions:
        meter.function(function)
    written = sum(1 for _ in model.graph.walk())
    if meter.graph(model.graph).nodes - written > MAX_EXPANDED_NODES:
        raise FileError(
            f"the model's functions expand past the limit of {MAX_EXPANDED_NODES:,} nodes; "
            "use a Loop for what repeats"
        )


class _Extent:
    """How large a graph is with all calls expanded."""

    def __init__(self) -> None:
        self.nodes = 0
        self.copies: Counter[str] = Counter()  # Of each attribute, which may itself be a graph.
        self.depth = 0
        self.calls = 0

    def include(self, other: _Extent, times: int, depth: int, calls: int) -> None:
        cap = MAX_EXPANDED_NODES**2  # Keeps the numbers short.
        self.nodes = min(cap, self.nodes + times * other.nodes)
        for name, count in other.copies.items():
            self.copies[name] = min(cap, self.copies[name] + times * count)
        self.reach(other.depth + depth, other.calls + calls)

    def reach(self, depth: int, calls: int) -> None:
        self.depth, self.calls = max(self.depth, depth), max(self.calls, calls)
        if self.depth > MAX_SUBGRAPH_DEPTH:
            raise too_deep()
        if self.calls > MAX_CALL_DEPTH:
            raise _too_many_calls()


class _Meter:
    def __init__(self) -> None:
        self.known: dict[Function, tuple[_Extent, dict[str, _Extent]]] = {}
        self.active: list[Function] = []
        self.level = 0

    def function(self, function: Function) -> tuple[_Extent, dict[str, _Extent]]:
        """The extent of the body, and of each default."""
        if function not in self.known:
            if function in self.active:
                loop = [*self.active[self.active.index(function) :], function]
                raise FileError(
                    f"a function calls itself ({' -> '.join(f.source.name for f in loop)}), "
                    "which ONNX forbids; use a Loop instead"
                )
            if len(self.active) == MAX_CALL_DEPTH:
                raise _too_many_calls()
            self.active.append(function)
            self.known[function] = self.graph(function.body), self.attributes(function.defaults)
            self.active.pop()
        return self.known[function]

    def graph(self, graph: Graph) -> _Extent:
        extent = _Extent()
        extent.nodes = graph.size
        for node in graph:
            given = self.attributes(node.attributes)
            if node.function is None:
                for part in given.values():
                    extent.include(part, 1, 0, 0)
                continue
            body, defaults = self.function(node.function)
            extent.nodes += body.nodes
            extent.reach(body.depth, body.calls + 1)
            for name, times in body.copies.items():
                # A reference that the caller leaves unset falls back on the default.
                for parts in (given, defaults):
                    if name in parts:
                        extent.include(
                            parts[name], times, body.depth if parts[name].nodes else 0, 0
                        )
        return extent

    def attributes(self, attributes: Mapping[str, Any]) -> dict[str, _Extent]:
        found = {}
        for name, value in attributes.items():
            if isinstance(value, Reference):
                found[name] = _Extent()
                found[name].copies[value.name] = 1
                continue
            items = value if isinstance(value, tuple) else (value,)
            if items and isinstance(items[0], Graph):
                self.level += 1
                if self.level > MAX_SUBGRAPH_DEPTH:
                    raise too_deep()
                found[name] = _Extent()
                for graph in items:
                    found[name].include(self.graph(graph), 1, 1, 0)
                self.level -= 1
        return found


def _too_many_calls() -> FileError:
    return FileError(
        f"function calls are nested past the limit of {MAX_CALL_DEPTH} levels; "
        "export the model with its functions inlined"
    )
