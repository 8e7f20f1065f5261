"""Operators that are best said as ONNX itself defines them, by a function of other operators.

The bodies of the others measure ranks at run time, or overflow where the operator doesn't.
"""

from __future__ import annotations

from onnx import FunctionProto, NodeProto, TypeProto, helper

from graphopt.io import read_model
from graphopt.ir import ABSENT, Node, TensorType, Type, Value, instantiate
from graphopt.ops.core.signatures import defaults_of, schema_of
from graphopt.rewrite.building.lowering import Builder, lowering


@lowering("AffineGrid", "Bernoulli", "CenterCropPad", "DynamicQuantizeLinear", "Shrink")
@lowering("BlackmanWindow", "HammingWindow", "HannWindow", "LogCumSumExp")
@lowering("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", "Pack", "Unpack")
@lowering("CausalConvWithState", "LinearAttention", "GroupedMatMul")
def function_body(node: Node, edit: Builder) -> list[Value | None] | None:
    if (function := _function(node, edit)) is None:
        return None
    inputs = ["" if value is ABSENT else f"x{i}" for i, value in enumerate(node.inputs)]
    declared = [helper.make_empty_tensor_value_info(name) for name in inputs if name]
    call = helper.make_node(function.name, inputs, ["y"], domain=function.domain)
    holder = helper.make_model(
        helper.make_graph([call], "", declared, []),
        functions=[function],
        opset_imports=[*function.opset_import, helper.make_opsetid(function.domain, 1)],
    )
    (site,) = read_model(holder).graph
    site.attributes = {**defaults_of(node), **node.attributes}
    body = instantiate(site)
    for inner in body.walk():
        inner.opset = max(inner.opset, edit.opset)
    for graph in body.graphs():
        for value in graph.values():
            value.name = ""
    for formal, actual in zip(
        body.inputs, [x for x in node.inputs if x is not ABSENT], strict=True
    ):
        formal.replace_uses(actual)
    results: list[Value | None] = [*body.outputs]
    body.set_outputs([])
    for inner in list(body):
        body.remove(inner)
        edit.insert(inner)
    return results


def _function(node: Node, edit: Builder) -> FunctionProto | None:
    schema = schema_of(node)
    if schema is None:
        return None
    if schema.has_context_dependent_function:  # type: ignore[attr-defined]
        types = [_type_proto(edit.fact(value).type).SerializeToString() for value in node.inputs]
        text = schema.get_context_dependent_function(_proto(node).SerializeToString(), types)  # type: ignore[attr-defined]
        function = FunctionProto.FromString(text)
    else:
        function = schema.function_body
    if function is None or not function.node:
        return None
    function.domain = "body"
    return function


def _proto(node: Node) -> NodeProto:
    inputs, outputs = (
        ["" if value is ABSENT else "v" for value in side] for side in (node.inputs, node.outputs)
    )
    return helper.make_node(node.op_type, inputs, outputs, **node.attributes)


def _type_proto(type_: Type) -> TypeProto:
    if not isinstance(type_, TensorType) or not type_.dtype:
        return TypeProto()
    dims = [dim if isinstance(dim, int) else None for dim in type_.shape or ()]
    return helper.make_tensor_type_proto(type_.dtype, None if type_.shape is None else dims)
