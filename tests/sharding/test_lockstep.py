"""What each rank gets from a collective, and what becomes of ranks that don't meet."""

import numpy as np
import pytest

from graphopt.api.extensions import extended
from graphopt.lockstep import program
from graphopt.runtimes.process import RunError
from tests.replica.support import Analyzed, graphcore, tensorrt
from tests.sharding.support import in_lockstep

NAN = float("nan")
X = [[1, 2], [10, 20]]


def results(*nodes, data=X, weights=""):
    """Each rank's y. One text stands for all ranks."""
    texts = nodes * (len(data) // len(nodes))
    models = [f"(float[n] x) => (y) <{weights}> {{ {text} }}" for text in texts]
    return [y.tolist() for (y,) in in_lockstep(models, [{"x": np.float32(x)} for x in data])]


def two(kind, reduction="none", extra=""):
    return tensorrt(kind, reduction, extra, ranks=2)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (two("all_reduce", "prod"), [[10, 40]] * 2),
        (two("all_reduce", "avg"), [[5.5, 11]] * 2),
        (two("all_gather"), [[1, 2, 10, 20]] * 2),
        (two("reduce_scatter", "sum"), [[11], [22]]),
        (two("all_to_all"), [[1, 10], [2, 20]]),
        (two("broadcast", extra="root = 1"), [[10, 20]] * 2),
        (two("reduce", "min", "root = 1"), [[NAN, NAN], [1, 2]]),
        (two("gather", extra="root = 0"), [[1, 2, 10, 20], [NAN] * 4]),
        (two("scatter", extra="root = 1"), [[10], [20]]),
        ("com.microsoft.AllToAll<group_size = 2>", [[1, 10], [2, 20]]),
        ("com.microsoft.NcclReduceScatter", [[11, 22], [10, 20]]),
        ("com.microsoft.NcclAllGather", [[1, 2]] * 2),
        ("com.microsoft.AdasumAllReduce", [[5.5, 11]] * 2),
        ("com.microsoft.MegatronF", X),
        ("com.microsoft.MegatronG<group_type = 4>", [[11, 22]] * 2),
        (graphcore("AllReduce", [2, 1, 2], 7), [[101, 404]] * 2),
        (graphcore("AllReduce", [2, 1, 2], 8), X),
    ],
)
def test_collectives(node, expected):
    np.testing.assert_allclose(results(f"y = {node}(x)"), expected)


def test_groups_and_padding():
    node = graphcore("ReduceScatter", [4, 2, 2])
    data = [[1, 2, 3], [10, 20, 30], [100, 200, 300], [0, 0, 0]]
    assert results(f"y = {node}(x)", data=data) == [[101, 202], [10, 20], [303, 0], [30, 0]]


def test_a_declared_collective(tmp_path):
    path = tmp_path / "ops.toml"
    settings = 'kind = "all_reduce", reduction = "max", group_size = 2'
    path.write_text(f'[operators."custom::Pairs"]\ncollective = {{ {settings} }}')
    with extended([path]):
        assert results("y = custom.Pairs(x)", data=[[1], [2], [4], [3]]) == [[2], [2], [4], [4]]


def test_a_sharded_operator():
    settings = """input_shard_specs = ["S[0]", "S[0]"], output_shard_specs = [""],
        input_device_mesh_elements = ["[0,1]", "[0,1]"], output_device_mesh_elements = ["[0,1]"]"""
    assert results(f"y = com.microsoft.DistributedMatMul<{settings}>(x, x)") == [505, 505]


def test_pipeline_stages():
    send = "n = Neg(x) s = com.microsoft.Send<tag = 1, element_types = [1]>(go, one, n) y = Abs(x)"
    receive = "s, y = com.microsoft.Recv<tag = {}, element_types = [1]>(go, zero)"
    weights = "bool go = {1}, int64 zero = {0}, int64 one = {1}"
    assert results(send, receive.format(1), weights=weights) == [[1, 2], [-1, -2]]
    with pytest.raises(RunError, match="don't match"):
        results(send, receive.format(2), weights=weights)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NcclAllReduce", [[11, 22]] * 2),
        ("MegatronG", [[11, 22]] * 2),
        ("NcclAllGather", [[1, 2]] * 2),
        ("NcclReduceScatter", [[11, 22], [10, 20]]),
    ],
)
def test_a_collective_in_place_changes_its_input_and_the_views_of_it(name, expected):
    assert results(f"v = Identity(x) r = com.microsoft.{name}(x) y = Abs(v)") == expected


def test_what_a_reduce_scatter_overwrites_is_no_longer_equal():
    text = """(float[4] g) => (float[4] y, float[4] z)
        { r = com.microsoft.NcclReduceScatter(g) z = Neg(r) s = Shape(z) y = Reshape(g, s) }"""
    assert Analyzed(text, replicas=2, equal="g", expect_equal="y").found("not-equal")


LOOP = """m = ReduceMin<keepdims = 0>({}) trips = Cast<to = 7>(m)
    y, all = Loop(trips, , x) <body = b (int64 i, bool c, float[n] p)
    => (bool d, float[n] q, float[n] r)
    {{ d = Identity(c) s = com.microsoft.AllReduce(p) q = Add(s, x) r = Neg(p) }}>"""


def test_collectives_in_loops_and_branches():
    assert results(LOOP.format("two"), weights="float[1] two = {2}") == [[34, 68], [43, 86]]
    scan = """y = Scan(x) <num_scan_inputs = 1, scan_output_directions = [1],
        body = b (float p) => (float q) { q = com.microsoft.AllReduce(p) }>"""
    assert results(scan) == [[22, 11]] * 2
    branch = """y = If(yes) <then_branch = t () => (a) { a = com.microsoft.AllReduce(x) },
        else_branch = e () => (b) { b = Neg(x) }>"""
    assert results(branch, weights="bool yes = {1}") == [[11, 22]] * 2


@pytest.mark.parametrize(
    ("nodes", "data", "problem"),
    [
        ([LOOP.format("x")], X, "rank 1 waits here for ever"),
        ([LOOP.format("x")], [[1e9], [1e9]], "still in it after"),
        (["y = com.microsoft.AllReduce(x)"], [[1], [1, 2]], "one type and shape"),
        ([f"y = {two('all_reduce', r)}(x)" for r in ("sum", "max")], X, "don't match"),
        ([f"y = {two('reduce_scatter', 'sum')}(x)"], [[1], [1]], "can't split"),
        (["y = com.microsoft.AllGather<axis = 0, group_size = 3>(x)"], X, "written for 3 ranks"),
    ],
)
def test_ranks_that_would_hang_or_crash(nodes, data, problem, monkeypatch):
    monkeypatch.setattr(program, "MAX_TRIPS", 20)
    with pytest.raises(RunError, match=problem):
        results(*nodes, data=data)


@pytest.mark.parametrize("by_expert", [True, False])
def test_a_sharded_mixture_of_experts(by_expert):
    rng = np.random.default_rng(0)
    shapes = {"x": (3, 4), "r": (3, 2), "up": (2, 6, 4), "down": (2, 4, 6), "bias": (2, 4)}
    data = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    inputs = ", ".join(f"float[] {name}" for name in data)
    text = f"({inputs}) => (y) {{{{ y = com.microsoft.{{}}k = 2>(x, r, up, , down, bias) }}}}"
    axes = {"up": 0, "down": 0} if by_expert else {"up": 1, "down": 2}
    feeds = [
        data | {n: np.split(data[n], 2, a)[rank].copy() for n, a in axes.items()}
        for rank in range(2)
    ]
    settings = [
        f"local_experts_start_index = {r}" if by_expert else "tensor_shards = 2" for r in range(2)
    ]
    (expected,) = in_lockstep([text.format("MoE<")], [data])
    actual = in_lockstep([text.format(f"ShardedMoE<{each}, ") for each in settings], feeds)
    np.testing.assert_allclose(actual, [expected] * 2, atol=1e-5)
