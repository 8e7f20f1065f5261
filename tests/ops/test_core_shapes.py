"""The forms that the layout, indexing and reduction operators give, and what they demand."""

import pytest

from graphopt.findings import Code
from graphopt.ir import format_shape
from graphopt.options.assumptions import Assumption
from graphopt.symbolic import evaluate
from tests.support import Inferred, assert_infers

MAX, MIN = 2**63 - 1, -(2**63)


def model(inputs, body, **constants):
    """Constants are int64 vectors. The output is `y`."""
    vectors = (
        f"int64[{len(v)}] {name} = {{{str(list(v))[1:-1]}}}" for name, v in constants.items()
    )
    return f"({inputs}) => (y) <{', '.join(vectors)}> {{ {body} }}"


def shape_of(text, opset=18):
    return format_shape(assert_infers(text, opset)["y"].shape)


def demands(text):
    return [str(c) for found in assert_infers(text).inference.conditions.values() for c in found]


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [
        (0, MAX, 1, "N"),
        (0, MAX - 1, 1, "N"),
        (0, 2**31 - 1, 1, "N"),
        (0, 10**9, 1, "min(1000000000, N)"),
        (-1, MIN, -1, "N"),
        (-1, -MAX, -1, "N"),
        (0, MAX, 2, "(N + 1) // 2"),
        (0, 4, 1, "min(4, N)"),
        (-3, MAX, 1, "min(3, N)"),
        (1, -1, 1, "max(0, N - 2)"),
    ],
)
def test_slice(start, end, step, expected):
    text = model("float[N] x", "y = Slice(x, s, e, a, k)", s=[start], e=[end], a=[0], k=[step])
    assert shape_of(text) == f"[{expected}]"


def test_slice_of_a_cache_by_the_other_parts_length():
    body = "c = Concat<axis=0>(past, new)  p = Shape(past)  e = Shape(c)  y = Slice(c, p, e)"
    assert shape_of(model("float[P] past, float[S] new", body)) == "[S]"


def test_unknown_slice_bound_leaves_the_other_dims():
    text = model("float[N, 5, M] x, int64[1] e", "y = Slice(x, s, e, a)", s=[0], a=[1])
    inferred = assert_infers(text, y="float32[N, y_dim1, M]")
    assert inferred["y"].shape[1].hi == 5
    assert inferred.missing("y") == {("e", "value")}


DIMS = "n = Shape<end=1>(x)  m = Shape<start=1, end=2>(x)  "


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("t = Concat<axis=0>(m, n, four)", "[M, N, 4]"),
        ("p = Mul(n, m)  t = Concat<axis=0>(p, rest)", "[M * N, 4]"),
        ("t = Concat<axis=0>(rest, two)", "[2 * M * N, 2]"),
        ("t = Concat<axis=0>(zero, rest)", "[N, 4 * M]"),
        ("h = Div(m, two)  t = Concat<axis=0>(n, h, two, four)", "[N, M // 2, 2, 4]"),
    ],
)
def test_reshape_to_computed_sizes(target, expected):
    constants = {"zero": [0], "two": [2], "four": [4], "rest": [-1]}
    text = model("float[N, M, 4] x", f"{DIMS}{target}  y = Reshape(x, t)", **constants)
    assert_infers(text)
    inferred = Inferred(text, assumed=Assumption.NONEMPTY)
    assert format_shape(inferred["y"].shape) == expected


def test_reshape_into_windows():
    body = "h = Div(n, k)  w = Div(m, k)  t = Concat<axis=0>(h, k, w, k, c)  y = Reshape(x, t)"
    text = model("float[N, M, 3] x", DIMS + body, k=[7], c=[3])
    inferred = Inferred(text, assumed=Assumption.NONEMPTY)
    assert format_shape(inferred["y"].shape) == "[N // 7, 7, M // 7, 7, 3]"


def test_computed_zero_copies_a_dim():
    body = "s = Shape(like)  t = Concat<axis=0>(s, rest)  y = Reshape(x, t)"
    inferred = Inferred(model("float[3, 4] x, float[M] like", body, rest=[-1]))
    for size, expected in [(0, (3, 4)), (2, (2, 6))]:
        symbolic = inferred["y"].shape
        assert tuple(evaluate(dim, {"M": size}) for dim in symbolic) == expected


def test_half_of_one_copies_the_one():
    body = "h = Div(n, two)  t = Concat<axis=0>(h, rest)  y = Reshape(x, t)"
    inferred = assert_infers(model("float[N, 6] x", DIMS + body, two=[2], rest=[-1]))
    assert [evaluate(inferred["y"].shape[0], {"N": n}) for n in range(1, 5)] == [1, 1, 1, 2]


def test_computed_size_that_may_be_minus_one_is_unknown():
    body = "s = Shape(like)  d = Sub(s, one)  n = Shape<end=1>(x)  t = Concat<axis=0>(n, d)"
    text = model("float[N, 6] x, float[M] like", body + "  y = Reshape(x, t)", one=[1])
    assert str(Inferred(text)["y"].type) == "float32[N, y_dim1]"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("A, P", "B, S", "B, P + S"), ("B, 1", "A, P", "B, P + 1"), ("A, P", "B, 1", "B, P + 1")],
)
def test_a_part_that_may_be_empty_does_not_name_the_other_dims(first, second, expected):
    text = f"(float[{first}] a, float[{second}] b) => (y) {{ y = Concat<axis=1>(a, b) }}"
    assert str(Inferred(text)["y"].type) == f"float32[{expected}]"


def test_the_shift_of_relative_positions():
    text = """(float[B, S] q) => (y)
      <int64[1] one = {1}, int64[1] end = {9223372036854775807}> {
      b = Shape<end=1>(q)  s = Shape<start=1>(q)  d = Add(s, s)  shorter = Sub(d, one)
      wide = Concat<axis=0>(b, d, s)  x = ConstantOfShape(wide)  cut = Slice(x, one, end, one)
      target = Concat<axis=0>(b, s, shorter)  y = Reshape(cut, target) }"""
    assert_infers(text, y="float32[B, S, 2 * S - 1]")


def test_a_size_that_stands_twice_in_a_target_is_no_minus_one():
    text = """(float[B, S] q) => (y) <int64[1] three = {3}, int64[1] z = {0}> {
      b = Shape<end=1>(q)  s = Shape<start=1>(q)  t = Sub(s, three)  n = Max(t, z)
      wide = Concat<axis=0>(b, n, n, three)  x = ConstantOfShape(wide)  m = Mul(b, three)
      target = Concat<axis=0>(m, t, t)  y = Reshape(x, target) }"""
    assert not any(dim.opaque for dim in assert_infers(text)["y"].shape)


def test_one_run_time_size_follows_from_the_others():
    text = model("float[N, 6] x, int64[1] k", "t = Concat<axis=0>(k, a)  y = Reshape(x, t)", a=[3])
    assert format_shape(Inferred(text)["y"].shape) == "[2 * N, 3]"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Reshape(x, a)", "[2, 3]"),
        ("y = Flatten<axis=0>(x)", "[1, y_dim1]"),
        ("y = Transpose<perm=[1, 0]>(x)", "[y_dim0, y_dim1]"),
        ("y = Shape(x)", "[y_dim0]"),
        ("y = Size(x)", "[]"),
        ("y = ReduceMax<keepdims=0>(x)", "[]"),
        ("y = Concat<axis=0>(x, z)", "[y_dim0, 4]"),
    ],
)
def test_rank_is_known_without_the_inputs(body, expected):
    inferred = Inferred(model("float[] x, float[N, 4] z", body, a=[2, 3]))
    assert format_shape(inferred["y"].shape) == expected


def test_squeeze_without_axes_needs_to_know_which_dims_are_1():
    assert Inferred(model("float[N, 1] x", "y = Squeeze(x)"))["y"].shape is None


def test_one_run_time_number_is_one_size():
    body = "a = ConstantOfShape(k)  b = Expand(x, k)  y = Add(a, b)"
    assert shape_of(model("int64[1] k, float x", body)) == "[k_size]"


def test_masks_share_their_count():
    body = """m = Greater(x, z)  a = NonZero(m)  n = Not(m)  b = NonZero(n)
        s = Shape(x)  e = Expand(m, s)  c = NonZero(e)  y = Concat<axis=1>(a, b)"""
    text = model("float[N, 3] x, float[N, 3] z", body)
    assert_infers(text, c="int64[2, a_dim1]", y="int64[2, 3 * N]")


def test_an_expanded_mask_has_its_own_count():
    text = model("bool[1, 3] m", "a = NonZero(m)  e = Expand(m, s)  y = NonZero(e)", s=[50, 3])
    assert_infers(text, y="int64[2, y_dim1]")


def test_range_as_opset_9_wrote_it():
    body = "s = Shape(x)  ones = ConstantOfShape<value=int64[1] {1}>(s)  y = NonZero(ones)"
    assert shape_of(model("float[N] x", body), 9) == "[1, N]"


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (7, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)", "[N, 1, 2]"),
        (7, "y = Pad<pads=[1, 0, 0, 1, 0, -2]>(x)", "[N + 2, 1, 4]"),
        (7, "y = Squeeze<axes=[1]>(x)", "[N, 6]"),
        (11, "y = Unsqueeze<axes=[-1, 0]>(x)", "[1, N, 1, 6, 1]"),
        (7, "z, y = Split<axis=2, split=[2, 4]>(x)", "[N, 1, 4]"),
        (11, "z, y = Split<axis=0>(x)", "[N // 2, 1, 6]"),
        (9, "y, z = TopK<k=2>(x)", "[N, 1, 2]"),
        (12, "y = ReduceSum<axes=[-1], keepdims=0>(x)", "[N, 1]"),
        (7, "y = Clip<min=0.0>(x)", "[N, 1, 6]"),
    ],
)
def test_attributes_of_older_opsets(opset, body, expected):
    assert shape_of(model("float[N, 1, 6] x", body), opset) == expected


@pytest.mark.parametrize(
    ("body", "a", "expected"),
    [
        ("y = Reshape(x, a)", [-1, 4], "2 * N % 4 == 0"),
        ("y = Reshape(x, a)", [6], "2 * N == 6"),
        ("y = Squeeze(x, a)", [0], "N == 1"),
        ("y, z = Split(x, a)", [1, 2], "3 == N"),
        ("y, z = TopK<axis=0>(x, a)", [3], "3 <= N"),
        ("y = Gather(x, a)", [-4], "4 <= N"),
        ("y = Pad(x, a)", [-2, 0, 0, 0], "0 <= N - 2"),
    ],
)
def test_conditions(body, a, expected):
    assert demands(model("float[N, 2] x", body, a=a)) == [expected]


def test_reshape_for_empty_tensors_alone_is_no_error_in_a_branch():
    branches = "then_branch = t () => (r) { r = Reshape(x, a) }, "
    branches += "else_branch = e () => (q) { q = Identity(x) }"
    assert not Inferred(model("float[N, 4] x, bool c", f"y = If<{branches}>(c)", a=[0, 3])).errors


@pytest.mark.parametrize(
    ("body", "a", "code", "words"),
    [
        ("y = Reshape(w, a)", [700], Code.IMPOSSIBLE_RESHAPE, "from 1024 to 700"),
        ("y = Reshape(x, a)", [0, 700], Code.IMPOSSIBLE_RESHAPE, "from 1024 * N to 700 * N"),
        ("y = Reshape(x, a)", [0, -1, 700], Code.IMPOSSIBLE_RESHAPE, "no multiple of 700 * N"),
        ("y = Reshape(x, a)", [-1, -1], Code.IMPOSSIBLE_RESHAPE, "one -1"),
        ("y = Reshape(w, a)", [1024, 0], Code.IMPOSSIBLE_RESHAPE, "copies a dim"),
        ("y = Gather<axis=1>(x, a)", [3, 1024, 5], Code.INDEX_OUT_OF_RANGE, "index 1024"),
        ("y = GatherND(x, a)", [0, -1025], Code.INDEX_OUT_OF_RANGE, "index -1025"),
        ("y = Gather<axis=2>(x, a)", [0], Code.BAD_AXIS, "axis 2"),
        ("y = Transpose<perm=[0, 0]>(x)", [], Code.BAD_AXIS, "[0, 0]"),
        ("y = Unsqueeze(x, a)", [1, -3], Code.BAD_AXIS, "repeat"),
        ("y = Squeeze(x, a)", [1], Code.SHAPE_MISMATCH, "size 1024"),
        ("y = Slice(w, a, a, a, a)", [0], Code.INVALID_NODE, "step is 0"),
        ("y = Pad(x, a)", [1, 1], Code.INVALID_NODE, "2 pads"),
        ("y = Pad(w, a)", [-1000, -25], Code.SHAPE_MISMATCH, "negative, -1"),
        ("y, z = Split<axis=1>(x, a)", [1000, 20], Code.SHAPE_MISMATCH, "add up to 1020"),
        ("y, z = TopK(x, a)", [2000], Code.SHAPE_MISMATCH, "k is 2000"),
        ("y = Concat<axis=0>(x, w)", [], Code.SHAPE_MISMATCH, "ranks differ, 2 and 1"),
        ("y = Expand(x, a)", [5], Code.SHAPE_MISMATCH, "1024 and 5"),
        ("y = Tile(x, a)", [2], Code.SHAPE_MISMATCH, "1 repeats for 2 axes"),
        ("y = Cast<to=99>(x)", [], Code.INVALID_NODE, "99"),
        ("y = Range(a, a, a)", [0], Code.INVALID_NODE, "delta is 0"),
        ("y = Transpose<perm=1.5>(x)", [], Code.INVALID_NODE, "perm"),
    ],
)
def test_contradictions(body, a, code, words):
    (error,) = Inferred(
        model("float[N, 1024] x, float[1024] w", body, a=a)
    ).inference.failures.values()
    assert error.code is code
    assert words in str(error)


def test_operator_before_its_first_opset():
    inferred = Inferred(model("float[N] x", "y = GreaterOrEqual(x, x)"), 11)
    assert inferred.errors == {"y": Code.INVALID_NODE}


def test_scatter_by_mean():
    text = model("float[N] x, float[1] u", 'y = ScatterElements<reduction="mean">(x, i, u)', i=[0])
    assert str(Inferred(text, 29)["y"].type) == "float32[N]"


@pytest.mark.parametrize("node", ["Sum", "Concat<axis=0>"])
def test_very_many_distinct_sizes_give_one_symbol(node):
    inputs = ", ".join(f"float[N{i}] x{i}" for i in range(500))
    names = ", ".join(f"x{i}" for i in range(500))
    (size,) = Inferred(f"({inputs}) => (y) {{ y = {node}({names}) }}")["y"].shape
    assert str(size) == "y_dim0"
