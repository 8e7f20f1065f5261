"""What ONNX's schemas say of an operator: its arity, attributes and element types."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from onnx import defs, helper

from graphopt.findings import Code
from graphopt.ir import DType, Graph, Node, Reference, Tensor
from graphopt.ops.core.site import ContradictionError

_DTYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in DType}
# ONNX Runtime has these at opsets from before they joined the standard.
RUN_EARLY = ("LayerNormalization", "MeanVarianceNormalization", "ThresholdedRelu")
_ATTRIBUTE_TYPES: dict[str, type | tuple[type, ...]] = {
    "INT": int,
    "FLOAT": float,
    "STRING": (str, bytes),
    "TENSOR": Tensor,
    "GRAPH": Graph,
}


class UnsupportedTypeError(ContradictionError):
    """The node would be valid for another element type."""


def schema_of(node: Node) -> defs.OpSchema | None:
    return None if node.function else find_schema(node.op_type, node.opset, node.domain)


@cache
def find_schema(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def has_function_body(schema: Any) -> bool:
    """Whether the standard defines the operator by other operators."""
    return bool(schema.has_function or schema.has_context_dependent_function)


@cache
def first_opset(op_type: str, domain: str = "") -> int | None:
    """The opset in which an operator joined the standard."""
    versions = range(1, defs.onnx_opset_version() + 1)
    return next((opset for opset in versions if find_schema(op_type, opset, domain)), None)


@lru_cache(maxsize=4096)
def output_dtypes(
    op_type: str, opset: int, domain: str, inputs: tuple[DType, ...], outputs: int
) -> tuple[DType, ...]:
    """Check the inputs' number and types, and give the outputs'; UNDEFINED where left open."""
    schema = find_schema(op_type, opset, domain)
    if schema is None:
        if not domain and op_type not in RUN_EARLY and defs.has(op_type):
            message = f"{op_type} doesn't exist yet in opset {opset}"
            raise ContradictionError(Code.INVALID_NODE, message)
        return (inputs[0] if inputs else DType.UNDEFINED,) * outputs
    if fault := count_fault(schema, len(inputs), outputs):
        raise ContradictionError(Code.INVALID_NODE, fault)
    choices = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    bound: dict[str, DType] = {}
    formals = schema.inputs
    for index, dtype in enumerate(inputs):
        if dtype is DType.UNDEFINED:
            continue
        formal = formals[min(index, len(formals) - 1)]
        names = choices.get(formal.type_str, [formal.type_str])
        allowed = [_DTYPES[name] for name in names if name in _DTYPES]
        if dtype not in allowed:
            wanted = ", ".join(map(str, allowed or names))
            message = f"input '{formal.name}' is {dtype}, but opset {opset} allows only {wanted}"
            raise UnsupportedTypeError(Code.TYPE_MISMATCH, message)
        if formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) is not dtype:
            message = f"input types differ, {bound[formal.type_str]} and {dtype}"
            raise ContradictionError(Code.TYPE_MISMATCH, message)

    def resolve(variable: str) -> DType:
        names = choices.get(variable, [variable])
        only = _DTYPES.get(names[0], DType.UNDEFINED) if len(names) == 1 else DType.UNDEFINED
        return bound.get(variable, only)

    results = [resolve(formal.type_str) for formal in schema.outputs]
    return tuple(results[min(index, len(results) - 1)] for index in range(outputs))


def count_fault(schema: defs.OpSchema, inputs: int, outputs: int) -> str | None:
    for what, count, least, most in (
        ("input", inputs, schema.min_input, schema.max_input),
        ("output", outputs, schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            wanted = f"at least {least}" if count < least else f"at most {most}"
            return f"the number of {what}s is {count}, but must be {wanted}"
    return None


def check_attributes(node: Node) -> ContradictionError | None:
    """What is wrong with the names or the types of a node's attributes, if anything."""
    schema = schema_of(node)
    fault = schema and attribute_fault(schema, node.attributes, node.opset)
    return ContradictionError(Code.INVALID_NODE, fault) if fault else None


def attribute_fault(schema: defs.OpSchema, given: Mapping[str, object], opset: int) -> str | None:
    formals = schema.attributes
    for name, formal in formals.items():
        if name not in given:
            if formal.required:
                return f"the attribute '{name}' is missing"
        elif not _has_type(given[name], kind := str(formal.type).rpartition(".")[2]):
            return f"the attribute '{name}' must be of type {kind.lower()}"
    # ONNX leaves names with two underscores to tools, and LayerNormalization's to runtimes.
    for name in sorted(given.keys() - formals.keys()):
        if not name.startswith("__") and schema.name != "LayerNormalization":
            return f"opset {opset} has no attribute '{name}'"
    return None


def _has_type(value: object, type_name: str) -> bool:
    if isinstance(value, Reference):
        return True  # Each call of the function is checked with what it passes.
    if type_name.endswith("S"):
        wanted = _ATTRIBUTE_TYPES.get(type_name[:-1], object)
        # By their distinct types, since a tree ensemble has millions of items.
        return isinstance(value, tuple) and all(issubclass(t, wanted) for t in {*map(type, value)})
    return isinstance(value, _ATTRIBUTE_TYPES.get(type_name, object))


def attribute_of(node: Node, name: str) -> Any:
    """The node's attribute, or else the schema's default for it, or else None."""
    return node.attributes[name] if name in node.attributes else defaults_of(node).get(name)


def defaults_of(node: Node) -> Mapping[str, Any]:
    """The values that the schema gives to attributes that a node leaves out."""
    return defaults_in(node.op_type, node.opset, node.domain)


@cache
def defaults_in(op_type: str, opset: int, domain: str = "") -> dict[str, Any]:
    schema = find_schema(op_type, opset, domain)
    formals = {} if schema is None else schema.attributes
    stated = {name: a.default_value for name, a in formals.items() if a.default_value.type}
    return {name: _as_held(helper.get_attribute_value(proto)) for name, proto in stated.items()}


def _as_held(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_as_held, value))
    return value.decode() if isinstance(value, bytes) else value
