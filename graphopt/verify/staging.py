"""Files for the runtime: a model as it is, or with seeds, counters, probes or noise added."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from graphopt.io import Annotations, write_model
from graphopt.ir import DType, Model
from graphopt.runtimes.process import Results
from graphopt.verify.measuring import Sample
from graphopt.verify.staged_nodes import PREFIX, constant, node, set_nodes
from graphopt.verify.tracing import Place, add_trace

_NUMBERS = {"zero": 0, "one": 1, "rest": -1, "count": 4093}  # A sample has up to that many.


def factor_of(name: str) -> str:
    """The input by which an inspected variant multiplies this tensor."""
    return f"{PREFIX}factor:{name}"


def take_samples(results: Results, probes: Sequence[str]) -> Results:
    """Remove the outputs of the probes from the results, and return them by tensor."""
    samples = {}
    for name in probes:
        shape, elements = results.pop(_shape(name)).tolist(), results.pop(_sample(name)).ravel()
        if elements.size > _NUMBERS["count"]:  # It is whole, as an old opset gives it.
            elements = elements[:: elements.size // _NUMBERS["count"] + 1].copy()
        samples[name] = Sample(shape, elements)
    return samples


class Staged:
    """The weights are written once, and shared by all variants.

    In each variant, the random nodes that make `seeded` get a seed from that name.
    """

    def __init__(
        self, model: Model, annotations: Annotations | None, folder: Path, seeded: Collection[str]
    ) -> None:
        folder.mkdir()
        self.path = folder / "model.onnx"
        self.opset = model.opset
        self.seeded = seeded
        self.variants = 0
        self.bytes = write_model(model, self.path, annotations, external_data=True)
        self.plain = self._save(self._load()) if seeded else self.path

    def traced(self, places: Collection[Place]) -> tuple[Path, list[Place]]:
        model = self._load()
        order = add_trace(model, places)
        return self._save(model), order

    def inspected(self, probes: Collection[str], scaled: Mapping[str, DType]) -> Path:
        """Each of `probes` adds two outputs, its shape and a sample; each of `scaled`, an input."""
        model = self._load()
        graph, probes = model.graph, set(probes)
        nodes = [constant(PREFIX + name, np.array([n], np.int64)) for name, n in _NUMBERS.items()]
        for each in graph.node:
            nodes.append(each)
            for index, name in enumerate(each.output):
                if name in scaled:
                    each.output[index] = exact = f"{PREFIX}exact:{name}"
                    nodes.append(node("Mul", exact, factor_of(name), name))
                    factor = helper.make_tensor_value_info(factor_of(name), scaled[name], [])
                    graph.input.append(factor)
                if name in probes:
                    nodes += self._probe(name)
                    graph.output.extend(ValueInfoProto(name=f(name)) for f in (_sample, _shape))
        set_nodes(graph, nodes)
        return self._save(model)

    def _load(self) -> ModelProto:
        model = onnx.load(self.path, load_external_data=False)
        for each in _walk(model.graph) if self.seeded else ():
            if each.output and each.output[0] in self.seeded:
                seed = zlib.crc32(each.output[0].encode()) % (1 << 20)
                typed = seed if "Dropout" in each.op_type else float(seed)
                each.attribute.append(helper.make_attribute("seed", typed))
        return model

    def _save(self, model: ModelProto) -> Path:
        self.variants += 1
        path = self.path.with_name(f"variant{self.variants}.onnx")
        path.write_bytes(model.SerializeToString())
        return path

    def _probe(self, name: str) -> Iterator[NodeProto]:
        yield node("Shape", name, _shape(name))
        if self.opset < 10:  # Slice has no step yet.
            yield node("Identity", name, _sample(name))
            return
        flat, size, ratio, step = (
            f"{PREFIX}{part}:{name}" for part in ("flat", "size", "ratio", "step")
        )
        zero, one, rest, count = (PREFIX + number for number in _NUMBERS)
        yield node("Reshape", name, rest, flat)
        yield node("Shape", flat, size)
        yield node("Div", size, count, ratio)
        yield node("Add", ratio, one, step)
        yield node("Slice", flat, zero, size, zero, step, _sample(name))


def _sample(name: str) -> str:
    return f"{PREFIX}sample:{name}"


def _shape(name: str) -> str:
    return f"{PREFIX}shape:{name}"


def _walk(graph: GraphProto) -> Iterator[NodeProto]:
    for each in graph.node:
        yield each
        for attribute in each.attribute:
            yield from _walk(attribute.g)
