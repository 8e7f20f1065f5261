"""Writing a node as an older opset has the same operator. What takes more nodes is a lowering.

An attribute that the older version lacks must have its default, and an input that was an attribute
must be a constant. Where more than that changed, `downgrades` has a step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import defs

from graphopt.ir import ABSENT, Node, TensorType, Type, Value
from graphopt.ops import ContradictionError
from graphopt.ops.core.signatures import defaults_in, find_schema, output_dtypes, schema_of
from graphopt.prepare.opset.downgrades import STEPS, Form
from graphopt.rewrite.building.lowering import Builder, CannotLowerError, require

_NEGATIVE_AXES = 11


def respelled(node: Node, edit: Builder) -> Form:
    """The node as the model's opset has it. Raises `CannotLowerError` if it has no such node."""
    form, schema = Form(node, edit), _schema(node.op_type, node.opset)
    while (since := schema.since_version) > edit.opset:
        STEPS.get((form.op_type, since), lambda form: None)(form)
        older = _schema(form.op_type, since - 1)
        _drop_defaults(form, older, defaults_in(schema.name, since))
        _inputs_to_attributes(form, schema, older)
        schema = older
    if edit.opset < _NEGATIVE_AXES <= node.opset:
        _count_axes_from_front(form)
    if node.key in ("Conv", "ConvTranspose"):
        _state_kernel_shape(form)
    _check_types(form, schema)
    return form


def _schema(op_type: str, opset: int) -> defs.OpSchema:
    schema = find_schema(op_type, opset)
    if schema is None or schema.deprecated:
        raise CannotLowerError("")
    return schema


def _drop_defaults(form: Form, older: defs.OpSchema, defaults: dict[str, Any]) -> None:
    for name in sorted(form.attributes.keys() - older.attributes.keys()):
        value = form.attributes.pop(name)
        is_idle = value == defaults.get(name) or (name == "dilations" and set(value) <= {1})
        require(is_idle, f"it has {name}={value}")


def _inputs_to_attributes(form: Form, schema: defs.OpSchema, older: defs.OpSchema) -> None:
    for formal, value in list(zip(schema.inputs, form.inputs, strict=False))[older.max_input :]:
        if value is ABSENT:
            continue
        name = formal.name.lower().removeprefix("constant_")
        require(name in older.attributes, f"it has the input {formal.name}")
        numbers: tuple[Any, ...] = form.edit.known_ints(value)
        kind = older.attributes[name].type
        if kind == defs.OpSchema.AttrType.FLOAT:
            require(np.float32(numbers[0]).item() == numbers[0], f"its {name} is no float32")
            form.attributes[name] = float(numbers[0])
        elif numbers:
            form.attributes[name] = numbers[0] if kind == defs.OpSchema.AttrType.INT else numbers
    del form.inputs[older.max_input :]


def _count_axes_from_front(form: Form) -> None:
    for name in form.attributes.keys() & {"axis", "axes"}:
        axes = np.array(form.attributes[name])
        if (axes < 0).any() and form.op_type != "OneHot":
            counted = form.node.output if form.op_type == "Unsqueeze" else form.inputs[0]
            axes = np.where(axes < 0, axes + form.edit.known_rank(counted), axes)
            form.attributes[name] = tuple(axes.tolist()) if axes.ndim else axes.item()


def _state_kernel_shape(form: Form) -> None:
    """It is optional in every opset, but tools that want an old one tend to count on it."""
    kernel = (form.edit.shape(form.inputs[1]) or ())[2:]
    if kernel and all(isinstance(size, int) for size in kernel):
        form.attributes.setdefault("kernel_shape", kernel)


def _check_types(form: Form, schema: defs.OpSchema) -> None:
    edit, outputs = form.edit, form.node.outputs
    try:
        dtypes = tuple(map(edit.dtype, form.inputs))
        output_dtypes(form.op_type, edit.opset, "", dtypes, len(outputs))
    except ContradictionError as error:
        raise CannotLowerError(str(error)) from None
    for formals, values in ((schema.inputs, form.inputs), (schema.outputs, outputs)):
        if (misfit := _wrong_type(formals, values, edit)) is not None:
            raise CannotLowerError(misfit)


def wrong_result(node: Node, edit: Builder) -> str | None:
    """Says so if an attribute gives a result a type that the node's opset doesn't allow there."""
    schema = schema_of(node)
    return None if schema is None else _wrong_type(schema.outputs, node.outputs, edit)


def _wrong_type(
    formals: Sequence[defs.OpSchema.FormalParameter], values: Sequence[Value], edit: Builder
) -> str | None:
    for index, value in enumerate(values):
        type_, allowed = edit.fact(value).type, formals[min(index, len(formals) - 1)].types
        if not any(name.startswith(_spelling(type_)) for name in allowed):
            return f"opset {edit.opset} doesn't allow {type_} there"
    return None


def _spelling(type_: Type) -> str:
    """How a schema's name for the type begins."""
    if isinstance(type_, TensorType):
        return f"tensor({type_.dtype.name.lower()})" if type_.dtype else ""
    return type(type_).__name__[:3].lower()
