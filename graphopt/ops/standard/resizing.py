"""Resize and Upsample, whose sizes ONNX Runtime computes in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphopt.findings import Code
from graphopt.ir import Node, Shape
from graphopt.ops.core.operands import choice, expect_size, invalid
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.symbolic_values import Real
from graphopt.ops.core.table import declare, shape_rule, steps_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import INT64_MAX, Dim, at_most, exact_div

_MAX_EXACT_NUMERATOR = 15  # A size times this still counts as a size that float32 holds.
_MAX_DENOMINATOR = 4096


@shape_rule("Resize", "Upsample")
def resize(op: Site, x: Shape) -> Shape:
    axes = [op.axis(axis, len(x)) for axis in op.attr("axes") or range(len(x))]
    if len(set(axes)) < len(axes):
        raise ContradictionError(Code.BAD_AXIS, f"the axes {axes} repeat one")
    scales = 2 if op.node.op_type == "Resize" and op.node.opset >= 11 else 1
    if "scales" in op.node.attributes:
        op.same(len(op.attr("scales")), len(x), "the number of scales and the rank")
        sizes = _by_scales(op, x, axes, op.attr("scales"), scales)
    elif _may_hold_values(op, 3):
        sizes = _by_sizes(op, x, axes)
    elif _may_hold_values(op, scales):
        expect_size(op, scales, "scales", len(axes))
        sizes = _by_scales(op, x, axes, _elements(op, scales, len(axes)), scales)
    else:
        raise invalid("needs either scales or sizes")
    resized = dict(zip(axes, sizes, strict=True))
    return tuple(resized.get(axis, dim) for axis, dim in enumerate(x))


def _may_hold_values(op: Site, index: int) -> bool:
    """An empty tensor stands for an input that is left out."""
    fact = op.fact(index)
    return fact is not None and fact.size != 0


def _elements(op: Site, index: int, count: int) -> Sequence[object]:
    elements = op.elements(index)
    return [None] * count if elements is None else list(elements.flat)


def _by_scales(
    op: Site, x: Shape, axes: list[int], scales: Sequence[object], index: int
) -> list[Dim]:
    def scaled(axis: int, scale: object) -> Dim:
        size = x[axis]
        whole = exact_div(scale.numerator, scale.denominator) if isinstance(scale, Real) else None
        if whole is not None:
            return size * whole
        if not isinstance(scale, float):
            dims = (size, *getattr(scale, "symbols", ()))
            return op.unknown(axis, (*op.value_causes(index), *dims))
        if not 0 < scale < math.inf:
            raise invalid(f"a scale is {scale:g}, but must be positive")
        if isinstance(size, int):
            result = size if scale == 1 else float(np.float32(size)) * scale
            op.require(result < INT64_MAX, "a dim of {} is scaled past any size", size)
            return size if scale == 1 else int(np.float32(result))
        if (proven := _proven_product(size, scale)) is not None:
            return proven
        return op.unknown(axis, [size], reason=f"is scaled by {scale:g}, which float32 rounds")

    return list(map(scaled, axes, scales))


def _proven_product(size: Dim, scale: float) -> Dim | None:
    """floor(size * scale) in float32, for sizes below 2**24, where rounding can't change it."""
    numerator, denominator = scale.as_integer_ratio()
    if denominator == 1 or numerator <= _MAX_EXACT_NUMERATOR:
        return size * numerator // denominator
    from fractions import Fraction

    meant = Fraction(scale).limit_denominator(_MAX_DENOMINATOR)
    multiple = exact_div(size, meant.denominator)
    if multiple is None or not meant:
        return None
    # The product is then a whole number, but for the scale's relative error. Up to 2**-25 that
    # is rounded away. A larger excess stays below one half for results below 2**23.
    error = (Fraction(scale) / meant - 1) * 2**25
    return multiple * meant.numerator if -1 <= error <= (2 if 2 * meant <= 1 else 1) else None


def _by_sizes(op: Site, x: Shape, axes: list[int]) -> list[Dim]:
    if op.facts[3].size is None and _may_hold_values(op, 2):
        causes = op.value_causes(2) | op.value_causes(3)  # Either may turn out to be empty.
        return [op.unknown(axis, causes) for axis in axes]
    expect_size(op, 3, "sizes", len(axes))
    sizes = []
    for axis, size in zip(axes, _elements(op, 3, len(axes)), strict=True):
        if isinstance(size, Dim):
            op.require(at_most(0, size), "a size is {}, but can't be negative", size)
        sizes.append(
            op.size(size) if isinstance(size, Dim) else op.unknown(axis, op.value_causes(3))
        )
    policy = choice(op, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return sizes
    old = [x[axis] for axis in axes]
    if not all(isinstance(size, int) and size > 0 for size in old + sizes):
        reason = "keeps an aspect ratio, which float32 rounds"
        return [op.unknown(axis, old + sizes, reason=reason) for axis in axes]
    before = np.array(old, np.float32)
    ratios = np.array(sizes, np.float32) / before
    after = before * (ratios.min() if policy == "not_larger" else ratios.max())
    return [math.floor(size + 0.5) for size in after.tolist()]


@steps_rule("Resize", "Upsample")
def sizes_step(node: Node, index: int) -> bool:
    return index > 0


declare(Trait.TOLERANT, "Resize")
