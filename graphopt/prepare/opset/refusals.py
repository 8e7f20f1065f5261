"""Saying what keeps a model from an opset, an IR version or a target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphopt.findings import Code, Finding
from graphopt.inference import Inference
from graphopt.ir import DType, OptionalType, tensors_in
from graphopt.phrases import listed
from graphopt.prepare.opset.fitting import Misfit

_NAMED_NODES = 5

# The IR version that brought each range of element types, by the last of them.
_TYPE_VERSIONS = {
    DType.COMPLEX128: 3,
    DType.BFLOAT16: 4,
    DType.FLOAT8E5M2FNUZ: 9,
    DType.INT4: 10,
    DType.FLOAT4E2M1: 11,
    DType.FLOAT8E8M0: 12,
    DType.INT2: 13,
    DType.FLOAT6E3M2: 14,
}


def findings_of(misfits: Sequence[Misfit], lowest: Sequence[int] = ()) -> list[Finding]:
    """One for each operator and cause. `lowest` has an opset for each node that one would cure."""
    groups: dict[tuple[str, str, int], list[Misfit]] = {}
    for misfit, opset in zip(misfits, lowest or [0] * len(misfits), strict=True):
        groups.setdefault((misfit.node.key, misfit.reason, opset), []).append(misfit)
    findings = []
    for (key, reason, opset), group in groups.items():
        labels = [misfit.node.label for misfit in group]
        details = (
            f"also at {listed(labels[1:], _NAMED_NODES)}" if labels[1:] else "",
            group[0].obstacle,
            f"it needs opset {opset}" if opset else "",
        )
        finding = Finding(Code.LOWERING_FAILED, "error", f"{reason}, and nothing can replace it")
        findings.append(
            finding._replace(node=labels[0], operator=key, details=tuple(filter(None, details)))
        )
    if lowest and all(lowest):
        hint = f"--opset {max(lowest)} is the lowest that would work"
        findings[-1] = findings[-1]._replace(hint=hint)
    return findings


def ir_version_needed(inference: Inference) -> tuple[int, str]:
    """The oldest version of the file format that can hold the model, and what decides that."""
    return max(_features(inference), default=(3, ""))


def _features(inference: Inference) -> Iterator[tuple[int, str]]:
    model = inference.model
    for function in model.functions:
        source = function.source
        version = 10 if source.overload else 9 if source.attribute_proto else 8
        yield version, f"the function {source.name}"
    if model.source.training_info:
        yield 7, "its training graph"
    for graph in model.graph.graphs():
        if graph.source is not None and graph.source.sparse_initializer:
            yield 6, "a sparse initializer"
        if graph.owner is not None and graph.initializers:
            yield 4, "an initializer in a subgraph"
    for value in inference.variables():
        type_ = inference.fact(value).type
        if isinstance(type_, OptionalType):
            yield 8, f"the optional '{value.name}'"
        for dtype, _ in tensors_in(type_):
            version = next(v for last, v in _TYPE_VERSIONS.items() if dtype <= last)
            yield version, f"the type {dtype} of '{value.name}'"
