"""The shapes and the replica rules of collectives, training operators and writers."""

import pytest

from graphopt.ir import format_shape
from tests.replica.support import ALTERNATE, DATA, PAIRS, Analyzed, D, E, graphcore, parse, tensorrt

MESHES = """input_device_mesh_elements = ["[0, 1]", "[0, 1]"],
    output_device_mesh_elements = ["[0, 1]"]"""


def applied(call, results="y", **options):
    text = (
        f"(float[n, 6] x, float[6, 2] m) => (float[n, 6] out) {{ {results} = {call} out = Neg(x) }}"
    )
    return Analyzed(text, **options)


def distributed_product(left, right, result):
    specs = f'input_shard_specs = ["{left}", "{right}"], output_shard_specs = ["{result}"]'
    return f"com.microsoft.DistributedMatMul<{specs}, {MESHES}>(x, m)"


@pytest.mark.parametrize(
    ("call", "shape", "from_differing", "from_equal"),
    [
        (f"{tensorrt('all_reduce', 'avg')}(x)", "[n, 6]", E, E),
        (f"{tensorrt('all_gather')}(x)", "[4 * n, 6]", E, E),
        (f"{tensorrt('reduce_scatter', 'sum')}(x)", "[n // 4, 6]", D, D),
        (f"{tensorrt('BROADCAST', extra='root = 0')}(x)", "[n, 6]", E, E),
        (f"{tensorrt('reduce', 'sum', 'root = 0')}(x)", "[n, 6]", D, D),
        (f"{tensorrt('gather', extra='root = 0')}(x)", "[4 * n, 6]", D, D),
        (f"{tensorrt('scatter', extra='root = 0')}(x)", "[n // 4, 6]", D, D),
        (f"{tensorrt('all_reduce', 'sum', 'groups = [0, 1, 2, 3]')}(x)", "[n, 6]", E, E),
        (f"{tensorrt('all_reduce', 'sum', 'group_size = 2')}(x)", "[n, 6]", D, E),
        (f"{tensorrt('all_reduce', 'sum', ranks=1)}(x)", "[n, 6]", D, E),
        (
            f"{tensorrt('all_reduce', 'sum', 'groups = [1, 3]')}(x)",
            "[n, 6]",
            [[0], [1, 3], [2]],
            [[0], [1, 3], [2]],
        ),
        ("com.microsoft.AllGather<group_size = 4, axis = -1>(x)", "[n, 24]", E, E),
        ("com.microsoft.AllToAll<group_size = 4>(x)", "[n, 6]", D, D),
        ("com.microsoft.NcclAllReduce(x)", "[n, 6]", E, E),
        ("com.microsoft.NcclAllReduce<group_type = 1>(x)", "[n, 6]", D, E),
        ("com.microsoft.NcclAllGather(x)", "[n, 6]", E, E),
        ("com.microsoft.NcclReduceScatter(x)", "[n, 6]", D, D),
        ("com.microsoft.AdasumAllReduce(x)", "[n, 6]", E, E),
        ("com.microsoft.MegatronF(x)", "[n, 6]", D, E),
        ("com.microsoft.MegatronG(x)", "[n, 6]", E, E),
        ("com.microsoft.ShardedMoE(x, x, m)", "[n, 6]", D, E),
        ("ai.graphcore.AllReduce<ipus = [0]>(x)", "[n, 6]", D, E),
        (f"{graphcore('AllGather', [4, 1, 2])}(x)", "[12 * n]", PAIRS, E),
        (f"{graphcore('ReduceScatter', [4, 1, 4])}(m)", "[3]", D, D),
        (f"{graphcore('ReduceScatter', [4, 1, 4], 8)}(m)", "[3]", D, D),
        (f"{graphcore('AllReduceInplace', [4, 2, 2])}(x)", "[n, 6]", ALTERNATE, E),
        ("ai.graphcore.ReplicatedAllReduce<__collectiveCommGroup = [1, 2]>(x)", "[n, 6]", PAIRS, E),
        (
            "ai.graphcore.ReplicatedAllReduce<__collectiveCommGroup = [2, 2]>(x)",
            "[n, 6]",
            ALTERNATE,
            E,
        ),
        (
            "ai.graphcore.Call<callee = f (float[n, 6] a) => (float[] b) { b = Transpose(a) }>(x)",
            "[6, n]",
            D,
            E,
        ),
        ("com.microsoft.ZeroGradient(m, x)", "[6, 2]", E, E),
        ("com.microsoft.InPlaceAccumulator(m, m)", "[6, 2]", D, E),
        ("com.microsoft.SGDOptimizer(m, x, x)", "[n, 6]", D, E),
        ("com.microsoft.GeluGrad(x, x)", "[n, 6]", D, E),
    ],
)
def test_shape_and_facts(call, shape, from_differing, from_equal):
    facts = applied(call, replicas=4)
    assert (facts.type("y"), facts["y"]) == (f"float32{shape}", from_differing)
    assert not facts.ranks[0].failures
    assert applied(call, replicas=4, equal="x m")["y"] == from_equal


@pytest.mark.parametrize(
    ("specs", "equal", "shape", "fact"),
    [
        (("RS[0]", "S[0]R", "RR"), "", "[n, 2]", E),
        (("RR", "RS[0]", "RR"), "", "[n, 4]", D),
        (("RR", "RS[0]", "RR"), "x", "[n, 4]", E),
        (("S[0]R", "RR", "S[0]R"), "x m", "[n, 2]", D),
    ],
)
def test_distributed_operators_follow_their_shard_specs(specs, equal, shape, fact):
    facts = applied(distributed_product(*specs), replicas=2, equal=equal)
    assert (facts.type("y"), facts["y"]) == (f"float32{shape}", fact)


def test_a_mesh_that_leaves_replicas_out_proves_nothing():
    assert applied(distributed_product("RS[0]", "S[0]R", "RR"), replicas=4)["y"] == D


def test_a_sharded_mixture_of_experts_sums_over_its_weights():
    assert applied("com.microsoft.ShardedMoE(x, x, m)", equal="x")["y"] == D
    assert applied("com.microsoft.ShardedMoE<tensor_shards = 2>(x, x, m)", equal="x")["y"] == E


def test_received_data_differs_and_has_no_shape():
    facts = applied("com.microsoft.Recv<element_types = [7]>(x, m)", "done, y", equal="x m")
    assert (facts.type("done"), facts.type("y"), facts["y"]) == ("bool[]", "int64[...]", D)


def test_only_the_first_input_of_all_reduce_is_reduced():
    facts = applied("com.microsoft.AllReduce(x, m)", "y, z")
    assert (facts["y"], facts["z"], facts.type("z")) == (E, D, "float32[6, 2]")


def test_a_gather_over_all_graphcore_replicas_has_an_unknown_size():
    facts = applied("ai.graphcore.ReplicatedAllGather(m)")
    assert format_shape(facts.ranks[0].fact(facts.values["y"]).shape) == "[y_dim0]"


def test_all_gather_without_an_axis_is_doubted():
    assert applied("com.microsoft.AllGather<group_size = 2>(x)").found("ambiguous-collective")


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (f"{tensorrt('gossip')}(x)", "collective_operation must be one of"),
        (f"{tensorrt('reduce_scatter', 'sum')}(m)", "6 can't be split among 4"),
        (f"{tensorrt('all_gather', ranks=-2)}(x)", "nb_rank is -2"),
        ('com.microsoft.AllGather<group_size = "two">(x)', "must be of type int"),
        ("com.microsoft.AllGather<axis = 2>(x)", "axis 2 is out of range"),
        (f"{graphcore('AllReduce', [4, 1, 3])}(x)", "don't form groups of 3"),
        (f"{graphcore('AllReduce', [4, 1, 4], 9)}(x)", "must be 0 to 8"),
        ("com.microsoft.DistributedMatMul(x, m)", "input_shard_specs needs a string"),
        ("com.microsoft.AllReduce()", "is missing"),
    ],
)
def test_a_malformed_collective_fails_with_its_cause(call, problem):
    facts = applied(call)
    assert facts["out"] == D and facts.replicas.findings is not None
    (failure,) = facts.ranks[0].failures.values()
    assert problem in str(failure)


@pytest.mark.parametrize("path", sorted(DATA.glob("*.onnx")), ids=lambda path: path.stem)
def test_real_graphs_infer(path):
    proto = parse(path)
    declared = {info.name: info for info in (*proto.graph.value_info, *proto.graph.output)}
    facts = Analyzed(proto)
    inference = facts.ranks[0]
    inference.settle()
    assert not [finding for finding in facts.replicas.findings if finding.severity == "error"]
    if path.stem == "eval_model":
        assert [node.op_type for node in inference.failures] == ["BatchNormalization"]
        return
    assert not inference.failures
    for name, value in facts.values.items():
        if value.producer is not None:
            assert not inference.causes(value), name
            tensor = declared[name].type.tensor_type if name in declared else None
            if "train" in path.stem and tensor and tensor.HasField("shape"):
                dims = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
                assert facts.type(name).endswith(format_shape(tuple(dims))), name
