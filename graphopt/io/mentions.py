"""Values that a model names from outside the graph's edges, and how those names survive edits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto, TensorAnnotation, TrainingInfoProto

from graphopt.ir import ABSENT, Graph, Listener, Node, Tensor, Value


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
                node.protected = True


class Quantization(Listener):
    """Keeps track of the values that the graphs' quantization annotations name."""

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self.named: dict[tuple[Graph, str], Value] = {}
        for graph in graphs:
            names = set()
            for annotation in _annotations(graph):
                names.add(annotation.tensor_name)
                names.update(entry.value for entry in annotation.quant_parameter_tensor_names)
            self.named.update(((graph, v.name), v) for v in graph.values() if v.name in names)
        self.data = {value: value.constant for value in self.named.values()}
        self.heirs: dict[Value, Value | None] = dict.fromkeys(self.data)

    def input_changed(self, node: Node, index: int, old: Value) -> None:
        new = node.inputs[index]
        if old in self.heirs and not old.uses and new is not ABSENT:
            self.heirs[old], self.heirs[new] = new, None

    def follow(self, graph: Graph) -> tuple[list[TensorAnnotation], dict[str, Tensor]]:
        """The annotations under today's names, and the parameters that passes took for unused."""
        alive = set(graph.values())
        taken = {value.name for value in alive}

        def current(name: str) -> str | None:
            value = self.named.get((graph, name))
            if value is None:
                return name
            while value is not None and value not in alive:
                value = self.heirs[value]
            return value.name if value is not None else name if name in taken else None

        annotations: list[TensorAnnotation] = []
        restored: dict[str, Tensor] = {}
        described = {annotation.tensor_name for annotation in _annotations(graph)}
        for original in _annotations(graph):
            name = current(original.tensor_name)
            annotation = TensorAnnotation()
            annotation.CopyFrom(original)
            if name != original.tensor_name:
                if name is None or name in described:
                    continue
                annotation.tensor_name = name
                described.add(name)
            for entry in annotation.quant_parameter_tensor_names:
                if (parameter := current(entry.value)) is None:
                    if (data := self.data[self.named[graph, entry.value]]) is not None:
                        restored[entry.value] = data
                elif parameter != entry.value:
                    entry.value = parameter
            annotations.append(annotation)
        return annotations, restored


def _annotations(graph: Graph) -> Sequence[TensorAnnotation]:
    return () if graph.source is None else graph.source.quantization_annotation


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
