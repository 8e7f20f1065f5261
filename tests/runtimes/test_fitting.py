"""What a run writes for a target, and without one. The real runtimes are tried in `real/`."""

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.findings import UsageError
from graphopt.runtimes import process
from tests.commands import as_json, saved
from tests.rewriting import assert_same_results, operators
from tests.runtimes.models import LOWERED
from tests.support import parse


def written(text, opset=18, **options):
    result = graphopt.optimize(parse(text, opset), **options)
    assert result.report.exit_code == 0, result.report.findings
    return result.to_proto()


@pytest.mark.parametrize(
    ("target", "text", "says"),
    [
        (
            "openvino",
            "(float[2] x) => (float[2] y, int64[0] e) { y = Neg(x) e = Shape<start=1>(x) }",
            "no empty constant output, such as 'e'",
        ),
        (
            "openvino",
            "(float[1,N] x) => (float[?] y) { y = Squeeze(x) }",
            "no Squeeze with not given(axes) and dynamic()",
        ),
        (
            "opencv4",
            """(float[3,4] x, float[4] u) => (float[3,4] y) <int64[1] i = {1}>
            { y = ScatterND(x, i, u) }""",
            "no ScatterND with rank(indices) = 1",
        ),
    ],
)
def test_what_nothing_cures_is_refused(target, text, says):
    report = graphopt.optimize(parse(text, 18), target=target).report
    assert report.exit_code == 1 and says in report.findings[-1].message


@pytest.mark.parametrize(("target", "name"), [(t, n) for t in LOWERED for n in LOWERED[t]])
def test_what_a_runtime_gets_wrong_is_replaced(target, name):
    original = LOWERED[target][name]
    assert graphopt.infer(original, target=target).report.exit_code == 1
    result = graphopt.optimize(original, target=target).to_proto()
    assert graphopt.infer(result, target=target).report.exit_code == 0
    assert_same_results(original, result, atol=1e-5)


@pytest.mark.parametrize("target", LOWERED)
def test_a_default_becomes_the_constant_that_the_runtime_takes_it_for(target):
    model = parse("(float[1,2] x, float[1,2] d = {1, 2}) => (float[1,2] y) { y = Add(x, d) }")
    report = graphopt.infer(model, target=target).report
    assert report.exit_code == 0
    assert any("can't feed" in f.message and f.severity == "warning" for f in report.findings)
    result = graphopt.optimize(model, target=target)
    assert [value.name for value in result.to_proto().graph.input] == ["x"]
    assert result.report.trades[0].effect.endswith("as they are there: d")
    assert len(graphopt.optimize(model, target="onnxruntime").to_proto().graph.input) == 2


@pytest.mark.parametrize("length", [32, 4096])
def test_stored_bytes_that_opencv_would_misread_become_floats(length):
    text = f"""(float[1,{length}] x) => (float[1,{length}] y)
        <uint8[1,{length}] w = {{{", ".join("7" * length)}}}>
        {{ k = Cast<to=1>(w)  y = Add(x, k) }}"""
    result = graphopt.optimize(parse(text), target="opencv4").to_proto()
    assert operators(result.graph) == ["Add"]


def test_a_quotient_of_dims_stays_one_div_on_openvino():
    text = """(float[N,M] x) => (int64[2] y) <int64 k = {3}> { s = Shape(x) y = Div(s, k) }"""
    assert operators(written(text, target="openvino").graph) == ["Shape", "Div"]


@pytest.mark.parametrize(("first", "constants"), [("Relu", 3), ("Trilu", 2)])
def test_by_default_an_index_is_no_setting_too_if_opencv_may_load_the_model(first, constants):
    text = f"""(float[3,4] v) => (float[3,2] y) <int64[1] i = {{1}}, int64[1] a = {{1}},
        int64[1] b = {{3}}> {{ x = {first}(v) g = Gather<axis=1>(x, i) s = Slice(x, a, b, a)
        y = Add(g, s) }}"""
    assert len(written(text).graph.initializer) == constants


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (
            21,
            """(float[2,3] x) => (float[2,1,3] y) <int64[3] s = {1,2,3}> { q = Cast<to=17>(x)
            r = Reshape(q, s) t = Transpose<perm=[1,0,2]>(r) y = Cast<to=1>(t) }""",
        ),
        (
            18,
            """(float[2,3] x) => (string[3] y) <int64 one = {1}> { s = Cast<to=8>(x)
            rows = SplitToSequence<keepdims=0>(s) y = SequenceAt(rows, one) }""",
        ),
    ],
)
def test_no_node_is_written_that_onnx_runtime_lacks_or_gets_wrong(opset, text):
    assert_same_results(parse(text, opset), written(text, opset))


@pytest.mark.parametrize(("opset", "fused"), [(24, True), (25, False)])
def test_attention_is_written_only_where_it_has_a_kernel(opset, fused):
    text = """(float[1,2,3,4] q, float[1,2,4,3] k, float[1,2,3,4] v) => (float[1,2,3,4] y)
        { s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    assert ("Attention" in operators(written(text, opset).graph)) == fused


TWO_UNSQUEEZES = """(float[N,M] x) => (float[1,N,M,1] y) <int64[1] a = {{0}}, int64[1] b = {{3}}>
    {{ h = {}(x) u = Unsqueeze(h, a) y = Unsqueeze(u, b) }}"""


@pytest.mark.parametrize(
    ("first", "target", "count"),
    [("Relu", None, 2), ("Relu", "onnxruntime", 1), ("Trilu", None, 1)],
)
def test_by_default_a_model_that_opencv_loads_gets_no_form_that_it_refuses(first, target, count):
    result = written(TWO_UNSQUEEZES.format(first), target=target)
    assert operators(result.graph).count("Unsqueeze") == count


def test_infer_tells_what_can_be_cured(tmp_path):
    text = "(float[2,2] x) => (float[2,2] y, int64[2,?] z) { y = Trilu(x) [hits] z = NonZero(x) }"
    outcome = as_json("infer", saved(tmp_path / "m.onnx", text), "--target", "opencv4")
    hints = {f["operator"]: f["hint"] for f in outcome.json["findings"] if f["severity"] == "error"}
    assert outcome.code == 1
    assert "cures it" in hints["Trilu"] and "can't cure" in hints["NonZero"]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("(float[2,2] x, float[2] u) => (float[2,2] y) { y = Neg(x) }", "--value"),
        ("(bool[2,2] x) => (float[2,2] y) { y = Cast<to=1>(x) }", "--dtype"),
        ("(float[2,2] x) => (float[2,2] y, int64[2] s) { y = Neg(x) s = Shape(x) }", "--outputs"),
        (
            "(float[N,1] x, float[1,1] v) => (float[N,1] y) { s = Shape(x) y = Expand(v, s) }",
            "--dim",
        ),
    ],
)
def test_a_refusal_says_what_would_help(text, hint):
    report = graphopt.optimize(parse(text), target="opencv4").report
    assert report.exit_code == 1
    assert any(hint in (finding.hint or "") for finding in report.findings)


def test_an_if_stays_if_a_branch_could_fail():
    text = """(float[1,1] c, float[3,2] x, int64[1,1] i) => (float[1,1,2] y)
        <float zero = {0}, int64[1,1] first = {0}> { b = Greater(c, zero) y = If(b) <
        then_branch = t () => (float[1,1,2] p) { p = Gather(x, i) },
        else_branch = e () => (float[1,1,2] q) { q = Gather(x, first) }> }"""
    report = graphopt.optimize(parse(text), target="opencv4").report
    assert report.exit_code == 1 and "could fail" in report.findings[-1].details[-1]


def test_weights_are_written_inline_for_a_runtime_that_reads_no_second_file(tmp_path):
    model = parse("(float[1,64] x, float[64,64] w) => (float[1,64] y) { y = MatMul(x, w) }")
    del model.graph.input[1]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((64, 64), "f"), "w"))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    assert graphopt.infer(tmp_path / "in.onnx", target="opencv4").report.exit_code == 1
    result = graphopt.optimize(tmp_path / "in.onnx", target="opencv4")
    result.save(tmp_path / "out.onnx")
    assert [path.name for path in tmp_path.glob("out*")] == ["out.onnx"]
    with pytest.raises(UsageError, match="doesn't read external data"):
        result.save(tmp_path / "other.onnx", external_data=True)


def test_verification_without_the_runtime_says_so(monkeypatch):
    monkeypatch.setattr(process, "find_spec", lambda name: None if name == "cv2" else name)
    model = parse("(float[2,2] x) => (float[2,2] y) { y = Neg(x) }")
    report = graphopt.optimize(model, target="opencv4", verify=True).report
    assert (report.exit_code, report.verification.outcome) == (0, "partial")
    assert "'opencv4' extra" in report.findings[-1].hint


def test_a_configuration_names_a_target_beside_it(tmp_path):
    (tmp_path / "npu.toml").write_text("opset = 12")
    (tmp_path / "graphopt.toml").write_text('target = "npu.toml"')
    path = saved(tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    report = as_json("run-passes", path, "--config", tmp_path / "graphopt.toml").json
    assert report["summary"]["opsets"] == {"ai.onnx": 12}
    assert [trade["option"] for trade in report["trades"]] == ["--target npu"]
