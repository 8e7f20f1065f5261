"""Nodes that scale and shift by constants, and what that does to stored weights."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphopt.io import SparseTensor
from graphopt.ir import Array, ArrayTensor, DType, Node, Tensor, Value
from graphopt.ir.views import MappedTensor, rows_of
from graphopt.rewrite.building.folding import (
    KEPT_BYTES,
    MAX_STEPS,
    NODE_BYTES,
    SMALL_ELEMENTS,
    steps_to,
)
from graphopt.rewrite.rewriter import Rewriter

FLOATS = (DType.FLOAT, DType.FLOAT16, DType.DOUBLE)
AFFINE = ("BatchNormalization", "Add", "Sub", "Mul", "Div")
LARGE_OFFSET = "a large offset must be applied before anything is rounded"

_MAX_VECTOR = 1 << 20
_SAFE_FACTOR = 1e9  # No trained float32 weight comes within this factor of the type's limits.


class Affine(NamedTuple):
    """operand * scale + shift. Each is a float64 vector, of one element or along `axis`."""

    operand: Value
    scale: Array
    shift: Array
    axis: int | None  # Counted from the end. None if all elements are treated alike.

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    def is_along(self, axis: int, size: int) -> bool:
        return self.axis is None or (self.axis == axis and len(self.scale) == size)


def operand_of(node: Node) -> Value:
    """The input of a step that isn't its constant, going by the structure alone."""
    first = node.inputs[0]
    is_stored = first.constant is not None or first.produced_by("Constant")
    return node.inputs[-1] if is_stored and node.key != "BatchNormalization" else first


def as_affine(node: Node, edit: Rewriter) -> Affine | None:
    """The node as a step with finite constants that keeps its operand's rank."""
    operand = operand_of(node)
    rank = edit.rank(operand)
    if rank is None or edit.dtype(operand) not in FLOATS or edit.rank(node.output) != rank:
        return None
    with np.errstate(all="ignore"):
        is_norm = node.key == "BatchNormalization"
        step = _normalization(node, rank, edit) if is_norm else _arithmetic(node, operand, edit)
    return (
        step if step and np.isfinite(step.scale).all() and np.isfinite(step.shift).all() else None
    )


def _arithmetic(node: Node, operand: Value, edit: Rewriter) -> Affine | None:
    is_first = operand is node.inputs[0]
    data = parameter(node.inputs[is_first], edit)
    if data is None:
        return None
    if node.key == "Div" and not is_first:
        return None
    axes = [axis - data.ndim for axis, size in enumerate(data.shape) if size != 1]
    if len(axes) > 1 or not np.isfinite(data).all():
        return None
    k, axis = data.ravel(), axes[0] if axes else None
    one, zero = np.ones_like(k), np.zeros_like(k)
    match node.key:
        case "Add":
            return Affine(operand, one, k, axis)
        case "Sub":
            return Affine(operand, one, -k, axis) if is_first else Affine(operand, -one, k, axis)
    return Affine(operand, k if node.key == "Mul" else 1 / k, zero, axis)


def _normalization(node: Node, rank: int, edit: Rewriter) -> Affine | None:
    found = statistics(node, edit)
    if found is None or rank < 2:
        return None
    gain, bias, mean, variance = found
    scale = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return Affine(node.inputs[0], scale, bias - mean * scale, 1 - rank)


def statistics(norm: Node, edit: Rewriter) -> list[Array] | None:
    """The scale, bias, mean and variance of a BatchNormalization that uses stored statistics."""
    attributes = norm.attributes
    if len(norm.outputs) > 1 or attributes.get("training_mode") or not attributes.get("spatial", 1):
        return None
    found = [data for value in norm.inputs[1:] if (data := parameter(value, edit)) is not None]
    is_whole = len(found) == 4 and all(data.shape == (found[0].size,) for data in found)
    return found if is_whole else None


def stored(value: Value, edit: Rewriter) -> Tensor | None:
    """A float constant that is in the file as such: not computed, and so not dequantized."""
    if value.constant is None and not value.produced_by("Constant"):
        return None
    tensor = edit.fact(value).constant
    if tensor is None or tensor.dtype not in FLOATS or type(tensor) is SparseTensor:
        return None
    return tensor if tensor.size else None


def parameter(value: Value, edit: Rewriter) -> Array | None:
    """A stored bias or gain, as float64."""
    tensor = stored(value, edit)
    return None if tensor is None or tensor.size > _MAX_VECTOR else tensor.numpy().astype(float)


def is_own(value: Value, tensor: Tensor) -> bool:
    """Whether a changed copy of the constant would take its place, or is too small to count."""
    return len(value.uses) == 1 or tensor.size <= SMALL_ELEMENTS


def is_power_of_two(factors: Array) -> bool:
    """Whether scaling by these is exact."""
    return bool((np.abs(np.frexp(factors)[0]) == 0.5).all())


def would_cancel(offset: Array, dtype: DType) -> bool:
    """Whether an offset is so large that it must be there to cancel most of its operand.

    What is left is then exact only as long as nothing is rounded before the two meet.
    """
    return bool((np.abs(offset) > (16 if dtype is DType.FLOAT16 else 256)).any())


def rounded(data: Array, dtype: DType) -> Array | None:
    """The data in that type, unless it overflows."""
    with np.errstate(all="ignore"):
        result = data.astype(dtype.numpy)
    return result if np.isfinite(result).all() else None


def scaled(weight: Tensor, factors: Array, axis: int) -> Tensor | None:
    """The weight times factors for its last axis (-1), or for the axes up to `axis` together.

    None if the products would leave the range of the type.
    """
    width = weight.shape[-1] if axis == -1 else math.prod(weight.shape[axis + 1 :])
    sizes = np.abs(factors[factors != 0])
    if width > _MAX_VECTOR or (sizes > _SAFE_FACTOR).any() or (sizes < 1 / _SAFE_FACTOR).any():
        return None
    factors = factors.astype(np.promote_types(weight.dtype.numpy, np.float32))

    def multiply(rows: Array, first: int) -> Array:
        is_by_row = axis != -1 and len(factors) > 1
        product: Array = rows * (factors[first : first + len(rows), None] if is_by_row else factors)
        return product

    is_small = weight.nbytes <= KEPT_BYTES
    if not is_small and steps_to(weight) >= MAX_STEPS:
        return None
    if is_small or weight.dtype is DType.FLOAT16:
        with np.errstate(all="ignore"):
            blocks = (multiply(rows, first) for first, rows in rows_of(weight, width))
            if not all(_fits(block, weight.dtype) for block in blocks):
                return None
    view = MappedTensor(weight, weight.dtype, width, multiply)
    return ArrayTensor(view.numpy()) if is_small else view


def _fits(products: Array, dtype: DType) -> bool:
    """Whether none overflows, and their bulk keeps its precision clear of the subnormals."""
    sizes, limits = np.abs(products), np.finfo(dtype.numpy)
    largest = sizes.max()
    return bool(largest <= limits.max and (largest == 0 or sizes.mean() >= limits.tiny))


def pays_for(added: int, given_up: list[Value | None]) -> bool:
    """Whether a node and the constants that go with these reads take as many bytes."""
    freed = (v.constant.nbytes for v in given_up if v and v.constant and len(v.uses) == 1)
    return added <= NODE_BYTES + sum(freed)


def derived_name(original: Value | None) -> str:
    return f"{original.name}_folded" if original is not None and original.name else ""
