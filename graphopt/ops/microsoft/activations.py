"""The activations and small helpers that ONNX Runtime adds to the standard."""

from __future__ import annotations

from graphopt.ir import DType, Shape
from graphopt.ops.core.families import Unary
from graphopt.ops.core.operands import expect
from graphopt.ops.core.rules import Ints
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import declare, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import divisible


@shape_rule("com.microsoft::Gelu", "com.microsoft::QuickGelu", family=Unary)
@shape_rule("Affine", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh")
@shape_rule("com.microsoft::Trilu", "com.microsoft::GatedRMSNorm")
def same_shape(op: Site, x: Shape) -> Shape:
    return x


@shape_rule("com.microsoft::BiasGelu", "com.microsoft::FastGelu", "com.microsoft::BiasAdd")
def biased(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 1)
    expect(op, 1, "the bias", x[-1])
    return x


@shape_rule("com.microsoft::BiasSplitGelu")
def bias_split_gelu(op: Site, x: Shape) -> Shape:
    *outer, width = biased(op, x)
    op.require(divisible(width, 2), "the last dim, {}, can't be halved", width)
    return (*outer, width // 2)


@shape_rule("com.microsoft::ExpandDims")
def expand_dims(op: Site, x: Shape, axis: Ints) -> Shape:
    op.same(len(axis), 1, "the number of axes given and needed")
    position = op.axis(axis[0], len(x) + 1)
    return (*x[:position], 1, *x[position:])


@shape_rule(
    "com.microsoft::MurmurHash3",
    dtype=lambda op: DType.UINT32 if op.attr("positive", 1) else DType.INT32,
)
def murmur_hash(op: Site, x: Shape) -> Shape:
    return x


declare(Trait.PER_LINE, *(f"com.microsoft::{n}Gelu" for n in ("Bias", "BiasSplit", "Fast")))
