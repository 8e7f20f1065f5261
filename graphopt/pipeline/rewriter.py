"""Applying one rewrite, wholly or not at all.

A rule only adds nodes and names replacements. The rewriter checks these against inference, moves
the uses, hands the names on and clears away what is left unused; or else undoes the additions.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from graphopt.findings import GraphoptError, InternalError
from graphopt.inference import Inference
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
from graphopt.pipeline.journal import Change
from graphopt.pipeline.queries import Queries, input_positions
from graphopt.pipeline.registry import RuleFunction
from graphopt.symbolic import equal

if TYPE_CHECKING:
    from graphopt.pipeline.unit import Unit

Operand: TypeAlias = Value | Tensor | Array | Sequence[int] | None
"""Data becomes a constant, a sequence an int64 one, and None an input that is left out."""

_SHARED_BYTES = 96  # Equal constants up to this size are made only once.


class Rewriter(Queries):
    root: Node  # The node that the running rule was offered.
    anchor: Node  # New nodes go just before it: the root, unless the rule says otherwise.

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit.analysis(Inference))
        self.unit = unit
        self._nodes: list[Node] = []
        self._constants: list[Value] = []
        self._replacements: list[tuple[Value, Value]] = []
        self._shared: dict[Hashable, Value] = {}

    # Building

    def add(self, op_type: str, *inputs: Operand, **settings: Any) -> Value:
        """A new standard node's output. See `add_node`."""
        return self.add_node(op_type, inputs, 1, **settings).output

    def add_node(
        self, op_type: str, inputs: Iterable[Operand], count: int, **settings: Any
    ) -> Node:
        """A new standard node with `count` outputs.

        A setting such as `axes` becomes an attribute or an input, whichever the opset has.
        One that is None is left out.
        """
        operands = [self._operand(operand) for operand in inputs]
        positions = input_positions(op_type, self.opset)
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
        return self.insert(Node(op_type, operands, outputs, attributes, opset=self.opset))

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
        return self.insert(twin)

    def insert(self, node: Node) -> Node:
        self._nodes.append(node)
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
            self._constants.append(value)
            if shareable:
                self._shared[key] = value
        return value

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Take over the contents of a copy (`clone_graph`, `instantiate`); return its outputs."""
        for formal, actual in zip(graph.inputs, inputs, strict=True):
            formal.replace_uses(actual)
        for value, tensor in [(v, v.constant) for v in graph.initializers]:
            if tensor is not None:
                self._constants.append(self.anchor.graph.add_initializer(value, tensor))
        outputs = list(graph.outputs)
        graph.set_outputs([])
        for node in list(graph):
            graph.remove(node)
            self.insert(node)
        return outputs

    def replace(self, old: Value, new: Value) -> None:
        """Have `new` take the place of a value other than the root's outputs."""
        self._replacements.append((old, new))

    # Applying

    def attempt(self, rule: str, node: Node, function: RuleFunction) -> bool:
        """Offer a node to a rule. Returns whether that changed the graph."""
        self.root = self.anchor = node
        journal = self.unit.journal
        edits, nodes = journal.edits, journal.nodes
        try:
            result = function(node, self)
            if result is None and journal.edits == edits and not self._replacements:
                return False
            if result is not None:
                pairs = zip(
                    node.outputs, [result] if isinstance(result, Value) else result, strict=False
                )
                self._replacements += [
                    (a, b) for a, b in pairs if b is not None and a is not ABSENT
                ]
            applied = self._commit(rule)
        except (GraphoptError, MemoryError):
            raise
        except Exception as error:
            raise InternalError(f"{self._where(rule)}: {error!r}") from error
        if applied:
            journal.record(Change(self.unit.current_pass, rule, node.label), journal.nodes - nodes)
        else:
            journal.edits = edits
        return applied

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

    def _commit(self, rule: str) -> bool:
        root, added, proposed = self.root, self._nodes, self._replacements
        orphans, self._constants, self._nodes, self._replacements = self._constants, [], [], []
        pairs = [(old, new) for old, new in proposed if self._is_worthwhile(old, new)]
        # The new nodes take over any effects of the root, so either it goes or they do.
        takes_over = not is_pure(root)
        if takes_over and {v for v in root.outputs if v.uses} - {old for old, _ in pairs}:
            pairs = []
        if pairs and (objection := self._objection(pairs, added)):
            if self.unit.strict:
                raise InternalError(f"{self._where(rule)}: {objection}")
            pairs = []
        if not pairs:
            for node in reversed(added):
                node.graph.remove(node)
        for old, new in pairs:
            _hand_over(old, new)
            self._move_uses(old, new)
            orphans.append(old)
        if pairs and takes_over:
            self._erase(root, orphans)
        self.erase_unused(orphans + [value for node in added for value in node.outputs])
        return bool(pairs)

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

    def _objection(self, pairs: list[tuple[Value, Value]], added: list[Node]) -> str | None:
        for old, new in pairs:
            before, after = self.fact(old), self.fact(new)
            if before.dtype and after.dtype and before.dtype is not after.dtype:
                return f"'{old.name}' would change from {before.dtype} to {after.dtype}"
            a, b = before.shape, after.shape
            if a != b and a is not None and b is not None:  # noqa: SIM102
                if len(a) != len(b) or False in map(equal, a, b):
                    return f"'{old.name}' would change from {before.type} to {after.type}"
            if self.unit.strict and not all(is_visible(new, user) for user, _ in old.uses):
                return f"the replacement of '{old.name}' comes after one of its uses"
        failures = self.inference.failures
        return next((f"a new {n.key} fails: {failures[n]}" for n in added if n in failures), None)

    def _operand(self, operand: Operand) -> Value:
        if operand is None:
            return ABSENT
        return operand if isinstance(operand, Value) else self.constant(operand)

    def _where(self, rule: str) -> str:
        return f"rule '{rule}' of pass '{self.unit.current_pass}', at node {self.root.label}"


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
