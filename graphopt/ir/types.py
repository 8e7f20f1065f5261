"""The types of values: tensors with symbolic shapes, and containers of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from onnx import TypeProto

from graphopt.ir.dtype import DType
from graphopt.symbolic import Dim

Shape: TypeAlias = tuple[Dim, ...]


def format_shape(shape: Shape | None) -> str:
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape | None  # None where even the rank is unknown.

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"


class SequenceType(NamedTuple):
    """`items` types each item, where their number is known. `element` holds for all of them.

    An opaque symbol in `element` may stand for a different size in each item.
    """

    element: Type
    items: tuple[Type, ...] | None = None
    length: Dim | None = None  # Where `items` is None, and their number is known all the same.

    def __str__(self) -> str:
        return f"seq({self.element})"


class OptionalType(NamedTuple):
    element: Type
    present: bool | None = None

    def __str__(self) -> str:
        return f"optional({self.element})"


class MapType(NamedTuple):
    key: DType
    element: Type

    def __str__(self) -> str:
        return f"map({self.key}, {self.element})"


class OtherType(NamedTuple):
    """A sparse or opaque type, which no operator's rule looks into."""

    proto: TypeProto

    def __str__(self) -> str:
        return str(self.proto.WhichOneof("value")).removesuffix("_type")


Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType | OtherType

UNKNOWN_TYPE = TensorType(DType.UNDEFINED, None)


def tensors_in(type_: Type) -> Iterator[TensorType]:
    """The tensor types that make up a type."""
    if isinstance(type_, TensorType):
        yield type_
    elif isinstance(type_, SequenceType) and type_.items is not None:
        for item in type_.items:
            yield from tensors_in(item)
    elif not isinstance(type_, OtherType):
        yield from tensors_in(type_.element)


def map_tensors(type_: Type, change: Callable[[TensorType], TensorType]) -> Type:
    """The same containers around changed tensor types."""
    if isinstance(type_, TensorType):
        return change(type_)
    if isinstance(type_, OtherType):
        return type_
    if isinstance(type_, SequenceType) and type_.items is not None:
        items = tuple(map_tensors(item, change) for item in type_.items)
        return SequenceType(map_tensors(type_.element, change), items)
    return type_._replace(element=map_tensors(type_.element, change))


def type_from_proto(proto: TypeProto, named: Callable[[str, int], Dim]) -> Type:
    """Read a type. `named(name, axis)` gives each dim that isn't a size; its name may be ''."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            dtype = _dtype(tensor.elem_type)
            if not tensor.HasField("shape"):
                return TensorType(dtype, None)
            dims = (
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else named(_text(dim.dim_param), axis)
                for axis, dim in enumerate(tensor.shape.dim)
            )
            return TensorType(dtype, tuple(dims))
        case "sequence_type":
            return SequenceType(type_from_proto(proto.sequence_type.elem_type, named))
        case "optional_type":
            return OptionalType(type_from_proto(proto.optional_type.elem_type, named))
        case "map_type":
            element = type_from_proto(proto.map_type.value_type, named)
            return MapType(_dtype(proto.map_type.key_type), element)
        case None:
            return UNKNOWN_TYPE
    return OtherType(proto)


def write_type(proto: TypeProto, type_: Type, text: Callable[[Dim], str] = str) -> None:
    """Fill an empty proto. `text` names each symbolic dim; '' leaves it anonymous."""
    if isinstance(type_, TensorType):
        tensor = proto.tensor_type
        tensor.elem_type = type_.dtype
        if type_.shape is not None:
            tensor.shape.SetInParent()
            add = tensor.shape.dim.add
            for dim in type_.shape:
                if isinstance(dim, int):
                    add().dim_value = dim
                elif name := text(dim):
                    add().dim_param = name
                else:
                    add()
    elif isinstance(type_, SequenceType):
        write_type(proto.sequence_type.elem_type, type_.element, _unless_opaque(text))
    elif isinstance(type_, OptionalType):
        write_type(proto.optional_type.elem_type, type_.element, text)
    elif isinstance(type_, MapType):
        proto.map_type.key_type = type_.key
        write_type(proto.map_type.value_type, type_.element, _unless_opaque(text))
    else:
        proto.CopyFrom(type_.proto)


def _unless_opaque(text: Callable[[Dim], str]) -> Callable[[Dim], str]:
    # A name would claim that all items have one size.
    return lambda dim: "" if not isinstance(dim, int) and dim.opaque else text(dim)


def _text(name: str | bytes) -> str:
    # Protobuf hands out a string that isn't UTF-8 as bytes.
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _dtype(number: int) -> DType:
    try:
        return DType(number)
    except ValueError:
        return DType.UNDEFINED
