"""ONNX Runtime's own operators, against its own kernels."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.lowering.support import lowered
from tests.support import open_session

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-2, 2, shape).astype(np.float32)


def ints(*data, dtype=np.int32):
    return np.array(data, dtype)


def model_of(op_type, inputs, outputs, attributes):
    """The first input has a free batch, and the others are inputs of fixed shape."""
    names = ["" if data is None else f"x{i}" for i, data in enumerate(inputs)]
    feed = {name: data for name, data in zip(names, inputs, strict=True) if name}
    declared = [
        helper.make_tensor_value_info(name, numpy_helper.from_array(data).data_type, data.shape)
        for name, data in feed.items()
    ]
    declared[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    results = [name if name != "_" else "" for name in outputs]
    domain, _, op_type = op_type.rpartition(".")
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph = helper.make_graph(
        [node], "g", declared, [onnx.ValueInfoProto(name=n) for n in results if n]
    )
    opsets = [helper.make_opsetid("", 17 if domain else 8), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8), feed


def case(op_type, *inputs, outputs="y", domain="com.microsoft.", **attributes):
    return pytest.param(domain + op_type, inputs, outputs, attributes, id=op_type)


X, BIAS, IMAGE = floats(2, 3, 16), floats(16), floats(2, 2, 5, 5)
QKV = X, floats(16, 48) / 4, floats(48)
KEYS, PAST = floats(2, 4, 16), floats(2, 2, 4, 8)
FLAGS = ints([1, 1, 0], [0, 0, 0])
COS, SIN = floats(12, 8), floats(12, 8)
GROUPED = {"num_heads": 4, "kv_num_heads": 2, "outputs": "ykv"}
PROMPT = floats(2, 3, 64), floats(2, 3, 32), floats(2, 3, 32)
TOKEN = (
    floats(2, 1, 64),
    floats(2, 1, 32),
    floats(2, 1, 32),
    floats(2, 2, 5, 16),
    floats(2, 2, 5, 16),
)
WORDS = ints([1, 5, 2], [0, 3, 3]), ints([0, 1, 1], [1, 0, 0]), floats(6, 16), floats(4, 16)
WEIGHTS = RNG.integers(-100, 100, (16, 4)).astype(np.int8)

CASES = [
    case("Gelu", X),
    case("BiasGelu", X, BIAS),
    case("FastGelu", X, BIAS),
    case("QuickGelu", X),
    case("FusedConv", IMAGE, floats(3, 2, 3, 3), floats(3), activation="Relu", pads=[1] * 4),
    case(
        "FusedConv",
        IMAGE,
        floats(2, 2, 1, 1),
        None,
        IMAGE,
        activation="Clip",
        activation_params=[0.0, 1.5],
    ),
    case(
        "FusedConv",
        IMAGE,
        floats(2, 2, 1, 1),
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    case(
        "FusedGemm",
        floats(3, 4),
        floats(5, 4),
        floats(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    case("FusedMatMul", X, KEYS, transB=1, alpha=0.5),
    case("FusedMatMul", floats(3, 2, 4), floats(3, 2, 5), transA=1, transBatchA=1, transBatchB=1),
    case("DynamicQuantizeMatMul", X, WEIGHTS // 2, floats(4), None, floats(4)),
    case(
        "MatMulIntegerToFloat",
        np.uint8(X * 9 + 20),
        WEIGHTS,
        floats(1),
        floats(4),
        ints(7, dtype="u1"),
    ),
    case("SkipLayerNormalization", X, X[::-1], BIAS, -BIAS, BIAS, outputs="y__s"),
    case("SkipSimplifiedLayerNormalization", X, X[:1], BIAS, BIAS, outputs="y__s", epsilon=0.1),
    case("EmbedLayerNormalization", *WORDS, floats(2, 16), BIAS, BIAS, FLAGS, outputs="yms"),
    case(
        "EmbedLayerNormalization",
        WORDS[0],
        None,
        *WORDS[2:],
        None,
        BIAS,
        BIAS,
        None,
        ints([3, 1, 0]),
        outputs="ym",
    ),
    case("Attention", *QKV, num_heads=2),
    case("Attention", *QKV, FLAGS, num_heads=2, scale=0.3),
    case("Attention", *QKV, ints(2, 3), num_heads=2, mask_filter_value=-3.0),
    case("Attention", *QKV, ints(3, 2, 1, 0), None, floats(1, 2, 3, 3), num_heads=2),
    case("Attention", *QKV, ints([0, 1, 1], [1, 1, 0]), num_heads=2, unidirectional=1),
    case(
        "Attention", *QKV, None, floats(2, 2, 2, 4, 8), num_heads=2, unidirectional=1, outputs="yp"
    ),
    case("Attention", *QKV, num_heads=2, qkv_hidden_sizes=[12, 12, 24]),
    case(
        "MultiHeadAttention",
        X,
        KEYS,
        -KEYS,
        floats(48),
        ints([1, 1, 0, 1], [0, 1, 1, 1]),
        num_heads=2,
    ),
    case("MultiHeadAttention", X, PAST, -PAST, floats(48), ints(2, 4), num_heads=2),
    case("MultiHeadAttention", X, KEYS, -KEYS, num_heads=2, unidirectional=1),
    case("MultiHeadAttention", X[:, :1], KEYS, -KEYS, num_heads=2, unidirectional=1),
    case(
        "MultiHeadAttention",
        X,
        -X,
        X,
        None,
        None,
        floats(2, 1, 3, 7),
        PAST,
        -PAST,
        num_heads=2,
        unidirectional=1,
        outputs="ykv",
    ),
    case("RotaryEmbedding", floats(2, 3, 32), ints(4, dtype="i8"), COS, SIN),
    case("RotaryEmbedding", floats(2, 2, 3, 16), WORDS[0].astype("i8"), COS, SIN, interleaved=1),
    case(
        "RotaryEmbedding",
        floats(2, 3, 48),
        ints(1, dtype="i8"),
        COS,
        SIN,
        num_heads=2,
        rotary_embedding_dim=16,
    ),
    case("GroupQueryAttention", *PROMPT, None, None, ints(2, 2), ints(3), **GROUPED),
    case("GroupQueryAttention", *PROMPT, None, None, ints(2, 1), ints(3), **GROUPED),
    case(
        "GroupQueryAttention",
        floats(2, 3, 128),
        None,
        None,
        *TOKEN[3:],
        ints(2, 2),
        ints(3),
        COS,
        SIN,
        do_rotary=1,
        **GROUPED,
    ),
    case(
        "GroupQueryAttention",
        *TOKEN,
        ints(5, 3),
        ints(6),
        COS,
        SIN,
        do_rotary=1,
        rotary_interleaved=1,
        **GROUPED,
    ),
    case(
        "GroupQueryAttention",
        *TOKEN,
        ints(5, 5),
        ints(6),
        local_window_size=2,
        softcap=1.5,
        **GROUPED,
    ),
    case(
        "GroupQueryAttention", *(x[:1] for x in (*PROMPT, *TOKEN[3:])), ints(7), ints(8), **GROUPED
    ),
    case("GroupQueryAttention", *TOKEN, ints(3, 2), ints(4), **GROUPED),
    case("GridSample", IMAGE, floats(2, 3, 3, 2), mode="bilinear"),
    case("Trilu", IMAGE, upper=0),
    case("Range", ints(1), ints(9), ints(2)),
    case("Affine", X, alpha=2.0, beta=0.5, domain=""),
    case("Scale", X, scale=3.0, domain=""),
    case("ScaledTanh", X, alpha=2.0, beta=0.5, domain=""),
    case("ParametricSoftplus", X, alpha=2.0, beta=0.5, domain=""),
    case("Crop", IMAGE, border=[1, 2, 0, 1], domain=""),
    case("Crop", IMAGE, border=[1, 2, 0, 0], scale=[2, 3], domain=""),
    case("DynamicSlice", IMAGE, ints(1), ints(-1), ints(2), domain=""),
    case("SimplifiedLayerNormalization", X, BIAS, domain=""),
]


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "attributes"), CASES)
def test_the_standard_operators_give_the_same(op_type, inputs, outputs, attributes):
    original, feed = model_of(op_type, inputs, outputs, attributes)
    result = lowered(original, 13, forbid=[op_type if "." in op_type else "com.microsoft::*"])
    onnx.checker.check_model(result, full_check=True)
    assert [entry.domain for entry in result.opset_import] == [""]
    expected, actual = (open_session(model).run(None, feed) for model in (original, result))
    for want, got in zip(expected, actual, strict=True):
        # A row that is masked throughout has its scores rounded at the size of the mask.
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-3, strict=True)
