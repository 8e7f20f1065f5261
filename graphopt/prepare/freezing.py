"""Initializers that are also inputs: defaults that a caller may override, and so no constants."""

from __future__ import annotations

from graphopt.findings import Code, Finding
from graphopt.ir import ABSENT, DType, Model, Node, Value


def freeze_initializers(model: Model) -> list[str]:
    """Take the overridable initializers out of the interface, which makes them constants."""
    frozen = _overridable(model)
    for value in frozen:
        model.graph.remove_input(value)
    return [value.name for value in frozen]


def suggest_freezing(model: Model) -> Finding | None:
    """A note, if more could be folded with the overridable initializers as constants."""
    blocking = [value for value in _overridable(model) if _blocks_folding(value)]
    if not blocking:
        return None
    first, others = blocking[0].name, len(blocking) - 1
    subject = f"'{first}' and {others:,} more initializers are" if others else f"'{first}' is"
    return Finding(
        Code.OVERRIDABLE_INITIALIZERS,
        "note",
        f"{subject} also listed among the inputs, which blocks folding",
        variable=first,
        hint="if no caller feeds other values, --freeze-initializers treats them as constants",
    )


def _overridable(model: Model) -> list[Value]:
    return [v for v in model.graph.inputs if v.initializer is not None and not v.mutable]


def _blocks_folding(value: Value) -> bool:
    assert value.initializer is not None
    users = [user for user in value.users if not user.is_sink]
    # Shapes, axes and conditions decide what can be known of everything after them.
    if value.initializer.dtype in (DType.INT64, DType.BOOL):
        return bool(users)
    return any(_would_fold(user) for user in users)


def _would_fold(node: Node) -> bool:
    if node.key in ("BatchNormalization", "Add", "Sub", "Mul", "Div") and any(
        value.produced_by("Conv", "ConvTranspose", "Gemm") for value in node.inputs
    ):
        return True
    return node.key != "DequantizeLinear" and all(
        value is ABSENT or value.initializer is not None or value.produced_by("Constant")
        for value in node.inputs
    )
