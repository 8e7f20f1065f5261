"""Operators that change the element type."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from graphopt.findings import Code
from graphopt.ir import Array, DType, Node, Shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.families import Unary
from graphopt.ops.core.operands import invalid, named_dtype
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.symbolic_values import Real, holds_placeholder, ratio, to_float
from graphopt.ops.core.table import declare, kernel, like, shape_rule, steps_rule, symbolic_kernel
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.elementwise import within
from graphopt.ops.standard.size_arithmetic import checked, each
from graphopt.symbolic import Expr, bounds, maximum, minimum

_WIDE_FLOATS = (DType.FLOAT, DType.DOUBLE)


def _target(op: Site) -> DType:
    target = named_dtype("to", DType.UNDEFINED)(op)
    if not target:
        raise invalid("the attribute 'to' must name an element type")
    return target


@shape_rule("Cast", dtype=_target, family=Unary)
@shape_rule("CastLike", dtype=like(1))
def cast(op: Site, x: Shape) -> Shape:
    return x


@shape_rule("BitCast", dtype=_target, family=Unary)
def bit_cast(op: Site, x: Shape) -> Shape:
    source, target = op.facts[0].dtype, _target(op)
    if source and source.bits != target.bits:
        message = f"{source} has {source.bits} bits, but {target} has {target.bits}"
        raise ContradictionError(Code.TYPE_MISMATCH, message)
    return x


@kernel("BitCast")
def bit_cast_value(op: Site, x: Array) -> Array | None:
    target = op.results[0].dtype
    return None if target.bits < 8 or target is DType.BOOL else x.view(target.numpy)


@kernel("Cast", "CastLike")
def cast_value(op: Site, x: Array, like: Fact | None) -> Array | None:
    source, target = op.facts[0].dtype, op.results[0].dtype
    if source is target:
        return x
    if target is DType.STRING:
        return x.astype(str).astype(object) if x.dtype.kind in "iu" else None
    if source is DType.STRING or "complex" in source.label + target.label:
        return None
    if source.bits < 32 and x.dtype.kind in "fV":
        x = x.astype(np.float32 if source.is_float else np.int8)
    if target.is_integer:
        return _to_integers(x, target)
    if target is DType.BOOL or target in _WIDE_FLOATS:
        return x.astype(target.numpy)
    return _to_narrow_floats(x, target)


def _to_integers(x: Array, target: DType) -> Array | None:
    if x.dtype.kind != "f" and target.bits >= 8:
        return x.astype(target.numpy)  # Wraps around.
    whole = np.trunc(x) if x.dtype.kind == "f" else x
    # To fewer than 8 bits, ONNX Runtime rounds where the reference truncates.
    if not within(whole, *target.limits) or (target.bits < 8 and (whole != x).any()):
        return None
    return (whole if target.bits >= 8 else whole.astype(np.int8)).astype(target.numpy)


def _to_narrow_floats(x: Array, target: DType) -> Array | None:
    single = x.astype(np.float32, copy=False)
    if target.bits < 16:
        # What lies past the range depends on `saturate`, the opset and the runtime.
        largest = float(ml_dtypes.finfo(target.numpy).max)  # type: ignore[no-untyped-call]
        if target is DType.FLOAT8E8M0 or not (np.abs(single) <= largest).all():
            return None
    result = single.astype(target.numpy)
    if x.dtype == np.float64 and result.tobytes() != x.astype(target.numpy).tobytes():
        return None  # Rounding once and rounding twice, as ONNX Runtime may, differ.
    # The caller rounds to float16, and sees what that loses.
    return single if target is DType.FLOAT16 else result


@symbolic_kernel("Cast", "CastLike")
def cast_elements(op: Site, x: Array, like: Fact | None) -> Array | None:
    source, target = op.facts[0].dtype, op.results[0].dtype
    if source is target:
        return x
    if target is DType.BOOL:
        return each(_to_bool, x)
    if target.is_integer:
        return each(lambda element: checked(_to_integer(element), target), x)
    return each(lambda element: _to_float(element, target), x) if target in _WIDE_FLOATS else None


def _to_bool(element: Any) -> Any:
    if isinstance(element, Real):
        element = None if ratio(element) is None else element.numerator
    if isinstance(element, Expr):
        return None if holds_placeholder(element) else minimum(1, maximum(element, -element))
    return int(element != 0) if isinstance(element, int | float) else None


def _to_integer(element: Any) -> Any:
    if isinstance(element, Real):
        whole = element.trunc()
        return None if isinstance(whole, int) and bounds(element.denominator)[0] == 0 else whole
    if isinstance(element, float):
        return int(element) if math.isfinite(element) else None
    return element


def _to_float(element: Any, target: DType) -> Any:
    if isinstance(element, Real):
        return None if ratio(element) is None else element  # A rounded one would round twice.
    if isinstance(element, Expr):
        return to_float(element)
    return float(np.array(element).astype(target.numpy))


@steps_rule("Cast")
def cast_steps(node: Node, index: int) -> bool | None:
    """To a float of 8 bits or fewer, a cast is a quantization."""
    target = DType(node.attributes.get("to", 0))
    return True if target.is_float and target.bits <= 8 else None


declare(Trait.STEPS | Trait.SHOWS_ZERO_SIGN, "BitCast")
declare(Trait.SHOWS_ZERO_SIGN, "CastLike")
declare(Trait.TYPE_BOUND, "BitCast", "Cast", "CastLike")
declare(Trait.KEEPS_SIGN, "Cast", "CastLike")
