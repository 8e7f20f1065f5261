"""Nodes that measure a tensor at run time.

They measure a model input where one has the same dims, so that all layers can share them.
"""

from __future__ import annotations

from graphopt.analyses.emptiness import may_be_zero
from graphopt.ir import DType, Value
from graphopt.rewrite.rewriter import Rewriter
from graphopt.symbolic import Dim


def size_of(edit: Rewriter, value: Value, axis: int) -> Value:
    """One dim of a value of known rank, as a vector of one element. From opset 15."""
    dim = (edit.shape(value) or ())[axis]
    if isinstance(dim, int):
        return edit.constant([dim])
    for source in edit.model.graph.inputs:
        if dim in (shape := edit.shape(source) or ()) and not source.mutable:
            value, axis = source, shape.index(dim)
            break
    return edit.add("Shape", value, start=axis, end=axis + 1)


def has_elements(edit: Rewriter, value: Value) -> Value:
    """A boolean scalar: whether a value of known rank isn't empty."""

    def risks(tensor: Value) -> set[Dim]:
        return {dim for dim in edit.shape(tensor) or () if may_be_zero(edit, dim)}

    wanted = risks(value)
    alike = (v for v in edit.model.graph.inputs if not v.mutable and risks(v) == wanted)
    return edit.add("Cast", edit.add("Size", next(alike, value)), to=DType.BOOL)
