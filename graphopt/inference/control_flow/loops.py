"""Facts on their way into, around and out of Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from onnx import ValueInfoProto

from graphopt.findings import Code
from graphopt.inference.control_flow.joining import fact_with_causes, join_facts
from graphopt.inference.control_flow.subgraphs import (
    Engine,
    Reach,
    control_scalar,
    passed,
    require_alike,
    root_fact,
    subgraph_of,
)
from graphopt.ir import (
    ABSENT,
    UNKNOWN_TYPE,
    ArrayTensor,
    DType,
    Graph,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    Value,
    map_tensors,
    tensors_in,
)
from graphopt.ops import Cause, ContradictionError, Fact, Need, Site
from graphopt.ops.core.site import causes_of
from graphopt.ops.standard.containers import item_type, length_of
from graphopt.symbolic import INT64_MAX, Dim, Expr, bounds

# The trips in which carried facts may settle, at each depth of nesting. Each level multiplies the
# work, so deeper loops start from no knowledge.
_PATIENCE = (64, 12, 6, 6)


def infer_loop(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    count = max(len(node.inputs) - 2, 0)
    body = subgraph_of(site, "body", count + 2, 1 + max(count, len(node.outputs)))
    limit = control_scalar(site, 0, "the trip count", DType.INT64) if site.fact(0) else None
    entry = control_scalar(site, 1, "the condition", DType.BOOL) if site.fact(1) else 1
    most = INT64_MAX if limit is None else site.size(limit)

    counter, flag = body.inputs[:2]
    index = Fact(TensorType(DType.INT64, _scalar_shape(counter, None)))
    index = Fact(index.type, symbolic=engine.symbols.elements(counter, index, (0, INT64_MAX - 1)))
    true = Fact.of(ArrayTensor(np.ones(_scalar_shape(flag, site.fact(1)), bool)))
    start = [true, *(passed(site, 2 + position) for position in range(count))]
    state, results = _fixpoint(engine, body, [index], start, [])
    _require_kept_types(start[1:], results[1:])

    runs = entry == 1 and (site.fact(0) is None or (bounds(most)[0] > 0 and limit is not None))
    skipped = entry == 0 or most == 0
    engine.reach[body] = Reach.NEVER if skipped else Reach.ALWAYS if runs else Reach.MAYBE
    goes_on = results[0].constant is not None and bool(results[0].constant.numpy().all())
    if skipped:
        trips: Dim = 0
    elif goes_on and entry is not None and limit is not None:
        trips = entry * most
    else:
        holder = _first_to_show_trips(node.outputs, start[1:], state[1:]) or counter
        need = frozenset([Need(holder, "shape")])
        reason = "is the number of trips, which depends on the data"
        trips = engine.symbols.trips(holder, need, reason, int(runs), most)
    engine.trips[body] = trips
    exit_ = _Exit(engine, site, body, trips)
    carried = zip(start[1:], state[1:], results[1:], strict=False)
    finals = [exit_.final(i, *facts) for i, facts in enumerate(carried) if i < len(node.outputs)]
    scanned = range(count, len(node.outputs))
    return finals + [exit_.stacked(i, results[1 + i], 0, body.ports[1 + i].info) for i in scanned]


def _first_to_show_trips(
    outputs: Sequence[Value], start: Sequence[Fact], state: Sequence[Fact]
) -> Value | None:
    """A stacked output, or else a carried one that changes shape, or else any."""
    changing = (v for v, a, b in zip(outputs, start, state, strict=False) if a.type != b.type)
    return next((v for v in (*outputs[len(start) :], *changing, *outputs) if v is not ABSENT), None)


def infer_scan(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    scans = site.required("num_scan_inputs")
    count = len(node.inputs) - scans
    if not 0 <= count < len(node.inputs) or len(node.outputs) < count:
        raise ContradictionError(Code.INVALID_NODE, f"num_scan_inputs can't be {scans}")
    body = subgraph_of(site, "body", len(node.inputs), len(node.outputs))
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
        holder = _first_to_show_trips(node.outputs[count:], [], []) or node.inputs[-1]
        length = engine.symbols.trips(holder, slices[0].causes, reason, 0, INT64_MAX)
    start = [passed(site, position) for position in range(count)]
    state, results = _fixpoint(engine, body, [], start, slices)
    _require_kept_types(start, results)
    engine.reach[body] = Reach.ALWAYS if bounds(length)[0] > 0 else Reach.MAYBE
    engine.trips[body] = length
    exit_ = _Exit(engine, site, body, length)
    finals = [exit_.final(i, start[i], state[i], results[i]) for i in range(count)]
    scanned = range(count, len(node.outputs))
    return finals + [exit_.stacked(i, results[i], output_axes[i - count], None) for i in scanned]


def infer_sequence_map(engine: Engine, site: Site) -> list[Fact]:
    body = subgraph_of(site, "body", len(site.facts), len(site.node.outputs))
    if not site.facts:
        raise ContradictionError(Code.INVALID_NODE, "the sequence is missing")

    def item(formal: Value, fact: Fact) -> Fact:
        if not isinstance(fact.type, SequenceType):
            return fact

        def own(axis: int, dim: Dim) -> Dim:
            if isinstance(dim, int) or not dim.opaque:
                return dim
            reason = "may differ from item to item"
            return engine.symbols.dim(formal, axis, causes_of([dim]), reason, 0, INT64_MAX)

        return Fact(_map_dims(fact.type.element, own), causes=fact.causes)

    first = site.facts[0].type
    items = first.items if isinstance(first, SequenceType) else None
    for other in (fact.type for fact in site.facts[1:]):
        # ONNX Runtime ignores what a later sequence has in excess.
        if items and isinstance(other, SequenceType) and other.items is not None:
            counts = len(items), len(other.items)
            site.require(counts[0] <= counts[1], "lengths differ, {} and {}", *counts)
    engine.reach[body] = Reach.ALWAYS if items else Reach.MAYBE
    results = engine.run_graph(body, list(map(item, body.inputs, site.facts)))

    def collected(fact: Fact) -> Fact:
        dims = (dim for tensor in tensors_in(fact.type) for dim in tensor.shape or ())
        alike = not any(isinstance(dim, Expr) and dim.opaque for dim in dims)
        each = (fact.type,) * len(items) if items is not None and alike else None
        return Fact(SequenceType(item_type(fact), each), causes=fact.causes)

    return [collected(fact) for fact in results]


def _fixpoint(
    engine: Engine, body: Graph, before: list[Fact], start: list[Fact], after: list[Fact]
) -> tuple[list[Fact], list[Fact]]:
    """Carried facts that hold on every trip, and the body's results under them.

    A fact only ever loses its value, a dim or its rank, so this ends.
    """
    formals = body.inputs[len(before) :]
    depth = _loops_around(engine, body)
    state, patience = start, _PATIENCE[depth] if depth < len(_PATIENCE) else 0
    while True:
        if patience == 0:
            state = [root_fact(v, _bare(f.type)) for v, f in zip(formals, state, strict=False)]
        patience -= 1
        results = engine.run_graph(body, [*before, *state, *after])
        if engine.failure_in(body) is not None:
            return state, results
        widened = [_widen(engine, *each) for each in zip(formals, state, results, strict=False)]
        if all(
            new.type == old.type and _valued(new) == _valued(old)
            for new, old in zip(widened, state, strict=True)
        ):
            return state, results
        state = widened


def _require_kept_types(start: Sequence[Fact], results: Sequence[Fact]) -> None:
    for before, after in zip(start, results, strict=False):
        require_alike(before, after, "a carried variable starts as {}, but the body gives {}")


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
        self.failure = engine.failure_in(body)

    def final(self, output: int, start: Fact, state: Fact, result: Fact) -> Fact:
        if self.trips == 0:
            return start
        if self.failure is not None:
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
        if isinstance(type_, SequenceType) and type_.items is None:
            type_ = type_._replace(length=self._length(output, start.type))
        return fact_with_causes(type_, self._outer(output, state.causes))

    def _length(self, output: int, start: Type) -> Dim | None:
        """Of a carried sequence to which each trip adds the same number of items."""
        before = length_of(start) if isinstance(start, SequenceType) else None
        if before is None or self.site.node.key != "Loop":
            return None
        value, added = self.body.outputs[1 + output], 0
        while node := value.produced_by("SequenceInsert", "Identity"):
            value, added = node.inputs[0], added + (node.key != "Identity")
        return before + self.trips * added if value is self.body.inputs[2 + output] else None

    def stacked(self, output: int, item: Fact, axis: int, declared: ValueInfoProto | None) -> Fact:
        if self.failure is not None or item.shape is None:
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
        found = [origins[symbol.name] for symbol in dim.symbols] if isinstance(dim, Expr) else []
        # The body may overwrite a mutable value from outside, though not its shape.
        return any(
            self._inside(value) or (value.mutable and kind in ("element", "size"))
            for kind, value, *_ in found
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
        failed = self.failure.outputs[:1] if self.failure is not None else ()
        causes = inner.causes.union(Need(value, "shape") for value in failed if value is not ABSENT)
        return Fact(TensorType(dtype, None), causes=self._outer(output, causes))


def _scalar_shape(formal: Value, given: Fact | None) -> tuple[int, ...]:
    """A runtime passes the trip number and the condition as [1] to a body that declares so.

    Where the body declares no shape, the node's input decides.
    """
    if formal.info and (declared := formal.info.type.tensor_type).HasField("shape"):
        return (1,) if declared.shape.dim else ()
    return (1,) if given is not None and given.shape else ()


def _bare(type_: Type) -> Type:
    """Without the shapes, the items and the presence: all that a trip can change."""
    if isinstance(type_, SequenceType | OptionalType):
        return type(type_)(_bare(type_.element))
    return map_tensors(type_, lambda tensor: TensorType(tensor.dtype, None))


def _valued(fact: Fact) -> bool:
    return fact.constant is not None or fact.symbolic is not None


def _map_dims(type_: Type, change: Callable[[int, Dim], Dim]) -> Type:
    def tensor(old: TensorType) -> TensorType:
        if old.shape is None:
            return old
        return TensorType(old.dtype, tuple(change(*each) for each in enumerate(old.shape)))

    return map_tensors(type_, tensor)


def _loops_around(engine: Engine, body: Graph) -> int:
    """Besides the body's own, and counted through calls of functions."""
    depth = -1
    while (node := engine.node_around(body)) is not None:
        depth += node.key in ("Loop", "Scan")
        body = node.graph
    return depth
