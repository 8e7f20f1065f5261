"""Whether equal inputs give equal outputs: the one question that is asked of every model."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.inference import Inference, Reach
from graphopt.ir import Node, Value
from graphopt.ops import OPERATORS, Effect
from graphopt.ops.core.effects import own_effect, with_callees
from graphopt.ops.core.signatures import schema_of
from graphopt.ops.core.table import OLDEST_OPSET
from graphopt.ops.core.traits import MEASURES
from graphopt.phrases import listed

_LISTED = 3
_UNCERTAIN = Effect.RANDOM | Effect.UNKNOWN


def run_time_effect(node: Node, inference: Inference | None) -> Effect:
    """The node's own effect: as passes see it, but for what inference and old schemas add."""
    if node.opset < OLDEST_OPSET and not node.domain and schema_of(node):
        if node.key == "Dropout":
            return Effect.PURE if node.attributes.get("is_test") else Effect.RANDOM
        operator = OPERATORS.get(node.key)
        return Effect.RANDOM if operator and operator.effect is Effect.RANDOM else Effect.PURE
    effect = own_effect(node)
    if node.key == "Dropout" and inference is not None and effect is Effect.RANDOM:
        switches = (inference.fact(value).constant for value in node.inputs[1:])
        if any(each is not None and not each.numpy().any() for each in switches):
            return Effect.PURE
    return effect


def is_seeded(node: Node) -> bool:
    return "seed" in node.attributes


def survey(inference: Inference) -> Effect:
    """The effects that the model's operators may have, from one look at each kind of node."""
    effect = Effect.PURE
    kinds = {(node.key, node.opset): node for node in with_callees(inference.model.graph)}
    for node in kinds.values():
        if node.function is None:
            effect |= run_time_effect(node, None)
            effect |= Effect.RANDOM if _effect_varies(node) else Effect.PURE
    return effect


def describe_reproducibility(inference: Inference, effects: Effect) -> list[str]:
    """A line or two. `effects` is the model's `survey`."""
    causes = _causes(inference) if effects & _UNCERTAIN else {}
    random = [node for node, effect in causes.items() if Effect.RANDOM in effect]
    unknown = [node for node, effect in causes.items() if Effect.RANDOM not in effect]
    lines = []
    if random:
        lines.append(f"Equal inputs may give different outputs; random: {_listing(random)}.")
    if unknown:
        start = "Also" if random else "Equal inputs can't be shown to give equal outputs;"
        lines.append(f"{start} unknown: {_listing(unknown)}.")
    return lines or ["The outputs are reproducible: equal inputs give equal outputs."]


def _causes(inference: Inference) -> dict[Node, Effect]:
    """The random and unknown nodes that some output depends on, the earliest first."""
    inference.settle()
    causes: dict[Node, Effect] = {}
    seen: set[Node] = set()
    pure: set[tuple[str, int]] = set()
    stack: list[Value] = list(inference.model.graph.outputs)
    while stack:
        node = stack.pop().producer
        if node is None or node in seen:
            continue
        seen.add(node)
        if node.subgraphs or node.function:
            for graph in inference.inner_graphs(node):
                stack += graph.outputs if inference.reach.get(graph) is not Reach.NEVER else ()
        elif node.key in MEASURES and node.inputs and not inference.causes(node.inputs[0]):
            continue
        stack += node.inputs
        if node.function is None and (node.key, node.opset) not in pure:
            if effect := run_time_effect(node, inference) & _UNCERTAIN:
                causes[node] = effect
            elif not _effect_varies(node):
                pure.add((node.key, node.opset))
    return {node: causes[node] for node in sorted(causes, key=lambda node: node.position)}


def _effect_varies(node: Node) -> bool:
    """Whether nodes of this operator may have different effects, as a Dropout's mode decides."""
    return node.key in OPERATORS and callable(OPERATORS[node.key].effect)


def _listing(nodes: Sequence[Node]) -> str:
    return listed([f"{n.title}{' (seeded)' * is_seeded(n)}" for n in nodes], _LISTED)
