import numpy as np
import pytest

import graphopt
from tests.rewriting import assert_never_fires, assert_same_results, operators, optimized
from tests.support import open_session, parse, random_feed

LOWEST = float(np.finfo(np.float32).min)


def weight(name, seed):
    data = np.random.default_rng(seed).uniform(-0.5, 0.5, 64).round(2)
    return f"float[8, 8] {name} = {{{', '.join(map(str, data))}}}"


CONSTANTS = f"""<
  {weight("wq", 0)}, {weight("wk", 1)}, {weight("wv", 2)},
  int64[4] split = {{0, 0, 2, 4}}, int64[4] guess = {{0, 0, -1, 4}}, int64[3] join = {{0, 0, 8}},
  int64[1] i0 = {{0}}, int64[1] i1 = {{1}}, int64[1] i2 = {{2}}, int64[1] i4 = {{4}},
  int64[1] last = {{-1}}, int64[5] twice = {{1, 1, 2, 1, 1}},
  float zero = {{0}}, float two = {{2}}, float lowest = {{{LOWEST}}}, float never = {{-inf}},
  float mild = {{-5}}
>"""
PROJECT = """
  q3 = MatMul(x, wq) q4 = Reshape(q3, split) q = Transpose<perm=[0, 2, 1, 3]>(q4)
  k3 = MatMul(x, wk) k4 = Reshape(k3, split) kt = Transpose<perm=[0, 2, 3, 1]>(k4)
  v3 = MatMul(x, wv) v4 = Reshape(v3, split) v = Transpose<perm=[0, 2, 1, 3]>(v4)
  qk = MatMul(q, kt) s = Div(qk, two)"""
JOIN = "o = MatMul(p, v) t = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(t, join)"
GUARDED = "w = Softmax(a) n = IsNaN(w) p = Where(n, zero, w)"
CORE = "kt = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, kt) p = Softmax(s) y = MatMul(p, v)"


def layer(middle, batch="B", length="S"):
    inputs = (
        f"float[{batch}, {length}, 8] x, bool[{batch}, 1, 1, {length}] keep,"
        f"float[{batch}, 1, {length}, {length}] m"
    )
    body = f"{PROJECT} {middle} {JOIN}"
    return f"({inputs}) => (float[{batch}, {length}, 8] y) {CONSTANTS} {{ {body} }}"


def core(q, k, v, body=CORE, more=""):
    inputs = f"float[{q}] q, float[{k}] k, float[{v}] v{more}"
    return f"({inputs}) => (float[{', '.join('?' for _ in q.split(','))}] y) {CONSTANTS} {{{body}}}"


def fused(text, operator="Attention"):
    original = parse(text, 23)
    result, _ = optimized(original, assume=["finite"])
    found = operators(result.graph)
    assert operator in found
    assert "Softmax" not in found
    assert_same_results(original, result)
    assert optimized(result)[1] == []
    return original, result, found


@pytest.mark.parametrize(
    "middle",
    [
        "a = Add(s, m) p = Softmax(a)",
        "b = Where(keep, zero, lowest) a = Add(b, s) p = Softmax(a)",
        "b = Where(keep, zero, never) a = Add(s, b) p = Softmax(a)",
        f"b = Where(keep, zero, lowest) a = Add(s, b) {GUARDED}",
        f"b = Where(keep, zero, never) a = Add(s, b) {GUARDED}",
        "a = Where(keep, s, lowest) p = Softmax(a)",
        "b = Where(keep, s, lowest) a = Add(b, m) p = Softmax(a)",
        "b = Add(s, m) a = Where(keep, b, never) p = Softmax(a)",
    ],
)
def test_masks_keep_their_meaning_on_rows_that_are_masked_throughout(middle):
    original, result, found = fused(layer(middle))
    assert "Transpose" not in found
    feed = random_feed(original, {"B": 3, "S": 4}, np.random.default_rng(0))
    feed["keep"][0], feed["keep"][1] = False, True
    feed["m"][1, 0] = [[LOWEST] * 4, [-np.inf] * 4, [LOWEST, -np.inf] * 2, [0, LOWEST] * 2]
    for first in (0.5, np.nan, np.inf):
        feed["x"][2, 0, 0] = first
        want, got = (open_session(model).run(None, feed)[0] for model in (original, result))
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_static_sizes_need_no_if():
    assert fused(layer("p = Softmax(s)", 2, 3))[2] == ["MatMul"] * 3 + ["Attention"]


def test_no_if_where_the_original_fails_on_empty_inputs():
    original, _, found = fused(layer("p = Softmax(s)").replace("q3, split", "q3, guess"))
    assert "If" not in found
    for sizes in ({"B": 0, "S": 2}, {"B": 2, "S": 0}):
        with pytest.raises(Exception, match="Reshape"):
            open_session(original).run(None, random_feed(original, sizes, np.random.default_rng(0)))


def test_the_if_can_be_taken_away():
    _, result, found = fused(layer("p = Softmax(s)"))
    assert "If" in found
    bare, _ = optimized(result, ["assume-nonempty-attention"])
    assert operators(bare.graph) == ["MatMul"] * 3 + ["Attention"]


def test_no_keys_give_zeros():
    original, result, _ = fused(core("B, 2, S, 4", "B, 2, T, 4", "B, 2, T, 4"))
    feed = random_feed(original, {"B": 2, "S": 3, "T": 0}, np.random.default_rng(0))
    np.testing.assert_array_equal(open_session(result).run(None, feed)[0], np.zeros((2, 2, 3, 4)))


def test_heads_folded_into_the_batch():
    body = "kt = Transpose<perm=[0, 2, 1]>(k) s = MatMul(q, kt) a = Add(s, m) p = Softmax(a)"
    fused(core("B, S, 4", "B, S, 4", "B, S, 4", f"{body} y = MatMul(p, v)", ", float[B, 1, S] m"))


def test_grouped_queries_and_a_cache():
    repeat = """{0}all = Concat<axis=2>(p{0}, {0}) {0}u = Unsqueeze({0}all, i2)
      {0}e = Expand({0}u, twice) {0}r = Reshape({0}e, heads)"""
    text = f"""(float[1, 4, 3, 4] q, float[1, 2, 3, 4] k, float[1, 2, 3, 4] v,
        float[1, 2, P, 4] pk, float[1, 2, P, 4] pv)
      => (float[1, 4, 3, 4] y, float[1, 2, ?, 4] kall, float[1, 2, ?, 4] vall) {CONSTANTS} {{
      heads = Constant<value_ints=[1, 4, -1, 4]>() {repeat.format("k")} {repeat.format("v")}
      {CORE.replace("(k)", "(kr)").replace("p, v", "p, vr")}
    }}"""
    assert fused(text)[2] == ["Attention"]


def test_an_existing_operator_takes_in_its_heads():
    body = PROJECT.split("qk =")[0].replace("2, 3, 1", "2, 1, 3")
    body += JOIN.replace("MatMul(p, v)", "Attention<is_causal=1>(q, kt, v)")
    text = f"(float[B, S, 8] x) => (float[B, S, 8] y) {CONSTANTS} {{ {body} }}"
    assert fused(text)[2] == ["MatMul"] * 3 + ["Attention"]


@pytest.mark.parametrize("bits", [0xFC00, 0xFBFF], ids=["-inf", "lowest"])
@pytest.mark.parametrize(
    "weights",
    [
        "a = Add(s, m) p = Softmax(a)",
        f"a = Add(s, m) {GUARDED}",
        "a = Add(s, m) b = Cast<to=1>(a) c = Softmax(b) p = Cast<to=10>(c)",
    ],
)
def test_half_precision_keeps_rows_that_are_masked_throughout(bits, weights):
    body = CORE.replace("p = Softmax(s)", f"m = Where(keep, zero, fill) {weights}")
    tensors = ", ".join(f"float16[1, 2, 3, 4] {name}" for name in "qkv")
    text = f"""({tensors}, bool[3, 3] keep) => (float16[1, 2, 3, 4] y)
      <float16 zero = {{0}}, float16 fill = {{{bits}}}> {{ {body} }}"""
    original = parse(text, 23)
    assert "fuse-attention" not in optimized(original)[1]
    result, fired = optimized(original, assume=["finite"])
    assert "fuse-attention" in fired
    feed = random_feed(original, {}, np.random.default_rng(0))
    feed["keep"] = np.tri(3, k=-1, dtype=bool)
    want, got = (open_session(model).run(None, feed)[0] for model in (original, result))
    np.testing.assert_allclose(got, want, rtol=1e-2, atol=1e-2)


def test_half_precision_scores_with_a_softmax_in_float32():
    tensors = ", ".join(f"float16[1, 2, 3, 4] {name}" for name in "qkv")
    body = CORE.replace("p = Softmax(s)", "a = Cast<to=1>(s) p = Softmax(a) w = Cast<to=1>(v)")
    original = parse(
        f"({tensors}) => (float[1, 2, 3, 4] y) {{ {body.replace('p, v', 'p, w')} }}", 23
    )
    result, _ = optimized(original, assume=["finite"])
    assert operators(result.graph) == ["Cast"] * 3 + ["Attention"]
    assert_same_results(original, result, rtol=1e-2, atol=1e-2)


def test_a_softcap_is_taken_in():
    middle = "d = Div(s, two) h = Tanh(d) c = Mul(h, two) a = Add(c, m) p = Softmax(a)"
    assert "Tanh" not in fused(layer(middle))[2]


def test_a_factor_stays_ahead_of_a_product_that_could_overflow():
    body = "h = Mul(q, tiny) " + CORE.replace("(q, kt)", "(h, kt)")
    original = parse(core(*SAME, "tiny = Constant<value_float=1e-4>() " + body), 23)
    result, _ = optimized(original)
    assert operators(result.graph) == ["Mul", "Attention"]
    feed = {name: np.full((2, 2, 3, 4), 1e20, np.float32) for name in "qkv"}
    np.testing.assert_allclose(open_session(result).run(None, feed)[0], feed["v"], rtol=1e-5)


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        ("p = Softmax<axis=2>(s)", "the Softmax isn't over the last axis"),
        ("a = Relu(s) p = Softmax(a)", "stands where q @ k.T, a factor or a mask should"),
        ("a = Add(s, m) p = Softmax(a)", "one dim name is one size"),
        (GUARDED.replace("(a)", "(s)"), "no NaN or infinity occurs"),
    ],
)
def test_a_near_miss_says_why(middle, reason):
    report = graphopt.optimize(parse(layer(middle), 23)).report
    (declined,) = (each for each in report.optimization.declined if each.rule == "fuse-attention")
    assert reason in declined.reason


def test_taking_the_if_away_is_listed_as_a_trade():
    original = parse(layer("p = Softmax(s)"), 23)
    report = graphopt.optimize(original, enable=["assume-nonempty-attention"]).report
    assert [trade.option for trade in report.trades] == ["--enable assume-nonempty-attention"]


SAME = ("2, 2, 3, 4",) * 3


@pytest.mark.parametrize(
    "text",
    [
        layer("p = Softmax<axis=2>(s)"),
        layer("a = Where(keep, s, mild) p = Softmax(a)"),
        layer(f"a = Add(s, m) {GUARDED}"),
        layer("w = Softmax(s) n = IsNaN(w) p = Where(n, two, w)"),
        layer("a = Mul(s, mild) p = Softmax(a)"),
        core(*SAME, CORE.replace("p = Softmax(s)", GUARDED.replace("(a)", "(s)"))),
        core(
            *SAME,
            CORE.replace("y = MatMul(p, v)", "o = MatMul(p, v) r = MatMul(p, k) y = Add(o, r)"),
        ),
        core("2, 2, 3, 4", "1, 2, 3, 4", "1, 2, 3, 4"),
        core("2, 1, 3, 4", "2, 2, 3, 4", "2, 2, 3, 4"),
        core("B, 2, 3, 4", "B, 2, 3, 4", "B, 2, 3, 6"),
        core(*SAME).replace("float", "double"),
    ],
)
def test_lookalike(text):
    assert_never_fires("fuse-attention", text, 23)


HALVES = "a = Slice(x, i0, i2, last) b = Slice(x, i2, i4, last)"
TABLES = "f = Concat<axis=-1>(angle, angle) cos = Cos(f) sin = Sin(f)"
ROTATE = "n = Neg(b) r = Concat<axis=-1>(n, a) c = Mul(x, cos) s = Mul(sin, r) y = Add(c, s)"
BY_HALVES = """cos = Cos(angle) sin = Sin(angle) ac = Mul(a, cos) bs = Mul(b, sin) l = Sub(ac, bs)
  bc = Mul(cos, b) s = Mul(a, sin) r = Add(bc, s) y = Concat<axis=3>(l, r)"""


def rotation(body, angle="B, 1, S, 2"):
    inputs = f"float[B, 3, S, 4] x, float[{angle}] angle, float[{angle}] other"
    return f"({inputs}) => (float[B, 3, S, 4] y) {CONSTANTS} {{ {body} }}"


@pytest.mark.parametrize("angle", ["B, 1, S, 2", "1, 1, S, 2", "S, 2"])
@pytest.mark.parametrize("body", [f"{TABLES} {ROTATE}", BY_HALVES])
@pytest.mark.parametrize("halves", [HALVES, "a, b = Split<axis=3, num_outputs=2>(x)"])
def test_rotary_embedding(halves, body, angle):
    fused(rotation(f"{halves} {body}", angle), "RotaryEmbedding")


@pytest.mark.parametrize(
    "text",
    [
        rotation(f"{HALVES} {TABLES} {ROTATE}".replace("angle, angle", "angle, other")),
        rotation(f"{HALVES} {TABLES} {ROTATE}".replace("(n, a)", "(a, n)")),
        rotation(f"{HALVES} {TABLES} {ROTATE}".replace("Neg(b)", "Neg(a)").replace("n, a", "n, b")),
        rotation(f"{HALVES} {TABLES} {ROTATE}", "B, 3, S, 2"),
        rotation(f"{HALVES} {BY_HALVES}".replace("Sub(ac, bs)", "Sub(bs, ac)")),
    ],
)
def test_rotary_lookalike(text):
    original = parse(text, 23)
    result, _ = optimized(original)
    assert "RotaryEmbedding" not in operators(result.graph)
    assert_same_results(original, result)
