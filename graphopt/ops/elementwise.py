"""Operators that work on one element at a time."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array, Shape
from graphopt.ops.families import Commutative, Unary
from graphopt.ops.site import Site
from graphopt.ops.table import kernel, shape_rule


@shape_rule("Neg", "Relu", family=Unary)
def unary(op: Site, x: Shape) -> Shape:
    return x


@shape_rule("Add", "Mul", family=Commutative)
def binary(op: Site, a: Shape, b: Shape) -> Shape:
    return op.broadcast(a, b)


@kernel("Add")
def add(op: Site, a: Array, b: Array) -> Array:
    return np.asarray(a + b)
