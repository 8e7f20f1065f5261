"""Preparing the inferred types for writing.

ONNX Runtime lets two tensors share a buffer if their dims have the same names. So a name is
written only where it stands for one size throughout a run, even if the inputs give it several.

It also chooses its fusions by those names, and some of them run slower on a CPU. So an optimized
model names only those dims of inner tensors that the original did.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from graphopt.inference.control_flow.dispatch import has_rule
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Inference
from graphopt.inference.namesakes import loose_names, misnomers
from graphopt.inference.pins.declared_types import (
    contradicts,
    declared_type,
    dim_contradicts,
)
from graphopt.io import Annotations
from graphopt.ir import (
    Graph,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    Type,
    Value,
    map_tensors,
    tensors_in,
    write_type,
)
from graphopt.symbolic import Dim, Expr, Symbol, as_declared, equal, symbol, symbols_of

_UNNAMED = symbol("?")


def annotate(inference: Inference, *, name_inputs: bool) -> Annotations:
    """Bring the declarations of the interface up to date, and give the rest for the writer.

    With `name_inputs`, anonymous input dims get their generated names, and pinned ones their
    sizes. Without, the inputs stay as they are, and inner tensors gain no names.
    Keep `inference` open until the model is written.
    """
    inference.settle()
    root = inference.model.graph
    annotator = _Annotator(inference, name_inputs)
    restate_pinned_outputs(inference)
    annotator.reserve_output_names()
    for port, value in zip(root.ports, root.outputs, strict=True):
        port.info = annotator.output(port.name, port.info, value)
    for graph in root.graphs():
        if graph is not root:
            annotator.clean_interface(graph)
    for value in root.inputs if name_inputs else ():
        restate_input(inference, value, name_dims=True)
    return Annotations(annotator.type_of, annotator.text)


def restate_input(inference: Inference, value: Value, *, name_dims: bool) -> None:
    """Declare the sizes and the rank that pins gave a model input."""
    if value.info is None:
        return
    info = _copy(value.info)
    stated, shape = _innermost(info.type, inference.fact(value).type)
    if stated is None or shape is None:
        return
    if not stated.HasField("shape"):
        stated.shape.SetInParent()
        stated.shape.dim.extend(TensorShapeProto.Dimension() for _ in shape)
    for declared, dim in zip(stated.shape.dim, shape, strict=True):
        if isinstance(dim, int):
            declared.dim_value = dim
        elif name_dims and not dim.opaque and _is_outdated(inference, declared.dim_param):
            declared.dim_param = inference.symbols.text(dim)
    if info != value.info:
        value.info = info


def _is_outdated(inference: Inference, name: str) -> bool:
    """Whether an input dim has no name, or one like `past + seq` that a pin may have outdated."""
    return bool(inference.symbols.pinned) or inference.symbols.meaning_of(name) is None


def restate_pinned_outputs(inference: Inference) -> None:
    """Declare the sizes of the outputs' dims that pins made static."""
    graph = inference.model.graph
    for port, value in zip(graph.ports, graph.outputs, strict=True):
        if port.info is None or value not in inference.unpinned:
            continue
        info = _copy(port.info)
        stated, shape = _innermost(info.type, inference.fact(value).type)
        if stated is None or shape is None or len(stated.shape.dim) != len(shape):
            continue
        before = _innermost(info.type, inference.unpinned[value])[1] or ()
        for axis, (declared, dim) in enumerate(zip(stated.shape.dim, shape, strict=True)):
            if isinstance(dim, int) and before[axis : axis + 1] != (dim,):
                declared.dim_value = dim
        if info != port.info:
            port.info = info


class _Annotator:
    def __init__(self, inference: Inference, name_inputs: bool) -> None:
        self.inference = inference
        self.name_inputs = name_inputs
        self.misnomers = {inference.symbols.text(symbol(name)) for name in misnomers(inference)}
        self.reserved = set(self.misnomers)  # The author's names for sizes that we can't vouch for.
        self.texts: dict[Dim, str] = {_UNNAMED: ""}
        self.types: dict[tuple[Type, bytes], Type] = {}
        self.stand_ins: dict[Dim, Symbol] = {}

    @cached_property
    def loose(self) -> set[str]:
        return loose_names(self.inference.model)

    @cached_property
    def interface(self) -> set[Value]:
        graph = self.inference.model.graph
        return {*graph.inputs, *graph.outputs}

    def type_of(self, value: Value) -> Type | None:
        type_ = self.inference.fact(value).type
        if self.name_inputs:
            type_ = map_tensors(type_, self._without_loose_names) if self.loose else type_
        else:
            type_ = self._told_apart(value, type_, self._without_new_names(type_, value.info))
        if value.info is None or all(tensor.dtype for tensor in tensors_in(type_)):
            return type_
        if self._is_last_word(value):
            return None
        declared = declared_type(value.info)
        if isinstance(type_, TensorType) and isinstance(declared, TensorType):
            return TensorType(declared.dtype, type_.shape)
        return map_tensors(declared, lambda tensor: TensorType(tensor.dtype, None))

    def text(self, dim: Dim) -> str:
        if (text := self.texts.get(dim)) is None:
            text = self.texts[dim] = self._text(dim)
        return text

    def reserve_output_names(self) -> None:
        graph, symbols = self.inference.model.graph, self.inference.symbols
        for port, value in zip(graph.ports, graph.outputs, strict=True):
            type_ = port.info.type if port.info else TypeProto()
            stated, shape = _innermost(type_, self.inference.fact(value).type)
            for axis, declared in enumerate(stated.shape.dim if stated else ()):
                name = declared.dim_param
                proven = name in map(symbols.text, (shape or ())[axis : axis + 1])
                if name and not proven and self.inference.symbols.meaning_of(name) is None:
                    self.reserved.add(name)

    def output(self, name: str, old: ValueInfoProto | None, value: Value) -> ValueInfoProto | None:
        type_ = self.inference.fact(value).type
        info = ValueInfoProto(name=name) if old is None else _copy(old)
        if info.type.WhichOneof("value") is None:
            if not all(tensor.dtype for tensor in tensors_in(type_)):
                return old
            write_type(info.type, type_, self.text)
            return info
        stated, shape = _innermost(info.type, type_)
        if stated is None:
            return old
        is_tensor = isinstance(type_, TensorType)
        if isinstance(type_, TensorType) and type_.dtype:
            stated.elem_type = type_.dtype
        if shape is not None:
            if len(stated.shape.dim) != len(shape):
                stated.ClearField("shape")
                stated.shape.dim.extend(TensorShapeProto.Dimension() for _ in shape)
            stated.shape.SetInParent()
            for declared, dim in zip(stated.shape.dim, shape, strict=True):
                if self._may_stay(declared, dim):
                    continue
                declared.ClearField("value")
                if isinstance(dim, int):
                    declared.dim_value = dim
                elif (is_tensor or not dim.opaque) and (text := self.text(dim)):
                    declared.dim_param = text
        return old if info == old else info

    def clean_interface(self, graph: Graph) -> None:
        """A runtime acts on what a subgraph declares, so nothing is added to that."""
        reach = self.inference.reach_of(graph)
        is_loop = graph.owner is not None and graph.owner.key == "Loop"
        for value in graph.inputs:
            value.info = self._cleaned(value.info, value, reach, is_loop)
        for index, (port, value) in enumerate(zip(graph.ports, graph.outputs, strict=True)):
            carried = is_loop and index < len(graph.inputs) - 1
            port.info = self._cleaned(port.info, value, reach, carried)

    def _may_stay(self, declared: TensorShapeProto.Dimension, dim: Dim) -> bool:
        if not _is_stated(declared) or declared.dim_param in self.misnomers:
            return False
        return not dim_contradicts(self.inference, declared, dim, Reach.ALWAYS)

    def _cleaned(
        self, old: ValueInfoProto | None, value: Value, reach: Reach, carried: bool
    ) -> ValueInfoProto | None:
        if old is None:
            return None
        inference, info = self.inference, _copy(old)
        stated, shape = _innermost(info.type, inference.fact(value).type)
        if stated is None or not stated.HasField("shape"):
            return old
        if shape is not None and len(shape) != len(stated.shape.dim):
            stated.ClearField("shape")
        for axis, declared in enumerate(stated.shape.dim):
            dim = None if shape is None else shape[axis]
            meant = inference.symbols.meaning_of(declared.dim_param) if declared.dim_param else None
            # The runtime would spread an unproven name to tensors that have the same one from us.
            unproven = meant is not None and (dim is None or not equal(meant, dim))
            if carried and declared.HasField("dim_value") and isinstance(dim, Expr):
                # Exporters state the first trip's size for a state that grows.
                unproven = any(symbol.opaque and self._varies(symbol) for symbol in dim.symbols)
            if unproven or (dim is not None and dim_contradicts(inference, declared, dim, reach)):
                declared.ClearField("value")
        return old if info == old else info

    def _text(self, dim: Dim) -> str:
        symbols = self.inference.symbols
        if isinstance(dim, int):
            return str(dim)
        if as_declared(dim) is not dim or not (self.name_inputs or symbols.is_authored(dim)):
            return ""
        if dim.opaque and any(map(self._varies, dim.symbols)):
            return ""
        text = symbols.text(dim)
        # An input dim may be called "past + 1", and be another size than that.
        owner = symbols.authored(text)
        return "" if text in self.reserved or (owner is not None and owner is not dim) else text

    def _without_loose_names(self, type_: TensorType) -> TensorType:
        def written(dim: Dim) -> Dim:
            return _UNNAMED if any(s.name in self.loose for s in symbols_of([dim])) else dim

        return type_._replace(shape=type_.shape and tuple(map(written, type_.shape)))

    def _told_apart(self, value: Value, inferred: Type, written: Type) -> Type:
        """The runtime hands on the interface's names. A size that only shares one gets its own."""
        if value.producer is None or self.interface.isdisjoint(value.producer.inputs):
            return written
        if not isinstance(inferred, TensorType) or not isinstance(written, TensorType):
            return written
        dims = list(written.shape or ())
        for axis, dim in enumerate(inferred.shape or ()):
            if isinstance(declared := as_declared(dim), Symbol) and declared is not dim:
                if dim not in self.stand_ins:
                    own = self.stand_ins[dim] = symbol(self.inference.symbols.name_for(value, axis))
                    self.texts[own] = own.name
                dims[axis] = self.stand_ins[dim]
        return written._replace(shape=tuple(dims)) if dims else written

    def _without_new_names(self, type_: Type, info: ValueInfoProto | None) -> Type:
        if not isinstance(type_, TensorType):
            return map_tensors(type_, lambda tensor: self._named_as(tensor, ()))
        key = type_, b"" if info is None else info.type.SerializeToString()
        if key not in self.types:
            declared = () if info is None else info.type.tensor_type.shape.dim[:]
            self.types[key] = self._named_as(type_, declared)
        return self.types[key]

    def _named_as(
        self, type_: TensorType, declared: Sequence[TensorShapeProto.Dimension]
    ) -> TensorType:
        """A dim has a name if it was declared, and both texts are in terms of the inputs' dims."""

        def is_plain(text: str) -> bool:
            return self.inference.symbols.meaning_of(text) is not None

        def kept(axis: int, dim: Dim) -> bool:
            if axis >= len(declared) or not is_plain(self.text(dim)):
                return False
            return declared[axis].HasField("dim_value") or is_plain(declared[axis].dim_param)

        dims = [
            dim if isinstance(dim, int) or kept(axis, dim) else _UNNAMED
            for axis, dim in enumerate(type_.shape or ())
        ]
        return type_._replace(shape=tuple(dims)) if dims else type_

    def _varies(self, symbol: Symbol) -> bool:
        """Whether the symbol arose in a loop's body, and so has a size for each trip."""
        graph = self.inference.symbols.origins[symbol.name].value.graph
        while (around := self.inference.node_around(graph)) is not None:
            if around.key != "If" and around.function is None:
                return True
            graph = around.graph
        return False

    def _is_last_word(self, value: Value) -> bool:
        """Whether the file alone knows this type, and is right about what goes into it."""
        node, inference = value.producer, self.inference
        if node is None or has_rule(node):
            return False
        return not any(
            v.info and contradicts(inference, v.info.type, inference.fact(v).type, Reach.ALWAYS)
            for v in node.inputs
            if not v.is_input
        )


def _copy(info: ValueInfoProto) -> ValueInfoProto:
    copy = ValueInfoProto()
    copy.CopyFrom(info)
    return copy


def _is_stated(dim: TensorShapeProto.Dimension) -> bool:
    return dim.dim_value >= 0 if dim.HasField("dim_value") else bool(dim.dim_param)


def _innermost(proto: TypeProto, type_: Type) -> tuple[TypeProto.Tensor | None, Shape | None]:
    """The tensor inside a declared type, and the inferred shape that goes with it."""
    match proto.WhichOneof("value"), type_:
        case "tensor_type", TensorType():
            return proto.tensor_type, type_.shape
        case "sequence_type", SequenceType() if type_.items != ():
            return _innermost(proto.sequence_type.elem_type, type_.element)
        case "optional_type", OptionalType():
            return _innermost(proto.optional_type.elem_type, type_.element)
    return None, None
