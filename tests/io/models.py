"""Models for the tests of reading and writing."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from graphopt.ir import Node, Value

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
WIDTH = 4096  # Floats enough for the scanner to leave them on disk.


def parse(text, header=HEADER):
    return onnx.parser.parse_model(header + text)


def weight(name, seed=0, size=WIDTH):
    return numpy_helper.from_array(np.random.default_rng(seed).random(size, np.float32), name)


def weighted(seed=0, count=2, size=WIDTH):
    """y = Sum(x, w0, w1, ...)"""
    names = [f"w{index}" for index in range(count)]
    model = parse(f"g (float[{size}] x) => (float[{size}] y) {{ y = Sum(x, {', '.join(names)}) }}")
    model.graph.initializer.extend(weight(n, (seed, i), size) for i, n in enumerate(names))
    return model


def sparse(name, values, indices, dims):
    return helper.make_sparse_tensor(
        numpy_helper.from_array(np.array(values, np.float32), name),
        numpy_helper.from_array(np.array(indices, np.int64)),
        dims,
    )


def everything(size=WIDTH):
    """A model with a tensor in every place that one can be, and with all kinds of metadata."""
    model = parse(
        """
        g (float[N] x, bool c) => (float[N] y, float[N] z) <float[N] a, float[N] y, float[1] gone> {
            k = Constant<value = float[1] {0}>()
            s = Constant<value = float[1] {0}>()
            a = Sum(x, raw, floats, k, s, thin)
            b = Clip(a, "", "")
            y = If(c) <
                then_branch = t () => (float[N] p) { p = Add(b, inner) },
                else_branch = e () => (float[N] q) { q = local.shift(b) }
            >
            h = Cast<to = 1>(halves)
            z = Add(a, h)
        }
        <domain: "local", opset_import: ["" : 18]>
        shift <slope: float = 0.5> (v) => (r) {
            d = Constant<value = float[1] {0}>()
            u = LeakyRelu<alpha: float = @slope>(v)
            r = Add(u, d)
        }
        """
    )
    graph, numbers = model.graph, np.arange(size) % 251
    graph.initializer.extend(
        [
            weight("raw", 1, size),
            helper.make_tensor("floats", TensorProto.FLOAT, [size], numbers / 7),
            helper.make_tensor("halves", TensorProto.FLOAT16, [size], numbers / 3),
            helper.make_tensor("doubles", TensorProto.DOUBLE, [size], numbers / 9),
            helper.make_tensor("longs", TensorProto.INT64, [size], numbers - 100),
            helper.make_tensor("words", TensorProto.STRING, [2], ["größe", "b"]),
        ]
    )
    graph.sparse_initializer.append(sparse("thin", numbers[::2], range(0, size, 2), [size]))
    graph.node[0].attribute[0].t.CopyFrom(weight("", 2, size))
    graph.node[1].attribute[0].CopyFrom(
        helper.make_attribute("sparse_value", sparse("", [3], [[1]], [size]))
    )
    graph.node[4].attribute[0].g.initializer.append(weight("inner", 3, size))
    model.functions[0].node[0].attribute[0].t.CopyFrom(weight("", 4, size))
    described = [model, graph, graph.node[0], graph.node[4], graph.initializer[0], graph.input[0]]
    for message in (*described, graph.value_info[0], model.functions[0]):
        message.doc_string = "a\nnote"
        message.metadata_props.add(key="clé", value="值")
        message.MergeFromString(b"\xf8\x07\x2a")  # A field that no version of ONNX has.
    graph.node[0].attribute[0].doc_string = "of an attribute"
    graph.node[2].domain = "ai.onnx"
    return model


def save(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def save_external(model, path, location=None, **options):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    location = location or f"{path.name}.data"
    onnx.save(copy, path, save_as_external_data=True, location=location, **options)
    return path


def refer(tensor, location, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))


def weights_of(model):
    return {t.name: numpy_helper.to_array(t).tobytes() for t in model.graph.initializer}


def value(model, name):
    return next(v for graph in model.graph.graphs() for v in graph.values() if v.name == name)


def rebuild(node, attributes=None, inputs=None):
    """Replace a node with a new one, as a pass does."""
    new = Node(
        node.op_type,
        node.inputs if inputs is None else inputs,
        [Value(output.name) for output in node.outputs],
        node.attributes if attributes is None else attributes,
        opset=node.opset,
    )
    new.origin = node.origin
    node.graph.insert(new, before=node)
    for old, output in zip(node.outputs, new.outputs, strict=True):
        old.replace_uses(output)
    node.graph.remove(node)
    return new


def listing(folder):
    return sorted(path.name for path in folder.iterdir())
