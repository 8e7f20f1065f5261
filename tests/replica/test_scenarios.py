"""Thirty situations and what must be said of each. Unless stated, x differs and w is equal."""

import onnx
import pytest

from graphopt.ops import OPERATORS, Operator
from tests.replica.support import (
    ALTERNATE,
    DATA,
    FUNCTION,
    PAIRS,
    Analyzed,
    D,
    E,
    graphcore,
    model,
    operators,
    optimized,
    parse,
    tensorrt,
    trained,
)

REDUCE = "com.microsoft.AllReduce"
SWIGLU = [DATA / f"swiglu_tp2_rank{rank}.onnx" for rank in (0, 1)]
PARAMETERS = "fc?.weight fc?.bias bn.weight bn.bias bn.running_* *.buffer"


def branches(then, otherwise):
    return (
        f"<then_branch = a () => (float[4] t) {{ t = {then} }},"
        f" else_branch = b () => (float[4] e) {{ e = {otherwise} }}>"
    )


def loop(trips, p, q="Identity(q)"):
    return model(
        f"""y, last_q = Loop({trips}, "", zeros, zeros) <body = b (
            int64 i, bool c, float[4] p, float[4] q) => (bool k, float[4] p2, float[4] q2)
            {{ k = Identity(c) {p} q2 = {q} }}>""",
        "int64 n",
        "float[4] zeros = {0, 0, 0, 0}, int64 three = {3}",
    )


def test_01_an_input_differs_and_a_weight_does_not():
    facts = Analyzed(model("y = MatMul(x, w) t = Transpose(w)", outputs="float y"))
    assert (facts["y"], facts.source("y"), facts["t"]) == (D, "x", E)


def test_02_an_input_declared_equal():
    facts = Analyzed(model("y = MatMul(x, w) t = Transpose(w)", outputs="float y"), equal="x")
    assert facts["x w y t"] == E


def test_03_shapes():
    text = "(float[{}, 4] x) => (int64[2] y) {{ y = Shape(x) }}"
    assert Analyzed(text.format(8))["y"] == E
    assert Analyzed(text.format("batch"))["y"] == D
    declared = Analyzed(text.format("batch"), equal="batch")
    assert (declared["y"], declared.shape("x"), declared["x"]) == (E, E, D)


def test_04_a_shape_that_depends_on_the_data():
    facts = Analyzed(model("n = NonZero(x) y = Shape(n)", outputs="int64[2] y"))
    assert (facts["y"], facts.shape("n"), facts.shape("y")) == (D, D, E)


def test_05_an_unknown_operator(monkeypatch):
    facts = Analyzed(model("y = custom.Mystery(w)"))
    assert facts["y"] == D
    assert [finding.operator for finding in facts.found("assumed-to-differ")] == ["Mystery"]
    monkeypatch.setitem(OPERATORS, "custom::Mystery", Operator("custom::Mystery"))
    assert Analyzed(model("y = custom.Mystery(w)"))["y"] == E


def test_06_all_reduce_and_all_gather():
    gather = "com.microsoft.AllGather<group_size = 2, axis = 0>"
    assert Analyzed(model(f"y = {REDUCE}(x) g = {gather}(x)"))["y g"] == E


@pytest.mark.parametrize(("reduction", "left"), [("sum", " Mul"), ("max", "")])
def test_07_a_second_all_reduce(reduction, left):
    twice = model(
        f"a = {tensorrt('all_reduce', 'sum')}(x) y = {tensorrt('all_reduce', reduction)}(a)"
    )
    facts = Analyzed(twice, replicas=4)
    assert facts["a y"] == E
    assert [(f.node, f.severity) for f in facts.found("redundant-collective")] == [("y", "warning")]
    (result,) = optimized(twice, replicas=4)
    assert operators(result) == "DistCollective" + left
    factors = [onnx.numpy_helper.to_array(t).tolist() for t in result.graph.initializer]
    assert factors == ([4] if left else [])


@pytest.mark.parametrize("scatter", [tensorrt("reduce_scatter", "sum"), tensorrt("all_to_all")])
def test_08_scattering_an_equal_value(scatter):
    facts = Analyzed(
        model(f"s = {scatter}(w) y = {tensorrt('all_gather')}(s)", outputs="float[] y")
    )
    assert (facts["w"], facts["s"], facts["y"]) == (E, D, E)


TWO_GROUPINGS = (
    f"a = {graphcore('AllReduce', [4, 1, 2])}(x) b = {graphcore('AllReduce', [4, 2, 2])}(x)"
)


def test_09_groups():
    facts = Analyzed(model(f"{TWO_GROUPINGS} y = Neg(a)"))
    assert (facts.replicas.count, facts["a y"], facts["b"]) == (4, PAIRS, ALTERNATE)


def test_10_groups_in_sequence_and_combined():
    facts = Analyzed(
        model(f"{TWO_GROUPINGS} c = {graphcore('AllReduce', [4, 2, 2])}(a) y = Add(a, b)")
    )
    assert (facts["c"], facts["y"]) == (E, D)


def test_11_reduce_scatter_in_groups():
    scatter = graphcore("ReduceScatter", [4, 1, 2])
    assert Analyzed(model(f"y = {scatter}(w)", outputs="float[2] y"))["y"] == ALTERNATE


def test_12_a_local_all_reduce():
    assert Analyzed(model(f"y = {graphcore('AllReduce', [4, 1, 4], 8)}(x)"))["y"] == D


def test_13_random_numbers():
    both = model(
        "a = RandomUniform<shape = [4]>() b = RandomUniform<shape = [4], seed = 1.0>()"
        " y = Add(a, b)"
    )
    facts = Analyzed(both)
    assert (facts["a"], facts["b"]) == (D, E)
    assert "Equal seeds give equal numbers in RandomUniform b." in facts.replicas.assumptions
    assert operators(optimized(both)[0]) == "RandomUniform RandomUniform Add"


def test_14_dropout():
    nodes = "a = Dropout(w) b = Dropout(w, half, no) y = Dropout(w, half, yes)"
    facts = Analyzed(model(nodes, weights="float half = {0.5}, bool no = {0}, bool yes = {1}"))
    assert (facts["a b"], facts["y"]) == (E, D)


def test_15_seeded_dropout():
    nodes = "y, mask = Dropout<seed = 7>(x, half, yes)"
    facts = Analyzed(model(nodes, weights="float half = {0.5}, bool yes = {1}"))
    assert (facts["y"], facts["mask"]) == (D, E)
    assert [finding.severity for finding in facts.found("shared-mask")] == ["note"]


def test_16_a_condition_that_differs():
    constants = (f"Constant<value = float[4] {{{n}, {n}, {n}, {n}}}>()" for n in (1, 2))
    facts = Analyzed(model(f"y = If(c) {branches(*constants)}", "bool c"))
    assert (facts["t e"], facts["y"], facts.source("y")) == (E, D, "c")


def test_17_a_branch_that_captures_an_input():
    node = f"y = If(c) {branches('Neg(w)', 'Neg(x)')}"
    assert Analyzed(model(node, "bool c"), equal="c")["y"] == D
    assert Analyzed(model(node, weights="bool c = {1}"))["y"] == E
    assert Analyzed(model(node, weights="bool c = {0}"))["y"] == D


def test_18_a_collective_under_a_condition():
    node = f"y = If(c) {branches(f'{REDUCE}(x)', 'Neg(w)')}"
    (hang,) = Analyzed(model(node, "bool c")).found("collective-hang")
    assert (hang.severity, hang.node, hang.path) == ("error", "t", ("c",))
    agreed = f"any = {tensorrt('all_reduce', 'max')}(flag) c = Cast<to = 9>(any) {node}"
    facts = Analyzed(model(agreed, "int32 flag"), equal="w")
    assert (facts["y"], facts.replicas.findings) == (E, [])


def test_19_a_difference_that_takes_two_trips_to_arrive():
    facts = Analyzed(loop("three", "p2 = Add(p, x)", "Identity(p)"))
    assert facts["y last_q"] == D
    # The first trip's q2 is the equal p; the second's differs, and is what the third receives.
    assert "p is carried into trip 2 of Loop y" in facts.explain("q2")
    assert facts.explain("q")[-1] == "q is carried into trip 3 of Loop y"


def test_20_a_trip_count_that_differs():
    facts = Analyzed(loop("n", "p2 = Add(p, w)"))
    assert (facts["y"], facts.source("y")) == (D, "n")


def test_21_a_loop_that_reduces():
    facts = Analyzed(loop("n", f"r = {REDUCE}(x) p2 = Add(p, r)"), equal="n")
    assert (facts["y"], facts.found("collective-hang")) == (E, [])


def test_22_calls_that_disagree():
    function = f"{FUNCTION} f (a) => (b) {{ b = Neg(a) }}"
    facts = Analyzed(model("u = local.f(w) y = local.f(x)", functions=function))
    assert (facts["u"], facts["y"]) == (E, D)
    (note,) = facts.found("calls-disagree")
    assert note.details == (
        "u passes w, which is equal on all replicas",
        "y passes x, which may differ between replicas",
    )


@pytest.mark.parametrize(("operator", "drifts"), [("Identity", {"w": 2}), (REDUCE, {})])
def test_23_a_training_step(operator, drifts):
    gradient = 'ai.onnx.preview.training.Gradient<xs = ["w"], zs = ["x"], y = "y">(w, x)'
    step = trained(
        model("v = Neg(w) y = Mul(v, x)"),
        f"(float[4] new) <float lr = {{0.1}}> {{ g = {gradient} r = {operator}(g)"
        " change = Mul(lr, r) new = Sub(w, change) }",
        w="new",
    )
    facts = Analyzed(step)
    assert (facts.drifts, facts["w"]) == (drifts, D if drifts else E)
    (result,) = optimized(step)
    assert operators(result) == "Neg Mul"
    assert result.training_info == step.training_info


def test_24_adam_keeps_its_slots_apart():
    nodes = f"""g1 = {REDUCE}(x) y, w2, v1, v2, h1, h2 =
        ai.onnx.preview.training.Adam(rate, count, w, w, g1, x, w, w, w, w)"""
    facts = Analyzed(model(nodes, weights="float rate = {0.1}, int64 count = {1}"))
    assert (facts["y v1 h1"], facts["w2 v2 h2"]) == (E, D)
    assert {facts.type(name) for name in ("y", "w2", "v1", "h2")} == {"float32[4]"}


def test_25_bindings_drift_one_after_the_other():
    main = model("y = Add(a, x)", weights="float[4] a = {0, 0, 0, 0}, float[4] b = {0, 0, 0, 0}")
    step = trained(main, "(float[4] old) { old = Identity(a) }", a="y", b="old")
    assert Analyzed(step).drifts == {"a": 2, "b": 3}


def test_26_a_buffer_over_time():
    nodes = """[add] flag = com.microsoft.InPlaceAccumulatorV2(w, x)
        [clear] zeros = com.microsoft.ZeroGradient(w, flag) y = Neg(x)"""
    facts = Analyzed(model(nodes))
    replicas, w, add = facts.replicas, facts.values["w"], facts.nodes["add"]
    times = replicas.before(w, add), replicas.at(w, add), replicas.final(w), replicas.value(w)
    assert [fact.to_json() for fact in times] == [E, D, E, D]
    assert (facts["flag zeros"], facts.drifts) == (E, {})
    assert operators(optimized(model(nodes))[0]) == "InPlaceAccumulatorV2 ZeroGradient Neg"


def test_27_a_real_training_graph():
    proto = parse(DATA / "training_model.onnx")
    facts = Analyzed(proto, equal=PARAMETERS)
    buffers = [name for name in facts.values if name.endswith(".buffer")]
    assert (len(buffers), facts[" ".join(["onnx::loss::2", *buffers])]) == (6, D)
    statistics = {"bn.running_mean": 2, "bn.running_var": 2}
    assert facts.drifts == statistics | dict.fromkeys(buffers, 2)

    for node in [node for node in proto.graph.node if node.op_type == "InPlaceAccumulatorV2"]:
        gradient, node.input[1] = node.input[1], f"{node.input[1]}_sum"
        reduce = onnx.helper.make_node(
            "AllReduce", [gradient], node.input[1:2], domain="com.microsoft"
        )
        proto.graph.node.append(reduce)
    assert Analyzed(proto, equal=f"{PARAMETERS} lazy_reset_grad").drifts == statistics


def rewired(path, **readers):
    """The file, with the first input of each named variable's node changed."""
    proto = parse(path)
    for node in proto.graph.node:
        node.input[0] = readers.get(node.output[0], node.input[0])
    return proto


def test_28_tensor_parallel_ranks():
    facts = Analyzed(*SWIGLU, equal="x", expect_equal="y")
    assert (facts["gate up down g s a u h d"], facts["bias shard_0 b y"]) == (D, E)
    assert (facts.replicas.shards, facts.replicas.findings) == (["gate", "up", "down"], [])

    assert Analyzed(*(rewired(path, b="d") for path in SWIGLU), equal="x")["y"] == D

    early = (rewired(path, b="d", shard_0="b", y="shard_0") for path in SWIGLU)
    (warning,) = Analyzed(*early, equal="x").found("repeated-addend")
    assert (warning.variable, warning.severity) == ("bias", "warning")
    assert warning.message.endswith("counts it twice")


@pytest.mark.parametrize("declared", [{}, {"replicas": 2}])
def test_29_one_rank_alone(declared):
    assert "DistCollective" in operators(optimized(SWIGLU[0], equal="x", **declared)[0])
    facts = Analyzed(SWIGLU[0], equal="x", **declared)
    assert facts.found("shards-unknown")
    assert {finding.severity for finding in facts.replicas.findings} == {"note"}


def test_30_context_parallel_attention():
    facts = Analyzed(DATA / "attn_cp2.onnx", equal="x")
    assert facts["shard_0 q k v kt shard_2 s p y"] == D
    assert facts["shard_4 shard_6 shard_8 shard_10"] == E
    declared = [dim.dim_value for dim in facts.values["q"].info.type.tensor_type.shape.dim]
    assert (facts.type("q"), declared) == ("float32[4, 4]", [8, 4])
