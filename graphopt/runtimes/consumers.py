"""Keeping a model loadable in the runtimes that load it as it is."""

from __future__ import annotations

import math

from graphopt.ir import DType, Model, Node
from graphopt.runtimes.files import built_in
from graphopt.runtimes.forms import FactOf, data_of
from graphopt.runtimes.interfaces import flaws_of
from graphopt.runtimes.target import Target

_OTHERS = ("onnxruntime-1.15", "openvino", "opencv4")  # Those whose limits are measured.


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
