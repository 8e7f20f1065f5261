"""Options, sizes, aliases, summaries, and the cases that a plausible rule gets wrong."""

import subprocess
import sys

import onnx
import pytest

from graphopt.findings import UsageError
from tests.replica.support import (
    FUNCTION,
    PAIRS,
    SAMPLES,
    Analyzed,
    D,
    E,
    graphcore,
    model,
    parse,
    tensorrt,
    trained,
)

ADD = "com.microsoft.InPlaceAccumulator"
ZERO = "com.microsoft.ZeroGradient"
REDUCE = "com.microsoft.AllReduce"


def choice(condition, then, otherwise):
    return (
        f"If({condition}) <then_branch = a () => (float[4] t) {{ t = {then} }},"
        f" else_branch = b () => (float[4] e) {{ e = {otherwise} }}>"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"equal": "weigth"}, "unknown variable or dim 'weigth'; did you mean 'weight'?"),
        ({"differs": "z*"}, "unknown variable or dim 'z*'"),
        ({"expect_equal": "yy"}, "unknown variable 'yy'; did you mean 'y'?"),
        ({"state": "y=w"}, "unknown input 'w'"),
        ({"state": "w=x"}, "unknown output 'w'"),
        ({"equal": "x", "differs": "x"}, "'x' is given to both --equal and --differs"),
        ({"replicas": 2}, "--replicas is 2, but DistCollective y is for 4 replicas"),
        ({"replicas": 0}, "--replicas must be 1 to 65536"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(UsageError) as error:
        Analyzed(model(f"y = {tensorrt('all_reduce', 'sum')}(x)", "float weight"), **options)
    assert str(error.value).startswith(message)


def test_a_count_that_the_groups_do_not_divide_is_refused():
    grouped = model("y = ai.graphcore.ReplicatedAllReduce<__collectiveCommGroup = [1, 2]>(x)")
    with pytest.raises(UsageError, match="doesn't fit the groups of y"):
        Analyzed(grouped, replicas=3)


def test_an_exact_name_wins_over_its_reading_as_a_glob():
    facts = Analyzed(model('y = Add(a0, "a[0]")', 'float a0, float "a[0]"'), equal="a[0]")
    assert (facts["a[0]"], facts["a0"]) == (E, D)


def test_an_exact_name_wins_over_another_glob():
    source = model("y = Neg(x)", "float[n] a")
    assert Analyzed(source, equal="*", differs="x")["x y"] == D
    assert Analyzed(source, equal="x", differs="*")["x y"] == E
    assert Analyzed(source, equal="*", differs="a*").shape("a") == D


def test_a_glob_never_declares_a_computed_value():
    source = model("y = RandomNormalLike(x)")
    assert Analyzed(source, equal="*")["y"] == D
    assert Analyzed(source, equal="y")["y"] == E


def test_one_replica_agrees_with_itself():
    facts = Analyzed(model("y = RandomNormalLike(x)"), replicas=1, expect_equal="y")
    assert (facts["y"], facts.replicas.findings) == (E, [])


def test_inference_does_not_vouch_for_a_constant_that_is_declared_to_differ():
    nodes = f"r = Reshape(w, dims) s = Shape(r) n = Neg(w) y = {choice('c', 'Neg(w)', 'Abs(w)')}"
    source = model(nodes, weights="int64[2] dims = {2, 2}, bool c = {1}")
    facts = Analyzed(source, differs="dims c")
    assert (facts["r s y"], facts.shape("r"), facts["n"]) == (D, D, E)
    assert facts.type("r") == "float32[2, 2]"  # Inference is left as it was.


def test_sizes_are_followed_dim_by_dim():
    nodes = """s = Shape(a) rows = Gather(s, zero) columns = Gather(s, one) y = Neg(x)
        found = NonZero(w) size = Shape(found) wide = Expand(scalar, size)"""
    source = model(
        nodes, "float[n, m] a, float[m] b, float scalar", "int64 zero = {0}, int64 one = {1}"
    )
    facts = Analyzed(source, equal="b")
    assert (facts["rows s wide"], facts["columns"], facts.shape("wide")) == (D, E, E)


def test_state_that_the_caller_feeds_back():
    text = """(float[n] "past.0", float[4] x) => (float[] "present.0", int64 size)
        { size = Size("past.0") kept = Compress(x, chosen) chosen = Cast<to = 9>(x)
          "present.0" = Concat<axis = 0>("past.0", kept) }"""
    assert Analyzed(text, equal="past.0")["size"] == E
    for state in ("present.0=past.0", "present.*=past.*"):
        facts = Analyzed(text, equal="past.0", state=state)
        assert (facts["size"], facts.drifts) == (D, {"past.0": 2})


def test_a_random_initialization_starts_the_replicas_apart():
    proto = trained(model("y = Neg(w)"), "(float[4] same) { same = Identity(w) }", w="same")
    info = proto.training_info[0]
    start = "start () => (float[4] r) { r = RandomNormal<shape = [4]>() }"
    info.initialization.CopyFrom(onnx.parser.parse_graph(start))
    info.initialization_binding.add(key="w", value="r")
    facts = Analyzed(proto)
    assert (facts["y"], facts.source("y"), facts.drifts) == (D, "r", {})
    assert [user.label for user in facts.values["w"].users] == ["y"]


def test_a_gradient_depends_on_the_random_nodes_before_its_target():
    gradient = 'ai.onnx.preview.training.Gradient<xs = ["w"], y = "total">(w)'
    nodes = f"r = RandomNormal<shape = [4]{{}}>() p = Mul(r, w) total = {REDUCE}(p) y = {gradient}"
    assert Analyzed(model(nodes.format("")))["y"] == D
    assert Analyzed(model(nodes.format(", seed = 1.0")))["y"] == E


def test_graphcore_metadata():
    proto = model("y = Add(x, w)")
    settings = {"__replicationFactor": "4", "__replicated_stream_mode/x": "0"}
    settings |= {"__comm_group_type/w": "1", "__comm_group_size/w": "2"}
    onnx.helper.set_model_props(proto, settings)
    facts = Analyzed(proto)
    assert (facts["x"], facts["w y"]) == (E, PAIRS)
    assert Analyzed(proto, differs="x")["y"] == D


def test_a_write_reaches_views_but_not_the_other_items_of_a_sequence():
    nodes = f"""view = Reshape(w, four) copy = Neg(w) both = SequenceConstruct(w, v)
        [write] sum = {ADD}(w, x) y = Neg(view) cleared = {ZERO}(w, y)"""
    facts = Analyzed(model(nodes, weights="int64[1] four = {4}, float[4] v = {0, 0, 0, 0}"))
    assert (facts["y view both"], facts["copy v"]) == (D, E)
    assert facts.replicas.before(facts.values["view"], facts.nodes["write"]).to_json() == E


def test_an_optimizer_writes_through_a_sequence():
    nodes = """weights = SequenceConstruct(w) grads = SequenceConstruct(x) y = Neg(w)
        done = com.microsoft.SGDOptimizerV2(rate, weights, grads)"""
    facts = Analyzed(model(nodes, weights="float rate = {0.1}"))
    assert (facts["y"], facts["done"], facts.drifts) == (D, E, {"w": 2})


def test_a_function_writes_its_callers_buffer():
    function = f"{FUNCTION} f (a, b) => (c) {{ d = {ADD}(a, b) c = Neg(b) }}"
    assert Analyzed(model("u = local.f(w, x) y = Neg(w)", functions=function))["y"] == D


def test_an_equal_write_to_a_buffer_that_a_branch_chose():
    nodes = f"u = {choice('c', 'Identity(w)', 'Neg(w)')} z = {ZERO}(u, u) y = Neg(w)"
    assert Analyzed(model(nodes, "bool c"))["y"] == D
    assert Analyzed(model(nodes, "bool c"), equal="c")["y"] == E


def test_a_buffer_with_very_many_views_stays_sound():
    nodes = " ".join(f"v{i} = Identity(u{i}) u{i + 1} = {ADD}(v{i}, w)" for i in range(400))
    source = model(f"u0 = Neg(w) {nodes} last = {ADD}(u400, x) y = Neg(v0)")
    assert Analyzed(source)["y"] == D
    assert Analyzed(source, equal="x")["y"] == E


def test_a_condition_that_agrees_within_each_group_cannot_hang():
    def hangs(grouping):
        inner = choice("c", f"{graphcore('AllReduce', grouping)}(x)", "Neg(x)")
        nodes = f"c = {graphcore('AllReduce', [4, 1, 2], 6)}(flag) y = {inner}"
        return Analyzed(model(nodes, "bool flag")).found("collective-hang")

    assert not hangs([4, 1, 2])
    assert hangs([4, 2, 2])


def test_sequence_map_depends_on_its_captures():
    text = """(seq(float[4]) s, float[4] x) => (seq(float[4]) y)
        { y = SequenceMap(s) <body = b (float[4] item) => (float[4] r) { r = Add(item, x) }> }"""
    assert Analyzed(text, equal="s")["y"] == D
    assert Analyzed(text, equal="s x")["y"] == E


@pytest.mark.parametrize(("bias", "expected"), [("{1, 1}", ["bias"]), ("{0, 0}", [])])
def test_a_gemm_bias_before_a_sum(bias, expected):
    text = f"""(float[2, 2] x) => (float[2, 2] y) <float[2] bias = {bias}>
        {{ p = Gemm(x, x, bias) t = Transpose(p) y = {REDUCE}(t) }}"""
    assert [finding.variable for finding in Analyzed(text).found("repeated-addend")] == expected


@pytest.mark.parametrize(
    ("nodes", "summary"),
    [
        ("y = Dropout(x)", ["The outputs are reproducible: equal inputs give equal outputs."]),
        (
            "r = RandomNormalLike(x) s = Shape(r) y = Reshape(x, s) unused = custom.Log(x)",
            ["The outputs are reproducible: equal inputs give equal outputs."],
        ),
        (
            "y = custom.Mystery(x)",
            ["Equal inputs can't be shown to give equal outputs; unknown: Mystery y."],
        ),
        (
            f"u = {choice('c', 'Bernoulli<seed = 1.0>(x)', 'Neg(x)')} y = custom.Mystery(u)",
            [
                "Equal inputs may give different outputs; random: Bernoulli t (seeded).",
                "Also unknown: Mystery y.",
            ],
        ),
    ],
)
def test_the_summary_of_an_ordinary_model(nodes, summary):
    replicas = Analyzed(model(nodes, "bool c")).replicas
    assert (replicas.distributed, replicas.summary) == (False, summary)


def test_an_ordinary_model_never_loads_the_analysis():
    script = f"""
import sys
from graphopt.inference import Inference
from graphopt.io import read_model
from graphopt.replica import analyze_replicas, protect_shards
model = read_model({str(SAMPLES.parent / "cnn.onnx")!r})
protect_shards([model])
assert analyze_replicas([Inference(model)]).summary
assert "graphopt.replica.sweep" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_long_chain_has_a_short_explanation():
    count = 3 * sys.getrecursionlimit()
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(count))
    text = f"(float[4] v0) => (float[4] v{count}) {{ {nodes} }}"
    (finding,) = Analyzed(parse(text), expect_equal=f"v{count}").found("not-equal")
    assert len(finding.path) == count + 1
    assert finding.details == (
        "v0 is an input, and not declared equal",
        f"it reaches v1 -> v2 -> ({count - 4:,} more) -> v{count - 1}",
        f"v{count} is computed from v{count - 1} by Neg v{count}",
    )


def test_deeply_nested_loops_take_no_exponential_time():
    body = "r0 = Add(p0, x)"
    for depth in range(12):
        formals = f"(int64 i{depth}, bool c{depth}, float[4] p{depth})"
        signature = f"{formals} => (bool k{depth}, float[4] r{depth})"
        inner = f"b {signature} {{ k{depth} = Identity(c{depth}) {body} }}"
        body = f'r{depth + 1} = Loop(n, "", w) <body = {inner}>'
    assert Analyzed(model(f"{body} y = Neg(r12)", "int64 n"), equal="n")["y"] == D
