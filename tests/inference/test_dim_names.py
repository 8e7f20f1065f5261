"""One dim name on axes of different sizes, and empty inputs that the spec doesn't foresee."""

import numpy as np
import onnxruntime as ort
import pytest

import graphopt
from graphopt.symbolic import as_declared
from tests.rewriting import operators
from tests.support import Inferred, assert_infers, open_session, parse

POSITIONS = """(float[B,sequence] x, float[B,sequence] past) => (float[B,sequence] y)
  <int64 one = {1}> {
    sx = Shape(x)  n = Gather(sx, one)  sp = Shape(past)  p = Gather(sp, one)  end = Add(p, n)
    positions = Range(p, end, one)  f = Cast<to=1>(positions)  y = Add(x, f) }"""
SUM = """(float[seq] x, float[past] cache, float["seq + past"] mask) => (float[?] y) {
    both = Concat<axis=0>(cache, x)  y = Mul(both, mask) }"""


def feed_of(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.random(shape, np.float32) for name, shape in shapes.items()}


def assert_agrees(text, **shapes):
    original, feed = parse(text), feed_of(**shapes)
    result = graphopt.optimize(original).to_proto()
    for want, got in zip(
        *(open_session(m).run(None, feed) for m in (original, result)), strict=True
    ):
        np.testing.assert_array_equal(got, want, strict=True)


def dims_of(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def test_a_size_is_taken_from_its_own_axis():
    assert_agrees(POSITIONS, x=(2, 1), past=(2, 5))


def test_an_output_loses_a_name_that_evidently_has_two_sizes():
    plain = graphopt.optimize(parse(POSITIONS)).to_proto()
    assuming = graphopt.optimize(parse(POSITIONS), assume=["dim-names"]).to_proto()
    assert dims_of(plain.graph.output[0]) == ["B", 0]
    assert dims_of(assuming.graph.output[0]) == ["B", "sequence"]


def test_caches_that_must_agree_do_not_tie_their_name_to_the_new_tokens():
    text = """(float[n] x, float[n] keys, float[n] values) => (float y, float[n] z) {
        k = Concat<axis=0>(keys, x)  v = Concat<axis=0>(values, x)
        y = MatMul(k, v)  z = Neg(x) }"""
    assert dims_of(graphopt.optimize(parse(text)).to_proto().graph.output[1]) == [0]


def test_the_report_says_what_the_assumption_saves():
    plain = graphopt.optimize(parse(POSITIONS)).report
    assuming = graphopt.optimize(parse(POSITIONS), assume=["dim-names"]).report
    assert plain.summary.nodes - assuming.summary.nodes == 2
    assert [f.message for f in plain.findings] == [
        "--assume dim-names would save about 2 more nodes"
    ]
    assert not assuming.findings


def test_the_report_speaks_in_the_authors_names():
    text = """(float[N,4] a, float[N,4] b) => (float[?,?] y) {
        s = Add(a, b)  y = Concat<axis=0>(s, b) }"""
    report = graphopt.optimize(parse(text)).report
    assert report.outputs[0].shape == ["2 * N", 4]
    assert not report.constraints


def test_a_pin_reaches_every_axis_of_its_name():
    result = graphopt.optimize(parse(POSITIONS), dims={"sequence": 3}).to_proto()
    assert [dims_of(info) for info in result.graph.input] == [["B", 3], ["B", 3]]


def test_sizes_that_a_node_needs_to_be_equal_count_as_one():
    text = """(float[2,K] a, float[K,3] b) => (float[?,?] y, float[?,?] z) {
        k = Shape<end=1>(b)  e = Expand(a, k)  z = Relu(e)  y = MatMul(a, b) }"""
    assert operators(graphopt.optimize(parse(text)).to_proto().graph) == ["Relu", "MatMul"]
    unproven = parse(text.replace("MatMul(a, b)", "Neg(b)"))
    assert "Expand" in operators(graphopt.optimize(unproven).to_proto().graph)


@pytest.mark.parametrize("command", [graphopt.optimize, graphopt.infer])
def test_written_names_make_the_runtime_share_no_buffer_of_another_size(command):
    text = """(float[N,2] a, float[N,2] b) => (float y) {
        p = Relu(a)  q = Sin(p)  m = ReduceSum<keepdims=0>(q)
        s = Shape(b)  n = Abs(s)  e = Expand(m, n)  f = Cos(e)  g = Sin(f)
        y = ReduceSum<keepdims=0>(g) }"""
    options, feed = ort.SessionOptions(), feed_of(a=(2, 2), b=(9, 2))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    models = parse(text), command(parse(text)).to_proto()
    want, got = (
        ort.InferenceSession(m.SerializeToString(), options).run(None, feed) for m in models
    )
    np.testing.assert_allclose(got, want)


def test_infer_writes_a_name_whose_axes_meet():
    text = "(float[N,2] a, float[N,2] b) => (float[?,?] y) { s = Add(a, b)  y = Relu(s) }"
    assert dims_of(graphopt.infer(parse(text)).to_proto().graph.value_info[0]) == ["N", 2]


@pytest.mark.parametrize("command", [graphopt.optimize, graphopt.infer])
def test_an_output_that_reuses_its_inputs_names_is_corrected(command):
    text = """(float[1,1,h,w] x) => (float[1,1,h,w] y) <float[4] s = {1,1,2,1}> {
        y = Resize(x, , s) }"""
    result = command(parse(text))
    assert dims_of(result.to_proto().graph.output[0]) == [1, 1, "2 * h", "w"]
    assert [finding.code for finding in result.report.findings] == ["stale-shape"]


def test_an_output_name_that_holds_wherever_the_model_runs_stays():
    text = """(float[n] x) => (float[n] y) <int64[1] a = {0}, int64[1] z = {64}, float[1] w = {1}> {
        head = Slice(x, a, z)  both = Add(head, x)  y = Neg(head) }"""
    assert dims_of(graphopt.infer(parse(text)).to_proto().graph.output[0]) == ["n"]


def test_a_dim_named_as_a_sum_follows_from_its_parts():
    inferred = graphopt.infer(parse(SUM))
    assert inferred.report.outputs[0].shape == ["past + seq"]
    assert dims_of(inferred.to_proto().graph.input[2]) == ["seq + past"]
    pinned = graphopt.optimize(parse(SUM), dims={"past": 2, "seq": 1}, verify=True).to_proto()
    assert dims_of(pinned.graph.input[2]) == [3]


def test_a_dim_named_as_a_sum_can_be_pinned_and_is_not_trusted_by_rewrites():
    assert graphopt.infer(parse(SUM), dims={"seq + past": 1}).report.inputs[2].shape == [1]
    text = SUM.replace("y = Mul(both, mask)", "s = Shape(both)  y = Expand(mask, s)")
    assert_agrees(text, x=2, cache=3, mask=1)
    assert graphopt.optimize(parse(SUM), verify=True).report.verification.outcome == "passed"


SWAPPED = """(float[N,M] x) => (float[?,?] y, int64[2] s) {
    n = Shape<end=1>(x)  m = Shape<start=1>(x)  t = Concat<axis=0>(m, n)
    y = Reshape(x, t)  s = Shape(y) }"""
MERGED = """(float[B,H,S,4] x) => (float[?,?,?] y, int64[3] s) <int64[1] four = {4}> {
    b = Shape<end=1>(x)  h = Shape<start=1, end=2>(x)  n = Shape<start=2, end=3>(x)
    p = Mul(b, h)  t = Concat<axis=0>(p, n, four)  y = Reshape(x, t)  s = Shape(y) }"""


def test_a_computed_size_of_0_copies_a_dim():
    assert_infers(MERGED)
    assert_agrees(MERGED, x=(0, 3, 0, 4))


def test_shapes_stay_plain_where_a_copied_dim_makes_the_model_fail():
    assert_infers(SWAPPED, y="float32[M, N]")
    later = MERGED.replace("s = Shape(y)", "z = Reshape(x, keep)  s = Shape(y)")
    later = later.replace("<int64", "<int64[4] keep = {0,0,0,-1}, int64")
    assert_infers(later, y="float32[B * H, S, 4]")


def test_assuming_nonempty_inputs_gives_the_plain_shape():
    report = graphopt.infer(parse(MERGED), assume=["nonempty"]).report
    assert report.outputs[0].shape == ["B * H", "S", 4]
    assert [trade.option for trade in report.trades] == ["--assume nonempty"]


@pytest.mark.parametrize(("past", "new"), [((1, 0), (3, 2)), ((3, 2), (1, 0)), ((1, 0), (3, 0))])
def test_concat_excuses_an_empty_part(past, new):
    text = """(float[B,P] past, float[B,S] new) => (int64[2] s) {
        both = Concat<axis=1>(past, new)  s = Shape(both) }"""
    assert_agrees(text, past=past, new=new)
    (batch, _) = Inferred(text, for_rewriting=True)["both"].shape
    assert str(batch) == "B"
    assert as_declared(batch) is not batch


def test_an_empty_first_part_stays_where_it_may_decide_the_shape():
    text = """(float[1,0] past, float[B,S] new) => (float[?,?] y) {
        both = Concat<axis=1>(past, new)  y = Relu(both) }"""
    assert_agrees(text, past=(1, 0), new=(3, 0))
    assuming = graphopt.optimize(parse(text), assume=["nonempty"])
    assert operators(assuming.to_proto().graph) == ["Relu"]


def test_a_minus_one_beside_a_0_divides_the_other_sizes():
    text = """(float[B,S,4] x) => (int64[3] s) <int64[2] rest = {-1, 2}> {
        b = Shape<end=1>(x)  t = Concat<axis=0>(b, rest)
        y = Reshape<allowzero=1>(x, t)  s = Shape(y) }"""
    assert_agrees(text, x=(0, 0, 4))
