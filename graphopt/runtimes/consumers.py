"""Keeping a model loadable in the runtimes that load it as it is."""

from __future__ import annotations

import math
from collections.abc import Iterator

from graphopt.ir import DType, Graph, Model, Node, Value
from graphopt.ops import Elementwise, is_a
from graphopt.runtimes.files import built_in
from graphopt.runtimes.forms import FactOf, data_of
from graphopt.runtimes.interfaces import flaws_of
from graphopt.runtimes.target import Target

_OTHERS = ("onnxruntime-1.15", "openvino", "opencv4")  # Those whose limits are measured.
_WITH_SETTINGS = ("Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Unsqueeze", "Upsample")
_WITH_OPERANDS = ("Concat", "Gather", "GatherElements", "ScatterElements", "ScatterND")


def kernel_objection(node: Node, fact: FactOf) -> str | None:
    """ONNX Runtime has a say in every new node, since results are verified on it."""
    runtime = built_in("onnxruntime")
    expanded = runtime.limits_of(node.key, node.opset).expanded
    if expanded and (dtype := fact(data_of(node)).dtype) in expanded:
        return f"{runtime.name} has no kernel for {node.key} of {dtype} in opset {node.opset}"
    return next(runtime.breaches(node, fact), None)


def has_kernel(key: str, dtype: DType, opset: int) -> bool:
    runtime = built_in("onnxruntime")
    return dtype in (runtime.limits_of(key, opset).types or runtime.limits.types or ())


def last_opset_of(key: str, opset: int) -> float:
    """The highest opset up to which ONNX Runtime keeps loading an operator that it loads here."""
    entries = built_in("onnxruntime").operators.get(key, ())
    return min((e.since - 1 for e in entries if e.missing and e.since > opset), default=math.inf)


def fares_worse(key: str, before: int, after: int) -> bool:
    """Whether ONNX Runtime lacks an operator in the later opset, or gets more of it wrong."""
    old, new = (built_in("onnxruntime").limits_of(key, opset) for opset in (before, after))
    return new.missing > old.missing or not set(new.forms) <= set(old.forms)


def newest_opset_for(model: Model) -> float:
    keys = {node.key for node in model.graph.walk() if not node.domain}
    return min((last_opset_of(key, model.opset) for key in keys), default=math.inf)


class Consumers:
    """The other runtimes. One counts as loading the model unless that is plainly impossible."""

    def __init__(self) -> None:
        self._left = list(_OTHERS)
        self._broken: dict[str, set[str]] = {}  # For each, the limits that the model breaks.

    def give_up(self) -> None:
        """The user has asked for operators by name, whichever runtime lacks them."""
        self._left.clear()

    def objection(self, node: Node, model: Model, new: list[Node], fact: FactOf) -> str | None:
        """Why one of them would lose the model through this node, which is among the `new`."""
        if node.domain or not _is_computed(node, fact):
            return None
        for name in list(self._left):
            runtime = built_in(name)
            if (reason := runtime.objection(node, fact)) is None:
                continue
            if name not in self._broken:
                added = set(new)
                nodes = [other for other in model.graph.walk() if other not in added]
                if not _may_load(runtime, model, nodes, fact):
                    self._left.remove(name)
                    continue
                computed = (other for other in nodes if _is_computed(other, fact))
                self._broken[name] = {b for n in computed for b in runtime.breaches(n, fact)}
            if reason not in self._broken[name]:
                return reason
        return None

    def mind_reused_settings(self, model: Model, fact: FactOf) -> bool:
        picky = (runtime for runtime in map(built_in, self._left) if not runtime.reused_settings)
        return any(_may_load(runtime, model, list(model.graph.walk()), fact) for runtime in picky)


def reused_settings(graph: Graph) -> Iterator[tuple[Node, int]]:
    """The inputs at which a node is set up by a constant that an earlier one computes with.

    OpenCV makes a layer of such a constant, and from then on takes it for a computed tensor.
    """
    operands: set[Value] = set()
    for node in graph:
        if node.key in _WITH_SETTINGS:
            yield from ((node, i) for i, x in enumerate(node.inputs) if i and x in operands)
        elif node.key in _WITH_OPERANDS or (is_a(node, Elementwise) and node.key != "Clip"):
            operands.update(x for x in node.inputs if x.constant is not None)


def separate_settings(model: Model, target: Target, others: Consumers, fact: FactOf) -> None:
    """Give those settings a copy of the constant, if a runtime that counts needs it."""
    graph = model.graph
    if not (places := list(reused_settings(graph))):
        return
    if target.reused_settings if target.name else not others.mind_reused_settings(model, fact):
        return
    copies: dict[Value, Value] = {}
    for node, index in places:
        if (value := node.inputs[index]) not in copies:
            assert value.constant is not None
            copy = Value(f"{value.name or 'const'}.setting")  # A second run gives it the same name.
            copies[value] = graph.add_initializer(copy, value.constant)
        node.set_input(index, copies[value])


def _is_computed(node: Node, fact: FactOf) -> bool:
    """The others are about to be folded, here or by the runtime."""
    return any(fact(value).constant is None for value in node.outputs)


def _may_load(runtime: Target, model: Model, nodes: list[Node], fact: FactOf) -> bool:
    """A breach of most limits doesn't settle it, since they are drawn wide."""
    if model.opset > (runtime.opset or model.opset) or not all(map(runtime.has, nodes)):
        return False
    sizes = (node for node in nodes if node.key == "Shape" and _is_computed(node, fact))
    follows_sizes = not any(runtime.objection(node, fact) for node in sizes)
    return follows_sizes and not any(flaws_of(model.graph, runtime, fact))
