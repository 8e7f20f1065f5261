"""Writing a model."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection
from pathlib import Path

from onnx import ModelProto, NodeProto
from onnx import StringStringEntryProto as Entry

from graphopt.findings import FileError
from graphopt.io import text, wire
from graphopt.io.atomic import check_output, replacing
from graphopt.io.declarations import Annotations
from graphopt.io.encoding import Encoder
from graphopt.io.files import entry_of
from graphopt.io.loading import load
from graphopt.io.placement import Placement
from graphopt.io.storage import Storage
from graphopt.io.stored import storage_of
from graphopt.io.wire import Pieces
from graphopt.ir import Model, Node


def to_proto(model: Model, annotations: Annotations | None = None) -> ModelProto:
    """The model with its weights inline. References to missing weights stay as they are."""
    pieces = Encoder(Placement(external=False), annotations).model(model)
    _require_fit(pieces, "save it to a file instead, where its weights become external data")
    return ModelProto.FromString(wire.join(pieces))


def node_to_proto(node: Node) -> NodeProto:
    """The node under its values' present names, with its subgraphs and tensors inline."""
    return NodeProto.FromString(wire.join(Encoder(Placement(external=False)).node(node)))


def write_model(
    model: Model,
    path: str | os.PathLike[str],
    annotations: Annotations | None = None,
    *,
    external_data: bool | None = None,
) -> int:
    """Write the model whole or not at all, and return the bytes written, with its data file.

    `external_data` asks for all large weights in a data file, or for none. By default each stays
    as it was, unless the model would be past 2 GB. The path's extension may ask for a text form.
    """
    target, storage = Path(path), storage_of(model)
    check_output(target)
    in_place = storage.file is not None and entry_of(target) in storage.file.entries
    inputs = {entry for file in storage.external.files.values() for entry in file.entries}
    if entry_of(target) in inputs:
        raise FileError(f"can't write {target}: it holds the input's weights; choose another name")
    keep = set() if in_place else inputs.union(storage.file.entries if storage.file else ())
    data_path = _data_path(target, keep, storage)

    def encode(location: str) -> tuple[Pieces, Pieces]:
        pieces, data = _encode(model, annotations, external_data, location)
        if form := text.form_of(target):
            pieces = [text.render(ModelProto.FromString(wire.join(pieces)), form, target)]
        return pieces, data

    pieces, data = encode(data_path.name)
    with replacing(target, durable=in_place) as replacement:
        new_data = replacement.stage(data, like=data_path) if data else None
        new_model = replacement.stage(pieces, like=target)
        for file in storage.files:
            file.require_unchanged()
        try:
            if new_data is None:
                orphaned = os.path.lexists(data_path) and _refers_to(target, data_path)
                new_model.replace(target)
                if orphaned:
                    data_path.unlink()
            else:
                if target.exists() and (data_path.exists() or _refers_to(target, data_path)):
                    replacement.step_aside(new_data, lambda name: encode(name)[0], like=data_path)
                new_data.replace(data_path)
                new_model.replace(target)
        finally:
            for file in storage.files:
                file.accept_replacement()
        replacement.drop_interim(keep | {entry_of(target.parent / n) for n in _missing(storage)})
    return wire.length(pieces) + wire.length(data)


def encoded_size(model: Model, annotations: Annotations | None = None) -> int:
    """The bytes that `write_model` would write, give or take the data file's name."""
    return sum(map(wire.length, _encode(model, annotations, None, "model.onnx.data")))


def _encode(
    model: Model, annotations: Annotations | None, external: bool | None, location: str
) -> tuple[Pieces, Pieces]:
    """The content of the model's file, and of its data file."""
    placement = Placement(external, location, habit=bool(storage_of(model).external.files))
    pieces = Encoder(placement, annotations).model(model)
    if external is None and wire.length(pieces) > wire.MAX_MESSAGE_BYTES:
        return _encode(model, annotations, True, location)
    _require_fit(pieces, "split the model" if external else "let its weights be external data")
    return pieces, placement.data


def _require_fit(pieces: Pieces, cure: str) -> None:
    if (size := wire.length(pieces)) > wire.MAX_MESSAGE_BYTES:
        raise FileError(f"the model takes {size:,} bytes, past protobuf's limit of 2 GB; {cure}")


def _data_path(target: Path, keep: Collection[Path], storage: Storage) -> Path:
    """OUT.data, unless that would harm the input, or pass for a file that is missing."""
    # A location has to be UTF-8.
    stem = os.fsencode(target.name).decode(errors="replace")
    missing = _missing(storage)
    names = (f"{stem}.{number}.data" if number else f"{stem}.data" for number in itertools.count())
    paths = (target.with_name(name) for name in names if name not in missing)
    return next(path for path in paths if entry_of(path) not in keep)


def _missing(storage: Storage) -> set[str]:
    return {os.path.normpath(location) for location in storage.external.problems}


def _refers_to(model: Path, data: Path) -> bool:
    """Whether the file is a model that names this data file."""
    try:
        content = load(model)[0].SerializeToString()
    except FileError:
        return False
    entries = (Entry(key="location", value=name) for name in (data.name, f"./{data.name}"))
    return any(entry.SerializeToString() in content for entry in entries)
