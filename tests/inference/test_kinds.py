import numpy as np
import pytest

from graphopt.inference import Pins, apply_pins, blocked_groups, classify
from tests.inference.models import bad_input, sample
from tests.support import Inferred


def kinds(inferred):
    return {v.name: " ".join(pair) for v, pair in classify(inferred.inference).items()}


def test_shape_and_value_are_classified_separately():
    found = kinds(
        Inferred(
            """(float[N] x, int64[2] s) => (float[?] y)
              <int64[2] big = {100, 100}, int64 zero = {0}, int64 one = {1}, float[2] w = {1, 2}> {
                filled = ConstantOfShape(big)  large = Exp(filled)
                n = Size(x)  positions = Range(zero, n, one)  floats = CastLike(positions, x)
                noise = RandomNormalLike(w)
                found = NonZero(x)  after = Neg(found)
                shaped = Reshape(x, s)
                foo = custom.Foo(x)
                bad = Add(w, large)  y = Relu(bad) }"""
        )
    )
    assert found == {
        "x": "RT_STATIC NO_DESC",
        "s": "CONST NO_DESC",
        **dict.fromkeys(["big", "zero", "one", "w", "filled", "large"], "CONST CONST"),
        "n": "CONST RT_STATIC",
        "positions": "RT_STATIC RT_STATIC",
        "floats": "RT_STATIC RT_STATIC",
        "noise": "CONST NO_DESC",
        "found": "NO_DESC MISSING_INP",
        "after": "MISSING_INP MISSING_INP",
        "shaped": "MISSING_INP MISSING_INP",
        "foo": "NO_DESC NO_DESC",
        "bad": "FAILED FAILED",
        "y": "MISSING_INP MISSING_INP",
    }


def test_the_variables_of_subgraphs_are_classified():
    inferred = sample("control_flow")
    assert set(kinds(inferred)) == set(inferred.values)


BLOCKED = {
    "reshape": "(float[N] x, int64[2] s) => (float[?] y) { a = Reshape(x, s)  y = Neg(a) }",
    "custom": "(float[N] x) => (float[?] y) { a = custom.Foo(x)  y = Concat<axis=0>(a, x) }",
    "nonzero": "(float[N] x) => (int64[?] y) { a = NonZero(x)  y = Concat<axis=1>(a, a) }",
    "unranked": "(float[] x, float[] u) => (float[?] y) { y = Add(x, u) }",
    "squeeze": "(float[N] x) => (float[?] y) { y = Squeeze(x) }",
    "slice": "(float[6] x, int64[1] a, int64[1] b) => (float[?] y) { y = Slice(x, a, b) }",
    "branches": """(float[2] x, float[3,1] u, bool c) => (float[?] y) {
      y = If(c) <then_branch = t () => (float[?] a) { a = Neg(x) },
                 else_branch = e () => (float[?,?] b) { b = Relu(u) }> }""",
    "trips": """(float[2] x, int64 n) => (float[?] y) <bool on = {1}> {
      y = Loop(n, on, x) <body = b (int64 i, bool go, float[?] s) => (bool again, float[?] next) {
        again = Identity(go)  next = Concat<axis=0>(s, x) }> }""",
}


@pytest.mark.parametrize("name", BLOCKED)
def test_supplying_the_missing_inputs_makes_a_shape_known(name):
    inferred = Inferred(BLOCKED[name])
    assert kinds(inferred)["y"].startswith("MISSING_INP")
    shapes, values = {}, {}
    for variable, what in inferred.missing("y"):
        shape = inferred[variable].shape
        if what == "value":
            values[variable] = np.ones(shape, np.int64)
        else:
            shapes[variable] = [2] if shape is None else [d if type(d) is int else 2 for d in shape]
    apply_pins(inferred.inference, Pins(shapes=shapes, values=values))
    assert kinds(inferred)["y"].split()[0] in ("CONST", "RT_STATIC")


def groups(text):
    return blocked_groups(Inferred(text).inference)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("reshape", "--value 's="),
        ("custom", '[operators."custom::Foo"]'),
        ("nonzero", "--dim a_dim1="),
        ("unranked", "--shape "),
        ("squeeze", "--dim N="),
        ("branches", "--value c="),
    ],
)
def test_a_group_says_what_would_unblock_it(name, hint):
    assert hint in groups(BLOCKED[name])[0].hint


def test_needs_that_block_the_same_variables_are_one_group():
    (group,) = groups(BLOCKED["slice"])
    assert [need.variable.name for need in group.missing] == ["a", "b"]


def test_a_value_computed_from_an_unknown_shape_is_no_cause_of_its_own():
    (group,) = groups(
        """(float[N] x) => (float[?] y) <int64[1] first = {0}> {
          a = custom.Foo(x)  s = Shape(a)  n = Gather(s, first)  y = Expand(x, n) }"""
    )
    assert group.origin.name == "a"
    assert group.variables[-1].name == "y"


def test_groups_come_largest_first_with_a_short_path():
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(30))
    large, small = groups(
        f"(float[N] x, float[M] u) => (int64[?] v30) {{ a = NonZero(u) v0 = NonZero(x) {nodes} }}"
    )
    assert (len(large.variables), len(small.variables)) == (31, 1)
    assert large.path == tuple(f"v{i}" for i in range(31))


@pytest.mark.parametrize("name", ["four_errors", "undefined_inputs", "cycle"])
def test_what_an_error_blocks_is_left_to_its_finding(name):
    assert blocked_groups(bad_input(name).inference) == []
