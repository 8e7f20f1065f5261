"""From ONNX's messages to the IR: names become values, and what is wrong becomes findings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto

from graphopt.findings import Code, FileError, Finding
from graphopt.io import limits
from graphopt.io.ordering import listing, sort_nodes
from graphopt.io.storage import DAMAGED, Storage
from graphopt.ir import ABSENT, Function, Graph, Model, Node, Port, Reference, Tensor, Value
from graphopt.ir.graph import NO_ATTRIBUTES
from graphopt.ir.tensor import text_or_bytes

ATTRIBUTE_FIELDS: Mapping[int, str] = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}
_SHARED_BYTES = 128
_INT, _INTS, _TENSOR = AttributeProto.INT, AttributeProto.INTS, AttributeProto.TENSOR


def domain_of(spelling: str) -> str:
    return "" if spelling == "ai.onnx" else spelling


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """Of several entries for one domain the last counts, as in ONNX Runtime."""
    return {domain_of(entry.domain): entry.version for entry in imports}


def lists_constants(ir_version: int) -> bool:
    """Whether every initializer must be listed as an input, which then means nothing."""
    return 0 < ir_version < 4


def require_text(names: Iterable[str | bytes]) -> None:
    """Protobuf hands out a string that isn't UTF-8 as bytes."""
    for name in names:
        if type(name) is not str:
            raise FileError(f"the name {name[:60]!r} isn't UTF-8 text, as ONNX requires; {DAMAGED}")


class _Scope:
    __slots__ = ("awaited", "depth", "graph", "outer", "unsorted", "values")

    def __init__(self, graph: Graph, outer: _Scope | None) -> None:
        self.graph = graph
        self.outer = outer
        self.depth: int = 0 if outer is None else outer.depth + 1
        self.values: dict[str, Value] = {"": ABSENT}
        self.awaited: dict[str, Value] = {}  # Read, but not defined so far.
        self.unsorted = False

    def find(self, name: str) -> Value:
        scope: _Scope | None = self
        while scope is not None:
            if name in scope.values:
                return scope.values[name]
            scope = scope.outer
        if name not in self.awaited:
            require_text([name])
            self.awaited[name] = Value(name)
            self.awaited[name].graph = self.graph
        return self.awaited[name]


class Decoder:
    def __init__(self, model: Model, storage: Storage) -> None:
        self.storage = storage
        self.opsets = model.opsets
        self.lists_constants = lists_constants(model.source.ir_version)
        self.functions = {
            (domain_of(f.source.domain), f.source.name, f.source.overload): f
            for f in model.functions
        }
        self.findings: list[Finding] = []
        self.constants: dict[bytes, Tensor] = {}
        self.gradients: list[Node] = []
        self.loose: list[Node] = []
        self.untyped_attributes = 0
        self.quantized: list[Graph] = []  # Those with quantization annotations.

    def root(self, proto: GraphProto, outer: Mapping[str, Value]) -> Graph:
        """A graph that no node holds, which may read the given values."""
        around = _Scope(Graph(), None)
        around.depth = -1
        around.values.update(outer)
        graph = self._graph(proto, around)
        self._report_undefined(around)
        return graph

    def function(self, function: Function) -> None:
        proto, scope = function.source, _Scope(function.body, None)
        opsets, self.opsets = self.opsets, {**self.opsets, **function.opsets}
        for name in proto.input:
            function.body.add_input(self._define(name, scope))
        self._nodes(proto.node, scope)
        function.body.set_outputs((Port(name), scope.find(name)) for name in proto.output)
        function.defaults = self._attributes(proto.attribute_proto, scope, proto.name)
        self._finish(scope, proto.value_info)
        self._report_undefined(scope)
        self.opsets = opsets

    def _graph(self, proto: GraphProto, outer: _Scope) -> Graph:
        graph = Graph(proto)
        scope = _Scope(graph, outer)
        if scope.depth > limits.MAX_SUBGRAPH_DEPTH:
            raise limits.too_deep()
        self._sources(proto, scope)
        self._nodes(proto.node, scope)
        graph.set_outputs(
            (Port(info.name, info), self._output(info.name, scope)) for info in proto.output
        )
        self._finish(scope, [*proto.value_info, *proto.output])
        for name, value in scope.awaited.items():
            if outer.awaited.setdefault(name, value) is not value:
                value.replace_uses(outer.awaited[name])
            elif outer.depth >= 0:
                value.graph = outer.graph
        if proto.quantization_annotation:
            self.quantized.append(graph)
        return graph

    def _sources(self, proto: GraphProto, scope: _Scope) -> None:
        graph, storage = scope.graph, self.storage
        data: list[tuple[str, Tensor]] = [(t.name, storage.tensor(t)) for t in proto.initializer]
        constants = {name for name, _ in data} if self.lists_constants else ()
        data += [(t.values.name, storage.sparse(t)) for t in proto.sparse_initializer]
        listed: dict[str, Value] = {}
        for info in proto.input:
            earlier = listed.get(info.name)
            if earlier is not None and earlier.info is not None and earlier.info.type == info.type:
                message = f"the input '{info.name}' was listed twice"
                self.findings.append(Finding(Code.TIDIED, "note", message, variable=info.name))
                continue
            value = listed[info.name] = self._define(info.name, scope)
            value.info = info
            if info.name not in constants:
                graph.add_input(value)
        for name, tensor in data:
            value = listed.pop(name) if name in listed else self._define(name, scope)
            graph.add_initializer(value, tensor)

    def _output(self, name: str, scope: _Scope) -> Value:
        if not name:
            raise FileError(f"a graph output has no name; {DAMAGED}")
        return scope.find(name)

    def _nodes(self, protos: Iterable[NodeProto], scope: _Scope) -> None:
        """The reader's hot loop."""
        values, awaited, insert = scope.values, scope.awaited, scope.graph.insert
        opsets, functions = self.opsets, self.functions
        for proto in protos:
            name, op_type, domain = proto.name, proto.op_type, proto.domain
            loose, untyped = False, self.untyped_attributes
            if type(name) is not str or type(op_type) is not str or domain:
                require_text((name, op_type, domain))
                loose = domain != domain_of(domain)
                domain = domain_of(domain)
            inputs = [values.get(used) or scope.find(used) for used in proto.input[:]]
            while inputs and inputs[-1] is ABSENT:
                inputs.pop()
                loose = True
            given = proto.attribute[:]
            attributes = self._attributes(given, scope, name or op_type) if given else NO_ATTRIBUTES
            outputs = []
            for defined in proto.output[:]:
                if defined in values or awaited or type(defined) is not str:
                    outputs.append(self._define(defined, scope, proto) if defined else ABSENT)
                else:
                    values[defined] = value = Value(defined)
                    outputs.append(value)
            node = Node(
                op_type,
                inputs,
                outputs,
                attributes,
                opset=opsets.get(domain, 0),
                domain=domain,
                name=name,
                function=functions.get((domain, op_type, proto.overload)) if functions else None,
            )
            node.source = node.origin = proto
            insert(node)
            if loose or untyped != self.untyped_attributes:
                self.loose.append(node)
            if domain and node.key == "ai.onnx.preview.training::Gradient":
                self.gradients.append(node)

    def _define(self, name: str, scope: _Scope, by: NodeProto | None = None) -> Value:
        require_text([name])
        if not name:
            return Value()
        if name in scope.values:
            self.findings.append(
                Finding(
                    Code.DUPLICATE_NAME,
                    "error",
                    f"'{name}' is defined more than once",
                    node=None if by is None else by.name or name,
                    variable=name,
                    operator=None if by is None else by.op_type,
                    hint="give each input, initializer and node output a name of its own",
                )
            )
        early = name in scope.awaited
        scope.unsorted |= early
        scope.values[name] = scope.awaited.pop(name) if early else Value(name)
        return scope.values[name]

    def _finish(self, scope: _Scope, declarations: Iterable[ValueInfoProto]) -> None:
        values = scope.values
        for info in declarations:
            value = values.get(info.name, ABSENT)
            if value.info is None and value is not ABSENT:
                value.info = info
        if scope.unsorted:
            self.findings += sort_nodes(scope.graph)

    def _report_undefined(self, scope: _Scope) -> None:
        for name, value in scope.awaited.items():
            readers = [user for user in value.users if not user.is_sink]
            use = f"is read by {listing(readers)}" if readers else "is a graph output"
            self.findings.append(
                Finding(
                    Code.UNDEFINED_INPUT,
                    "error",
                    f"'{name}' {use}, but no input, initializer or node defines it",
                    node=readers[0].label if readers else None,
                    variable=name,
                    operator=readers[0].op_type if readers else None,
                    hint="add it as an input or an initializer, or correct the name",
                )
            )

    def _attributes(
        self, protos: Sequence[AttributeProto], scope: _Scope, owner: str
    ) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for proto in protos:
            name, kind = proto.name, proto.type
            if name in attributes or type(name) is not str:
                require_text([name])
                message = f"the attribute '{name}' is given more than once"
                self.findings.append(Finding(Code.INVALID_NODE, "error", message, node=owner))
            elif proto.ref_attr_name:
                require_text([proto.ref_attr_name])
                attributes[name] = Reference(proto.ref_attr_name)
            elif kind == _INT:
                attributes[name] = proto.i
            elif kind == _TENSOR:
                attributes[name] = self._constant(proto)
            elif kind == _INTS:
                attributes[name] = tuple(proto.ints[:])
            else:
                attributes[name] = self._attribute(proto, scope)
        return attributes

    def _constant(self, proto: AttributeProto) -> Tensor:
        """Exporters repeat a few small constants thousands of times, so equal ones are shared."""
        encoded = proto.SerializeToString()
        tensor = self.constants.get(encoded)
        if tensor is None:
            tensor = self.storage.tensor(proto.t)
            if len(encoded) <= _SHARED_BYTES:
                self.constants[encoded] = tensor
        return tensor

    def _attribute(self, proto: AttributeProto, scope: _Scope) -> Any:
        field = attribute_field(proto)
        self.untyped_attributes += not proto.type
        content = getattr(proto, field)
        match field:
            case "s":
                return text_or_bytes(content)
            case "t":
                return self.storage.tensor(content)
            case "g":
                if not proto.HasField("g"):
                    raise FileError(f"the attribute '{proto.name}' lacks its graph; {DAMAGED}")
                return self._graph(content, scope)
            case "sparse_tensor":
                return self.storage.sparse(content)
            case "strings":
                return tuple(map(text_or_bytes, content))
            case "tensors":
                return tuple(map(self.storage.tensor, content))
            case "graphs":
                return tuple(self._graph(graph, scope) for graph in content)
            case "sparse_tensors":
                return tuple(map(self.storage.sparse, content))
            case "floats" | "ints" | "type_protos":
                return tuple(content[:])
        return content


def attribute_field(proto: AttributeProto) -> str:
    """The field that holds the value. The oldest files don't state a type."""
    if proto.type:
        return ATTRIBUTE_FIELDS[proto.type]
    present = (field.name for field, _ in proto.ListFields())
    return next((name for name in present if name in ATTRIBUTE_FIELDS.values()), "ints")
