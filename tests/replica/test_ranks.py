"""Several files as the ranks of one model: comparing them, and optimizing them in step."""

import numpy as np
import pytest

from graphopt.findings import ModelError, UsageError
from sample_models.make_tensor_parallel import block, without
from tests.replica.simulator import simulate
from tests.replica.support import (
    PAIRS,
    SAMPLES,
    Analyzed,
    D,
    E,
    graphcore,
    model,
    operators,
    optimized,
    parse,
    tensorrt,
)
from tests.support import open_session

SUM, MAX = (tensorrt("all_reduce", reduction, ranks=2) for reduction in ("sum", "max"))
ONLY = ["simplify-collectives"]


def sample(stem):
    return [parse(SAMPLES / f"{stem}_rank{rank}.onnx") for rank in (0, 1)]


def test_the_sample_files_are_what_their_script_makes():
    assert sample("block") == [block(0), block(1)]
    assert sample("unreduced") == [without(block(rank), "o_reduce") for rank in (0, 1)]


def test_the_sample_block_is_equal_and_computes_what_one_device_would():
    facts = Analyzed(*sample("block"), equal="x", expect_equal="y")
    assert (facts["y hidden"], facts["projected down"], facts.replicas.findings) == (E, D, [])
    feed = {"x": np.random.default_rng(0).normal(size=(2, 3, 16)).astype(np.float32)}
    whole = without(without(block(0, ranks=1), "o_reduce"), "down_reduce")
    expected = open_session(whole).run(None, feed)
    for ranks in (sample("block"), optimized(*sample("block"), equal="x")):
        assert operators(ranks[0]).count("AllReduce") == 2
        outputs, _ = simulate(ranks, [feed, feed])
        np.testing.assert_allclose(outputs, [[expected]] * 2, atol=1e-5)


@pytest.mark.parametrize(
    ("removed", "blamed"),
    [
        (["o_reduce"], "o_proj"),
        (["down_reduce"], "down_proj"),
        (["o_reduce", "down_reduce"], "o_proj"),
    ],
)
def test_a_missing_all_reduce_is_traced_to_its_matmul(removed, blamed):
    ranks = sample("block")
    for name in removed:
        ranks = [without(rank, name) for rank in ranks]
    facts = Analyzed(*ranks, equal="x", expect_equal="y")
    (error,) = facts.found("not-equal")
    assert (error.severity, error.variable, error.node) == ("error", "y", blamed)
    assert error.path[0] in facts.replicas.shards and error.path[-1] == "y"
    assert facts.nodes[blamed].output.name in error.path


def test_an_input_that_differs_is_not_mistaken_for_a_missing_all_reduce():
    (error,) = Analyzed(*sample("block"), expect_equal="y").found("not-equal")
    assert (error.node, error.path[0]) == ("residual2", "x")
    assert "--equal x" in error.hint


def test_weights_attributes_and_shapes_all_tell_ranks_apart():
    def rank(number):
        size = 1 + number // 2
        nodes = f"a = Neg(v) b = HardSigmoid<alpha = 0.0{size}>(w)"
        nodes += " y = Neg(w) s = Size(uneven) t = Size(v)"
        uneven = f"float[{size}] uneven = {{{', '.join('1' * size)}}}"
        return model(nodes, weights=f"float[1] v = {{{size}}}, {uneven}")

    facts = Analyzed(*map(rank, range(4)))
    assert (facts["a b s"], facts.shape("uneven"), facts["y t"]) == (PAIRS, PAIRS, E)


def test_a_glob_cannot_declare_a_shard_equal():
    assert Analyzed(*sample("block"), equal="*")["q_weight"] == D
    with pytest.raises(UsageError, match="--equal q_weight contradicts the rank files"):
        Analyzed(*sample("block"), equal="q_weight")


def test_the_number_of_files_must_fit():
    with pytest.raises(UsageError, match="--replicas 3 contradicts the 2 rank files"):
        Analyzed(*sample("block"), replicas=3)
    with pytest.raises(UsageError, match="3 rank files were given, but DistCollective y is for 2"):
        Analyzed(*[model(f"y = {SUM}(x)")] * 3)


@pytest.mark.parametrize(
    ("other", "code"),
    [
        (f"a = {MAX}(x) y = {SUM}(a)", "collective-mismatch"),
        (f"a = {SUM}(x) y = Neg(a)", "collective-mismatch"),
        (f"a = {SUM}(x) y = {MAX}(x)", "rank-mismatch"),
        (f"a = {SUM}(x) y = {MAX}(a) z = Neg(y)", "rank-mismatch"),
    ],
)
def test_ranks_that_are_not_built_alike(other, code):
    ranks = model(f"a = {SUM}(x) y = {MAX}(a)"), model(other)
    facts = Analyzed(*ranks)
    assert [(f.code, f.severity) for f in facts.replicas.findings] == [(code, "error")]
    assert facts["y"] == D
    with pytest.raises(ModelError, match="ranks 0 and 1"):
        optimized(*ranks)


@pytest.mark.parametrize(
    ("nodes", "first", "second"),
    [
        ("y = Mul(x, v)", "float[4] v = {1, 1, 1, 1}", "float[4] v = {2, 2, 2, 2}"),
        (
            "a = Add(x, v) b = Add(x, w) y = Mul(a, b)",
            "float[4] v = {1, 2, 3, 4}",
            "float[4] v = {5, 6, 7, 8}",
        ),
        (
            "s = Shape(v) e = Expand(x, s) y = Neg(e)",
            "float[1, 4] v = {1, 1, 1, 1}",
            "float[4] v = {1, 1, 1, 1}",
        ),
        ("t = Where(v, x, w) y = Neg(t)", "bool v = {1}", "bool v = {0}"),
    ],
)
def test_rewrites_cannot_exploit_one_ranks_constants(nodes, first, second):
    ranks = [model(nodes, weights=weights, outputs="float[] y") for weights in (first, second)]
    assert operators(optimized(ranks[0])[0]) != operators(ranks[0])
    assert [operators(rank) for rank in optimized(*ranks)] == [operators(ranks[0])] * 2


def test_ranks_share_the_edits_that_hold_for_all():
    nodes = f"a = {MAX}(w) b = {SUM}(v) c = Identity(b) y = Add(a, c)"
    ranks = [model(nodes, weights=f"float[1] v = {{{rank}}}") for rank in (0, 1)]
    assert [operators(rank) for rank in optimized(*ranks)] == ["DistCollective Add"] * 2


@pytest.mark.parametrize(
    ("call", "declared", "expected"),
    [
        (f"{MAX}(w)", {}, "DistCollective"),
        (f"{MAX}(w)", {"replicas": 2}, "DistCollective"),
        (f"{MAX}(w)", {"equal": "x"}, "DistCollective"),
        (f"{MAX}(w)", {"equal": "w"}, ""),
        (f"{SUM}(x)", {"equal": "x"}, "Mul"),
        ("com.microsoft.AllReduce(x)", {"equal": "x"}, "AllReduce"),
        ("com.microsoft.AllReduce(x)", {"equal": "x", "replicas": 3}, "Mul"),
        ("com.microsoft.AdasumAllReduce(x)", {"equal": "x", "replicas": 2}, "AdasumAllReduce"),
        ("com.microsoft.MegatronG<group_type = 4>(x)", {"equal": "x", "replicas": 2}, "MegatronG"),
        (f"{tensorrt('all_reduce', 'prod')}(x)", {"equal": "x"}, "DistCollective"),
        (
            f"{tensorrt('all_reduce', 'max', 'groups = [0, 1]')}(x)",
            {"equal": "x"},
            "DistCollective",
        ),
        (f"{tensorrt('all_gather')}(x)", {"equal": "x"}, "Concat"),
        (f"{tensorrt('broadcast', extra='root = 0')}(x)", {"equal": "x"}, ""),
        (f"{tensorrt('reduce_scatter', 'max')}(x)", {"equal": "x"}, "DistCollective"),
        (f"{graphcore('AllReduce', [4, 1, 1])}(x)", {"replicas": 4}, ""),
    ],
)
def test_one_file_needs_a_declaration(call, declared, expected):
    source = model(f"a = {call} y = Neg(a)", outputs="float[] y")
    (result,) = optimized(source, passes=ONLY, **declared)
    assert operators(result) == f"{expected} Neg".strip()
    assert result.opset_import == source.opset_import


def test_a_declared_name_does_not_spread_to_a_weight_that_was_merged_with_it():
    source = model(f"a = {MAX}(v) b = Add(w, x) y = Mul(a, b)", weights="float[4] v = {1, 2, 3, 4}")
    assert "DistCollective" in operators(optimized(source, equal="w")[0])


def test_equal_seeds_and_defaults_are_not_enough_to_drop_a_collective():
    nodes = f"r = RandomNormalLike<seed = 1.0>(w) a = {MAX}(r) b = {MAX}(v) y = Add(a, b)"
    source = model(nodes, "float[1] v", "float[1] v = {1}")
    assert operators(optimized(source, source)[0]) == operators(source)


def test_named_variables_outlive_the_passes():
    source = model("t = Neg(w) u = Identity(x) y = Add(u, t)")
    assert operators(optimized(source)[0]) == "Add"
    (result,) = optimized(source, differs="w", expect_equal="u")
    facts = Analyzed(result, differs="w", equal="x", expect_equal="u")
    assert (facts["y"], facts["u"]) == (D, E)
