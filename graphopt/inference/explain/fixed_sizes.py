"""Input dims that have a name, though a Reshape still holds the size that they were traced at."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphopt.findings import Code, Finding
from graphopt.inference.constraints.demands import spans_of
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Inference
from graphopt.ir import Node, Value
from graphopt.symbolic import Dim


class Fix(NamedTuple):
    input: Value
    axis: int
    size: int
    node: Node


def reshape_fixes(inference: Inference) -> list[Fix]:
    inference.settle()
    fixed: dict[Dim, tuple[int, Node]] = {}
    for node in inference.nodes() if inference.conditions else ():
        conditions = inference.conditions.get(node)
        culprit = _culprit(inference, node) if conditions else None
        if culprit is not None and inference.reach_of(node.graph) is Reach.ALWAYS:
            spans = (span for condition in conditions or () for span in spans_of(condition))
            for dim, (lo, hi) in spans:
                if lo == hi > 0:
                    fixed.setdefault(dim, (lo, culprit))
    return [
        Fix(value, axis, *fixed[dim])
        for value in inference.model.graph.inputs
        for axis, dim in enumerate(inference.fact(value).shape or ())
        if dim in fixed
    ]


def _culprit(inference: Inference, node: Node) -> Node | None:
    """The node, or else the Reshape just before it, whose -1 swallowed the dim."""
    for each in (node, *(value.producer for value in node.inputs[:1])):
        if each and each.key == "Reshape" and inference.fact(each.inputs[-1]).constant is not None:
            return each
    return None


def fixed_size_findings(inference: Inference) -> Iterator[Finding]:
    told = set()
    for value, axis, size, node in reshape_fixes(inference):
        dim = (inference.fact(value).shape or ())[axis]
        if dim not in told:
            told.add(dim)
            name = inference.symbols.text(dim)
            cure = resize_option(value, {axis: name if name.isidentifier() else "N"})
            yield Finding(
                Code.FIXED_SIZE,
                "warning",
                f"its target fixes {name} at {size}, so the model runs at no other size",
                node=node.label,
                variable=value.name,
                operator=node.op_type,
                hint=f"run-passes frees it, with {cure}",
            )


def resize_option(value: Value, sizes: Mapping[int, int | str]) -> str:
    """The option that gives these axes of a model input these sizes, ready to be pasted."""
    declared = value.info.type.tensor_type.shape.dim if value.info is not None else ()
    dims = (
        sizes.get(axis, dim.dim_value if dim.dim_value > 0 else "?")
        for axis, dim in enumerate(declared)
    )
    return "--shape " + shlex.quote(f"{value.name}:{','.join(map(str, dims))}")
