"""What the runtime that a model is written for takes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from graphopt.ir import Node, Value
from graphopt.ops import Fact
from graphopt.runtimes.kernels import has_kernel


@dataclass(frozen=True)
class Target:
    """Without a name, it stands for whichever runtime loaded the input."""

    name: str | None = None
    forbidden: tuple[str, ...] = ()  # Operators, or patterns of them such as 'Reduce*'.
    domains: Mapping[str, int] = field(default_factory=dict)  # Those that rules may import.
    opset: int | None = None  # The newest that it takes.
    ir_version: int | None = None

    def forbids(self, key: str) -> bool:
        if not self.forbidden:
            return False
        names = {spelling(key), spelling(key.rpartition("::")[2])}
        return any(fnmatchcase(n, spelling(pattern)) for pattern in self.forbidden for n in names)

    def objection(self, node: Node, fact: Callable[[Value], Fact]) -> str | None:
        """Why the runtime wouldn't take this node, if it wouldn't."""
        if self.forbids(node.key):
            return f"{node.key} is forbidden"
        if node.inputs and not has_kernel(
            node.key, dtype := fact(node.inputs[0]).dtype, node.opset
        ):
            return f"the runtime has no {node.key} for {dtype}"
        return None


def spelling(operator: str) -> str:
    """The same for 'Relu', 'relu', 'ai.onnx::Relu' and 'onnx.Relu'."""
    return re.sub(r"^(ai\.onnx|onnx)?\.(?!.*\.)", "", re.sub(":+", ".", operator.lower()))
