import sys

import numpy as np
import onnx
import pytest

from graphopt.pipeline import rewrite
from graphopt.runtimes.process import RunError
from graphopt.verify.measuring import Tolerance
from tests.commands import SAMPLES, as_json, graphopt
from tests.verify.support import compared


@pytest.mark.parametrize("name", ["transformer", "decoder", "unet", "control_flow", "detector"])
def test_samples_verify_without_any_set_up(name):
    outcome = as_json("run-passes", SAMPLES / f"{name}.onnx", "-o", "out.onnx", "--verify")
    verification = outcome.json["verification"]
    assert (outcome.code, verification["outcome"]) == (0, "passed")
    assert len({str(sizes) for sizes in verification["runs"]}) >= 3


@pytest.mark.usefixtures("registries")
def test_a_wrong_rule_is_caught_and_named(folder):
    @rewrite("Softmax")
    def forget_softmax(node, edit):
        return edit.add("Sigmoid", node.inputs[0]) if "1" in node.name else None

    outcome = as_json("run-passes", SAMPLES / "transformer.onnx", "-o", "out.onnx", "--verify")
    (finding,) = [each for each in outcome.json["findings"] if each["severity"] == "error"]
    assert outcome.code == 4 and not (folder / "out.onnx").exists()
    assert "rule 'forget-softmax' of pass 'forget-softmax'" in finding["message"]
    assert "Softmax" in finding["variable"] and "1" in finding["variable"]


def test_a_difference_at_only_one_size_is_found():
    head = "(float[N, M] x) => (float[?] y) <int64[1] flat = {-1}, int64[1] zero = {0}>"
    outcome = compared(
        head + "{ y = ReduceSum<keepdims = 0>(x, zero) }",
        head + "{ s = Squeeze(x)  t = ReduceSum<keepdims = 0>(s, zero)  y = Reshape(t, flat) }",
    )
    assert outcome.code == 4


@pytest.mark.parametrize(("refused", "code"), [({"candidate"}, 4), ({"candidate", "original"}, 0)])
def test_a_candidate_must_load_as_deployed_if_the_original_does(
    refused, code, lasting_runtime, monkeypatch
):
    def refusal(path):
        return RunError("it crashed", loading=True) if path.parent.name in refused else None

    monkeypatch.setattr(lasting_runtime, "refusal", refusal)
    text = "(float[N] x) => (float[N] y) { y = Neg(x) }"
    assert compared(text, text).code == code


def test_tolerances_decide_on_a_small_difference():
    text = "(float[N] x) => (float[N] y) <float k = {{{}}}> {{ y = Mul(x, k) }}"
    assert compared(text.format(2.0), text.format(2.002)).code == 4
    assert compared(text.format(2.0), text.format(2.002), "--rtol", "0.01").code == 0
    assert compared(text.format(2.0), text.format(2.000001)).code == 0
    assert compared(text.format(2.0), text.format(2.000001), "--rtol", "0", "--atol", "0").code == 4


def test_a_chaotic_output_is_left_out_but_its_inner_tensors_are_not():
    text = """(float[8, 8] x) => (float[8, 8] y) <float k = {{{}}}, float big = {{1e7}}> {{
      a = Mul(x, k)  b = MatMul(a, x)  c = Mul(b, big)  y = Sin(c) }}"""
    outcome = compared(text.format(1.0), text.format(1.0000001))
    assert (outcome.code, outcome.codes) == (0, ["partly-verified"])
    assert outcome.json["verification"]["outputs"][0]["outcome"] == "not verified"
    wrong = compared(text.format(1.0), text.format(1.5))
    assert (wrong.code, wrong.json["findings"][0]["variable"]) == (4, "a")


def test_a_random_output_is_never_passed():
    text = "(float[N] x) => (float[N] y) {{ a = {}(x)  r = RandomUniformLike(x)  y = Add(a, r) }}"
    assert compared(text.format("Abs"), text.format("Abs")).codes == ["partly-verified"]
    assert compared(text.format("Abs"), text.format("Neg")).code == 4
    only = "(float[N] x) => (float[N] y) { y = RandomUniformLike(x) }"
    assert compared(only, only).code == 4


def test_a_changed_interface_and_a_model_that_cannot_run_fail():
    text = "(float[N] x) => (float[N] {0}) {{ {0} = {1}(x) }}"
    assert "outputs differ" in compared(text.format("y", "Abs"), text.format("z", "Abs")).out
    unknown = compared(text.format("y", "custom.Op"), text.format("y", "custom.Op"))
    assert unknown.code == 4 and "nothing could be compared" in unknown.out


def test_a_pinned_candidate_is_compared_at_its_sizes():
    model = SAMPLES / "transformer.onnx"
    graphopt("run-passes", model, "-o", "fixed.onnx", "--shape", "input_ids:2,9")
    assert onnx.load("fixed.onnx").graph.input[1].type.tensor_type.shape.dim[1].dim_value == 9
    assert graphopt("verify", model, "fixed.onnx").code == 0


def test_input_data_is_used_and_checked():
    text = "(float[N] x) => (float[N] y) <float top = {{{}}}> {{ y = Min(x, top) }}"
    np.savez("far.npz", x=np.array([500.0]))
    np.savez("typo.npz", xx=np.array([1.0]))
    np.savez("near.npz", x=np.array([5.0]))
    assert compared(text.format(100), text.format(200), "--input-data", "near.npz").code == 0
    assert compared(text.format(100), text.format(200), "--input-data", "far.npz").code == 4
    assert compared(text.format(100), text.format(200), "--input-data", "typo.npz").code == 2
    assert compared(text.format(100), text.format(200), "--input-data", "a.onnx").code == 3


def test_a_missing_runtime_is_explained(monkeypatch, folder):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outcome = graphopt("run-passes", SAMPLES / "cnn.onnx", "-o", "out.onnx", "--verify")
    assert outcome.code == 4 and "'verify' extra" in outcome.err
    assert not (folder / "out.onnx").exists()


@pytest.mark.parametrize(
    ("expected", "actual", "tolerated"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], True),
        ([np.nan], [1.0], False),
        ([1.0], [np.nan], False),
        ([np.inf], [-np.inf], False),
        ([np.inf], [1.0], False),
        ([-3e38, 1.0], [-3e38, 1.1], False),
        ([2**60], [2**60 + 1], False),
        (["a"], ["b"], False),
        ([], [], True),
    ],
)
def test_what_counts_as_close(expected, actual, tolerated):
    assert Tolerance(1e-4, None).gap(np.array(expected), np.array(actual)).tolerated is tolerated
