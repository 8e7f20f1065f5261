"""Making a model count how often each branch runs, and how each mask selects.

The counts leave through one more output. Each subgraph hands its own to its owner.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from graphopt.verify.staged_nodes import PREFIX, constant, node

Place: TypeAlias = tuple[tuple[str, int, str], ...]
"""The way to a subgraph or a mask. A step is an operator, which one of them in its graph, and
the part: an attribute's name, CALL, "true" or "false" for a mask, or FOUND for a search."""

CALL = "call"
FOUND = "found"
MASKED = {"Where": 0, "Compress": 1, "Cast": 0}  # The input that may be a mask.
TRACE = f"{PREFIX}trace"
N = TypeVar("N")


def counted(nodes: Iterable[N], op_types: Iterable[str]) -> Iterator[tuple[N, tuple[str, int]]]:
    """Each node with the first two parts of its step."""
    seen: Counter[str] = Counter()
    for each, op_type in zip(nodes, op_types, strict=True):
        yield each, (op_type, seen[op_type])
        seen[op_type] += 1


def add_trace(model: ModelProto, places: Collection[Place]) -> list[Place]:
    """Returns what each element of the output TRACE counts."""
    order, name = _Tracer(model, places).scope(model.graph, ())
    model.graph.node.append(node("Identity", name, TRACE))
    model.graph.output.append(_vector(TRACE))
    return order


class _Tracer:
    def __init__(self, model: ModelProto, places: Collection[Place]) -> None:
        self.model = model
        self.ways = {place[:length] for place in places for length in range(1, len(place) + 1)}
        self.names = 0

    def scope(self, graph: GraphProto | FunctionProto, place: Place) -> tuple[list[Place], str]:
        """Add the nodes that compute a graph's counts. The first says that it ran."""
        nodes = list(graph.node)
        order, parts = [place], [self._filled(graph, 1, 1)]
        for each, step in counted(nodes, [each.op_type for each in nodes]):
            for side in ("true", "false", FOUND):
                if (here := (*place, (*step, side))) in self.ways:
                    order.append(here)
                    parts.append(self._selected(graph, each, side))
            graphs: dict[str, Any] = {a.name: a.g for a in each.attribute if a.HasField("g")}
            inner = graphs or {CALL: None}
            places = {part: (*place, (*step, part)) for part in inner}
            if not self.ways.isdisjoint(places.values()):
                trace = self._call if CALL in inner else self._if if len(inner) > 1 else self._loop
                found, name = trace(graph, each, [(inner[part], places[part]) for part in inner])
                order += found
                parts.append(name)
        return order, self._add(graph, "Concat", *parts, axis=0)

    def _selected(self, graph: Any, user: NodeProto, side: str) -> str:
        if side == FOUND:
            chosen = self._add(graph, "Size", user.output[0])
        else:
            mask = user.input[MASKED[user.op_type]]
            chosen = mask if side == "true" else self._add(graph, "Not", mask)
        numbers = self._add(graph, "Cast", chosen, to=TensorProto.FLOAT)
        total = self._add(graph, "ReduceSum", numbers, keepdims=0)
        return self._add(graph, "Add", total, self._filled(graph, 1, 0))

    def _if(self, graph: Any, owner: NodeProto, inner: list[Any]) -> tuple[list[Place], str]:
        traced = [self.scope(branch, place) for branch, place in inner]
        for index, (branch, _) in enumerate(inner):
            parts = [
                name if other == index else self._filled(branch, len(order), 0)
                for other, (order, name) in enumerate(traced)
            ]
            branch.output.append(_vector(self._add(branch, "Concat", *parts, axis=0)))
        owner.output.append(name := self._name())
        return [place for order, _ in traced for place in order], name

    def _loop(self, graph: Any, owner: NodeProto, inner: list[Any]) -> tuple[list[Place], str]:
        """The counts add up in one more state variable, which comes first."""
        ((body, place),) = inner
        order, counts = self.scope(body, place)
        before, start, name = self._name(), self._name(), self._name()
        is_loop = owner.op_type == "Loop"
        # The runtime sorts the nodes, so the start may stand after its user.
        graph.node.append(constant(start, np.zeros(len(order), np.float32)))
        owner.input.extend([""] * (2 * is_loop - len(owner.input)))
        owner.input.insert(2 * is_loop, start)
        owner.output.insert(0, name)
        body.input.insert(2 * is_loop, _vector(before, len(order)))
        body.output.insert(is_loop, _vector(self._add(body, "Add", before, counts), len(order)))
        return order, name

    def _call(self, graph: Any, call: NodeProto, inner: list[Any]) -> tuple[list[Place], str]:
        """Each call gets its own copy of the function, whose first output has the counts."""
        key = call.domain, call.op_type, call.overload
        source = next(f for f in self.model.functions if (f.domain, f.name, f.overload) == key)
        copy = self.model.functions.add()
        copy.CopyFrom(source)
        copy.name = call.op_type = self._name()
        if all(entry.domain for entry in copy.opset_import):
            copy.opset_import.extend(entry for entry in self.model.opset_import if not entry.domain)
        order, counts = self.scope(copy, inner[0][1])
        copy.output.insert(0, counts)
        call.output.insert(0, name := self._name())
        return order, name

    def _filled(self, graph: Any, count: int, number: int) -> str:
        graph.node.append(constant(name := self._name(), np.full(count, number, np.float32)))
        return name

    def _add(self, graph: Any, op_type: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(node(op_type, *inputs, name := self._name(), **attributes))
        return name

    def _name(self) -> str:
        self.names += 1
        return f"{TRACE}{self.names}"


def _vector(name: str, length: int | None = None) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [length])
