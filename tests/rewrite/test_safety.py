"""What the rewriter refuses, for any rule, and what the report then says."""

import numpy as np
import pytest

import graphopt
from graphopt.findings import InternalError
from graphopt.ir import Node, Value
from graphopt.plugin import Assumption, Inexact, graph_pass, rewrite
from tests.passes.weighted import weighted
from tests.rewriting import assert_becomes, assert_unchanged, operators
from tests.support import open_session, parse

pytestmark = pytest.mark.usefixtures("registries")

SINE = "(float[N] x) => (float[N] y) { y = Sin(x) }"


def with_rule(function, text=SINE, opset=18, assume=(), **declared):
    function.__name__ = "mine"
    rewrite("Sin", **declared)(function)
    result = graphopt.optimize(parse(text, opset), passes="mine", assume=assume)
    return operators(result.to_proto().graph), result.report


def cosine(node, edit):
    return edit.add("Cos", node.inputs[0])


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (lambda n, e: e.add("Cos", n.inputs[0], angle=1), "has no attribute 'angle'"),
        (lambda n, e: e.add("Cos", n.inputs[0], n.inputs[0]), "the number of inputs is 2"),
        (lambda n, e: e.add("Cosine", n.inputs[0]), "there is no operator Cosine"),
        (lambda n, e: e.add("Concat", n.inputs[0]), "the attribute 'axis' is missing"),
        (lambda n, e: e.add("Add", n.inputs[0], [1]), "input types differ"),
        (lambda n, e: e.add("Cast", n.inputs[0], to=11), "would change from float32[N] to float64"),
        (
            lambda n, e: e.constant(np.float32([[1]])),
            "would change from float32[N] to float32[1, 1]",
        ),
    ],
)
def test_a_faulty_rule_changes_nothing_and_is_named(rule, reason):
    found, report = with_rule(rule)
    (warning,) = report.findings
    assert (found, warning.code, warning.severity) == (["Sin"], "faulty-rule", "warning")
    assert "rule 'mine'" in warning.message and reason in warning.message


def test_a_replacement_of_another_size_is_refused():
    text = SINE.replace("N", "3")
    found, report = with_rule(lambda n, e: e.constant(np.float32([1, 2])), text)
    assert found == ["Sin"] and "float32[2]" in report.findings[0].message


def test_a_value_that_is_overwritten_at_run_time_replaces_nothing():
    def overwritten(node, edit):
        node.inputs[0].mutable = True
        return node.inputs[0]

    text = "(float[N] x) => (float[N] y) { s = Sin(x) y = Neg(s) }"
    assert with_rule(overwritten, text)[0] == ["Sin", "Neg"]


@pytest.mark.parametrize(
    ("key", "reason", "cure"),
    [
        ("com.microsoft::Gelu", "the model doesn't import the domain com.microsoft", None),
        ("Gelu", "opset 18 has no Gelu", "--opset 20"),
    ],
)
def test_a_node_must_exist_in_the_model(key, reason, cure):
    found, report = with_rule(lambda node, edit: edit.add(key, node.inputs[0]))
    assert found == ["Sin"]
    assert report.optimization.declined == (("mine", "Sin", reason, cure, ["y"]),)


def test_a_pass_that_edits_by_itself_is_held_to_the_schemas_too():
    @graph_pass("careless")
    def careless(unit):
        graph = unit.model.graph
        if graph.size == 1:
            graph.insert(Node("Cos", graph.inputs, [Value()], {"angle": 1}, opset=18))

    with pytest.raises(InternalError, match=r"'careless' wrote an invalid node.*'angle'"):
        graphopt.optimize(parse(SINE), passes="careless")


CHAIN = "(float[N] x, int64[N] i) => (float[N] y) { s = Sin(x) y = Neg(s) }"


def test_a_new_node_reads_nothing_that_comes_later():
    found, report = with_rule(lambda n, e: e.add("Cos", e.model.graph.outputs[0]), CHAIN)
    assert found == ["Sin", "Neg"] and "reads 'y' before" in report.findings[0].message


@pytest.mark.parametrize(
    "damage",
    [
        lambda graph, sine: graph.remove(sine),
        lambda graph, sine: sine.set_input(0, graph.inputs[1]),
        lambda graph, sine: sine.set_input(0, graph.outputs[0]),
    ],
)
def test_a_plugin_that_damages_the_graph_gives_no_model(damage):
    @graph_pass("careless")
    def careless(unit):
        for node in list(unit.model.graph):
            if node.key == "Sin" and node.inputs[0].name == "x":
                damage(unit.model.graph, node)

    with pytest.raises(InternalError, match="after careless: "):
        graphopt.optimize(parse(CHAIN), passes="careless")


def test_an_assumption_is_asked_for_and_listed():
    found, report = with_rule(cosine, assumes=Assumption.FINITE)
    assert found == ["Sin"]
    assert report.findings[0].message == "1 Sin not rewritten: needs --assume finite"
    result = graphopt.optimize(parse(SINE), passes="mine", assume="finite")
    assert operators(result.to_proto().graph) == ["Cos"]
    assert result.report.trades == [("--assume finite", "no NaN or infinity occurs")]


FAR = " ".join(f"t{i + 1} = Transpose(t{i})" for i in range(60))
LOOP = """n = Constant<value = int64 {2}>() go = Constant<value = bool {1}>()
    last, y = Loop(n, go, t0)
    <body = b (int64 i, bool c, float[N] a) => (bool d, float[N] e, float[N] f)
    { d = Identity(c) e = Neg(a) f = Floor(a) }>"""
CARRIED = """n = Constant<value = int64 {2}>() go = Constant<value = bool {1}>()
    last, y = Loop(n, go, x)
    <body = b (int64 i, bool c, float[N] a) => (bool d, float[N] e, float[N] f)
    { d = Identity(c) e = Neg(t0) f = Floor(a) }>"""
BRANCH = """r, other = If(flag) <
    then_branch = a () => (float[N] p, float[N] p2) { p = Neg(t0) p2 = Neg(x) },
    else_branch = b () => (float[N] q, float[N] q2) { q = Abs(x) q2 = Abs(x) }>"""


@pytest.mark.parametrize(
    ("after", "fires"),
    [
        (f"{FAR} y = Floor(t60)", False),
        (f"{FAR} y = Neg(t60)", True),
        ("y = Cast<to=7>(t0)", False),
        ("y = Cast<to=10>(t0)", True),
        ("y = Greater(t0, x)", False),
        ("y = ArgMax(t0)", False),
        ("y, s, z = DynamicQuantizeLinear(t0)", False),
        ("y = Sign(t0)", False),
        ("y = Acos(t0)", False),
        ("d = Sub(t0, x) y = Sqrt(d)", False),
        ("d = Add(t0, x) e = Mul(d, x) y = Log(e)", False),
        ("d = Sub(t0, x) y = Div(x, d)", False),
        ("d = Sub(t0, x) y = Div(d, x)", True),
        ("d = Sub(t0, x) y = Pow(d, x)", False),
        ("d = Sub(t0, x) three = Constant<value_float=3.0>() y = Pow(d, three)", True),
        ("d = Sub(t0, x) r = Relu(d) y = Sqrt(r)", True),
        ("d = Sub(t0, x) z = Constant<value_float=0.0>() r = Max(d, z) y = Sqrt(r)", True),
        ("d = Sub(t0, x) z = Constant<value_float=0.0>() r = Clip(d, z) y = Sqrt(r)", True),
        ("d = Sub(t0, x) z = Constant<value_float=-1.0>() r = Clip(d, z) y = Sqrt(r)", False),
        ("d = Sub(t0, x) s = Mul(d, d) m = ReduceMean(s) r = Sqrt(m) y = Div(d, r)", True),
        ("e = Exp(t0) s = Add(e, x) y = Log(s)", False),
        ("y = Resize(x, , t0)", False),
        ("y = IsNaN(t0)", True),
        ("s = Shape(t0) c = Cast<to=1>(s) y = Floor(c)", True),
        (LOOP, False),
        (CARRIED, False),
        (f"{BRANCH} y = Floor(r)", False),
        (f"{BRANCH} f = Floor(other) y = Add(f, r)", True),
    ],
)
def test_nothing_is_rounded_differently_ahead_of_a_step(after, fires):
    text = f"(float[N] x, bool flag) => (y) {{ t0 = Sin(x) {after} }}"
    found, _ = with_rule(cosine, text, changes=Inexact.ROUNDING)
    assert ("Cos" in found) is fires
    relaxed = graphopt.optimize(parse(text), passes="mine", assume="no-ties").to_proto()
    assert "Cos" in operators(relaxed.graph)


@pytest.mark.parametrize(
    "body",
    [
        "y = Sin(c)",
        """r = If(flag) <then_branch = a () => (p) { p = Neg(c) },
        else_branch = b () => (q) { q = Abs(x) }> y = Sin(r)""",
        """y = Loop(n, flag, c) <body = b (int64 i, bool go, float[N] a) => (bool on, e)
        { on = Identity(go) e = Sin(a) }>""",
        """r = Loop(n, flag, c) <body = b (int64 i, bool go, float[N] a) => (bool on, e)
        { on = Identity(go) e = Neg(a) }> y = Sin(r)""",
    ],
)
@pytest.mark.parametrize(("source", "stays"), [("s", True), ("x", False)])
def test_a_value_that_is_computed_from_sizes_keeps_its_rounding(body, source, stays):
    start = f"s = Shape(x) c = Cast<to=1>({source})"
    text = f"(float[N] x, bool flag, int64 n) => (y) {{ {start} {body} }}"
    found, _ = with_rule(cosine, text, assume="no-ties", changes=Inexact.ROUNDING)
    assert ("Sin" in found) is stays


def test_a_step_that_a_rewrite_adds_is_seen_at_once():
    def restless(node, edit):
        if node.inputs[0].is_input:
            edit.changes(Inexact.ROUNDING)
            return None if node.output.users[0].key == "Sin" else cosine(node, edit)
        edit.permits("mine", node, Inexact.ROUNDING)  # Builds the analysis before the Floor.
        return edit.add("Floor", node.inputs[0])

    text = "(float[N] x) => (float[N] y) { a = Sin(x) y = Sin(a) }"
    found, _ = with_rule(restless, text)
    assert found == ["Sin", "Floor"]


def test_a_constant_whose_last_bit_is_in_doubt_is_not_folded_ahead_of_a_step():
    body = "l = Log(c) q = Div(l, ln2) k = {}(q) y = Add(x, k)"
    text = f"(float[N] x) => (float[N] y) <float c = {{8}}, float ln2 = {{0.6931472}}> {{ {body} }}"
    assert_unchanged(text.replace("{}", "Floor"))
    assert_becomes(text.replace("{}", "Neg"), "Add")
    assert_becomes(text.replace("{}", "Floor").replace("Log(c)", "Pow(c, c)"), "Add")


@pytest.mark.parametrize(("a", "b"), [(300, 1000), (1e-4, 1e-4)])
def test_float16_constants_keep_the_range_of_float32_between_nodes(a, b):
    text = "(float16[N] x) => (float16[N] y) { s = Mul(a, a) k = Div(s, b) y = Mul(x, k) }"
    assert_unchanged(weighted(text, a=np.float16([a]), b=np.float16([b])))


@pytest.mark.parametrize(
    "body",
    [
        "c = Sub(x, origin) y = BatchNormalization(c, one, zero, mean, variance)",
        "m = MatMul(x, eye) c = Sub(m, origin) y = Div(c, mean)",
        "m = MatMul(x, eye) c = Sub(m, origin) y = Add(c, one)",
    ],
)
def test_a_large_offset_is_applied_before_anything_is_rounded(body):
    numbers = {"origin": 1.7e9, "one": 1, "zero": 0, "mean": 1860, "variance": 1e6}
    weights = {name: np.full(2, number, np.float32) for name, number in numbers.items()}
    text = f"(float[N, 2] x) => (float[N, 2] y) {{ {body} }}"
    model = weighted(text, eye=np.eye(2, dtype=np.float32), **weights)
    feed = {"x": np.float32([[1700000128, 1700002048]])}
    results = (
        open_session(m).run(None, feed) for m in (graphopt.optimize(model).to_proto(), model)
    )
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_a_weight_that_quantizers_look_for_stays_in_a_matmul():
    text = "(float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, w) y = Add(h, b) }"
    assert_unchanged(weighted(text, w=(64, 64), b=(64,)))
    assert_becomes(weighted(text, w=(64, 64), b=(64,)), "Gemm", enable=["flatten-batches"])
