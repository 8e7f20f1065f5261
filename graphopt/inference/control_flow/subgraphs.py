"""What the rules for If, loops and calls share: their view of the engine, and of their node."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Protocol

from graphopt.findings import Code
from graphopt.inference.symbols import Symbols
from graphopt.ir import (
    UNKNOWN_TYPE,
    DType,
    Graph,
    Node,
    SequenceType,
    TensorType,
    Type,
    Value,
    tensors_in,
)
from graphopt.ops import ContradictionError, Fact, Need, Site
from graphopt.symbolic import Dim, Expr


class Reach(enum.Enum):
    ALWAYS = enum.auto()
    MAYBE = enum.auto()
    NEVER = enum.auto()


class Engine(Protocol):
    symbols: Symbols
    reach: dict[Graph, Reach]
    trips: dict[Graph, Dim]
    for_rewriting: bool

    def body_of(self, call: Node) -> Graph: ...
    def node_around(self, graph: Graph) -> Node | None: ...
    def run_graph(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]: ...
    def failure_in(self, graph: Graph) -> Node | None: ...


def subgraph_of(site: Site, name: str, inputs: int, outputs: int) -> Graph:
    graph = site.required(name)
    if not isinstance(graph, Graph):
        raise ContradictionError(Code.INVALID_NODE, f"the attribute '{name}' must be a graph")
    if len(graph.inputs) != inputs or len(graph.outputs) < outputs:
        found, wanted = f"{len(graph.inputs)} and {len(graph.outputs)}", f"{inputs} and {outputs}"
        message = f"the inputs and outputs of {name} number {found}, but the node needs {wanted}"
        raise ContradictionError(Code.INVALID_NODE, message)
    return graph


def passed(site: Site, index: int) -> Fact:
    """An input's fact for use inside, where an unknown integer keeps its outer placeholder."""
    fact = site.facts[index]
    return Fact(fact.type, symbolic=site.elements(index)) if fact.takes_placeholders else fact


def control_scalar(site: Site, index: int, what: str, dtype: DType) -> Dim | None:
    """The value of a condition or a trip count that is given, if that can be stated."""
    fact = site.facts[index]
    if not isinstance(fact.type, TensorType) or (fact.dtype and fact.dtype is not dtype):
        raise ContradictionError(Code.TYPE_MISMATCH, f"{what} is {fact.type}, but must be {dtype}")
    if fact.size not in (1, None):
        raise ContradictionError(Code.SHAPE_MISMATCH, f"{what} must have one element")
    elements = site.elements(index)
    element = None if elements is None else elements.item()
    return element if isinstance(element, int | Expr) else None


def require_alike(a: Fact, b: Fact, message: str) -> None:
    """Require one element type, and no sequence beside a tensor. `message` is a template."""
    known = all(tensor.dtype for fact in (a, b) for tensor in tensors_in(fact.type))
    if known and {type(a.type), type(b.type)} == {TensorType, SequenceType}:
        raise ContradictionError(Code.TYPE_MISMATCH, message.format(a.type, b.type))
    if a.dtype and b.dtype and a.dtype is not b.dtype:
        raise ContradictionError(Code.TYPE_MISMATCH, message.format(a.dtype, b.dtype))


def root_fact(value: Value, type_: Type = UNKNOWN_TYPE) -> Fact:
    return Fact(type_, causes=frozenset([Need(value, "shape")]))
