"""Small models on the real OpenVINO and OpenCV: `make test-runtimes`."""

from contextlib import closing

import onnx
import pytest

import graphopt
from benchmarks.runtimes.measuring import Bench, limits_of
from graphopt.ir import DType
from graphopt.runtimes import load_target
from graphopt.runtimes.process import Runtime
from tests.commands import SAMPLES
from tests.runtimes.models import FOR_OPENCV, LOWERED
from tests.runtimes.sweep import random_cases, verdicts
from tests.support import parse, runs

TARGETS = ["openvino", "opencv4"]


def first_feed(model):
    return runs(model)[0][1]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["transformer", "decoder", "cnn", "unet"])
def test_a_sample_model_gives_the_same(name, target):
    path = SAMPLES / f"{name}.onnx"
    inputs = graphopt.infer(path).report.inputs
    names = {dim for value in inputs for dim in value.shape if str(dim).isidentifier()}
    dims = {name: 1 if "batch" in name else 32 for name in names}
    report = graphopt.optimize(path, target=target, dims=dims, verify=True).report
    assert report.exit_code == 0, report.findings
    assert "ran-on-target" in [finding.code for finding in report.findings]


@pytest.mark.parametrize("target", TARGETS)
def test_lowered_forms_give_the_same(target):
    models = FOR_OPENCV | LOWERED[target]
    cases = [(name, model, first_feed(model)) for name, model in models.items()]
    assert [each[:3] for each in verdicts(cases, target) if each[1] != "right"] == []


def test_a_random_graph_is_right_on_opencv_or_refused():
    """OpenVINO rewrites whole graphs, and no file of limits foresees where that goes wrong."""
    outcomes = [each[:3] for each in verdicts(random_cases(range(60)), "opencv4")]
    assert [each for each in outcomes if each[1] in ("wrong", "unusable")] == []
    assert sum(each[1] == "right" for each in outcomes) >= 8


def test_a_default_run_keeps_a_model_loadable_in_opencv(tmp_path):
    model = parse(
        """(float[1,3,4] x) => (float[1,4,1,3] y) <int64[4] t = {1,1,3,4}>
        { r = Relu(x) s = Reshape(r, t) y = Transpose<perm=[0,3,1,2]>(s) }"""
    )
    onnx.save(graphopt.optimize(model).to_proto(), tmp_path / "m.onnx")
    ((_, feed, (expected,)), *_) = runs(model)
    with closing(Runtime("opencv")) as runtime:
        assert (runtime.run(tmp_path / "m.onnx", feed, outputs=["y"])["y"] == expected).all()


@pytest.mark.parametrize(
    ("node", "says"),
    [('Gelu<approximate="tanh">', "gives another"), ("Trilu", "doesn't load")],
)
def test_the_first_layer_that_differs_is_named(tmp_path, node, says):
    (tmp_path / "hopeful.toml").write_text('runtime = "opencv"\nexternal-data = false')
    text = f"""(float[4,4] x) => (float[4,4] y)
        {{ a = Sin(x) b = Add(a, x) [culprit] c = {node}(b) d = Sin(c) y = Mul(d, c) }}"""
    options = graphopt.VerifyOptions(max_error=1e-5)
    result = graphopt.optimize(parse(text, 20), target=tmp_path / "hopeful.toml", verify=options)
    finding = result.report.findings[-1]
    assert (result.report.exit_code, result.report.verification.outcome) == (4, "failed")
    assert finding.node == "culprit" and says in finding.message


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op_type", ["Pad", "Unsqueeze"])
def test_measuring_again_gives_what_the_file_says(tmp_path, target, op_type):
    stored = load_target(target)
    with closing(Runtime(stored.runtime)) as runtime:
        bench = Bench(runtime, tmp_path)
        entries = limits_of(op_type, bench, stored.opset, [DType.FLOAT], every_version=False)
        bench.judge.close()
    for entry in entries:
        forms = stored.limits_of(op_type, entry["since"]).forms
        assert entry.get("forbid-form", []) == [form.text for form in forms]
