"""Returning only a part of an output. The pass hoist-slices then computes only that part."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from graphopt.findings import UsageError
from graphopt.ir import DType, Model, Port, TensorType, Value, settle_names
from graphopt.prepare.declarations import own_info
from graphopt.prepare.editor import Edit, Editor
from graphopt.rewrite.matching.windows import STEPS_OPSET, Cut, sliced
from graphopt.symbolic import INT64_MAX

_NUMBER = r"\s*([-+]?\d{1,18})?\s*"
_RANGE = re.compile(rf"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?")
_WHOLE = Cut(0, INT64_MAX)


def slice_outputs(model: Model, requests: Sequence[str]) -> list[Edit]:
    """Each request is an output and an index as NumPy takes it: `logits[:, -1:]`."""
    graph, edits = model.graph, []
    names = [port.name for port in graph.ports]
    with Editor(model) as edit:
        edit.before(graph.sink)
        for request in requests:
            name, index = _split(request)
            places = [place for place, each in enumerate(names) if each == name]
            if not places:
                raise UsageError.unknown("output", name, names)
            whole = graph.outputs[places[0]]
            if whole.mutable or whole.is_input:
                raise UsageError(f"'{name}' can't be sliced: it is also the model's input")
            if not isinstance(edit.fact(whole).type, TensorType):
                raise UsageError(f"'{name}' can't be sliced: it is no tensor")
            entries = _entries(index, edit.rank(whole), request)
            part = _part(whole, entries, request, edit)
            for place in places:
                _declare(graph.ports[place], entries)
                graph.sink.set_input(place, part)
            edits.append(Edit("--slice", f"'{name}' is only its part [{index}]"))
    settle_names(model)
    return edits


def _split(request: str) -> tuple[str, str]:
    name, bracket, index = request.strip().rpartition("[")
    if not (name and bracket and index.endswith("]")):
        raise UsageError(f"can't read --slice '{request}': write it as 'logits[:, -1:]'")
    return name.strip(), index[:-1].strip()


def _entries(index: str, rank: int | None, request: str) -> list[Cut | int]:
    """One for each axis; or for the first ones, where the rank is unknown."""
    texts = [text.strip() for text in index.removesuffix(",").split(",")]
    if rank is None:
        if "..." in texts:
            raise UsageError(f"--slice '{request}' needs a ':' for each axis: the rank is unknown")
        rank = len(texts)
    spare = rank - len(texts) + texts.count("...")
    if spare < 0 or texts.count("...") > 1:
        raise UsageError(f"--slice '{request}' has too many indices for a rank of {rank}")
    gap = texts.index("...") if "..." in texts else len(texts)
    texts[gap : gap + 1] = [":"] * spare
    return [_entry(text, request) for text in texts]


def _entry(text: str, request: str) -> Cut | int:
    if text and re.fullmatch(_NUMBER, text):
        return int(text)
    found = _RANGE.fullmatch(text)
    if found is None or int(found[3] or 1) < 1:
        wanted = "a number, or a range such as -1: with a step above 0"
        raise UsageError(f"can't read '{text}' in --slice '{request}': it must be {wanted}")
    return Cut(int(found[1] or 0), int(found[2] or INT64_MAX), int(found[3] or 1))


def _part(whole: Value, entries: list[Cut | int], request: str, edit: Editor) -> Value:
    part, cuts = whole, {}
    shape = edit.shape(whole)
    for axis, entry in enumerate(entries):
        cut = Cut(entry, entry + 1 or INT64_MAX) if isinstance(entry, int) else entry
        indices = cut.indices(shape[axis]) if shape else None
        if shape and indices == range(0) and (shape[axis] != 0 or isinstance(entry, int)):
            size = shape[axis]
            raise UsageError(f"--slice '{request}' takes nothing of axis {axis}, of size {size}")
        if cut.step > 1 and edit.opset < STEPS_OPSET:
            if indices is None:
                cure = f"first convert the model with --opset {STEPS_OPSET}, in a run of its own"
                raise UsageError(f"--slice '{request}' has a step, which this opset lacks: {cure}")
            part = edit.add("Gather", part, indices, axis=axis)
        elif cut != _WHOLE:
            cuts[axis] = cut
    part = sliced(part, cuts, edit) if cuts else part
    dropped = [axis for axis, entry in enumerate(entries) if isinstance(entry, int)]
    if dropped and edit.dtype(part) is DType.STRING:  # ONNX Runtime can't gather rows of strings.
        return edit.add("Squeeze", part, axes=dropped)
    for axis in reversed(dropped):
        part = edit.add("Gather", part, np.array(0, np.int64), axis=axis)
    return part


def _declare(port: Port, entries: list[Cut | int]) -> None:
    """The axes that stay whole keep the author's names."""
    dims = own_info(port).type.tensor_type.shape.dim
    if len(dims) < len(entries):
        return
    for axis in reversed(range(len(entries))):
        if isinstance(entries[axis], int):
            del dims[axis]
        elif entries[axis] != _WHOLE:
            dims[axis].Clear()
