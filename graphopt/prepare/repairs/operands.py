"""Inputs of the wrong element type or rank, as converters leave them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphopt.findings import Code
from graphopt.inference import Inference
from graphopt.inference.pins.declared_types import declared_type
from graphopt.ir import ABSENT, ArrayTensor, DType, Node, Value
from graphopt.ops.core.signatures import schema_of
from graphopt.prepare.repairs.repair import Repair, insert_before, replace_node


def slope_per_channel(node: Node, inference: Inference) -> Repair | None:
    """PRelu(x[N,C,H,W], slope[C]) -> PRelu(x, slope[C,1,1]), unless W is C too."""
    if node.key != "PRelu" or len(node.inputs) != 2:
        return None
    x, slope = (inference.fact(value).shape for value in node.inputs)
    if x is None or len(x) < 3 or slope != x[1:2] or x[1] in (1, x[-1]):
        return None
    # Where the last dim is open, only an image makes it certain that the channels are meant.
    if node not in inference.failures and len(x) < 4:
        return None
    shape = (-1, *(1 for _ in x[2:]))

    def apply() -> None:
        target = node.graph.add_initializer(Value(), ArrayTensor(np.array(shape, np.int64)))
        node.set_input(1, insert_before(node, "Reshape", node.inputs[1], target))

    return Repair(f"makes the slope [{x[1]}{', 1' * (len(x) - 2)}], one for each channel", apply)


def float_scales(node: Node, inference: Inference) -> Repair | None:
    """Resize takes its scales as float32, whatever the type of the image."""
    schema = schema_of(node)
    if node.key not in ("Resize", "Upsample") or schema is None:
        return None
    for index, (value, formal) in enumerate(zip(node.inputs, schema.inputs, strict=False)):
        dtype = inference.fact(value).dtype
        if formal.name == "scales" and dtype.is_float and dtype is not DType.FLOAT:
            return _cast_input(node, index, DType.FLOAT, "the scales")
    return None


def stale_cast(node: Node, inference: Inference) -> Repair | None:
    """A float16 converter changed what a Cast is declared to give, but not what it gives."""
    if node.key == "Cast" and all(user.is_sink for user in node.output.users):
        return _as_declared(node)
    failure = inference.failures.get(node)
    if failure is None or failure.code is not Code.TYPE_MISMATCH:
        return None
    dtypes = [inference.fact(value).dtype for value in node.inputs]
    floats = {dtype for dtype in dtypes if dtype.is_float}
    if len(floats) != 2:
        return None
    for index, (value, dtype) in enumerate(zip(node.inputs, dtypes, strict=True)):
        if dtype in floats:
            (other,) = floats - {dtype}
            for cast in _casts_behind(value, inference):
                if _declared_dtype(cast) is other:
                    return _as_declared(cast)
            # With no declaration to go by, a Cast to float32 among float16 is still the odd one.
            if (dtype, other) == (DType.FLOAT, DType.FLOAT16) and value.produced_by("Cast"):
                return _cast_input(node, index, other, f"'{value.name}'")
    return None


def _casts_behind(value: Value, inference: Inference) -> Iterator[Node]:
    """The Casts from which the value has its element type."""
    dtype = inference.fact(value).dtype
    waiting, seen = [value], {value, ABSENT}
    for each in waiting:
        if (node := each.producer) is None or inference.fact(each).dtype is not dtype:
            continue
        if node.key == "Cast":
            yield node
        else:
            waiting += (source for source in node.inputs if source not in seen)
            seen.update(node.inputs)


def _declared_dtype(cast: Node) -> DType | None:
    info = cast.output.info
    return None if info is None else getattr(declared_type(info), "dtype", None)


def _as_declared(cast: Node) -> Repair | None:
    declared, given = _declared_dtype(cast), cast.attributes.get("to")
    floats = (DType.FLOAT, DType.FLOAT16, DType.BFLOAT16)
    if declared not in floats or given not in floats or declared == given:
        return None
    return Repair(
        f"makes {cast.title} give {declared}, as the file declares",
        lambda: replace_node(cast, {**cast.attributes, "to": int(declared)}),
    )


def _cast_input(node: Node, index: int, dtype: DType, what: str) -> Repair:
    def apply() -> None:
        node.set_input(index, insert_before(node, "Cast", node.inputs[index], to=int(dtype)))

    return Repair(f"casts {what} to {dtype}", apply)
