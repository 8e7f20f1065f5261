import numpy as np
import pytest

from tests.rewriting import (
    assert_becomes,
    assert_never_fires,
    assert_same_results,
    operators,
    optimized,
)
from tests.support import open_session, parse, random_feed

CONSTANTS = """<
  float eps = {0.001}, float two = {2}, float three = {3}, float four = {4}, float root = {-0.5},
  float[4] gain = {1, -2, 3, 0.5}, float[1, 1, 4] bias = {0.1, 0.2, -3, 4},
  float[3, 1] by_channel = {2, -1, 3}, int64[1] last = {-1}, int64[1] middle = {1},
  int64[2] both = {1, 2}
>"""
SPREAD = "s = Pow(d, two) v = ReduceMean(s, last) e = Add(v, eps)"
CENTRED = f"m = ReduceMean(x, last) d = Sub(x, m) {SPREAD}"
LAYER = f"{CENTRED} r = Sqrt(e) n = Div(d, r)"
RMS = "s = Mul(x, x) v = ReduceMean(s, last) e = Add(eps, v) r = Sqrt(e) n = Div(x, r)"


def model(body, shape="N, 3, 4"):
    inputs = f"float[{shape}] x, float[{shape}] u, float[1, 3, 1] style"
    return f"({inputs}) => (float[{shape}] y) {CONSTANTS} {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{LAYER} g = Mul(n, gain) y = Add(bias, g)", "LayerNormalization"),
        (f"{LAYER} y = Add(n, bias)", "LayerNormalization"),
        (f"{CENTRED} r = Pow(e, root) y = Mul(r, d)", "LayerNormalization"),
        (f"{CENTRED} r = Sqrt(e) i = Reciprocal(r) y = Mul(d, i)", "LayerNormalization"),
        (f"{LAYER} y = Abs(n)".replace("last", "both"), "LayerNormalization Abs"),
        (f"{LAYER} g = Add(n, bias) y = Mul(g, gain)", "LayerNormalization"),
        (f"{LAYER} g = Mul(n, gain) y = Mul(g, u)", "LayerNormalization Mul"),
        (f"{LAYER} g = Mul(n, by_channel) y = Add(g, by_channel)", "InstanceNormalization"),
        (f"{LAYER} y = Mul(style, n)", "Reshape InstanceNormalization"),
        (
            f"{LAYER} a = Mul(n, gain) b = Mul(bias, n) y = Max(a, b)",
            "LayerNormalization LayerNormalization Max",
        ),
        (f"{LAYER} a = Mul(n, gain) b = Mul(u, n) y = Max(a, b)", "LayerNormalization Mul Mul Max"),
        (f"{RMS} y = Mul(gain, n)", "RMSNormalization"),
        (f"{RMS} y = Add(n, gain)", "RMSNormalization Add"),
        (
            "s = Mul(x, x) t = ReduceSum(s, last) v = Div(t, four) r = Sqrt(v) y = Div(x, r)",
            "RMSNormalization",
        ),
    ],
)
def test_fusion(body, expected):
    assert_becomes(model(body), expected, 23)


@pytest.mark.parametrize(
    "cut",
    [
        "b, a = Split<axis=1, num_outputs=2>(pair)",
        "a = Slice(pair, i3, i6, middle) b = Slice(pair, i0, i3, middle)",
    ],
)
def test_gain_and_bias_from_one_tensor_share_a_reshape(cut):
    bounds = " ".join(f"i{n} = Constant<value_ints=[{n}]>()" for n in (0, 3, 6))
    body = f"{bounds} {cut} {LAYER} k = Add(a, two) g = Mul(k, n) y = Add(g, b)"
    original = parse(model(body).replace("[1, 3, 1] style", "[1, 6, 1] pair"))
    result, _ = optimized(original)
    found = operators(result.graph)
    assert (found.count("Reshape"), found[-1]) == (1, "InstanceNormalization")
    assert_same_results(original, result)


@pytest.mark.parametrize("body", [LAYER, RMS, f"{LAYER} g = Mul(n, by_channel)"])
def test_special_values(body):
    original = parse(model(f"{body} y = Abs({'g' if 'by_channel' in body else 'n'})"), 23)
    feed = random_feed(original, {"N": 2}, np.random.default_rng(0))
    feed["x"][0, :, 0], feed["x"][1] = [np.nan, np.inf, -np.inf], [[0], [1000], [-1e15]]
    want, got = (open_session(m).run(None, feed)[0] for m in (original, optimized(original)[0]))
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_half_precision_around_the_statistics():
    text = f"""(float16[N, 4] h, float16[4] w) => (float16[N, 4] y) {CONSTANTS} {{
      x = Cast<to=1>(h) {RMS} c = Cast<to=10>(n) y = Mul(w, c)
    }}"""
    assert_becomes(text, "RMSNormalization", 23, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (LAYER.replace("two", "four"), "N, 3, 4"),
        (LAYER.replace("last", "middle"), "N, 3, 4"),
        (LAYER.replace("Div(d, r)", "Div(x, r)"), "N, 3, 4"),
        (LAYER.replace("Div(d, r)", "Div(r, d)"), "N, 3, 4"),
        (LAYER.replace("Add(v, eps)", "Add(v, gain)"), "N, 3, 4"),
        (LAYER.replace("Add(v, eps)", "Mul(v, three)"), "N, 3, 4"),
        (LAYER.replace("ReduceMean(s", "ReduceSum(s"), "N, 3, 4"),
        (LAYER.replace("ReduceMean", "ReduceMean<keepdims=0>"), "3, 3"),
        (LAYER, "N, T"),
        (RMS.replace("Mul(x, x)", "Mul(x, u)"), "N, 3, 4"),
    ],
)
def test_lookalike(body, shape):
    assert_never_fires("fuse-normalization", model(f"{body} y = Abs(n)", shape), 23)


@pytest.mark.parametrize("mean", ["ReduceMean(u, last)", "ReduceMean(x, middle)"])
def test_another_mean_is_not_a_layer_normalization(mean):
    body = LAYER.replace("ReduceMean(x, last)", mean) + " y = Abs(n)"
    assert_becomes(model(body), "ReduceMean Sub RMSNormalization Abs", 23)


def test_a_deviation_that_is_read_elsewhere_keeps_the_pattern():
    assert_never_fires("fuse-normalization", model(f"{LAYER} y = Add(n, r)"), 23)
