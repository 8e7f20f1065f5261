"""Where a dim comes from: the input, weight or node that first has it.

Rules don't record this, so it is found by matching sizes. Where two inputs have the same size
the answer is a likely one; it only ever words a message.
"""

from __future__ import annotations

from typing import NamedTuple

from graphopt.inference.engine.solver import Inference
from graphopt.ir import ABSENT, Node, Value
from graphopt.ops import Fact
from graphopt.symbolic import Dim, Symbol

Place = tuple[Value, int]

_PRODUCTS = frozenset({"MatMul", "MatMulInteger", "Gemm", "FusedMatMul", "FusedGemm"})
_CONVOLUTIONS = frozenset({"Conv", "ConvInteger", "ConvTranspose", "FusedConv"})
_TAKE_A_SHAPE = frozenset({"Reshape", "Expand", "ConstantOfShape"})


class Source(NamedTuple):
    """`value` has the size on `axis`, or among its elements if that is None."""

    value: Value
    axis: int | None
    through: Node | None  # The node that takes it from there.


class Provenance:
    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self._found: dict[Place, Source] = {}

    def source(self, value: Value, axis: int) -> Source:
        dim = (self.inference.fact(value).shape or ())[axis]
        if isinstance(dim, Symbol):
            origin = self.inference.symbols.origins[dim.name]
            is_dim = origin.kind in ("input", "dim")
            return Source(origin.value, origin.position if is_dim else None, None)
        place, through = (value, axis), None
        passed: dict[Place, None] = {}
        while (found := self._found.get(place)) is None:
            before = None if place in passed else self._step(*place)
            if before is None:
                found = Source(*place, through)
                break
            passed[place] = None
            through = place[0].producer or through
            if before.axis is None:
                found = before
                break
            place = before.value, before.axis
        self._found.update(dict.fromkeys(passed, found))
        return found

    def phrase(self, value: Value, axis: int) -> str | None:
        """Completes "48 ...". None where the variable is itself an input or a weight."""
        source = self.source(value, axis)
        node = source.value.producer
        if source.axis is not None and node is not None and node.key != "Constant":
            return f"is computed by {node.title}"
        if source.value is value:
            return None
        through = f", through {source.through.label}" if source.through else ""
        return f"comes from {source.value.name}{through}"

    def _step(self, value: Value, axis: int) -> Source | None:
        inference, node = self.inference, value.producer
        shape = inference.fact(value).shape
        assert shape is not None
        dim, from_end = shape[axis], axis - len(shape)
        read = read_for(inference, value)
        facts = [inference.fact(other) for other in read]
        places = _telling_places(node, axis, from_end) if node is not None else []
        # Activations before weights: a bias repeats a size, it doesn't decide it.
        order = sorted(range(len(read)), key=lambda index: facts[index].constant is not None)
        if node is not None and node.op_type in _TAKE_A_SHAPE and read:
            if holds(facts[-1], dim) and isinstance(dim, int):
                return Source(read[-1], None, node)
        elif node is not None and node.op_type in _CONVOLUTIONS:
            order = order[:1]
        places += [(index, from_end) for index in order]
        if dim != 1:
            places += [(i, a) for i in order for a in range(len(facts[i].shape or ()))]
        for index, at in places:
            other = facts[index].shape if index < len(facts) else None
            if other is not None and -len(other) <= at < len(other) and other[at] == dim:
                return Source(read[index], at % len(other), node)
        return None


def read_for(inference: Inference, value: Value) -> list[Value]:
    """The variables from which this one is made, across the borders of subgraphs too."""
    node = value.producer
    if node is None:
        around = inference.node_around(value.graph) if value.is_input else None
        read = [] if around is None else around.inputs
    else:
        inner = [output for graph in inference.inner_graphs(node) for output in graph.outputs]
        read = inner + node.inputs
    return [other for other in read if other is not ABSENT]


def _telling_places(node: Node, axis: int, from_end: int) -> list[tuple[int, int]]:
    """(input, axis) for operators whose inputs often have the same size in several places."""
    if node.op_type in _PRODUCTS and from_end == -1:
        return [(1, -2 if node.attributes.get("transB") else -1)]
    if node.op_type in _CONVOLUTIONS and axis == 1:
        return [(1, int(node.op_type == "ConvTranspose"))]
    if node.key == "Transpose":
        perm = node.attributes.get("perm")
        return [(0, perm[axis] if perm and axis < len(perm) else -1 - axis)]
    return []


def holds(fact: Fact, dim: Dim) -> bool:
    if fact.constant is not None:
        return fact.constant.size <= 64 and dim in fact.constant.numpy().reshape(-1).tolist()
    return fact.symbolic is not None and dim in list(fact.symbolic.flat)
