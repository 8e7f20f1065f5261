"""Findings that must appear on faulty graphs, and must not on their sound neighbours."""

import pytest

from graphopt.findings import FileError, UsageError
from tests.replica.support import Analyzed, D, E, model, parse, tensorrt

REDUCE = "com.microsoft.AllReduce"
NUMBERS = "float two = {2}, float half = {0.5}, float three = {3}"


@pytest.mark.parametrize(
    ("nodes", "replicas", "expected"),
    [
        (f"b = Div(w, two) a = Add(x, b) y = {REDUCE}(a)", 2, []),
        (f"b = Mul(half, w) a = Add(x, b) y = {REDUCE}(a)", 2, []),
        (f"b = Div(w, three) a = Add(x, b) y = {REDUCE}(a)", None, []),
        (f"b = Div(w, three) a = Add(x, b) y = {REDUCE}(a)", 2, ["b"]),
        (f"b = Mul(w, two) a = Add(x, b) y = {REDUCE}(a)", 2, ["b"]),
        (f"a = Add(x, w) s = {REDUCE}(a) y = Mul(s, half)", 2, []),
        (f"a = Add(x, w) s = {REDUCE}(a) y = Mul(s, half)", 4, ["w"]),
        (f"a = Add(x, w) s = {REDUCE}(a) n = {REDUCE}(half) y = Div(s, n)", 2, []),
        (f"a = Add(x, w) y = {REDUCE}(a) mean = Div(y, two)", 2, ["w"]),
        (f"p = Gemm<beta = 0.5>(m, m, w) y = {REDUCE}(p)", 2, []),
        (f"p = Gemm<beta = 0.5>(m, m, w) y = {REDUCE}(p)", 4, ["w"]),
        (f"s = Shape(big) z = ConstantOfShape(s) a = Add(big, z) y = {REDUCE}(a)", 2, []),
    ],
)
def test_an_addend_that_is_divided_by_the_group_size_counts_once(nodes, replicas, expected):
    found = Analyzed(model(nodes, "float[4, 4] m, float[4000] big", NUMBERS), replicas=replicas)
    assert [finding.variable for finding in found.found("repeated-addend")] == expected


@pytest.mark.parametrize(
    ("types", "clash"),
    [
        (("float[4]", "float[5]"), True),
        (("float[4]", "float[4, 1]"), True),
        (("float[4]", "float16[4]"), True),
        (("float[4]", "float[N]"), False),
        (("float[N, 4]", "float[M, 4]"), False),
    ],
)
def test_the_members_of_a_group_must_pass_alike_tensors(types, clash):
    ranks = [f"({type_} x) => (y) {{ y = {REDUCE}(x) }}" for type_ in types]
    assert len(Analyzed(*ranks).found("collective-mismatch")) == clash


@pytest.mark.parametrize(("sizes", "clash"), [((4, 4, 5, 5), False), ((4, 4, 4, 5), True)])
def test_separate_groups_may_pass_different_shapes(sizes, clash):
    def rank(number, size):
        reduce = tensorrt("all_reduce", "sum", f"groups = {[[0, 1], [2, 3]][number // 2]}")
        return f"(float[{size}] x) => (y) {{ y = {reduce}(x) }}"

    found = Analyzed(*map(rank, range(4), sizes)).found("collective-mismatch")
    assert [finding.message[:13] for finding in found] == ["ranks 2 and 3"] * clash


def test_an_input_of_another_type_in_each_rank_is_not_equal():
    ranks = [f"({dtype}[4] x) => (y) {{ y = Relu(x) }}" for dtype in ("float", "float16")]
    assert Analyzed(*ranks, equal="*")["y"] == D
    with pytest.raises(UsageError, match="contradicts the rank files"):
        Analyzed(*ranks, equal="x")


@pytest.mark.parametrize(("second", "expected"), [("NM", E), ("MN", D)])
def test_an_equal_input_makes_a_dim_equal_only_if_it_has_it_in_every_rank(second, expected):
    ranks = [
        f"(float[{a}] x, float[{b}] z, float[N] u) => (int64 y) {{ y = Size(u) }}"
        for a, b in ("NM", second)
    ]
    assert Analyzed(*ranks, equal="x")["y"] == expected


@pytest.mark.parametrize(("sequence", "hangs"), [("pair", False), ("given", True)])
def test_a_sequence_map_hangs_only_if_the_length_may_differ(sequence, hangs):
    found = Analyzed(f"""(float[4] x, seq(float[4]) given) => (y, same) {{
        pair = SequenceConstruct(x, x)
        y, same = SequenceMap<body = b (float[4] p) => (q, r)
            {{ q = {REDUCE}(p) r = Neg(p) }}>({sequence}) }}""")
    assert len(found.found("collective-hang")) == hangs
    assert (found["y"], found["same"]) == (D if hangs else E, D)


def test_a_difference_that_spreads_too_slowly_is_refused(monkeypatch):
    stages = range(1, 120)
    inputs = ", ".join(f"float[4] in{i}" for i in (0, *stages))
    outputs = ", ".join(f"out{i}" for i in stages)
    nodes = " ".join(f"out{i} = Neg(in{i - 1})" for i in stages)
    line = parse(f"({inputs}) => ({outputs}) {{ {nodes} }}")
    options = {"equal": "in*", "differs": "in0", "state": "out*=in*"}
    assert Analyzed(line, **options).drifts["in119"] == 120
    monkeypatch.setattr("graphopt.replica.sweep._MAX_VISITS", 1000)
    with pytest.raises(FileError, match="still spread after 101 steps"):
        Analyzed(line, **options)
