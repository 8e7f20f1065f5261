import numpy as np
import pytest

from graphopt.findings import Code
from graphopt.ops import multiply_adds
from tests.ops.probing import FILLED, assert_folds, assert_rejected, case, floats
from tests.support import Inferred

CASES = [
    case(
        "float[B,1,M,K] a, float[H,K,N] b",
        "y = MatMul(a, b)",
        "float32[B, H, M, N]",
        cost="B * H * K * M * N",
    ),
    case("float[K] a, float[B,K,N] b", "y = MatMul(a, b)", "float32[B, N]", opset=9),
    case("float[B,M,K] a, float[K] b", "y = MatMul(a, b)", "float32[B, M]"),
    case("float[K] a, float[K] b", "y = MatMul(a, b)", "float32[]", cost="K"),
    case(
        "float[K,M] a, float[N,K] b, float[N] c",
        "y = Gemm<transA=1, transB=1>(a, b, c)",
        "float32[M, N]",
        opset=7,
        cost="K * M * N",
    ),
    case(
        "float[M,K] a, float[K,N] b, float[M,N] c", "y = Gemm<beta=0.0>(a, b, c)", "float32[M, N]"
    ),
    case(
        "float[M,K] a, float[K,N] b",
        'y = com.microsoft.FusedGemm<activation="Relu">(a, b)',
        "float32[M, N]",
    ),
    case(
        "uint8[B,M,K] a, int8[K,N] b",
        "y = MatMulInteger(a, b)",
        "int32[B, M, N]",
        cost="B * K * M * N",
    ),
    case(
        "uint8[M,K] a, float s, uint8 z, uint8[K,N] b",
        "y = QLinearMatMul(a, s, z, b, s, z, s, z)",
        "uint8[M, N]",
    ),
    case(
        "uint8[M,K] a, float s, uint8 z, uint8[N,K] b, int32[N] c",
        "y = com.microsoft.QGemm<transB=1>(a, s, z, b, s, z, c)",
        "float32[M, N]",
        cost="K * M * N",
    ),
    case(
        "uint8[M,K] a, float s, uint8 z, uint8[K,N] b",
        "y = com.microsoft.QGemm(a, s, z, b, s, z, , s, z)",
        "uint8[M, N]",
    ),
    case(
        "uint8[B,M,K] a, int8[K,N] b, float s",
        "y = com.microsoft.MatMulIntegerToFloat(a, b, s, s)",
        "float32[B, M, N]",
    ),
    case(
        "float[B,M,K] a, int8[K,N] b, float s",
        "y = com.microsoft.DynamicQuantizeMatMul(a, b, s)",
        "float32[B, M, N]",
        cost="B * K * M * N",
    ),
    case(
        "float[B,M,48] a, uint8[5,2,16] b, float[10] s, float[5] c",
        "y = com.microsoft.MatMulNBits<K=48, N=5, bits=4, block_size=32>(a, b, s, , , c)",
        "float32[B, M, 5]",
        loose=False,
        cost="240 * B * M",
    ),
    case(
        "float[B,K,M] a, float[N,K] b",
        "y = com.microsoft.FusedMatMul<transA=1, transB=1>(a, b)",
        "float32[B, M, N]",
        cost="B * K * M * N",
    ),
    case(
        "float[K,B,M] a, float[K,B,N] b",
        "y = com.microsoft.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(a, b)",
        "float32[B, M, N]",
    ),
    case(
        "float[K] a, float[K] b",
        "y = com.microsoft.FusedMatMul<transA=1, transB=1>(a, b)",
        "float32[]",
    ),
    case("float[B,N,N] x", "y = Det(x)", "float32[B]", opset=11),
    case(
        "float[M,K] a, float[N,K] b",
        'y = com.microsoft.CDist<metric="euclidean">(a, b)',
        "float32[M, N]",
        cost="K * M * N",
    ),
    case(
        "float[B,I,J] a, float[B,J,K] b",
        'y = Einsum<equation="bij, bjk -> bik">(a, b)',
        "float32[B, I, K]",
        opset=12,
        cost="B * I * J * K",
    ),
    case(
        "float[A,1,I,J] a, float[1,B,J,K] b",
        'y = Einsum<equation="...ij,...jk">(a, b)',
        "float32[A, B, I, K]",
    ),
    case(
        "float[I,B,I] a",
        'y = Einsum<equation="i...i->...i">(a)',
        "float32[B, I]",
        sizes=FILLED,
        cost="0",
    ),
    case("float[I,J,K] a", 'y = Einsum<equation="cab">(a)', "float32[J, K, I]"),
    case(
        "float[I,J] a, float[J,K] b, float[K,L] c",
        'y = Einsum<equation="ij,jk,kl->il">(a, b, c)',
        "float32[I, L]",
        cost="I * K * (J + L)",
    ),
    case("int16[M,K] a, int16[K,N] b", "y = com.microsoft.MatMulInteger16(a, b)", "int32[M, N]"),
    case(
        "float[B,M,16] a, uint8[16] b, float[2] s",
        "y = com.microsoft.MatMulBnb4<K=16, N=2, block_size=16, quant_type=1>(a, b, s)",
        "float32[B, M, 2]",
        spoil=False,
    ),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()


@pytest.mark.parametrize(
    ("inputs", "body", "code", "message"),
    [
        (
            "float[N,48] a, float[32,64] b",
            "h = MatMul(a, b) y = MatMul(h, b)",
            Code.SHAPE_MISMATCH,
            "inner dims differ, 48 and 32",
        ),
        (
            "float[2,3,4] a, float[5,4,6] b",
            "y = MatMul(a, b)",
            Code.SHAPE_MISMATCH,
            "don't broadcast",
        ),
        (
            "float[N,4] a, float[4,6] b, float[5] c",
            "y = Gemm(a, b, c)",
            Code.SHAPE_MISMATCH,
            "the bias has a dim of 5",
        ),
        (
            "float[2,3] a, float[4,5] b",
            'y = Einsum<equation="ij,jk">(a, b)',
            Code.SHAPE_MISMATCH,
            "'j' differ, 3 and 4",
        ),
        (
            "float[2,3] a",
            'y = Einsum<equation="ijk">(a)',
            Code.SHAPE_MISMATCH,
            "has rank 2, but needs 3",
        ),
        ("float[2,3] a", 'y = Einsum<equation="ij->k">(a)', Code.INVALID_NODE, "in no operand"),
        ("float[2,3] a", 'y = Einsum<equation="i..j">(a)', Code.INVALID_NODE, "malformed"),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)


@pytest.mark.parametrize(
    ("body", "a", "b"),
    [
        ("y = MatMul(a, b)", floats(2, 1, 3, 4), floats(5, 4, 2)),
        ("y = MatMul(a, b)", floats(2, 0), floats(0, 3)),
        ("y = MatMul(a, b)", np.arange(3), np.arange(3)),
        ("y = Gemm<alpha=0.5, beta=2.0, transA=1>(a, b, b)", floats(3, 3), floats(3, 2)),
        ("y = Gemm<transB=1>(a, b)", floats(2, 3), floats(4, 3)),
        ('y = Einsum<equation="...ij,...kj">(a, b)', floats(2, 3, 4), floats(1, 5, 4)),
        ('y = Einsum<equation="ii,i->">(a, b)', floats(3, 3), floats(3)),
    ],
)
def test_kernel(body, a, b):
    assert_folds(body, a=a, b=b)


def test_cost_is_zero_without_products_and_none_where_it_is_unknown():
    inferred = Inferred(
        "(float[N,3] x) => (y) { r = Relu(x) u = custom.Mystery(r) y = MatMul(u, x) }"
    )
    sites = map(inferred.inference.site, inferred.model.graph)
    assert list(map(multiply_adds, sites)) == [0, None, None]
