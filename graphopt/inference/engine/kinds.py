"""The five kinds of knowledge, for each variable's shape and for its value."""

from __future__ import annotations

import enum

from graphopt.inference.engine.solver import Inference
from graphopt.ir import ABSENT, Node, Type, Value, tensors_in
from graphopt.ops import Effect, Fact, Need, effect_of


class Kind(enum.StrEnum):
    CONST = "CONST"
    RT_STATIC = "RT_STATIC"
    NO_DESC = "NO_DESC"
    MISSING_INP = "MISSING_INP"
    FAILED = "FAILED"


_CONST, _RT_STATIC, _NO_DESC, _MISSING_INP, _FAILED = Kind

# The input of which each of these reads only the type and the shape.
_READS_NO_DATA = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}


def classify(inference: Inference) -> dict[Value, tuple[Kind, Kind]]:
    """The kinds of the shape and of the value of every variable, producers first."""
    kinds: dict[Value, tuple[Kind, Kind]] = {}
    by_type: dict[Type, Kind | None] = {}
    fact_of, failures = inference.fact, inference.failures
    for value in inference.variables():
        fact = fact_of(value)
        if value.producer in failures:
            kinds[value] = _FAILED, _FAILED
            continue
        if fact.shape is None:
            shape = _kind_if_known(fact)
        elif (shape := by_type.get(fact.type)) is None:
            shape = by_type[fact.type] = _kind_if_known(fact)
        if shape is None:
            is_root = Need(value, "shape") in inference.missing(value)
            shape = _MISSING_INP if not is_root else _FAILED if is_broken(value) else _NO_DESC
        kinds[value] = shape, _value_kind(inference, value, fact, shape, kinds)
    return kinds


def is_broken(value: Value) -> bool:
    """Whether nothing defines the variable, or it closes a cycle. Reading reports both."""
    producer = value.producer
    if producer is None:
        return not value.is_input and value.initializer is None
    for user, _ in value.uses:
        while user.graph is not value.graph and user.graph.owner is not None:
            user = user.graph.owner
        if user.position <= producer.position:
            return True
    return False


def _kind_if_known(fact: Fact) -> Kind | None:
    kind = _CONST
    for tensor in tensors_in(fact.type):
        if tensor.shape is None:
            return None
        for dim in tensor.shape:
            if not isinstance(dim, int):
                if dim.opaque:
                    return None
                kind = _RT_STATIC
    return kind


def _value_kind(
    inference: Inference,
    value: Value,
    fact: Fact,
    shape: Kind,
    kinds: dict[Value, tuple[Kind, Kind]],
) -> Kind:
    if fact.constant is not None:
        return _CONST
    if fact.symbolic is not None:
        return _MISSING_INP if any(symbol.opaque for symbol in fact.symbols) else _RT_STATIC
    if shape is _FAILED:
        return _FAILED
    node = value.producer
    if node is None:
        around = inference.node_around(value.graph) if value.is_input else None
        if around is None or around.function is None:
            return _NO_DESC if around is None else _MISSING_INP
        given = [argument for argument in around.inputs if argument is not ABSENT]
        return _combined(kinds, [given[value.graph.inputs.index(value)]], None)
    if value.mutable:
        return _NO_DESC
    if node.function is not None:
        read = [inference.bodies[node].outputs[value.index]]
    elif node.subgraphs:
        read = node.inputs + [output for graph in node.subgraphs for output in graph.outputs]
    elif effect_of(node) is Effect.PURE:
        read = node.inputs
    else:
        return _NO_DESC
    if shape is _NO_DESC or shape is _MISSING_INP:
        return _MISSING_INP
    # A constant with no inputs has no data only where its file is missing.
    return _combined(kinds, read, node) if read else _NO_DESC


def _combined(kinds: dict[Value, tuple[Kind, Kind]], read: list[Value], node: Node | None) -> Kind:
    """The kind of what is computed from these variables."""
    combined = _CONST
    shape_only = _READS_NO_DATA.get(node.key) if node is not None else None
    for index, value in enumerate(read):
        if value is not ABSENT:
            kind = kinds[value][index != shape_only] if value in kinds else _MISSING_INP
            if kind is _RT_STATIC:
                combined = kind
            elif kind is not _CONST:
                return _MISSING_INP
    return combined
