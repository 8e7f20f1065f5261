"""Replacing the nodes that the model's opset or the target doesn't take."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from graphopt.ir import Node, SequenceType, Value, is_attached
from graphopt.ops import is_pure
from graphopt.passes.lowering.attention import unguarded_attention
from graphopt.passes.lowering.control_flow import unrolled_loop
from graphopt.pipeline import Unit
from graphopt.prepare.opset.downgrades import Form
from graphopt.prepare.opset.respelling import respelled, wrong_result
from graphopt.rewrite import Change, Rewriter
from graphopt.rewrite.building.lowering import (
    ANY_OPERATOR,
    LOWERINGS,
    Builder,
    CannotLowerError,
    Lowering,
)
from graphopt.rewrite.safety import unfitness
from graphopt.runtimes.files import built_in

STEP_NAME = "fit-to-target"

_Moves: TypeAlias = dict[Value, Value]  # What takes the place of each output that is needed.


class Misfit(NamedTuple):
    node: Node
    reason: str  # Why it can't stay.
    obstacle: str  # Why it can't be replaced, if there is more to say than that nothing does.


class Fitter(Builder):
    """A node is too new while its own opset is above the model's."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit, unit.target, unit.journal)
        self.current_pass = STEP_NAME
        self._obstacle = ""
        self._under_way: list[tuple[Lowering, str]] = []
        self._stranded: set[Node] = set()  # They ran in their own opset, but don't in this one.

    def is_too_new(self, node: Node) -> bool:
        return not node.domain and node.opset > self.opset

    def misfit(self, node: Node) -> str | None:
        """Why a node of the model can't stay, if it can't."""
        if self.is_too_new(node) or node in self._stranded:
            return self._objection(node)
        return self.target.objection(node, self.fact)

    @np.errstate(all="ignore")  # A model's constants may hold NaN or overflow.
    def fit(self, chosen: Callable[[Node], object] | None = None) -> list[Misfit]:
        """Replace each misfit, or each chosen node. Returns those that nothing can replace."""
        chosen, graph = chosen or self.misfit, self.model.graph
        left: dict[Node, str] = {}
        while nodes := [
            node
            for node in graph.walk()
            if node not in left and (node in self._stranded or chosen(node))
        ]:
            for node in nodes:
                self._obstacle = ""
                if is_attached(node) and not self._replace(node):
                    left[node] = self._obstacle
            # Sequences can go only together with the loops that carry them.
            loops = dict.fromkeys(loop for node in left for loop in self._loops_beside(node))
            if any([is_attached(loop) and self._apply(loop, unrolled_loop) for loop in loops]):  # noqa: C419
                left.clear()
        return [Misfit(n, self.misfit(n) or "", why) for n, why in left.items() if is_attached(n)]

    @np.errstate(all="ignore")
    def can_replace(self, node: Node) -> bool:
        """Whether `fit` would get rid of this misfit. The graph stays as it is."""
        found = []

        def rehearse(node: Node, edit: Rewriter) -> None:
            if not self.is_too_new(node):
                found.append(any(self._lowered(node, each, ()) for each in _lowerings(node)))
            elif node.subgraphs:
                found.append(self._respelling(node) is not None)
            else:
                twin = self.copy(node, node.inputs)  # Since respelling can't be undone.
                needed = [twin.outputs[old.index] for old in node.outputs if old.uses]
                found.append(self._fit_new(twin, needed) is not None)

        self.attempt(STEP_NAME, node, rehearse)
        return found[0]

    # Nodes of the model

    def _replace(self, node: Node) -> bool:
        self.erase_unused(node.outputs)
        if not node.live:
            return True
        if self.is_too_new(node) and (form := self._respelling(node)) is not None:
            ran = unfitness(node, self, self.target) is None
            new = self._commit(form)
            if new is not node:
                self.erase_unused(node.inputs)
                self.journal.record(Change(STEP_NAME, "respell", node.label), 0)
            if ran and self._objection(new):
                self._stranded.add(new)
            elif self._needs_recent_runtime(new):
                any(self._apply(new, lowering) for lowering in _lowerings(new))
            return True
        owner = node.graph.owner if node.key == "Attention" else None
        if owner is not None and owner.key == "If" and self._apply(owner, unguarded_attention):
            return True
        return any(self._apply(node, lowering) for lowering in _lowerings(node))

    def _loops_beside(self, node: Node) -> Iterator[Node]:
        for value in (*node.inputs, *node.outputs) if is_attached(node) else ():
            if isinstance(self.fact(value).type, SequenceType):
                near = value.producer, *value.users, node.graph.owner
                yield from (other for other in near if other and other.key == "Loop")

    def _apply(self, node: Node, lowering: Lowering) -> bool:
        if node.protected:
            self._obstacle = "it touches a buffer that is written, or is from before opset 7"
            return False
        name = "lower-" + lowering.__name__.replace("_", "-")
        self.attempt(name, node, partial(self._propose, lowering))
        if (refusal := self.journal.refusals.get(name, {}).pop(node, None)) is not None:
            self._obstacle = refusal.reason
        return not node.live

    def _propose(self, lowering: Lowering, node: Node, edit: Rewriter) -> None:
        for old, new in (self._lowered(node, lowering, ()) or {}).items():
            self.replace(old, new)
        self._proposed.is_mandatory = True

    def _respelling(self, node: Node) -> Form | None:
        try:
            return None if node.function else respelled(node, self)
        except CannotLowerError as error:
            self._obstacle = str(error)
            return None

    def _commit(self, form: Form) -> Node:
        """The new node keeps the old one's outputs, so this suits one that is protected too."""
        old = form.node
        if not form.is_changed:
            old.opset = self.opset
            return old
        following = old.next
        old.graph.remove(old)
        new = Node(form.op_type, form.inputs, old.outputs, form.attributes, opset=self.opset)
        new.name, new.origin, new.protected = old.name, old.origin, old.protected
        return old.graph.insert(new, following)

    # Nodes that lowerings add

    def _lowered(self, node: Node, lowering: Lowering, kept: Collection[Value]) -> _Moves | None:
        """The outputs that are read or `kept`, from nodes that all fit. Or nothing stays added."""
        if (lowering, node.key) in self._under_way:
            return None
        needed = [value for value in node.outputs if value.uses or value in kept]
        added, anchor = self._proposed.nodes, self.anchor
        start, self.anchor = len(added), node
        self._under_way.append((lowering, node.key))
        moves, obstacle = None, self._obstacle
        try:
            result = lowering(node, self)
            given = [result] if isinstance(result, Value) else result or ()
            offered = {old: new for old, new in zip(node.outputs, given, strict=False) if new}
            if needed and offered.keys() >= set(needed):
                moves = self._fit_added(start, {old: offered[old] for old in needed})
        except CannotLowerError as error:
            self._obstacle = str(error)
        finally:
            if lowering in LOWERINGS[ANY_OPERATOR]:
                self._obstacle = obstacle  # Why these fail says nothing of the operator.
            self.anchor = anchor
            self._under_way.pop()
        while moves is None and len(added) > start:
            self._discard(added[-1])
        return moves

    def _fit_added(self, start: int, moves: _Moves) -> _Moves | None:
        added, originals = self._proposed.nodes, self._proposed.originals
        # Nodes that were only moved, as out of a Loop, get their turn as nodes of the model.
        new = [node for node in added[start:] if originals.get(node) is not node]
        for node in reversed(new):
            if not any(value.uses or value in moves.values() for value in node.outputs):
                self._discard(node)
        for node in new:
            fitted = self._fit_new(node, moves.values()) if node.live else {}
            if fitted is None:
                return None
            moves = {old: fitted.get(value, value) for old, value in moves.items()}
        return moves

    def _fit_new(self, node: Node, kept: Collection[Value]) -> _Moves | None:
        added, obstacle = self._proposed.nodes, self._obstacle
        if self.is_too_new(node) and (form := self._respelling(node)) is not None:
            added[added.index(node)] = node = self._commit(form)
        reason, moves = self._objection(node), None
        if reason or self._needs_recent_runtime(node):
            attempts = (self._lowered(node, lowering, kept) for lowering in _lowerings(node))
            moves = next(filter(None, attempts), None)
        if moves is None and reason:
            own = f": {self._obstacle}" if self._obstacle not in ("", obstacle) else ""
            self._obstacle = f"{reason}, which its replacement takes{own}"
            return None
        if moves is not None:
            for old, new in moves.items():
                old.replace_uses(new)
            self._discard(node)
        self._obstacle = obstacle
        return moves or {}

    def _objection(self, node: Node) -> str | None:
        if self.is_too_new(node):
            such = "such " * self.has_operator(node.op_type)
            return f"opset {self.opset} has no {such}{node.op_type}"
        refusal = unfitness(node, self, self.target)
        return refusal.reason if refusal else wrong_result(node, self)

    def _needs_recent_runtime(self, node: Node) -> bool:
        """An old opset is mostly for an old runtime, so this is avoided where it can be."""
        old = built_in("onnxruntime-1.15")
        may_be_meant = self.target.name is None and self.opset <= (old.opset or 0)
        return may_be_meant and any(old.breaches(node, self.fact))

    def _discard(self, node: Node) -> None:
        self._proposed.nodes.remove(node)
        node.graph.remove(node)


def known_value(node: Node, edit: Builder) -> list[Value | None] | None:
    """A result that inference has computed needs no operator."""
    if not is_pure(node):
        return None
    known = (edit.fact(value).constant for value in node.outputs)
    return [None if tensor is None else edit.constant(tensor) for tensor in known]


def _lowerings(node: Node) -> Iterator[Lowering]:
    yield known_value
    yield from LOWERINGS.get(node.key, ())
    yield from LOWERINGS.get(ANY_OPERATOR, ())
