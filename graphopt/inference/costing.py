"""What a model costs: its weights, its arithmetic, and the memory of its activations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import accumulate, islice
from math import prod
from typing import NamedTuple, TypeVar

from graphopt.inference.constraints.demands import demanded
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Inference
from graphopt.ir import (
    ABSENT,
    DType,
    Graph,
    Node,
    SequenceType,
    Tensor,
    TensorType,
    Type,
    Value,
    tensors_in,
)
from graphopt.ops import multiply_adds, operator_of
from graphopt.symbolic import Dim, evaluate, maximum, symbols_of
from graphopt.symbolic.expr import Monomial, polynomial, terms_of

T = TypeVar("T")

# Tried in this order for a free input dim. One that leads an input is a batch, and starts at 1.
_SIZES = (128, 64, 32, 256, 512, 16, 8, 4, 2, 1)
_NOT_PARAMETERS = (DType.INT64, DType.BOOL, DType.STRING)  # Shapes, indices, masks and labels.
_LISTED = 3
_RANKED = 20
_MOST_COUNTED = 10**30  # Nothing larger can run, and far larger numbers can't even be printed.


class Costs(NamedTuple):
    """Memory is that of running the nodes in order, freeing each tensor after its last use."""

    parameters: int
    weight_bytes: int
    multiply_adds: Dim  # In terms of the input dims.
    multiply_adds_at_sizes: int
    peak_bytes: int
    live_bytes: tuple[int, ...]  # While each node of the main graph runs.
    sizes: Mapping[str, int]  # What the free input dims were taken to be. Empty if there are none.
    uncounted: tuple[str, ...]  # What the figures leave out or assume, in words.
    unknown_nodes: int  # Left out of the multiply-adds.
    unknown_variables: int  # Left out of the memory.
    layers: Sequence[tuple[Node, int | None]]  # The costliest of the main graph; None if unknown.
    peak_node: Node | None
    peak_values: Sequence[tuple[Value, int | None]]  # The largest that are held there.


def costs(inference: Inference) -> Costs:
    inference.settle()
    graph = inference.model.graph
    sizes, valid = _example_sizes(inference)
    count = _Count(inference, sizes)
    total, live = count.arithmetic(graph), count.memory(graph)
    weights = _weights(inference)
    peak = live.index(max(live)) if live else -1
    peak_node = next(islice(graph, peak, None)) if live else None
    notes = count.notes() + (
        [] if valid else ["the model can't run at the sizes that were assumed"]
    )
    spelled = dict(zip(inference.symbols.origins, inference.symbols.names(), strict=True))
    return Costs(
        sum(t.size for t in weights if t.shape and t.dtype not in _NOT_PARAMETERS),
        sum(tensor.nbytes for tensor in weights),
        total,
        _value_at(total, sizes),
        max(live, default=0),
        tuple(live),
        {spelled[name]: size for name, size in sizes.items()},
        tuple(notes),
        count.skipped.total(),
        count.unsized,
        _largest(count.by_node.items()),
        peak_node,
        _largest((value, size) for value, first, last, size in count.held if first <= peak <= last),
    )


def _largest(figures: Iterable[tuple[T, int | None]]) -> list[tuple[T, int | None]]:
    """Then some of the unknown ones, since any of those may be larger still."""
    pairs = list(figures)
    known = nlargest(_RANKED, (pair for pair in pairs if pair[1]), key=lambda pair: pair[1] or 0)
    return known + [pair for pair in pairs if pair[1] is None][:_RANKED]


def _weights(inference: Inference) -> list[Tensor]:
    model, found = inference.model, []
    for root in (model.graph, *(function.body for function in model.functions)):
        for graph in root.graphs():
            found += [value.initializer for value in graph.initializers]
            found += [node.attributes.get("value") for node in graph if node.key == "Constant"]
    return list({id(tensor): tensor for tensor in found if isinstance(tensor, Tensor)}.values())


def _example_sizes(inference: Inference) -> tuple[dict[str, int], bool]:
    """A size for each free input dim, and whether they meet what the graph demands."""
    sizes: dict[str, int] = {}
    for value in inference.model.graph.inputs:
        for tensor in tensors_in(inference.fact(value).type):
            for axis, dim in enumerate(tensor.shape or ()):
                for name in sorted(each.name for each in symbols_of([dim]) if not each.opaque):
                    sizes.setdefault(name, _SIZES[0] if axis else 1)
    if not sizes:
        return sizes, True
    always, unless_empty = demanded(inference)
    conditions = [c for c in always | unless_empty if all(s.name in sizes for s in c.symbols)]
    on: dict[str, list[int]] = {name: [] for name in sizes}
    for index, condition in enumerate(conditions):
        for symbol in condition.symbols:
            on[symbol.name].append(index)

    def repair(index: int) -> bool:
        """Change one size so that this condition holds, and those before it still do."""
        stated = [size for size in conditions[index].operands if isinstance(size, int) and size > 0]
        for name in sorted(symbol.name for symbol in conditions[index].symbols):
            before = sizes[name]
            for sizes[name] in (*_SIZES, *stated):
                if all(conditions[i].holds(sizes) for i in on[name] if i <= index):
                    return True
            sizes[name] = before
        return False

    return sizes, all(c.holds(sizes) or repair(index) for index, c in enumerate(conditions))


def _value_at(dim: Dim, sizes: Mapping[str, int]) -> int:
    try:
        return max(evaluate(dim, sizes), 0)
    except ZeroDivisionError:
        return 0


class _Count:
    def __init__(self, inference: Inference, sizes: Mapping[str, int]) -> None:
        self.inference = inference
        self.sizes = sizes
        self.skipped: Counter[str] = Counter()
        self.assumed: Counter[str] = Counter()
        self.unsized = 0
        self.by_node: dict[Node, int | None] = {}  # Of the main graph, as is `held`.
        self.held: list[tuple[Value, int, int, int | None]] = []  # From and to which node; bytes.
        self.weights: set[Value] = {ABSENT}  # And what is computed from weights alone.
        self._bytes: dict[Type, int | None] = {}
        self._free: set[str] = set()  # Operators that take no multiply-adds.

    def notes(self) -> list[str]:
        notes = [f"{what} ({count:,})" for what, count in self.assumed.items()]
        if self.skipped:
            listed = ", ".join(f"{key} ({n:,})" for key, n in self.skipped.most_common(_LISTED))
            more = ", ..." if len(self.skipped) > _LISTED else ""
            notes.append(f"multiply-adds leave out nodes of unknown size or cost: {listed}{more}")
        if self.unsized:
            noun = "variable" if self.unsized == 1 else "variables"
            notes.append(f"memory leaves out {self.unsized:,} {noun} of unknown size")
        return notes

    def arithmetic(self, graph: Graph) -> Dim:
        inference, terms = self.inference, Counter[Dim]()
        count: Dim | None
        for node in graph:
            skipped = self.skipped.total() if node.subgraphs or node.function else None
            if skipped is not None:
                count = self._inner_arithmetic(node)
            elif node.key not in self._free:
                count = None if node in inference.failures else multiply_adds(inference.site(node))
                if count == 0 and ((operator := operator_of(node)) is None or not operator.cost):
                    self._free.add(node.key)
            else:
                continue
            if count is not None and self._is_known(count) and self._fits(count):
                terms[count] += 1
                figure = _value_at(count, self.sizes)
                is_known = figure or skipped in (None, self.skipped.total())
            else:
                self.skipped[node.op_type] += 1
                figure, is_known = 0, False
            if graph is inference.model.graph:
                self.by_node[node] = figure if is_known else None
        # Adding one term at a time would be quadratic in the number of input dims.
        total: Counter[Monomial] = Counter()
        for term, times in terms.items():
            for monomial, coefficient in terms_of(term):
                total[monomial] += times * coefficient
        return polynomial(dict(total))

    def _inner_arithmetic(self, node: Node) -> Dim:
        graphs = self._running(node)
        counts = [self.arithmetic(graph) for graph in graphs]
        if all(count == 0 for count in counts):
            return 0
        if node.key == "If" or node.function or node.key.endswith("::Call"):
            if len(set(counts)) > 1:
                self.assumed["an If counts as its costlier branch"] += 1
            return maximum(*counts)
        trips = self.inference.trips.get(graphs[0])
        if trips is None or not self._is_known(trips):
            self.assumed["a loop with an unknown number of trips counts as one trip"] += 1
            trips = 1
        return trips * sum(counts)

    def memory(self, graph: Graph) -> list[int]:
        """The bytes that the graph's own variables, and its subgraphs', hold at each node."""
        inference, weights = self.inference, self.weights
        place = {node: index for index, node in enumerate(graph)}
        end = place[graph.sink] = len(place)
        changes = [0] * (end + 2)

        def hold(value: Value, first: int) -> None:
            last = first
            for user, _ in value.uses:
                while user not in place and user.graph.owner is not None:
                    user = user.graph.owner
                last = max(last, place.get(user, end))
            size = self._size(inference.fact(value).type)
            changes[first] += size or 0
            changes[last + 1] -= size or 0
            if graph is inference.model.graph:
                self.held.append((value, first, last, size))

        weights.update(graph.initializers)
        # A subgraph's inputs are held by the graph around it.
        for value in graph.inputs if graph is inference.model.graph else ():
            if value not in weights:
                hold(value, 0)
        for index, node in enumerate(graph):
            if node.subgraphs or node.function:
                inner = max((n for g in self._running(node) for n in self.memory(g)), default=0)
                changes[index] += inner
                changes[index + 1] -= inner
            elif weights.issuperset(node.inputs) and (node.inputs or node.key == "Constant"):
                weights.update(node.outputs)
                continue
            for value in node.outputs:
                if value is not ABSENT:
                    hold(value, index)
        return list(accumulate(changes[:end]))

    def _running(self, node: Node) -> list[Graph]:
        graphs = self.inference.inner_graphs(node)
        return [graph for graph in graphs if self.inference.reach.get(graph) is not Reach.NEVER]

    def _is_known(self, dim: Dim) -> bool:
        return isinstance(dim, int) or all(symbol.name in self.sizes for symbol in dim.symbols)

    def _fits(self, count: Dim) -> bool:
        return _value_at(count, self.sizes) <= _MOST_COUNTED

    def _size(self, type_: Type) -> int | None:
        if not isinstance(type_, TensorType):
            size = self._measure(type_)
        elif (size := self._bytes.get(type_)) is None:
            size = self._bytes[type_] = self._measure(type_)
        self.unsized += size is None
        return size

    def _measure(self, type_: Type) -> int | None:
        if isinstance(type_, SequenceType) and type_.items is None:
            return None
        total = 0
        for dtype, shape in tensors_in(type_):
            if shape is None or not dtype.bits or not all(map(self._is_known, shape)):
                return None
            total += (prod(_value_at(dim, self.sizes) for dim in shape) * dtype.bits + 7) // 8
        return total if self._fits(total) else None
