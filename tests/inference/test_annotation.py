import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphopt.inference import Pins, annotate, apply_pins
from graphopt.io import to_proto
from tests.inference.models import bad_input, sample
from tests.support import Inferred, parse, runs


def annotated(text, name_inputs=True, **pins):
    inferred = text if isinstance(text, Inferred) else Inferred(text)
    apply_pins(inferred.inference, Pins(**pins))
    return to_proto(inferred.model, annotate(inferred.inference, name_inputs=name_inputs))


def shapes(graph):
    return {
        info.name: [
            d.dim_value if d.HasField("dim_value") else d.dim_param or None
            for d in info.type.tensor_type.shape.dim
        ]
        if info.type.tensor_type.HasField("shape")
        else None
        for info in (*graph.input, *graph.value_info, *graph.output)
    }


def assert_runs_alike(original, proto):
    """With the runtime's default settings, under which it shares buffers by dim names."""
    onnx.checker.check_model(proto, full_check=True)
    session = ort.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    for _, feed, outputs in runs(original, count=4):
        for ours, theirs in zip(session.run(None, feed), outputs, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name_inputs", [True, False])
@pytest.mark.parametrize("name", ["transformer", "decoder", "cnn", "control_flow", "detector"])
def test_an_annotated_model_checks_and_runs(name, name_inputs):
    inferred = sample(name)
    assert_runs_alike(inferred.proto, annotated(inferred, name_inputs))


ANONYMOUS = (
    "(float[?,N] x) => (float[?,?] y) { a = Concat<axis=1>(x, x)  y = Concat<axis=0>(a, a) }"
)


def test_anonymous_input_dims_get_names_only_when_asked():
    assert shapes(annotated(ANONYMOUS).graph) == {
        "x": ["x_dim0", "N"],
        "a": ["x_dim0", "2 * N"],
        "y": ["2 * x_dim0", "2 * N"],
    }
    assert shapes(annotated(ANONYMOUS, False).graph) == {
        "x": [None, "N"],
        "a": [None, None],
        "y": [None, "2 * N"],
    }


@pytest.mark.parametrize(
    ("declared", "written"),
    [
        ("float[N,6] a", ["N", 6]),
        ("float[1,99] a", ["N", 6]),
        ("float[unk__0,unk__1] a", [None, 6]),
        ("float[?,6] a", [None, 6]),
    ],
)
def test_an_optimized_model_names_only_the_inner_dims_that_the_original_did(declared, written):
    text = "(float[N,3] x) => (float[?,?] y) <%s> { a = Concat<axis=1>(x, x)  y = Relu(a) }"
    found = shapes(annotated(text % declared, False).graph)
    assert (found["a"], found["y"]) == (written, ["N", 6])


@pytest.mark.parametrize(
    ("declared", "pins", "expected"),
    [
        ("[rows,columns]", {}, ["rows", "columns"]),
        ("[1,5]", {}, ["N", 4]),
        ("[N]", {}, ["N", 4]),
        ("[]", {}, ["N", 4]),
        ("[rows,columns]", {"N": 2}, [2, "columns"]),
    ],
)
def test_an_output_keeps_its_names_and_loses_what_is_wrong(declared, pins, expected):
    proto = annotated(f"(float[N,4] x) => (float{declared} y) {{ y = Neg(x) }}", dims=pins)
    assert shapes(proto.graph) == {"x": [pins.get("N", "N"), 4], "y": expected}


def test_a_stale_declaration_is_replaced():
    assert shapes(annotated(bad_input("stale_value_info")).graph)["a"] == ["B", 32]


def test_failed_and_unknown_variables_lose_their_shapes():
    text = """(float[2] x, float[3] u) => (float[2] y)
      <float[9] bad, float[9] foo, float[9] after> {
        bad = Add(x, u)  foo = custom.Foo(x)  after = Neg(foo)  y = Neg(x) }"""
    found = shapes(annotated(text).graph)
    assert (found["bad"], found["after"]) == (None, None)
    assert found["foo"] == [9]  # Only the file knows what an unknown operator gives.


def test_an_unproven_output_name_is_given_to_no_other_tensor():
    text = "(float[N] x) => (float[k_dim1] y) { k = NonZero(x)  y = Neg(x) }"
    assert shapes(annotated(text).graph)["k"] == [1, None]


@pytest.mark.parametrize("declared", ["N", "3"])
def test_sizes_that_vary_in_a_loop_get_no_name_and_lose_a_false_one(declared):
    text = """(float[N] x) => (float[?] y) <int64 n = {3}, bool on = {1}> {
      y = Loop(n, on, x) <body = b (int64 i, bool go, float[N] s) => (bool again, float[?] next) {
        again = Identity(go)  a = Sin(x)  b = Cos(a)  c = Sin(s)  d = Cos(c)
        next = Concat<axis=0>(d, b) }> }"""
    inferred = Inferred(text.replace("float[N] s", f"float[{declared}] s"))
    proto = annotated(inferred)
    body = shapes(proto.graph.node[0].attribute[0].g)
    assert [body[name] for name in ("a", "s", "c", "next")] == [["N"], [None], [None], [None]]
    assert_runs_alike(parse(text), proto)


def test_annotating_twice_changes_nothing_more():
    once = annotated(sample("detector"))
    assert annotated(once) == once


def test_a_name_that_is_a_false_sum_stays_out_of_expressions():
    model = parse("(float[B, T] mask) => (float[?, ?] y) { a = Neg(mask) y = Flatten<axis=2>(a) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "past_sequence_length + 1"
    graph = annotated(model).graph
    assert shapes(graph)["a"] == ["B", "past_sequence_length + 1"]
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "B * past_sequence_length_1"
