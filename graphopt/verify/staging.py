"""Files for the runtime: a model as it is, or with seeds, probes or rounding noise added."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from graphopt.io import Annotations, write_model
from graphopt.ir import Array, Model

_SAMPLE_ELEMENTS = 4093
_PREFIX = "graphopt:"


def sample_of(name: str) -> str:
    return f"{_PREFIX}sample:{name}"


def shape_of(name: str) -> str:
    return f"{_PREFIX}shape:{name}"


class Staged:
    """The weights are written once, and shared by all variants."""

    def __init__(self, model: Model, annotations: Annotations | None, folder: Path) -> None:
        folder.mkdir()
        self.path = folder / "model.onnx"
        self.opset = model.opset
        self.variants = 0
        write_model(model, self.path, annotations, external_data=True)

    def variant(
        self,
        seeded: Collection[str],
        probes: Sequence[str] = (),
        noise: Mapping[str, Array] | None = None,
    ) -> Path:
        """Tensors go by name.

        The random nodes that make `seeded` get a seed from that name. Each of `probes` adds two
        outputs: its shape, and a sample that is small even if the tensor is not. Each tensor in
        `noise` is multiplied by that factor.
        """
        if not (seeded or probes or noise):
            return self.path
        model = onnx.load(self.path, load_external_data=False)
        for node in _walk(model.graph):
            if node.output and node.output[0] in seeded:
                seed = zlib.crc32(node.output[0].encode()) % (1 << 20)
                is_dropout = "Dropout" in node.op_type
                node.attribute.append(
                    helper.make_attribute("seed", seed if is_dropout else float(seed))
                )
        self._instrument(model.graph, set(probes), noise or {})
        self.variants += 1
        path = self.path.with_name(f"variant{self.variants}.onnx")
        path.write_bytes(model.SerializeToString())
        return path

    def _instrument(self, graph: GraphProto, probes: set[str], noise: Mapping[str, Array]) -> None:
        nodes = [
            _constant(f"{_PREFIX}{name}", np.array([n], np.int64)) for name, n in _NUMBERS.items()
        ]
        for node in graph.node:
            nodes.append(node)
            for index, name in enumerate(node.output):
                if name in noise:
                    exact, factor = f"{_PREFIX}exact:{name}", f"{_PREFIX}factor:{name}"
                    node.output[index] = exact
                    nodes += _constant(factor, noise[name]), _node("Mul", exact, factor, name)
                if name in probes:
                    nodes += self._probe(name)
                    graph.output.extend(ValueInfoProto(name=f(name)) for f in (sample_of, shape_of))
        # Changed in a copy: a message that is deleted from its list is no longer safe to read.
        replacement = GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(replacement.node)

    def _probe(self, name: str) -> Iterator[NodeProto]:
        yield _node("Shape", name, shape_of(name))
        if self.opset < 10:  # Slice has no step yet.
            yield _node("Identity", name, sample_of(name))
            return
        flat, size, ratio, step = (
            f"{_PREFIX}{part}:{name}" for part in ("flat", "size", "ratio", "step")
        )
        zero, one, rest, count = (f"{_PREFIX}{number}" for number in _NUMBERS)
        yield _node("Reshape", name, rest, flat)
        yield _node("Shape", flat, size)
        yield _node("Div", size, count, ratio)
        yield _node("Add", ratio, one, step)
        yield _node("Slice", flat, zero, size, zero, step, sample_of(name))


_NUMBERS = {"zero": 0, "one": 1, "rest": -1, "count": _SAMPLE_ELEMENTS}


def _node(op_type: str, *names: str, **attributes: Any) -> NodeProto:
    return helper.make_node(op_type, names[:-1], names[-1:], **attributes)


def _constant(name: str, data: Array) -> NodeProto:
    return _node("Constant", name, value=numpy_helper.from_array(data))


def _walk(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g)
