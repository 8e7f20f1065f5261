"""From the IR to ONNX's messages, in wire format, so that tensor data needn't be in memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from google.protobuf.message import Message
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TrainingInfoProto,
    TypeProto,
)

from graphopt.io import wire
from graphopt.io.declarations import Annotations, Declarations
from graphopt.io.decoding import (
    ATTRIBUTE_FIELDS,
    Decoder,
    attribute_field,
    domain_of,
    lists_constants,
    read_opsets,
)
from graphopt.io.mentions import Quantization, follow_sharding
from graphopt.io.placement import Placement
from graphopt.io.stored import StoredModel, storage_of
from graphopt.io.tensors import SparseTensor
from graphopt.io.wire import Pieces
from graphopt.ir import Function, Graph, Model, Node, Reference, Tensor

_TYPE_OF_FIELD = {field: kind for kind, field in ATTRIBUTE_FIELDS.items()}
_LIST_OF = {
    "f": "floats",
    "i": "ints",
    "s": "strings",
    "t": "tensors",
    "g": "graphs",
    "sparse_tensor": "sparse_tensors",
    "tp": "type_protos",
}
_SCALARS = (int, float, str, bytes)


class Encoder:
    def __init__(self, placement: Placement, annotations: Annotations | None = None) -> None:
        self.placement = placement
        self.declarations = Declarations(annotations)
        self.lists_constants = False
        self.quantization = Quantization([])

    def model(self, model: Model) -> Pieces:
        self.lists_constants = lists_constants(model.ir_version)
        if isinstance(model, StoredModel):
            self.quantization = model.quantization
        shell = wire.without(model.source, ["graph", "functions", "training_info"])
        if shell.ir_version != model.ir_version:
            shell.ir_version = model.ir_version
        _set_opsets(shell, model.opsets)
        graph = self.graph(model.graph)
        # Nothing was inferred for the rest, whose types may differ from call to call.
        self.declarations = Declarations(None)
        return _message(
            shell,
            graph=[graph],
            training_info=[self._training(info, model) for info in model.source.training_info],
            functions=map(self._function, model.functions),
        )

    def graph(self, graph: Graph) -> Pieces:
        data = [(v.name, v.initializer) for v in graph.initializers if v.initializer is not None]
        if graph.source is None:
            shell = GraphProto(name="graph")
        else:
            rebuilt = ["node", "initializer", "sparse_initializer", "input", "output", "value_info"]
            shell = wire.without(graph.source, rebuilt)
        if shell.quantization_annotation:
            annotations, restored = self.quantization.follow(graph)
            shell.ClearField("quantization_annotation")
            shell.quantization_annotation.extend(annotations)
            data += restored.items()
        listed: dict[str, Tensor] = {}
        if self.lists_constants:
            inputs = {value.name for value in graph.inputs}
            listed = {n: t for n, t in data if n not in inputs and not isinstance(t, SparseTensor)}
        place, declare = self.placement, self.declarations
        return _message(
            shell,
            node=map(self.node, graph),
            initializer=[place.tensor(t, n) for n, t in data if not isinstance(t, SparseTensor)],
            sparse_initializer=[place.sparse(t, n) for n, t in data if isinstance(t, SparseTensor)],
            input=declare.inputs(graph, listed),
            output=declare.outputs(graph),
            value_info=declare.inner(graph, graph.source),
        )

    def node(self, node: Node) -> Pieces | bytes:
        """The writer's hot path: most nodes are as they were read, or only read other values."""
        source, origin = node.source, node.origin
        inputs = [value.name for value in node.inputs]
        outputs = [value.name for value in node.outputs]
        if source is None or source is not origin:
            shell = _operator(node)
        elif node.attributes and not self._are_verbatim(node.attributes.values()):
            shell = wire.without(source, ["attribute"])
        elif source.input[:] == inputs and source.output[:] == outputs and source.name == node.name:
            return source.SerializeToString()
        else:
            shell = NodeProto()
            shell.CopyFrom(source)
            _connect(shell, node, inputs, outputs)
            return shell.SerializeToString()
        _connect(shell, node, inputs, outputs)
        if not node.attributes:
            return shell.SerializeToString()
        if source is not None:
            return _message(shell, attribute=self._refill(source.attribute, node.attributes))
        models = {} if origin is None else {proto.name: proto for proto in origin.attribute}
        given = node.attributes.items()
        return _message(shell, attribute=[self._attribute(n, v, models.get(n)) for n, v in given])

    def _function(self, function: Function) -> Pieces:
        source, body = function.source, function.body
        shell = wire.without(source, ["node", "value_info", "attribute_proto"])
        shell.input[:] = [value.name for value in body.inputs]
        shell.output[:] = [value.name for value in body.outputs]
        _set_opsets(shell, function.opsets)
        return _message(
            shell,
            node=map(self.node, body),
            attribute_proto=self._refill(source.attribute_proto, function.defaults),
            value_info=self.declarations.inner(body, source),
        )

    def _training(self, info: TrainingInfoProto, model: Model) -> Pieces:
        """Passes never see these graphs, but their external data has to move with the rest."""
        decoder = Decoder(model, storage_of(model))
        names = [name for name in ("initialization", "algorithm") if info.HasField(name)]
        graphs = {name: [self.graph(decoder.root(getattr(info, name), {}))] for name in names}
        return _message(wire.without(info, names), **graphs)

    def _are_verbatim(self, values: Iterable[Any]) -> bool:
        """Whether the protos that these attributes were read from still say it all."""
        for value in values:
            if isinstance(value, _SCALARS):
                continue
            if isinstance(value, Tensor):
                if not self.placement.is_verbatim(value):
                    return False
            elif isinstance(value, tuple):
                if value and not isinstance(value[0], _SCALARS) and not self._are_verbatim(value):
                    return False
            elif isinstance(value, Graph):
                return False
        return True

    def _refill(
        self, protos: Iterable[AttributeProto], values: Mapping[str, Any]
    ) -> Iterable[Pieces | bytes]:
        """Attributes as they were read, but for the graphs and tensors in them."""
        unused = dict(values)
        for proto in protos:
            value = unused.pop(proto.name, ())
            if self._are_verbatim([value]):
                yield proto.SerializeToString()
            else:
                field = attribute_field(proto)
                yield self._holding(wire.without(proto, [field]), field, value)

    def _attribute(self, name: str, value: Any, model: AttributeProto | None) -> Pieces | bytes:
        """`model` is the attribute of that name on the node that this one was made from."""
        proto = AttributeProto(name=name)
        if isinstance(value, Reference):
            proto.ref_attr_name = value.name
            if model is not None:
                proto.type = model.type
            return proto.SerializeToString()
        if not isinstance(value, tuple):
            field = _field_for(value)
            if field == "sparse_tensor" and name == "value":
                field = "t"  # Where the standard operators take only a dense tensor.
        elif value:
            floats = isinstance(value[0], Real) and not all(isinstance(v, Integral) for v in value)
            field = "floats" if floats else _LIST_OF[_field_for(value[0])]
        else:
            known = model is not None and attribute_field(model) in _LIST_OF.values()
            field = attribute_field(model) if model is not None and known else "ints"
        proto.type = _TYPE_OF_FIELD[field]  # type: ignore[assignment]
        match field:
            case "i":
                proto.i = int(value)
            case "f":
                proto.f = float(value)
            case "s":
                proto.s = _bytes(value)
            case "ints":
                proto.ints.extend(map(int, value))
            case "floats":
                proto.floats.extend(map(float, value))
            case "strings":
                proto.strings.extend(map(_bytes, value))
            case _:
                return self._holding(proto, field, value)
        return proto.SerializeToString()

    def _holding(self, shell: AttributeProto, field: str, value: Any) -> Pieces:
        def encode(item: Any) -> Pieces | bytes:
            if isinstance(item, Graph):
                return self.graph(item)
            if isinstance(item, Message):
                return item.SerializeToString()
            if field.startswith("sparse"):
                return self.placement.sparse(item)
            return self.placement.tensor(item)

        items = value if isinstance(value, tuple) else (value,)
        return _message(shell, **{field: map(encode, items)})


def _message(shell: Message, **fields: Iterable[Pieces | bytes]) -> Pieces:
    numbers = {name: shell.DESCRIPTOR.fields_by_name[name].number for name in fields}
    return wire.assemble(shell, {n: wire.nested(n, fields[name]) for name, n in numbers.items()})


def _operator(node: Node) -> NodeProto:
    """A proto with the node's operator and metadata."""
    proto = NodeProto()
    if node.origin is not None:
        proto.CopyFrom(node.origin)
        for field in ("attribute", "overload", "input", "output"):
            proto.ClearField(field)
    proto.op_type = node.op_type
    if domain_of(proto.domain) != node.domain:
        proto.domain = node.domain
    if node.function is not None and node.function.source.overload:
        proto.overload = node.function.source.overload
    return proto


def _connect(proto: NodeProto, node: Node, inputs: list[str], outputs: list[str]) -> None:
    had = proto.input[:]
    if had[: len(inputs)] != inputs or any(had[len(inputs) :]):
        proto.input[:] = inputs
    proto.output[:] = outputs
    if proto.name != node.name:
        proto.name = node.name
    if node.origin is not None and proto.device_configurations:
        follow_sharding(proto, node, node.origin)


def _set_opsets(shell: ModelProto | FunctionProto, opsets: Mapping[str, int]) -> None:
    entries = shell.opset_import
    had = read_opsets(entries)
    for index in reversed(range(len(entries))):
        domain = domain_of(entries[index].domain)
        if domain not in opsets:
            del entries[index]
        elif had[domain] != opsets[domain]:
            entries[index].version = opsets[domain]
    for domain, version in opsets.items():
        if domain not in had:
            entries.add(domain=domain, version=version)


def _field_for(value: Any) -> str:
    for kind, field in (
        (int, "i"),
        (float, "f"),
        ((str, bytes), "s"),
        (SparseTensor, "sparse_tensor"),
        (Tensor, "t"),
        (Graph, "g"),
        (TypeProto, "tp"),
        (Integral, "i"),
        (Real, "f"),
    ):
        if isinstance(value, kind):
            return field
    raise TypeError(f"an attribute can't be a {type(value).__name__}")


def _bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text
