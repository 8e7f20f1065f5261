import pytest

from graphopt.findings import Code
from tests.ops.probing import FILLED, assert_folds, assert_rejected, case, floats

CASES = [
    case("float[N,C,H] x", "y = Softmax(x)", "float32[N, C, H]", opset=11),
    case("float[N,C] x", "y = Hardmax<axis=0>(x)", "float32[N, C]"),
    case(
        "float[N,C,H] x, float[C] s, float[C] b, float[C] m, float[C] v",
        "y = BatchNormalization(x, s, b, m, v)",
        "float32[N, C, H]",
        opset=9,
    ),
    case(
        "float[N,C,H] x, float[C,H] s",
        "y = BatchNormalization<spatial=0>(x, s, s, s, s)",
        "float32[N, C, H]",
        opset=7,
    ),
    case("float[N] x, float[1] s", "y = BatchNormalization(x, s, s, s, s)", "float32[N]"),
    case(
        "float[N,C] x, float[C] s, float[C] m, float[C] v",
        "y, mean, var = BatchNormalization<training_mode=1>(x, s, s, m, v)",
        "float32[N, C] float32[C] float32[C]",
    ),
    case(
        "float[N,C,H] x, float[C] s, float[C] b",
        "y = InstanceNormalization(x, s, b)",
        "float32[N, C, H]",
    ),
    case(
        "float[N,4,H] x, float[4] s, float[4] b",
        "y = GroupNormalization<num_groups=2>(x, s, b)",
        "float32[N, 4, H]",
    ),
    case(
        "float[N,S,H] x, float[S,H] s, float[S,H] b",
        "y, mean, inv = LayerNormalization<axis=1>(x, s, b)",
        "float32[N, S, H] float32[N, 1, 1] float32[N, 1, 1]",
    ),
    case(
        "float[N,S,H] x, float[H] s, float[H] b",
        "y = LayerNormalization(x, s, b)",
        "float32[N, S, H]",
    ),
    case("float[N,2,3] x, float[6] s", "y = LayerNormalization<axis=1>(x, s)", "float32[N, 2, 3]"),
    case("float[N,S,H] x, float[H] s", "y = RMSNormalization(x, s)", "float32[N, S, H]", opset=23),
    case(
        "float[N,S,H] x, float[H] s",
        "y, inv = SimplifiedLayerNormalization(x, s)",
        "float32[N, S, H] float32[N, S, 1]",
    ),
    case(
        "float[N,S,H] x, float[H] s", "y = LayerNormalization(x, s)", "float32[N, S, H]", opset=12
    ),
    case(
        "float[N,S,H] x, float[N,S,H] k, float[H] g, float[H] b, float[H] c",
        "y, mean, inv, total = com.microsoft.SkipLayerNormalization(x, k, g, b, c)",
        "float32[N, S, H] float32[N, S, 1] float32[N, S, 1] float32[N, S, H]",
    ),
    case(
        "float[N,S,H] x, float[S,H] k, float[H] g",
        "y, , , total = com.microsoft.SkipSimplifiedLayerNormalization(x, k, g)",
        "float32[N, S, H] float32[N, S, H]",
    ),
    case(
        "int32[N,S] i, int32[N,S] t, float[4,6] w, float[9,6] p, float[2,6] e, float[6] g, "
        "int32[N,S] m",
        "y, index, total = com.microsoft.EmbedLayerNormalization(i, t, w, p, e, g, g, m)",
        "float32[N, S, 6] int32[N] float32[N, S, 6]",
        loose=False,
    ),
    case("float[N,C] x", "y = LpNormalization(x)", "float32[N, C]", sizes=FILLED),
    case("float[N,C,H,W] x", "y = LRN<size=3>(x)", "float32[N, C, H, W]", sizes=FILLED),
    case(
        "float[N,C,H] x, int64[N,H] t",
        'y = NegativeLogLikelihoodLoss<reduction="none">(x, t)',
        "float32[N, H]",
    ),
    case(
        "float[N,C] x, int64[N] t",
        "y, p = SoftmaxCrossEntropyLoss(x, t)",
        "float32[] float32[N, C]",
    ),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()


@pytest.mark.parametrize(
    ("inputs", "body", "code", "message"),
    [
        (
            "float[N,4,H] x, float[4] s, float[3] b",
            "y = BatchNormalization(x, s, b, s, s)",
            Code.SHAPE_MISMATCH,
            "3 and 4",
        ),
        (
            "float[N,8] x, float[7] s",
            "y = LayerNormalization(x, s)",
            Code.SHAPE_MISMATCH,
            "the scale has a dim of 7",
        ),
        ("float[N,8] x", "y = Softmax<axis=2>(x)", Code.BAD_AXIS, "axis 2"),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("attributes", ["", "<axis=0>"])
def test_softmax_kernel(op, opset, attributes):
    assert_folds(f"y = {op}{attributes}(x)", opset=opset, x=floats(2, 3, 4))
