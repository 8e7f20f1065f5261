"""Values that a model names from outside the graph's edges, and how those names survive edits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx import GraphProto, NodeProto, TensorAnnotation, TrainingInfoProto

from graphopt.ir import ABSENT, Graph, Node, Tensor, Value


def protect_trained(graph: Graph, training: Sequence[TrainingInfoProto]) -> None:
    """Keep what training binds or reads as it is."""
    names: set[str] = set()
    for info in training:
        for binding in (*info.initialization_binding, *info.update_binding):
            names.update((binding.key, binding.value))
        names.update(_names_read(info.algorithm), _names_read(info.initialization))
    _protect(value for value in graph.values() if value.name in names)


def protect_differentiated(gradients: Iterable[Node]) -> None:
    """Keep what the attributes of Gradient nodes name as it is."""
    wanted: dict[Graph, set[object]] = {}
    for node in gradients:
        graph: Graph | None = node.graph
        while graph is not None:
            for key in ("xs", "zs", "y"):
                given = node.attributes.get(key, ())
                names = given if isinstance(given, tuple) else (given,)
                wanted.setdefault(graph, set()).update(n for n in names if isinstance(n, str))
            graph = graph.parent
    _protect(v for graph, names in wanted.items() for v in graph.values() if v.name in names)


def _names_read(graph: GraphProto) -> Iterator[str]:
    yield from (info.name for info in graph.output)
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            for inner in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
                yield from _names_read(inner)
            if node.op_type == "Gradient":
                yield from (s.decode(errors="replace") for s in (attribute.s, *attribute.strings))


def _protect(values: Iterable[Value]) -> None:
    for value in values:
        value.mutable = True
        for node in (value.producer, *value.users):
            if node is not None and not node.is_sink:
                node.pinned = True


class Mention(NamedTuple):
    """A value that a quantization annotation names, as it was when the model was read."""

    value: Value
    uses: tuple[tuple[Node, int], ...]
    data: Tensor | None


def find_mentions(graph: Graph) -> dict[str, Mention]:
    assert graph.source is not None
    names = set()
    for annotation in graph.source.quantization_annotation:
        names.add(annotation.tensor_name)
        names.update(entry.value for entry in annotation.quant_parameter_tensor_names)
    mentioned = (value for value in graph.values() if value.name in names)
    return {value.name: Mention(value, tuple(value.uses), value.constant) for value in mentioned}


def follow_quantization(
    graph: Graph, mentions: Mapping[str, Mention]
) -> tuple[list[TensorAnnotation], dict[str, Tensor]]:
    """The annotations under today's names, and the parameters that passes took for unused."""
    assert graph.source is not None
    alive = {value: value.name for value in graph.values()}
    taken = set(alive.values())

    def current(name: str) -> str | None:
        if name not in mentions:
            return name
        value, uses, _ = mentions[name]
        heirs = (node.inputs[i] for node, i in uses if node.live and i < len(node.inputs))
        found = (alive[v] for v in (value, *heirs) if v in alive)
        return next(found, name if name in taken else None)

    annotations: list[TensorAnnotation] = []
    restored: dict[str, Tensor] = {}
    described = {annotation.tensor_name for annotation in graph.source.quantization_annotation}
    for original in graph.source.quantization_annotation:
        name = current(original.tensor_name)
        annotation = TensorAnnotation()
        annotation.CopyFrom(original)
        if name != original.tensor_name:
            if name is None or name in described:
                continue
            annotation.tensor_name = name
            described.add(name)
        for entry in annotation.quant_parameter_tensor_names:
            parameter = current(entry.value)
            if parameter is None and (data := mentions[entry.value].data) is not None:
                restored[entry.value] = data
            elif parameter is not None and parameter != entry.value:
                entry.value = parameter
        annotations.append(annotation)
    return annotations, restored


def follow_sharding(proto: NodeProto, node: Node, origin: NodeProto) -> None:
    """Make the device configurations that `proto` has from `origin` name the node's tensors."""
    pairs = list(zip(origin.output, node.outputs, strict=False))
    if origin.op_type == node.op_type:
        pairs += zip(origin.input, node.inputs, strict=False)
    renamed = {old: value.name for old, value in pairs if value is not ABSENT}
    if node.source is None:  # A new node may have the same inputs in other places.
        renamed.update((value.name, value.name) for value in (*node.inputs, *node.outputs))
    had = {*origin.input, *origin.output}
    for configuration in proto.device_configurations:
        specs = configuration.sharding_spec
        for index in reversed(range(len(specs))):
            name = specs[index].tensor_name
            if name in renamed:
                specs[index].tensor_name = renamed[name]
            elif name in had:
                del specs[index]
