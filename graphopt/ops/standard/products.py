"""Matrix products, quantized or not, and other linear algebra."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array, DType, Shape
from graphopt.ops.core.costs import per_output
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import expect, expect_broadcast, expect_size, positive
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import cost_rule, declare, kernel, like, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import Dim, product


@shape_rule("MatMul")
@shape_rule("MatMulInteger", "com.microsoft::MatMulInteger16", dtype=DType.INT32)
def matmul(op: Site, a: Shape, b: Shape) -> Shape:
    op.rank(a, "the first factor", 1)
    op.rank(b, "the second factor", 1)
    op.same(a[-1], b[-2:][0], "inner dims")
    if len(b) <= 2:
        return a[:-1] + b[1:]
    return (*op.broadcast(a[:-2], b[:-2]), *a[-2:-1], b[-1])


@cost_rule("GroupedMatMul")
@cost_rule("MatMul", "MatMulInteger", "QLinearMatMul", "com.microsoft::MatMulInteger16")
@cost_rule("com.microsoft::MatMulIntegerToFloat", "com.microsoft::DynamicQuantizeMatMul")
@cost_rule("com.microsoft::MatMulNBits", "com.microsoft::MatMulBnb4", "com.microsoft::GemmFastGelu")
def matmul_cost(op: Site, a: Shape) -> Dim | None:
    return per_output(op, a[-1])


@kernel("MatMul")
def matmul_value(op: Site, a: Array, b: Array) -> Array | None:
    return np.asarray(np.matmul(a, b)) if sums_like_the_runtime(a) else None


@shape_rule("QLinearMatMul", dtype=like(7))
def qlinear_matmul(op: Site, a: Shape, a_scale: Fact, a_zero: Fact, b: Shape) -> Shape:
    return matmul(op, a, b)


@shape_rule("com.microsoft::MatMulIntegerToFloat", dtype=like(2))
def matmul_integer_to_float(op: Site, a: Shape, b: Shape) -> Shape:
    return matmul(op, a, b)


@shape_rule("com.microsoft::DynamicQuantizeMatMul", "com.microsoft::GemmFastGelu")
def matmul_with_extras(op: Site, a: Shape, b: Shape) -> Shape:
    return matmul(op, a, b)


@shape_rule("com.microsoft::MatMulNBits", "com.microsoft::MatMulBnb4")
def matmul_with_packed_weight(op: Site, a: Shape) -> Shape:
    weight = positive(op, "K"), positive(op, "N")
    y = matmul(op, a, weight if op.attr("transB", 1) else weight[::-1])
    if op.node.op_type == "MatMulNBits" and not op.attr("weight_prepacked"):
        block = positive(op, "block_size")
        blocks = y[-1] * -(-op.attr("K") // block)
        expect_size(op, 1, "the weight", blocks * -(-block * positive(op, "bits", 4) // 8))
        expect_size(op, 2, "the scales", blocks)
        expect_size(op, 5, "the bias", y[-1])
    return y


@shape_rule("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul")
@shape_rule("com.microsoft::FusedMatMulActivation")
def fused_matmul(op: Site, a: Shape, b: Shape) -> Shape:
    return matmul(op, _as_multiplied(op, a, "A"), _as_multiplied(op, b, "B"))


@cost_rule("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul")
@cost_rule("com.microsoft::FusedMatMulActivation", "com.microsoft::FusedGemm")
@cost_rule("Gemm", "com.microsoft::QGemm")
def transposing_cost(op: Site, a: Shape) -> Dim | None:
    return per_output(op, _as_multiplied(op, a, "A")[-1])


@shape_rule("Gemm", "com.microsoft::FusedGemm")
def gemm(op: Site, a: Shape, b: Shape) -> Shape:
    return _gemm(op, a, b, bias=2)


@kernel("Gemm")
def gemm_value(op: Site, a: Array, b: Array, c: Array | None) -> Array | None:
    if a.dtype.kind != "f" or not sums_like_the_runtime(a) or a.ndim != 2 or not a.size:
        return None
    y = op.attr("alpha", 1.0) * (
        (a.T if op.attr("transA") else a) @ (b.T if op.attr("transB") else b)
    )
    beta = op.attr("beta", 1.0)
    return np.asarray(y if c is None or beta == 0 else y + beta * c)


@shape_rule("com.microsoft::QGemm", dtype=lambda op: like(8)(op) if op.fact(8) else DType.FLOAT)
def qgemm(op: Site, a: Shape, a_scale: Fact, a_zero: Fact, b: Shape) -> Shape:
    return _gemm(op, a, b, bias=6)


@shape_rule("GroupedMatMul")
def grouped_matmul(op: Site, x: Shape, weights: Shape, groups: Shape) -> Shape:
    op.rank(x, "the input", 2, 2)
    op.rank(weights, "the stack of weights", 3, 3)
    expect(op, 2, "group_indices", x[0], None)
    rows, columns = matmul(op, x, _as_multiplied(op, weights[1:], "B"))
    expect(op, 3, "the bias", weights[0], columns)
    return (rows, groups[1], columns)


@shape_rule("Det")
def det(op: Site, x: Shape) -> Shape:
    return inverse(op, x)[:-2]


@shape_rule("com.microsoft::Inverse")
def inverse(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2)
    op.same(x[-2], x[-1], "the sides of the matrix")
    return x


@shape_rule("com.microsoft::CDist")
def cdist(op: Site, a: Shape, b: Shape) -> Shape:
    op.rank(a, "A", 2, 2)
    op.rank(b, "B", 2, 2)
    op.same(a[1], b[1], "the numbers of columns")
    return (a[0], b[0])


@cost_rule("com.microsoft::CDist")
def cdist_cost(op: Site, a: Shape, b: Shape) -> Dim:
    return product(a) * b[0]


def sums_like_the_runtime(array: Array) -> bool:
    """Narrower floats are summed in a precision that the runtime is free to choose."""
    return array.dtype.kind in "iuf" and array.itemsize >= 4


def _gemm(op: Site, a: Shape, b: Shape, bias: int) -> Shape:
    if op.node.domain or op.node.opset < 29:
        op.rank(a, "A", 1, 2)
        a = (1, *a)[-2:]  # ONNX Runtime takes a vector as one row.
    op.rank(b, "B", 2, 2)
    y = matmul(op, _as_multiplied(op, a, "A"), _as_multiplied(op, b, "B"))
    expect_broadcast(op, bias, "the bias", y)
    return y


def _as_multiplied(op: Site, shape: Shape, factor: str) -> Shape:
    if op.attr("transBatch" + factor) and len(shape) > 2:
        shape = (*shape[1:-1], shape[0], shape[-1])
    return (*shape[:-2], *shape[:-3:-1]) if op.attr("trans" + factor) else shape


declare(Trait.CONTRACTS | Trait.APPROXIMATE | Trait.HIDES_ZERO_SIGN, "Gemm", "MatMul")
declare(Trait.CONTRACTS, "MatMulInteger", "com.microsoft::MatMulNBits")
declare(Trait.APPROXIMATE, "Det")
declare(Trait.STEPS, "com.microsoft::DynamicQuantizeMatMul")
declare(Trait.PER_LINE, "com.microsoft::MatMulBnb4", "com.microsoft::MatMulNBits")
declare(Trait.WRAPS, "MatMul")
declare(Trait.TYPE_BOUND, "QLinearMatMul")
declare(Trait.TOTAL, "Gemm", "MatMul")
declare(Trait.LAYER, "Gemm", "MatMul")
