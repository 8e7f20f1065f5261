import tracemalloc

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.io import read_model, write_model
from graphopt.ir import settle_names, views
from graphopt.passes.cleanup import constants
from graphopt.passes.cleanup.constants import Growth
from graphopt.pipeline import Unit, run_pipeline, schedule
from tests.passes.weighted import weighted
from tests.rewriting import (
    assert_becomes,
    assert_same_results,
    assert_unchanged,
    operators,
    optimized,
)
from tests.support import parse

FOLD = ["fold-constants"]


def applied(body, x="float[1]", y="float[?, ?]", **weights):
    """A model that adds `k`, as `body` computes it, to its input."""
    return weighted(f"({x} x) => ({y} y) {{ {body} y = Add(x, k) }}", **weights)


def test_constant_nodes_become_initializers_under_their_names():
    result = assert_becomes(applied("k = Constant<value = float[1, 1] {2}>()"), "Add")
    assert len(result.graph.node) == 1
    assert [tensor.name for tensor in result.graph.initializer] == ["k"]


def test_a_known_shape_is_folded_and_a_dynamic_one_is_not():
    text = (
        "(float[N, 3] x) => (int64[1] y, int64[1] z) { y = Shape<start=1>(x) z = Shape<end=1>(x) }"
    )
    assert_becomes(text, "Shape")


@pytest.mark.parametrize(
    "body",
    [
        "k = Transpose(w)",
        "k = Flatten<axis=0>(w)",
        "t = Transpose(w) n = Neg(t) k = Mul(n, n)",
        "a, b = Split<num_outputs=2>(w) k = Sub(a, b)",
        "a = Neg(w) b = Abs(w) k = Add(a, b)",
    ],
)
def test_weights_are_folded(body):
    assert_becomes(applied(body, w=(80, 90)), "Add")


def test_a_long_chain_on_a_weight_is_folded_whole():
    chain = " ".join(f"t{i + 1} = Max(t{i}, t{i})" for i in range(60))
    assert_becomes(applied(f"{chain} k = Neg(t60)", t0=(80, 90)), "Add", passes=FOLD)


def test_a_large_intermediate_is_no_obstacle():
    body = "big = Expand(w, dims) k = ReduceMax(big)"
    assert_becomes(applied(body, w=(1, 9), dims=[500, 9]), "Add", passes=FOLD)


def test_what_is_free_is_folded_before_what_would_grow():
    body = "t = Transpose(w) k = Tile(t, repeats)"
    assert_becomes(
        applied(body, w=(40, 40), repeats=[4, 4]), "Tile Add", passes=FOLD, options=[Growth(0)]
    )


def test_the_cheapest_constants_are_folded_first_and_the_rest_is_named():
    fills = "big = ConstantOfShape(many) small = ConstantOfShape<value=float[1]{2}>(few)"
    text = f"(float[1] x) => (float[?] y) {{ {fills} y = Concat<axis=0>(x, big, small) }}"
    model = weighted(text, many=[5000], few=[400])
    result = graphopt.optimize(model, max_growth="20kB")
    assert [node.output[0] for node in result.to_proto().graph.node] == ["big", "y"]
    (note,) = result.report.findings
    assert (note.code, note.hint) == ("constants-kept", "to fold all, pass --max-growth 22kB")
    assert operators(graphopt.optimize(model, max_growth="22kB").to_proto().graph) == ["Concat"]


def test_a_tied_weight_is_not_copied_however_small():
    text = (
        "(float[N, 8] x) => (float[N, 8] y) { h = MatMul(x, w) t = Transpose(w) y = MatMul(h, t) }"
    )
    assert_unchanged(weighted(text, w=(8, 8)), passes=FOLD)


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        ("d = DequantizeLinear(w, s) k = Transpose(d)", np.int8),
        ("c = Cast<to=1>(w) d = Sub(c, s) k = Mul(d, s)", np.uint8),
        ("k = Cast<to=1>(w)", np.float16),
    ],
)
def test_compact_weights_stay_compact(body, stored):
    assert_unchanged(applied(body, w=np.ones((8, 8), stored), s=()), passes=FOLD)


def test_a_narrowing_cast_is_folded():
    model = applied("k = Cast<to=10>(w)", "float16[1]", "float16[?, ?]", w=(80, 90))
    assert_becomes(model, "Add", atol=4e-3)


def test_a_lookup_that_would_fail_stays():
    model = applied("k = Gather(w, rows)", w=(3000, 2), rows=np.arange(1, 3001))
    assert operators(optimized(model, FOLD)[0].graph) == ["Gather", "Add"]


def test_old_files_keep_constant_nodes_in_subgraphs():
    text = """(float[1] x, bool c) => (float[1] y) { y = If(c) <
        then_branch = a () => (float[1] p) { k = Constant<value=float[1]{2}>() p = Add(x, k) },
        else_branch = b () => (float[1] q) { q = Neg(x) }> }"""
    assert_unchanged(parse(text, 8, ir_version=3))


def test_a_transposed_weight_is_written_without_being_held(tmp_path, monkeypatch):
    monkeypatch.setattr(views, "SLAB_BYTES", 1 << 20)
    data = np.arange(2048 * 3072, dtype=np.float32).reshape(2048, 3072)
    onnx.save(applied("k = Transpose(w)", w=data), tmp_path / "in.onnx")
    unit = Unit(read_model(tmp_path / "in.onnx"))
    tracemalloc.start()
    run_pipeline([unit], schedule())
    settle_names(unit.model)
    write_model(unit.model, tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2
    (written,) = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert np.array_equal(onnx.numpy_helper.to_array(written), data.T)


def test_folding_ends_when_its_work_is_spent(monkeypatch):
    model = applied("big = Expand(w, dims) k = ReduceMax(big)", w=(1, 9), dims=[5000, 9])
    monkeypatch.setattr(constants, "_MIN_WORK", 0)
    assert_unchanged(model, passes=FOLD)


@pytest.mark.parametrize("as_node", [False, True])
def test_a_sparse_weight_is_not_made_dense(as_node):
    model = applied(
        "n = Neg(w) h = MatMul(x, w) s = Mul(h, two) k = Add(s, n)", x="float[90, 90]", two=()
    )
    values, indices = np.float32([2]), np.int64([7])
    sparse = onnx.helper.make_sparse_tensor(
        onnx.numpy_helper.from_array(values, "w"), onnx.numpy_helper.from_array(indices), [90, 90]
    )
    if as_node:
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse)
        )
    else:
        model.graph.sparse_initializer.append(sparse)
    assert optimized(model)[0].ByteSize() < 1000


@pytest.mark.parametrize(
    "body",
    [
        "b = Constant<value = float {-1e9}>() m = Cast<to=10>(b) s = Add(x, m) y = Softmax(s)",
        "b = Constant<value = float {1e-12}>() m = Cast<to=10>(b) z = Sub(x, x) y = Div(z, m)",
        "b = Constant<value = float[2] {1e-9, 1}>() m = Cast<to=10>(b) z = Div(x, m) y = Mul(z, m)",
        "b = Constant<value = int64 {70000}>() m = Cast<to=10>(b) z = Mul(x, m) y = Div(z, m)",
    ],
)
def test_a_cast_that_leaves_the_range_of_float16_is_not_folded(body):
    model = parse(f"(float16[N, 2] x) => (float16[N, 2] y) {{ {body} }}")
    assert_same_results(model, optimized(model)[0], rtol=1e-2)
