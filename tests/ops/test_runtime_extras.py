"""The operators that only ONNX Runtime has, held against its CPU kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import defs
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from graphopt import optimize
from graphopt.ops import OPERATORS
from tests.ops.probing import FILLED, assert_agrees, case
from tests.support import Inferred, open_session, parse

MS = "com.microsoft"


def test_every_cpu_kernel_has_a_rule():
    kernels = {(k.domain, k.op_name) for k in get_all_opkernel_def() if "CPU" in k.provider}
    keys = {f"{d}::{name}" if d else name for d, name in kernels if not defs.has(name, d)}
    assert [key for key in sorted(keys) if not getattr(OPERATORS.get(key), "shape_rule", 0)] == []


def extra(inputs, body, expected, **options):
    body = body.replace("= .", f"= {MS}.")
    return case(inputs, body, expected, sizes=FILLED, spoil=False, loose=False, **options)


def zeros(dtype, name, *shape):
    return f"{dtype}{list(shape)} {name} = {{{', '.join('0' * int(np.prod(shape)))}}}"


CASES = [
    extra(
        "float[N,3,M] x",
        "y = .GatherND(x, i)",
        "float32[2, M]",
        constants=zeros("int64", "i", 2, 2),
    ),
    extra(
        "float[N,M] x",
        "y = .Pad(x, p)",
        "float32[N + 1, M + 5]",
        constants="int64[4] p = {1,2,0,3}",
    ),
    extra("float[N] x", "n = Size(x)  y = .Range(z, n)", "int64[N]", constants="int64 z = {0}"),
    extra("", "y = .Range(a, b)", "float32[3]", constants="float a = {0.5}, float b = {3}"),
    extra("float[N] x", "y = .SampleOp(x)", "float32[N]"),
    extra("float[N] x", "y, i, c = .Unique(x)", None),
    extra("float[N,7] x", "y = .UnfoldTensor<size=3, step=2>(x)", "float32[N, 3, 3]"),
    extra("float[N,M] x", "y = .DynamicTimeWarping(x)", None),
    extra("float[N,1,6,5] x", "y = Crop<border=[1,2,0,1]>(x)", "float32[N, 1, 3, 4]", opset=9),
    extra(
        "float[N,1,6,5] x",
        "y = Crop<border=[1,1,0,0], scale=[2,3]>(x)",
        "float32[N, 1, 2, 3]",
        opset=9,
    ),
    extra(
        "float[5,N] x",
        "y = DynamicSlice(x, a, b)",
        "float32[2, N]",
        constants="int64[1] a = {1}, int64[1] b = {3}",
        opset=9,
    ),
    extra(
        "float[N,2,4,3] x, float[2,3,3,3] w",
        "y = .ConvTransposeWithDynamicPads<strides=[2,2], output_padding=[1,0]>(x, w, p)",
        "float32[N, 3, 7, 6]",
        constants="int64[4] p = {1,0,2,1}",
    ),
    extra(
        "float[N,32] x, uint8[256] b, float[32] s",
        "y = .MatMulBnb4<K=16, N=32, block_size=16, quant_type=1, transB=0>(x, b, s)",
        "float32[N, 16]",
    ),
    extra(
        "float[2,6] s",
        "y = .NGramRepeatBlock<ngram_size=2>(i, s)",
        "float32[2, 6]",
        constants=zeros("int64", "i", 2, 3),
    ),
    extra(
        "int64[4] s, int64[2] c",
        "y, j = .BifurcationDetector(s, c, i)",
        "int64[2] int64[1]",
        constants=zeros("int64", "i", 1),
    ),
    extra(
        "int64[4] s, int64[2] c, int64[5] p",
        "y, j = .BifurcationDetector(s, c, i, p)",
        None,
        constants=zeros("int64", "i", 1),
    ),
    extra(
        "int64[B,S] x, int64[3] m",
        "y, p = .NGramHashMapping<max_ngram_size=3, n_head_per_ngram=2, pad_id=0>(x, m, v)",
        "int64[B, S, 4] int64[B, 2]",
        constants="int64[4] v = {5,7,11,13}",
    ),
    extra(
        "int64[5] x, int64[3] m",
        "y, p = .VarlenNGramHashMapping<max_ngram_size=3, n_head_per_ngram=1, pad_id=0>"
        "(x, m, v, c)",
        "int64[5, 2] int64[2, 2]",
        constants="int64[2] v = {5,7}, int32[3] c = {0,2,5}",
    ),
    extra("float[N,2,4] x", "y = .BranchwiseRMSNorm(x)", "float32[N, 2, 4]"),
    extra("float[N,4] x", "y = .ScaledSiLU(x)", "float32[N, 4]"),
    extra("float[N,4] x, float[N,1] g", "y = .GatedAdd(x, x, g)", "float32[N, 4]"),
    extra(
        "float[B,S,2,4] k, float[B,S,4] v, float[2,4] s",
        "y, z = .EngramGate(k, k, v, s, s, s)",
        "float32[B, S, 2, 4] float32[B, S, 2, 4]",
    ),
    extra(
        "float[B,S,2] a, float[2] s",
        "y, z = .LinearAttentionGate(a, s, s, a)",
        "float32[B, S, 2] float32[B, S, 2]",
    ),
    extra("float[N,2,4] x, float[N,2] m", "y = .HyperConnectionPreMix(x, m)", "float32[N, 4]"),
    extra(
        "float[N,8] x, float[N,2] m",
        "y = .HyperConnectionPreMix<num_branches=2>(x, m)",
        "float32[N, 4]",
    ),
    extra(
        "float[N,2,4] x, float[N,4] b, float[N,2] m",
        "y = .HyperConnectionPostMix(x, b, m)",
        "float32[N, 2, 4]",
    ),
    extra(
        "float[B,S,8] x, float[8] b",
        "y = .MoEGroupRouter<top_k=2, n_group=2, topk_group=1, group_topk=2>(x, b)",
        "float32[B * S, 8]",
    ),
    extra(
        "float[B,S,1,4] q, float[B,S,2,3] v, float[B,S,2] g",
        'y, s = .GatedDeltaNet(q, q, v, "", g, g)',
        "float32[B, S, 2, 3] float32[B, 2, 3, 4]",
    ),
    extra(
        "float[B,S,14] q, float[B,S,2] g, float[B,2,3,4] i",
        'y, s = .GatedDeltaNet(q, "", "", "", g, g, i)',
        "float32[B, S, 2, 3] float32[B, 2, 3, 4]",
    ),
    extra(
        "float[5,4] x, float[4,1,3] w, float[2,4,2] i",
        'y, s = .VarlenCausalConvWithState(x, w, c, "", i)',
        "float32[5, 4] float32[2, 4, 2]",
        constants="int32[3] c = {0,2,5}",
    ),
    extra(
        "float[B,1,64] q, float[B,2,5,32] p",
        "y, k, v = .DecoderMaskedMultiHeadAttention<num_heads=2, past_present_share_buffer=1>"
        '(q, q, q, "", "", p, p, n)',
        "float32[B, 1, 64] float32[B, 2, 5, 32] float32[B, 2, 5, 32]",
        constants="int32[1] n = {2}",
    ),
    extra(
        "float[5,1,3,2] w, float[5] b, float[4,2] c",
        "y = .WordConvEmbedding(s, w, b, c)",
        "float32[2, 5]",
        constants="int32[2,4] s = {1,2,3,1,1,2,3,0}",
    ),
    extra(
        "float[S,B,3] x, float[1,8,7] w, float[1,8,2] r, "
        "float[1,2,5] q, float[1,4,5] k, float[1,5] v, float[B,6,4] m",
        'y, h, c = .AttnLSTM<hidden_size=2>(x, w, r, "", "", "", "", "", q, k, v, m)',
        "float32[S, 1, B, 2] float32[1, B, 2] float32[1, B, 2]",
    ),
]


@pytest.mark.parametrize("example", CASES, ids=str)
def test_against_the_runtime(example):
    example.check(trials=2)


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        (
            "uint8[9,18] t, int64[B,S] i",
            "y = .GatherPacked<K=32, packed_type=2>(t, i)",
            "bfloat16[B, S, 32]",
        ),
        (
            "float[N,4] x, uint8[M] b",
            "s = Constant<value_ints=[4,6]>() y = .MatMulFpQ4(x, b, s)",
            "float32[N, 6]",
        ),
        (
            "float[B,1,64] q, float[B,2,S,32] k",
            'y, "", "", qk = .DecoderMaskedMultiHeadAttention<num_heads=2, output_qk=1>(q, k, k)',
            "float32[B, 1, 64] ?[B, 2, 1, S]",
        ),
        ("float[3,4] a, float[5,4] b", "y = .SparseToDenseMatMul<transB=1>(a, b)", "float32[3, 5]"),
        (
            "float[B,S,64] q, float[B,1,T,16] p, int32[1,3] r, int32[B] n",
            "y, k, v = .SparseAttention<num_heads=2, kv_num_heads=1, sparse_block_size=16>"
            '(q, "", "", p, p, r, r, n, n)',
            "float32[B, S, 32] float32[B, 1, T, 16] float32[B, 1, T, 16]",
        ),
    ],
)
def test_against_the_documentation(inputs, body, expected):
    """These need packed, sparse or shared buffers."""
    extra(inputs, body, expected).check_types()


DECODER = """gpt (int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
                  float[2,B,1,P,2] past_0) => (float[B,S,4] logits, float[2,B,1,T,2] present_0)
    <float[4,2] words = {1,2,3,1,0,2,1,1}, float[2,6] w = {1,0,1,0,1,0,0,1,0,1,0,1},
     float[6] bias = {0,0,0,0,0,0}, float[2,4] head = {1,0,2,0,0,1,-2,0}> {
    h = Gather(words, input_ids)
    a, present_0 = com.microsoft.Attention<num_heads=1, unidirectional=1>
        (h, w, bias, attention_mask, past_0)
    same = Identity(a)
    logits = MatMul(same, head)
}"""


@pytest.mark.parametrize(
    ("operator", "inputs", "outputs", "expected"),
    [
        ("GreedySearch", "x, most", "y", "int32[N, 6]"),
        ("Sampling", "x, most", "y", "int32[N, 6]"),
        ("BeamSearch", "x, most, one, three, two, penalty", "y, z, all", "int32[N, 2, 6]"),
    ],
)
def test_a_search_is_inferred_and_still_runs_once_optimized(operator, inputs, outputs, expected):
    model = parse(
        f"""(int32[N,L] x) => () <int32[1] most = {{6}}, int32[1] one = {{1}}, int32[1] two = {{2}},
                                 int32[1] three = {{3}}, float[1] penalty = {{1}}> {{
        {outputs} = {MS}.{operator}<eos_token_id=3, pad_token_id=3,
            decoder={DECODER}>({inputs}) }}"""
    )
    names = outputs.split(", ")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    feed, inferred = {"x": np.array([[1, 2], [0, 1]], np.int32)}, Inferred(model)
    results = open_session(model).run(None, feed)
    assert str(inferred["y"].type) == expected
    assert_agrees(inferred, dict(zip(names, results, strict=True)), {"N": 2, "L": 2})
    optimized = open_session(optimize(model).to_proto()).run(None, feed)
    assert [each.shape for each in optimized] == [each.shape for each in results]
    assert operator == "Sampling" or np.array_equal(optimized[0], results[0])


def test_what_the_runtime_saves_with_blocked_channels(tmp_path):
    model = parse(
        """(float[N,32,8,8] x) => (float[?,?,?,?] y, float[?,?,?,?] z) <float[4] s = {1,1,2,2}> {
        c = Conv<pads=[1,1,1,1]>(x, w)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
        y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(p, "", s)
        z = GlobalAveragePool(p) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((20, 32, 3, 3), "f"), "w"))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    inferred = Inferred(onnx.load(tmp_path / "m.onnx"))
    assert [str(inferred[n].type) for n in "yz"] == ["float32[N, 20, 8, 8]", "float32[N, 20, 1, 1]"]
