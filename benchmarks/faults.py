"""Seeded faults of the kinds that a wrong rewrite makes. Each edits one node of a model."""

from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from benchmarks.corpus import graphs_in

_LOOKALIKES = (
    ("Add", "Sub", "Mul", "Div"),
    ("Min", "Max"),
    ("And", "Or"),
    ("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal"),
    ("Relu", "Sigmoid", "Tanh", "Erf", "Abs", "Softplus"),
    ("Sqrt", "Exp", "Log", "Neg", "Reciprocal"),
    ("Sin", "Cos"),
    ("Floor", "Ceil", "Round"),
    ("Softmax", "LogSoftmax"),
    ("ReduceSum", "ReduceMean", "ReduceMax"),
    ("GlobalAveragePool", "GlobalMaxPool"),
    ("ArgMax", "ArgMin"),
)
_ORDERED = {"Sub", "Div", "Pow", "MatMul", "Concat", "Where", "Less", "Greater", "LessOrEqual"}
_MERGING = {"Add", "Sub", "Mul", "Div", "And", "Or", "Min", "Max", "Where"}
_WITH_BIAS = {"Conv", "ConvTranspose", "Gemm", "LayerNormalization", "Clip"}
_MOST_ELEMENTS = 1 << 20  # Of a constant that is changed.


class Site(NamedTuple):
    graph: GraphProto
    node: NodeProto
    constants: dict[str, TensorProto]
    folder: Path  # Has the external data.


class Fault(NamedTuple):
    kind: str
    node: str


def swap_operator(site: Site, rng: Random) -> bool:
    node = site.node
    family = next((each for each in _LOOKALIKES if node.op_type in each), ())
    if family:
        node.op_type = rng.choice([other for other in family if other != node.op_type])
    return bool(family)


def exchange_operands(site: Site, rng: Random) -> bool:
    inputs = site.node.input
    if site.node.op_type not in _ORDERED or len(inputs) < 2:
        return False
    inputs[-2], inputs[-1] = inputs[-1], inputs[-2]
    return True


def ignore_input(site: Site, rng: Random) -> bool:
    node = site.node
    if node.op_type in _WITH_BIAS and len(node.input) == 3:
        del node.input[2]
    elif node.op_type in _MERGING:
        node.op_type, node.input[:] = "Identity", [rng.choice(node.input[-2:])]
    else:
        return False
    return True


def change_constant(site: Site, rng: Random) -> bool:
    """For this node alone: a float by 3% to 100%, one element of an integer by 1."""
    inputs = site.node.input
    indices = [index for index, name in enumerate(inputs) if name in site.constants]
    if not indices:
        return False
    index = rng.choice(indices)
    tensor = TensorProto()
    tensor.CopyFrom(site.constants[inputs[index]])
    if not 0 < np.prod(tensor.dims) <= _MOST_ELEMENTS:
        return False
    data = numpy_helper.to_array(tensor, str(site.folder)).copy()
    if data.dtype.kind == "f":
        factor = rng.choice([1.03, 1.2, 0.5, 2])
        with np.errstate(over="ignore"):
            data[...] = data * factor if data.any() else factor - 1
    elif data.dtype.kind in "iu":
        data.flat[rng.randrange(data.size)] ^= 1
    else:
        return False
    inputs[index] = "changed"
    site.graph.initializer.append(numpy_helper.from_array(data, "changed"))
    return True


def change_attribute(site: Site, rng: Random) -> bool:
    kinds = AttributeProto.FLOAT, AttributeProto.FLOATS, AttributeProto.INT, AttributeProto.INTS
    numeric = [each for each in site.node.attribute if each.type in kinds]
    if not numeric or site.node.op_type == "Constant":
        return False
    attribute = rng.choice(numeric)
    old = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.FLOAT:
        attribute.f = old * (1000 if abs(old) < 1e-3 else 1.5) or 0.5
    elif attribute.type == AttributeProto.FLOATS:
        attribute.floats[:] = [number * 1.2 for number in old]
    elif attribute.type == AttributeProto.INT:
        attribute.i = 1 - old if old in (0, 1) else old - 1
    else:
        attribute.ints[:] = old[::-1] if old != old[::-1] else [*old[1:], *(n + 1 for n in old[:1])]
    return True


KINDS: dict[str, Callable[[Site, Random], bool]] = {
    "operator swapped": swap_operator,
    "operands exchanged": exchange_operands,
    "input ignored": ignore_input,
    "constant changed": change_constant,
    "attribute changed": change_attribute,
}


def faulty_models(source: Path, rng: Random) -> Iterator[tuple[Fault, onnx.ModelProto]]:
    """Without end, the kinds in turn, each at a random node that it applies to."""
    content = source.read_bytes()
    while True:
        for kind, plant in KINDS.items():
            model = onnx.ModelProto.FromString(content)
            sites = list(_sites(model.graph, source.parent))
            rng.shuffle(sites)
            for site in sites:
                label = f"{site.node.op_type} {site.node.name or site.node.output[0]}"
                if plant(site, rng):
                    yield Fault(kind, label), model
                    break


def _sites(root: GraphProto, folder: Path) -> Iterator[Site]:
    graphs = list(graphs_in(root))
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    for node in (node for graph in graphs for node in graph.node if node.op_type == "Constant"):
        if node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
    return (Site(graph, node, constants, folder) for graph in graphs for node in graph.node)
