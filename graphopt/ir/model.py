"""A whole model."""

from __future__ import annotations

from pathlib import Path

from onnx import ModelProto

from graphopt.findings import Finding
from graphopt.ir.graph import Function, Graph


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
