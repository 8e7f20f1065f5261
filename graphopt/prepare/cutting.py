"""Cutting a part out of a model by the names of its tensors or nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from onnx import ValueInfoProto

from graphopt.findings import UsageError
from graphopt.inference import Inference
from graphopt.ir import ABSENT, Graph, Model, Node, Port, TensorType, Value, tensors_in, write_type


def cut(model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Keep only what computes `outputs` from `inputs`. An empty list keeps the model's own.

    Inputs that the part doesn't read are dropped. After a UsageError the model is unchanged.
    """
    if not inputs and not outputs:
        return
    if model.source.training_info:
        raise UsageError("a model with training information can't be cut")
    graph = model.graph
    starts = _find(graph, inputs, graph.inputs) or list(graph.inputs)
    ends = _find(graph, outputs, graph.outputs) or list(graph.outputs)
    nodes, read = _between(set(starts), ends)
    needed = [v for v in graph.inputs if v in read and v.initializer is None]
    if lacking := [value.name for value in needed if value not in starts]:
        names = ", ".join(f"'{name}'" for name in lacking)
        raise UsageError(f"the outputs also depend on {names}, which --inputs must list too")
    starts = [value for value in starts if value in read]

    ports = dict(zip(graph.outputs, graph.ports, strict=True))
    new = [v for v in starts if not v.is_input] + [v for v in ends if v not in ports]
    declared = _declarations(model, new)
    if outputs:
        graph.set_outputs((ports.get(v) or Port(v.name, declared[v]), v) for v in ends)
    for node in reversed(graph):
        if node not in nodes:
            graph.remove(node)
    with_defaults = [v for v in graph.inputs if v in read and v.initializer is not None]
    for value in list(graph.inputs):
        graph.remove_input(value)
    for value in dict.fromkeys([*starts, *with_defaults]):
        graph.add_input(_as_input(value, declared[value]) if value in new else value)
    for value in list(graph.initializers):
        if not value.uses:
            graph.remove_initializer(value)


def _find(graph: Graph, names: Sequence[str], own: Sequence[Value]) -> list[Value]:
    """By a tensor's name, a node's, or a glob. One that matches some of `own` means only those."""
    known: dict[str, list[Value]] = {}
    for node in graph:
        known[node.name] = [value for value in node.outputs if value is not ABSENT]
    known.pop("", None)
    known.update((value.name, [value]) for value in graph.values())
    found: list[Value] = []
    for name in names:
        matched = (v for key, values in known.items() if fnmatchcase(key, name) for v in values)
        values = (
            known.get(name)
            or [value for value in own if fnmatchcase(value.name, name)]
            or [value for value in matched if value.producer is not None]
        )
        if not values:
            inner = (each for g in graph.graphs() for each in (*g.values(), *g))
            if any(each.name == name for each in inner):
                raise UsageError(f"'{name}' is inside a subgraph, where a model can't be cut")
            raise UsageError.unknown("tensor", name, known)
        found += values
    return list(dict.fromkeys(found))


def _between(starts: Collection[Value], ends: Iterable[Value]) -> tuple[set[Node], set[Value]]:
    """The nodes that lead from `starts` to `ends`, and the values that take part."""
    nodes: set[Node] = set()
    stack = list(ends)
    read = set(stack)
    while stack:
        value = stack.pop()
        node = value.producer
        if node is not None and value not in starts and node not in nodes:
            nodes.add(node)
            sources = [v for v in (*node.inputs, *node.captures()) if v is not ABSENT]
            stack += sources
            read.update(sources)
    return nodes, read


def _declarations(model: Model, values: Iterable[Value]) -> dict[Value, ValueInfoProto]:
    inference = Inference(model, for_rewriting=True)
    try:
        return {value: _declare(value, inference) for value in values}
    finally:
        inference.close()


def _declare(value: Value, inference: Inference) -> ValueInfoProto:
    """The inferred type, or the model's own claim where inference has no type or no rank."""
    type_, info = inference.fact(value).type, ValueInfoProto(name=value.name)
    is_typed = all(tensor.dtype for tensor in tensors_in(type_))
    is_vague = not is_typed or (isinstance(type_, TensorType) and type_.shape is None)
    if is_vague and value.info is not None and value.info.type.WhichOneof("value"):
        info.type.CopyFrom(value.info.type)
    elif is_typed:
        write_type(info.type, type_, inference.symbols.text)
    else:
        raise UsageError(f"the type of '{value.name}' is unknown, so the model can't be cut there")
    return info


def _as_input(value: Value, info: ValueInfoProto) -> Value:
    """A new variable under the same name, since the producer may stay for its other outputs."""
    fed = Value(value.name)
    fed.graph, fed.info = value.graph, info
    value.replace_uses(fed)
    value.name, value.info = "", None
    return fed
