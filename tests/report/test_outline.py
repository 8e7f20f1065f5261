"""What the terminal shows, and what it spares the reader."""

from tests.commands import SAMPLES, graphopt, saved


def test_an_ordinary_model_has_no_replicas_section_and_no_timings(folder):
    out = graphopt("run-passes", SAMPLES / "cnn.onnx", "-o", "o.onnx", "--report", "r.html").out
    assert "Replicas" not in out and " ms" not in out


def test_the_last_line_counts_unknown_shapes(folder):
    text = "(float[N] x) => (int64[1, ?] y) { z = NonZero(x) y = Neg(z) }"
    out = graphopt("infer", saved(folder / "m.onnx", text)).out
    assert out.splitlines()[-1] == "ok: no errors, 2 unknown shapes"


def test_many_like_findings_are_one_block(folder):
    body = " ".join(f"[layer{i}] y{i} = Add(a, b)" for i in range(9))
    model = saved(folder / "m.onnx", f"(float[2] a, float[3] b) => (float[2] y0) {{ {body} }}")
    out = graphopt("infer", model).out
    assert out.count("error[") == 1
    assert "8 more like it, at layer1, layer2, layer3 and 5 more" in out
    assert graphopt("infer", model, "--all").out.count("error[") == 9
