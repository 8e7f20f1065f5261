import pytest

from graphopt.findings import Code
from tests.ops.probing import FILLED, assert_rejected, case

CASES = [
    case(
        "float[S,B,I] x, float[2,12,I] w, float[2,12,3] r, float[2,24] b, float[2,B,3] h",
        'y, yh, yc = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b, , h, h)',
        "float32[S, 2, B, 3] float32[2, B, 3] float32[2, B, 3]",
        opset=7,
        sizes=FILLED,
        cost="24 * B * S * (I + 3)",
    ),
    case(
        "float[S,B,I] x, float[1,6,I] w, float[1,6,2] r, int32[B] n",
        "y, yh = GRU<hidden_size=2>(x, w, r, , n)",
        "float32[S, 1, B, 2] float32[1, B, 2]",
        sizes=FILLED,
    ),
    case(
        "float[S,B,I] x, float[1,2,I] w, float[1,2,2] r",
        '"", yh = RNN<hidden_size=2>(x, w, r)',
        "float32[1, B, 2]",
        cost="2 * B * S * (I + 2)",
    ),
    case(
        "float[S,B,I] x, int8[1,I,8] w, int8[1,2,8] r",
        "y, yh = com.microsoft.DynamicQuantizeLSTM<hidden_size=2>(x, w, r, , , , , , s, z, s, z)",
        "float32[S, 1, B, 2] float32[1, B, 2]",
        constants="float[1] s = {1}, int8[1] z = {0}",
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
            "float[S,B,3] x, float[1,8,2] w, float[1,8,2] r",
            "y = LSTM<hidden_size=2>(x, w, r)",
            Code.SHAPE_MISMATCH,
            "3 and 2",
        ),
        (
            "float[S,B,2] x, float[1,5,2] w, float[1,6,2] r",
            "y = GRU<hidden_size=2>(x, w, r)",
            Code.SHAPE_MISMATCH,
            "5 and 6",
        ),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)
