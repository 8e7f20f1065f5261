import numpy as np
import pytest

from tests.rewriting import assert_becomes, assert_never_fires
from tests.support import open_session, parse

CONSTANTS = """<
  float zero = {0}, float minus_zero = {-0.0}, float one = {1}, float two = {2}, float six = {6},
  float half = {0.5}, float tiny = {1e-30}, float low = {-inf}, float high = {inf},
  float least = {-3.4028235e38}, float[3] zeros = {0, 0, 0}, float[1, 1, 1] deep_one = {1},
  float[3] mixed = {1, 1, 2}, int64 i2 = {2}, int64 i3 = {3}, int64 i0 = {0},
  bool yes = {1}, bool no = {0}
>"""
INPUTS = "float[N, 3] x, float[N, 3] u, float[N, 1] thin, int64[N, 3] n, bool[N, 3] c"
SPECIAL = np.array([[np.nan, np.inf, -np.inf], [-0.0, 0.0, -1.5], [3e38, 7, 0.25]], np.float32)


def model(body, output="float[N, 3]"):
    return f"({INPUTS}) => ({output} y) {CONSTANTS} {{ {body} }}"


def assert_same_on_special_values(text, result):
    feed = {
        "x": SPECIAL,
        "u": SPECIAL.T.copy(),
        "thin": SPECIAL[:, :1].copy(),
        "n": np.array([[0, -1, 2**63 - 1], [-(2**63), 300, 7], [1, 2, -5]]),
        "c": SPECIAL > 0,
    }
    want, got = (open_session(each).run(None, feed)[0] for each in (parse(text), result))
    np.testing.assert_allclose(got, want, rtol=1e-6)


FLOAT_CASES = [
    ("t = Cast<to=1>(x) y = Abs(t)", "Abs"),
    ("y = CastLike(c, x)", "Cast"),
    ("t = Cast<to=11>(x) v = Cast<to=1>(t) y = Abs(v)", "Abs"),
    ("t = Cast<to=7>(c) y = Cast<to=1>(t)", "Cast"),
    ("t = Dropout(x, half, no) y = Abs(t)", "Abs"),
    ("t = Add(zeros, x) y = Tanh(t)", "Tanh"),
    ("t = Add(x, minus_zero) y = Reciprocal(t)", "Reciprocal"),
    ("t = Sub(x, zero) y = Reciprocal(t)", "Reciprocal"),
    ("t = Add(x, zero) e = Exp(t) y = Reciprocal(e)", "Exp Reciprocal"),
    ("t = Mul(one, x) v = Div(t, one) w = Pow(v, one) y = Abs(w)", "Abs"),
    ("s = Shape(x) z = ConstantOfShape(s) t = Add(x, z) y = Abs(t)", "Abs"),
    ("s = Shape(x) z = Expand(one, s) t = Mul(x, z) y = Abs(t)", "Abs"),
    ("t = Sum(x) v = Max(t, t) y = Abs(v)", "Abs"),
    ("t = Max(low, x) v = Min(t, high) y = Abs(v)", "Abs"),
    ("t = Clip(x, low, high) y = Abs(t)", "Abs"),
    ("t = Neg(x) v = Neg(t) y = Abs(v)", "Abs"),
    ("t = Not(c) y = Where(t, x, u)", "Where"),
    ("t = Where(no, thin, x) y = Abs(t)", "Abs"),
    ("t = Where(c, x, x) y = Abs(t)", "Abs"),
    ("t = Where(c, x, one) y = Where(c, t, u)", "Where"),
    ("t = Relu(x) y = Relu(t)", "Relu"),
    ("t = Relu(x) y = Min(t, six)", "Clip"),
    ("t = Relu(x) y = Max(t, one)", "Max"),
    ("t = Clip(x, one) y = Max(t, two)", "Clip"),
    ("t = Min(x, one) y = Max(t, two)", "Clip"),
    ("t = Clip(x, six, two) y = Clip(t, zero, one)", "Clip"),
    ("m = Cast<to=1>(c) t = Mul(x, m) y = Mul(m, t)", "Cast Mul"),
    ("t = Neg(u) y = Add(t, x)", "Sub"),
    ("t = Neg(u) y = Sub(x, t)", "Add"),
    ("t = Reciprocal(u) y = Mul(t, x)", "Div"),
    ("t = Div(one, u) y = Mul(x, t)", "Div"),
    ("t = Mul(x, two) y = Mul(six, t)", "Mul"),
    ("t = Div(x, six) y = Mul(t, half)", "Mul"),
    ("t = Neg(x) y = Div(two, t)", "Div"),
]
CASES = [(body, "float[N, 3]", expected) for body, expected in FLOAT_CASES] + [
    ("t = Cast<to=1>(n) y = Cast<to=9>(t)", "bool[N, 3]", "Cast"),
    ("t = Cast<to=6>(n) y = Cast<to=2>(t)", "uint8[N, 3]", "Cast"),
    ("t = And(c, yes) v = Or(no, t) w = And(v, v) y = Not(w)", "bool[N, 3]", "Not"),
    ("t = Less(n, i2) y = Not(t)", "bool[N, 3]", "GreaterOrEqual"),
    ("y = Equal(c, no)", "bool[N, 3]", "Not"),
    ("t = Cast<to=7>(c) y = Equal(t, i0)", "bool[N, 3]", "Not"),
    ("s = Shape(c) f = Expand(no, s) t = And(c, f) y = Or(t, c)", "bool[N, 3]", "Identity"),
    ("t = Add(n, i2) y = Sub(t, i3)", "int64[N, 3]", "Add"),
    ("t = Mul(n, i2) y = Mul(t, i3)", "int64[N, 3]", "Mul"),
]


@pytest.mark.parametrize(("body", "output", "expected"), CASES)
def test_rewrite(body, output, expected):
    text = model(body, output)
    assert_same_on_special_values(text, assert_becomes(text, expected))


@pytest.mark.parametrize("opset", [7, 11])
def test_clamps_merge_in_old_opsets(opset):
    text = "(float[3] x) => (float[3] y) <float[3] k = {1, 2, 3}> { t = Relu(x) y = Relu(t) }"
    assert_becomes(text, "Relu", opset)


def test_clip_takes_attributes_before_opset_11():
    text = "(float[N] x) => (float[N] y) <float k = {1}> { t = Relu(x) y = Min(t, k) }"
    assert_becomes(text, "Clip", 9)


def test_no_clip_is_made_that_the_runtime_lacks():
    text = "(double[N] x) => (double[N] y) <double k = {1}> { t = Relu(x) y = Min(t, k) }"
    assert_never_fires("merge-clamps", text, 11)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("skip-lossless-cast", "t = Cast<to=10>(x) y = Cast<to=1>(t)"),
        ("skip-lossless-cast", "t = Cast<to=2>(n) y = Cast<to=1>(t)"),
        ("skip-neutral-operand", "t = Add(x, tiny) y = Abs(t)"),
        ("skip-neutral-operand", "t = Mul(x, mixed) y = Abs(t)"),
        ("skip-neutral-operand", "t = Add(thin, zeros) y = Abs(t)"),
        ("skip-neutral-operand", "t = Sub(zero, x) y = Abs(t)"),
        ("skip-neutral-operand", "t = Add(x, zero) v = Tanh(t) y = Div(u, v)"),
        ("skip-neutral-operand", "t = Sub(x, minus_zero) y = Pow(t, u)"),
        ("skip-limit-of-type", "t = Max(x, least) y = Abs(t)"),
        ("skip-unbounded-clip", "t = Clip(x) y = Abs(t)"),
        ("skip-inference-dropout", "t, m = Dropout(x) y = Where(m, t, u)"),
        ("skip-inference-dropout", "t = Dropout(x, zero, yes) y = Abs(t)"),
        ("invert-integer-comparison", "t = Less(x, u) v = Not(t) y = Cast<to=1>(v)"),
        ("skip-decided-where", "t = Where(yes, thin, x) y = Abs(t)"),
        ("skip-decided-where", "t = Where(c, thin, thin) y = Abs(t)"),
        ("skip-decided-where", "t = Where(c, x, x) y = Reciprocal(t)"),
        ("swap-negated-arms", "t = Not(c) v = Where(t, x, u) y = Reciprocal(v)"),
        ("keep-deciding-operand", "t = And(c, no) y = Cast<to=1>(t)"),
        ("skip-comparison-of-boolean", "t = Cast<to=7>(c) v = Equal(t, i2) y = Cast<to=1>(v)"),
        ("merge-clamps", "t = Max(x, mixed) y = Relu(t)"),
        ("merge-clamps", "t = Relu(x) v = Min(t, six) y = Add(t, v)"),
        ("merge-clamps", "t = Relu(x) v = Max(t, zero) y = Reciprocal(v)"),
        ("divide-instead-of-reciprocal", "t = Reciprocal(u) v = Mul(x, t) y = Add(v, t)"),
        ("divide-instead-of-reciprocal", "t = Div(two, u) y = Mul(x, t)"),
        ("skip-repeated-mask", "m = Cast<to=1>(n) t = Mul(x, m) y = Mul(m, t)"),
        ("skip-repeated-condition", "t = Where(c, x, one) d = Less(x, u) y = Where(d, t, u)"),
        ("negate-constant-instead", "t = Neg(x) v = Mul(t, two) y = Max(v, t)"),
        ("merge-integer-offsets", "t = Add(x, one) y = Add(t, tiny)"),
        ("merge-factors", "t = Mul(x, six) y = Mul(t, half)"),
        ("merge-factors", "t = Mul(x, tiny) y = Mul(t, tiny)"),
        ("merge-factors", "t = Div(n, i2) v = Mul(t, i3) y = Cast<to=1>(v)"),
        ("merge-factors", "t = Div(two, x) y = Div(t, six)"),
    ],
)
def test_guard(rule, body):
    assert_never_fires(rule, model(body))


def test_a_neutral_operand_that_adds_axes_stays():
    text = model("t = Mul(x, deep_one) y = Abs(t)", "float[1, N, 3]")
    assert_never_fires("skip-neutral-operand", text)
