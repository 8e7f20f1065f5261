"""What a comparison must have exercised before it may pass, and what it has so far.

Only outputs that were compared, and found the same, count as evidence.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.inference import Reach
from graphopt.ir import ABSENT, DType, Graph, Node, Value, tensors_in
from graphopt.verify.flow import Flow
from graphopt.verify.inputs import Profile
from graphopt.verify.measuring import elements_of, has_numbers
from graphopt.verify.tracing import CALL, FOUND, MASKED, Place, counted
from graphopt.verify.trials import Trial

_MANY_DEFAULTS = 16  # Past this, inputs with defaults are the weights of an old export.
_SEARCHES = ("NonZero", "NonMaxSuppression")
_LOGIC = {"Not", "And", "Or", "Cast", "Identity", "Expand", "Reshape", "Unsqueeze", "Squeeze"}


class Goal(NamedTuple):
    text: str  # What is amiss while it is open.
    outputs: frozenset[str]  # Where it can show.


class InputGoal(NamedTuple):
    text: str
    profiles: Sequence[Profile]  # They vary together.


class Coverage:
    """Each attribute holds the goals that are still open."""

    def __init__(self, flow: Flow, *, masks: bool, variety: bool) -> None:
        self.flow = flow
        graph = flow.inference.model.graph
        self.places = dict(self._places(graph, (), masks))
        self.inputs: list[InputGoal] = []
        outputs = zip(graph.ports, graph.outputs, strict=True)
        filled = {port.name: value for port, value in outputs if not self._is_empty(value)}
        self.blank = set(filled)  # The outputs that have had no numbers.
        # Those that have had one value only, each with that value.
        self.uniform: dict[str, Any] = {
            name: None for name, value in filled.items() if variety and flow.carries_data(value)
        }
        self.agreed: set[str] = set()  # The outputs found the same in the latest run.

    def watch(self, profiles: Sequence[Profile]) -> None:
        """Each of these inputs must move an output, unless the graph says that it can't."""
        used = set(self.flow.inputs_behind(self.flow.inference.model.graph.outputs))
        profiles = [p for p in profiles if p.value in used and not self._is_empty(p.value)]
        weights = [
            p for p in profiles if p.value.initializer and p.value.initializer.dtype.is_float
        ]
        if len(weights) > _MANY_DEFAULTS:
            profiles = [p for p in profiles if p not in weights]
            self.inputs.append(
                InputGoal("the inputs with defaults never changed an output", weights)
            )
        self.inputs += [InputGoal(f"input {p.name} never changed an output", [p]) for p in profiles]

    def record(self, trial: Trial, agreed: Collection[str]) -> None:
        self.agreed = set(agreed)
        if not (self.places or self.blank or self.uniform):
            return
        shown = {name for name in agreed if has_numbers(trial.expected[name])}
        self.blank -= shown
        for place in self.places.keys() & trial.reached:
            if not shown.isdisjoint(self.places[place].outputs):
                del self.places[place]
        for name in shown & self.uniform.keys():
            elements = elements_of(trial.expected[name]).ravel()
            elements = elements[elements == elements]
            if self.uniform[name] is None:
                self.uniform[name] = elements[0]
            if np.any(elements != self.uniform[name]):
                del self.uniform[name]

    @property
    def is_complete(self) -> bool:
        return not (self.places or self.inputs or self.blank or self.uniform)

    def unexercised(self, verified: Collection[str]) -> list[str]:
        """What is open and could have shown in one of these outputs."""
        flow = self.flow
        goals = [
            *(Goal(g.text, flow.outputs_after(p.value for p in g.profiles)) for g in self.inputs),
            *self.places.values(),
            *(Goal(f"output {n} always had one value", frozenset([n])) for n in self.uniform),
        ]
        return [goal.text for goal in goals if not goal.outputs.isdisjoint(verified)]

    def _is_empty(self, value: Value) -> bool:
        return any(0 in (t.shape or ()) for t in tensors_in(self.flow.inference.fact(value).type))

    def _places(self, graph: Graph, way: Place, masks: bool) -> Iterator[tuple[Place, Goal]]:
        inference = self.flow.inference
        nodes = list(graph)
        for node, step in counted(nodes, [node.op_type for node in nodes]):
            for side, text in self._sides(node) if masks else ():
                if outputs := self.flow.outputs_after(node.outputs):
                    yield (*way, (*step, side)), Goal(text, outputs)
            for part, inner in _parts(node, inference.bodies.get(node)):
                can_run = inference.reach_of(inner) is not Reach.NEVER
                outputs = self.flow.outputs_after(node.outputs)
                if outputs and can_run and not inference.failure_in(inner):
                    here = (*way, (*step, part))
                    if part != CALL:
                        yield here, Goal(f"the {part} of {node.title} never ran", outputs)
                    yield from self._places(inner, here, masks)

    def _sides(self, node: Node) -> list[tuple[str, str]]:
        """The ways in which a node selects from data, each with what to say if it never does."""
        if node.key in _SEARCHES and self.flow.carries_data(node.output):
            return [(FOUND, f"{node.title} never found anything")]
        if node.key not in MASKED or node.attributes.get("to") == DType.BOOL:
            return []
        mask = node.inputs[MASKED[node.key]]
        if self.flow.inference.fact(mask).dtype is not DType.BOOL or not self._is_open(mask):
            return []
        return [(side, f"the mask of {node.title} was never {side}") for side in ("true", "false")]

    def _is_open(self, mask: Value) -> bool:
        """Whether data decides it, other than as a guard against NaN or infinity."""
        pending, seen = [mask], set()
        while pending:
            value = pending.pop()
            if value is ABSENT or value in seen or not self.flow.carries_data(value):
                continue
            seen.add(value)
            node = value.producer
            if node is not None and (node.key in _LOGIC or node.key.startswith("Reduce")):
                pending += node.inputs
            elif node is None or not self._is_guard(node):
                return True
        return False

    def _is_guard(self, node: Node) -> bool:
        if node.key in ("IsNaN", "IsInf") or (node.key == "Equal" and len({*node.inputs}) == 1):
            return True
        constants = (self.flow.inference.fact(value).constant for value in node.inputs)
        scalars = (c.numpy() for c in constants if c and c.size == 1 and c.dtype.is_float)
        return any(not abs(float(scalar.item())) < 1e9 for scalar in scalars)


def _parts(node: Node, body: Graph | None) -> list[tuple[str, Graph]]:
    if body is not None:
        return [(CALL, body)]
    named = node.attributes.items() if node.key in ("If", "Loop", "Scan") else ()
    return [(name, graph) for name, graph in named if isinstance(graph, Graph)]
