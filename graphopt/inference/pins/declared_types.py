"""The types that a file declares for inner variables and outputs: checking or trusting them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from graphopt.inference.control_flow.joining import fact_with_causes
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Inference
from graphopt.ir import (
    UNKNOWN_TYPE,
    Graph,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    Value,
    map_tensors,
    tensors_in,
    type_from_proto,
)
from graphopt.ops import Fact, Need
from graphopt.symbolic import INT64_MAX, Dim, Expr, as_declared, equal, evaluate, symbol

_LARGE_SIZES = ((1021, 2), (4096, 0), (10007, -3), (30030, 101))  # Of a first dim, and each next.
_ROUND_SIZES = (96, 480, 6720)
_CACHED_TYPES = 1024


class Stale(NamedTuple):
    value: Value
    declared: Type
    inferred: Type


def declarations(graph: Graph) -> Iterator[tuple[Value, ValueInfoProto]]:
    """What a graph claims. The model's inputs are no claims, but the premise."""
    for value in graph.values():
        if value.info is not None and not (value.is_input and graph.owner is None):
            yield value, value.info
    for port, value in zip(graph.ports, graph.outputs, strict=True):
        if port.info is not None and port.info is not value.info:
            yield value, port.info


def declared_type(info: ValueInfoProto) -> Type:
    """The declaration as it is written. Its symbols are mere names."""
    return type_from_proto(info.type, lambda name, _: symbol(str(name) or "?"))


def stale_declarations(inference: Inference) -> list[Stale]:
    inference.settle()
    found: dict[Value, Stale] = {}
    for graph in inference.model.graph.graphs():
        reach = inference.reach_of(graph)
        verdicts: dict[tuple[bytes, Type], bool] = {}
        for value, info in declarations(graph) if reach is not Reach.NEVER else ():
            inferred = _as_declared(inference.fact(value).type)
            if not isinstance(inferred, TensorType):
                stale = contradicts(inference, info.type, inferred, reach)
            elif (key := (info.type.SerializeToString(), inferred)) in verdicts:
                stale = verdicts[key]
            else:
                stale = verdicts[key] = contradicts(inference, info.type, inferred, reach)
            if stale and contradicts(inference, info.type, _settled(inferred), reach):
                found.setdefault(value, Stale(value, declared_type(info), inferred))
    return list(found.values())


@lru_cache(_CACHED_TYPES)
def _tensor_as_declared(tensor: TensorType) -> TensorType:
    return tensor._replace(shape=tensor.shape and tuple(map(as_declared, tensor.shape)))


def _as_declared(type_: Type) -> Type:
    return map_tensors(type_, _tensor_as_declared)


def _settled(type_: Type) -> Type:
    """With a number for each dim that is another only on small inputs, as min(1, n) is.

    Exporters take every dynamic dim to be large, so they declare that number.
    """

    def settled(dim: Dim) -> Dim:
        if isinstance(dim, int) or dim.opaque:
            return dim
        names = sorted(each.name for each in dim.symbols)
        samples = (
            {name: size + step * index for index, name in enumerate(names)}
            for size, step in _LARGE_SIZES
        )
        try:
            first, *others = {evaluate(dim, sizes) for sizes in samples}
        except ZeroDivisionError:
            return dim
        return dim if others else first

    return map_tensors(type_, lambda t: t._replace(shape=t.shape and tuple(map(settled, t.shape))))


def contradicts(inference: Inference, declared: TypeProto, inferred: Type, reach: Reach) -> bool:
    kind = declared.WhichOneof("value")
    if kind == "sequence_type" and isinstance(inferred, SequenceType):
        inner = declared.sequence_type.elem_type
        return inferred.items != () and contradicts(inference, inner, inferred.element, reach)
    if kind != "tensor_type" or not isinstance(inferred, TensorType):
        return False
    tensor = declared.tensor_type
    if tensor.elem_type and inferred.dtype and tensor.elem_type != inferred.dtype:
        return True
    if inferred.shape is None or not tensor.HasField("shape"):
        return False
    if len(tensor.shape.dim) != len(inferred.shape):
        return True
    pairs = zip(tensor.shape.dim, inferred.shape, strict=True)
    return any(dim_contradicts(inference, stated, dim, reach) for stated, dim in pairs)


def dim_contradicts(
    inference: Inference, stated: TensorShapeProto.Dimension, dim: Dim, reach: Reach
) -> bool:
    dim = as_declared(dim)
    if stated.HasField("dim_value") and stated.dim_value >= 0:
        # A branch may well be taken only where a dynamic dim has the stated size.
        if not isinstance(dim, int) and not dim.opaque and reach is Reach.ALWAYS:
            return True
        return equal(stated.dim_value, dim) is False
    meant = inference.symbols.meaning_of(stated.dim_param) if stated.dim_param else None
    if meant is None or meant == dim:
        return False
    if isinstance(meant, Expr) and equal(meant, dim) is False:
        return True
    if not isinstance(dim, Expr) or dim.opaque or reach is not Reach.ALWAYS:
        return False
    # Another name may well be the same size, but `height` is not `2 * height`.
    related = isinstance(meant, Expr) and meant.symbols <= dim.symbols
    return related and _differ_as_a_rule(inference, meant, dim)


def _differ_as_a_rule(inference: Inference, a: Dim, b: Expr) -> bool:
    """Whether the two differ at each of a few ordinary sizes at which the model may run."""
    names = {each.name for each in b.symbols}
    demands = [
        condition
        for node, conditions in inference.conditions.items()
        for condition in conditions
        if all(each.name in names for each in condition.symbols)
        and inference.reach_of(node.graph) is Reach.ALWAYS
    ]
    samples = (dict.fromkeys(names, size) for size in _ROUND_SIZES)
    usable = [sizes for sizes in samples if all(each.holds(sizes) for each in demands)]
    try:
        return bool(usable) and all(evaluate(a, sizes) != evaluate(b, sizes) for sizes in usable)
    except ZeroDivisionError:
        return False


def trust_declared(inference: Inference) -> None:
    """Take the file's word for each type, rank and dim that is otherwise unknown."""
    for graph in inference.model.graph.graphs():
        for value, info in declarations(graph):
            if value.producer is not None and value.graph is graph:
                inference.assume_also(value, partial(_trusted, inference, value, info))


def _trusted(inference: Inference, value: Value, info: ValueInfoProto, fact: Fact) -> Fact:
    if value.producer in inference.failures or _is_complete(fact.type):
        return fact
    causes = fact.causes or frozenset([Need(value, "shape")])
    ranked = [tensor.shape for tensor in tensors_in(fact.type) if tensor.shape is not None]

    def named(name: str, axis: int) -> Dim:
        if (dim := inference.symbols.meaning_of(name)) is not None:
            return dim
        if ranked and axis < len(ranked[0]):
            return ranked[0][axis]
        return inference.symbols.dim(value, axis, causes, "is declared as dynamic", 0, INT64_MAX)

    type_ = _filled(fact.type, type_from_proto(info.type, named))
    return fact if type_ == fact.type else fact_with_causes(type_, causes)


def _is_complete(type_: Type) -> bool:
    return all(
        tensor.dtype and tensor.shape is not None and all(map(_is_known, tensor.shape))
        for tensor in tensors_in(type_)
    )


def _is_known(dim: Dim) -> bool:
    return isinstance(dim, int) or not dim.opaque


def _filled(inferred: Type, declared: Type) -> Type:
    if inferred == UNKNOWN_TYPE:
        return declared
    if isinstance(inferred, SequenceType | OptionalType) and type(declared) is type(inferred):
        return inferred._replace(element=_filled(inferred.element, declared.element))
    if not isinstance(inferred, TensorType) or not isinstance(declared, TensorType):
        return inferred
    ours, theirs = inferred.shape, declared.shape
    if ours is not None and theirs is not None and len(ours) == len(theirs):
        pairs = zip(ours, theirs, strict=True)
        ours = tuple(a if _is_known(a) or equal(a, b) is False else b for a, b in pairs)
    return TensorType(inferred.dtype or declared.dtype, theirs if ours is None else ours)
