"""Values that exporters compute from shapes, and values that must not be computed."""

import numpy as np
import pytest

from graphopt.ir import ArrayTensor
from graphopt.ops import Fact, run_kernel
from tests.support import Inferred, assert_infers

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
    int64[1] far = {-9223372036854775807}, int64[1] big = {300}, int64[2] pairs = {-1, 2},
    float half = {0.5}, float three = {3}, float tenth = {0.1}, float part = {0.0033333334}>"""
DIMS = "s = Shape(x)  n = Gather(s, zero)  m = Gather(s, one)  f = Cast<to=1>(n)  "


def value_of(body):
    text = f"(float[N, M] x, int64[1] k, int32[1] j) => (y) {CONSTANTS} {{ {DIMS}{body} }}"
    fact = assert_infers(text)["y"]
    if fact.constant is not None:
        return str(fact.constant.numpy().tolist())
    return None if fact.symbolic is None else str(fact.symbolic.tolist())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = ReduceProd(s)", "[M * N]"),
        ("y = Size(x)", "M * N"),
        ("y = Mod(n, two)", "[N % 2]"),
        ("y = Pow(n, two)", "[N * N]"),
        ("y = Clip(n, one, big)", "[min(300, max(1, N))]"),
        ("y = CumSum(s, zero)", "[N, M + N]"),
        ("v = Concat<axis=0>(one, n)  y = OneHot(one, two, v)", "[[1, N]]"),
        ("y = Tile(n, two)", "[N, N]"),
        ("y = ScatterElements(s, last, big)", "[N, 300]"),
        ("i = Unsqueeze(zero, zero)  y = ScatterND(s, i, m)", "[M, M]"),
        ("c = Less(n, m)  y = Where(c, n, m)", "[min(M, N)]"),
        ("c = Equal(n, zero)  y = Where(c, one, n)", "[max(1, N)]"),
        ("c = Greater(n, zero)  y = Cast<to=7>(c)", "[min(1, N)]"),
        ("t = Concat<axis=0>(n, last)  c = Equal(t, last)  y = Where(c, one, t)", "[N, 1]"),
        ("a = Cast<to=6>(s)  b = Add(a, a)  y = Cast<to=7>(b)", "[2 * N, 2 * M]"),
        ("a = Mul(f, half)  y = Cast<to=7>(a)", "[N // 2]"),
        ("a = Div(f, three)  b = Ceil(a)  y = Cast<to=7>(b)", "[(N + 2) // 3]"),
        ("a = Add(f, half)  b = Floor(a)  y = Cast<to=7>(b)", "[N]"),
        ("a = Mul(n, big)  b = Cast<to=1>(a)  c = Div(b, three)  y = Cast<to=7>(c)", "[100 * N]"),
        ("a = Cast<to=7>(j)  y = Add(a, one)", "[j + 1]"),
        ("y = Concat<axis=0>(k, n)", "[k, N]"),
    ],
)
def test_follows(body, expected):
    assert value_of(body) == expected


def test_pads_as_pytorch_builds_them():
    body = """c = ConstantOfShape<value=int64[1] {0}>(two)  a = Concat<axis=0>(n, one, c)
        b = Reshape(a, pairs)  d = Slice(b, last, far, zero, last)  e = Transpose(d)
        y = Reshape(e, last)"""
    assert value_of(body) == "[0, N, 0, 1]"


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(f, tenth)  y = Cast<to=7>(a)",
        "a = Mul(f, part)  y = Cast<to=7>(a)",
        "a = Div(f, three)  b = Mul(a, three)  y = Cast<to=7>(b)",
        "a = Div(f, f)  y = Cast<to=7>(a)",
        "a = Cast<to=10>(n)  y = Cast<to=7>(a)",
        "y = Cast<to=2>(n)",
        "y = Add(k, one)",
        "y = Neg(k)",
        "y = Cast<to=6>(k)",
        "a = Cast<to=1>(k)  y = Cast<to=7>(a)",
    ],
)
def test_what_may_round_or_overflow_is_not_followed(body):
    assert value_of(body) is None


@pytest.mark.parametrize(
    ("constants", "node"),
    [
        ("int64[1] a = {1}, int64[1] b = {0}", "Div(a, b)"),
        ("int64[1] a = {1}, int64[1] b = {0}", "Mod(a, b)"),
        ("int32[1] a = {-2147483648}, int32[1] b = {-1}", "Div(a, b)"),
        ("int64[1] a = {3}, int64[1] b = {39}", "Pow(a, b)"),
        ("float[1] a = {nan}", "Cast<to=7>(a)"),
        ("float[1] a = {300}", "Cast<to=2>(a)"),
        ("float[1] a = {1.5}", "Cast<to=8>(a)"),
        ("float[2] a = {1, nan}", "ReduceMax(a)"),
        ("int64[2] a = {9007199254740993, 1}", "ReduceSum(a)"),
        ("float[2] a = {1, 2}, int64[2] i = {0, 0}", "ScatterElements(a, i, a)"),
    ],
)
def test_undefined_results_are_not_computed(constants, node):
    inferred = Inferred(f"() => (y) <{constants}> {{ y = {node} }}")
    assert not inferred.errors
    assert inferred["y"].constant is None


@pytest.mark.parametrize(
    "node", ["Transpose(w)", "Slice(w, a, b)", "Unsqueeze(w, a)", "Expand(w, a)", "Cast<to=1>(w)"]
)
def test_moving_a_weight_does_not_copy_it(node):
    constants = "int64[1] a = {1}, int64[1] b = {30}"
    inferred = Inferred(f"(float[64, 64] w) => (y) <{constants}> {{ y = {node} }}")
    weight = np.ones((64, 64), np.float32)
    inferred.inference.assume(inferred.values["w"], lambda _: Fact.of(ArrayTensor(weight)))
    (result,) = run_kernel(inferred.inference.site(inferred.values["y"].producer))
    assert np.shares_memory(result, weight)


def test_scale_that_is_a_quotient_of_sizes():
    body = """s = Shape(x)  d = Mul(s, k)  a = Cast<to=1>(d)  b = Cast<to=1>(s)  q = Div(a, b)
        y = Resize(x, , q)"""
    text = f"(float[N, M] x) => (y) <int64[2] k = {{1, 3}}> {{ {body} }}"
    assert_infers(text, y="float32[N, 3 * M]")
