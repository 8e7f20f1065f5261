"""Constant folding, within a limit on the file's growth.

Connected constant nodes are weighed as a whole: the bytes of the results that the rest of the
graph reads, against the bytes of the constants and nodes that would go. So a large intermediate
is no obstacle, and a weight that something else still reads earns no credit.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from graphopt.io import SparseTensor, stored_size
from graphopt.ir import ABSENT, DType, Graph, Node, Tensor, Value
from graphopt.ops import Fact, is_pure
from graphopt.ops.core.traits import MEASURES
from graphopt.pipeline import Unit, graph_pass
from graphopt.rewrite import (
    Inexact,
    Refusal,
    Rewriter,
    editable_graphs,
)
from graphopt.rewrite.building.folding import NODE_BYTES, compute, is_computable, work_of

_DEFAULT_GROWTH = 256_000  # Or 1% of the file, if that is more.
_MIN_WORK = 1 << 28


class Growth(NamedTuple):
    """The bytes that folding may add to the file, where the user says."""

    limit: int | None = None


@dataclass
class _Ledger:
    """What folding has used up in this run, and the nodes that it tried in vain."""

    file_size: int = 0
    growth: int = 0
    work: int = 0
    declined: set[Node] = field(default_factory=set)
    inexact: set[Node] = field(default_factory=set)  # They wait until nothing minds their rounding.

    def has_tried(self, node: Node) -> bool:
        return node in self.declined or node in self.inexact

    @property
    def is_exhausted(self) -> bool:
        return self.work > _MIN_WORK and self.work > 8 * self.file_size


@graph_pass("fold-constants", needs=("shapes",))
def fold_constants(unit: Unit) -> None:
    """Replace whatever can be computed now by its value, the cheapest first, within --max-growth.

    Quantized and float16 weights keep their small form. What the target lacks goes first.
    """
    ledger, limit = unit.state(_Ledger), unit.option(Growth).limit
    ledger.file_size = ledger.file_size or stored_size(unit.model)
    if limit is None:
        limit = max(ledger.file_size // 100, _DEFAULT_GROWTH)
    folder = _Folder(unit.edit, ledger)
    growing: list[tuple[bool, int, list[Node]]] = []
    for graph in editable_graphs(unit):
        for group in _connected(folder.fold_small(graph)):
            growth = folder.growth(group)
            may_stay = not any(map(folder.must_go, group))
            if growth > 0 and not (may_stay and folder.copies_weight(group)):
                growing.append((may_stay, growth, group))
            elif growth > 0 or not folder.fold(group):
                folder.fold_parts(group)
    kept = unit.journal.refusals["fold-large-constant"] = {}
    needed = 0
    for _, growth, group in sorted(growing, key=lambda entry: entry[:2]):
        if ledger.growth + growth > limit:
            needed = max(needed, ledger.growth) + growth
            kept[group[-1]] = Refusal("the file would grow past its limit", growth=needed)
            folder.fold_parts(group)
        elif folder.fold(group):
            ledger.growth += growth
        else:
            folder.fold_parts(group)


class _Folder:
    def __init__(self, edit: Rewriter, ledger: _Ledger) -> None:
        self.edit = edit
        self.ledger = ledger
        self.computable: set[Value] = {ABSENT}
        self.dequantized: set[Value] = set()

    def fold_small(self, graph: Graph) -> list[Node]:
        """Fold the small values that inference knows. Returns the other constant nodes."""
        self.edit.inference.settle()
        candidates = [node for node in graph if self._is_candidate(node)]
        # From the end, so that no constant is made for a node that is about to go.
        for node in reversed(candidates):
            if node.live:
                known = {value: self.edit.fact(value).constant for value in node.outputs}
                small = {v: t for v, t in known.items() if t and t.nbytes <= NODE_BYTES}
                self._replace("fold-known-value", node, small)
        return [n for n in candidates if n.live and self.computable.issuperset(n.outputs)]

    def must_go(self, node: Node) -> bool:
        return self.edit.target.objection(node, self.edit.fact) is not None

    def growth(self, group: Sequence[Node]) -> int:
        """The bytes that folding these nodes would add to the file."""
        freed = self._total(_weights(group)[0]) + NODE_BYTES * len(group)
        return self._total(_results(group)) - freed

    def copies_weight(self, group: Sequence[Node]) -> bool:
        """Whether the results are as large as the weights that would have to stay."""
        return 0 < self._total(_weights(group)[1]) <= self._total(_results(group))

    def fold(self, group: Sequence[Node], results: Iterable[Value] | None = None) -> bool:
        """Replace what others read of these nodes. Returns whether it could be computed."""
        wanted = list(_results(group) if results is None else results)
        tensors = self._evaluate(group, wanted)
        if tensors is None:
            return False
        for node in reversed(group):
            if node.live:
                self._replace("fold-expression", node, tensors)
        return True

    def fold_parts(self, group: Sequence[Node]) -> None:
        """Of a group that can't go as a whole, fold what costs nothing."""
        fact = self.edit.fact
        small = [v for node in group for v in node.outputs if _bytes(fact(v)) <= NODE_BYTES]
        self.fold(group, [value for value in small if value.uses])
        for node in group:
            if node.live and self.growth([node]) <= 0:
                self.fold([node])

    def _is_candidate(self, node: Node) -> bool:
        """Also notes which outputs can be computed, and turns a Constant into an initializer."""
        edit, computable = self.edit, self.computable
        if node.key == "Constant":
            _lift(node, edit)
            tensor = edit.fact(node.output).constant if node.live else None
            if tensor is not None and type(tensor) is not SparseTensor:
                computable.add(node.output)
            return False
        for value in node.inputs:
            if value not in computable and value.constant is None:
                break
        else:
            return self._is_constant_node(node)
        for value in node.outputs:
            if edit.fact(value).constant is not None:
                return self._is_known_node(node)
        return False

    def _is_constant_node(self, node: Node) -> bool:
        if any(self.edit.fact(v).constant is not None for v in node.outputs):
            return self._is_known_node(node)
        if node.subgraphs or node in self.ledger.declined or not self._may_fold(node):
            return False
        if node in self.ledger.inexact:
            if not self._may_round(node):
                return False
            self.ledger.inexact.remove(node)
        stored = (value.constant for value in node.inputs)
        if not all(t is None or (t.available and type(t) is not SparseTensor) for t in stored):
            return False
        if not is_computable(self.edit.inference.site(node)):
            return False
        self.computable.update(node.outputs)
        return True

    def _is_known_node(self, node: Node) -> bool:
        if not self._may_fold(node):
            return False
        self.computable.update(v for v in node.outputs if self.edit.fact(v).constant is not None)
        return True

    def _may_fold(self, node: Node) -> bool:
        reads_values = node.key not in MEASURES
        is_compact = _dequantizes(node, self.edit) and self._may_stay_compact(node)
        if is_compact or (reads_values and not self.dequantized.isdisjoint(node.inputs)):
            self.dequantized.update(value for value in node.outputs if value is not ABSENT)
            return False
        return bool(node.outputs) and is_pure(node) and not _hides_ambiguity(node, self.edit)

    def _may_stay_compact(self, node: Node) -> bool:
        target = self.edit.target
        if node.key != "Cast" or target.name is None:
            return not target.forbids(node.key)
        # A target's forms count on a known value being folded.
        return self.edit.fact(node.output).constant is None and not self.must_go(node)

    def _evaluate(self, group: Sequence[Node], wanted: list[Value]) -> dict[Value, Tensor] | None:
        fact, ledger = self.edit.fact, self.ledger
        # The last node to need each value, after which it needn't be held.
        needed: dict[Value, Node | None] = dict.fromkeys(wanted)
        steps = []
        for node in reversed(group):
            if any(
                v in needed and fact(v).constant is None for v in node.outputs if v is not ABSENT
            ):
                steps.append(node)
                for value in node.inputs:
                    needed.setdefault(value, node)
        tensors = {v: tensor for v in needed if (tensor := fact(v).constant) is not None}
        for node in reversed(steps):
            ready = all(value in tensors or value is ABSENT for value in node.inputs)
            if not ready or ledger.has_tried(node) or ledger.is_exhausted:
                return None
            site = self.edit.inference.site(node)
            ledger.work += work_of(site)
            outputs = compute(site, [tensors.get(value) for value in node.inputs])
            if outputs is None or (site.is_approximate and not self._may_round(node)):
                (ledger.declined if outputs is None else ledger.inexact).add(node)
                return None
            tensors.update(pair for pair in zip(node.outputs, outputs, strict=True) if pair[0].uses)
            for value in node.inputs:
                if needed[value] is node:
                    tensors.pop(value, None)
        return {value: tensors[value] for value in wanted}

    def _may_round(self, node: Node) -> bool:
        return self.edit.permits("fold-expression", node, Inexact.ROUNDING)

    def _total(self, values: Iterable[Value]) -> int:
        return sum(_bytes(self.edit.fact(value)) for value in values)

    def _replace(self, rule: str, node: Node, tensors: dict[Value, Tensor]) -> None:
        if any(value.uses and value in tensors for value in node.outputs):
            self.edit.attempt(rule, node, partial(_as_constants, tensors))


def _as_constants(tensors: dict[Value, Tensor], node: Node, edit: Rewriter) -> list[Value | None]:
    results: list[Value | None] = []
    for value in node.outputs:
        tensor = tensors.get(value) if value.uses else None
        if tensor is None:
            results.append(None)
        elif _is_output(value) and edit.opset >= 9:  # Before that, Constant holds only floats.
            results.append(edit.add("Constant", value=tensor))
        else:
            results.append(edit.constant(tensor))
    return results


def _lift(node: Node, edit: Rewriter) -> None:
    """The variable itself becomes an initializer, so that its users and its fact stay."""
    value = node.output
    tensor = edit.fact(value).constant
    if tensor is None or type(tensor) is SparseTensor or node.protected or _is_output(value):
        return
    if node.graph.owner is not None and edit.model.ir_version < 4:
        return  # It would have to be listed among the subgraph's inputs.
    node.graph.remove(node)
    value.producer = None
    node.graph.add_initializer(value, tensor)


def _is_output(value: Value) -> bool:
    sink = value.graph.sink
    return any(user is sink for user, _ in value.uses)


def _dequantizes(node: Node, edit: Rewriter) -> bool:
    """Whether the node turns a weight that is stored small into floats."""
    if node.key not in ("Cast", "CastLike"):
        return node.op_type == "DequantizeLinear"
    before, after = edit.fact(node.inputs[0]), edit.fact(node.output)
    is_compact = before.dtype.bits <= 16 and before.dtype is not DType.BOOL
    return is_compact and _bytes(after) > max(_bytes(before), NODE_BYTES)


def _hides_ambiguity(node: Node, edit: Rewriter) -> bool:
    """Whether it gives a Reshape a -1 beside a true 0: a constant one fails the checker."""
    target = node.outputs[0]
    readers = (user for user, index in target.uses if index == 1 and user.key == "Reshape")
    if not any(reshape.attributes.get("allowzero") for reshape in readers):
        return False
    return {0, -1} <= set(edit.ints(target) or ())


def _bytes(fact: Fact) -> int:
    if fact.constant is not None:
        return fact.constant.nbytes
    return ((fact.size or 0) * fact.dtype.bits + 7) // 8


def _results(group: Sequence[Node]) -> list[Value]:
    members = set(group)
    outputs = (value for node in group for value in node.outputs)
    return [value for value in outputs if any(user not in members for user, _ in value.uses)]


def _weights(group: Sequence[Node]) -> tuple[list[Value], list[Value]]:
    """The stored weights that only these nodes read, and those that others read too."""
    reads = Counter(value for node in group for value in node.inputs)
    large = [v for v in reads if v.constant is not None and v.constant.nbytes > NODE_BYTES]
    own = [value for value in large if reads[value] == len(value.uses)]
    return own, [value for value in large if reads[value] != len(value.uses)]


def _connected(nodes: Sequence[Node]) -> list[list[Node]]:
    """The groups that are linked by an edge or by a weight that they share, each in order."""
    leaders = {node: node for node in nodes}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    readers: dict[Value, Node] = {}
    for node in nodes:
        for value in node.inputs:
            if value.producer in leaders:
                leaders[leader(node)] = leader(value.producer)
            elif value.constant is not None and value.constant.nbytes > NODE_BYTES:
                leaders[leader(node)] = leader(readers.setdefault(value, node))
    groups: dict[Node, list[Node]] = {}
    for node in nodes:
        groups.setdefault(leader(node), []).append(node)
    return list(groups.values())
