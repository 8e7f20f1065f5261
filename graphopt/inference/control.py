"""Facts on their way into and out of If, Loop, Scan, SequenceMap and function calls."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from onnx import ValueInfoProto

from graphopt.findings import Code
from graphopt.inference.joining import fact_with_causes, join_facts
from graphopt.inference.symbols import Symbols
from graphopt.ir import (
    ABSENT,
    UNKNOWN_TYPE,
    ArrayTensor,
    DType,
    Graph,
    Node,
    SequenceType,
    TensorType,
    Type,
    Value,
    map_tensors,
    tensors_in,
)
from graphopt.ops import Cause, ContradictionError, Fact, Need, Site
from graphopt.ops.site import causes_of
from graphopt.symbolic import INT64_MAX, Dim, Expr, bounds

_EXACT_LOOP_DEPTH = 4  # Each level multiplies the work, so deeper loops start from no knowledge.


class Reach(enum.Enum):
    ALWAYS = enum.auto()
    MAYBE = enum.auto()
    NEVER = enum.auto()


class Engine(Protocol):
    symbols: Symbols
    reach: dict[Graph, Reach]
    for_rewriting: bool

    def body_of(self, call: Node) -> Graph: ...
    def node_around(self, graph: Graph) -> Node | None: ...
    def run_graph(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]: ...
    def fails(self, graph: Graph) -> bool: ...


def infer_control(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    if node.function is not None:
        return _call(engine, site)
    rule = _RULES.get(node.key) if (node.key, node.opset) != ("Scan", 8) else None
    return (rule or _unknown_owner)(engine, site)


def _call(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    body = engine.body_of(node)
    given = [index for index, value in enumerate(node.inputs) if value is not ABSENT]
    if len(given) > len(body.inputs) or len(node.outputs) > len(body.outputs):
        message = "has more inputs or outputs than the function that it calls"
        raise ContradictionError(Code.INVALID_NODE, message)
    engine.reach[body] = Reach.ALWAYS
    return engine.run_graph(body, [_passed(site, index) for index in given])[: len(node.outputs)]


def _if(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    branches = [_subgraph(site, f"{n}_branch", 0, len(node.outputs)) for n in ("then", "else")]
    then, otherwise = (engine.run_graph(branch, []) for branch in branches)
    if site.fact(0) is None or site.facts[0].size not in (1, None):
        raise ContradictionError(Code.SHAPE_MISMATCH, "the condition must have one element")
    condition = _scalar(site, 0)
    if isinstance(condition, int):
        taken, skipped = branches if condition else reversed(branches)
        engine.reach |= {taken: Reach.ALWAYS, skipped: Reach.NEVER}
        return then if condition else otherwise
    failing = [engine.fails(branch) for branch in branches]
    engine.reach |= dict.fromkeys(branches, Reach.ALWAYS if all(failing) else Reach.MAYBE)
    if any(failing):
        # Whenever the model runs at all, it takes the other branch.
        return [Fact(f.type, causes=f.causes) for f in (otherwise if failing[0] else then)]
    why = site.value_causes(0) or frozenset([Need(node.inputs[0], "value")])

    def join(output: int) -> Fact:
        a, b = then[output], otherwise[output]
        if a.dtype and b.dtype and a.dtype is not b.dtype:
            message = f"the branches give different types, {a.dtype} and {b.dtype}"
            raise ContradictionError(Code.TYPE_MISMATCH, message)

        def differing(axis: int, x: Dim, y: Dim) -> Dim:
            if isinstance(condition, Expr) and not condition.opaque and a.shape is not None:
                return y + condition * (x - y)
            lo, hi = min(bounds(x)[0], bounds(y)[0]), max(bounds(x)[1], bounds(y)[1])
            reason = "differs between the branches"
            return site.unknown(
                axis, (*why, x, y), output=output, lo=max(lo, 0), hi=hi, reason=reason
            )

        return join_facts(a, b, differing, why)

    return [join(output) for output in range(len(node.outputs))]


def _loop(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    count = max(len(node.inputs) - 2, 0)
    body = _subgraph(site, "body", count + 2, 1 + max(count, len(node.outputs)))
    limit = _scalar(site, 0) if site.fact(0) else None
    entry = _scalar(site, 1) if site.fact(1) else 1
    most = INT64_MAX if limit is None else site.size(limit)

    counter, flag = body.inputs[:2]
    index = Fact(TensorType(DType.INT64, _scalar_shape(counter)))
    index = Fact(index.type, symbolic=engine.symbols.elements(counter, index, (0, INT64_MAX - 1)))
    true = Fact.of(ArrayTensor(np.ones(_scalar_shape(flag), bool)))
    start = [true, *(_passed(site, 2 + position) for position in range(count))]
    state, results = _fixpoint(engine, body, [index], start, [])

    runs = entry == 1 and (site.fact(0) is None or (bounds(most)[0] > 0 and limit is not None))
    skipped = entry == 0 or most == 0
    engine.reach[body] = Reach.NEVER if skipped else Reach.ALWAYS if runs else Reach.MAYBE
    goes_on = results[0].constant is not None and bool(results[0].constant.numpy().all())
    if skipped:
        trips: Dim = 0
    elif entry == 1 and goes_on and limit is not None:
        trips = most
    else:
        # Named after the first output that shows it.
        holder = count if len(node.outputs) > count else 0
        need = frozenset([Need(node.outputs[holder], "shape")])
        reason = "is the number of trips, which depends on the data"
        trips = engine.symbols.trips(node.outputs[holder], need, reason, int(runs), most)
    exit_ = _Exit(engine, site, body, trips)
    carried = zip(start[1:], state[1:], results[1:], strict=False)
    finals = [exit_.final(i, *facts) for i, facts in enumerate(carried) if i < len(node.outputs)]
    scanned = range(count, len(node.outputs))
    return finals + [exit_.stacked(i, results[1 + i], 0, body.ports[1 + i].info) for i in scanned]


def _scan(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    scans = site.required("num_scan_inputs")
    count = len(node.inputs) - scans
    if not 0 <= count < len(node.inputs) or len(node.outputs) < count:
        raise ContradictionError(Code.INVALID_NODE, f"num_scan_inputs can't be {scans}")
    body = _subgraph(site, "body", len(node.inputs), len(node.outputs))
    input_axes = (*site.attr("scan_input_axes", ()), *[0] * scans)
    output_axes = (*site.attr("scan_output_axes", ()), *[0] * len(node.outputs))
    length: Dim | None = None
    slices = []
    for fact, axis in zip(site.facts[count:], input_axes, strict=False):
        if (shape := fact.shape) is not None:
            axis = site.axis(axis, len(shape))
            length = site.same(shape[axis] if length is None else length, shape[axis], "lengths")
            shape = shape[:axis] + shape[axis + 1 :]
        slices.append(Fact(TensorType(fact.dtype, shape), causes=fact.causes))
    if length is None:
        reason = "is the length of an input of unknown shape"
        length = engine.symbols.trips(node.outputs[-1], slices[0].causes, reason, 0, INT64_MAX)
    start = [_passed(site, position) for position in range(count)]
    state, results = _fixpoint(engine, body, [], start, slices)
    engine.reach[body] = Reach.ALWAYS if bounds(length)[0] > 0 else Reach.MAYBE
    exit_ = _Exit(engine, site, body, length)
    finals = [exit_.final(i, start[i], state[i], results[i]) for i in range(count)]
    scanned = range(count, len(node.outputs))
    return finals + [exit_.stacked(i, results[i], output_axes[i - count], None) for i in scanned]


def _sequence_map(engine: Engine, site: Site) -> list[Fact]:
    body = _subgraph(site, "body", len(site.facts), len(site.node.outputs))

    def item(formal: Value, fact: Fact) -> Fact:
        if not isinstance(fact.type, SequenceType):
            return fact

        def own(axis: int, dim: Dim) -> Dim:
            if isinstance(dim, int) or not dim.opaque:
                return dim
            reason = "may differ from item to item"
            return engine.symbols.dim(formal, axis, causes_of([dim]), reason, 0, INT64_MAX)

        return Fact(_map_dims(fact.type.element, own), causes=fact.causes)

    engine.reach[body] = Reach.MAYBE
    results = engine.run_graph(body, list(map(item, body.inputs, site.facts)))
    first = site.facts[0].type
    items = first.items if isinstance(first, SequenceType) else None

    def collected(fact: Fact) -> Fact:
        dims = (dim for tensor in tensors_in(fact.type) for dim in tensor.shape or ())
        alike = not any(isinstance(dim, Expr) and dim.opaque for dim in dims)
        each = (fact.type,) * len(items) if items is not None and alike else None
        return Fact(SequenceType(fact.type, each), causes=fact.causes)

    return [collected(fact) for fact in results]


def _graphcore_call(engine: Engine, site: Site) -> list[Fact]:
    body = _subgraph(site, "callee", len(site.facts), len(site.node.outputs))
    engine.reach[body] = Reach.ALWAYS
    results = engine.run_graph(body, [_passed(site, index) for index in range(len(site.facts))])
    return results[: len(site.node.outputs)]


def _unknown_owner(engine: Engine, site: Site) -> list[Fact]:
    """Nothing is known of how the node feeds its subgraphs, or of what it gives."""
    for graph in site.node.subgraphs:
        engine.reach[graph] = Reach.MAYBE
        engine.run_graph(graph, [_root(value) for value in graph.inputs])
    return [_root(value) for value in site.node.outputs]


_RULES: dict[str, Callable[[Engine, Site], list[Fact]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
    "ai.graphcore::Call": _graphcore_call,
}


def _fixpoint(
    engine: Engine, body: Graph, before: list[Fact], start: list[Fact], after: list[Fact]
) -> tuple[list[Fact], list[Fact]]:
    """Carried facts that hold on every trip, and the body's results under them.

    A fact only ever loses its value, a dim or its rank, so this ends.
    """
    formals = body.inputs[len(before) :]
    state = start
    if _loop_depth(body) > _EXACT_LOOP_DEPTH:
        state = [
            _root(v, map_tensors(f.type, _unranked)) for v, f in zip(formals, start, strict=False)
        ]
    while True:
        results = engine.run_graph(body, [*before, *state, *after])
        if engine.fails(body):
            return state, results
        widened = [_widen(engine, *each) for each in zip(formals, state, results, strict=False)]
        if all(
            new.type == old.type and _valued(new) == _valued(old)
            for new, old in zip(widened, state, strict=True)
        ):
            return state, results
        state = widened


def _widen(engine: Engine, formal: Value, current: Fact, following: Fact) -> Fact:
    own = frozenset([Need(formal, "shape")])

    def differing(axis: int, _current: Dim, _following: Dim) -> Dim:
        return engine.symbols.dim(formal, axis, own, "changes from trip to trip", 0, INT64_MAX)

    return (
        current if current.type == UNKNOWN_TYPE else join_facts(current, following, differing, own)
    )


class _Exit:
    """Restates a body's facts for after the loop, where its per-trip symbols mean nothing."""

    def __init__(self, engine: Engine, site: Site, body: Graph, trips: Dim) -> None:
        self.engine = engine
        self.site = site
        self.body = body
        self.trips = trips
        self.may_skip = bounds(trips)[0] < 1
        self.failed = engine.fails(body)

    def final(self, output: int, start: Fact, state: Fact, result: Fact) -> Fact:
        if self.trips == 0:
            return start
        if self.failed:
            return self._blocked(output, start.dtype, result)

        def restate(axis: int, dim: Dim) -> Dim:
            if not self._varies(dim):
                return dim
            if start.shape is not None and state.shape is not None and result.shape is not None:
                last = result.shape[axis]
                if not self._varies(last) and not self.may_skip:
                    return last
                if not self._varies(growth := last - dim):
                    return start.shape[axis] + self.trips * growth
            return self._unknown(output, axis)

        type_ = _map_dims(state.type, restate)
        return fact_with_causes(type_, self._outer(output, state.causes))

    def stacked(self, output: int, item: Fact, axis: int, declared: ValueInfoProto | None) -> Fact:
        if self.failed or item.shape is None:
            return self._blocked(output, item.dtype, item)
        axis = self.site.axis(axis, len(item.shape) + 1)
        doubtful = [self._varies(dim) for dim in item.shape]
        if self.may_skip and self.engine.for_rewriting:
            # After no trips, ONNX Runtime takes the declared shape, with 0 for a dynamic dim.
            stated = declared.type.tensor_type.shape.dim if declared else ()
            if len(stated) != len(item.shape):
                return self._blocked(output, item.dtype, item)
            doubtful = [d.dim_value != dim for d, dim in zip(stated, item.shape, strict=True)]
        dims = [
            self._unknown(output, position + (position >= axis)) if doubt else dim
            for position, (dim, doubt) in enumerate(zip(item.shape, doubtful, strict=True))
        ]
        return Fact(TensorType(item.dtype, (*dims[:axis], self.trips, *dims[axis:])))

    def _varies(self, dim: Dim) -> bool:
        origins = self.engine.symbols.origins
        return isinstance(dim, Expr) and any(
            self._inside(origins[s.name].value) for s in dim.symbols
        )

    def _inside(self, value: Value) -> bool:
        graph: Graph | None = value.graph
        while graph is not None and graph is not self.body:
            around = self.engine.node_around(graph)
            graph = None if around is None else around.graph
        return graph is not None

    def _unknown(self, output: int, axis: int) -> Dim:
        return self.site.unknown(axis, (), output=output, reason="is decided inside the loop")

    def _outer(self, output: int, causes: frozenset[Cause]) -> frozenset[Cause]:
        return causes or frozenset([Need(self.site.node.outputs[output], "shape")])

    def _blocked(self, output: int, dtype: DType, inner: Fact) -> Fact:
        return Fact(TensorType(dtype, None), causes=self._outer(output, inner.causes))


def _subgraph(site: Site, name: str, inputs: int, outputs: int) -> Graph:
    graph = site.required(name)
    if not isinstance(graph, Graph):
        raise ContradictionError(Code.INVALID_NODE, f"the attribute '{name}' must be a graph")
    if len(graph.inputs) != inputs or len(graph.outputs) < outputs:
        found, wanted = f"{len(graph.inputs)} and {len(graph.outputs)}", f"{inputs} and {outputs}"
        message = f"the inputs and outputs of {name} number {found}, but the node needs {wanted}"
        raise ContradictionError(Code.INVALID_NODE, message)
    return graph


def _passed(site: Site, index: int) -> Fact:
    """An input's fact for use inside, where an unknown integer keeps its outer placeholder."""
    fact = site.facts[index]
    return Fact(fact.type, symbolic=site.elements(index)) if fact.takes_placeholders else fact


def _scalar(site: Site, index: int) -> Dim | None:
    elements = site.elements(index)
    scalar = elements.item() if elements is not None and elements.size == 1 else None
    return scalar if isinstance(scalar, int | Expr) else None


def _scalar_shape(formal: Value) -> tuple[int, ...]:
    """A runtime passes the trip number and the condition as [1] to a body that declares so."""
    return (1,) if formal.info and formal.info.type.tensor_type.shape.dim else ()


def _root(value: Value, type_: Type = UNKNOWN_TYPE) -> Fact:
    return Fact(type_, causes=frozenset([Need(value, "shape")]))


def _unranked(tensor: TensorType) -> TensorType:
    return TensorType(tensor.dtype, None)


def _valued(fact: Fact) -> bool:
    return fact.constant is not None or fact.symbolic is not None


def _map_dims(type_: Type, change: Callable[[int, Dim], Dim]) -> Type:
    def tensor(old: TensorType) -> TensorType:
        if old.shape is None:
            return old
        return TensorType(old.dtype, tuple(change(*each) for each in enumerate(old.shape)))

    return map_tensors(type_, tensor)


def _loop_depth(graph: Graph) -> int:
    depth = 0
    while graph.owner is not None:
        depth += graph.owner.key != "If"
        graph = graph.owner.graph
    return depth
