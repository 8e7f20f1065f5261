"""int8 and int4: every kind of layer stays close, shrinks, and gets the runtime's fast kernels."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import graphopt
from tests.precision.support import MLP, MLP_WEIGHTS, Lowered, normal, weighted

FORMS = [("int8", None, 0.03), ("int4", None, 0.15), ("int4", "onnxruntime", 0.15)]
IDS = np.array([[3, 0, 59], [7, 7, -1]])

LAYERS = {
    "matmul": ("(float[N,3,64] x) => (float[N,3,48] y) { y = MatMul(x, w) }", {"w": (64, 48)}),
    "vector": ("(float[64] x) => (float[48] y) { y = MatMul(x, w) }", {"w": (64, 48)}),
    "odd sizes": ("(float[N,71] x) => (float[N,37] y) { y = MatMul(x, w) }", {"w": (71, 37)}),
    "several bands": (
        "(float[N,330] x) => (float[N,601] y) { y = MatMul(x, w) }",
        {"w": (330, 601)},
    ),
    "transposed gemm": (
        "(float[N,331] x) => (float[N,601] y) { y = Gemm<transB=1>(x, w, c) }",
        {"w": (601, 331), "c": (601,)},
    ),
    "scaled gemm": (
        "(float[64,N] x) => (float[N,40] y) { y = Gemm<transA=1, alpha=0.5, beta=3.0>(x, w, c) }",
        {"w": (64, 40), "c": (40,)},
    ),
    "weight on the left": (
        "(float[64,N] x) => (float[40,N] y) { y = MatMul(w, x) }",
        {"w": (40, 64)},
    ),
    "batch of weights": (
        "(float[2,N,32] x) => (float[2,N,40] y) { y = MatMul(x, w) }",
        {"w": (2, 32, 40)},
    ),
    "conv": (
        "(float[N,8,6,6] x) => (float[N,32,4,4] y) { y = Conv(x, w, c) }",
        {"w": (32, 8, 3, 3), "c": (32,)},
    ),
    "lstm": (
        '(float[4,N,32] x) => (float[1,N,32] y) { "", y = LSTM<hidden_size=32>(x, w, r) }',
        {"w": (1, 128, 32), "r": (1, 128, 32)},
    ),
    "shared": (
        "(float[N,64] x) => (float[N,64] y) { a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, w) }",
        {"w": normal(64, 64) / 16},
    ),
    "loop": (
        """(float[N,64] x) => (float[N,64] y) <int64 turns = {20}> {
            y = Loop(turns, "", x) <
            body = b (int64 i, bool go, float[N,64] h) => (bool on, float[N,64] k) {
                on = Identity(go)  m = MatMul(h, w)  k = Add(m, x) }> }""",
        {"w": normal(64, 64) / 16},
    ),
}


def feed_for(model):
    dims = model.graph.input[0].type.tensor_type.shape.dim
    return normal(*(dim.dim_value or 5 for dim in dims))


@pytest.mark.parametrize(("precision", "target", "bound"), FORMS)
@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_layer_shrinks_and_stays_close(kind, precision, target, bound):
    text, weights = LAYERS[kind]
    original = weighted(text, **weights)
    lowered = Lowered(original, precision, target=target)
    assert 0 < lowered.error(x=feed_for(original)) < bound
    assert lowered.model.ByteSize() < 0.4 * original.ByteSize()


@pytest.mark.parametrize(
    ("precision", "target", "kernel"),
    [
        ("int8", None, "DynamicQuantizeMatMul"),
        ("int4", None, "MatMulNBits"),
        ("int4", "onnxruntime", "MatMulNBits"),
    ],
)
def test_the_runtime_runs_a_layer_and_its_bias_as_one_kernel(precision, target, kernel, tmp_path):
    tokens = weighted(MLP.replace("N,64", "N,3,64"), **MLP_WEIGHTS)
    lowered = Lowered(tokens, precision, target=target)
    assert lowered.as_run(tmp_path) == [kernel, "Relu", kernel]
    assert any(node.domain for node in lowered.model.graph.node) == (target is not None)
    assert lowered.results(x=normal(0, 3, 64))[2][0].shape == (0, 3, 64)


@pytest.mark.parametrize("rows", [1, 7])
def test_no_pair_of_products_saturates(rows):
    """Without VNNI, 255 * 127 * 2 would be cut to 32767, which halves the result."""
    text = "(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }"
    signs = np.where(np.arange(64) % 2, 1, -1).astype(np.float32)
    lowered = Lowered(weighted(text, w=np.ones((64, 1), np.float32) * signs), "int8")
    (codes,) = lowered.stored(TensorProto.INT8)
    assert np.abs(codes[::2].astype(int) + codes[1::2]).max() in (126, 127, 128)
    assert lowered.error(x=np.ones((rows, 64), np.float32)) < 0.01


def test_each_channel_has_its_own_scale():
    text = "(float[N,64] x) => (float[N,300] y) { y = MatMul(x, w) }"
    sizes = np.logspace(-9, 1, 300, dtype=np.float32)
    sizes[5] = 0
    expected, _, actual = Lowered(weighted(text, w=normal(64, 300) * sizes), "int8").results(
        x=normal(20, 64)
    )
    errors = np.linalg.norm(actual[0] - expected[0], axis=0)
    assert (errors <= 0.04 * np.linalg.norm(expected[0], axis=0)).all()


def test_a_huge_activation_spoils_only_its_own_row():
    text = "(float[N,128] x) => (float[N,32] y) { y = MatMul(x, w) }"
    x = normal(4, 128)
    x[0, 0], x[1] = 1000, 0
    expected, _, actual = Lowered(weighted(text, w=(128, 32)), "int8").results(x=x)
    np.testing.assert_allclose(actual[0][1:], expected[0][1:], atol=0.1)


def test_siblings_share_one_quantized_input():
    text = """(float[N,64] x) => (float[N,64] a, float[N,64] b) {
        a = MatMul(x, w)  b = MatMul(x, v) }"""
    lowered = Lowered(weighted(text, w=(64, 64), v=(64, 64)), "int8")
    assert lowered.operators.count("DynamicQuantizeLinear") == 1
    assert lowered.operators.count("MatMulInteger") == 2


@pytest.mark.parametrize(
    ("axis", "shape", "result"), [(0, (60, 48), "2,3,48"), (1, (48, 60), "48,2,3")]
)
def test_an_embedding_is_restored_after_the_lookup(axis, shape, result):
    text = f"(int64[2,3] x) => (float[{result}] y) {{ y = Gather<axis={axis}>(w, x) }}"
    lowered = Lowered(weighted(text, w=shape), "int8")
    assert lowered.operators == ["Gather", "Gather", "Cast", "Mul"]
    assert lowered.error(x=IDS) < 0.01


def test_a_large_embedding_gets_int4_on_onnx_runtime():
    text = "(int64[2,3] x) => (float[2,3,288] y) { y = Gather(w, x) }"
    lowered = Lowered(weighted(text, w=(8192, 288)), "int4", target="onnxruntime")
    assert lowered.operators == ["GatherBlockQuantized"]
    assert lowered.error(x=IDS) < 0.1


def test_a_tied_embedding_is_stored_once(tmp_path):
    text = """(int64[2,3] x) => (float[2,3,4000] y) {
        e = Gather(w, x)  t = Transpose<perm=[1,0]>(w)  y = MatMul(e, t) }"""
    lowered = Lowered(weighted(text, w=(4000, 64)), "int8")
    assert [codes.shape for codes in lowered.stored(TensorProto.INT8)] == [(4000, 64)]
    assert "Transpose" not in lowered.as_run(tmp_path)
    assert lowered.error(x=IDS) < 0.02


def test_token_scores_stay_at_int8_under_int4():
    text = "(float[N,32] x) => (float[N,8192] y) { y = MatMul(x, w) }"
    assert Lowered(weighted(text, w=(32, 8192)), "int4").kept["w"].precision == "int8"


@pytest.mark.parametrize(("length", "count"), [(256, 1), (64, 0), ("T", 0)])
def test_only_long_attention_gets_int8_scores(length, count):
    text = f"""(float[2,{length},32] x, float[2,32,{length}] k) => (float[2,{length},{length}] y) {{
        s = MatMul(x, k)  y = Softmax(s) }}"""
    lowered = Lowered(weighted(text), "int8")
    assert lowered.operators.count("MatMulInteger") == count
    if count:
        assert lowered.error(x=normal(2, 256, 32) / 6, k=normal(2, 32, 256, seed=2)) < 0.03


@pytest.mark.parametrize(("precision", "target", "bound"), FORMS)
def test_a_float16_model_keeps_its_types(precision, target, bound):
    text = "(float16[N,64] x) => (float16[N,48] y) { y = Gemm(x, w, c) }"
    original = weighted(text, w=normal(64, 48).astype(np.float16), c=np.ones(48, np.float16))
    lowered = Lowered(original, precision, target=target)
    assert lowered.layers == {precision: 1}
    assert lowered.error(x=normal(3, 64).astype(np.float16)) < bound


@pytest.mark.parametrize("precision", ["float16", "int8", "int4"])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -1e9])
def test_a_weight_with_an_odd_value_stays(precision, odd):
    w = normal(64, 64)
    w[60, 3] = odd
    lowered = Lowered(
        weighted("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=w), precision
    )
    assert lowered.operators == ["MatMul"]
    assert "range" in lowered.report.precision.kept[0].reason


@pytest.mark.parametrize("precision", ["float16", "int8", "int4"])
def test_what_is_computed_from_sizes_stays_exact(precision):
    text = """(float[N] x) => (int64[1,64] y) <int64[2] to = {1, 64}> {
        n = Shape(x)  f = Cast<to=1>(n)  e = Expand(f, to)  m = MatMul(e, w)  y = Cast<to=7>(m) }"""
    assert Lowered(weighted(text, w=(64, 64)), precision).error(x=normal(2501)) == 0


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_table_of_indices_stays_exact(precision):
    text = "(int64[2,3] x) => (int64[2,3,32] y) { g = Gather(w, x)  y = Cast<to=7>(g) }"
    table = np.arange(60 * 32, dtype=np.float32).reshape(60, 32) / 2
    assert Lowered(weighted(text, w=table), precision).error(x=IDS) == 0


def test_a_masked_input_is_not_quantized():
    text = """(float[N,64] x, bool[N,64] keep) => (float[N,64] y) <float low = {-1e9}> {
        m = Where(keep, x, low)  y = MatMul(m, w) }"""
    assert Lowered(weighted(text, w=(64, 64)), "int8").layers == {"int8-weights": 1}


def test_a_small_weight_stays_and_the_report_says_so():
    text = "(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }"
    lowered = Lowered(weighted(text, w=(8, 8)), "int8")
    assert lowered.operators == ["MatMul"]
    assert [finding.code for finding in lowered.report.findings] == ["precision-unchanged"]


@pytest.mark.parametrize("precision", ["float16", "int8", "int4"])
def test_a_weight_is_never_in_memory_whole(precision, tmp_path):
    text = "(float[N,2048] x) => (float[N,2048] y) { y = MatMul(x, w) }"
    onnx.save(weighted(text, w=np.tile(normal(64, 2048), (32, 1))), tmp_path / "in.onnx")
    result = graphopt.optimize(tmp_path / "in.onnx", precision=precision)
    tracemalloc.start()
    try:
        result.save(tmp_path / "out.onnx")
        assert tracemalloc.get_traced_memory()[1] < 2048 * 2048
    finally:
        tracemalloc.stop()
