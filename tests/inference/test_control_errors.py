"""Faults in how a node feeds its subgraphs, and in demands that contradict each other."""

import numpy as np
import pytest

from graphopt.inference import diagnose
from tests.support import Inferred, open_session, runs


def loop(inputs, result="float[?] q", nodes="q = Relu(p)"):
    body = f"b (int64 i, bool c, float[?] p) => (bool d, {result}) {{ d = Identity(c) {nodes} }}"
    return f"y = Loop<body = {body}>({inputs}, x)"


def choice(condition, result="float[?] b", nodes="b = Neg(x)"):
    return f"""y = If<then_branch = t () => (float[?] a) {{ a = Relu(x) }},
        else_branch = e () => ({result}) {{ {nodes} }}>({condition})"""


def mapped(inputs):
    return f"""one = SequenceConstruct(x) two = SequenceConstruct(x, x) wide = SequenceConstruct(z)
        y = SequenceMap<body = b (float[?] p, float[?] q) => (float[?] r)
            {{ r = Add(p, q) }}>({inputs})"""


def errors(text):
    found = diagnose(Inferred(text).inference)
    return [finding for finding in found if finding.severity == "error"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (choice("f"), "the condition is float32[], but must be bool"),
        (choice("k", "seq(float[?]) b", "b = SequenceConstruct(x)"), "different types"),
        (loop('f, ""'), "the trip count is float32[], but must be int64"),
        (loop('pair, ""'), "the trip count must have one element"),
        (loop("n, n"), "the condition is int64[], but must be bool"),
        (loop("n, k", "int64[?] q", "q = Cast<to = 7>(p)"), "starts as float32, but the body"),
        (mapped("two, one"), "lengths differ, 2 and 1"),
        (mapped("one, wide"), "dims differ, 3 and 4"),
    ],
)
def test_what_the_runtime_refuses_is_one_error(nodes, message):
    inputs = "float[3] x, float[4] z, float f, bool k, int64 n, int64[2] pair"
    text = f"({inputs}) => (y) {{ {nodes} }}"
    (error,) = errors(text)
    assert message in error.message
    with pytest.raises(Exception, match=r"ONNXRuntimeError|runs at none"):
        runs(Inferred(text).proto)


@pytest.mark.parametrize("declared", ["[]", "[1]"])
def test_a_body_that_declares_no_shape_gets_the_condition_as_it_was_given(declared):
    text = f"""(bool[1] k) => (y) <int64 n = {{2}}> {{
        y = Loop<body = b (int64 i, bool{declared} c) => (d, q)
            {{ d = Identity(c) q = Identity(c) }}>(n, k) }}"""
    inferred = Inferred(text)
    assert str(inferred["y"].type) == "bool[2 * k, 1]"
    (y,) = open_session(inferred.proto).run(None, {"k": [True]})
    assert y.ndim == len(inferred["y"].shape)


SIZES = "<int64[1] four = {4}, int64[1] five = {5}, int64[2] pairs = {-1, 2}>"


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ("Reshape(x, four)", "no size of N fits: this needs N == 5, but Reshape a needs N == 4"),
        (
            "Reshape(x, pairs)",
            "no size of N fits: this needs N == 5, but Reshape a needs N % 2 == 0",
        ),
    ],
)
def test_demands_that_leave_no_size_are_one_error(first, message):
    nodes = f"a = {first} y = Reshape(x, five) again = Reshape(x, five)"
    (error,) = errors(f"(float[N] x) => (y) {SIZES} {{ {nodes} }}")
    assert (error.node, error.message) == ("y", message)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Reshape(x, pairs) y = Reshape(x, four)",
        "first = Reshape(x, four) " + choice("k", nodes="b = Reshape(x, five)"),
    ],
)
def test_demands_that_can_be_met_together_are_no_error(nodes):
    text = f"(float[N] x, bool k) => (y) {SIZES} {{ {nodes} }}"
    assert not errors(text)
    feed = {"x": [0.0] * 4, "k": np.array(True)}
    assert open_session(Inferred(text).proto).run(None, feed)[0].shape == (4,)
