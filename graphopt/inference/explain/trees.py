"""Why a variable has its shape, is unknown or failed, as a short tree of plain text."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphopt.findings import UsageError
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Inference
from graphopt.inference.explain.blocking import chain, describe_root
from graphopt.inference.explain.diagnosis import failure_finding
from graphopt.inference.explain.provenance import Provenance, read_for
from graphopt.inference.explain.roots import Roots, in_order
from graphopt.inference.explain.source_lines import source_of
from graphopt.inference.pins.applying import find_variable
from graphopt.ir import ABSENT, Node, Value, tensors_in
from graphopt.ops import Need
from graphopt.phrases import listed
from graphopt.symbolic import INT64_MAX, Dim, Expr, Symbol, symbols_of

_LISTED = 3  # Of causes, and of model inputs.
_CHAIN_END = 2
_SHOWN_ELEMENTS = 16


class Explanation(NamedTuple):
    text: str
    children: tuple[Explanation, ...] = ()


def explain(inference: Inference, subject: Value | str) -> Explanation:
    """`subject` is a variable, or the name of a variable or of a symbol."""
    inference.settle()
    explainer = _Explainer(inference)
    if isinstance(subject, Value):
        return explainer.variable(subject)
    names = dict.fromkeys(value.name for value in inference.variables())
    if subject in names:
        return explainer.variable(find_variable(inference, subject))
    if (symbol := inference.symbols.find(subject)) is not None:
        return explainer.symbol(symbol)
    raise UsageError.unknown("variable", subject, [*names, *inference.symbols.names()])


class _Explainer:
    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self.provenance = Provenance(inference)
        self.roots = Roots(inference)

    def variable(self, value: Value) -> Explanation:
        inference, node = self.inference, value.producer
        fact = inference.fact(value)
        if node is not None and node in inference.failures:
            return Explanation(f"{value.name} could not be inferred", (self._error(node),))
        children = [*self._context(value)]
        children += (self._dim(value, axis, dim) for axis, dim in enumerate(fact.shape or ()))
        if fact.shape is None:
            dims = [dim for tensor in tensors_in(fact.type) for dim in tensor.shape or ()]
            children += self._symbols(dims)
        if fact.symbolic is not None and fact.symbolic.size <= _SHOWN_ELEMENTS:
            children.append(Explanation(f"its value is {fact.symbolic.tolist()}"))
        elif fact.constant is not None and fact.constant.size <= _SHOWN_ELEMENTS:
            children.append(Explanation(f"its value is {fact.constant.numpy().tolist()}"))
        children += self._causes(value, inference.missing(value))
        return Explanation(f"{value.name}: {fact.type}", tuple(children))

    def symbol(self, name: str) -> Explanation:
        inference = self.inference
        origin, children = inference.symbols.origins[name], []
        if name in inference.symbols.pinned:
            children.append(Explanation(f"it is pinned to {inference.symbols.pinned[name]}"))
        users = [
            (value, symbol)
            for value in inference.variables()
            for symbol in symbols_of(inference.fact(value).shape or ())
            if symbol.name == name
        ]
        if users:
            children += map(Explanation, _limits(users[0][1]))
            names = listed([value.name for value, _ in users], _LISTED)
            children.append(Explanation(f"it is in the shape of {names}"))
        if origin.kind != "input":
            needs = inference.symbols.missing(origin.causes)
            children += self._causes(users[0][0] if users else origin.value, needs)
        return Explanation(self._origin(name), tuple(children))

    def _context(self, value: Value) -> Iterator[Explanation]:
        inference, node = self.inference, value.producer
        around = inference.node_around(value.graph)
        if node is not None:
            where = source_of(node)
            yield Explanation(f"from {node.title}" + (f", exported from {where}" if where else ""))
        elif value.is_input:
            yield Explanation(f"an input of {around.title if around else 'the model'}")
        elif value.initializer is not None:
            yield Explanation("an initializer")
        if around is not None and node is not None:
            never = (
                ", where it never runs" if inference.reach_of(value.graph) is Reach.NEVER else ""
            )
            yield Explanation(f"inside {around.title}{never}")

    def _dim(self, value: Value, axis: int, dim: Dim) -> Explanation:
        if isinstance(dim, Symbol):
            return Explanation(f"axis {axis}: {self._origin(dim.name)}")
        source = self.provenance.source(value, axis)
        phrase = self.provenance.phrase(value, axis) or "is given by the file or by a pin"
        children = list(self._symbols([dim]))
        node = source.value.producer
        if source.axis is not None and node is not None and node.inputs:
            read = [v for v in node.inputs if v is not ABSENT][:_LISTED]
            listed = ", ".join(f"{v.name}: {self.inference.fact(v).type}" for v in read)
            children.insert(0, Explanation(f"out of {listed}"))
        return Explanation(f"axis {axis}: {dim} {phrase}", tuple(children))

    def _symbols(self, dims: Sequence[Dim]) -> Iterator[Explanation]:
        for name in sorted(symbol.name for symbol in symbols_of(dims)):
            yield Explanation(self._origin(name))

    def _origin(self, name: str) -> str:
        kind, value, position, _, reason = self.inference.symbols.origins[name]
        if kind == "input":
            return f"{name} is axis {position} of the input {value.name}"
        if kind == "dim":
            place = value.producer.title if value.producer else value.name
            return f"{name} arises at {place}, and {reason}"
        single = self.inference.fact(value).size == 1
        element = f"the value of {value.name}" if single else f"element {position} of {value.name}"
        return f"{name} is {element}" + (", taken as a size" if kind == "size" else "")

    def _causes(self, value: Value, needs: frozenset[Need]) -> Iterator[Explanation]:
        roots = in_order(self.roots.behind(needs))
        roots.sort(key=lambda root: not self.roots.is_error(root))
        for root in roots[:_LISTED]:
            yield self._cause(value, root)
        if len(roots) > _LISTED:
            yield Explanation(f"and {len(roots) - _LISTED:,} more causes")

    def _cause(self, value: Value, root: Need) -> Explanation:
        inference, source = self.inference, root.variable
        blocked = self.roots.blocked.get(root, [])
        path = chain(blocked[: blocked.index(value) + 1]) if value in blocked else [value]
        first = path[0]
        path = path[path.index(source) :] if source in path else [source, *path]
        children = [Explanation(f"by way of {_collapsed(path)}")] if len(path) > 1 else []
        if (node := source.producer) is not None and node in inference.failures:
            return Explanation("blocked by an error", (self._error(node), *children))
        if self.roots.is_error(root):
            cycle = f"the graph has a cycle: {source.name} depends on its own result"
            text = cycle if source.producer else f"nothing defines {source.name}"
            return Explanation(f"blocked by an error: {text}", tuple(children))
        reason, hint = describe_root(inference, root, first)
        children += self._from_inputs(source)
        children.append(Explanation(f"to fix: {hint}"))
        is_knock_on = source is not value and root.what == "shape"
        lead = f"needs the shape of {source.name}:" if is_knock_on else "unknown, because"
        return Explanation(f"{lead} {reason}", tuple(children))

    def _from_inputs(self, target: Value) -> Iterator[Explanation]:
        """The shortest ways from the model's inputs, by way of data."""
        inference = self.inference
        toward: dict[Value, Value] = {target: target}
        waiting, found = deque([target]), []
        while waiting:
            value = waiting.popleft()
            if value.is_input and value.graph is inference.model.graph and value is not target:
                found.append(value)
            for earlier in read_for(inference, value):
                if earlier not in toward and inference.fact(earlier).constant is None:
                    toward[earlier] = value
                    waiting.append(earlier)
        for start in found[:_LISTED]:
            path = [start]
            while path[-1] is not target:
                path.append(toward[path[-1]])
            yield Explanation(f"from the input {_collapsed(path)}")
        if len(found) > _LISTED:
            yield Explanation(f"and from {len(found) - _LISTED:,} more inputs")

    def _error(self, node: Node) -> Explanation:
        finding = failure_finding(self.inference, node)
        text = f"{finding.severity}[{finding.code}] {node.title}: {finding.message}"
        return Explanation(text, tuple(map(Explanation, finding.details)))


def _collapsed(path: Sequence[Value]) -> str:
    names = [value.name for value in path]
    if len(names) > 2 * _CHAIN_END + 1:
        names[_CHAIN_END:-_CHAIN_END] = [f"({len(names) - 2 * _CHAIN_END:,} more)"]
    return " -> ".join(names)


def _limits(symbol: Symbol) -> Iterator[str]:
    if symbol.lo > 0:
        yield f"it is at least {symbol.lo}"
    if isinstance(symbol.limit, Expr) or symbol.limit < INT64_MAX:
        yield f"it is at most {symbol.limit}"
