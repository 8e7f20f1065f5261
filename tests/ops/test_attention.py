import pytest

from graphopt.findings import Code
from tests.ops.probing import FILLED, assert_rejected, case
from tests.support import Inferred

CASES = [
    case(
        "float[B,4,S,8] q, float[B,2,T,8] k, float[B,2,T,6] v, float[B,2,P,8] pk, "
        "float[B,2,P,6] pv",
        "y, ck, cv, qk = Attention(q, k, v, , pk, pv)",
        "float32[B, 4, S, 6] float32[B, 2, P + T, 8] float32[B, 2, P + T, 6] float32[B, 4, S,"
        " P + T]",
        opset=23,
        sizes=FILLED,
        cost="56 * B * S * (P + T)",
    ),
    case(
        "float[B,S,32] q, float[B,T,16] k, float[B,T,12] v",
        "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v)",
        "float32[B, S, 24]",
        opset=24,
        sizes=FILLED,
    ),
    case(
        "float[B,S,8] x, float[9,2] c, int64[B,S] p",
        "y = RotaryEmbedding<num_heads=2>(x, c, c, p)",
        "float32[B, S, 8]",
        opset=23,
    ),
    case(
        "float[B,S,6] x, float[6,24] w, float[24] b, float[2,B,2,P,4] p",
        "y, c = com.microsoft.Attention<num_heads=2>(x, w, b, , p)",
        "float32[B, S, 8] float32[2, B, 2, P + S, 4]",
        sizes=FILLED,
        cost="16 * B * S * (P + S + 9)",
    ),
    case(
        "float[B,S,6] x, float[6,14] w, float[14] b",
        "y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[4,4,6]>(x, w, b)",
        "float32[B, S, 6]",
        sizes=FILLED,
    ),
    case(
        "uint8[B,S,6] x, int8[6,24] w, float[24] b, float s, float[2,B,2,P,4] p",
        "y, c = com.microsoft.QAttention<num_heads=2>(x, w, b, s, s, , , , p)",
        "float32[B, S, 8] float32[2, B, 2, P + S, 4]",
        sizes=FILLED,
    ),
    case(
        "float[B,S,8] q, float[B,T,8] k, float[B,T,8] v, float[B,2,P,4] pk, float[B,2,P,4] pv",
        "y, ck, cv = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, , , , pk, pv)",
        "float32[B, S, 8] float32[B, 2, P + T, 4] float32[B, 2, P + T, 4]",
        sizes=FILLED,
        cost="16 * B * S * (P + T)",
    ),
    case(
        "float[B,S,8] q, float[B,T,8] k, float[B,T,6] v",
        "y, ck, cv = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v)",
        "float32[B, S, 6] float32[B, 2, T, 4] float32[B, 2, T, 3]",
        sizes=FILLED,
    ),
    case(
        "float[B,S,8] q, float[B,2,T,4] k",
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k)",
        "float32[B, S, 8]",
        sizes=FILLED,
    ),
    case(
        "float[1,1,32] q, float[1,1,16] k, float[1,2,P,8] p",
        "y, ck, cv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, k, k, "
        "p, p, last, total)",
        "float32[1, 1, 32] float32[1, 2, max(4, P), 8] float32[1, 2, max(4, P), 8]",
        constants="int32[1] last = {3}, int32 total = {4}",
        sizes=(3, 4, 6),
        spoil=False,
        cost="256",
    ),
    case(
        "float[1,4,64] q",
        "y, ck, cv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, , , , "
        ", last, total)",
        "float32[1, 4, 32] float32[1, 2, 4, 8] float32[1, 2, 4, 8]",
        constants="int32[1] last = {3}, int32 total = {4}",
        spoil=False,
    ),
    case(
        "float[B,S,8] x, int64[B,S] p, float[16,2] c",
        "y = com.microsoft.RotaryEmbedding(x, p, c, c)",
        "float32[B, S, 8]",
        sizes=FILLED,
    ),
    case(
        "float[T,4] x, float[T,3] r, float[3,8,4] a, float[3,4,8] b",
        'y = com.microsoft.MoE<k=2, activation_type="relu">(x, r, a, , b)',
        "float32[T, 4]",
        sizes=FILLED,
        cost="128 * T",
    ),
    case("float[B,S,H] x, float[H] b", "y = com.microsoft.BiasGelu(x, b)", "float32[B, S, H]"),
    case(
        "float[B,H] x, float[H] b",
        "g = com.microsoft.Gelu(x) q = com.microsoft.QuickGelu(g) y = com.microsoft.FastGelu(q, b)",
        "float32[B, H]",
    ),
    case(
        "float[B,H] x",
        "y = com.microsoft.ExpandDims(x, a)",
        "float32[B, 1, H]",
        constants="int32 a = {-2}",
    ),
    case("int32[B,H] x", "y = com.microsoft.MurmurHash3(x)", "uint32[B, H]"),
    case(
        "float[B,S,8] q, float[B,S,4] k, float[B,S,6] v",
        "y, state = com.microsoft.LinearAttention<q_num_heads=4, kv_num_heads=2, "
        'update_rule="linear">(q, k, v)',
        "float32[B, S, 12] float32[B, 2, 2, 3]",
        sizes=FILLED,
        spoil=False,
        cost="36 * B * S",
    ),
    case(
        "float[B,C,S] x, float[C,1,4] w",
        "y, state = com.microsoft.CausalConvWithState(x, w)",
        "float32[B, C, S] float32[B, C, 3]",
        sizes=FILLED,
        cost="4 * B * C * S",
    ),
    case(
        "float[T,4] x, float[T,3] r, uint8[3,16,2] a, float[3,16] s, uint8[3,4,4] b, float[3,4] t",
        'y = com.microsoft.QMoE<k=2, activation_type="swiglu", swiglu_fusion=1>'
        "(x, r, a, s, , b, t)",
        "float32[T, 4]",
        sizes=FILLED,
        spoil=False,
        cost="192 * T",
    ),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()


@pytest.mark.parametrize(
    ("inputs", "body", "code", "message"),
    [
        (
            "float[B,S,6] x, float[5,24] w",
            "y = com.microsoft.Attention<num_heads=2>(x, w)",
            Code.SHAPE_MISMATCH,
            "6 and 5",
        ),
        (
            "float[B,S,7] q",
            "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, q, q)",
            Code.SHAPE_MISMATCH,
            "2 heads",
        ),
        (
            "float[B,S,8] q",
            "y = com.microsoft.MultiHeadAttention(q, q, q)",
            Code.INVALID_NODE,
            "'num_heads' is missing",
        ),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)


def test_a_cache_of_unknown_shape_blocks_only_its_length():
    body = "y, keys, values = Attention(q, q, q, , past, past)"
    inferred = Inferred(case("float[B,2,S,4] q, float[] past", body, opset=23).model())
    assert str(inferred["y"].type) == "float32[B, 2, S, 4]"
    assert str(inferred["keys"].type) == "float32[B, 2, S + past_dim2, 4]"
    assert inferred.missing("keys") == {("past", "shape")}
