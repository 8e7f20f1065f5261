from graphopt.inference import Reach
from tests.support import Inferred, assert_infers


def test_branches_that_agree_give_their_shape():
    assert_infers(
        """(float[N] x, bool c) => (float[?] y) {
          y = If(c) <then_branch = t () => (float[?] a) { a = Neg(x) },
                     else_branch = e () => (float[?] b) { b = Relu(x) }> }""",
        y="float32[N]",
    )


def test_branches_that_differ_need_the_condition():
    inferred = assert_infers(
        """(float[2] x, float[3] u, bool c) => (float[?] y) {
          y = If(c) <then_branch = t () => (float[?] a) { a = Neg(x) },
                     else_branch = e () => (float[?] b) { b = Relu(u) }> }""",
        y="float32[y_dim0]",
    )
    assert inferred.missing("y") == {("c", "value")}


def test_a_known_condition_selects_a_branch():
    inferred = assert_infers(
        """(float[2] x, float[3] u) => (float[?] y) <bool c = {0}> {
          y = If(c) <then_branch = t () => (float[?] a) { a = Neg(x) },
                     else_branch = e () => (float[?] b) { b = Relu(u) }> }""",
        y="float32[3]",
    )
    assert inferred.inference.reach[inferred.values["a"].graph] is Reach.NEVER


def test_a_failing_branch_may_not_run_unless_both_fail():
    text = """(float[2] x, float[3] u, bool c) => (float[?] y) {{
      y = If(c) <then_branch = t () => (float[?] a) {{ a = Add(x, u) }},
                 else_branch = e () => (float[?] b) {{ b = Add({}, u) }}> }}"""
    one, both = Inferred(text.format("u")), Inferred(text.format("x"))
    assert str(one["y"]) == "float32[3]"
    assert set(one.inference.reach.values()) == {Reach.MAYBE}
    assert set(both.inference.reach.values()) == {Reach.ALWAYS}


def test_a_counted_loop_has_its_trip_count():
    assert_infers(
        """(float[N] x) => (float[?] y, float[?,?] all) <int64 n = {4}, bool on = {1}> {
          y, all = Loop(n, on, x) <body = b (int64 i, bool go, float[?] s) =>
            (bool again, float[?] next, float[?] seen) {
              again = Identity(go)  next = Add(s, x)  seen = Neg(s) }> }""",
        y="float32[N]",
        all="float32[4, N]",
    )


def test_a_carried_shape_that_changes_is_widened():
    inferred = assert_infers(
        """(float[1] x, float[3] u, int64 n) => (float[?] y) <bool on = {1}> {
          y = Loop(n, on, x) <body = b (int64 i, bool go, float[?] s) =>
            (bool again, float[?] next) { again = Identity(go)  next = Add(s, u) }> }"""
    )
    assert str(inferred["s"]) == "float32[s_dim0]"
    assert str(inferred["y"]) == "float32[y_dim0]"


def test_scan_slices_and_stacks():
    assert_infers(
        """(float[3] h, float[3,4] x) => (float[?] y, float[?,?] all) {
          y, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], body = b
            (float[3] s, float[3] row) => (float[3] next, float[3] seen) {
              next = Add(s, row)  seen = Neg(next) }> }""",
        y="float32[3]",
        all="float32[4, 3]",
    )


def test_a_function_is_inferred_for_each_call():
    assert_infers(
        """(float[N] x, float[2,3] u) => (float[?] y, float[?,?] z) {
          y = local.Twice(x)  z = local.Twice(u) }
        <domain: "local", opset_import: ["": 18]> Twice (v) => (w) { w = Add(v, v) }""",
        y="float32[N]",
        z="float32[2, 3]",
    )
