"""Applying one rewrite, wholly or not at all.

A rule only adds nodes and names replacements. If `safety` has no objection, the rewriter moves the
uses, hands the names on and clears away what is left unused. Otherwise it undoes the additions,
and notes why.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphopt.analyses import AnalysisCache, Queries
from graphopt.analyses.queries import input_positions
from graphopt.findings import GraphoptError, InternalError
from graphopt.ir import (
    ABSENT,
    Array,
    ArrayTensor,
    DType,
    Graph,
    Node,
    Tensor,
    TensorType,
    Value,
    is_visible,
    needs_copy,
)
from graphopt.ops import is_pure, is_removable
from graphopt.options.assumptions import Assumption
from graphopt.rewrite.journal import Change, Journal
from graphopt.rewrite.matching.trees import Match, Pattern, match_tree, onward
from graphopt.rewrite.safety import Inexact, Proposal, Refusal, noticed, refusal_of
from graphopt.runtimes import Target

Operand: TypeAlias = Value | Tensor | Array | Sequence[int] | None
"""Data becomes a constant, a sequence an int64 one, and None an input that is left out."""

Replacement: TypeAlias = Value | Sequence[Value | None] | None
"""What takes the place of a node's outputs. None leaves an output, or the whole node, alone."""

RuleFunction: TypeAlias = Callable[[Node, "Rewriter"], Replacement]

Parts: TypeAlias = Mapping[Pattern, Value]

_Wanted = TypeVar("_Wanted")

NO_PARTS: Parts = MappingProxyType({})
_SHARED_BYTES = 96  # Equal constants up to this size are made only once.


class Rewriter(Queries):
    root: Node  # The node that the running rule was offered.
    anchor: Node  # New nodes go just before it: the root, unless the rule says otherwise.

    def __init__(self, unit: AnalysisCache, target: Target, journal: Journal) -> None:
        super().__init__(unit)
        self.target = target
        self.journal = journal
        self.current_pass = ""
        self.strict = False  # Whether a faulty rewrite is an error, or is undone with a warning.
        self._proposal: Proposal | None = None
        self._mismatch: str | None = None
        self._shared: dict[Hashable, Value] = {}

    @property
    def _proposed(self) -> Proposal:
        if self._proposal is None:  # Most attempts end before they propose anything.
            self._proposal = Proposal()
        return self._proposal

    # Matching and declaring

    def match(self, pattern: Pattern, value: Value, given: Parts = NO_PARTS) -> Match | None:
        """The pattern's parts, if it describes how the value is computed. Some may be `given`."""
        return self._found(match_tree(pattern, [value], given, self))

    def match_after(self, pattern: Pattern, start: Value, given: Parts) -> Match | None:
        """A match that ends somewhere downstream, for a rule that is offered its rarest node."""
        return self._found(match_tree(pattern, onward(start, pattern.depth), given, self))

    def _found(self, found: Match | str | None) -> Match | None:
        if isinstance(found, Match):
            return found
        self._mismatch = found or self._mismatch
        return None

    def decline(self, reason: str) -> _Wanted | None:
        """Say why the rule doesn't fire, where a user could wonder. It gives None to return."""
        self._mismatch = reason
        return None

    def changes(self, inexact: Inexact) -> None:
        """Declare how this one rewrite may differ, if the rule's others don't."""
        self._proposed.inexact |= inexact

    def assumes(self, assumption: Assumption) -> None:
        """Declare what this one rewrite rests on, if the rule's others don't."""
        self._proposed.assumes |= assumption

    # Building

    def add(self, op_type: str, *inputs: Operand, **settings: Any) -> Value:
        """A new node's output. See `add_node`."""
        return self.add_node(op_type, inputs, 1, **settings).output

    def add_node(
        self, op_type: str, inputs: Iterable[Operand], count: int, **settings: Any
    ) -> Node:
        """A new node with `count` outputs. Outside ai.onnx, the operator is 'domain::Type'.

        A setting such as `axes` becomes an attribute or an input, whichever the opset has.
        One that is None is left out.
        """
        operands = [self._operand(operand) for operand in inputs]
        domain, _, op_type = op_type.rpartition("::")
        opset = self.opset_for(domain, op_type, operands, settings)
        positions = {} if domain else input_positions(op_type, opset)
        attributes = {}
        for name, setting in settings.items():
            if setting is None:
                continue
            if (index := positions.get(name)) is None:
                attributes[name] = _attribute(setting)
                continue
            if isinstance(setting, int | float):
                setting = np.array(setting, self.dtype(operands[0]).numpy)
            operands += [ABSENT] * (index + 1 - len(operands))
            operands[index] = self._operand(setting)
        while operands and operands[-1] is ABSENT:
            operands.pop()
        outputs = [Value() for _ in range(count)]
        return self.insert(Node(op_type, operands, outputs, attributes, opset=opset, domain=domain))

    def opset_for(
        self, domain: str, op_type: str, operands: Sequence[Value], settings: Mapping[str, Any]
    ) -> int:
        """The opset that a new node is written in."""
        return self.model.opsets.get(domain) or self.target.domains.get(domain, 0)

    def copy(self, node: Node, inputs: Iterable[Operand], **changed: Any) -> Node:
        """A node like one without subgraphs, on other inputs. A None drops that attribute."""
        merged = {**node.attributes, **changed}
        twin = Node(
            node.op_type,
            [self._operand(operand) for operand in inputs],
            [value if value is ABSENT else Value() for value in node.outputs],
            {name: _attribute(value) for name, value in merged.items() if value is not None},
            opset=node.opset,
            domain=node.domain,
            name=node.name,
            function=node.function,
        )
        twin.source, twin.origin = None if changed else node.source, node.origin
        self._proposed.originals[twin] = node
        return self.insert(twin)

    def insert(self, node: Node) -> Node:
        self._proposed.nodes.append(node)
        return self.anchor.graph.insert(node, self.anchor)

    def constant(self, data: Tensor | Array | Sequence[int], name: str = "") -> Value:
        """An initializer of the main graph. `name` is a wish, and for new data only."""
        if not isinstance(data, Tensor):
            data = ArrayTensor(np.asarray(data, None if hasattr(data, "dtype") else np.int64))
        shareable = data.dtype is not DType.STRING and data.nbytes <= _SHARED_BYTES
        key = data.fingerprint() if shareable else None
        value = self._shared.get(key)
        if value is None or value.constant is None or value.constant.fingerprint() != key:
            value = self.model.graph.add_initializer(Value(name), data)
            self._proposed.constants.append(value)
            if shareable:
                self._shared[key] = value
        return value

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Take over the contents of a copy (`clone_graph`, `instantiate`); return its outputs."""
        for formal, actual in zip(graph.inputs, inputs, strict=True):
            formal.replace_uses(actual)
        for value, tensor in [(v, v.constant) for v in graph.initializers]:
            if tensor is not None:
                self._proposed.constants.append(self.anchor.graph.add_initializer(value, tensor))
        outputs = list(graph.outputs)
        graph.set_outputs([])
        for node in list(graph):
            graph.remove(node)
            self._proposed.originals[node] = self.insert(node)
        return outputs

    def replace(self, old: Value, new: Value) -> None:
        """Have `new` take the place of a value other than the root's outputs."""
        self._proposed.replacements.append((old, new))

    # Applying

    def attempt(
        self,
        rule: str,
        node: Node,
        function: RuleFunction,
        changes: Inexact = Inexact.NOT,
        assumes: Assumption = Assumption.NONE,
    ) -> bool:
        """Offer a node to a rule. Returns whether that changed the graph."""
        self.root = self.anchor = node
        self._proposal = self._mismatch = None
        journal = self.journal
        edits, nodes = journal.edits, journal.nodes
        try:
            result = function(node, self)
            if result is None and self._proposal is None:
                if self._mismatch is not None:
                    self._note(rule, Refusal(self._mismatch))
                return False
            self.changes(changes)
            self.assumes(assumes)
            results = [result] if isinstance(result, Value) else result or ()
            for old, new in zip(node.outputs, results, strict=False):
                if new is not None and old is not ABSENT:
                    self.replace(old, new)
            applied = self._settle(rule, self._proposed)
        except (GraphoptError, MemoryError):
            raise
        except Exception as error:
            raise InternalError(f"{self._where(rule)}: {error!r}") from error
        if applied:
            journal.record(Change(self.current_pass, rule, node.label), journal.nodes - nodes)
        else:
            journal.edits = edits
        return applied

    def permits(self, rule: str, node: Node, inexact: Inexact) -> bool:
        """For a rewrite of many nodes at once: whether this inner one's results may differ so."""
        self.root = node
        refusal = next((why for v in node.outputs for why in noticed(inexact, v, self)), None)
        if refusal is not None:
            self._note(rule, refusal)
        return refusal is None

    def erase_unused(self, values: Iterable[Value]) -> None:
        """Remove the producers of those values that nothing reads, and so on upstream."""
        stack = list(values)
        while stack:
            value = stack.pop()
            if value.uses or value is ABSENT:
                continue
            node = value.producer
            if node is None:
                if value.initializer is not None and not (value.is_input or value.mutable):
                    value.graph.remove_initializer(value)
            elif node.live and not any(v.uses for v in node.outputs) and is_removable(node):
                self._erase(node, stack)

    def _erase(self, node: Node, orphans: list[Value]) -> None:
        orphans += node.inputs
        if node.subgraphs:
            orphans += node.captures()
        node.graph.remove(node)

    def _settle(self, rule: str, proposal: Proposal) -> bool:
        """Make the rewrite, or undo what it added."""
        pairs = [pair for pair in proposal.replacements if self._is_worthwhile(*pair)]
        # The new nodes take over any effects of the root, so either it goes or they do.
        takes_over = not is_pure(self.root)
        if takes_over and {v for v in self.root.outputs if v.uses} - {old for old, _ in pairs}:
            pairs = []
        proposal.replacements = pairs
        if (refusal := self._refusal(proposal)) is not None:
            self._note(rule, refusal)
            pairs = []
        orphans = proposal.constants + [value for node in proposal.nodes for value in node.outputs]
        for node in reversed(proposal.nodes):
            if not pairs:
                node.graph.remove(node)
            elif node.domain and node.function is None:
                self.model.opsets.setdefault(node.domain, node.opset)
        for old, new in pairs:
            _hand_over(old, new)
            self._move_uses(old, new)
            orphans.append(old)
        if pairs and takes_over:
            self._erase(self.root, orphans)
        self.erase_unused(orphans)
        return bool(pairs)

    def _refusal(self, proposal: Proposal) -> Refusal | None:
        if not proposal.replacements:
            return None if self._mismatch is None else Refusal(self._mismatch)
        for old, new in proposal.replacements:
            if not _comes_in_time(old, new):
                reason = f"the replacement of '{old.name}' comes after one of its uses"
                return Refusal(reason, is_fault=True)
        for node in proposal.nodes:
            for value in node.inputs:
                if value is not ABSENT and not is_visible(value, node):
                    reason = f"a new {node.key} reads '{value.name}' before it is computed"
                    return Refusal(reason, is_fault=True)
        return refusal_of(proposal, self.root, self, self.target)

    def _note(self, rule: str, refusal: Refusal) -> None:
        if refusal.is_fault and self.strict:
            raise InternalError(f"{self._where(rule)}: {refusal.reason}")
        self.journal.refusals.setdefault(rule, {})[self.root] = refusal

    def _move_uses(self, old: Value, new: Value) -> None:
        if needs_copy(old, new):
            # Left to `settle_names`, the copy would come too late for the passes to see it.
            copy = old.graph.insert(Node("Identity", [new], [Value()], opset=self.opset))
            sink = old.graph.sink
            for index in [index for user, index in old.uses if user is sink]:
                sink.set_input(index, copy.output)
        old.replace_uses(new)

    def _is_worthwhile(self, old: Value, new: Value) -> bool:
        if old is new or old.mutable or new.mutable:
            return False
        if not old.uses:
            return old.producer is self.root and not any(v.uses for v in self.root.outputs)
        if not needs_copy(old, new):
            return True
        # An output needs a node of its own: an Identity, which only tensors have in every opset.
        is_copy = old.producer is None or old.producer.key in ("Identity", "Constant")
        return not is_copy and isinstance(self.fact(old).type, TensorType) and self.opset > 0

    def _operand(self, operand: Operand) -> Value:
        if operand is None:
            return ABSENT
        return operand if isinstance(operand, Value) else self.constant(operand)

    def _where(self, rule: str) -> str:
        return f"rule '{rule}' of pass '{self.current_pass}', at node {self.root.label}"


def _comes_in_time(old: Value, new: Value) -> bool:
    return all(is_visible(new, user) for user, _ in old.uses)


def _hand_over(old: Value, new: Value) -> None:
    """A new value, and its new node, go on under the names of those they replace."""
    if new.name or new.graph is not old.graph:
        return
    new.name, new.info = old.name, old.info
    before, after = old.producer, new.producer
    if before is not None and after is not None and after.origin is None and not after.name:
        after.name, after.origin = before.name, before.origin


def _attribute(setting: Any) -> Any:
    if isinstance(setting, np.ndarray):
        return ArrayTensor(setting)
    if isinstance(setting, list | tuple | range):
        return tuple(map(_attribute, setting))
    if isinstance(setting, np.generic):
        setting = setting.item()
    if isinstance(setting, float):
        return float(np.float32(setting))  # As the file will hold it.
    return int(setting) if isinstance(setting, int) else setting
