"""`graphopt bench`, and the costs that `infer` counts. No test depends on how fast anything is."""

import numpy as np
import pytest

from graphopt.commands import benching
from tests.commands import as_json, graphopt, saved

PRODUCT = "(float[N,8] x, float[8,4] w) => (float[N,4] y) { [fc] p = MatMul(x, w)  y = Sin(p) }"
QUICK = "--seconds", "0", "--threads", "1"


@pytest.fixture
def model(tmp_path):
    return saved(tmp_path / "a.onnx", PRODUCT)


def test_models_get_the_same_inputs_at_the_size_that_one_has_fixed(model, tmp_path):
    fixed = saved(tmp_path / "b.onnx", PRODUCT.replace("N", "3"))
    page = tmp_path / "report.html"
    outcome = as_json("bench", model, fixed, *QUICK, "--report", page)
    first, second = outcome.json["benchmark"]["models"]
    assert (outcome.code, outcome.codes) == (0, [])
    assert first["inputs"] == second["inputs"] == {"x": [3, 8], "w": [8, 4]}
    assert second["ratio"] == second["median_seconds"] / first["median_seconds"]
    assert 0 < first["low_seconds"] <= first["median_seconds"] <= first["high_seconds"]
    assert first["runs"] >= 5
    assert first["file_bytes"] == model.stat().st_size
    assert ("fc", "MatMul") in [(node["node"], node["operator"]) for node in first["nodes"]]
    assert sum(first["operators"].values()) == pytest.approx(1)
    assert "Costliest nodes" in page.read_text("utf-8")


@pytest.mark.parametrize(("most", "code"), [("2.5", 1), ("3.5", 0)])
def test_the_gate_judges_the_ratio(model, tmp_path, monkeypatch, most, code):
    slow = saved(tmp_path / "slow.onnx", PRODUCT)
    np.savez(tmp_path / "x.npz", x=np.ones((5, 8), np.float32), w=np.ones((8, 4), np.float32))
    monkeypatch.setattr(benching._Entrant, "load", lambda self: None)
    monkeypatch.setattr(benching.Stopwatch, "peak_bytes", lambda self: None)
    monkeypatch.setattr(benching.Stopwatch, "profile", lambda self: [])
    monkeypatch.setattr(
        benching._Entrant,
        "take_turn",
        lambda self: self.laps.append(0.003 if self.name == str(slow) else 0.001),
    )
    given = "--input-data", tmp_path / "x.npz"
    outcome = graphopt("bench", model, slow, *QUICK, *given, "--max-ratio", most)
    assert (outcome.code, "too-slow" in outcome.out) == (code, bool(code))
    assert all(text in outcome.out for text in ("3 ms", "3.00", "unknown", "x[5, 8]"))


def test_a_model_with_other_inputs_gets_its_own_and_a_warning(model, tmp_path):
    other = saved(tmp_path / "b.onnx", "(float[N] z) => (float[N] y) { y = Sin(z) }")
    outcome = as_json("bench", model, other, *QUICK, "--dim", "N=6")
    assert outcome.codes == ["other-inputs"]
    assert outcome.json["benchmark"]["models"][1]["inputs"] == {"z": [6]}


def test_a_model_that_does_not_load_is_named(tmp_path):
    odd = saved(tmp_path / "odd.onnx", "(float[2] x) => (float[2] y) { y = custom.Odd(x) }")
    np.savez(tmp_path / "x.npz", x=np.ones(2, np.float32))
    outcome = as_json("bench", odd, "--input-data", tmp_path / "x.npz")
    assert (outcome.code, outcome.codes) == (1, ["not-timed"])
    assert f"doesn't load {odd}" in outcome.err


@pytest.mark.parametrize("options", [("--max-ratio", "1"), ("--target", "tensorrt")])
def test_a_run_that_could_judge_nothing_is_refused(model, options):
    assert graphopt("bench", model, *options).code == 2


def test_infer_names_the_costliest_layers_and_what_makes_the_peak(tmp_path):
    text = """(float[2,8] x, float[8,100] w, float[100,3] v) => (float[2,3] y) {
        [up] h = MatMul(x, w)  [down] y = MatMul(h, v) }"""
    model = saved(tmp_path / "m.onnx", text)
    costs = as_json("infer", model, "--report", tmp_path / "r.html").json["costs"]
    assert [(c["node"], c["multiply_adds"]) for c in costs["layers"]] == [
        ("up", 1600),
        ("down", 600),
    ]
    assert costs["peak_node"] == "up"
    held = [(tensor["name"], tensor["bytes"]) for tensor in costs["peak_tensors"]]
    assert held == [("w", 3200), ("v", 1200), ("h", 800), ("x", 64)]
    assert sum(size for _, size in held) == costs["peak_activation_bytes"]
    assert "Costliest layers" in (tmp_path / "r.html").read_text("utf-8")
    assert "73%  ####################" in graphopt("infer", model).out


def test_an_unknown_cost_is_not_shown_as_zero(tmp_path):
    model = saved(tmp_path / "m.onnx", "(float[2] x) => (float[] y) { [odd] y = custom.Odd(x) }")
    assert as_json("infer", model).json["costs"]["layers"][0]["multiply_adds"] is None
    shown = graphopt("infer", model).out
    assert "multiply-adds  unknown" in shown
    assert "peak memory    at least 8 B" in shown
