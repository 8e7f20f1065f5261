import numpy as np
import pytest

from graphopt.findings import Code
from graphopt.symbolic import merge_conditions
from tests.ops.probing import FILLED, assert_rejected, case
from tests.support import Inferred

CASES = [
    case(
        "float[N,C,H] x",
        "y, i = MaxPool<kernel_shape=[2], strides=[2]>(x)",
        "float32[N, C, max(H // 2, min(1, H))] int64[N, C, max(H // 2, min(1, H))]",
        opset=8,
    ),
    case(
        "float[1,C,H] x",
        "y = AveragePool<kernel_shape=[2], strides=[2]>(x)",
        "float32[1, C, max(1, H // 2)]",
        opset=7,
    ),
    case(
        "float[N,1,H] x, float[1,1,1] w",
        "c = Conv(x, w) r = Relu(c) y = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(r)",
        "float32[N, 1, (H + 1) // 2]",
        spoil=False,
    ),
    case(
        "float[N,1,H] x, float[1,1,1] w",
        "c = Conv(x, w) k = Constant<value=float[1]{2}>() m = Mul(c, k) s = Sigmoid(m) "
        "r = Mul(m, s) y = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(r)",
        "float32[N, 1, (H + 1) // 2]",
        spoil=False,
    ),
    case(
        "float[N,1,1] x, float[1,1,1] w, float[H] z",
        "c = Conv(x, w) r = Mul(c, z) y = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(r)",
        "float32[N, 1, max(1, (H + 1) // 2)]",
        spoil=False,
    ),
    case(
        "float[N,C,H] x",
        "a = MaxPool<kernel_shape=[2], strides=[2]>(x) b = MaxPool<kernel_shape=[2], "
        "strides=[2]>(a) y = MaxPool<kernel_shape=[2], strides=[2]>(b)",
        "float32[N, C, max(H // 8, min(1, H))]",
    ),
    case(
        "float[N,C,H] x",
        "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)",
        "float32[N, C, H // 2 + 1]",
        opset=10,
    ),
    case("float[N,C,H] x", "y = LpPool<kernel_shape=[3]>(x)", "float32[N, C, H - 2]", opset=11),
    case("float[N,C,H,W] x", "y = GlobalAveragePool(x)", "float32[N, C, 1, 1]"),
    case("float[N,C,H] x", "y = GlobalLpPool(x)", "float32[N, C, 1]"),
    case(
        "float[N,C,H] x, int64[N,C,H] i",
        "y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)",
        "float32[N, C, 2 * H]",
        opset=9,
    ),
    case(
        "float[1,1,2] x, int64[1,1,2] i",
        "y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i, s)",
        "float32[1, 1, 5]",
        constants="int64[3] s = {1,1,5}",
    ),
    case(
        "uint8[N,H,W,C] x",
        "y = com.microsoft.NhwcMaxPool<kernel_shape=[2,3], strides=[2,1]>(x)",
        "uint8[N, max(H // 2, min(1, H)), W - 2, C]",
        sizes=FILLED,
    ),
    case(
        "uint8[N,H,W,C] x, float s, uint8 z",
        "y = com.microsoft.QLinearAveragePool<kernel_shape=[2,2], channels_last=1>(x, s, z, s, z)",
        "uint8[N, H - 1, W - 1, C]",
        sizes=(2, 3, 5),
        spoil=False,
    ),
    case(
        "uint8[N,H,W,C] x",
        "y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)",
        "uint8[N, 1, 1, C]",
        constants="float s = {1}, uint8 z = {0}",
        sizes=FILLED,
    ),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()


@pytest.mark.parametrize(
    ("inputs", "body", "code", "message"),
    [
        (
            "float[N,C,1] x",
            "y = MaxPool<kernel_shape=[5]>(x)",
            Code.SHAPE_MISMATCH,
            "the kernel spans 5",
        ),
        (
            "float[N,C,H,W] x",
            "y = MaxPool<kernel_shape=[2]>(x)",
            Code.INVALID_NODE,
            "has 1 values, but needs 2",
        ),
        ("float[N,C,H] x", "y = AveragePool(x)", Code.INVALID_NODE, "'kernel_shape' is missing"),
        ("float[N,C] x", "y = GlobalMaxPool(x)", Code.SHAPE_MISMATCH, "has rank 2"),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_random_stacks_of_pools(op):
    rng, ran = np.random.default_rng(2), 0

    def attributes(opset):
        kernel, stride = rng.integers(1, 5, 2)
        mode = rng.choice(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER"])
        text = f'kernel_shape=[{kernel}], strides=[{stride}], auto_pad="{mode}"'
        if mode == "NOTSET":
            text += f", pads={rng.integers(0, kernel, 2).tolist()}"
        if opset >= (18 if op == "LpPool" else 10):
            text += f", ceil_mode={int(rng.random() < 0.3)}"
        return text + (f", dilations=[{rng.integers(1, 3)}]" if opset >= 19 else "")

    for seed in range(30):
        opset = int(rng.choice([7, 10, 12, 19, 22]))
        body = " ".join(f"{y} = {op}<{attributes(opset)}>({x})" for x, y in ("xa", "ay"))
        sizes = (0, 0, 1, 1, *range(2, 14))
        ran += case("float[N,1,H] x", body, opset=opset, sizes=sizes, spoil=False).probe(10, seed)
    assert ran > 100


def test_pooling_and_scaling_back_demands_a_multiple():
    body = """c = Conv(x, w)
        p = MaxPool<kernel_shape=[2], strides=[2]>(c) q = MaxPool<kernel_shape=[2], strides=[2]>(p)
        u = Resize(q, , s) a = Concat<axis=1>(u, p) v = Resize(a, , s) y = Concat<axis=1>(v, c)"""
    model = case("float[N,1,H] x, float[1,1,1] w", body, constants="float[3] s = {1,1,2}").model()
    demanded = [c for each in Inferred(model).inference.conditions.values() for c in each]
    assert {str(plain) for plain, _ in merge_conditions(demanded)} == {"H % 4 == 0", "H >= 4"}
