import pytest

from graphopt.inference import Reach
from graphopt.symbolic import bounds, evaluate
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


def loop(inputs, start, body, constants="bool on = {1}", trips="n"):
    return f"""({inputs}) => (float[?] y) <{constants}> {{
      y = Loop({trips}, on, {start}) <body = b (int64 i, bool go, float[?] s) =>
        (bool again, float[?] next) {{ {body} }}> }}"""


GROW = "again = Identity(go)  next = Concat<axis=0>(s, u)"


@pytest.mark.parametrize(("trips", "size"), [(0, "N"), (-2, "N"), (1, "M + N"), (3, "3 * M + N")])
def test_state_grows_with_each_trip(trips, size):
    constants = f"bool on = {{1}}, int64 n = {{{trips}}}"
    assert_infers(loop("float[N] x, float[M] u", "x", GROW, constants), y=f"float32[{size}]")


def test_a_loop_that_is_not_entered_gives_its_start():
    text = loop("float[N] x, float[M] u, int64 n", "x", GROW, "bool on = {0}")
    inferred = assert_infers(text, y="float32[N]")
    assert inferred.inference.reach_of(inferred.values["s"].graph) is Reach.NEVER


def test_an_early_exit_makes_the_trip_count_one_symbol():
    text = """(float[N] x) => (int64 count, float[?] y)
      <int64 n = {9}, bool on = {1}, int64 two = {2}, float[2] u = {1, 2}> {
        count, y = Loop(n, on, two, x) <body = b (int64 i, bool go, int64 c, float[?] s) =>
          (bool again, int64 d, float[?] next) {
            again = Less(i, two)  d = Add(c, two)  next = Concat<axis=0>(s, u) }> }"""
    inferred = assert_infers(text, y="float32[N + 2 * y_trips]")
    assert inferred.missing("y") == {("y", "shape")}
    assert bounds(inferred["y"].shape[0] - inferred["x"].shape[0]) == (2, 18)


def test_nested_loops_multiply_their_growth():
    inner = """again = Identity(go)
      next = Loop(n, on, s) <body = c (int64 j, bool go2, float[?] t) =>
        (bool again2, float[?] more) { again2 = Identity(go2)  more = Concat<axis=0>(t, u) }>"""
    text = loop("float[N] x, float[M] u", "x", inner, "bool on = {1}, int64 n = {3}")
    assert_infers(text, y="float32[9 * M + N]")


def test_state_that_doubles_is_unknown():
    body = "again = Identity(go)  next = Concat<axis=0>(s, s)"
    text = loop("float[N] x", "x", body, "bool on = {1}, int64 n = {3}")
    assert_infers(text, y="float32[y_dim0]")


def test_a_sequence_grows_in_a_loop():
    assert_infers(
        """(float[N,2] x) => (float[?,?,?] y) <int64 n = {3}, bool on = {1}, int64 zero = {0}> {
          empty = SequenceEmpty()
          all = Loop(n, on, empty) <body = b (int64 i, bool go, seq(float[?,?]) s) =>
            (bool again, seq(float[?,?]) next) {
              again = Identity(go)  next = SequenceInsert(s, x) }>
          first = SequenceAt(all, zero)
          y = ConcatFromSequence<axis=0, new_axis=1>(all) }""",
        all="seq(float32[N, 2])",
        first="float32[N, 2]",
    )


def test_items_that_differ_from_trip_to_trip_are_not_taken_as_equal():
    inferred = assert_infers(
        """(float[2] x) => (float[?] a, float[?] z)
          <int64 n = {3}, bool on = {1}, int64 zero = {0}, int64 last = {-1}> {
            empty = SequenceEmpty()
            all, y = Loop(n, on, empty, x) <body = b (int64 i, bool go, seq(float[?]) s, float[?] t)
              => (bool again, seq(float[?]) next, float[?] more) {
                again = Identity(go)  more = Concat<axis=0>(t, x)  next = SequenceInsert(s, more) }>
            a = SequenceAt(all, zero)  z = SequenceAt(all, last) }""",
        y="float32[8]",
    )
    assert inferred["a"].shape != inferred["z"].shape


def test_a_condition_on_input_dims_selects_by_size():
    inferred = assert_infers(
        """(float[N] x, float[2] u, float[5] v) => (float[?] y) <int64 three = {3}> {
          n = Size(x)  c = Less(n, three)
          y = If(c) <then_branch = t () => (float[?] a) { a = Neg(u) },
                     else_branch = e () => (float[?] b) { b = Neg(v) }> }"""
    )
    assert [evaluate(inferred["y"].shape[0], {"N": n}) for n in (0, 2, 3)] == [2, 2, 5]


APPENDING = """(float[N, 3] x, bool go) => (float[?, ?] y) {{
  empty = SequenceEmpty()  size = Shape<end=1>(x)  n = Squeeze(size)
  yes = Constant<value=bool {{1}}>()
  rows = Loop(n, yes, empty) <body = b (int64 i, bool c, seq(float[3]) s)
      => (bool d, seq(float[3]) t) {{
    d = Identity(c)  row = Gather(x, i)  {append} }}>
  count = SequenceLength(rows)  zero = Sub(n, n)  one = Div(n, n)  z = Range(zero, count, one)
  y = ConcatFromSequence<axis=0, new_axis=1>(rows) }}"""


@pytest.mark.parametrize(
    ("append", "rows"),
    [
        ("t = SequenceInsert(s, row)", "N"),
        ("u = SequenceInsert(s, row)  t = SequenceInsert(u, row)", "2 * N"),
    ],
)
def test_a_loop_that_appends_to_a_list_gives_it_a_known_length(append, rows):
    assert_infers(APPENDING.format(append=append), y=f"float32[{rows}, 3]", z=f"int64[{rows}]")


@pytest.mark.parametrize(
    "append",
    [
        "t = SequenceInsert(empty, row)",
        "u = SequenceInsert(s, row)  v = SequenceInsert(u, row)  t = SequenceErase(v)",
        """t = If(go) <then_branch = a () => (seq(float[3]) u) { u = SequenceInsert(s, row) },
                       else_branch = e () => (seq(float[3]) v) { v = SequenceConstruct(row) }>""",
    ],
)
def test_a_list_that_a_loop_changes_otherwise_has_an_unknown_length(append):
    assert assert_infers(APPENDING.format(append=append))["y"].shape[0].opaque


def test_a_tensor_that_is_unbound_and_stacked_keeps_its_dims():
    text = """(float[N, 3] x) => (float[?, ?] y) {
      rows = SplitToSequence<keepdims=0>(x)  y = ConcatFromSequence<axis=1, new_axis=1>(rows) }"""
    assert_infers(text, y="float32[3, N]")
