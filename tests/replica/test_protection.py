"""No pass folds, merges, reorders or drops a collective or a writer, or a read of its buffer."""

import onnx
import pytest

from tests.replica.support import DATA, FUNCTION, Analyzed, D, model, operators, optimized, parse

ADD = "com.microsoft.InPlaceAccumulatorV2"
REDUCE = "com.microsoft.AllReduce"
ZEROS = "float[4] a = {0, 0, 0, 0}, float[4] b = {0, 0, 0, 0}, int64[1] four = {4}"
FILL = "ConstantOfShape<value = float[1] {0}>(four)"
VALID = [path for path in sorted(DATA.glob("*.onnx")) if path.stem != "eval_model"]


def read_in_branch(name):
    return (
        f"{name} = If(c) <then_branch = t () => (float[4] {name}t) {{ {name}t = Neg(a) }},"
        f" else_branch = e () => (float[4] {name}e) {{ {name}e = Abs(x) }}>"
    )


def wiring(proto):
    return [(node.op_type, *node.input, "->", *node.output) for node in proto.graph.node]


@pytest.mark.parametrize(
    "nodes",
    [
        f"unused = {REDUCE}(x) y = Neg(x)",
        f"p = {REDUCE}(x) q = {REDUCE}(x) y = Add(p, q)",
        f"p = {REDUCE}(w) y = Add(p, x)",
        f"f = {ADD}(a, x) g = {ADD}(b, x) y = Neg(x)",
        f"f = {ADD}(a, x) g = {ADD}(a, x) y = Add(a, x)",
        f"p = {FILL} q = {FILL} f = {ADD}(p, x) g = {ADD}(q, w) y = Sub(p, q)",
        f"p = Neg(x) q = Neg(x) f = {ADD}(p, w) y = Sub(p, q)",
        f"p = Neg(a) f = {ADD}(a, x) q = Neg(a) y = Sub(p, q)",
        f"p = Mul(a, one) f = {ADD}(a, x) y = Sub(p, a)",
        f"p = Neg(a) f = {ADD}(a, x) y = Neg(p)",
        f"v = Reshape(a, four) p = Neg(v) f = {ADD}(a, x) q = Neg(v) y = Sub(p, q)",
        f"v = Identity(a) f = {ADD}(v, x) y = Add(a, x)",
        f"{read_in_branch('p')} f = {ADD}(a, x) {read_in_branch('q')} y = Sub(p, q)",
        "f = local.add(a, x) g = local.add(b, x) y = Add(a, b)",
        "v = local.view(a) f = local.add(v, x) y = Add(a, x)",
        "s = SequenceConstruct(a, b) g = SequenceConstruct(x, x) y = Add(a, b)"
        " f = com.microsoft.SGDOptimizerV2(one, s, g)",
    ],
)
def test_all_passes_leave_it_as_it_is(nodes):
    functions = f"""{FUNCTION} add (buffer, v) => (flag) {{ flag = {ADD}(buffer, v) }}
        {FUNCTION} view (v) => (same) {{ same = Identity(v) }}"""
    source = model(nodes, "bool c", f"{ZEROS}, float one = {{1}}", functions=functions)
    (result,) = optimized(source)
    assert wiring(result) == wiring(source)


def test_a_counter_may_give_another_size_after_a_write():
    nodes = f"""a = ConstantOfShape(n) f = {ADD}(n, k) b = ConstantOfShape(n)
        p = Shape(a) q = Shape(b) y = Sub(p, q)"""
    source = model(nodes, "int64[1] n, int64[1] k", outputs="int64[1] y")
    assert wiring(optimized(source)[0]) == wiring(source)
    assert Analyzed(source, equal="n")["y"] == D


def test_the_rest_of_a_stateful_model_is_still_optimized():
    source = model(f"p = Neg(x) q = Neg(x) f = {ADD}(w, p) r = Identity(q) y = {REDUCE}(r)")
    assert operators(optimized(source)[0]) == "Neg InPlaceAccumulatorV2 AllReduce"


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_real_graphs_keep_their_collectives_and_writers(path):
    def effects(proto):
        kinds = ("DistCollective", "InPlace", "BatchNormInternal", "AdamW", "SGD")
        return sorted(node.name for node in proto.graph.node if node.op_type.startswith(kinds))

    source = parse(path)
    (result,) = optimized(source)
    assert effects(result) == effects(source)
    assert [i.name for i in result.graph.input] == [i.name for i in source.graph.input]


def test_device_annotations_follow_renamed_tensors():
    source = model("i = Identity(x) [product] p = Mul(i, w) y = Identity(p)")
    source.ir_version = 11
    source.configuration.add(name="pair", num_devices=2)
    placed = source.graph.node[1].device_configurations.add(
        configuration_id="pair", pipeline_stage=1
    )
    for name in ("i", "w", "p"):
        spec = placed.sharding_spec.add(tensor_name=name, device=[0, 1])
        spec.sharded_dim.add(axis=0).simple_sharding.add(num_shards=2)
    (result,) = optimized(source)
    assert wiring(result) == [("Mul", "x", "w", "->", "y")]
    assert result.configuration == source.configuration
    for spec, name in zip(placed.sharding_spec, "xwy", strict=True):
        spec.tensor_name = name
    assert list(result.graph.node[0].device_configurations) == [placed]
    onnx.checker.check_model(result)
