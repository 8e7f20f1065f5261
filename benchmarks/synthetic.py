"""Generated models: three graph shapes at any node count, and one with very large weights."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from benchmarks.corpus import MODEL, save_feeds

WIDTH = 8
LARGE_WIDTH = 4096


def model_of(
    nodes: list[NodeProto], weights: list[TensorProto], width: int, output: list[int | str]
) -> onnx.ModelProto:
    """A model from the input x, [batch, width], to the last node's output."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", width])
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, output)
    graph = helper.make_graph(nodes, "synthetic", [x], [y], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def scalars(count: int) -> list[TensorProto]:
    """Distinct constants c0, c1, ..., so that no two branches are a common subexpression."""
    return [helper.make_tensor(f"c{i}", TensorProto.FLOAT, [], [i + 2]) for i in range(count)]


def deep_chain(size: int) -> onnx.ModelProto:
    """One path, on which two nodes in five can be removed."""
    nodes, last = [], "x"
    for i in range(size // 5):
        nodes += [
            helper.make_node("Mul", [last, f"c{i}"], [f"scaled{i}"]),
            helper.make_node("Identity", [f"scaled{i}"], [f"copy{i}"]),
            helper.make_node("Relu", [f"copy{i}"], [f"positive{i}"]),
            helper.make_node("Cast", [f"positive{i}"], [f"cast{i}"], to=TensorProto.FLOAT),
            helper.make_node("Sin", [f"cast{i}"], [f"y{i}"]),
        ]
        last = f"y{i}"
    return model_of(nodes, scalars(size // 5), WIDTH, ["batch", WIDTH])


def wide_fan_out(size: int) -> onnx.ModelProto:
    """Branches that all read the input, each with a node to remove, and meet in one Sum."""
    nodes, count = [], size // 3
    for i in range(count):
        nodes += [
            helper.make_node("Identity", ["x"], [f"copy{i}"]),
            helper.make_node("Mul", [f"copy{i}", f"c{i}"], [f"scaled{i}"]),
            helper.make_node("Sin", [f"scaled{i}"], [f"y{i}"]),
        ]
    nodes.append(helper.make_node("Sum", [f"y{i}" for i in range(count)], ["y"]))
    return model_of(nodes, scalars(count), WIDTH, ["batch", WIDTH])


def unknown_shapes(size: int) -> onnx.ModelProto:
    """Branches that each have a data-dependent size of their own."""
    nodes, count = [], size // 4
    for i in range(count):
        nodes += [
            helper.make_node("Greater", ["x", f"c{i}"], [f"mask{i}"]),
            helper.make_node("NonZero", [f"mask{i}"], [f"found{i}"]),
            helper.make_node("Cast", [f"found{i}"], [f"cast{i}"], to=TensorProto.FLOAT),
            helper.make_node("ReduceSum", [f"cast{i}"], [f"y{i}"], keepdims=0),
        ]
    nodes.append(helper.make_node("Sum", [f"y{i}" for i in range(count)], ["y"]))
    return model_of(nodes, scalars(count), WIDTH, [])


GRAPHS: tuple[Callable[[int], onnx.ModelProto], ...] = (deep_chain, wide_fan_out, unknown_shapes)


def write_large(folder: Path, gigabytes: float) -> None:
    """Dense layers with external weights. Every tenth weight is read through a Transpose."""
    rng = np.random.default_rng(0)
    shape = (LARGE_WIDTH, LARGE_WIDTH)
    bound = (6 / LARGE_WIDTH) ** 0.5  # Keeps the activations' scale from layer to layer.
    weights: list[TensorProto] = []
    nodes, last = [], "x"
    with (folder / "model.data").open("wb") as file:
        while file.tell() < gigabytes * 1e9:
            i = len(weights)
            name = f"weight{i}"
            values = (rng.random(shape, np.float32) - 0.5) * (2 * bound)
            weight = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": "model.data", "offset": file.tell(), "length": values.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            file.write(values.data)
            weights.append(weight)
            if i % 10 == 0:
                nodes.append(helper.make_node("Transpose", [name], [f"{name}.T"]))
                name = f"{name}.T"
            nodes += [
                helper.make_node("MatMul", [last, name], [f"product{i}"]),
                helper.make_node("Add", [f"product{i}", "bias"], [f"sum{i}"]),
                helper.make_node("Relu", [f"sum{i}"], [f"y{i}"]),
            ]
            last = f"y{i}"
    weights.append(numpy_helper.from_array(rng.random(LARGE_WIDTH, np.float32) / 10, "bias"))
    onnx.save(model_of(nodes, weights, LARGE_WIDTH, ["batch", LARGE_WIDTH]), folder / MODEL)
    save_feeds(folder, [{"x": rng.random((2, LARGE_WIDTH), np.float32)}])
