"""Forms that exporters write for transformers, and their lookalikes."""

import pytest

from tests.passes.weighted import weighted
from tests.rewriting import (
    assert_becomes,
    assert_never_fires,
    assert_same_results,
    assert_unchanged,
    operators,
    optimized,
)
from tests.support import parse

ROTATION = """
  a, b = Split<axis=-1, num_outputs=2>(h)  n = Neg(b)  t = Concat<axis=-1>(n, a)
  hc = Mul(h, cos)  ts = Mul(t, sin)  r = Add(hc, ts)"""
ROTATED = "MatMul Reshape Split Neg Concat Mul Mul Add"


def queries(body, outputs="float[?, ?, ?] y"):
    text = f"""(float[S, 8] x, float[S, 1, 4] cos, float[S, 1, 4] sin, float[4, T] k) => ({outputs})
      <int64[3] heads = {{0, 2, 4}}, float s = {{0.6}}, float big = {{3}}>
      {{ p = MatMul(x, w)  h = Reshape(p, heads)  {body} }}"""
    return weighted(text, w=(8, 8))


def test_a_factor_passes_through_a_rotary_embedding():
    assert_becomes(queries(f"{ROTATION} y = Mul(r, s)"), ROTATED)


def test_the_factor_of_the_keys_goes_into_the_weights_of_the_queries():
    body = f"{ROTATION} q = Mul(r, s)  ks = Mul(k, s)  y = MatMul(q, ks)"
    assert_becomes(queries(body), f"{ROTATED} MatMul", atol=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "r = Mul(h, h)  y = Mul(r, s)",
        "g = Sigmoid(h)  r = Mul(h, g)  y = Mul(r, s)",
        "n = Neg(h)  r = Mul(h, n)  y = Mul(r, s)",
        "r = Add(h, cos)  y = Mul(r, s)",
        "c = Mul(h, cos)  r = Sub(c, sin)  y = Mul(r, s)",
        f"{ROTATION} y = Mul(r, big)",
        f"{ROTATION} m = Mul(r, s)  y = Concat<axis=-1>(m, b)",
        f"{ROTATION} m = Mul(r, s)  y = Max(m, h)",
    ],
)
def test_a_factor_stays_behind_what_is_not_linear_or_is_shared(body):
    assert_never_fires("fold-factor-through-moves", queries(body))


@pytest.mark.parametrize(
    "body",
    [
        "ks = Mul(k, big)  y = MatMul(h, ks)",
        "ks = Div(s, k)  y = MatMul(h, ks)",
        "ks = Mul(k, s)  m = MatMul(h, ks)  y = Concat<axis=-1>(m, h)",
    ],
)
def test_the_factor_of_the_keys_stays(body):
    assert_never_fires("fold-factor-of-other-operand", queries(body))


def scaled_product(dtype, s, t):
    return f"""({dtype}[M, 4] a, {dtype}[4, N] b) => ({dtype}[M, N] y)
      <{dtype} s = {{{s}}}, {dtype} t = {{{t}}}>
      {{ p = Mul(a, s) q = Div(b, t) y = MatMul(p, q) }}"""


def test_the_factors_of_two_operands_become_one():
    assert_becomes(scaled_product("float", 0.5, 3), "Mul MatMul")


@pytest.mark.parametrize("each", [("float", 4, 3), ("float", 1e-30, 1e20), ("int64", 2, 3)])
def test_factors_stay_apart_where_they_could_leave_the_range(each):
    assert_unchanged(scaled_product(*each))


def masked(mask, result="y = Add(scores, m)", start=0):
    return f"""(float[B, 2, S, S] scores, bool[B, 1, 1, S] keep) => (float[?, ?, ?, ?] y)
      <int64 start = {{{start}}}, int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}},
       int64[1] last = {{1}}, float open = {{0}}, float shut = {{-1000}}, float unit = {{1}}> {{
      shape = Shape(scores)  n = Gather(shape, two)  end = Add(n, start)
      i = Range(start, end, one)  rows = Unsqueeze(i, last)
      {mask}  m = Where(c, open, shut)  {result} }}"""


def test_a_mask_that_hides_nothing_goes():
    model = masked("c = GreaterOrEqual(rows, zero)", "a = Add(scores, m)  y = Softmax(a)")
    assert_becomes(model, "Softmax")


@pytest.mark.parametrize("start", [-1, 0, 1])
@pytest.mark.parametrize("op", ["Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
@pytest.mark.parametrize("operands", ["rows, zero", "zero, rows"])
def test_a_comparison_of_a_range_is_decided_only_where_it_is_the_same_throughout(
    start, op, operands
):
    model = parse(masked(f"c = {op}({operands})", "a = Add(scores, m) y = Exp(a)", start))
    result, _ = optimized(model)
    assert_same_results(model, result)
    holds = op.startswith("Greater") == operands.startswith("rows") and start >= ("Or" not in op)
    assert (operators(result.graph) == ["Exp"]) == holds


def test_a_padding_mask_is_not_repeated_for_each_query():
    mask = "all = GreaterOrEqual(rows, zero)  c = And(all, keep)"
    layers = "a = Add(scores, m)  e = Tanh(a)  y = Add(e, m)"
    assert_becomes(masked(mask, layers), "Where Add Tanh Add")


EXPANDED = "e = Expand(keep, shape)  f = Cast<to=1>(e)  g = Sub(unit, f)  c = Less(g, unit)"


def test_an_expanded_mask_is_prepared_at_its_own_size():
    assert_becomes(masked(EXPANDED), "Cast Sub Less Where Add")


@pytest.mark.parametrize(
    "result",
    ["y = Neg(m)", "a = Add(scores, m)  y = MatMul(a, m)", "t = Cast<to=1>(keep)  y = Add(m, t)"],
)
def test_a_mask_whose_shape_shows_stays_expanded(result):
    assert_never_fires("compute-before-broadcasting", masked(EXPANDED, result))


def reshaped_sum(b):
    return f"""(float[N, 2, 4] a, float[{b}] b) => (float[?, 4] y) <int64[2] rows = {{-1, 4}},
      float[4, 4] w = {{{", ".join(map(str, range(16)))}}}, float[4] bias = {{1, 2, 3, 4}}>
      {{ p = Reshape(a, rows)  q = Reshape(b, rows)  s = Add(p, q)  m = MatMul(s, w)
         t = Add(m, bias)  y = Add(t, s) }}"""


def test_a_sum_is_flattened_once():
    assert_becomes(reshaped_sum("N, 2, 4"), "Add Reshape Gemm Add", atol=1e-4)


def test_operands_of_different_shapes_are_each_flattened():
    assert_never_fires("reshape-result-instead", reshaped_sum("2, N, 4"), atol=1e-4)


def moments(last="y = Add(scaled, shift)", shift="Sub(bias, moved)", mean="mean"):
    text = f"""(float[B, S, 8] x) => (float[B, S, 8] y) <float eps = {{0.001}}> {{
      mean = ReduceMean<axes=[2]>(x)  d = Sub(x, mean)  square = Mul(d, d)
      variance = ReduceMean<axes=[2]>(square)  v = Add(variance, eps)  root = Sqrt(v)
      inverse = Reciprocal(root)  f = Mul(inverse, gain)
      scaled = Mul(x, f)  moved = Mul({mean}, f)  shift = {shift}  {last} }}"""
    return weighted(text, 17, gain=(8,), bias=(8,))


def test_the_layer_normalization_of_tensorflow_is_fused():
    assert_becomes(moments(), "LayerNormalization", 17)


@pytest.mark.parametrize(
    "change",
    [
        {"last": "y = Sub(scaled, shift)"},
        {"shift": "Sub(moved, bias)"},
        {"shift": "Add(bias, moved)"},
        {"mean": "d"},
    ],
)
def test_other_sums_of_moments_are_no_normalization(change):
    assert_never_fires("fuse-normalization", moments(**change), 17)


def bmm(middle, opset=18):
    """Heads merged into the batch. `p` is to come from the scores `s`."""
    text = f"""(float[B, 2, 3, 4] q, float[B, 2, 3, 4] k, float[B, 2, 3, 4] v,
                float[B, 1, 1, 3] mask, float[B, 2, 3] slope, float[3, 3] bias)
      => (float[?, ?, ?, ?] y)
      <int64[3] flat = {{-1, 3, 4}}, int64[4] back = {{-1, 2, 3, 4}},
       int64[4] scores = {{-1, 2, 3, 3}}, int64[3] square = {{-1, 3, 3}},
       int64[3] rows = {{-1, 1, 3}}> {{
      q3 = Reshape(q, flat)  k3 = Reshape(k, flat)  v3 = Reshape(v, flat)
      kt = Transpose<perm=[0, 2, 1]>(k3)  s = MatMul(q3, kt)  {middle}
      o = MatMul(p, v3)  y = Reshape(o, back) }}"""
    return parse(text, opset)


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        ("p = Softmax<axis=2>(s)", "Transpose MatMul Softmax MatMul"),
        ("a = Add(s, bias)  p = Softmax<axis=-1>(a)", "Transpose MatMul Add Softmax MatMul"),
        (
            "r = Reshape(slope, rows)  a = Add(s, r)  p = Softmax<axis=2>(a)",
            "Transpose MatMul Unsqueeze Add Softmax MatMul",
        ),
        (
            "a = Reshape(s, scores)  b = Add(a, mask)  c = Reshape(b, square)"
            " p = Softmax<axis=2>(c)",
            "Transpose MatMul Add Softmax MatMul",
        ),
    ],
)
@pytest.mark.parametrize("opset", [11, 18])
def test_heads_stay_apart_from_the_batch(middle, expected, opset):
    assert_becomes(bmm(middle, opset), expected, opset)


@pytest.mark.parametrize(
    "middle",
    [
        "p = Softmax<axis=0>(s)",
        "p = Softmax(s)",
        "t = Transpose<perm=[1, 0, 2]>(s)  w = Softmax<axis=1>(t) p = Transpose<perm=[1, 0, 2]>(w)",
        "m = ReduceMax<axes=[0]>(s)  p = Sub(s, m)",
    ],
)
def test_work_across_the_merged_axis_keeps_it(middle):
    assert_never_fires("multiply-without-merging", bmm(middle, 11), 11)


def biased_attention(shut):
    text = f"""(float[2, 2, 3, 4] q, float[2, 2, 4, 3] k, float[2, 2, 3, 4] v,
      bool[2, 1, 3, 3] keep) => (float[2, 2, 3, 4] y)
      <float open = {{0}}, float shut = {{{shut}}}> {{
      s = MatMul(q, k)  b = Add(s, bias)  mask = Where(keep, open, shut)  a = Add(b, mask)
      p = Softmax(a)  y = MatMul(p, v) }}"""
    return weighted(text, 23, bias=(2, 3, 3))


@pytest.mark.parametrize("shut", ["-inf", "-3.4028234663852886e38", "-1e32"])
def test_attention_takes_a_position_bias_and_a_mask(shut):
    model = biased_attention(shut)
    result, _ = optimized(model)
    assert "Attention" in operators(result.graph)
    assert_same_results(model, result)


def test_a_mask_that_only_lowers_the_scores_is_not_added_to_the_bias():
    assert_never_fires("fuse-attention", biased_attention(-10000), 23)
