"""The nodes between two collectives, as a model of their own for ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from graphopt.io import Annotations, node_to_proto, write_model
from graphopt.ir import ABSENT, DType, Model, Node, Value
from graphopt.ops import Effect, effect_of
from graphopt.runtimes.process import Runtime

Scope: TypeAlias = dict[Value, Any]
_OWN_INITIALIZERS = 4  # The first IR version in which they needn't be inputs too.


class Stretch:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = list(nodes)
        inside = set(self.nodes)
        made = (value for node in self.nodes for value in node.outputs if value is not ABSENT)
        self.results = [v for v in made if any(_outermost(u, v) not in inside for u, _ in v.uses)]
        read = dict.fromkeys(v for node in self.nodes for v in (*node.inputs, *node.captures()))
        self.reads = [v for v in read if v is not ABSENT and v.producer not in inside]
        self.is_random = any(effect_of(node) & Effect.RANDOM for node in self.nodes)


class Stage:
    """One rank file's weights, written once for all of its stretches."""

    def __init__(
        self, model: Model, annotations: Annotations | None, folder: Path, runtime: Runtime
    ) -> None:
        folder.mkdir()
        self.model, self.folder, self.runtime = model, folder, runtime
        write_model(model, folder / "model.onnx", annotations, external_data=True)
        self._source = onnx.load(folder / "model.onnx", load_external_data=False)
        self._weights = {tensor.name: tensor for tensor in self._source.graph.initializer}
        self._files: dict[object, Path] = {}

    def run(self, stretch: Stretch, scope: Scope) -> None:
        """Add to the scope what the stretch computes for the nodes after it."""
        if not stretch.results:
            return
        feed = {v.name: look_up(scope, v) for v in stretch.reads if not self._is_stored(v, scope)}
        if (key := (stretch, *feed)) not in self._files:
            stored = [value.name for value in stretch.reads if value.name not in feed]
            outputs = [value.name for value in stretch.results]
            self._save(key, map(node_to_proto, stretch.nodes), feed, outputs, stored)
        results = self.runtime.run(self._files[key], feed, fresh=stretch.is_random)
        scope.update((value, results[value.name]) for value in stretch.results)

    def run_as(self, node: Node, plain: NodeProto, feed: Mapping[str, Any], opset: int) -> Any:
        """The result of a plain node that does a sharded one's work."""
        if (key := (node, *feed)) not in self._files:
            self._save(key, [plain], feed, plain.output, (), opset)
        return self.runtime.run(self._files[key], dict(feed))[plain.output[0]]

    def _is_stored(self, value: Value, scope: Scope) -> bool:
        return (
            value not in scope and value.graph is self.model.graph and value.name in self._weights
        )

    def _save(
        self,
        key: object,
        nodes: Iterable[NodeProto],
        feed: Mapping[str, Any],
        outputs: Sequence[str],
        stored: Sequence[str],
        opset: int | None = None,
    ) -> None:
        source = self._source
        graph = GraphProto(
            name="stretch",
            node=nodes,
            input=[_declared(name, data) for name, data in feed.items()],
            output=[ValueInfoProto(name=name) for name in outputs],
            initializer=[self._weights[name] for name in stored],
        )
        model = ModelProto(
            ir_version=max(source.ir_version, _OWN_INITIALIZERS),
            graph=graph,
            opset_import=source.opset_import,
            functions=[
                function.source
                for function in self.model.functions
                if not any(effect_of(node) & Effect.COLLECTIVE for node in function.body)
            ],
        )
        for entry in model.opset_import:
            entry.version = opset if opset and entry.domain in ("", "ai.onnx") else entry.version
        path = self._files[key] = self.folder / f"stretch{len(self._files)}.onnx"
        path.write_bytes(model.SerializeToString())


def look_up(scope: Scope, value: Value) -> Any:
    if value not in scope and value.initializer is not None:
        return value.initializer.numpy()
    return scope.get(value)


def _outermost(user: Node, value: Value) -> Node:
    while user.graph is not value.graph and user.graph.owner is not None:
        user = user.graph.owner
    return user


def _declared(name: str, data: Any) -> ValueInfoProto:
    if isinstance(data, list):
        dtype = DType.of(data[0]) if data else DType.FLOAT
        return helper.make_tensor_sequence_value_info(name, dtype, None)
    return helper.make_tensor_value_info(name, DType.of(np.asarray(data)), None)
