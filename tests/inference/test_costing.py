from graphopt.inference.costing import costs
from tests.inference.models import MASKED, sample
from tests.support import Inferred

WEIGHT = "float[2,3] w = {1, 2, 3, 4, 5, 6}"


def test_a_static_model_is_counted_exactly():
    cost = costs(
        Inferred(
            f"""(float[5,3] x) => (float[?] y) <{WEIGHT}, int64[1] s = {{-1}}> {{
              t = Transpose(w)  a = MatMul(x, t)  b = Relu(a)  c = Add(a, b)
              y = Reshape(c, s) }}"""
        ).inference
    )
    assert (cost.parameters, cost.weight_bytes, cost.multiply_adds) == (6, 32, 30)
    assert cost.live_bytes == (60, 100, 80, 120, 80)
    assert cost.peak_bytes == 120
    assert (cost.sizes, cost.uncounted) == ({}, ())


def test_free_dims_get_stated_sizes_at_which_the_model_runs():
    cost = costs(sample("transformer").inference)
    assert cost.sizes == {"batch": 1, "sequence": 64}
    assert {symbol.name for symbol in cost.multiply_adds.symbols} == {"batch", "sequence"}
    sizes = costs(Inferred(MASKED).inference).sizes
    assert sizes["total"] >= sizes["past"] + sizes["sequence"]


def test_a_loop_counts_once_for_each_trip():
    text = """(float[5,2] x{}) => (float[?,?,?] y) <bool on = {{1}}, {}> {{
      y = Loop(n, on) <body = b (int64 i, bool go) => (bool again, float[?,?] z) {{
        again = Identity(go)  z = MatMul(x, w) }}> }}"""
    counted = costs(Inferred(text.format("", WEIGHT + ", int64 n = {4}")).inference)
    assert (counted.multiply_adds, counted.uncounted) == (120, ())
    unknown = costs(Inferred(text.format(", int64 n", WEIGHT)).inference)
    assert unknown.multiply_adds == 30
    assert "counts as one trip" in unknown.uncounted[0]


def test_what_is_not_counted_is_said():
    arithmetic, memory = costs(sample("custom_op").inference).uncounted
    assert "FancyActivation (1)" in arithmetic
    assert memory == "memory leaves out 4 variables of unknown size"
