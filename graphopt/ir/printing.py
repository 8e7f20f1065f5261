"""The IR as text, for people."""

from __future__ import annotations

from collections.abc import Callable
from textwrap import indent
from typing import Any

from graphopt.ir.attributes import AttributeVisitor, Reference
from graphopt.ir.graph import ABSENT, Graph, Node, Value
from graphopt.ir.tensor import Tensor

_SHOWN_ITEMS = 8


def format_graph(graph: Graph, describe: Callable[[Value], str] | None = None) -> str:
    """`describe` gives the text to put after each value where it is defined."""
    return Printer(describe).graph(graph)


class Printer(AttributeVisitor[str]):
    def __init__(self, describe: Callable[[Value], str] | None) -> None:
        self.describe = describe
        self.unnamed: dict[Value, int] = {}

    def use(self, value: Value) -> str:
        if value is ABSENT:
            return "_"
        return value.name or f"%{self.unnamed.setdefault(value, len(self.unnamed))}"

    def definition(self, value: Value) -> str:
        if self.describe is None or value is ABSENT:
            return self.use(value)
        return f"{self.use(value)}: {self.describe(value)}"

    def node(self, node: Node) -> str:
        settings = ", ".join(f"{k}={v}" for k, v in self.visit_all(node.attributes).items())
        outputs = ", ".join(map(self.definition, node.outputs))
        inputs = ", ".join(map(self.use, node.inputs))
        return f"{outputs} = {node.key}{f'<{settings}>' if settings else ''}({inputs})"

    def scalar(self, value: int | float | str | bytes) -> str:
        return f"{value:g}" if isinstance(value, float) else repr(value)

    def sequence(self, items: list[str]) -> str:
        more = ["..."] if len(items) > _SHOWN_ITEMS else []
        return f"[{', '.join(items[:_SHOWN_ITEMS] + more)}]"

    def tensor(self, tensor: Tensor) -> str:
        if tensor.size > _SHOWN_ITEMS or not tensor.available:
            return repr(tensor)
        return f"{tensor!r} {{{', '.join(map(str, tensor.numpy().flat))}}}"

    def graph(self, graph: Graph) -> str:
        head = ", ".join(map(self.definition, graph.inputs))
        lines = [f"{self.use(v)} = {self.visit(v.initializer)}" for v in graph.initializers]
        lines += map(self.node, graph)
        lines.append(f"return {', '.join(map(self.use, graph.outputs))}")
        body = indent("\n".join(lines), "  ")
        return f"({head}) {{\n{body}\n}}"

    def reference(self, reference: Reference) -> str:
        return f"@{reference.name}"

    def proto(self, proto: Any) -> str:
        return type(proto).__name__
