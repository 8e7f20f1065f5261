"""Raising a model's opset, node by node, without touching its weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphopt.findings import Code, ModelError
from graphopt.inference import Inference
from graphopt.ir import Function, Graph, Model, Node, Reference, Value
from graphopt.ops import Fact, is_pure
from graphopt.ops.core.fact import NO_INPUT
from graphopt.ops.core.signatures import find_schema, has_function_body
from graphopt.ops.core.table import OLDEST_OPSET
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.pipeline import Unit
from graphopt.prepare.opset.fitting import Fitter
from graphopt.prepare.opset.upgrades import ADAPTERS, Adapter, ConversionError, Draft
from graphopt.prepare.opset.versions import ir_version_for
from graphopt.runtimes.consumers import fares_worse, last_opset_of

# ONNX Runtime has these in the standard domain, and they mean the same in every opset.
_RUNTIME_EXTRAS = ("LayerNormalization", "SimplifiedLayerNormalization", "ThresholdedRelu")
_NEED_FACTS = ("Clip", "Pad", "Resize", "Softmax", "LogSoftmax", "Hardmax")


def upgrade_opset(model: Model, version: int) -> None:
    """Convert each standard node of a lower opset. After a `ModelError` the model is unusable."""
    if model.source.training_info and version > model.opset:
        message = f"the model's training graphs can't be converted to opset {version}"
        raise ModelError(message, Code.UPGRADE_FAILED)
    # What an adapter needs to know of a node in a function may differ from call to call.
    if any(_depends_on_call(n, version) for f in model.functions for n in f.body.walk()):
        inline_calls(model)
    facts = _facts_for_adapters(model, version)
    problems = _convert_graph(model.graph, version, facts)
    for function in model.functions:
        if function.opsets.get("", version) < version:
            problems |= _convert_graph(function.body, version, facts)
            function.opsets[""] = version
            _name_new_values(function)
    if problems:
        reasons = "; ".join(problems.values())
        message = f"the model can't be converted to opset {version}: {reasons}"
        raise ModelError(message, Code.UPGRADE_FAILED)
    if version > model.opset:
        model.opsets[""] = version
        model.ir_version = max(model.ir_version, ir_version_for(version))
        _spell_out(model, lambda node: not node.domain and node.opset != version)
    else:
        _spell_out(model, lambda node: _must_go(node, version))


def _must_go(node: Node, version: int) -> bool:
    if node.domain or node.function or not OLDEST_OPSET <= node.opset < version:
        return False
    if find_schema(node.op_type, node.opset) is None:
        return node.op_type not in _RUNTIME_EXTRAS
    # What the standard defines by other operators can do without ONNX Runtime's kernel.
    is_composite = has_function_body(find_schema(node.op_type, version))
    return is_composite and fares_worse(node.op_type, node.opset, version) and is_pure(node)


def _spell_out(model: Model, chosen: Callable[[Node], bool]) -> None:
    if any(map(chosen, model.graph.walk())):
        with scratch_unit(model) as unit:
            left = Fitter(unit).fit(chosen)
        if problems := [f"nothing there can replace {misfit.node.title}" for misfit in left]:
            message = f"the model can't be converted to opset {model.opset}: {'; '.join(problems)}"
            raise ModelError(message, Code.UPGRADE_FAILED)


def _adapters(node: Node, version: int) -> list[Adapter]:
    steps = ADAPTERS.get(node.key, {})
    return [steps[since] for since in sorted(steps) if node.opset < since <= version]


def _depends_on_call(node: Node, version: int) -> bool:
    adapters = _adapters(node, version)
    if _must_go(node, version) or (adapters and node.key in _NEED_FACTS):
        return True
    referring = any(isinstance(value, Reference) for value in node.attributes.values())
    return bool(adapters) and referring


@contextmanager
def scratch_unit(model: Model) -> Iterator[Unit]:
    """A unit whose analyses stop listening to the model afterwards."""
    listeners = list(model.graph.listeners)
    yield Unit(model)
    model.graph.listeners[:] = listeners


def inline_calls(model: Model) -> None:
    with scratch_unit(model) as unit:
        inline_functions(unit)


def _facts_for_adapters(model: Model, version: int) -> dict[Value, Fact]:
    nodes = [node for node in model.graph.walk() if _adapters(node, version)]
    if not nodes:
        return {}
    inference = Inference(model, for_rewriting=True)
    facts = {value: inference.fact(value) for node in nodes for value in node.inputs}
    inference.close()
    return facts


def _convert_graph(root: Graph, version: int, facts: dict[Value, Fact]) -> dict[str, str]:
    """Returns a reason for each operator that can't be converted."""
    problems: dict[str, str] = {}
    for node in [node for node in root.walk() if not node.domain and node.opset < version]:
        if _must_go(node, version):
            continue
        try:
            if node.function is None:
                _convert(node, version, [facts.get(value, NO_INPUT) for value in node.inputs])
        except ConversionError as error:
            problems.setdefault(node.op_type, f"{node.op_type} (node {node.label}) {error}")
        node.opset = version
    return problems


def _convert(node: Node, version: int, facts: list[Fact]) -> None:
    if find_schema(node.op_type, node.opset) is None:
        if node.op_type not in _RUNTIME_EXTRAS:
            raise ConversionError(f"is not an operator of opset {node.opset}")
        return
    oldest = find_schema(node.op_type, OLDEST_OPSET)
    if oldest is not None and oldest.since_version > node.opset:
        raise ConversionError(f"has a form from before opset {OLDEST_OPSET}")
    if (limit := last_opset_of(node.op_type, node.opset)) < version:
        raise ConversionError(f"runs on ONNX Runtime only up to opset {limit}")
    if adapters := _adapters(node, version):
        draft = Draft(node, version, facts)
        for adapter in adapters:
            adapter(draft)
        draft.commit()


def _name_new_values(function: Function) -> None:
    """Names are settled only in the model's graph, so a function's body needs its own."""
    values = [value for graph in function.body.graphs() for value in graph.values()]
    taken = {value.name for value in values}
    free = (name for n in range(2 * len(values)) if (name := f"upgraded_{n}") not in taken)
    for value in values:
        value.name = value.name or next(free)
