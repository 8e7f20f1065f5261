import numpy as np
import onnx
import pytest

from graphopt.io import read_model
from graphopt.pipeline import Unit, run_pipeline, schedule
from tests.passes.weighted import weighted
from tests.rewriting import assert_becomes, assert_unchanged, optimized
from tests.support import parse

MERGE = ["merge-common-subexpressions", "merge-duplicate-weights"]


def pair(first, second):
    return f"""(float[N, 3] x, float[N, 3] u) => (float[?, ?] y)
        <float one = {{1}}, float unit = {{1}}>
        {{ a = {first} b = {second} y = Concat<axis=0>(a, b) }}"""


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Add(x, u)", "Add(u, x)"),
        ("Sub(x, one)", "Sub(x, unit)"),
        ("LeakyRelu(x)", "LeakyRelu<alpha=0.01>(x)"),
        ("Softmax<axis=1>(x)", "Softmax(x)"),
    ],
)
def test_equal_nodes_are_merged(first, second):
    assert_becomes(pair(first, second), f"{first.split('(')[0].split('<')[0]} Concat", passes=MERGE)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Sub(x, u)", "Sub(u, x)"),
        ("LeakyRelu(x)", "LeakyRelu<alpha=0.02>(x)"),
        ("Softmax<axis=0>(x)", "Softmax(x)"),
    ],
)
def test_different_nodes_stay(first, second):
    assert_unchanged(pair(first, second), passes=MERGE)


def branches(before, then, otherwise, after="Neg(r)"):
    return f"""(float[300] x, bool c) => (float[300] y) {{ {before}
        r = If(c) <then_branch = a () => (float[300] p) {then},
                   else_branch = b () => (float[300] q) {otherwise}>
        y = {after} }}"""


def test_a_branch_reuses_what_came_before_it():
    text = branches("s = Sin(x)", "{ t = Sin(x) p = Abs(t) }", "{ q = Cos(s) }")
    assert_becomes(text, "Sin If Abs Cos Neg", passes=MERGE)


def test_nothing_is_reused_from_inside_a_branch():
    text = branches("", "{ p = Sin(x) }", "{ t = Sin(x) q = Abs(t) }", "Add(r, x)")
    assert_unchanged(text, passes=MERGE)


def test_a_weight_that_two_branches_hold_moves_out():
    data = f"<float[300] w = {{{', '.join(map(str, range(300)))}}}>"
    text = branches("", data + "{ p = Add(x, w) }", data + "{ q = Mul(x, w) }")
    assert len(assert_unchanged(text, passes=MERGE).graph.initializer) == 1


def test_each_reader_keeps_its_own_dequantization():
    text = """(int8[N] x) => (float[N] y) <float s = {0.5}> {
        a = DequantizeLinear(x, s) b = DequantizeLinear(x, s) y = Add(a, b) }"""
    assert_unchanged(text, passes=MERGE)


@pytest.mark.parametrize(("difference", "count"), [(0, 1), (1, 2)])
def test_weights_are_merged_only_if_equal_throughout(difference, count):
    a, b = np.ones((2, 500), np.float32)
    b[123] += difference
    text = "(float[500] x) => (float[500] y) { h = Add(x, a) y = Mul(h, b) }"
    assert len(assert_unchanged(weighted(text, a=a, b=b), passes=MERGE).graph.initializer) == count


@pytest.mark.parametrize(
    ("size", "then", "otherwise"),
    [(100, "p = Concat<axis=0>(w, w, w)", "q = Tile(w, three)"), (300, "", "q = Mul(x, w)")],
    ids=["small", "a result"],
)
def test_other_weights_stay_in_their_branches(size, then, otherwise):
    data = f"float[{size}] w = {{{', '.join(map(str, range(size)))}}}"
    text = branches(
        "", f"<{data}> {{ {then} }}", f"<{data}, int64[1] three = {{3}}> {{ {otherwise} }}"
    )
    result, _ = optimized(parse(text if then else text.replace("] p)", "] w)")), MERGE)
    assert not result.graph.initializer


@pytest.mark.parametrize("size", [4, 400])
def test_weights_whose_file_is_missing_are_neither_merged_nor_folded(size, tmp_path):
    text = f"(float[{size}] x) => (float[{size}] y) {{ n = Neg(a) h = Mul(x, b) y = Sum(h, n) }}"
    ones, path = np.ones(size, np.float32), tmp_path / "model.onnx"
    onnx.save(
        weighted(text, a=ones, b=ones),
        path,
        save_as_external_data=True,
        location="data",
        size_threshold=0,
    )
    (tmp_path / "data").unlink()
    unit = Unit(read_model(path))
    run_pipeline([unit], schedule())
    assert [node.key for node in unit.model.graph] == ["Neg", "Mul", "Sum"]
    assert len(unit.model.graph.initializers) == 2
