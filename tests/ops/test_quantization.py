import numpy as np
import pytest

from graphopt.findings import Code
from tests.ops.probing import assert_folds, assert_rejected, case, floats

CASES = [
    case("float[N,C] x, float s", "y = QuantizeLinear(x, s)", "uint8[N, C]", opset=10),
    case(
        "float[N,C] x, float[C] s, int8[C] z", "y = QuantizeLinear(x, s, z)", "int8[N, C]", opset=13
    ),
    case(
        "float[N,5] x, float[N,3] s",
        "y = QuantizeLinear<block_size=2, output_dtype=5>(x, s)",
        "int16[N, 5]",
    ),
    case(
        "int8[N,C] x, float16[N] s, int8[N] z",
        "y = DequantizeLinear<axis=0>(x, s, z)",
        "float16[N, C]",
    ),
    case("uint8[N,C] x, float s", "y = DequantizeLinear(x, s)", "float32[N, C]", opset=10),
    case(
        "float[N,C] x, float s, int16 z",
        "q = com.microsoft.QuantizeLinear(x, s, z) y = com.microsoft.DequantizeLinear(q, s, z)",
        "float32[N, C]",
    ),
    case(
        "float[N,C] x",
        "y, s, z = DynamicQuantizeLinear(x)",
        "uint8[N, C] float32[] uint8[]",
        opset=11,
    ),
    case(
        "uint8[4,16] d, int64[B,S] i, float[4,2] s",
        "y = com.microsoft.GatherBlockQuantized<block_size=16>(d, i, s)",
        "float32[B, S, 32]",
    ),
    case(
        "uint8[N,1] a, uint8[C] b, float s, uint8 z",
        "y = com.microsoft.QLinearAdd(a, s, z, b, s, z, s, z)",
        "uint8[N, C]",
    ),
    case(
        "uint8[N,C] x, float s, uint8 z",
        "y = com.microsoft.QLinearSigmoid(x, s, z, s, z)",
        "uint8[N, C]",
    ),
    case(
        "uint8[N,C] x, float s, uint8 z",
        "y = com.microsoft.QLinearSoftmax<opset=13>(x, s, z, s, z)",
        "uint8[N, C]",
    ),
    case(
        "bool[N,1] c, uint8[C] x, float s, uint8 z",
        "y = com.microsoft.QLinearWhere(c, x, s, z, x, s, z, s, z)",
        "uint8[N, C]",
    ),
    case(
        "uint8[N,A] a, uint8[N,B] b, float s, uint8 z",
        "y = com.microsoft.QLinearConcat<axis=1>(s, z, a, s, z, b, s, z)",
        "uint8[N, A + B]",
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
            "int8[4,N] x, float[3] s",
            "y = DequantizeLinear<axis=0>(x, s)",
            Code.SHAPE_MISMATCH,
            "3 and 4",
        ),
        (
            "float[4] x, float s",
            "y = QuantizeLinear<output_dtype=99>(x, s)",
            Code.INVALID_NODE,
            "no element type",
        ),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(
    ("attributes", "shape"), [("", ()), ("<axis=0>", (3,)), ("<block_size=4>", (3, 2))]
)
def test_kernels_round_to_even_and_saturate(dtype, attributes, shape):
    x = np.append(floats(12), [0.25, 0.75, -0.25, 1e5, -1e5, 64]).astype(np.float32).reshape(3, 6)
    steps = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    arrays = {"x": x, "s": np.asarray(0.5 + steps, np.float32), "z": np.asarray(steps + 3, dtype)}
    quantize = f"QuantizeLinear{attributes}(x, s, z)"
    assert_folds(f"y = {quantize}", **arrays)
    assert_folds(f"q = {quantize} y = DequantizeLinear{attributes}(q, s, z)", **arrays)
