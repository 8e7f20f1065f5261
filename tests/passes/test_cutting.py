import numpy as np
import onnx
import pytest

from graphopt.findings import UsageError
from graphopt.io import read_model, to_proto
from graphopt.ir import settle_names, violations
from graphopt.prepare.cutting import cut
from graphopt.prepare.freezing import freeze_initializers, suggest_freezing
from tests.rewriting import operators, optimized
from tests.support import open_session, parse

MODEL = """(float[N, 4] x, float[N, 2] u) => (float[N, 2] y) <float[2] k = {1, 2}> {
    r = Relu(x)
    left, right = Split<axis=1, num_outputs=2>(r)
    total = Add(left, right)
    scaled = Mul(total, k)
    y = Sub(scaled, u)
}"""


def part(inputs, outputs, text=MODEL):
    model = read_model(parse(text))
    cut(model, inputs, outputs)
    assert not list(violations(model.graph))
    settle_names(model)
    proto = to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def interface(proto):
    return [onnx.helper.printable_value_info(v) for v in (*proto.graph.input, *proto.graph.output)]


def test_both_ends_get_inferred_types():
    proto = part(["total"], ["scaled"])
    assert interface(proto) == ["%total[FLOAT, Nx2]", "%scaled[FLOAT, Nx2]"]
    (scaled,) = open_session(proto).run(None, {"total": np.ones((1, 2), np.float32)})
    assert scaled.tolist() == [[1, 2]]


def test_what_the_part_does_not_read_goes():
    proto = part([], ["r"])
    assert interface(proto) == ["%x[FLOAT, Nx4]", "%r[FLOAT, Nx4]"]
    assert not proto.graph.initializer


def test_a_producer_stays_for_its_other_output():
    proto = part(["left", "x"], ["total"])
    feed = {"left": np.full((1, 2), 10, np.float32), "x": np.float32([[1, 2, 3, 4]])}
    assert open_session(proto).run(None, feed)[0].tolist() == [[13, 14]]


def test_an_initializer_can_become_an_input():
    proto = part(["total", "k", "u"], [])
    assert [value.name for value in proto.graph.input] == ["total", "k", "u"]
    assert not proto.graph.initializer


BRANCHING = """(float[2] x, bool c) => (float[2] y) { r = Relu(x)
    y = If(c) <then_branch = a () => (float[2] inner) { inner = Neg(r) },
               else_branch = b () => (float[2] other) { other = Abs(r) }> }"""


def test_captured_values_count_as_read():
    assert operators(part(["r", "c"], [], BRANCHING).graph) == ["If", "Neg", "Abs"]


@pytest.mark.parametrize(
    ("text", "inputs", "outputs", "message"),
    [
        (MODEL, ["totl"], [], "did you mean 'total'"),
        (MODEL, ["total"], [], "also depend on 'u'"),
        (BRANCHING, [], ["inner"], "inside a subgraph"),
        ("(float x) => (float y) { t = custom.Op(x) y = Neg(t) }", ["t"], [], "type of 't'"),
    ],
)
def test_errors_name_the_cause_and_change_nothing(text, inputs, outputs, message):
    model = read_model(parse(text))
    before = to_proto(model)
    with pytest.raises(UsageError, match=message):
        cut(model, inputs, outputs)
    assert to_proto(model) == before


def test_freezing_is_suggested_and_lets_folding_go_on():
    text = """(float[2] x, float[2] k) => (float[2] y) <float[2] k = {1, 2}> {
        n = Neg(k) y = Mul(x, n) }"""
    model = read_model(parse(text))
    assert suggest_freezing(model).variable == "k"
    freeze_initializers(model)
    assert suggest_freezing(model) is None
    result, _ = optimized(to_proto(model))
    assert operators(result.graph) == ["Mul"]
    assert [value.name for value in result.graph.input] == ["x"]


def test_freezing_is_not_suggested_where_it_would_not_help():
    text = "(float[2] x, float[2] k) => (float[2] y) <float[2] k = {1, 2}> { y = Mul(x, k) }"
    assert suggest_freezing(read_model(parse(text))) is None


def test_without_names_nothing_is_cut():
    assert operators(part([], []).graph) == ["Relu", "Split", "Add", "Mul", "Sub"]


def test_a_node_that_is_reached_twice_is_kept_once():
    assert operators(part([], ["total"]).graph) == ["Relu", "Split", "Add"]


def test_freezing_is_not_suggested_for_a_quantized_weight():
    text = """(int8[2] w) => (float[2] y) <int8[2] w = {1, 2}, float s = {2}> {
        y = DequantizeLinear(w, s) }"""
    assert suggest_freezing(read_model(parse(text))) is None
