"""Operators that ONNX Runtime has only on a GPU, held against their documentation."""

import pytest

from graphopt.findings import Code
from tests.ops.probing import assert_rejected, case


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        (
            "float[N,H,W,3] x, float[8,3,3,3] w",
            "y = com.microsoft.NhwcConv(x, w)",
            "float32[N, H - 2, W - 2, 8]",
        ),
        (
            "float16[N,H,W,8] x, float[8] g",
            "y = com.microsoft.GroupNorm<groups=2, activation=0>(x, g, g)",
            "float16[N, H, W, 8]",
        ),
        ("float[N,S,8] x, float[8] b", "y = com.microsoft.BiasSplitGelu(x, b)", "float32[N, S, 4]"),
        (
            "float[N,S,8] x, float[8,5] w",
            "y = com.microsoft.GemmFastGelu(x, w)",
            "float32[N, S, 5]",
        ),
        (
            "float[N,8] x",
            "y, mask = com.microsoft.BitmaskDropout(x)",
            "float32[N, 8] uint32[(N + 3) // 4]",
        ),
    ],
)
def test_types(inputs, body, expected):
    case(inputs, body, expected).check_types()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = com.microsoft.QLinearConcat<axis=1.5>(x, x, x, x, x)", "axis 1.5 is no integer"),
        ('y = com.microsoft.GroupNorm<groups="two">(x)', "must be a positive integer"),
        ("y = com.microsoft.NhwcConv<strides=2>(x, x)", "must be of type ints"),
    ],
)
def test_a_malformed_attribute_is_an_error_without_a_schema(body, message):
    assert_rejected("float[2,2,2,2] x", body, Code.INVALID_NODE, message)
