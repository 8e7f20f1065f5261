"""The benchmark's judges tell right from wrong, and its ratios compare the right things."""

import numpy as np
import onnx
import onnx.parser
import pytest

from benchmarks import correctness, synthetic, tables
from benchmarks.corpus import MODEL, operators, save_feeds, stored_bytes
from benchmarks.race import Result
from benchmarks.shapes import judge, real_shapes
from benchmarks.tools import RUN_PASSES

FEEDS = [{"x": np.linspace(-1, 1, size, dtype=np.float32)} for size in (3, 5)]
DOUBLED = "t = Concat<axis=0>(x, x)  y = Relu(t)"


def model(body, output="y", annotations=""):
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    signature = f"(float[N] x) => (float[M] {output})"
    return onnx.parser.parse_model(f"{header} g {signature} <{annotations}> {{ {body} }}")


@pytest.fixture
def folder(tmp_path):
    onnx.save(model(DOUBLED), tmp_path / MODEL)
    save_feeds(tmp_path, FEEDS)
    return tmp_path


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (model("t = Concat<axis=0>(x, x)  y = Abs(t)"), "outputs differ"),
        (model("y = Relu(x)"), "outputs differ"),
        (model("t = Concat<axis=0>(x, x)  z = Relu(t)", output="z"), "outputs changed"),
        (model("y = com.example.Fused(x)"), "new operator domains"),
    ],
)
def test_only_an_equivalent_model_is_right(folder, wrong, complaint):
    target = folder / "result.onnx"
    onnx.save(model("t = Relu(x)  y = Concat<axis=0>(t, t)"), target)
    correctness.check(folder, target)
    onnx.save(wrong, target)
    with pytest.raises(RuntimeError, match=complaint):
        correctness.check(folder, target)


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        ('float["2*N"] t', (1, 1, 0)),
        ("float[unknown] t", (0, 1, 0)),
        ("", (0, 0, 0)),
        ('float["N + 3"] t', (0, 1, 1)),
        ('float["2*N", 1] t', (0, 1, 1)),
    ],
)
def test_shapes_are_held_against_every_feed(folder, annotation, expected):
    runs = real_shapes(folder / MODEL, FEEDS)
    resolved, ranked, wrong = judge(model(DOUBLED, annotations=annotation), FEEDS, runs)
    assert (resolved, ranked, len(wrong)) == expected


def test_annotations_do_not_count_as_growth(folder):
    before = stored_bytes(folder / MODEL)
    onnx.save(model(DOUBLED, annotations="float[size] t"), folder / MODEL)
    assert stored_bytes(folder / MODEL) == before


@pytest.mark.parametrize("graph", synthetic.GRAPHS)
def test_synthetic_graphs_are_valid_and_of_the_size_asked_for(graph, tmp_path):
    onnx.save(graph(600), tmp_path / MODEL)
    onnx.checker.check_model(tmp_path / MODEL, full_check=True)
    assert len(operators(tmp_path / MODEL)) == pytest.approx(600, abs=1)


def test_a_wrong_peer_is_never_the_best():
    results = [
        Result("m", RUN_PASSES, figures={"nodes": 40, "seconds": 1}),
        Result("m", "onnxsim", figures={"nodes": 50, "seconds": 8}),
        Result("m", "onnxslim", figures={"nodes": 10, "seconds": 4}, fault="outputs differ"),
    ]
    text = "\n".join(tables.blocks("optimize", results))
    assert "| m | 0.800 | 1.000 | - † |" in text
    assert "| m | 1.00 | 8.00 | 4.00 † |" in text
    assert "outputs differ" in text
