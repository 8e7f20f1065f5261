"""One rank's variables, each related to the original's."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from fractions import Fraction
from functools import cached_property

import numpy as np

from graphopt.inference import Inference
from graphopt.ir import ABSENT, Node, TensorType, Value
from graphopt.ops import Commutative, Effect, Fact, effect_of, is_a, operator_of
from graphopt.ops.core.aliasing import written_by
from graphopt.ops.core.traits import MEASURES
from graphopt.placement import sums
from graphopt.placement.axes import FLOATS
from graphopt.placement.constants import is_data, scalar_of
from graphopt.placement.facts import Fault, Known, LostError, Placement
from graphopt.placement.matching import Match
from graphopt.placement.original import Computation, Original
from graphopt.placement.tracing import Operation, Tracer
from graphopt.placement.views import View, joined
from graphopt.placement.vocabulary import masked_lookup
from graphopt.placement.weights import UnknownDataError
from graphopt.replica.pairing import collective_of
from graphopt.replica.rendezvous import Call, call_of

_MARKER = "com.microsoft::MegatronF"
_MAX_SEARCHES = 8  # For one node's weights, among the original's nodes on the same inputs.


class Rank(Tracer):
    def __init__(
        self,
        inference: Inference,
        original: Original,
        place: tuple[int, int],
        inputs: Mapping[Value, Placement],
    ) -> None:
        super().__init__(inference, original.constants)
        self.original = original
        self.number, self.count = place
        self.known.update(inputs)
        self.faults: list[Fault] = []  # Those that matter even if no output depends on them.
        # Every lost node. Even one that no output needs may fail where the original runs.
        self.risks: dict[Node, Fault] = {}
        self.skips_collectives = False  # Then the other ranks only seem to be stuck.
        # By name: the original's weight, as its node reads it, and this rank's part of that.
        self.weights: dict[str, tuple[str, View, View]] = {}
        self.masks_ids = False
        self._matched: set[Computation] = set()

    def run(self) -> Generator[Call, list[Known], None]:
        for node in self.nodes(self.inference.model.graph):
            try:
                if (failure := self.inference.failures.get(node)) is not None:
                    raise self._fatal(
                        node, self._earlier(node) or Fault(node, f"it can't run: {failure}")
                    )
                if effect_of(node) is Effect.PURE or node.key == _MARKER:
                    self._trace_or_look_up(node)
                else:
                    yield from self._exchange(node)
            except LostError as error:
                self.risks[node] = error.fault._replace(telling=False)
                self.known.update(dict.fromkeys(node.outputs, error.fault))
            self.known.pop(ABSENT, None)

    def compute(self, operation: Operation) -> list[Placement]:
        orders = [operation]
        if is_a(operation.node, Commutative):
            orders.append(
                operation._replace(operands=operation.operands[::-1], names=operation.names[::-1])
            )
        candidates = sorted(self.original.candidates(operation), key=self._matched.__contains__)
        has_weights = any(each and is_data(each.view) for each in operation.operands)
        misses: list[tuple[tuple[int, bool], Fault]] = []
        for search in (False, True) if has_weights else (False,):
            for candidate in candidates[:_MAX_SEARCHES] if search else candidates:
                for order in orders:
                    match = Match(order, candidate, self.number, self.count, search=search)
                    try:
                        results = match.results()
                    except LostError as error:
                        misses.append(((match.progress, search), error.fault))
                    except UnknownDataError:
                        message = (
                            "a weight that it reads is computed in a way that can't be followed"
                        )
                        misses.append(
                            ((0, search), Fault(operation.source, message, telling=False))
                        )
                    else:
                        self._matched.add(candidate)
                        self.weights |= match.weights
                        return results
        if (own := self._own_step(operation)) is not None:
            return [own]
        raise LostError(
            max(misses, key=lambda miss: miss[0])[1] if misses else _unmatched(operation)
        )

    def _own_step(self, operation: Operation) -> Placement | None:
        """What only the ranks do: scale a sum, or put parts together."""
        node, given = operation.node, [each for each in operation.operands if each is not None]
        if node.key == "Concat" and not any(each.terms or not each.view.axes for each in given):
            axis = node.attributes["axis"] % len(given[0].view.axes)
            view = joined([each.view for each in given], axis)
            return view and Placement(view)
        for value, other in {"Mul": (given, given[::-1]), "Div": (given,)}.get(node.key, ()):
            dtype, number = value.view.root.dtype, scalar_of(other.view)
            fits = value.view.is_ranked and len(other.view.axes) <= len(value.view.axes)
            if number and np.isfinite(number) and dtype in FLOATS and fits and not other.terms:
                factor = Fraction(number) if node.key == "Mul" else 1 / Fraction(number)
                # One over the number of ranks is rounded in the file.
                shares = (Fraction(1, count) for count in range(2, self.count + 1))
                near = (s for s in shares if np.array(float(s), dtype.numpy).item() == factor)
                return sums.scaled(value, next(near, factor), operation.source)
        return None

    @cached_property
    def _lookups(self) -> list[Computation]:
        return self.original.all_of("Gather")

    def _trace_or_look_up(self, node: Node) -> None:
        try:
            self.trace(node)
        except LostError:
            if (found := masked_lookup(self, node, self._lookups)) is None:
                raise
            self.known[node.output], self.masks_ids = found, True
            # Its steps were lost on their own, but have now been tried on every id.
            self.risks = {n: fault for n, fault in self.risks.items() if not _leads_to(n, node)}

    def _exchange(self, node: Node) -> Generator[Call, list[Known], None]:
        exchange = collective_of(node)
        if exchange is None or exchange.kind in ("send", "recv", "sharded"):
            fault = Fault(node, _why_opaque(effect_of(node)), telling=False)
            raise LostError(fault) if effect_of(node) is Effect.RANDOM else self._fatal(node, fault)
        for index in written_by(node):
            if (reader := _other_reader(node.inputs[index], node)) is not None:
                message = f"it overwrites `{node.inputs[index].name}`, which {reader}"
                self.faults.append(Fault(node, message, hint="pass it a copy"))
        operands = [self.of(value) for value in node.inputs]
        if (call := call_of(node, exchange, self.number, self.count, operands)) is None:
            message = f"the file doesn't say with whom rank {self.number} exchanges data"
            raise self._fatal(node, Fault(node, message, telling=False))
        results = yield call
        if len(results) < len(node.outputs):
            raise self._fatal(node, Fault(node, "it has more outputs than the group has inputs"))
        for value, result in zip(node.outputs, results, strict=False):
            self.known[value] = result
            if isinstance(result, Fault):
                self.faults.append(result)  # The ranks may not agree on its shape.
            elif result.view.is_ranked and value is not ABSENT:
                self._tell_inference(value, TensorType(result.view.root.dtype, result.view.shape))

    def _tell_inference(self, value: Value, type_: TensorType) -> None:
        """Not every collective says how many ranks take part."""
        if self.inference.fact(value).type != type_:
            self.inference.assume(value, lambda fact: Fact(type_))

    def _earlier(self, node: Node) -> Fault | None:
        """What has gone wrong with a node's inputs already."""
        known = [self.of(value) for value in node.inputs if value is not ABSENT]
        faults = [each if isinstance(each, Fault) else each.suspect for each in known]
        return min(filter(None, faults), key=Fault.order, default=None)

    def _fatal(self, node: Node, fault: Fault) -> LostError:
        self.faults.append(fault)
        self.skips_collectives |= effect_of(node) is not Effect.PURE
        return LostError(fault)


def _unmatched(operation: Operation) -> Fault:
    given = [each for each in operation.operands if each is not None]
    for each in given:
        if each.suspect or each.terms:
            return each.suspect or sums.unfinished(each, operation.source)
    names = ", ".join(f"`{name}`" for name in operation.names if name)
    message = f"the original has no {operation.node.op_type} of what it reads, {names}"
    return Fault(operation.source, message, telling=False)


def _why_opaque(effect: Effect) -> str:
    if effect & Effect.UNKNOWN:
        return "it is an unknown operator, or holds one"
    if effect & Effect.COLLECTIVE:
        return "it exchanges data in a way that only a run can follow"
    return "it overwrites its inputs" if effect & Effect.WRITES else "its results are random"


def _other_reader(value: Value, writer: Node) -> str | None:
    """Who else depends on a buffer that a collective works in, in words."""
    reader = writer
    while True:
        users = (user for user, _ in value.uses if user.key not in MEASURES)
        for user in users:
            earlier = user.graph is writer.graph and _leads_to(user, writer)
            if user is not reader and not (earlier and not _may_alias(user)):
                return "is an output too" if user.is_sink else f"{user.title} reads too"
        if value.producer is None:
            is_fed = value.is_input and value.initializer is None and value.graph.source is not None
            return None if is_fed and value.graph.owner is None else "outlives it"
        if value.producer.key == "Constant":
            return "outlives it"
        if not _may_alias(value.producer):
            return None
        reader = value.producer
        if reader.subgraphs or reader.function or len(reader.outputs) > 1:
            return "may be in use elsewhere"
        value = reader.inputs[0]


def _may_alias(node: Node) -> bool:
    operator = operator_of(node)
    return operator is None or bool(operator.aliases or operator.writes or node.subgraphs)


def _leads_to(earlier: Node | None, later: Node) -> bool:
    """Whether one node's results go into another's."""
    pending, seen = [later], {later}
    while earlier is not None and pending:
        for node in (value.producer for value in pending.pop().inputs):
            if node is earlier:
                return True
            if node is not None and node not in seen and node.position > earlier.position:
                seen.add(node)
                pending.append(node)
    return False
