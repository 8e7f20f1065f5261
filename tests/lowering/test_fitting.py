"""What --opset, --ir-version and --forbid-op promise, whichever the operator."""

import onnx
import pytest

import graphopt
from graphopt.findings import ModelError, UsageError
from graphopt.io import read_model
from graphopt.pipeline import Unit
from graphopt.prepare.opset.fitting import Fitter
from graphopt.runtimes import Target
from tests.lowering.support import assert_lowers, errors_of, lowered
from tests.rewriting import assert_same_results, operators
from tests.support import parse

RELU = "(float[N] x) => (float[N] y) { y = Relu(x) }"
WEIGHTS = "<float[4] g = {1, 2, 3, 4}>"
FILLED = """(float[3, 2] x) => (float[?, ?] y) <int64 n = {TRIPS}, bool t = {1}> {
  e = SequenceEmpty<dtype=1>()
  q = Loop(n, t, e) <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) u) {
    d = GOES_ON  k = Cast<to=1>(i)  r = Mul(x, k)  u = SequenceInsert(s, r)
  }>
  y = ConcatFromSequence<axis=0>(q)
}"""


def filled(trips=3, goes_on="Identity(c)"):
    return FILLED.replace("TRIPS", str(trips)).replace("GOES_ON", goes_on)


def test_subgraphs_and_functions_are_lowered():
    text = """(float[N, 3] x, bool c) => (float[N, ?] y) <int64[1] one = {1}> {
      y = If(c) <then_branch = a () => (float[N, 1] p) { p = ReduceMax(x, one) },
                 else_branch = b () => (float[N, 3] q) { q = local.f<along=0>(x) }>
    }
    <domain: "local", opset_import: ["": 18]>
    f <along> (v) => (w) { u = Mish(v) w = Softmax<axis: int = @along>(u) }"""
    assert_lowers(text, 18, 11, "Mish")
    original = parse(text)
    assert_same_results(original, lowered(original, 11, passes=["remove-dead-code"]))


def test_all_that_cannot_be_lowered_is_named_with_the_lowest_opset():
    model = parse(
        """(float[4] x, int64[1] i) => (float[?] a, float[4] b, float[4] c) {
          [sum] a = ReduceSum(x, i)
          j = Constant<value=int64[4] {0, 0, 1, 1}>()
          [first] b = ScatterElements<reduction="add">(x, j, x)
          [second] c = ScatterElements<reduction="add">(b, j, x)
        }""",
        20,
    )
    total, scatter = errors_of(model, opset=11)
    assert (total.node, total.details) == ("sum", ("its axes aren't constant", "it needs opset 13"))
    assert scatter.details == ("also at second", "it has reduction=add", "it needs opset 16")
    assert scatter.hint == "--opset 16 is the lowest that would work"
    assert errors_of(model, opset=16) == [] != errors_of(model, opset=15)
    with pytest.raises(ModelError, match=r"ReduceSum.*ScatterElements"):
        graphopt.optimize(model, opset=11).to_proto()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (20, 10)),
        ({"opset": 13}, (13, 7)),
        ({"opset": 8}, (8, 4)),
        ({"ir_version": 9}, (20, 9)),
        ({"ir_version": 7}, (14, 7)),
        ({"ir_version": 11}, (20, 11)),
        ({"ir_version": 7, "opset": 17}, (17, 7)),
    ],
)
def test_the_opset_and_the_ir_version_follow_each_other(options, expected):
    result = lowered(parse(RELU, 20), **options)
    assert (result.opset_import[0].version, result.ir_version) == expected
    onnx.checker.check_model(result, full_check=True)


def test_an_ir_version_that_lacks_a_type_is_refused():
    model = parse("(float[2] x) => (int4[2] y) { y = Cast<to=22>(x) }", 21)
    with pytest.raises(ModelError, match="int4 of 'y' needs version 10"):
        graphopt.optimize(model, opset=21, ir_version=9)


@pytest.mark.parametrize("options", [{"opset": 6}, {"opset": 999}, {"ir_version": 2}])
def test_an_unknown_version_is_wrong_usage(options):
    with pytest.raises(UsageError, match="choose from"):
        graphopt.optimize(parse(RELU), **options)


def test_branches_of_different_shapes_need_opset_11():
    model = parse(
        """(float[2] x, float[3] z, bool c) => (float[?] y) {
          y = If(c) <then_branch = a () => (float[2] p) { p = Neg(x) },
                     else_branch = b () => (float[3] q) { q = Neg(z) }>
        }"""
    )
    (error,) = errors_of(model, opset=9)
    assert error.hint == "--opset 11 is the lowest that would work"


def test_no_new_node_gives_a_type_that_the_opset_lacks():
    model = parse("(bfloat16[1] x, int64[2] s) => (bfloat16[?, ?] y) { y = Expand(x, s) }", 13)
    gates = graphopt.Gates(forbid_ops=["Expand"], ignore=["forbidden-operator"])
    onnx.checker.check_model(graphopt.optimize(model, gates=gates).to_proto(), full_check=True)


def test_unused_imports_go_by_default():
    model = parse(RELU)
    model.opset_import.add(domain="ai.onnx.ml", version=5)
    assert [entry.domain for entry in lowered(model).opset_import] == [""]


def test_a_lowered_model_is_not_told_to_upgrade():
    model = parse("(float[N] x) => (float[N] y) { y = Gelu(x) }", 20)
    assert graphopt.optimize(model, opset=13).report.findings == []


def test_a_forbidden_operator_is_not_fused_and_a_fusion_may_cure_one():
    swish = "(float[N] x) => (float[N] y) { g = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, g) }"
    assert assert_lowers(swish, 17, "HardSwish") == ["HardSigmoid", "Mul"]
    assert assert_lowers(swish, 17, "HardSigmoid") == ["HardSwish"]


def test_a_step_downstream_does_not_block_a_lowering():
    text = "(float[2, 4] x) => (int64[2, 1] y) { g = Mish(x) y = ArgMax<axis=1>(g) }"
    assert assert_lowers(text, 18, 13) == ["Softplus", "Tanh", "Mul", "ArgMax"]


def test_a_forbidden_constant_is_folded_first_and_within_the_limit():
    model = parse(
        """(float[100] x) => (float[?, ?] y, float[?, ?] z)
        <int64[2] big = {30, 100}, int64[2] small = {20, 1}, float[1, 100] row = {ROW}> {
          e = ConstantOfShape<value=float[1] {2}>(big)  f = EyeLike(e)  y = Add(x, f)
          t = Tile(row, small)  z = Concat<axis=0>(t, y)
        }""".replace("ROW", ", ".join(map(str, range(100))))
    )
    assert "EyeLike" in operators(lowered(model, max_growth=13_000).graph)
    kept = operators(lowered(model, forbid=["EyeLike"], max_growth=13_000).graph)
    assert kept == ["Add", "Tile", "Concat"]
    (error,) = errors_of(model, gates=graphopt.Gates(forbid_ops=["EyeLike"]), max_growth=1000)
    assert error.code == "forbidden-operator"


def test_a_lowering_that_leads_nowhere_leaves_nothing_behind():
    model = parse("(float[N] x) => (float[N] y) { y = Mish(x) }")
    gates = graphopt.Gates(forbid_ops=["Mish", "Softplus", "Log"], ignore=["forbidden-operator"])
    result = graphopt.optimize(model, gates=gates).to_proto()
    assert (operators(result.graph), list(result.graph.initializer)) == (["Mish"], [])


def test_a_forbidden_node_that_stays_comes_with_the_reason():
    model = parse("(bool[N] c, float[N] a, float[N] b) => (float[N] y) { y = Where(c, a, b) }")
    note, error = graphopt.optimize(
        model, gates=graphopt.Gates(forbid_ops=["Where"])
    ).report.findings
    assert (error.code, note.severity) == ("forbidden-operator", "note")
    assert "--assume finite" in note.details[0]
    assert_same_results(model, lowered(model, forbid=["Where"], assume=["finite"]))


def test_asking_whether_a_node_can_be_replaced_changes_nothing():
    model = read_model(parse("(float[N] x) => (int64[1, ?] y) { t = Mish(x) y = NonZero(t) }"))
    fitter = Fitter(Unit(model, target=Target(forbidden=("Mish", "NonZero"))))
    assert [fitter.can_replace(node) for node in list(model.graph)] == [True, False]
    assert [node.key for node in model.graph] == ["Mish", "NonZero"]


@pytest.mark.parametrize("goal", ["Loop", "SequenceInsert", "ConcatFromSequence", 11, 9])
def test_a_short_loop_goes_with_its_sequence(goal):
    assert set(assert_lowers(filled(), 17, goal)) == {"Mul", "Concat"}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (filled(trips=65), "it makes 65 trips"),
        (filled(goes_on="Less(i, i)"), "it may stop early"),
    ],
)
def test_other_loops_stay(text, why):
    assert any(why in str(error.details) for error in errors_of(parse(text, 17), opset=11))


def test_a_scan_is_unrolled_in_its_directions():
    text = """(float[2, 3] x, float[2] s) => (float[2] t, float[2, 3] y) {
      t, y = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],
        scan_output_axes=[1], scan_output_directions=[1],
        body = b (float[2] a, float[2] r) => (float[2] c, float[2] o) {
          c = Add(a, r)  o = Mul(c, r)
        }>
    }"""
    assert "Scan" not in assert_lowers(text, 17, "Scan", 9)


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("float[N, 4] x", "Gelu(x)"),
        ("float[N, 4] x", 'Gelu<approximate="tanh">(x)'),
        ("float[N, 4] x", "HardSwish(x)"),
        ("float[N, 4] x", "Mish(x)"),
        ("float[N, S, 4] x", "LayerNormalization(x, g, g)"),
        ("float[N, S, 4] x", "RMSNormalization(x, g)"),
        ("float[2, 3, 5, 4] x, float[2, 5, 2] c, float[2, 5, 2] s", "RotaryEmbedding(x, c, s)"),
        *(
            (
                f"float[{dims}] x, float[2, 5, 2] c, float[2, 5, 2] s",
                f"RotaryEmbedding<interleaved={interleaved}, num_heads={heads}>(x, c, s)",
            )
            for dims, heads in (
                ("2, 1, 5, 4", 1),
                ("2, 5, 5, 4", 5),
                ("2, 5, 20", 5),
                ("2, 5, 4", 1),
            )
            for interleaved in (0, 1)
        ),
        ("float[2, 4, 5, 4] x, float[2, 2, 6, 4] k", "Attention<is_causal=1>(x, k, k)"),
        ("float[2, 5, 8] x, float[5, 5] m", "Attention<q_num_heads=2, kv_num_heads=2>(x, x, x, m)"),
        ("float[2, 5, 8] x", "Attention<q_num_heads=1, kv_num_heads=1>(x, x, x)"),
    ],
)
def test_upgrading_again_gives_the_fused_operator_back(inputs, node):
    original = parse(f"({inputs}) => (y) {WEIGHTS} {{ y = {node} }}", 23)
    (fused,), low = operators(original.graph), lowered(original, 11)
    back = lowered(low, 23)
    assert fused not in operators(low.graph) and fused in operators(back.graph)
    assert_same_results(original, back)


def test_the_if_around_a_fused_attention_goes_with_it():
    text = """(float[B, S, 4] q, float[B, T, 4] k) => (y) {
      t = Transpose<perm=[0, 2, 1]>(k)  s = MatMul(q, t)  w = Softmax(s)  y = MatMul(w, k)
    }"""
    fused = lowered(parse(text), 23, assume=["dim-names"])
    low = lowered(fused, 13, assume=["dim-names"])
    assert "If" in operators(fused.graph)
    assert operators(low.graph) == ["Transpose", "MatMul", "Softmax", "MatMul"]
    assert_same_results(parse(text), low)


def test_weights_of_four_bits_are_stored_in_eight():
    text = """(float[N, 4] x) => (y) <float[2, 2] scale = {1, 0.5, 2, 0.25}> {
      d = DequantizeLinear<axis=0, block_size=2>(w, scale)  y = MatMul(x, d)
    }"""
    original = parse(text, 21)
    weight = onnx.helper.make_tensor("w", onnx.TensorProto.INT4, (4, 2), range(-4, 4))
    original.graph.initializer.append(weight)
    assert_same_results(original, lowered(original, 13))


def test_an_old_opset_combines_with_a_lower_precision():
    weight = ", ".join(str((7 * i % 13 - 6) / 8) for i in range(64 * 64))
    nodes = "{ t = MatMul(x, w) y = Gelu(t) }"
    text = f"(float[N, 64] x) => (y) <float[64, 64] w = {{{weight}}}> {nodes}"
    for precision, stored in (("float16", 10), ("int8", 3)):
        result = lowered(parse(text, 20), 11, precision=precision, verify=True)
        onnx.checker.check_model(result, full_check=True)
        assert (result.opset_import[0].version, result.ir_version) == (11, 6)
        assert max(result.graph.initializer, key=lambda t: t.ByteSize()).data_type in (stored, 2)
