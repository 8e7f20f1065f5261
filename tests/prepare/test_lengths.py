"""Another resolution or length gives what an export at that size would, or a node is named."""

import re

import numpy as np
import pytest

import graphopt
from graphopt.findings import UsageError
from tests.prepare.test_batches import weight
from tests.support import open_session, parse, random_feed


def exported(text, h, w):
    sizes = {"H": h, "W": w, "HW": h * w, "HW+1": h * w + 1, "H/2": h // 2, "W/2": w // 2}
    return parse(re.sub(r"<([HW][HW/+12]*)>", lambda found: str(sizes[found[1]]), text))


CONV = f"{weight('k', 2, 2, 1, 1)}"
U_NET = f"""(float[1,2,<H>,<W>] x) => (float[1,4,<H>,<W>] y)
    <{CONV}, float[4] twice = {{1,1,2,2}}> {{
    c = Conv<strides=[2,2]>(x, k)  u = Resize(c, , twice)  [join] y = Concat<axis=1>(x, u) }}"""
NETWORKS = {
    "scales": U_NET,
    "sizes that match an earlier tensor": f"""(float[1,2,<H>,<W>] x) => (float[1,2,<H>,<W>] y)
        <{CONV}, int64[4] s = {{1,2,<H>,<W>}}> {{
        c = Conv<strides=[2,2]>(x, k)  y = Resize<mode="linear">(c, , , s) }}""",
    "a size of the model's own": """(float[1,2,<H>,<W>] x) => (float[1,2,5,5] y)
        <int64[4] s = {1,2,5,5}> { y = Resize<mode="linear">(x, , , s) }""",
    "tokens and back": f"""(float[1,2,<H>,<W>] x) => (float[1,2,<H>,<W>] y)
        <{CONV}, int64[3] a = {{1,2,<HW>}}, int64[4] b = {{1,-1,<H>,<W>}}, float[1,2,1] t = {{1,2}},
         int64[1] one = {{1}}, int64[1] end = {{<HW+1>}}, int64[1] axis = {{2}}> {{
        f = Reshape(x, a)  j = Concat<axis=2>(t, f)  p = Softmax(j)  s = Slice(p, one, end, axis)
        r = Reshape(s, b)  y = Conv(r, k) }}""",
    "an Expand": """(float[1,1,<H>,<W>] x) => (float[1,3,<H>,<W>] y)
        <int64[4] s = {1,3,<H>,<W>}> { y = Expand(x, s) }""",
    "a mean that is spread again": """(float[1,2,<H>,<W>] x) => (float[1,4,<H>,<W>] y)
        <int64[4] s = {1,2,<H>,<W>}, int64[4] r = {1,1,<H>,<W>}> {
        m = GlobalAveragePool(x)  e = Expand(m, s)  t = Tile(m, r)  y = Concat<axis=1>(e, t) }""",
    "groups of one size, merged from different dims": f"""(float[1,2,<H>,<W>] x)
        => (float[1,8,?,?] y) <{weight("k", 8, 2, 2, 2)}, int64[3] g = {{1,2,-1}},
         int64[4] s = {{1,2,<H>,<W>}}, int64[4] t = {{1,8,<H/2>,<W/2>}}> {{
        a = Reshape(x, g)  b = Softmax(a)  c = Reshape(b, s)  d = Conv<strides=[2,2]>(c, k)
        e = Reshape(d, g)  f = Softmax(e)  y = Reshape(f, t) }}""",
    "factors that only look like sizes": f"""(float[1,2,<H>,<W>] x) => (float[1,16,<H>,<W>] y)
        <{weight("k", 16, 2, 1, 1)}, float channels = {{16}}, float four = {{4}}> {{
        d = Div(x, four)  c = Conv(d, k)  y = Div(c, channels) }}""",
}


@pytest.mark.parametrize("sizes", [(6, 10), ("H", "W")])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_result_equals_an_export_at_the_new_size(name, sizes):
    judge = exported(NETWORKS[name], 6, 10)
    result = graphopt.optimize(exported(NETWORKS[name], 4, 4), shapes={"x": [1, None, *sizes]})
    feed = random_feed(judge, {}, np.random.default_rng(0))
    actual, expected = (open_session(m).run(None, feed)[0] for m in (result.to_proto(), judge))
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("size", [12, "S"])
@pytest.mark.parametrize(
    ("constants", "body", "reason"),
    [
        (weight("positions", 8), "y = Add(x, positions)", "'positions', a table of float32.8."),
        (weight("w", 8, 2), "y = MatMul(x, w)", "'w', a table"),
        ("int64[3] s = {1,4,2}", "y = Reshape(x, s)", "which part is to grow"),
        (
            "int64[1] a = {0}, int64[1] b = {4}, int64[1] c = {2}",
            "y = Slice(x, a, b, c)",
            "index 4",
        ),
        ("int64[1] i = {7}", "y = Gather<axis=2>(x, i)", "index 7"),
        ("float unused = {0}", "y = AveragePool<kernel_shape=[8]>(x)", "window of 8"),
        ("float n = {8}", "s = ReduceSum(x)  y = Div(s, n)", "8 from 'n', .* size 8"),
        (
            "float n = {0.125}",
            "p = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, p)  y = Mul(s, n)",
            "'n'",
        ),
        ("float n = {1.1428572}", "s = ReduceMean(x)  y = Mul(s, n)", "'n'"),
        ("float[2] n = {7, 0.5}", "s = ReduceMax(x)  y = Min(s, n)", "7 from 'n'"),
        ("int64 n = {8}", "s = ArgMax<axis=2>(x)  [here] m = Mod(s, n)  y = Cast<to=1>(m)", "'n'"),
        ("int64[1] n = {8}", "[here] y, i = TopK(x, n)", "'n'"),
        (weight("w", 8), "y = LayerNormalization(x, w)", "'w', a table"),
        (
            "int64[1,1,1] i = {7}, float[1,1,1] u = {0}",
            "y = ScatterElements<axis=2>(x, i, u)",
            "'i'",
        ),
    ],
)
def test_what_is_tied_to_the_old_size_is_named(constants, body, reason, size):
    body = body if "[here]" in body else body.replace("y =", "[here] y =")
    model = parse(f"(float[1,1,8] x) => (float[?,?,?] y) <{constants}> {{ {body} }}")
    with pytest.raises(UsageError, match=f"here .*{reason}.* works is --shape x:1,1,8$"):
        graphopt.optimize(model, shapes={"x": [1, 1, size]})


@pytest.mark.parametrize("name", NETWORKS)
def test_a_new_size_is_verified(name):
    model = exported(NETWORKS[name], 4, 4)
    report = graphopt.optimize(model, shapes={"x": [1, None, 6, 10]}, verify=True).report
    assert report.verification.outcome == "passed"


def test_the_window_of_an_adaptive_pool_is_named():
    model = parse("""(float[1,1,12] x) => (float[1,1,2] y) {
        y = AveragePool<kernel_shape=[6], strides=[6]>(x) }""")
    with pytest.raises(UsageError, match="window of 6"):
        graphopt.optimize(model, shapes={"x": [1, 1, 24]})


def test_padding_that_fills_the_last_stride_holds_only_where_it_still_does():
    model = parse("""(float[1,1,8] x) => (float[1,1,4] y) {
        y = MaxPool<kernel_shape=[3], strides=[2], pads=[0,1]>(x) }""")
    with pytest.raises(UsageError, match=r"padding 0, 1.* x:1,1,10, or --shape x:1,1,12$"):
        graphopt.optimize(model, shapes={"x": [1, 1, 11]})
    (trade,) = graphopt.optimize(model, shapes={"x": [1, 1, "S"]}).report.trades
    assert trade.effect.endswith("meant for S % 2 == 0")


def test_a_table_does_not_broadcast_against_a_new_size_of_one():
    model = parse(f"(float[1,8] x) => (float[1,8] y) <{weight('p', 8)}> {{ y = Add(x, p) }}")
    with pytest.raises(UsageError, match="'p', a table"):
        graphopt.optimize(model, shapes={"x": [1, 1]})


def test_the_nearest_sizes_that_work_are_named():
    with pytest.raises(UsageError, match=r"Concat join .* x:1,2,6,10, or --shape x:1,2,8,10$"):
        graphopt.optimize(exported(U_NET, 4, 4), shapes={"x": [1, 2, 7, 10]})


def test_a_first_axis_that_a_recurrent_node_steps_along_is_a_length():
    model = parse(f"""(float[4,1,3] x) => (float[4,1,1,2] y)
        <{weight("w", 1, 2, 3)}, {weight("r", 1, 2, 2)}> {{ y = RNN<hidden_size=2>(x, w, r) }}""")
    assert graphopt.optimize(model, shapes={"x": [9, 1, 3]}).report.outputs[0].shape == [9, 1, 1, 2]


def test_sizes_that_the_model_computes_follow_inside_a_branch():
    model = parse("""(float[1,4] x) => (int64[2] y) <bool c = {1}> {
        y = If(c) <then_branch = t () => (int64[2] a) { a = Shape(x) },
                   else_branch = e () => (int64[2] b) { b = Shape(x) }> }""")
    result = graphopt.optimize(model, shapes={"x": [1, 6]}).to_proto()
    assert open_session(result).run(None, {"x": np.ones((1, 6), "f")})[0].tolist() == [1, 6]


def test_minus_one_on_a_fixed_dim_gets_a_hint():
    model = parse("(float[1,4] x) => (float[1,4] y) { y = Relu(x) }")
    (finding,) = graphopt.optimize(model, shapes={"x": [-1, 4]}).report.findings
    assert (finding.code, finding.hint) == ("fixed-size", "a name frees it: --shape x:N,4")
    assert not graphopt.optimize(model, shapes={"x": [None, 4]}).report.findings


def test_a_dynamic_dim_takes_the_name_or_with_dims_the_number():
    model = parse("(float[a,4] x) => (float[a,4] y) { y = Relu(x) }")
    for dims, expected in (({}, "float32[N, 4]"), ({"N": 2}, "float32[2, 4]")):
        report = graphopt.optimize(model, shapes={"x": ["N", 4]}, dims=dims).report
        assert report.inputs[0].type == report.outputs[0].type == expected
