"""The fact that covers several: both branches of an If, or every trip of a loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from graphopt.ir import (
    DType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    tensors_in,
)
from graphopt.ops import Cause, Fact
from graphopt.symbolic import Dim

Differing: TypeAlias = Callable[[int, Dim, Dim], Dim]
"""Gives the dim for an axis on which two shapes differ."""


def join_facts(a: Fact, b: Fact, differing: Differing, causes: frozenset[Cause]) -> Fact:
    """`causes` say why the rank is unknown, should the two differ in it."""
    if a.same_as(b):
        return a
    return fact_with_causes(join_types(a.type, b.type, differing), causes | a.causes | b.causes)


def fact_with_causes(type_: Type, causes: frozenset[Cause]) -> Fact:
    known = all(tensor.shape is not None for tensor in tensors_in(type_))
    return Fact(type_) if known else Fact(type_, causes=causes)


def join_types(a: Type, b: Type, differing: Differing) -> Type:
    if a == b:
        return a
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        dtype = a.dtype or b.dtype
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return TensorType(dtype, None)
        pairs = enumerate(zip(a.shape, b.shape, strict=True))
        return TensorType(dtype, tuple(x if x == y else differing(i, x, y) for i, (x, y) in pairs))
    if isinstance(a, SequenceType) and isinstance(b, SequenceType):
        if a.items == () or b.items == ():
            return SequenceType(b.element if a.items == () else a.element)
        return SequenceType(join_types(a.element, b.element, differing))
    if isinstance(a, MapType) and isinstance(b, MapType):
        return MapType(a.key, join_types(a.element, b.element, differing))
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        # A loop may take an optional and give back its content.
        inner = (t.element if isinstance(t, OptionalType) else t for t in (a, b))
        return OptionalType(join_types(next(inner), next(inner), differing))
    return TensorType(DType.UNDEFINED, None)
