import pytest

from tests.rewriting import assert_becomes, assert_never_fires, assert_unchanged


def branching(then, otherwise, before="", condition="c"):
    return f"""(float[N] x, bool c) => (float[N] y) <bool on = {{1}}, bool off = {{0}}> {{ {before}
        y = If({condition}) <then_branch = yes () => (float[N] a) {{ {then} }},
                             else_branch = no () => (float[N] b) {{ {otherwise} }}> }}"""


@pytest.mark.parametrize(("condition", "left"), [("on", "Sin Cos"), ("off", "Abs")])
def test_a_known_condition_picks_its_branch(condition, left):
    assert_becomes(branching("t = Sin(x) a = Cos(t)", "b = Abs(x)", condition=condition), left)


def test_inner_names_survive_but_take_no_outer_name():
    text = """(float[N] x) => (float[N] y) <bool on = {1}> {
        r = If(on) <then_branch = yes () => (float[N] a) { s = Sin(x) t = Cos(s) a = Tan(t) },
                    else_branch = no () => (float[N] b) { b = Abs(x) }>
        t = Exp(r)
        y = Neg(t) }"""
    result = assert_becomes(text, "Sin Cos Tan Exp Neg")
    names = {node.output[0]: node.op_type for node in result.graph.node}
    assert (names["s"], names["r"], names["t"]) == ("Sin", "Tan", "Exp")


def test_an_unknown_condition_stays():
    assert_unchanged(branching("a = Sin(x)", "b = Cos(x)"))


def test_equal_branches_need_no_condition():
    assert_becomes(branching("a = Sin(x)", "b = Sin(x)"), "Sin")


def test_a_negated_condition_swaps_the_branches():
    assert_becomes(branching("a = Sin(x)", "b = Cos(x)", "n = Not(c)", "n"), "If Cos Sin")


TWO_RESULTS = """(float[N] x, bool c) => (float[N] y) {{ r = Relu(x)
    p, q = If(c) <
        then_branch = yes () => (float[N] a, float[N] d) {{ a = Sin(x) d = {} }},
        else_branch = no () => (float[N] b, float[N] e) {{ b = Cos(x) e = {} }}>
    y = {} }}"""


def test_a_result_that_both_branches_pass_on_bypasses_them():
    text = TWO_RESULTS.format("Identity(r)", "Identity(r)", "Add(p, q)")
    assert_becomes(text, "Relu If Sin Cos Add")


def test_different_results_stay():
    assert_unchanged(TWO_RESULTS.format("Identity(r)", "Identity(x)", "Add(p, q)"))


def test_an_unused_result_goes_with_its_nodes():
    assert_becomes(TWO_RESULTS.format("Exp(r)", "Abs(r)", "Neg(p)"), "If Sin Cos Neg")


def loop(body, trips=3, result="Neg(p)", shape="2", condition="again = Identity(go)"):
    return f"""(float[2] x, float[2] u) => (float[{shape}] y)
        <int64 n = {{{trips}}}, bool on = {{1}}> {{
        p, q, all = Loop(n, on, x, u) <body = step (int64 i, bool go, float[2] a, float[2] b)
            => (bool again, float[2] c, float[2] d, float[2] seen) {{
            {condition} {body} seen = Exp(a) }}>
        y = {result} }}"""


def test_no_trips_leave_the_initial_state():
    assert_becomes(loop("c = Sin(a) d = Cos(b)", 0), "Neg")
    assert_becomes(loop("c = Sin(a) d = Cos(b)", 0, "Neg(all)", "0, 2"), "")


def test_one_trip_is_the_body():
    text = loop("c = Sin(a) d = Cos(b)", 1, "Add(all, p)", "1, 2")
    assert_never_fires("skip-loop-without-trips", text)
    assert_becomes(text, "Sin Exp Unsqueeze Add", passes=["simplify-control-flow"])


def test_unused_state_and_scans_go():
    assert_becomes(loop("c = Sin(a) d = Cos(b)"), "Loop Sin Neg")


def test_state_that_feeds_other_state_stays():
    assert_becomes(loop("c = Add(a, b) d = Cos(b)"), "Loop Add Cos Neg")


def test_state_that_feeds_the_condition_stays():
    stop = "m = ReduceMax<keepdims=0>(b) k = ReduceMin<keepdims=0>(x) again = Less(m, k)"
    text = loop("c = Sin(a) d = Cos(b)", condition=stop)
    assert_becomes(text, "Loop ReduceMax ReduceMin Less Sin Cos Neg")


@pytest.mark.parametrize("source", ["b", "u"])
def test_invariant_state_is_read_from_outside(source):
    text = loop(f"c = Add(a, b) d = Identity({source})", result="Mul(p, q)")
    result = assert_becomes(text, "Loop Add Mul")
    assert len(result.graph.node[0].input) == 3


@pytest.mark.parametrize("source", ["a", "x"])
def test_state_that_is_overwritten_is_not_invariant(source):
    text = loop(f"c = Add(a, b) d = Identity({source})", result="Mul(p, q)")
    assert_never_fires("capture-invariant-state", text)


@pytest.mark.parametrize("opset", [10, 11])
def test_a_loop_keeps_some_state_before_opset_11(opset):
    text = """(float[2] x) => (float[3, 2] y) <int64 n = {3}, bool on = {1}> {
        p, y = Loop(n, on, x) <body = step (int64 i, bool go, float[2] a)
            => (bool again, float[2] c, float[2] seen) {
            again = Identity(go) c = Sin(a) seen = Exp(x) }> }"""
    assert_becomes(text, "Loop Exp" if opset == 11 else "Loop Sin Exp", opset)
