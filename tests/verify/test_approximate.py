"""Models that differ by rounding, or on purpose."""

import numpy as np
import onnx
import pytest

from graphopt import VerifyOptions
from graphopt.io import read_model
from graphopt.verify.adapters import Adapter
from graphopt.verify.sampling import sample_feeds
from graphopt.verify.verdict import verify
from tests.commands import SAMPLES, graphopt, saved
from tests.verify.support import compared, verification

LAYERS = "a = MatMul(h, h)  b = Tanh(a)  c = MatMul(b, h)  d = Softmax(c)"
SINGLE = f"(float[N, 8, 8] x) => (float[N, 8, 8] y) {{ h = Identity(x) {LAYERS} y = Identity(d) }}"
HALF_INSIDE = SINGLE.replace("Identity(x)", "Cast<to = 10>(x)").replace(
    "Identity(d)", "Cast<to = 1>(d)"
)
QUANTIZED = SINGLE.replace(
    "b = Tanh(a)", "t = Tanh(a)  q, s, z = DynamicQuantizeLinear(t)  b = DequantizeLinear(q, s, z)"
)


@pytest.mark.parametrize("half", [HALF_INSIDE, SINGLE.replace("float", "float16")])
def test_a_float16_conversion_passes_in_either_order(half):
    for pair in ((SINGLE, half), (half, SINGLE)):
        result = verification(*pair)
        assert (result["outcome"], result["approximate"]) == ("passed", True)
        assert result["outputs"][0]["relative_error"] < 0.01
    assert compared(SINGLE, half.replace("Tanh", "Erf")).code == 4


def test_a_stated_error_judges_a_quantized_model():
    assert compared(SINGLE, QUANTIZED).code == 4
    result = verification(SINGLE, QUANTIZED, "--max-error", "0.05")
    (output,) = result["outputs"]
    assert result["outcome"] == "passed" and 1e-3 < output["relative_error"] < 0.05
    assert 0.999 < output["cosine"] < 1 and output["top1_agreement"] > 0.9
    assert "Tanh b" in [layer["node"] for layer in result["layers"]]
    refused = graphopt("verify", "a.onnx", "b.onnx", "--max-error", "0.001")
    assert refused.code == 4 and "past --max-error 0.001" in refused.out and "cosine" in refused.out


def test_pixels_on_a_threshold_may_tip_but_no_others():
    head = "(float[1, 1, 200, 200] x) => (bool[1, 1, 200, 200] y)"
    text = head + "<float k = {0.001}, float t = {%s}> { a = Mul(x, k)  %s }"
    original = text % (0.5, "s = Sigmoid(a)  y = Greater(s, t)")
    result = verification(original, text % (0, "y = Greater(a, t)"))
    assert result["outcome"] == "passed" and result["outputs"][0]["relative_error"] > 0
    assert compared(original, text % (0.001, "y = Greater(a, t)")).code == 4


CHAOS = """(float[8, 8] x) => (float[8, 8] y) <float k = {%s}, float big = {1e7}> {
  a = Mul(x, k)  b = MatMul(a, x)  c = Mul(b, big)  d = Sin(c)  %s }"""


def test_a_fault_behind_chaos_is_found_where_all_before_it_is_equal():
    outcome = compared(CHAOS % (1, "y = Tanh(d)"), CHAOS % (1, "y = Erf(d)"))
    assert (outcome.code, outcome.json["findings"][0]["variable"]) == (4, "y")


def test_too_few_inner_tensors_carry_no_verdict():
    tail = "e = Abs(d)  f = Neg(e)  g = Exp(f)  y = Sqrt(g)"
    outcome = compared(CHAOS % (1, tail), CHAOS % (1.0000001, tail))
    assert outcome.code == 4 and "only 3 of 7 inner tensors agree" in outcome.out


def test_chaos_is_no_excuse_for_another_length():
    text = (CHAOS % ("%s", "on = Greater(d, x)  y = NonZero(on)")).replace(
        "float[8, 8] y", "int64[2, ?] y"
    )
    outcome = compared(text % 1, text % 1.0000001)
    assert outcome.code == 4 and "shape [2, " in outcome.out


class Rows(Adapter):
    rows = 3

    def feed(self, feeds):
        return {"rows": np.concatenate([feed["x"] for feed in feeds])}

    def expected(self, results):
        return {"y": np.concatenate([each["y"] for each in results])}

    def actual(self, results):
        return {"y": results["out"]}


@pytest.mark.parametrize(("axes", "outcome"), [("[1]", "passed"), ("[0, 1]", "failed")])
def test_an_adapter_compares_a_batch_with_single_rows(axes, outcome):
    text = """(float[{0}, 4] {1}) => (float[{0}, 4] {2}) {{
      m = ReduceMean<axes = {3}>({1})  {2} = Sub({1}, m) }}"""
    original = read_model(saved("a.onnx", text.format(1, "x", "y", "[0, 1]"), 17))
    candidate = read_model(saved("b.onnx", text.format("N", "rows", "out", axes), 17))
    assert verify(original, candidate, VerifyOptions(), adapter=Rows()).outcome == outcome


def test_sample_feeds_differ_and_fit_the_model():
    feeds = sample_feeds(read_model(SAMPLES / "transformer.onnx"), VerifyOptions(), count=3)
    assert [feed["input_ids"].shape for feed in feeds] == [(1, 32), (2, 32), (2, 7)]
    assert not feeds[0]["attention_mask"].all() and feeds[1]["attention_mask"].all()


def test_input_data_comes_from_files_folders_and_test_data_sets(folder):
    text = "(float[N] x, float[M] w) => (float[?] y) { y = Concat<axis = 0>(x, w) }"
    np.savez("one.npz", x=np.ones(1), w=np.ones(2))
    for number, size in ((2, 3), (10, 5)):
        (data := folder / "sets" / f"test_data_set_{number}").mkdir(parents=True)
        for position in range(2):
            tensor = onnx.numpy_helper.from_array(np.ones(size + position, np.float32))
            onnx.save_tensor(tensor, data / f"input_{position}.pb")
    result = verification(text, text, "--input-data", "one.npz", "--input-data", "sets")
    assert result["runs"] == [{"N": 1, "M": 2}, {"N": 3, "M": 4}, {"N": 5, "M": 6}]
    (folder / "none").mkdir()
    assert compared(text, text, "--input-data", "none").code == 3
    (data / "input_0.pb").write_text("no tensor")
    assert compared(text, text, "--input-data", "sets").code == 3
