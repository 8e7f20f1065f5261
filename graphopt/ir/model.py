"""A whole model, and its local functions."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx import FunctionProto, ModelProto

from graphopt.findings import Finding
from graphopt.ir.graph import Graph


class Function:
    """A local function. Its body is a template: `instantiate` makes a copy for one call."""

    __slots__ = ("body", "defaults", "opsets", "source")

    def __init__(self, source: FunctionProto, opsets: dict[str, int]) -> None:
        self.source = source
        self.opsets = opsets
        self.body = Graph()
        self.defaults: Mapping[str, Any] = {}


class Model:
    __slots__ = ("findings", "functions", "graph", "ir_version", "opsets", "path", "source")

    def __init__(self, graph: Graph, source: ModelProto, opsets: dict[str, int]) -> None:
        self.graph = graph
        self.source = source  # Has the metadata to write.
        self.opsets = opsets  # By domain; '' is ai.onnx.
        self.ir_version = source.ir_version
        self.functions: list[Function] = []
        self.path: Path | None = None
        self.findings: list[Finding] = []  # What reading it brought to light.

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)
