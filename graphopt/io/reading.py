"""Reading a model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from onnx import GraphProto, ModelProto

from graphopt.findings import Code, FileError, Finding
from graphopt.io import limits, mentions
from graphopt.io.decoding import Decoder, read_opsets, require_text
from graphopt.io.diagnosis import AGAIN
from graphopt.io.loading import load
from graphopt.io.storage import Storage
from graphopt.io.stored import StoredModel, storage_of
from graphopt.ir import Function, Graph, Model, Value

Source: TypeAlias = str | os.PathLike[str] | ModelProto

_LISTED_FILES = 5


def read_model(source: Source, *, needs_opset: bool = True) -> Model:
    """Read a file in any of ONNX's forms, leaving its weights on disk, or copy a proto.

    A model that can be read but is wrong has `findings`; otherwise `FileError` is raised.
    """
    if isinstance(source, ModelProto):
        if not source.HasField("graph"):
            raise FileError("the model has no graph")
        proto = ModelProto()
        proto.CopyFrom(source)
        model = _decode(proto, Storage())
    else:
        model = _read_file(Path(source), scan=True)
        if model.storage.unclaimed:
            # Data was skipped in a place that the IR has no tensor for, and would be lost.
            model = _read_file(Path(source), scan=False)
    if needs_opset and model.ir_version >= 3 and not model.opsets:
        # The opsets follow the graph, so this is also what a cut just there looks like.
        raise FileError(
            f"{model.path or 'the model'} names no opset; if it is cut short, {AGAIN}, "
            "and if it is whole, run-passes --repair gives it one"
        )
    return model


def read_graph(proto: GraphProto, model: Model, outer: Mapping[str, Value]) -> Graph:
    """A graph of the model that no node holds, such as a training algorithm.

    Its nodes become uses of the `outer` values. What is wrong with it joins `model.findings`.
    """
    decoder = Decoder(model, storage_of(model))
    graph = decoder.root(proto, outer)
    model.findings += [finding for finding in decoder.findings if finding not in model.findings]
    return graph


def _read_file(path: Path, *, scan: bool) -> StoredModel:
    proto, storage = load(path, scan=scan)
    try:
        model = _decode(proto, storage)
    except FileError as error:
        raise FileError(f"{path}: {error}") from error
    model.path = path
    return model


def _decode(proto: ModelProto, storage: Storage) -> StoredModel:
    limits.check_ir_version(proto.ir_version)
    model = StoredModel(Graph(), proto, read_opsets(proto.opset_import))
    model.storage = storage
    model.functions = [Function(f, read_opsets(f.opset_import)) for f in proto.functions]
    for opsets in (model.opsets, *(function.opsets for function in model.functions)):
        require_text(opsets)
        limits.check_opsets(opsets)

    decoder = Decoder(model, storage)
    require_text(name for key in decoder.functions for name in key)
    for function in model.functions:
        decoder.function(function)
    model.graph = decoder.root(proto.graph, {})
    if model.functions:
        limits.check_functions(model)
    model.findings, model.loose = decoder.findings, decoder.loose

    model.quantization = mentions.Quantization(decoder.quantized)
    if decoder.quantized:
        model.graph.listeners.append(model.quantization)
    mentions.protect_differentiated(decoder.gradients)
    if proto.training_info:
        mentions.protect_trained(model.graph, proto.training_info)
        for info in proto.training_info:  # Read now only to check and to find their tensors.
            for graph in (info.initialization, info.algorithm):
                Decoder(model, storage).root(graph, {})
    if problems := list(storage.external.problems.values()):
        model.findings.append(_missing_data(problems))
    return model


def _missing_data(problems: list[str]) -> Finding:
    details = problems[1:_LISTED_FILES]
    if len(problems) > _LISTED_FILES:
        details.append(f"and {len(problems) - _LISTED_FILES:,} more files")
    return Finding(
        Code.MISSING_EXTERNAL_DATA,
        "warning",
        problems[0],
        details=tuple(details),
        hint="shapes are inferred without these weights, but optimizing needs them",
    )
