"""What the runtime that a model is written for takes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from graphopt.ir import ABSENT, DType, Node, Value
from graphopt.runtimes.forms import FactOf, Form, data_of

NAMES = ("onnxruntime", "onnxruntime-1.15", "openvino", "opencv4", "tensorrt")  # The built-in ones.
DTYPES = {str(dtype): dtype for dtype in DType if dtype}


class Limits(NamedTuple):
    """What a runtime takes of one operator, or of all. None stands for everything."""

    since: int = 1  # The opset from which this holds.
    missing: bool = False
    expanded: Collection[DType] = ()  # For these it has no kernel, and runs the function body.
    types: Collection[DType] | None = None
    ranks: Collection[int] | None = None
    forms: Sequence[Form] = ()  # Those that it refuses, or gets wrong.

    def breaches(self, node: Node, tensors: Sequence[Value], fact: FactOf) -> Iterator[str]:
        if self.missing:
            yield f"in opset {node.opset}"
        for known in map(fact, tensors if self.types or self.ranks else ()):
            if self.types and known.dtype and known.dtype not in self.types:
                yield f"for {known.dtype}"
            shape = known.shape if known.constant is None else None
            if self.ranks and shape is not None and len(shape) not in self.ranks:
                yield f"for rank {len(shape)}"
        if self.forms and not _is_settled(node, fact):
            yield from (f"with {form.text}" for form in self.forms if form.describes(node, fact))


def _is_settled(node: Node, fact: FactOf) -> bool:
    """Whether it only makes constants from constants, which is done before the model runs."""
    given = (value for value in (*node.inputs, *node.outputs) if value is not ABSENT)
    return all(fact(value).constant is not None for value in given)


_NO_LIMITS = Limits()


@dataclass(frozen=True)
class Target:
    """Without a name it has no limits, and the runtimes that load the input have their say."""

    name: str | None = None
    forbidden: tuple[str, ...] = ()  # Operators, or patterns of them such as 'Reduce*'.
    domains: Mapping[str, int] = field(default_factory=dict)  # Those that rules may import.
    opset: int | None = None  # The newest that it takes.
    ir_version: int | None = None
    allowed: Collection[str] | None = None  # All its operators; 'domain::*' stands for a domain.
    functions: bool = True  # Whether it can call a model's own functions.
    external_data: bool = True  # Whether it reads weights from a file beside the model.
    defaults: bool = True  # Whether an input that has a default can be fed.
    reused_settings: bool = True  # Whether a constant can be an operand, and later a setting.
    input_types: Collection[DType] | None = None
    interfaces: Sequence[str] = ()  # What it refuses there, of `interfaces.FLAWS`.
    limits: Limits = _NO_LIMITS
    operators: Mapping[str, Sequence[Limits]] = field(default_factory=dict)
    runtime: str | None = None  # The backend that runs models for it.
    description: str = ""

    @property
    def promise(self) -> str:
        runtime = self.description or "the runtime that its file describes"
        return f"the result is written for {runtime}; other runtimes may refuse it"

    def forbids(self, key: str) -> bool:
        if not self.forbidden:
            return False
        names = {spelling(key), spelling(key.rpartition("::")[2])}
        return any(fnmatchcase(n, spelling(pattern)) for pattern in self.forbidden for n in names)

    def has(self, node: Node) -> bool:
        """Whether the runtime knows the node's operator, in whatever form."""
        if node.function is not None:
            return self.functions
        if self.allowed is None or node.key == "Constant":
            return True
        return node.key in self.allowed or f"{node.domain}::*" in self.allowed

    def limits_of(self, key: str, opset: int) -> Limits:
        in_force = [limits for limits in self.operators.get(key, ()) if limits.since <= opset]
        return in_force[-1] if in_force else _NO_LIMITS

    def objection(self, node: Node, fact: FactOf) -> str | None:
        """Why the runtime wouldn't take this node, if it wouldn't."""
        if self.forbids(node.key):
            return f"{node.key} is forbidden"
        if not self.has(node):
            return f"{self.name} has no {'functions' if node.function else node.key}"
        return next(self.breaches(node, fact), None)

    def breaches(self, node: Node, fact: FactOf) -> Iterator[str]:
        """The limits on types, ranks and forms that the node breaks."""
        if self.name is None or node.key == "Constant" or not node.outputs:
            return
        tensors = [value for value in (*node.inputs, *node.outputs) if value is not ABSENT]
        own = self.limits_of(node.key, node.opset)
        for limits, judged in ((self.limits, tensors), (own, [data_of(node)])):
            for breach in limits.breaches(node, judged, fact):
                yield f"{self.name} has no {node.key} {breach}"


def spelling(operator: str) -> str:
    """The same for 'Relu', 'relu', 'ai.onnx::Relu' and 'onnx.Relu'."""
    return re.sub(r"^(ai\.onnx|onnx)?\.(?!.*\.)", "", re.sub(":+", ".", operator.lower()))
