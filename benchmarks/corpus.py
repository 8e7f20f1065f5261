"""Reading a corpus: a folder a model, with model.onnx, its external data and feeds_*.npz.

Outputs that an optional shape_only.txt lists are too chaotic to compare by value.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]

MODEL = "model.onnx"


def feeds_of(folder: Path) -> list[Feed]:
    return [dict(np.load(path)) for path in sorted(folder.glob("feeds_*.npz"))]


def save_feeds(folder: Path, feeds: list[Feed]) -> None:
    for index, feed in enumerate(feeds):
        np.savez(folder / f"feeds_{index}.npz", allow_pickle=False, **feed)


def open_session(path: Path) -> ort.InferenceSession:
    """A session that runs the graph as it is written."""
    ort.set_seed(0)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # External weights then stay mapped from their file, so a model may exceed the memory.
    options.add_session_config_entry("session.disable_prepacking", "1")
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def operators(path: Path) -> list[tuple[str, str]]:
    """Each node's domain and type: with subgraphs, functions inlined, and no Constant."""
    model = onnx.load(path, load_external_data=False)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    nodes = (node for graph in graphs_in(model.graph) for node in graph.node)
    return [(node.domain, node.op_type) for node in nodes if node.op_type != "Constant"]


def model_files(path: Path) -> list[Path]:
    """The model and its external data, given that it has its folder to itself."""
    return [file for file in path.parent.iterdir() if file.suffix not in (".npz", ".txt")]


def stored_bytes(path: Path) -> int:
    """The size on disk, without shape annotations."""
    model = onnx.load(path, load_external_data=False)
    annotations = (
        onnx.GraphProto(value_info=graph.value_info).ByteSize() for graph in graphs_in(model.graph)
    )
    return sum(file.stat().st_size for file in model_files(path)) - sum(annotations)
