import numpy as np
import pytest

from graphopt.findings import Code
from tests.ops.probing import FILLED, assert_rejected, case
from tests.support import Inferred

CASES = [
    case(
        "float[N,C,H,W] x, float[8,C,3,3] w, float[8] b",
        "y = Conv<strides=[2,1], pads=[1,1,1,1]>(x, w, b)",
        "float32[N, 8, (H + 1) // 2, W]",
        sizes=FILLED,
        cost="72 * C * N * W * ((H + 1) // 2)",
    ),
    case(
        "float[N,4,H] x, float[6,2,K] w",
        "y = Conv<group=2, dilations=[2]>(x, w)",
        "float32[N, 6, H - 2 * K + 2]",
        opset=7,
        sizes=FILLED,
        spoil=False,
    ),
    case(
        "float[N,2,H] x, float[6,2,3] w",
        'y = Conv<auto_pad="SAME_LOWER", strides=[3], kernel_shape=[3]>(x, w)',
        "float32[N, 6, (H + 2) // 3]",
        opset=11,
    ),
    case(
        "float[N,2,H] x, float[M,2,3] w, float[M] b",
        'y = com.microsoft.FusedConv<activation="Relu">(x, w, b)',
        "float32[N, M, H - 2]",
    ),
    case(
        "uint8[N,2,H,W] x, uint8[3,2,2,2] w",
        "y = ConvInteger(x, w)",
        "int32[N, 3, H - 1, W - 1]",
        sizes=FILLED,
        opset=10,
        cost="24 * N * (H * W - H - W + 1)",
    ),
    case(
        "uint8[N,2,H] x, float s, uint8 z, uint8[3,2,2] w, int32[3] b",
        "y = QLinearConv(x, s, z, w, s, z, s, z, b)",
        "uint8[N, 3, H - 1]",
        sizes=FILLED,
        cost="12 * N * (H - 1)",
    ),
    case(
        "uint8[N,H,2] x, float s, uint8 z, uint8[3,2,2] w",
        "y = com.microsoft.QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z)",
        "uint8[N, H - 1, 3]",
        sizes=FILLED,
    ),
    case(
        "float[N,4,H] x, float[4,3,4] w, float[6] b",
        "y = ConvTranspose<group=2, strides=[2], pads=[1,1]>(x, w, b)",
        "float32[N, 6, 2 * H]",
        cost="48 * H * N",
    ),
    case(
        "float[N,1,H] x, float[1,1,3] w",
        "y = ConvTranspose<strides=[2], output_shape=[7]>(x, w)",
        "float32[N, 1, 7]",
        opset=9,
    ),
    case(
        "float[N,1,H] x, float[1,1,3] w",
        'y = ConvTranspose<strides=[5], auto_pad="SAME_UPPER">(x, w)',
        "float32[N, 1, 5 * H - 2]",
    ),
    case(
        "float[N,1,4,4] x, float[3,1,2,2] w, float[N,8,3,3] o, float[3] b, float[N,4,3,3] m",
        "y = DeformConv(x, w, o, b, m)",
        "float32[N, 3, 3, 3]",
        opset=22,
        cost="108 * N",
    ),
    case(
        "float[N,8,6] x",
        "y = Col2Im(x, image, block)",
        "float32[N, 2, 3, 4]",
        constants="int64[2] image = {3,4}, int64[2] block = {2,2}",
        sizes=FILLED,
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
            "float[N,3,H] x, float[4,5,3] w",
            "y = Conv(x, w)",
            Code.SHAPE_MISMATCH,
            "3 input channels, but the weight expects 5",
        ),
        (
            "float[N,3,H] x, float[4,3,3] w, float[3] b",
            "c = Conv(x, w, b) y = Conv(c, w)",
            Code.SHAPE_MISMATCH,
            "3 and 4",
        ),
        (
            "float[N,3,H] x, float[4,3,2] w",
            "y = Conv<kernel_shape=[3]>(x, w)",
            Code.SHAPE_MISMATCH,
            "3 and 2",
        ),
        (
            "float[N,3,2] x, float[4,3,3] w",
            "y = Conv(x, w)",
            Code.SHAPE_MISMATCH,
            "the kernel spans 3",
        ),
        (
            "float[N,4,H] x, float[3,2,1] w",
            "y = Conv<group=2>(x, w)",
            Code.SHAPE_MISMATCH,
            "don't form 2 groups",
        ),
        (
            "float[N,3,H] x, float[4,3,3] w",
            "y = ConvTranspose(x, w)",
            Code.SHAPE_MISMATCH,
            "the weight expects 4",
        ),
        (
            "float[N,3,H] x, float[4,3,3] w",
            "y = Conv<strides=[0]>(x, w)",
            Code.INVALID_NODE,
            "strides is [0]",
        ),
        (
            "float[N,3,H] x, float[4,3,3] w",
            "y = Conv<pads=[1]>(x, w)",
            Code.INVALID_NODE,
            "pads has 1 values",
        ),
        (
            "float[N,3,H] x, float[4,3,3] w",
            "y = Conv<group=0>(x, w)",
            Code.INVALID_NODE,
            "group is 0",
        ),
        (
            "float[N,3,H] x, float[4,3,3] w",
            'y = Conv<auto_pad="SAME">(x, w)',
            Code.INVALID_NODE,
            "auto_pad is 'SAME'",
        ),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)


def test_a_bias_of_unknown_rank_blocks_nothing():
    inferred = Inferred("(float[N,3,8] x, float[4,3,3] w, float[] b) => (y) { y = Conv(x, w, b) }")
    assert inferred["y"].shape[1:] == (4, 6)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_random_geometry(op):
    rng, ran = np.random.default_rng(1), 0
    for seed in range(40):
        kernel, stride, dilation = rng.integers(1, 4, 3)
        mode = rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
        attributes = f'strides=[{stride}], dilations=[{dilation}], auto_pad="{mode}"'
        if mode == "NOTSET":
            attributes += f", pads={rng.integers(0, 4, 2).tolist()}"
        if op == "ConvTranspose":
            attributes += f", output_padding=[{rng.integers(stride)}]"
        inputs, body = f"float[N,2,H] x, float[2,2,{kernel}] w", f"y = {op}<{attributes}>(x, w)"
        ran += case(inputs, body, opset=int(rng.choice([7, 11, 22])), spoil=False).probe(8, seed)
    assert ran > 100
