"""What the rules for If, loops and calls share: their view of the engine, and of their node."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Protocol

from graphopt.findings import Code
from graphopt.inference.symbols import Symbols
from graphopt.ir import UNKNOWN_TYPE, Graph, Node, Type, Value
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


def scalar(site: Site, index: int) -> Dim | None:
    elements = site.elements(index)
    scalar = elements.item() if elements is not None and elements.size == 1 else None
    return scalar if isinstance(scalar, int | Expr) else None


def root_fact(value: Value, type_: Type = UNKNOWN_TYPE) -> Fact:
    return Fact(type_, causes=frozenset([Need(value, "shape")]))
