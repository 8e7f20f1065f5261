"""ONNX's own inference, for the standard operators that have no rule here."""

from __future__ import annotations

from onnx import TensorProto, TypeProto, checker, defs, helper, numpy_helper, shape_inference

from graphopt.findings import Code
from graphopt.io import node_to_proto
from graphopt.ir import ABSENT, UNKNOWN_TYPE, Type, tensors_in, type_from_proto, write_type
from graphopt.ops.core.fact import MAX_TRACKED_ELEMENTS, Cause
from graphopt.ops.core.site import ContradictionError, Site, causes_of
from graphopt.symbolic import Dim


def infer_with_onnx(site: Site, schema: defs.OpSchema) -> list[Type]:
    """It passes symbolic dims through but does no arithmetic on them."""
    node = site.node
    if any(t.shape is None or not t.dtype for _, type_ in _inputs(site) for t in tensors_in(type_)):
        return [UNKNOWN_TYPE] * len(node.outputs)  # It isn't safe on partial knowledge.
    dims: dict[str, Dim] = {}

    def text(dim: Dim) -> str:
        name = str(dim)
        while dims.setdefault(name, dim) != dim:  # Two sizes may read alike.
            name += "'"
        return name

    proto = node_to_proto(node)
    proto.input[:] = ["" if v is ABSENT else f"in{i}" for i, v in enumerate(node.inputs)]
    proto.output[:] = ["" if v is ABSENT else f"out{i}" for i, v in enumerate(node.outputs)]
    types = {f"in{index}": TypeProto() for index, _ in _inputs(site)}
    for index, type_ in _inputs(site):
        write_type(types[f"in{index}"], type_, text)
    opsets = [helper.make_opsetid(node.domain, node.opset)]
    try:
        found = shape_inference.infer_node_outputs(
            schema, proto, types, _constants(site), opset_imports=opsets
        )
    except shape_inference.InferenceError as error:
        raise ContradictionError(Code.SHAPE_MISMATCH, _reason(error)) from None
    except (checker.ValidationError, ValueError, IndexError) as error:
        raise ContradictionError(Code.INVALID_NODE, _reason(error)) from None

    def read(output: int) -> Type:
        def dim(name: str, axis: int) -> Dim:
            return dims[name] if name in dims else site.unknown(axis, unknowns(site), output=output)

        return type_from_proto(found.get(f"out{output}", TypeProto()), dim)

    return [read(output) for output in range(len(node.outputs))]


def unknowns(site: Site) -> frozenset[Cause]:
    """What a rule that declares no dependencies may have lacked: shapes, and small values."""
    things: list[Dim | Cause] = []
    for index, type_ in _inputs(site):
        things += site.facts[index].causes
        things += (dim for tensor in tensors_in(type_) for dim in tensor.shape or ())
        if site.facts[index].takes_placeholders:
            things += site.value_causes(index)
    return causes_of(things)


def _inputs(site: Site) -> list[tuple[int, Type]]:
    return [(i, fact.type) for i, fact in enumerate(site.facts) if site.fact(i) is not None]


def _constants(site: Site) -> dict[str, TensorProto]:
    return {
        f"in{index}": numpy_helper.from_array(fact.constant.numpy())
        for index, fact in enumerate(site.facts)
        if fact.constant is not None and fact.constant.size <= MAX_TRACKED_ELEMENTS
    }


def _reason(error: Exception) -> str:
    return str(error).splitlines()[0].rpartition("Error] ")[2]
