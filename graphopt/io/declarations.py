"""Encoding what a graph declares of its values: inputs, outputs and `value_info`."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, TypeProto, ValueInfoProto

from graphopt.io import wire
from graphopt.ir import DType, Graph, Tensor, TensorType, Type, Value, tensors_in, write_type
from graphopt.symbolic import Dim

_NAME, _TYPE = ValueInfoProto.NAME_FIELD_NUMBER, ValueInfoProto.TYPE_FIELD_NUMBER


class Annotations(NamedTuple):
    """Inferred types, to be written in place of the declared ones.

    Where `type_of` gives None, or no element type, the declaration stays. `text` names each
    symbolic dim; '' leaves it anonymous. The inputs and outputs are written as their `info` says.
    """

    type_of: Callable[[Value], Type | None]
    text: Callable[[Dim], str] = str


class Declarations:
    def __init__(self, annotations: Annotations | None) -> None:
        self.annotations = annotations
        self._encoded: dict[TensorType, bytes] = {}  # Most values share their type with others.

    def inputs(self, graph: Graph, constants: Mapping[str, Tensor]) -> Iterator[bytes]:
        """The inputs, and among them the `constants` that an old IR version wants listed."""
        inputs = (self._interface(value.name, value.info, value) for value in graph.inputs)
        waiting = dict(constants)
        if graph.source is not None and constants:
            had = {tensor.name: tensor for tensor in graph.source.initializer}
            for info in graph.source.input:
                if info.name not in had:
                    if (following := next(inputs, None)) is not None:
                        yield following
                elif (tensor := waiting.pop(info.name, None)) is not None:
                    same = tensor.proto is had[info.name]
                    yield _declare(info.name, info, None if same else self._type_of_data(tensor))
            # What the file itself left unlisted stays so.
            waiting = {n: t for n, t in waiting.items() if n not in had or t.proto is not had[n]}
        yield from inputs
        for name, tensor in waiting.items():
            yield _declare(name, None, self._type_of_data(tensor))

    def outputs(self, graph: Graph) -> Iterator[bytes]:
        for port, value in zip(graph.ports, graph.outputs, strict=True):
            yield self._interface(value.name, port.info, value)

    def inner(self, graph: Graph, source: GraphProto | FunctionProto | None) -> Iterator[bytes]:
        """The `value_info`: what the source had, in its order, and then what is new."""
        ports = zip(graph.outputs, graph.ports, strict=True)
        interface = {value: port.info for value, port in ports}
        interface.update((value, value.info) for value in graph.inputs)
        values = dict.fromkeys(graph.values())
        if source is not None and source.value_info:
            original = _entries(source)
            for info, value in self._surviving(source, list(values), original):
                if value is None:
                    yield info.SerializeToString()
                    continue
                values.pop(value, None)
                outer = interface.get(value)
                if outer is not None and (self.annotations or id(outer) not in original):
                    # A second declaration of an input or output must not contradict the first.
                    yield _declare(value.name, info, outer.type.SerializeToString())
                else:
                    yield _declare(value.name, info, self._inferred(value))
        for value in values:
            if value in interface or value.producer is None:
                continue
            if value.info is not None:
                yield _declare(value.name, value.info, self._inferred(value))
            elif inferred := self._inferred(value):
                yield _declare(value.name, None, inferred)

    def _surviving(
        self, source: GraphProto | FunctionProto, values: Sequence[Value], original: Container[int]
    ) -> Iterator[tuple[ValueInfoProto, Value | None]]:
        """The source's entries that still apply. One may be a repeat, or declare nothing."""
        holders = {id(value.info): value for value in values}
        by_name: dict[str, Value] | None = None
        defined: set[str] | None = None
        for info in source.value_info:
            if (holder := holders.get(id(info))) is not None:
                yield info, holder
                continue
            if by_name is None:
                by_name = {value.name: value for value in values}
            if (value := by_name.get(info.name)) is not None:
                own = value.info
                if value.is_input or (own and id(own) in original and own.name == info.name):
                    yield info, value
            elif self.annotations is None:
                if defined is None:
                    defined = _names_defined(source)
                if info.name not in defined:
                    yield info, None

    def _interface(self, name: str, info: ValueInfoProto | None, value: Value) -> bytes:
        return _declare(name, info, self._inferred(value) if info is None else None)

    def _inferred(self, value: Value) -> bytes | None:
        if self.annotations is None or (type_ := self.annotations.type_of(value)) is None:
            return None
        if type(type_) is TensorType:
            if type_.dtype is DType.UNDEFINED:
                return None
            if (encoded := self._encoded.get(type_)) is None:
                encoded = self._encoded[type_] = _encode(type_, self.annotations.text)
            return encoded
        element = getattr(type_, "element", type_)
        if any(tensor.dtype is DType.UNDEFINED for tensor in tensors_in(element)):
            return None
        return _encode(type_, self.annotations.text)

    def _type_of_data(self, tensor: Tensor) -> bytes:
        return _encode(TensorType(tensor.dtype, tensor.shape), str)


def _encode(type_: Type, text: Callable[[Dim], str]) -> bytes:
    proto = TypeProto()
    write_type(proto, type_, text)
    return proto.SerializeToString()


def _declare(name: str, info: ValueInfoProto | None, type_: bytes | None) -> bytes:
    """A `ValueInfoProto` with this name, this type if one is given, and the rest from `info`."""
    if info is None:
        named = wire.delimited(_NAME, name.encode())
        return named + wire.delimited(_TYPE, type_) if type_ else named
    if type_ and type_ == info.type.SerializeToString():
        type_ = None
    if not type_ and info.name == name:
        return info.SerializeToString()
    copy = ValueInfoProto()
    copy.CopyFrom(info)
    copy.name = name
    if type_:
        copy.type.ParseFromString(type_)
        _keep_denotations(info.type, copy.type)
    return copy.SerializeToString()


def _keep_denotations(old: TypeProto, new: TypeProto) -> None:
    if old.denotation and isinstance(old.denotation, str):
        new.denotation = old.denotation
    before, after = old.tensor_type.shape.dim[:], new.tensor_type.shape.dim
    if len(before) == len(after):
        for axis, dim in enumerate(before):
            if dim.denotation and isinstance(dim.denotation, str):
                after[axis].denotation = dim.denotation


def _entries(source: GraphProto | FunctionProto) -> dict[int, ValueInfoProto]:
    """The source's own declarations by identity, which is stable while they are held."""
    entries = source.value_info[:]
    if isinstance(source, GraphProto):
        entries += (*source.input, *source.output)
    return {id(entry): entry for entry in entries}


def _names_defined(source: GraphProto | FunctionProto) -> set[str]:
    names = {name for node in source.node for name in node.output[:]}
    if isinstance(source, GraphProto):
        names.update(entry.name for entry in source.input)
        names.update(tensor.name for tensor in source.initializer)
        names.update(tensor.values.name for tensor in source.sparse_initializer)
    return names
