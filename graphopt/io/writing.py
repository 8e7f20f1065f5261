"""Writing a model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto, NodeProto

from graphopt.findings import FileError
from graphopt.io import text, wire
from graphopt.io.atomic import check_output, replacing
from graphopt.io.committing import Commit, data_names
from graphopt.io.declarations import Annotations
from graphopt.io.encoding import Encoder
from graphopt.io.files import entry_of
from graphopt.io.neighbours import data_users
from graphopt.io.placement import Placement, split_sizes
from graphopt.io.signals import uninterrupted
from graphopt.io.stored import storage_of
from graphopt.io.wire import Pieces
from graphopt.ir import Model, Node


class Form(NamedTuple):
    """Where the weights go: all into a data file, none, or by default each as it was."""

    external: bool | None = None
    data_suffix: str = ".data"  # What the data file's name adds to the model's.


_AS_IT_WAS = Form()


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
    return write_models([(model, annotations)], [Path(path)], Form(external_data))[0]


def write_models(
    models: Sequence[tuple[Model, Annotations | None]],
    targets: Sequence[Path],
    form: Form,
) -> list[int]:
    """For models that belong together: none is put in place until all are on the disk."""
    files = [file for model, _ in models for file in storage_of(model).files]
    with ExitStack() as stack:
        commits = [
            stack.enter_context(_staged(*each, target, form))
            for each, target in zip(models, targets, strict=True)
        ]
        for file in files:
            file.require_unchanged()
        try:
            with uninterrupted():
                return [commit() for commit in commits]
        finally:
            for file in files:
                file.accept_replacement()


def encoded_size(
    model: Model,
    annotations: Annotations | None = None,
    target: Path = Path("model.onnx"),
    form: Form = _AS_IT_WAS,
) -> int:
    """The bytes that `write_model` would write."""
    encode = partial(_encode, model, annotations, form.external, target)
    names = data_names(target, form.data_suffix)
    usual = next(names)
    pieces, data = encode(usual.name)
    if data and entry_of(usual) in (taken := data_users(target)):
        pieces, data = encode(next(p.name for p in names if entry_of(p) not in taken))
    return wire.length(pieces) + wire.length(data)


@contextmanager
def _staged(
    model: Model, annotations: Annotations | None, target: Path, form: Form
) -> Iterator[Callable[[], int]]:
    """Writes scratch files, and gives the function that puts them in place."""
    storage = storage_of(model)
    weights = {entry for file in storage.external.files.values() for entry in file.entries}
    if entry_of(target) in weights:
        raise FileError(f"can't write {target}: it holds the input's weights; choose another name")
    check_output(target)
    names = storage.file.entries if storage.file else []
    in_place = entry_of(target) in names
    needed = {entry_of(target.parent / location) for location in storage.external.problems}
    if not in_place:
        needed.update(weights, names)
    encode = cache(partial(_encode, model, annotations, form.external, target))
    with replacing(target, durable=in_place) as replacement:
        yield Commit(replacement, encode, needed, form.data_suffix).run


def _encode(
    model: Model,
    annotations: Annotations | None,
    external: bool | None,
    target: Path,
    location: str,
) -> tuple[Pieces, Pieces]:
    """The content of the model's file, and of its data file."""
    habit = bool(storage_of(model).external.files)
    inline = split_sizes(model) if habit or external else ()
    placement = Placement(external, location, habit=habit, inline=inline)
    pieces = Encoder(placement, annotations).model(model)
    if external is None and wire.length(pieces) > wire.MAX_MESSAGE_BYTES:
        return _encode(model, annotations, True, target, location)
    _require_fit(pieces, "split the model" if external else "let its weights be external data")
    if form := text.form_of(target):
        pieces = [text.render(ModelProto.FromString(wire.join(pieces)), form, target)]
    return pieces, placement.data


def _require_fit(pieces: Pieces, cure: str) -> None:
    if (size := wire.length(pieces)) > wire.MAX_MESSAGE_BYTES:
        raise FileError(f"the model takes {size:,} bytes, past protobuf's limit of 2 GB; {cure}")
