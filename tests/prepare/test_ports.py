"""Names, types and layouts of inputs and outputs."""

import numpy as np
import onnx
import pytest

import graphopt
from cli import parsing
from graphopt.findings import UsageError
from tests.commands import ROOT, as_json, saved
from tests.commands import graphopt as graphopt_command
from tests.prepare.test_batches import weight
from tests.rewriting import operators
from tests.support import open_session, parse

PAIR = """(float[N,2] a, int64[N] ids) => (float[N,2] y, int64[N] z) {
    h = Relu(a)  y = Neg(h)  z = Neg(ids) }"""
IMAGE = f"""(float[1,3,4,5] x) => (float[1,2,4,5] y) <{weight("k", 2, 3, 1, 1)}> {{
    y = Conv(x, k) }}"""


def written(text, **options):
    model = graphopt.optimize(parse(text), **options).to_proto()
    onnx.checker.check_model(model, full_check=True)
    return model


def interface(model):
    ports = (*model.graph.input, *model.graph.output)
    return {
        p.name: onnx.helper.tensor_dtype_to_np_dtype(p.type.tensor_type.elem_type) for p in ports
    }


def test_names_may_be_swapped_or_be_those_of_inner_tensors():
    model = written(PAIR, rename={"a": "y", "y": "a", "ids": "h"})
    assert list(interface(model)) == ["y", "h", "a", "z"]
    a, z = open_session(model).run(None, {"y": np.array([[1, -1]], "f"), "h": np.array([4])})
    assert (a.tolist(), z.tolist()) == ([[-1, 0]], [-4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"a": "z"}}, "'a' and 'z' would both be called 'z'"),
        ({"rename": {"h": "x"}}, "unknown input or output 'h'"),
        ({"dtype": {"idz": "int32"}}, "did you mean 'ids'"),
        ({"dtype": {"ids": "int33"}}, "unknown type 'int33'"),
        ({"nhwc": ["a"]}, "needs an input of 4 dims"),
        ({"mean": {"ids": 1}}, "needs an input of floats"),
        ({"mean": {"a": [1, 2, 3]}}, "has 3 numbers"),
        ({"scale": {"a": 0}}, "can't be 0"),
    ],
)
def test_wrong_requests_are_explained(options, message):
    with pytest.raises(UsageError, match=message):
        graphopt.optimize(parse(PAIR), **options)


def test_a_glob_keeps_to_its_kind_and_a_name_wins():
    types = interface(written(PAIR, dtype={"y": np.float64, "*": "float16", "[iz]*": "int32"}))
    assert types == {"a": "float16", "ids": "int32", "y": "float64", "z": "int32"}


def test_a_model_without_integers_keeps_its_floats():
    text = "(float[N] x) => (float[N] y) { y = Neg(x) }"
    assert interface(written(text, dtype={"*": "int32"})) == {"x": "float32", "y": "float32"}


def test_int32_is_carried_through_lookups_and_masks():
    text = f"""(int64[1,S] ids, int64[1,S] mask) => (float[1,S,2] y)
        <{weight("table", 4, 2)}, int64[1] last = {{2}}, int64 pad = {{0}}> {{
        known = Equal(mask, pad)  i = Where(known, pad, ids)  e = Gather(table, i)
        u = Unsqueeze(mask, last)  f = Cast<to=1>(u)  y = Mul(e, f) }}"""
    result = graphopt.optimize(parse(text), dtype={"*": "int32"}, verify=True)
    assert result.report.verification.outcome == "passed"
    assert [v.name for v in result.report.variables if "int64" in v.type] == ["last"]


@pytest.mark.parametrize(
    ("body", "casts"),
    [
        ("s = Mul(ids, ids)  y = Cast<to=11>(s)", 2),
        ("s = Add(ids, big)  y = Cast<to=11>(s)", 2),
        ("s = Abs(ids)  y = Cast<to=11>(s)", 2),
        ("m = Mod(ids, high)  s = Mul(m, m)  y = Cast<to=11>(s)", 1),
        ("c = Clip(ids, low, high)  s = Mul(c, high)  y = Cast<to=11>(s)", 1),
    ],
)
def test_arithmetic_is_narrowed_only_where_it_cannot_overflow(body, casts):
    text = f"""(int64[2] ids) => (double[2] y)
        <int64 big = {{3000000000}}, int64 low = {{0}}, int64 high = {{100}}> {{ {body} }}"""
    model, ids = (
        written(text, dtype={"ids": "int32"}, target="onnxruntime"),
        np.array([2**31 - 1, -(2**31)]),
    )
    assert operators(model.graph).count("Cast") == casts
    actual = open_session(model).run(None, {"ids": ids.astype(np.int32)})
    np.testing.assert_array_equal(actual, open_session(parse(text)).run(None, {"ids": ids}))


def test_a_narrowed_size_is_not_widened_again():
    text = """(float[N, M] x, int64[1] n) => (float[?, ?] y, string[1] label)
        <int64[1] two = {2}, int64[2] axes = {0, 1}, int64[2] steps = {-1, 1}> {
        label = Cast<to=8>(n)  starts = Shape(x)  ends = Concat<axis=0>(two, n)
        y = Slice(x, starts, ends, axes, steps) }"""
    report = graphopt.optimize(parse(text), dtype={"n": "int32"}).report
    assert "not-converged" not in [finding.code for finding in report.findings]


def test_a_camera_frame_goes_in_as_it_is():
    mean, scale = np.array([120, 110, 100]), 1 / np.array([58, 57, 56])
    result = graphopt.optimize(
        parse(IMAGE),
        shapes={"x": ["N", 3, 6, 8]},
        dtype={"x": "uint8"},
        nhwc=["x"],
        mean={"x": mean},
        scale={"x": scale},
        rename={"x": "frame"},
        verify=True,
    )
    assert result.report.verification.outcome == "passed"
    assert result.report.inputs[0].type == "uint8[N, 6, 8, 3]"
    options = {trade.option for trade in result.report.trades}
    assert options == {"--shape", "--dtype", "--nhwc", "--mean", "--scale", "--rename"}
    frame = np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3), np.uint8)
    k = onnx.numpy_helper.to_array(parse(IMAGE).graph.initializer[0])[..., 0, 0]
    (y,) = open_session(result.to_proto()).run(None, {"frame": frame})
    np.testing.assert_allclose(y, np.einsum("nhwc,kc->nkhw", (frame - mean) * scale, k), atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [(["out*"], ["out_a", "out_b"]), (["first"], ["outer"]), (["/head/*"], ["out_a", "out_b"])],
)
def test_outputs_may_be_globs_or_nodes(outputs, expected):
    text = """(float[2] x) => (float[2] out_a, float[2] out_b, float[2] rest) {
        [first] outer = Relu(x)  ["/head/a"] out_a = Neg(outer)  ["/head/b"] out_b = Exp(outer)
        rest = Abs(x) }"""
    assert [output.name for output in written(text, outputs=outputs).graph.output] == expected


def test_the_configuration_of_the_docs_does_what_the_flags_do(folder):
    saved("in.onnx", IMAGE)
    flags = "--shape x:Nx3x224x224 --dtype x=uint8 --nhwc x --scale x=1/255 --rename x=image"
    assert graphopt_command("run-passes", "in.onnx", "-o", "flags.onnx", *flags.split()).code == 0
    page = (ROOT / "docs" / "editing.md").read_text("utf-8")
    (folder / "graphopt.toml").write_text(page.partition("```toml")[2].partition("```")[0])
    report = as_json("run-passes", "in.onnx", "-o", "file.onnx").json
    assert (report["inputs"][0]["name"], report["inputs"][0]["type"]) == (
        "image",
        "uint8[N, 224, 224, 3]",
    )
    assert onnx.load("file.onnx") == onnx.load("flags.onnx")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a:N,max_len b:N,?", {"a": ["N", "max_len"], "b": ["N", None]}),
        ("in:0:batch,3,H,W,b[-1, 2]", {"in:0": ["batch", 3, "H", "W"], "b": [-1, 2]}),
        ("a=1X3xHxW", {"a": [1, 3, "H", "W"]}),
    ],
)
def test_shapes_with_names_are_read(text, expected):
    assert dict(map(parsing.new_shape, parsing.separated([text]))) == expected


def test_the_axes_of_a_pad_stay_int64():
    text = """(int64[2] x) => (int64[4] y) <int64[2] pads = {1,1}, int64[1] axes = {0}> {
        y = Pad(x, pads, , axes) }"""
    assert operators(written(text, dtype={"*": "int32"}, target="onnxruntime").graph) == ["Pad"]


def test_the_scale_goes_into_a_conv_that_pads():
    text = IMAGE.replace("Conv", "Conv<pads=[1,1,1,1]>").replace("[1,2,4,5]", "[?,?,?,?]")
    model = written(text, mean={"x": [1, 2, 3]}, scale={"x": 0.5})
    assert operators(model.graph) == ["Sub", "Conv"]
    x = np.random.default_rng(0).uniform(0, 9, (1, 3, 4, 5)).astype("f")
    normalized = (x - np.array([1, 2, 3], "f")[:, None, None]) / 2
    actual, wanted = open_session(model), open_session(parse(text))
    np.testing.assert_allclose(
        actual.run(None, {"x": x})[0], wanted.run(None, {"x": normalized})[0], atol=1e-5
    )
