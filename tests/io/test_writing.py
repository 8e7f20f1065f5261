from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import AttributeProto, helper, numpy_helper

from graphopt.io import Annotations, node_to_proto, read_model, stored_size, to_proto, write_model
from graphopt.ir import (
    UNKNOWN_TYPE,
    ArrayTensor,
    DType,
    RecipeTensor,
    SequenceType,
    TensorType,
    Value,
    clone_graph,
    format_shape,
    type_from_proto,
)
from graphopt.symbolic import symbol
from tests.io.models import WIDTH, everything, parse, rebuild, save, value, weighted

ROOT = Path(__file__).parents[2]
CHAIN = """g (float[N] x) => (float[N] y) <float[99] b, float[N] a> {
    a = Neg(x)  b = Abs(a)  c = Relu(b)  y = Exp(c)
}"""


def declared(entries):
    types = [(e.name, type_from_proto(e.type, lambda name, axis: name or "?")) for e in entries]
    return [f"{name}: {type_}" for name, type_ in types]


def bypass(node):
    node.output.replace_uses(node.inputs[0])
    node.graph.remove(node)


def test_an_untouched_model_keeps_its_bytes(tmp_path):
    source, out = save(everything(3 * WIDTH), tmp_path / "in.onnx"), tmp_path / "out.onnx"
    model = read_model(source)
    assert write_model(model, out) == stored_size(model) == source.stat().st_size
    assert onnx.load(out) == to_proto(model) == everything(3 * WIDTH)
    assert to_proto(read_model(everything())) == everything()
    assert stored_size(read_model(everything())) == everything().ByteSize()
    write_model(read_model(save(weighted(), source)), out)
    assert out.read_bytes() == source.read_bytes()


def test_real_models_keep_their_bytes():
    light = Path(onnx.__file__).parent / "backend/test/data/light"
    paths = list(ROOT.glob("sample_models/*.onnx"))
    assert paths
    for path in [*paths, *light.glob("*.onnx")]:
        assert to_proto(read_model(path)).SerializeToString() == path.read_bytes(), path


def test_every_name_follows_its_value(tmp_path):
    model = read_model(save(everything(), tmp_path / "m.onnx"))
    for graph in model.graph.graphs():
        for defined in graph.values():
            defined.name += "_2"
    proto = to_proto(model)
    assert read_model(proto).findings == []
    assert [info.name for info in proto.graph.value_info] == ["a_2", "y_2", "gone"]
    assert proto.graph.node[3].input == ["a_2"]
    assert proto.graph.node[4].attribute[0].g.node[0].input == ["b_2", "inner_2"]
    assert proto.graph.sparse_initializer[0].values.name == "thin_2"
    assert proto.graph.initializer[0].doc_string == "a\nnote"


def test_a_new_node_is_built_from_its_attributes_and_has_its_origins_metadata():
    proto = parse("g (float x) => (float y) { y = Foo<old = 1, none: floats = []>(x) }")
    proto.graph.node[0].doc_string = "kept"
    model = read_model(proto)
    array, type_ = np.arange(3), helper.make_tensor_type_proto(1, [2])
    plain = {"i": 0, "f": 0.5, "s": "é", "b": b"\xff", "is": (1, 2), "fs": (1, 2.5), "ss": ("a",)}
    given = {
        **plain,
        "t": ArrayTensor(array),
        "ts": (ArrayTensor(array),),
        "tp": type_,
        "dtype": DType.INT8,
        "numpy": (np.int64(3),),
        "empty": (),
        "none": (),
    }
    node = node_to_proto(rebuild(value(model, "y").producer, given))
    tensor = numpy_helper.from_array(array)
    expected = {**plain, "t": tensor, "ts": [tensor], "tp": type_, "dtype": 3, "numpy": [3]}
    assert node.attribute[:-2] == [helper.make_attribute(k, v) for k, v in expected.items()]
    assert [a.type for a in node.attribute[-2:]] == [AttributeProto.INTS, AttributeProto.FLOATS]
    assert (node.doc_string, node.input, node.output) == ("kept", ["x"], ["y"])


def test_a_rebuilt_node_streams_its_subgraphs_and_tensors(tmp_path):
    model = read_model(save(everything(), tmp_path / "m.onnx"))
    branch = value(model, "y").producer
    rebuild(branch, {name: clone_graph(graph) for name, graph in branch.attributes.items()})
    rebuild(value(model, "k").producer)
    rebuild(value(model, "s").producer)
    nodes, expected = to_proto(model).graph.node, everything().graph.node
    assert nodes[0].attribute[0].t == expected[0].attribute[0].t
    assert nodes[1] == expected[1]
    assert nodes[4] == expected[4]


def test_declarations_go_with_their_values():
    model = read_model(parse(CHAIN))
    bypass(value(model, "a").producer)
    value(model, "b").name = "a"
    assert declared(to_proto(model).graph.value_info) == ["a: float32[99]"]


def test_annotations_replace_declarations_but_keep_their_notes():
    proto = parse(CHAIN)
    stale = proto.graph.value_info[0]
    stale.doc_string, stale.type.tensor_type.shape.dim[0].denotation = "note", "DATA_BATCH"
    shape = (2 * symbol("N"),)
    types = {"a": UNKNOWN_TYPE, "b": TensorType(DType.FLOAT, shape)}
    types |= {"c": SequenceType(types["b"]), "x": types["b"], "y": types["b"]}
    annotations = Annotations(lambda v: types[v.name], lambda dim: str(dim).lower())
    graph = to_proto(read_model(proto), annotations).graph
    dims = format_shape(shape).lower()
    expected = [f"b: float32{dims}", "a: float32[N]", f"c: seq(float32{dims})"]
    assert declared(graph.value_info) == expected
    assert graph.value_info[0].doc_string == "note"
    assert graph.value_info[0].type.tensor_type.shape.dim[0].denotation == "DATA_BATCH"
    assert (graph.input, graph.output) == (proto.graph.input, proto.graph.output)


def test_a_port_without_a_declaration_gets_its_annotation_or_a_bare_name():
    model = read_model(parse(CHAIN))
    model.graph.ports[0].info = None
    assert to_proto(model).graph.output[0] == onnx.ValueInfoProto(name="y")
    annotations = Annotations(lambda v: TensorType(DType.FLOAT, (3,)))
    assert declared(to_proto(model, annotations).graph.output) == ["y: float32[3]"]


def test_a_second_declaration_of_the_interface_follows_the_first():
    proto = parse("g (float[N] x) => (float[N] y) <float[N] x, float[N] y> { y = Neg(x) }")
    model = read_model(proto)
    assert to_proto(model) == proto
    model.graph.inputs[0].info = helper.make_tensor_value_info("x", 1, [4])
    model.graph.ports[0].info = helper.make_tensor_value_info("y", 1, [4])
    assert declared(to_proto(model).graph.value_info) == ["x: float32[4]", "y: float32[4]"]


def test_ir_version_3_lists_each_initializer_as_an_input():
    text = "g (float[1] v = {1}, float[1] w = {2}, float[1] x) => (float[1] y) { y = Add(x, w) }"
    model = read_model(parse(text, '<ir_version: 3, opset_import: ["" : 8]>'))
    model.graph.remove_initializer(value(model, "v"))
    model.graph.add_initializer(value(model, "w"), ArrayTensor(np.zeros((), np.float32)))
    model.graph.add_initializer(Value("new"), ArrayTensor(np.zeros(2, np.int64)))
    proto = to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    assert declared(proto.graph.input) == ["w: float32[]", "x: float32[1]", "new: int64[2]"]
    model.ir_version = 8
    onnx.checker.check_model(to_proto(model), full_check=True)
    assert declared(to_proto(model).graph.input) == ["x: float32[1]"]


def test_ir_version_3_subgraphs_may_gain_initializers():
    text = """g (float[1] x, int64 n, bool k) => (float[1] y) {
        y = Loop(n, k, x) <body = b (int64 i, bool go, float[1] v) => (bool on, float[1] r) {
            on = Identity(go)
            r = If(go) <then_branch = t () => (float[1] p) { p = Add(v, x) },
                        else_branch = e () => (float[1] q) { q = Neg(v) }>
        }>
    }"""
    model = read_model(parse(text, '<ir_version: 3, opset_import: ["" : 8]>'))
    for index, name in enumerate("rp"):
        data = ArrayTensor(np.full(1, 10, np.float32))
        new = value(model, name).graph.add_initializer(Value(f"for_{name}"), data)
        value(model, "p").producer.set_input(index, new)
    proto = to_proto(model)
    onnx.checker.check_model(proto)
    feeds = {"x": np.ones(1, np.float32), "n": np.array(2), "k": np.array(True)}
    assert onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds) == [20]


def test_changed_opsets_and_functions():
    model = read_model(everything(8))
    model.functions.clear()
    model.opsets = {"": 20, "new": 2}
    proto = to_proto(model)
    assert [(o.domain, o.version) for o in proto.opset_import] == [("", 20), ("new", 2)]
    assert not proto.functions


def test_sharding_follows_the_nodes_tensors():
    proto = parse("g (float x, float w) => (float y) { a = Identity(x)  y = Add(a, w) }")
    configuration = proto.graph.node[1].device_configurations.add(configuration_id="mesh")
    for device, name in enumerate(["a", "w", "y"]):
        configuration.sharding_spec.add(tensor_name=name, device=[device])
    model = read_model(proto)

    def specs():
        (written,) = node_to_proto(model.graph.outputs[0].producer).device_configurations
        return {spec.tensor_name: spec.device[0] for spec in written.sharding_spec}

    node = value(model, "y").producer
    rebuild(node, inputs=node.inputs[::-1])
    assert specs() == {"a": 0, "w": 1, "y": 2}
    model = read_model(proto)
    bypass(value(model, "a").producer)
    value(model, "y").name = "out"
    assert specs() == {"x": 0, "w": 1, "out": 2}


def test_quantization_annotations_follow_their_tensors():
    proto = parse("""g (float x) => (float y) <float scale = {2}, float zero = {0}> {
        a = Identity(x)  dead = Neg(x)  y = Add(a, zero)
    }""")
    for name, parameter in (("a", "scale"), ("dead", "scale"), ("y", "zero")):
        annotation = proto.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=parameter)
    model = read_model(proto)
    assert to_proto(model) == proto
    bypass(value(model, "a").producer)
    model.graph.remove(value(model, "dead").producer)
    model.graph.remove_initializer(value(model, "scale"))
    rebuild(value(model, "y").producer)
    value(model, "zero").name = "nought"
    graph = to_proto(model).graph
    found = {
        a.tensor_name: a.quant_parameter_tensor_names[0].value
        for a in graph.quantization_annotation
    }
    assert found == {"x": "scale", "y": "nought"}
    assert {tensor.name for tensor in graph.initializer} == {"scale", "nought"}


@pytest.mark.parametrize(
    "array",
    [
        np.array(["é", b"\xff"], object),
        np.arange(3000, dtype=np.float32).reshape(3, 1000).T,
        np.ones(4097, DType.INT4.numpy),
        np.zeros((0, 3), np.float16),
        np.array(True),
    ],
    ids=lambda array: str(array.dtype),
)
def test_new_tensors_are_written(tmp_path, array):
    model = read_model(weighted(size=1))
    recipe = RecipeTensor(DType.of(array), array.shape, lambda: array)
    model.graph.add_initializer(value(model, "w0"), recipe)
    write_model(model, tmp_path / "m.onnx")
    written = value(read_model(tmp_path / "m.onnx"), "w0").constant.numpy()
    assert (written.dtype, written.shape) == (array.dtype, array.shape)
    assert written.tolist() == array.tolist()
