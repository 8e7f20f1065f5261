"""Each lowering against ONNX Runtime, with free dims, so on empty tensors too."""

import numpy as np
import pytest

from tests.lowering.support import assert_lowers, lowered
from tests.support import open_session, parse

CONSTANTS = """<
  float[4] g = {0.5, -1, 2, 1.5}, float[4] v = {1, 2, 3, 4}, float[2] pair = {2, -1},
  float[4] up = {1, 1, 2, 1.5}, float[4] down = {1, 1, 0.6, 0.5}, float two = {2},
  float half = {0.5},
  float root = {-0.5}, int64 one = {1}, int64[1] second = {1}, int64[1] last = {-1},
  int64[2] image = {2, 3}, int64[4] pads = {1, 2, 3, 0}, int64[8] around = {0, 0, 1, 2, 0, 0, 3, 1},
  int64[4] twice = {1, 1, 2, 3}, int64[5] wide = {3, 1, 1, 1, 1}, int64[4] sizes = {2, 4, 12, 3},
  int64[2] parts = {1, 3}, float[6, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9},
  int8[4] zero = {0, 3, -2, 1}, int64[1] four = {4}, int64[0] nothing = {}
>"""
FREE, FIXED = "float[N, 4, H, W] x", "float[2, 4, 6, 6] x"
INTS = "k = Mul(x, x) j = Mul(k, x) i = Cast<to=7>(j) n = Transpose<perm=[0, 1, 3, 2]>(i) "

# The model's opset, its input, its nodes, and the opsets or the forbidden operators to try.
CASES = [
    (
        20,
        FREE,
        "t = Gelu(x) u = Mish(t) y = HardSwish(u)",
        [13, 9, "Gelu Mish HardSwish HardSigmoid"],
    ),
    (20, FREE, 'y = Gelu<approximate="tanh">(x)', [11, "Gelu Pow Tanh"]),
    (20, FREE, "y = Gelu(x)", ["Gelu Erf"]),
    (24, FREE, "y = Swish<alpha=1.5>(x)", [11, "Swish Sigmoid"]),
    (
        18,
        FREE,
        "t = Celu<alpha=2.0>(x) u = Selu(t) y = Softplus(u)",
        [11, "Celu Selu Elu Softplus"],
    ),
    (
        18,
        FREE,
        "t = LeakyRelu(x) u = Softsign(t) y = ThresholdedRelu<alpha=-0.01>(u)",
        [9, "LeakyRelu Softsign Abs Neg"],
    ),
    (18, FREE, "t = Softmax<axis=1>(x) y = LogSoftmax<axis=-2>(t)", [11, 9]),
    (11, FIXED, "t = Softmax<axis=2>(x) y = LogSoftmax(t)", ["Softmax LogSoftmax"]),
    (17, "float[N, S, 4] x", "t, m, y = LayerNormalization(x, g, v)", [11]),
    (23, "float[N, S, 4] x", "y = RMSNormalization(x, g)", [13, 9]),
    (
        21,
        "float[N, 4, 3, 2] x",
        "y = GroupNormalization<num_groups=2>(x, g, v)",
        [18, 11, "GroupNormalization InstanceNormalization"],
    ),
    (18, FIXED, "y = GroupNormalization<num_groups=2>(x, pair, pair)", [13]),
    (15, FREE, "y = BatchNormalization(x, g, g, g, v)", [9, "BatchNormalization"]),
    (
        13,
        FIXED,
        "t = MeanVarianceNormalization(x) y = LpNormalization<axis=1>(t)",
        ["MeanVarianceNormalization LpNormalization"],
    ),
    (18, FREE, "s = Shape<start=1, end=-1>(x) y = ConstantOfShape(s)", [13, "ConstantOfShape"]),
    (
        18,
        "float[A, B, C] x",
        "t = Transpose(x) s = Shape(t) y = Reshape<allowzero=1>(x, s)",
        [13, 11],
    ),
    (
        18,
        "float[A, 2, 2, B] x",
        "a = Shape<end=1>(x) b = Shape<start=3>(x) s = Concat<axis=0>(a, four, b) y = "
        "Reshape<allowzero=1>(x, s)",
        [13],
    ),
    (
        18,
        "float[A, 4, B] x",
        "a = Shape<end=1>(x) b = Shape<start=2>(x) c = Mul(b, four) s = Concat<axis=0>(a, "
        "second, second, c) y = Reshape<allowzero=1>(x, s)",
        [13],
    ),
    (
        18,
        "float[A, B, 4] x",
        "f = Flatten<axis=2>(x) t = Relu(f) u = Softmax(t) a = Shape<end=2>(x) "
        "s = Concat<axis=0>(a, last, second) y = Reshape<allowzero=1>(u, s)",
        [13],
    ),
    (18, FREE, "y, z, t = Split<axis=2, num_outputs=3>(x)", [13, 11, "Split"]),
    (18, FREE, "z, y = Split<axis=1>(x, parts)", [9, "Split", "Split Gather"]),
    (
        18,
        FREE,
        "t = Unsqueeze(x, last) u = Flatten<axis=-2>(t) y = Neg(u)",
        [9, "Unsqueeze Flatten"],
    ),
    (18, FREE, "y = Clip(x, two, half)", [9]),
    (18, FREE, 'y = Clip(x, "", "")', [9]),
    (18, FREE, "y = Trilu(x, one)", [11, 9]),
    (18, FREE, "y = Pad(x, pads, two, image)", [11, 9]),
    (19, FREE, 'y = Pad<mode="wrap">(x, around)', [11]),
    (18, FREE, 'y = Pad<mode="reflect">(x, around)', ["Pad"]),
    (18, FREE, 'y = Pad<mode="edge">(x, around)', ["Pad"]),
    (18, FREE, "y = Pad(x, around, two)", ["Pad"]),
    (
        18,
        FREE,
        't = DepthToSpace<blocksize=2, mode="CRD">(x) y = SpaceToDepth<blocksize=2>(t)',
        [10, "DepthToSpace SpaceToDepth"],
    ),
    (18, FREE, "y = Tile(x, twice)", ["Tile", "Tile Concat"]),
    (18, FREE, "y = Expand(x, wide)", ["Expand", "Expand Mul"]),
    (18, FIXED, "y = Slice(x, last, second, second, last)", [9, "Slice"]),
    (18, FREE, "y = Gather<axis=1>(x, last)", ["Gather"]),
    (18, FREE, "i = ArgMax<axis=1>(x) y = GatherElements<axis=1>(x, i)", [10]),
    (18, FREE, "t = Round(x) y = ArgMin<axis=1, select_last_index=1>(t)", [11, 10]),
    (18, FREE, "y = ReduceSumSquare<noop_with_empty_axes=1>(x, nothing)", [11]),
    (
        18,
        FREE,
        "t = ReduceL1(x, second) u = ReduceL2(t, last) y = ReduceMean(u)",
        [9, "ReduceL1 ReduceL2 ReduceMean"],
    ),
    (20, FREE, "b = Greater(x, two) y = ReduceMax(b, second)", [11]),
    (
        18,
        FIXED,
        "t = ReduceMin(x, last) u = ReduceLogSumExp(t, second) y = GlobalAveragePool(u)",
        ["ReduceMin ReduceLogSumExp GlobalAveragePool"],
    ),
    (18, FIXED, "t = CumSum(x, one) y = CumSum<reverse=1, exclusive=1>(t, one)", [10]),
    (
        19,
        "float[N, 4, 5, 4] x",
        "y = AveragePool<kernel_shape=[2, 2], dilations=[2, 1], pads=[1, 0, 0, 1]>(x)",
        [11],
    ),
    (18, FIXED, "y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(x)", [9]),
    (
        18,
        FIXED,
        "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, pads=[1, 1, 1, "
        "1], count_include_pad=1>(x)",
        [9],
    ),
    (18, FREE, 'y = Resize<mode="linear", axes=[3, 2]>(x, , , image)', [13, 11]),
    (
        18,
        FREE,
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , up)',
        [10, 9],
    ),
    (18, FIXED, 'y = Resize<mode="cubic", antialias=1>(x, , down)', [11]),
    (18, FIXED, 'y = Resize<mode="linear">(x, , , sizes)', [9, "Resize"]),
    (
        18,
        "float[N, 4, 3, 5] x, float[N, H, W, 2] p",
        'y = GridSample<padding_mode="reflection">(x, p)',
        [11],
    ),
    (18, "float[N, S, 6] x", 'y = Einsum<equation="bsk,kn->bns">(x, w)', [11, "Einsum"]),
    (
        18,
        "float[2, 3, 4, 5] x, float[2, 1, 6, 5] k",
        'y = Einsum<equation="bhid,bhjd->bij">(x, k)',
        [11],
    ),
    (18, "float[2, 3, 3] x, float[3] k", 'y = Einsum<equation="...ii,i">(x, k)', [11]),
    (18, "float[6, N] x", "y = Gemm<transA=1, alpha=2.0>(x, w)", [9, "Gemm"]),
    (18, FREE, "t = Pow(x, one) u = Abs(t) y = Pow(u, root)", [11, "Pow"]),
    (18, FREE, "t = Clip(x, half, two) y = Sum(t, x, x)", [9, "Clip Sum", "Clip Max Min"]),
    (
        18,
        "float[N, 4, H, H] x",
        INTS + "m = Max(i, n) r = Relu(m) d = Sub(last, r) y = Mod(i, d)",
        [11, 9],
    ),
    (
        18,
        "float[N, 4, H, H] x",
        INTS + "a = BitwiseXor(i, n) b = BitwiseNot(i) y = BitwiseAnd(a, b)",
        [11],
    ),
    (19, FREE, "q = QuantizeLinear(x, v, zero) y = DequantizeLinear(q, v, zero)", [13, 11, 9]),
    (17, "float[N, 6, 1] x", "y = DFT<onesided=1>(x)", [11]),
    (18, "float[N, S, 4] x", "t, m = Dropout(x) y = CastLike(m, x)", [11]),
]


@pytest.mark.parametrize(("source", "inputs", "nodes", "goals"), CASES, ids=lambda v: str(v)[:40])
def test_results_stay(source, inputs, nodes, goals):
    assert_lowers(f"({inputs}) => (y) {CONSTANTS} {{ {nodes} }}", source, *goals, atol=1e-4)


SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.5, 0.5, 1.5, 2.5, -3, 1e30, -1e30, 1e-10])


@pytest.mark.parametrize(
    ("node", "goal"),
    [
        ("GreaterOrEqual(a, b)", 11),
        ("LessOrEqual(a, b)", 9),
        ("Equal(a, b)", 9),
        ("IsInf<detect_negative=0>(a)", 9),
        ("Round(a)", 9),
        ("IsNaN(a)", "IsNaN"),
        ("Max(a, b)", "Max"),
        ("Clip(a)", "Clip"),
        ("Erf(a)", "Erf"),
        ("Softplus(a)", "Softplus"),
        ("LeakyRelu(a)", "LeakyRelu"),
        ("Elu(a)", "Elu"),
        ("Trilu(a)", 11),
        ("ReduceLogSumExp(b)", "ReduceLogSumExp"),
    ],
)
def test_nan_and_infinities_come_out_as_before(node, goal):
    original = parse(f"(float[N, N] a, float[N, N] b) => (y) {{ y = {node} }}")
    result = lowered(original, goal) if isinstance(goal, int) else lowered(original, forbid=[goal])
    feed = dict(zip("ab", np.meshgrid(SPECIAL, SPECIAL), strict=True))
    if node.startswith("Reduce"):
        feed["b"] = np.full((2, 2), -np.inf, np.float32)
    want, got = (open_session(model).run(None, feed)[0] for model in (original, result))
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-7, strict=True)
