"""Keeping a model loadable in the runtimes that load it as it is."""

from __future__ import annotations

import math

from graphopt.ir import DType, Model, Node
from graphopt.runtimes.files import built_in
from graphopt.runtimes.forms import FactOf, data_of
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
    """The other runtimes. One counts as loading the model unless it lacks an operator of it."""

    def __init__(self) -> None:
        # For each runtime, the limits that the model breaks already; None if it can't load it.
        self._broken: dict[str, set[str] | None] = {}

    def give_up(self) -> None:
        """The user has asked for operators by name, whichever runtime lacks them."""
        self._broken = dict.fromkeys(_OTHERS)

    def objection(self, node: Node, model: Model, new: list[Node], fact: FactOf) -> str | None:
        """Why one of them would lose the model through this node, which is among the `new`."""
        if all(fact(value).constant is not None for value in node.outputs):
            return None  # It is about to be folded.
        for name in _OTHERS:
            runtime = built_in(name)
            if model.opset > (runtime.opset or math.inf) or node.domain:
                continue
            if (reason := runtime.objection(node, fact)) is None:
                continue
            if name not in self._broken:
                self._broken[name] = _broken_limits(runtime, model, set(new), fact)
            if (broken := self._broken[name]) is not None and reason not in broken:
                return reason
        return None


def _broken_limits(runtime: Target, model: Model, new: set[Node], fact: FactOf) -> set[str] | None:
    nodes = [node for node in model.graph.walk() if node not in new]
    if not all(map(runtime.has, nodes)):
        return None
    computed = [n for n in nodes if any(fact(value).constant is None for value in n.outputs)]
    # Other limits are drawn wide, but a runtime that can't follow sizes has no way round that.
    if any(node.key == "Shape" and runtime.objection(node, fact) for node in computed):
        return None
    return {breach for node in computed for breach in runtime.breaches(node, fact)}
