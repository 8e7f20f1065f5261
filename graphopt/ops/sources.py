"""Operators that pass on a value, or make one from attributes or from a shape."""

from __future__ import annotations

import numpy as np

from graphopt.findings import Code
from graphopt.ir import Array, ArrayTensor, Shape, Tensor
from graphopt.ops.fact import Fact
from graphopt.ops.site import ContradictionError, Site
from graphopt.ops.table import shape_rule, symbolic_kernel

_LITERALS = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


@shape_rule("Constant")
def constant(op: Site) -> Fact:
    if len(op.node.attributes) == 1:
        ((name, value),) = op.node.attributes.items()
        if isinstance(value, Tensor):
            return Fact.of(value)
        if dtype := _LITERALS.get(name.removesuffix("s")):
            return Fact.of(ArrayTensor(np.array(value, dtype)))
    raise ContradictionError(Code.INVALID_NODE, "needs exactly one attribute, with its value")


@shape_rule("Identity")
def identity(op: Site, x: Fact) -> Fact:
    return x


@symbolic_kernel("Identity")
def identity_value(op: Site, x: Array) -> Array:
    return x


@shape_rule("Shape")
def shape(op: Site, x: Shape) -> Shape:
    return (len(x[op.attr("start") : op.attr("end")]),)


@symbolic_kernel("Shape")
def shape_value(op: Site, x: Shape) -> Array:
    return np.array(x[op.attr("start") : op.attr("end")], dtype=object)
