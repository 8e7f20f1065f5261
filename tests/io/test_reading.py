import itertools
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphopt.findings import Code, FileError
from graphopt.io import read_graph, read_model, to_proto, wire
from graphopt.ir import ABSENT, DType, ProtoTensor, Reference, violations
from tests.io.models import WIDTH, everything, parse, save, sparse, value, weighted

BAD = Path(__file__).parents[1] / "data" / "bad_inputs"


def codes(model):
    return [finding.code for finding in model.findings]


def order(graph):
    return "".join(node.output.name for node in graph)


def test_a_given_proto_and_the_model_are_independent():
    proto = weighted()
    model = read_model(proto)
    value(model, "w0").name = "renamed"
    assert to_proto(model).graph.initializer[0].name == "renamed"
    assert proto == weighted()
    value(model, "renamed").name = "w0"
    proto.graph.node[0].op_type = "Max"
    proto.graph.initializer[0].raw_data = b""
    assert to_proto(model) == weighted()


def test_large_data_stays_on_disk_wherever_it_is(tmp_path):
    proto = everything(4 * WIDTH)
    model = read_model(save(proto, tmp_path / "mödel 模型.onnx"))
    assert model.findings == []
    assert list(violations(model.graph)) == []
    assert model.source.ByteSize() < 2000
    for tensor in proto.graph.initializer:
        found, expected = value(model, tensor.name).initializer, numpy_helper.to_array(tensor)
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
        assert found.same_data(ProtoTensor(tensor))
    assert (
        value(model, "raw").initializer.read(4 * 4 * WIDTH - 3, 100)
        == (proto.graph.initializer[0].raw_data[-3:])
    )


def test_data_in_a_place_without_a_tensor_is_not_lost(tmp_path):
    proto = parse("g (float[N] x) => (float[N] y) { y = Softmax<axis = 0>(x) }")
    proto.graph.node[0].attribute[0].t.raw_data = bytes(range(256)) * 100
    assert to_proto(read_model(save(proto, tmp_path / "m.onnx"))) == proto


@pytest.mark.parametrize("dtype", [d for d in DType if d.bits], ids=str)
@pytest.mark.parametrize("size", [0, 5, 40_001])
def test_every_element_type_in_raw_and_typed_fields(tmp_path, dtype, size):
    array = np.resize(np.array([1, 1, 0.5 if dtype.is_float else 0]).astype(dtype.numpy), size)
    proto = parse("g () => (float y) { y = Identity(raw) }")
    proto.graph.initializer.append(numpy_helper.from_array(array, "raw"))
    proto.graph.initializer.append(helper.make_tensor("typed", dtype, [size], array))
    model = read_model(save(proto, tmp_path / "m.onnx"))
    for name in ("raw", "typed"):
        assert value(model, name).initializer.numpy().tobytes() == array.tobytes()
    assert to_proto(model) == proto


def test_operators_opsets_and_functions():
    proto = everything(8)
    proto.functions[0].opset_import[0].version = 16
    model = read_model(proto)
    assert value(model, "a").producer.key == "Sum"
    assert value(model, "a").producer.opset == 18
    (function,) = model.functions
    assert value(model, "q").producer.function is function
    assert function.defaults == {"slope": 0.5}
    relu = list(function.body)[1]
    assert relu.opset == 16
    assert isinstance(relu.attributes["alpha"], Reference)


def test_a_call_finds_its_overload():
    body = '<domain: "local", overload: "{}", opset_import: ["" : 18]> f (v) => (r) {{ r = {}(v) }}'
    text = "g (float x) => (float y) { y = local.f:two(x) }"
    model = read_model(parse(text + body.format("one", "Abs") + body.format("two", "Neg")))
    assert value(model, "y").producer.function is model.functions[1]


def test_omitted_inputs_and_outputs():
    proto = parse("g (float x) => (float y) { y = Foo(x) }")
    proto.graph.node[0].input.extend(["", "x", ""])
    proto.graph.node[0].output.append("")
    model = read_model(proto)
    node, x = value(model, "y").producer, value(model, "x")
    assert node.inputs == [x, ABSENT, x]
    assert node.outputs[1:] == [ABSENT]
    assert to_proto(model) == proto


def test_an_attribute_without_a_type_is_known_by_its_field():
    proto = parse("g (float x) => (float y) { y = Foo<a = 1.5, b = [1, 2]>(x) }")
    for attribute in proto.graph.node[0].attribute:
        attribute.ClearField("type")
    assert value(read_model(proto), "y").producer.attributes == {"a": 1.5, "b": (1, 2)}


@pytest.mark.parametrize(("version", "inputs"), [(3, ["x"]), (4, ["w", "x"])])
def test_an_initializer_listed_as_an_input(version, inputs):
    header = f'<ir_version: {version}, opset_import: ["" : 8]>'
    proto = parse("g (float[1] w = {2}, float[1] x) => (float[1] y) { y = Add(x, w) }", header)
    model = read_model(proto)
    assert [v.name for v in model.graph.inputs] == inputs
    assert (value(model, "w").constant is not None) == (version == 3)
    assert to_proto(model) == proto


def test_sorting_moves_only_what_it_must_and_counts_captures():
    model = read_model(
        parse("""g (float x, bool k) => (float b) {
            a = Neg(x)
            b = If(k) <then_branch = t () => (float p) { p = Abs(d) },
                       else_branch = e () => (float d) {}>
            c = Neg(x)
            d = Neg(x)
            e = Neg(x)
        }""")
    )
    assert order(model.graph) == "adbce"
    assert [(f.code, f.severity) for f in model.findings] == [(Code.UNSORTED_NODES, "note")]
    assert list(violations(model.graph)) == []


@pytest.mark.parametrize("seed", range(20))
def test_cycles_are_exactly_the_nodes_that_reach_each_other(seed):
    rng, names = random.Random(seed), "abcdefghijkl"
    reads = {name: rng.sample(names, rng.choice([0, 1, 1, 2])) for name in names}
    nodes = " ".join(f"{name} = Sum({', '.join(['x', *reads[name]])})" for name in names)
    model = read_model(parse(f"g (float x) => (float a) {{ {nodes} }}"))
    reach = {name: set(reads[name]) for name in names}
    for via, name in itertools.product(names, names):
        reach[name] |= reach[via] if via in reach[name] else set()
    cycles = {", ".join(m for m in names if m in reach[n] and n in reach[m]) for n in names} - {""}
    messages = [finding.message for finding in model.findings if finding.code is Code.CYCLE]
    assert len(messages) == len(cycles)
    assert all(any(f": {cycle} " in message for message in messages) for cycle in cycles)
    after = order(model.graph)
    assert all(
        after.index(m) < after.index(n) for n in names for m in reads[n] if n not in reach[m]
    )


def test_a_long_reversed_chain_is_sorted():
    proto = parse("g (float v0) => (float v5000) {}")
    proto.graph.node.extend(
        helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(5000))
    )
    assert list(violations(read_model(proto).graph)) == []


def test_an_undefined_name_is_one_error_that_names_all_readers():
    model = read_model(
        parse("""g (bool k) => (float y, float nothing) {
            a = Neg(ghost)
            y = If(k) <then_branch = t () => (float p) { p = Abs(ghost) },
                       else_branch = e () => (float q) { q = Abs(ghost) }>
        }""")
    )
    first, second = model.findings
    assert (first.code, first.variable) == (Code.UNDEFINED_INPUT, "ghost")
    assert "read by a, p, q" in first.message
    assert "'nothing' is a graph output" in second.message
    (ghost,) = value(model, "p").producer.inputs
    assert value(model, "a").producer.inputs == [ghost]
    assert (ghost.graph, ghost.producer, ghost.is_input) == (model.graph, None, False)


@pytest.mark.parametrize(
    "text",
    [
        "g (float x) => (float y) { y = Neg(x)  y = Abs(x) }",
        "g (float x) => (float x) { x = Neg(x) }",
        "g (float x, double x) => (float y) { y = Neg(x) }",
        "g () => (float y) <float w = {1}, float w = {2}> { y = Neg(w) }",
    ],
)
def test_a_name_defined_twice_is_an_error(text):
    model = read_model(parse(text))
    assert codes(model) == [Code.DUPLICATE_NAME]
    assert to_proto(model) == parse(text)


def test_a_subgraph_may_shadow_an_outer_name():
    model = read_model(
        parse("""g (float x, int64 n) => (float y) {
            y = Loop(n, "", x) <body = b (int64 i, bool go, float x) => (bool go, float n) {
                early = Cast<to = 1>(n)
                n = Add(x, early)
            }>
        }""")
    )
    (body,) = value(model, "y").producer.subgraphs
    cast, add = body
    assert model.findings == []
    assert cast.inputs[0] is model.graph.inputs[1]
    assert add.inputs[0] is body.inputs[2]
    assert body.outputs[1] is add.output


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_tensor_reads_as_dense(indices):
    proto = parse("g () => (float[2, 3] y) { y = Neg(w) }")
    proto.graph.sparse_initializer.append(sparse("w", [7, 8], indices, [2, 3]))
    assert value(read_model(proto), "w").constant.numpy().tolist() == [[0, 7, 0], [0, 0, 8]]


def test_sparse_tensors_differ_by_any_index():
    proto = parse("g () => (float[40] y) { y = Sum(a, b, c) }")
    for name, sixth in (("a", 10), ("b", 10), ("c", 11)):
        indices = [*range(0, 10, 2), sixth, *range(12, 40, 2)]
        proto.graph.sparse_initializer.append(sparse(name, [1] * 20, indices, [40]))
    a, b, c = (v.constant for v in read_model(proto).graph.initializers)
    assert a.same_data(b)
    assert not a.same_data(c)


def test_what_training_names_is_mutable_and_carried():
    proto = parse(
        "g (float x) => (float y) <float w = {1}, float c = {2}> { a = Mul(x, w)  y = Add(a, c) }"
    )
    step = onnx.parser.parse_graph("step () => (float new) { new = Neg(a) }")
    proto.training_info.add(algorithm=step).update_binding.add(key="w", value="new")
    model = read_model(proto)
    assert {v.name for v in model.graph.values() if v.mutable} == {"w", "a"}
    assert value(model, "a").producer.protected
    assert to_proto(model) == proto
    outer = {v.name: v for v in model.graph.values()}
    (node,) = read_graph(model.source.training_info[0].algorithm, model, outer)
    assert node.inputs == [outer["a"]]
    assert model.findings == []


def test_what_a_gradient_names_is_mutable():
    model = read_model(
        parse("""g (float x, float z, float other) => (float d) {
            loss = Mul(x, z)
            d = ai.onnx.preview.training.Gradient<xs = ["x"], zs = ["z"], y = "loss">(x, z)
        }""")
    )
    assert {v.name for v in model.graph.values() if v.mutable} == {"x", "z", "loss"}


@pytest.mark.parametrize(
    ("tensor", "fault"),
    [
        (TensorProto(data_type=1, dims=[3], raw_data=bytes(8)), "takes 12 bytes, but has 8"),
        (TensorProto(data_type=1, dims=[1], raw_data=bytes(40_000)), "but has 40,000"),
        (TensorProto(data_type=1, dims=[2], float_data=[1] * 9000), "2 entries, but has 9,000"),
        (TensorProto(data_type=7, dims=[2], int64_data=[1] * 9000), "2 entries, but has 9,000"),
        (TensorProto(data_type=8, dims=[2], string_data=[b"a"]), "2 entries, but has 1"),
        (TensorProto(data_type=1, dims=[2**40]), "but has 0"),
        (TensorProto(data_type=1, dims=[-1, -1], raw_data=bytes(4)), "impossible dims"),
        (TensorProto(data_type=1, dims=[0, 2**62, 2**62]), "impossible dims"),
        (TensorProto(data_type=1, dims=[1] * 65, raw_data=bytes(4)), "limit of 64"),
        (TensorProto(data_type=99, dims=[0]), "unknown element type 99"),
    ],
)
def test_a_tensor_must_have_the_data_that_its_dims_call_for(tmp_path, tensor, fault):
    proto = parse("g () => (float y) { y = Neg(w) }")
    proto.graph.initializer.add(name="w").MergeFrom(tensor)
    for source in (proto, save(proto, tmp_path / "m.onnx")):
        with pytest.raises(FileError, match=f"'w'.*{fault}"):
            read_model(source)


@pytest.mark.parametrize("indices", [[6], [-1], [[0, 3]], [0, 1], [[0]]])
def test_sparse_indices_must_fit(indices):
    proto = parse("g () => (float y) { y = Neg(w) }")
    proto.graph.sparse_initializer.append(sparse("w", [1], indices, [2, 3]))
    with pytest.raises(FileError, match="'w' is sparse"):
        read_model(proto)


def test_only_names_must_be_utf8(tmp_path):
    proto = parse("g (float x) => (float y) { NAME = Neg(x)  y = Abs(NAME) }")
    proto.doc_string = proto.graph.doc_string = "TEXT"
    content, path = proto.SerializeToString(), tmp_path / "m.onnx"
    path.write_bytes(content.replace(b"TEXT", b"caf\xe9"))
    assert to_proto(read_model(path)).SerializeToString() == path.read_bytes()
    path.write_bytes(content.replace(b"NAME", b"caf\xe9"))
    with pytest.raises(FileError, match="isn't UTF-8"):
        read_model(path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("undefined_inputs", [Code.UNDEFINED_INPUT] * 2),
        ("cycle", [Code.CYCLE]),
        ("unsorted", [Code.UNSORTED_NODES]),
        ("external_data_missing", [Code.MISSING_EXTERNAL_DATA]),
    ],
)
def test_findings_of_the_bad_inputs(name, expected):
    assert codes(read_model(BAD / f"{name}.onnx")) == expected


def test_a_tensor_that_is_given_in_two_parts_is_joined_as_protobuf_does(tmp_path):
    first = TensorProto(data_type=TensorProto.FLOAT, dims=[WIDTH + 1], float_data=range(WIDTH))
    parts = (first, TensorProto(float_data=[-1]))
    attribute = onnx.AttributeProto(name="value", type=onnx.AttributeProto.TENSOR)
    content = b"".join(wire.delimited(5, part.SerializeToString()) for part in parts)
    model = parse("g () => (float[?] y) { y = Constant() }")
    node, graph = model.graph.node.pop(), model.graph.SerializeToString()
    model.ClearField("graph")
    for field, around in [
        (5, attribute.SerializeToString()),
        (1, node.SerializeToString()),
        (7, graph),
    ]:
        content = wire.delimited(field, around + content)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString() + content)
    (constant,) = read_model(tmp_path / "m.onnx").graph
    assert constant.attributes["value"].numpy().tolist() == [*range(WIDTH), -1]
