"""float16: what stays in float32, and how few Casts it takes."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

from graphopt.precision.min_cut import smallest_side
from tests.precision.support import MLP, MLP_WEIGHTS, Lowered, normal, weighted


def halved(lowered):
    """The operators that give float16."""
    infos = lowered.model.graph.value_info
    names = {i.name for i in infos if i.type.tensor_type.elem_type == TensorProto.FLOAT16}
    nodes = lowered.model.graph.node
    return [n.op_type for n in nodes if n.output[0] in names and n.op_type != "Cast"]


def test_a_chain_of_layers_takes_two_casts():
    original = weighted(MLP, **MLP_WEIGHTS)
    lowered = Lowered(original, "float16")
    assert lowered.operators == ["Cast", "MatMul", "Add", "Relu", "MatMul", "Cast"]
    assert lowered.model.graph.input == original.graph.input
    assert 0 < lowered.error(x=normal(5, 64)) < 0.002
    assert lowered.model.ByteSize() < 0.52 * original.ByteSize()


@pytest.mark.parametrize(
    ("perm", "is_halved"), [([1, 0, 2], False), ([1, 2, 0], False), ([2, 0, 1], True)]
)
def test_a_transpose_that_would_crash_the_runtime_stays_in_float32(perm, is_halved):
    text = f"""(float[64,64,64] x) => (float[64,64,64] y) {{
        h = MatMul(x, v)  t = Transpose<perm={perm}>(h)  y = MatMul(t, w) }}"""
    lowered = Lowered(weighted(text, w=(64, 64), v=(64, 64)), "float16")
    assert ("Transpose" in halved(lowered)) == is_halved


def test_a_float16_interface_takes_no_casts():
    types = {"x": "float16", "y": "float16"}
    assert "Cast" not in Lowered(weighted(MLP, **MLP_WEIGHTS), "float16", dtype=types).operators


@pytest.mark.parametrize(
    ("inputs", "mask", "feed"),
    [
        ("bool[N,64] m", "b = Where(m, zero, low)", np.zeros((2, 64), bool)),
        ("float[N,64] m", "b = Identity(m)", np.full((2, 64), -3e38, np.float32)),
    ],
)
def test_a_row_that_is_all_masked_gives_no_nan(inputs, mask, feed):
    text = f"""(float[N,64] x, {inputs}) => (float[N,64] y)
        <float zero = {{0}}, float low = {{-3e38}}> {{
        s = MatMul(x, w)  {mask}  t = Add(s, b)  p = Softmax(t)  y = MatMul(p, v) }}"""
    lowered = Lowered(weighted(text, w=(64, 64), v=(64, 64)), "float16")
    assert halved(lowered) == ["MatMul", "MatMul"]
    assert lowered.error(x=normal(2, 64), m=feed) < 0.002


@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_a_norm_and_its_epsilon_stay_in_float32(size):
    text = """(float[N,64] x) => (float[N,64] y) <float eps = {1e-12}, int64[1] last = {-1}> {
        h = MatMul(x, w)  q = Mul(h, h)  m = ReduceMean(q, last)  e = Add(m, eps)  r = Sqrt(e)
        n = Div(h, r)  y = MatMul(n, v) }"""
    lowered = Lowered(weighted(text, w=(64, 64), v=(64, 64)), "float16")
    assert halved(lowered) == ["MatMul", "MatMul"]
    assert lowered.error(x=normal(3, 64) * np.float32([[size], [size], [0]])) < 0.002


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_angles_of_positions_stay_in_float32(kind):
    text = f"""({kind}[N,1] x) => (float[N,64] y) {{
        p = Cast<to=1>(x)  a = MatMul(p, rates)  s = Sin(a)  y = MatMul(s, w) }}"""
    lowered = Lowered(weighted(text, rates=(1, 64), w=(64, 64)), "float16")
    assert lowered.layers == {"float16": 1, "float": 1}
    assert lowered.error(x=np.array([[4097], [100001]], kind.replace("float", "float32"))) < 0.002


def test_a_mask_that_a_branch_returns_stays_in_float32():
    text = """(float[N,64] x, bool c) => (float[N,64] y) <float low = {-1e9}> {
        m = If(c) <then_branch = a () => (float[N,64] p) { p = Mul(x, low) },
                   else_branch = b () => (float[N,64] q) { q = MatMul(x, v) }>
        y = MatMul(m, w) }"""
    lowered = Lowered(weighted(text, w=(64, 64), v=(64, 64)), "float16")
    assert lowered.layers == {"float16": 1, "float": 1}
    assert all(lowered.error(x=normal(2, 64), c=np.array(c)) < 0.002 for c in (True, False))


def test_scales_and_shapes_need_no_cast():
    text = """(float[N,8,4,4] x) => (float[N,16,8,8] y, int64[4] s) <float[4] k = {1, 1, 2, 2}> {
        a = Conv(x, w)  s = Shape(a)  r = Resize(a, "", k)  y = Conv(r, v) }"""
    lowered = Lowered(weighted(text, w=(16, 8, 1, 1), v=(16, 16, 1, 1)), "float16")
    assert lowered.operators.count("Cast") == 2
    assert lowered.error(x=normal(2, 8, 4, 4)) < 0.002


def test_tiny_weights_stay_in_float32():
    lowered = Lowered(weighted(MLP, w=normal(64, 96) * 1e-8, c=(96,), v=(96, 64)), "float16")
    assert list(lowered.kept) == ["first"]


@pytest.mark.parametrize("seed", range(40))
def test_the_cut_is_the_least_and_then_the_smallest(seed):
    rng = np.random.default_rng(seed)
    groups = [set(rng.choice(11, rng.integers(2, 4)).tolist()) for _ in range(14)]
    inside, free = {0, 1}, range(2, 9)

    def cost(side):
        return sum(bool(group & side and group - side) for group in groups), len(side)

    sides = (inside | set(s) for n in range(8) for s in itertools.combinations(free, n))
    assert cost(smallest_side(groups, inside, free)) == min(map(cost, sides))


def test_a_quantized_layer_stays_as_it_is():
    text = """(float[N,64] x) => (float[N,64] y) <float scale = {0.1}> {
        w = DequantizeLinear(q, scale)  y = MatMul(x, w) }"""
    lowered = Lowered(weighted(text, q=(normal(64, 64) * 9).astype(np.int8)), "float16")
    assert lowered.operators == ["DequantizeLinear", "MatMul"]


def test_attention_gets_one_type_for_all_its_inputs():
    text = """(float[1,N,64] x) => (float[1,N,64] y) {
        q = MatMul(x, w)  k = MatMul(x, v)  u = Tanh(x)
        a = Attention<q_num_heads=2, kv_num_heads=2>(q, k, u)  y = MatMul(a, w) }"""
    lowered = Lowered(weighted(text, opset=23, w=(64, 64), v=(64, 64)), "float16")
    assert "Attention" in halved(lowered)
    assert lowered.error(x=normal(1, 5, 64)) < 0.005
