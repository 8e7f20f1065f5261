"""Small files that would take exponential time or space without a limit."""

import pytest

import graphopt
from graphopt.findings import Code, FileError
from graphopt.inference import constraints
from graphopt.inference.costing import costs
from tests.support import Inferred, assert_infers, parse

FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def loop(result, start, nodes, type_="float[?]", tag=""):
    """A loop whose nodes make `q` from `p`, each name followed by the tag."""
    signature = f"(int64 i{tag}, bool c{tag}, {type_} p{tag}) => (bool c{tag}, {type_} q{tag})"
    return f'{result} = Loop<body = b {signature} {{ {nodes} }}>(n, "", {start})'


def delay_line(stages):
    """On each trip, one more carried variable receives z."""
    names = [", ".join(f"{stem}{i}" for i in range(stages)) for stem in ("y", "float[?] p", "q")]
    moves = " ".join(f"q{i} = Identity(p{i - 1})" for i in range(1, stages))
    body = f"b (int64 i, bool c, {names[1]}) => (c, {names[2]}) {{ q0 = Identity(z) {moves} }}"
    return f"""(float[2] x, float[3] z, int64 n) => (float[?] y0)
        {{ {names[0]} = Loop<body = {body}>(n, ""{", x" * stages}) }}"""


def test_loops_nested_through_functions_count_as_nested():
    def function(level):
        nodes = f"u = Concat<axis = 0>(p, p) q = local.f{level - 1}(u, n)"
        return f"{FUNCTION} f{level} (x, n) => (y) {{ {loop('y', 'x', nodes)} }}"

    text = f"""(float[N] x, int64 n) => (float[?] y) {{ y = local.f12(x, n) }}
        {FUNCTION} f0 (x, n) => (y) {{ y = Relu(x) }} {" ".join(map(function, range(1, 13)))}"""
    assert Inferred(text).inference.evaluations < 1000


def test_nested_loops_that_grow_a_sequence():
    nodes = "q0 = SequenceInsert(p0, x)"
    for level in range(12):
        nodes = loop(f"q{level + 1}", "s", nodes, "seq(float[?])", level)
        nodes += f" r{level} = SequenceLength(q{level + 1})"
        nodes = nodes.replace('"", s)', f'"", s{level})')
        nodes = f"s{level} = SequenceConstruct(x) {nodes}"
    inferred = Inferred(f"(float[N] x, int64 n) => (seq(float[?]) q12) {{ {nodes} }}")
    assert not inferred.errors
    assert inferred.inference.evaluations < 1000


def test_a_short_delay_line_keeps_its_ranks():
    assert_infers(delay_line(20), y19="float32[y19_dim0]")


def test_a_long_delay_line_gives_up_its_ranks():
    inferred = Inferred(delay_line(100))
    assert inferred["y99"].shape is None
    assert inferred.missing("y99")


def test_a_rank_that_keeps_doubling_becomes_unknown():
    nodes = " ".join(f"x{i + 1} = Gather(x{i}, x{i})" for i in range(14))
    inferred = Inferred(f"(int64[N, N] x0) => (int64[] x14) {{ {nodes} }}")
    assert len(inferred["x6"].shape) == 65
    assert inferred["x14"].shape is None
    assert inferred.missing("x14") == {("x7", "shape")}


def test_indices_whose_extent_keeps_growing_demand_nothing():
    nodes = " ".join(f"t{i} = Add(r{i}, one) r{i + 1} = Mul(t{i}, k)" for i in range(400))
    text = f"""(float[N] x, float[M] z) => (float[?] y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        n = Size(x) m = Size(z) k = Add(n, m) r0 = Range(zero, n, one) {nodes}
        y = Gather(z, r400) }}"""
    assert constraints(Inferred(text).inference) == []


@pytest.mark.parametrize("last", ["Relu(x1100)", "MatMul(x1100, x1100)"])
def test_costs_leave_out_what_no_machine_could_hold(last):
    nodes = " ".join(f"x{i + 1} = Concat<axis = 0>(x{i}, x{i})" for i in range(1100))
    model = parse(f"(float[N] x0) => (float[] y) {{ {nodes} y = {last} }}")
    found = costs(Inferred(model).inference)
    assert found.multiply_adds == 0
    assert found.peak_bytes < 10**31
    assert any("leaves out" in note for note in found.uncounted)
    assert graphopt.infer(model).report.exit_code == 0


def test_an_input_of_huge_rank_is_refused():
    with pytest.raises(FileError, match=r"'x' declares .* past the limit of 128"):
        Inferred(f"(float[{', '.join('2' * 129)}] x) => (y) {{ y = Flatten(x) }}")


def test_a_coefficient_that_keeps_growing_becomes_a_symbol():
    nodes = " ".join(f"x{i + 1} = Tile(x{i}, many)" for i in range(300))
    inferred = Inferred(f"(float[N] x0) => (x300) <int64[1] many = {{{2**62}}}> {{ {nodes} }}")
    assert inferred["x300"].shape[0].opaque
    assert len(str(inferred["x300"].type)) < 2000


def test_a_long_chain_of_symbols_is_traced_to_its_root():
    branches = " ".join(
        f"""x{i + 1} = If<then_branch = t () => (a{i}) {{ a{i} = Concat<axis = 0>(x{i}, x{i}) }},
            else_branch = e () => (b{i}) {{ b{i} = Relu(x{i}) }}>(c)"""
        for i in range(600)
    )
    inferred = Inferred(f"(float[N] x0, bool c) => (x600) {{ {branches} }}")
    assert inferred.missing("x600") == {("c", "value")}


@pytest.mark.parametrize(
    "nodes",
    [
        "y = SequenceConstruct(s)",
        "y = SequenceInsert(s, s)",
        "y = SequenceMap<body = b (p) => (q) { q = SequenceConstruct(p) }>(s)",
        "o = Optional(s) y = Optional(o)",
    ],
)
def test_containers_do_not_nest_without_end(nodes):
    inferred = Inferred(f"(float[N] x) => (y) {{ s = SequenceConstruct(x) {nodes} }}")
    assert inferred.errors == {"y": Code.TYPE_MISMATCH}


def test_a_sequence_map_needs_a_sequence():
    text = "(float[N] x) => (y) { y = SequenceMap<body = b () => (q) { q = Relu(x) }>() }"
    assert Inferred(text).errors == {"y": Code.INVALID_NODE}
