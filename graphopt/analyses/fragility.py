"""Which floats would overflow or lose their meaning at a lower precision."""

from __future__ import annotations

import enum

import numpy as np

from graphopt.analyses import Queries
from graphopt.analyses.exactness import Origins, Steps
from graphopt.ir import ABSENT, DType, Graph, Node, Tensor, Value
from graphopt.ir.views import rows_of
from graphopt.ops import Trait, has_trait

_WEIGHT_ELEMENTS = 1024  # A smaller constant saves less than the nodes around it take.

HUGE = 8192.0  # Masks start at -10000. A few times this overflows float16.
_COARSE = 1024.0  # From here on, float16 holds no fractions.
_TINY = 2.0**-14  # The least normal float16. Epsilons are below it.


class Need(enum.IntEnum):
    """What a float asks of the nodes that read it."""

    NOTHING = 0
    CARE = 1  # Its range is unknown or wide. Only a product may round it.
    EXACTNESS = 2  # Computed from integers and constants alone: a position, a size, a count.
    RANGE = 3  # It may hold a mask, or an infinity.


def is_product(node: Node) -> bool:
    return has_trait(node, Trait.LAYER)


def is_weight(tensor: Tensor | None) -> bool:
    """A matrix or a kernel, and not a bias or a gain."""
    if tensor is None or not tensor.dtype.is_float or tensor.size < _WEIGHT_ELEMENTS:
        return False
    return tensor.size > max(tensor.shape)


def _magnitude(tensor: Tensor) -> float:
    """The largest absolute value. NaN counts as infinite."""
    largest = 0.0
    for _, run in rows_of(tensor, 1) if tensor.size else ():
        run = run.astype(np.float32) if run.itemsize < 4 else run  # NumPy is quicker so.
        high = float(run.max())
        largest = max(largest, np.inf if np.isnan(high) else high, -float(run.min()))
    return largest


def _moves_batch(node: Node) -> bool:
    """ONNX Runtime 1.32 crashes as it fuses such a Transpose of float16 into a MatMul."""
    perm = list(node.attributes.get("perm", ())) if node.key == "Transpose" else []
    return len(perm) > 2 and 0 in perm[-2:] and [a for a in perm if a] == [*range(1, len(perm))]


class _LastDigits(Steps):
    """The floats whose last digits decide a step or an angle, with no layer in between."""

    def notices(self, node: Node, index: int) -> bool:
        return node.key in ("Sin", "Cos") or super().notices(node, index)

    def hides(self, node: Node, index: int) -> bool:
        if self.ask.unit.analysis(Origins).is_from_sizes(node.output):
            return False
        return is_product(node) or has_trait(node, Trait.BOUNDED)


class Fragility:
    """Judges by the graph and its constants. What only data can show is the error budget's job."""

    def __init__(self, ask: Queries) -> None:
        self.ask = ask
        self._needs: dict[Value, Need] = {}
        self._last_digits = _LastDigits(ask)
        self._visit(ask.model.graph, Need.CARE)

    def need(self, value: Value) -> Need:
        if value not in self._needs:
            tensor = self.ask.fact(value).constant
            self._needs[value] = Need.CARE if tensor is None else need_of_constant(tensor)
        return self._needs[value]

    def exactness(self, node: Node) -> str | None:
        """Why no input of the node may be rounded, be it a weight."""
        origins = self.ask.unit.analysis(Origins)
        if is_product(node) and origins.is_from_sizes(node.output):
            return "it is computed from sizes"
        if is_product(node) and self.has_weight(node):
            return None
        readers = (self._last_digits.noticed_by(value) for value in node.outputs)
        reader = next(filter(None, readers), None)
        return None if reader is None else f"{reader.op_type} needs its last digits"

    def objection_to_half(self, node: Node) -> str | None:
        if not self._is_tolerant(node) or _moves_batch(node):
            return f"{node.op_type} needs float32"
        if reason := self.exactness(node):
            return reason
        if any(value.produced_by("DequantizeLinear") for value in node.inputs):
            return "it is quantized already"  # A Cast would hide that from the runtime.
        for value in self._floats(node):
            need, is_constant = self.need(value), self._is_constant(value)
            if need and is_constant:
                return f"'{value.name}' is out of float16's range"
            if need > Need.CARE or (need and not is_product(node)):
                return f"'{value.name}' may not fit float16"
        return None

    def has_weight(self, node: Node) -> bool:
        return any(is_weight(self.ask.fact(value).constant) for value in node.inputs)

    def _visit(self, graph: Graph, of_inputs: Need) -> None:
        self._needs.update(dict.fromkeys(graph.inputs, of_inputs))
        for node in graph:
            need = self._need_of_subgraphs(node) if node.subgraphs else self._need_of_result(node)
            self._needs.update((v, need) for v in node.outputs if not self._is_constant(v))

    def _need_of_subgraphs(self, node: Node) -> Need:
        """A loop's results come back as its inputs, so it takes turns until they ask no more."""
        need, before = max([Need.CARE, *map(self.need, self._floats(node))]), None
        while need is not before:
            before = need
            for graph in node.subgraphs:
                self._visit(graph, before)
                need = max([need, *(self.need(v) for v in graph.outputs if self._is_float(v))])
            if not any(graph.inputs for graph in node.subgraphs):
                break
        return need

    def _need_of_result(self, node: Node) -> Need:
        if has_trait(node, Trait.BOUNDED) or not any(map(self._is_float, node.outputs)):
            return Need.NOTHING
        if node.domain or node.key in ("Log", "LogSoftmax"):
            return Need.CARE
        if node.key == "ConstantOfShape" and "value" in node.attributes:
            return max(Need.CARE, need_of_constant(node.attributes["value"]))
        if node.key in ("Cast", "CastLike") and (need := self._need_of_cast(node)) is not None:
            return need
        floats = self._floats(node)
        if is_product(node):  # Whoever changes a weight reads it, so once is enough.
            floats = [v for v in floats if not is_weight(self.ask.fact(v).constant)]
        needs = [self.need(value) for value in floats]
        if node.key in ("Clip", "Div"):  # A large bound or divisor makes nothing larger.
            needs[1:] = [min(n, Need.CARE) if n is Need.RANGE else n for n in needs[1:]]
        need = max(needs, default=Need.NOTHING)
        if need is Need.EXACTNESS:
            variables = (self.need(value) for value in floats if not self._is_constant(value))
            is_layer = is_product(node) and self.has_weight(node)
            need = Need.CARE if is_layer or min(variables) < need else need
        if is_product(node):
            return need if need > Need.CARE else Need.NOTHING
        return need if self._is_tolerant(node) else max(need, Need.CARE)

    def _need_of_cast(self, node: Node) -> Need | None:
        source = self.ask.dtype(node.inputs[0])
        if source.is_float:
            return self.need(node.inputs[0]) if source is DType.FLOAT16 else None
        return Need.NOTHING if DType.FLOAT16.holds_every(source) else Need.EXACTNESS

    def _is_tolerant(self, node: Node) -> bool:
        if node.key == "Div":
            return self._is_constant(node.inputs[1])
        if node.key == "Mul":
            return node.inputs[0] is not node.inputs[1]
        return is_product(node) or has_trait(node, Trait.TOLERANT) or has_trait(node, Trait.MOVES)

    def _floats(self, node: Node) -> list[Value]:
        return [value for value in node.inputs if self._is_float(value)]

    def _is_float(self, value: Value) -> bool:
        dtype = self.ask.dtype(value)
        return value is not ABSENT and (dtype.is_float or not dtype)

    def _is_constant(self, value: Value) -> bool:
        return self.ask.fact(value).constant is not None


def need_of_constant(tensor: Tensor) -> Need:
    if not tensor.dtype.is_float or tensor.dtype.bits < 16 or not tensor.available:
        return Need.CARE
    largest = _magnitude(tensor)
    if largest >= HUGE:
        return Need.RANGE
    return Need.CARE if largest > _COARSE or 0 < largest < _TINY else Need.NOTHING
