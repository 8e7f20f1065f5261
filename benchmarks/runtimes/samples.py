"""For each operator a plain use, and a probe for each form that some runtime may refuse."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from onnx.parser import parse_graph

from benchmarks.runtimes.probes import Fed, Probe, Same, w, x
from graphopt.ir import DType

PLAIN: dict[str, Probe] = {}
FORMS: dict[str, list[tuple[str, Probe]]] = defaultdict(list)

_latest: list[Probe] = []


def plain(op_types: str, *operands: Any, **settings: Any) -> None:
    _latest[:] = [Probe(op_type).but(*operands, **settings) for op_type in op_types.split()]
    PLAIN.update((probe.op_type, probe) for probe in _latest)
    form("dynamic(inputs)", dynamic=True)


def form(text: str, *operands: Any, **settings: Any) -> None:
    """A variation of the operators last named. A form may have several, and must pass all."""
    for probe in _latest:
        FORMS[probe.op_type].append((text, probe.but(*operands, **settings)))


IMAGE, CUBE, ROWS = x(2, 4, 6, 6), x(2, 3, 4), x(3, 4)
MASK = np.arange(24).reshape(2, 3, 4) % 5 < 2
VECTOR_IN_MATRIX = "computed_rank(inputs) = 1 and rank(outputs) > 1"
VECTORS = "rank(outputs) = 1 and not size(outputs) = 1"
STRETCHED_BLOCK = "broadcast(inputs) and rank(outputs) > 2 and not size(inputs) = 1"
BINARY = "Add Sub Mul Div Max Min Sum Mean Pow Equal Less Greater LessOrEqual GreaterOrEqual"
U8, I8 = np.uint8, np.int8

# Elementwise

plain("Abs Atan Asinh Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor HardSigmoid HardSwish", CUBE)
plain("Identity IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh", CUBE)
plain("Softplus Softsign ThresholdedRelu Not BitwiseNot", CUBE)
plain("Acos Asin Atanh Log Log1p Reciprocal Sqrt Tan", x(2, 3, 4, low=0.1, high=0.9))
plain("Acosh", x(2, 3, 4, low=1.1))
plain("Dropout", x(2, 3), then="Add")
plain("Tanh", CUBE)
plain("Swish", CUBE, alpha=1.5)
plain("Gelu", CUBE)
form("approximate = tanh", approximate="tanh")
plain("Clip", CUBE, min=Same(1), max=Same(2))
form("not given(min)", min=None)
form("not given(max)", max=None)
form("crossed()", min=Same(3))
form("computed(min)", min=Fed(-1.0))
form("computed(max)", max=Fed(1.5))
plain("Cast", CUBE, to=1)
CUTTING = "not integer() and type() != bool and integer(outputs)"
form(f"{CUTTING} and not source() = Floor", to=int(DType.INT64))
for narrow in (DType.UINT8, DType.INT8):
    form(f"integer() and type(outputs) = {narrow}", Fed([[300, -200]]), to=int(narrow))
form("type() != bool and type(outputs) = bool", to=int(DType.BOOL))
form("type(outputs) = float8_e4m3fn", Fed([[1e6, -1e6]]), to=int(DType.FLOAT8E4M3FN))
plain("CastLike", CUBE, Fed([1.0]))
plain("PRelu", IMAGE, w(4, 1, 1))
form("rank() < 4 and size(slope) > 1", CUBE, w(4))
form("computed(slope)", IMAGE, x(4, 1, 1))
form("rank(slope) = 1 and size(slope) > 1", x(2, 4, 4, 4), w(4))

for names, settings in (
    (BINARY, {}),
    ("And Or Xor BitwiseAnd BitwiseOr BitwiseXor", {}),
    ("Mod", {"fmod": 1}),
    ("BitShift", {"direction": "LEFT"}),
):
    plain(names, x(2, 3, 4, low=0.5), x(2, 3, 4, low=0.5), **settings)
    form("constant(inputs)", x(2, 3, 4, low=0.5), w(3, 1, low=0.5))
    form("broadcast(inputs)", x(2, 1, 4, low=0.5), x(3, 1, low=0.5))
    form(STRETCHED_BLOCK, x(2, 3, 4, low=0.5), x(2, 1, 4, low=0.5))
    form(VECTOR_IN_MATRIX, x(4, 4, low=0.5), x(4, low=0.5))
    form(VECTOR_IN_MATRIX, Fed([[1.0, 2.0], [2.0, 2.0]]), Fed([1.0, 2.0]))
    form(VECTORS, x(4, low=0.5), w(4, low=0.5))
    form("fmod = 1", CUBE, CUBE, fmod=1)
    form("count(inputs) > 2", CUBE, CUBE, CUBE)
    form("count(inputs) > 2 and broadcast(inputs)", CUBE, x(1, 3, 1), CUBE)
    form("integer(inputs) and constant(inputs)", CUBE, w(3, 1), dtype=DType.INT64)
plain("Where", Fed(MASK), CUBE, CUBE)
form(VECTOR_IN_MATRIX, Fed(MASK[0, :, :3]), x(3, 3), x(3))
form(VECTORS, Fed(MASK[0, 0]), x(4), w(4))
form("broadcast(inputs)", Fed(MASK[:, :1]), w(), CUBE)
form("integer() and constant(inputs)", Fed(MASK), w(1), CUBE, dtype=DType.INT64)

# Shapes and layout

plain("Reshape", CUBE, shape=[0, 2, -1])
form("computed(shape)", shape=Fed([4, 6]))
form("rank() = 0", x(), shape=[1, 1])
form("rank(outputs) = 0", x(1, 1), shape=np.zeros(0, np.int64))
form("allowzero = 1", shape=[4, 6], allowzero=1)
plain("Flatten", IMAGE)
form("axis = 0", axis=0)
form("axis > 1", axis=2)
form("axis > 1 and rank() < 4", CUBE, axis=3)
form("axis > 3", axis=4)
form("rank() < 2", x(4))
form("axis < 0", axis=-1)
plain("Squeeze", x(2, 1, 3, 1), axes=[1])
form("len(axes) > 1", axes=[1, 3])
form("axes < 0", axes=[-1])
form("not given(axes)", axes=None)
form("not given(axes) and dynamic()", x(2, 1, 3), axes=None, dynamic=True, then="Add")
form("rank(outputs) = 0", x(1, 1), axes=[0, 1])
plain("Unsqueeze", CUBE, axes=[1])
form("len(axes) > 1", axes=[0, 2])
form("axes < 0", axes=[-1])
form("rank() = 0", x(), axes=[0])
form("computed(axes)", axes=Fed([1]))
plain("Transpose", CUBE, perm=[1, 2, 0])
form("not given(perm)", perm=None)
plain("Expand", x(2, 1, 4), shape=[2, 3, 4])
form("computed(shape)", shape=Fed([2, 3, 4]))
form("rank() = 1 and rank(outputs) > 1", x(4), shape=[2, 4])
form("shape = 1", shape=[1, 3, 1])
plain("Tile", x(1, 3, 4), repeats=[2, 1, 1])
form("repeats > 1", CUBE, repeats=[1, 2, 3])
form("computed(repeats)", repeats=Fed([1, 2, 3]))
plain("Concat", CUBE, x(2, 5, 4), axis=1)
form("axis < 0", axis=-2)
form("constant(inputs)", w(2, 1, 4), CUBE)
form("integer() and constant(inputs)", w(2, 1, 4), CUBE, dtype=DType.INT64)
form("constant(inputs) and front(axis) = 0", CUBE, w(1, 3, 4), axis=0)
form("rank() = 1 and axis < 0", x(2), x(3), axis=-1)
form("size(inputs) = 0", CUBE, x(2, 0, 4))
plain("Split", x(2, 6, 4), axis=1, outputs=2)
form("axis < 0", axis=-1)
form("rank() = 1 and axis < 0", x(4), axis=-1)
form("given(split)", split=[2, 4])
form("computed(split)", split=Fed([2, 4]))
plain("Slice", x(2, 6, 4), starts=[1], ends=[4], axes=[1])
form("axes < 0", axes=[-2])
form("starts < 0", starts=[-3], ends=[2**63 - 1])
form("ends < 0", ends=[-1])
form("len(axes) > 1", starts=[1, 1], ends=[2, 3], axes=[0, 2])
form("not given(axes)", starts=[1, 1], ends=[2, 3], axes=None)
form("steps > 1", steps=[2])
form("steps < 0", starts=[4], ends=[1], steps=[-1])
form("computed(starts)", starts=Fed([1]))
form("computed(ends)", ends=Fed([4]))
plain("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 2, 1])
for mode in ("reflect", "edge", "wrap"):
    form(f"mode = {mode}", mode=mode)
    form(f"mode = {mode} and rank() != 4", CUBE, pads=[0, 0, 1, 0, 0, 2], mode=mode)
    form(f"mode = {mode} and leading(pads)", pads=[1, 0, 0, 0, 0, 1, 0, 0], mode=mode)
form("pads < 0", pads=[0, 0, -1, 2, 0, 0, 2, 1])
form("size(outputs) = 0", ROWS, pads=[-1, 0, -2, 1])
form("given(axes)", pads=[1, 2], axes=[2])
form("constant_value != 0", constant_value=Same(2))
form("computed(pads)", pads=Fed([0, 0, 1, 2, 0, 0, 2, 1]))
plain("DepthToSpace SpaceToDepth", x(1, 8, 4, 4), blocksize=2)
form("mode = CRD", mode="CRD")
plain("Trilu", CUBE)
plain("Size", CUBE)
plain("Shape", CUBE, then="Reshape")
form("start != 0", x(1, 3, 4), start=1)
form("given(end)", x(2, 3, 1), end=2)
plain("ConstantOfShape", [2, 3], then="Add")
form("computed(input)", Fed([2, 3]))
plain("Range", Same(1), Same(7), Same(2), then="Add")
form("computed(limit)", 1, Fed(7), 2, then="")

# Indexing

plain("Gather", CUBE, [2, 0], axis=2)
form("back(axis) != -1", axis=1)
form("rank(indices) = 0", CUBE, 1)
form("rank(indices) > 1", CUBE, [[2, 0], [1, 1]])
form("rank() = 1", x(4), [[1, 2]], axis=0)
form("computed_rank(indices) = 1", ROWS, Fed([1, 2]), axis=0)
form("indices < 0", CUBE, [-1, 0])
form("axis < 0", axis=-1)
form("computed(indices)", w(3, 4), Fed([[2, 0], [1, 1]]), axis=0)
form("integer() and constant(data)", w(3, 4), Fed([[2, 0]]), axis=0, dtype=DType.INT64)
form("type() = string and back(axis) != -1", ROWS, 1, axis=0, dtype=DType.STRING)
plain("GatherElements", ROWS, [[2, 0, 1, 1]])
form("computed(indices)", ROWS, Fed([[2, 0, 1, 1]]))
form("indices < 0", ROWS, [[-1, 0, 1, 1]])
plain("GatherND", CUBE, [[1, 2], [0, 1]])
form("computed(indices)", CUBE, Fed([[1, 2], [0, 1]]))
form("batch_dims > 0", CUBE, [[1], [2]], batch_dims=1)
plain("ScatterElements Scatter", ROWS, [[2, 0, 1, 1]], x(1, 4))
form("reduction != none", reduction="add")
plain("ScatterND", ROWS, [[2], [0]], x(2, 4))
form("rank(indices) = 1", ROWS, [2], x(4))
form("rank(updates) < 2", ROWS, [[2, 1], [0, 3]], x(2))
form("rank() = 1", x(4), [[0]], x(1))
form("reduction != none", reduction="add")
plain("OneHot", Fed([0, 2, 1]), 3, Same([0, 1]))
plain("NonZero", CUBE)
plain("TopK", CUBE, K=[2], outputs=2)
form("computed(K)", K=Fed([2]))
form("largest = 0", largest=0)

# Reductions and normalizations

plain(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSumSquare ReduceSum",
    x(2, 3, 2, low=0.5),
    axes=[1],
)
form("axes < 0", axes=[-1])
form("len(axes) > 1", axes=[0, 2])
form("len(axes) > 2", x(6, 4, 4, 3, low=0.5, high=1.5), axes=[1, 2, 3])
form("len(axes) > 1 and size(outputs) = 1", x(2, 2, low=0.5), axes=[0, 1])
form("rank() = 1 and axes < 0", x(4, low=0.5), axes=[-1])
form("dim(axes) = 1", x(1, 3, 2, low=-3, high=-0.5), axes=[0])
form("computed(axes)", axes=Fed([1]))
form("size() = 0", x(2, 0, 4))
form("keepdims = 0", keepdims=0)
form("not given(axes)", axes=None)
_HUGE = x(2, 3, 2, low=1000, high=1003)  # Their Exp overflows, though the result doesn't.
FORMS["ReduceLogSumExp"].append(("not integer()", PLAIN["ReduceLogSumExp"].but(_HUGE)))
plain("ArgMax ArgMin", CUBE, axis=1)
form("axis < 0", axis=-1)
form("rank() = 1 and axis < 0", x(4), axis=-1)
form("keepdims = 0", keepdims=0)
plain("CumSum", CUBE, axis=2)
form("back(axis) != -1", axis=1)
form("axis < 0", axis=-1)
form("rank() = 1 and axis < 0", x(4), axis=-1)
form("reverse = 1", reverse=1)
form("exclusive = 1", exclusive=1)
plain("Softmax LogSoftmax Hardmax", CUBE, axis=2)
form("back(axis) != -1", axis=1)
form("axis < 0", axis=-1)
form("rank() = 1 and axis < 0", x(4), axis=-1)
form("not given(axis) and rank() > 2", axis=None)
plain("LayerNormalization", CUBE, w(4), w(4))
form("not given(B)", CUBE, w(4))
form("back(axis) != -1", CUBE, w(3, 4), w(3, 4), axis=1)
form("computed(Scale)", CUBE, x(4), w(4))
form("computed(B)", CUBE, w(4), x(4))
form("count(outputs) > 1", outputs=3)
plain("RMSNormalization", CUBE, w(4))
form("back(axis) != -1", CUBE, w(3, 4), axis=1)
plain("BatchNormalization", IMAGE, w(4), w(4), w(4), w(4, low=0.5))
form("computed(scale)", IMAGE, x(4), w(4), w(4), w(4, low=0.5))
plain("InstanceNormalization", IMAGE, w(4), w(4))
form("rank() = 3", x(2, 4, 6), w(4), w(4))
plain("GroupNormalization", IMAGE, w(4), w(4), num_groups=2)
plain("LRN", IMAGE, size=3)
plain("LpNormalization MeanVarianceNormalization", IMAGE)

# Products

plain("MatMul", CUBE, w(4, 5))
form("computed(B)", CUBE, x(2, 4, 5))
form("constant(A)", w(5, 3), CUBE)
form("rank(A) > 3 and rank(B) = 3", x(2, 2, 3, 4), w(2, 4, 5))
form("rank(A) = 1", x(4), w(4, 5))
form("rank(B) = 1", CUBE, w(4))
plain("Gemm", ROWS, w(4, 5), w(5))
form("computed(B)", ROWS, x(4, 5), w(5))
form("computed(C)", ROWS, w(4, 5), x(3, 5))
form("computed(C) and broadcast(C)", ROWS, w(4, 5), x(1, 5))
form("not given(C)", ROWS, w(4, 5))
form("constant(A)", w(3, 4), x(4, 5), w(5))
form("transA = 1", x(4, 3), w(4, 5), w(5), transA=1)
form("alpha != 1", alpha=0.5)
form("beta != 1", beta=0.5)
plain("Einsum", CUBE, x(2, 4, 5), equation="bij,bjk->bik")
form("constant(inputs)", CUBE, w(2, 4, 5))
form("rank(inputs) < 2", x(4), x(4), equation="i,i")
plain("Attention", x(1, 2, 3, 4), x(1, 2, 5, 4), x(1, 2, 5, 4))
form("given(attn_mask)", attn_mask=x(3, 5))
form("is_causal = 1", is_causal=1)
_PAST = {"past_key": x(1, 2, 4, 4), "past_value": x(1, 2, 4, 4), "outputs": 3}
form("is_causal = 1 and given(past_key)", is_causal=1, **_PAST)
form("is_causal = 1 and given(past_key)", is_causal=1, attn_mask=x(3, 9), **_PAST)
form("rank() = 3", CUBE, CUBE, CUBE, q_num_heads=2, kv_num_heads=2)
plain("RotaryEmbedding", x(1, 2, 3, 4), x(1, 3, 2), x(1, 3, 2))
form("interleaved = 1", interleaved=1)

# Windows

for name, weights in (("Conv", (6, 4)), ("ConvTranspose", (4, 6))):
    plain(name, IMAGE, w(*weights, 3, 3), w(6), kernel_shape=[3, 3])
    form("not given(kernel_shape)", kernel_shape=None)
    form("computed(W)", IMAGE, x(*weights, 3, 3))
    form("rank() = 3", x(2, 4, 6), w(*weights, 3), kernel_shape=[3])
    form("rank() = 3 and uneven(pads)", x(2, 4, 6), w(*weights, 3), kernel_shape=[3], pads=[2, 0])
    form("constant(X)", w(2, 4, 6, 6), x(*weights, 3, 3))
    form("rank() = 5", x(1, 4, 4, 4, 4), w(*weights, 3, 3, 3), kernel_shape=[3, 3, 3])
    form("dilations > 1", dilations=[2, 2])
    form("group > 1", IMAGE, w(4, 2, 3, 3), group=2)
    form("pads > 0", pads=[1, 2, 1, 2])
    form("uneven(pads)", pads=[1, 0, 2, 1])
    form("output_padding > 0", output_padding=[1, 1], strides=[2, 2])
    for padding in ("SAME_UPPER", "SAME_LOWER"):
        form(f"auto_pad = {padding}", auto_pad=padding, strides=[2, 2])
plain("MaxPool AveragePool LpPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2])
form("pads > 0", pads=[1, 1, 1, 1])
form("pads > 0", pads=[1, 1, 1, 1], producer="pytorch")
form("ceil_mode = 1", ceil_mode=1)
form("ceil_mode = 1 and overshoots(strides)", ceil_mode=1, kernel_shape=[1, 1])
form("dilations > 1", dilations=[2, 2])
form("count_include_pad = 1 and pads > 0", count_include_pad=1, pads=[1, 1, 1, 1])
form("count(outputs) > 1", outputs=2)
form("rank() = 3", x(2, 4, 6), kernel_shape=[3], strides=[2])
form("rank() = 3 and uneven(pads)", x(2, 4, 6), kernel_shape=[3], strides=[1], pads=[2, 0])
form("auto_pad = SAME_LOWER", auto_pad="SAME_LOWER")
form(
    "rank() = 3 and auto_pad = SAME_UPPER",
    x(2, 4, 6),
    kernel_shape=[3],
    strides=[1],
    auto_pad="SAME_UPPER",
)
plain("MaxUnpool", x(1, 1, 2, 2), [[[[5, 7], [13, 15]]]], kernel_shape=[2, 2], strides=[2, 2])
plain("GlobalAveragePool GlobalMaxPool GlobalLpPool", IMAGE)
form("rank() = 3", CUBE)
plain("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 2.0], mode="nearest")
form("not given(mode)", mode=None)
form("rank() = 3", CUBE, scales=[1.0, 1.0, 2.0])
plain("Resize", IMAGE, roi=np.zeros(0), scales=[1.0, 1.0, 2.0, 2.0], mode="nearest")
form("not given(mode)", mode=None)
form("mode = cubic", mode="cubic")
form("rank() = 3", CUBE, scales=[1.0, 1.0, 2.0])
form("computed(sizes)", scales=np.zeros(0), sizes=Fed([2, 4, 12, 12]))
form("given(axes)", scales=[2.0, 2.0], axes=[2, 3])
form("antialias = 1", mode="linear", antialias=1, scales=[1.0, 1.0, 0.5, 0.5])
form("mode = cubic and exclude_outside = 1", mode="cubic", exclude_outside=1)
form(
    "keep_aspect_ratio_policy != stretch",
    scales=np.zeros(0),
    sizes=[9, 12],
    axes=[2, 3],
    keep_aspect_ratio_policy="not_larger",
)
_WAY = "coordinate_transformation_mode"
_UNEVEN: list[tuple[str, dict[str, Any]]] = [
    ("sizes", {"scales": np.zeros(0), "sizes": [2, 4, 9, 10]}),
    ("sizes", {"scales": np.zeros(0), "sizes": [2, 4, 4, 1]}),
    ("fractional(scales)", {"scales": [1.0, 1.0, 1.7, 0.6]}),
]
for way in ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"):
    form(f"mode = nearest and {_WAY} = {way}", **{_WAY: way})
    form(f"mode = linear and {_WAY} = {way}", mode="linear", **{_WAY: way})
    for text, uneven in _UNEVEN:
        form(f"mode = linear and {_WAY} = {way} and {text}", mode="linear", **uneven, **{_WAY: way})
for text, uneven in _UNEVEN:
    form(f"mode = nearest and {_WAY} != asymmetric and {text}", nearest_mode="floor", **uneven)
    form(f"mode = nearest and nearest_mode != floor and {text}", **uneven, **{_WAY: "asymmetric"})
    form(f"mode = nearest and {text}", nearest_mode="floor", **uneven, **{_WAY: "asymmetric"})
for rounding in ("floor", "ceil", "round_prefer_ceil"):
    text = f"mode = nearest and nearest_mode = {rounding}"
    form(f"{text} and {_WAY} != asymmetric", nearest_mode=rounding)
    form(f"{text} and {_WAY} = asymmetric", nearest_mode=rounding, **{_WAY: "asymmetric"})
form(
    f"{_WAY} = half_pixel_symmetric",
    mode="linear",
    **_UNEVEN[2][1],
    **{_WAY: "half_pixel_symmetric"},
)
form(
    f"{_WAY} = tf_crop_and_resize",
    roi=[0, 0, 0.2, 0.2, 1, 1, 0.8, 0.9],
    **_UNEVEN[0][1],
    **{_WAY: "tf_crop_and_resize"},
)
form(
    "mode = linear and coordinate_transformation_mode = half_pixel and "
    "not given(coordinate_transformation_mode)",
    mode="linear",
)
plain("GridSample", IMAGE, Fed(np.linspace(-1, 1, 36).reshape(2, 3, 3, 2)))
form("rank() = 5", x(1, 2, 3, 3, 3), Fed(np.linspace(-1, 1, 24).reshape(1, 2, 2, 2, 3)))
plain("Col2Im", x(1, 5, 5), [5, 5], [1, 5])
form("size(image_shape) != 2", x(1, 10, 12), [3, 4, 5], [1, 1, 5])
plain("DFT", x(1, 4, 6, 1), axis=1)
form("front(axis) != 1", axis=2)

for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    both = w(2, 5 * gates, 4), w(2, 5 * gates, 5), w(2, 10 * gates)
    one = [weights._replace(shape=(1, *weights.shape[1:])) for weights in both]
    plain(name, x(3, 2, 4, low=-1, high=1), *one, hidden_size=5)
    form("computed(W)", x(3, 2, 4), one[0]._replace(constant=False), *one[1:])
    form("count(outputs) > 1", outputs=2 + (name == "LSTM"))
    form("layout = 1", layout=1)
    form("not given(B)", x(3, 2, 4), *one[:2])
    form("direction = bidirectional", x(3, 2, 4), *both, direction="bidirectional")
    form("direction = reverse", direction="reverse")
    form("computed(initial_h)", initial_h=x(1, 2, 5))
    form("given(sequence_lens)", sequence_lens=np.array([3, 2], np.int32))
    form("linear_before_reset = 1", linear_before_reset=1)
form("given(P)", P=w(1, 15))

plain("MaxRoiPool", IMAGE, [[0.0, 0.0, 0.0, 4.0, 4.0]], pooled_shape=[2, 2])

# Control flow. ONNX's own cases of it need sequences.

_DOUBLED, _NEGATED = (
    parse_graph(f"branch () => (float[3,4] {name}) {{ {name} = {body} }}")
    for name, body in (("doubled", "Add(v0, v0)"), ("negated", "Neg(v0)"))
)
plain("If", Fed(True), then_branch=_DOUBLED, else_branch=_NEGATED, captured=ROWS, dtype=DType.FLOAT)
_BODY = parse_graph(
    "body (int64 i, bool go, float[3,4] a) => (bool on, float[3,4] b) "
    "{ on = Identity(go)  b = Add(a, a) }"
)
plain("Loop", Fed(3), True, ROWS, body=_BODY, dtype=DType.FLOAT)
_STEP = parse_graph("step (float[4] a, float[4] row) => (float[4] b) { b = Add(a, row) }")
plain("Scan", x(4), ROWS, body=_STEP, num_scan_inputs=1, dtype=DType.FLOAT)

# Chance, where only loading and running are judged

plain("RandomNormal RandomUniform", shape=[2, 3])
plain("RandomNormalLike RandomUniformLike Multinomial", ROWS)

# Quantization

plain("QuantizeLinear", CUBE, Same(0.125), U8(128))
form("size(y_scale) > 1", CUBE, [0.125, 0.25, 0.5], np.zeros(3, I8))
plain("DequantizeLinear", CUBE, 0.125, Same(2), dtype=DType.UINT8)
form("size(x_scale) > 1", CUBE, [0.125, 0.25, 0.5], Same([0, 0, 0]))
plain("DynamicQuantizeLinear", CUBE, outputs=3)
plain("MatMulInteger", CUBE, np.arange(20, dtype=I8).reshape(4, 5), dtype=DType.UINT8)
