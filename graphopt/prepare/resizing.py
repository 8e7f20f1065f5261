"""What `--shape` asks of dims that the model has fixed: which is the batch, and which are lengths."""

from __future__ import annotations

import re

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from numbers import Integral
from typing import NamedTuple

from onnx import TensorShapeProto

from graphopt.findings import Code, Finding
from graphopt.inference import Inference, Pins
from graphopt.inference.explain.fixed_sizes import reshape_fixes, shape_option
from graphopt.inference.pins.applying import PinConflictError
from graphopt.ir import Model, Value
from graphopt.pipeline import Unit, run_pipeline, schedule
from graphopt.prepare.declarations import (
    declare_dim,
    declared_dims,
    fixed_size,
    forget_sizes,
    own_info,
)
from graphopt.prepare.editor import Edit, StuckError, copy_model
from graphopt.prepare.lengths.following import Axis, set_lengths
from graphopt.prepare.lengths.nearest import nearest_sizes
from graphopt.prepare.rows.batching import rebatch
from graphopt.prepare.rows.layers import RECURRENT
from graphopt.prepare.rows.places import Place

_BATCH_NAME = re.compile(r"[nb]|bs|rows|.*batch.*", re.IGNORECASE)
_LENGTH_NAME = re.compile(
    r"[hwstl]|.*(seq|len|time|step|frame|token|height|width).*", re.IGNORECASE
)
# What these leave of functions, branches and sequences is easier to follow.
_UNWRAPPING = ("inline-functions", "remove-dead-code", "simplify-control-flow", "resolve-containers")


class Request(NamedTuple):
    """A dim that is to have another size than its fixed one."""

    old: int
    new: int | str
    name: str = ""  # What the user called it, even if --dim then gave that name a number.


class Batch(NamedTuple):
    """Where the rows are, by the names of inputs and outputs. The others are shared by all rows."""

    old: int
    new: int | str
    inputs: Mapping[str, int]
    outputs: Mapping[str, Place]


@dataclass
class Resizing:
    pins: Pins  # Those that are left, which only say more of dynamic dims.
    requests: dict[Axis, Request] = field(default_factory=dict)
    batch: Batch | None = None
    lengths: dict[Axis, int | str] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)

    def match(self, original: Model) -> None:
        """Change the original as little as will let it be compared with the resized model."""
        _declare(original, {axis: request.old for axis, request in self.requests.items()})
        if numbers := {axis: new for axis, new in self.lengths.items() if isinstance(new, int)}:
            _unwrap(original)
            set_lengths(original, numbers)


def resize(model: Model, pins: Pins) -> Resizing:
    """Free or overwrite the fixed dims that the shapes name. Raises UsageError if it can't."""
    asked = _Asked(model, pins)
    done = Resizing(asked.pins, asked.requests, edits=asked.edits)
    if not done.requests:
        return done
    _declare(model, {axis: request.old for axis, request in done.requests.items()})
    _unwrap(model)
    failure = None
    for batch in _readings(model, done.requests):
        trial = copy_model(model)
        try:
            _apply(trial, model, done, batch)
        except PinConflictError as error:
            failure = failure or error
            cause = error.__cause__
            if batch and not (isinstance(cause, StuckError) and cause.node.key in RECURRENT):
                break
        else:
            model.graph = trial.graph
            return done
    assert failure is not None
    raise failure


class _Asked:
    """Sorts the dims of the shapes into pins, new names for dynamic dims, and requests."""

    def __init__(self, model: Model, pins: Pins) -> None:
        self.model = model
        self.requests: dict[Axis, Request] = {}
        self.edits: list[Edit] = []
        self.numbers = pins.dims
        self.inputs = {value.name: value for value in model.graph.inputs}
        self.forced: dict[Axis, int] | None = None
        shapes = {name: self._sorted(name, sizes) for name, sizes in pins.shapes.items()}
        self._add_namesakes(shapes)
        given = {size for sizes in pins.shapes.values() for size in sizes if isinstance(size, str)}
        left = {dim.dim_param for axis, dim in self._dims().items() if axis not in self.requests}
        dims = {name: size for name, size in pins.dims.items() if name not in given - left}
        self.pins = Pins(dims, shapes, pins.values)

    def _dims(self) -> dict[Axis, TensorShapeProto.Dimension]:
        return {
            (name, axis): dim
            for name, value in self.inputs.items()
            for axis, dim in enumerate(declared_dims(value))
        }

    def _sorted(self, name: str, sizes: Sequence[int | str | None]) -> list[int | str | None]:
        """The shape, as what is left of it to pin. What is wrong with it is left in."""
        value = self.inputs.get(name)
        if value is None or value.info is None or not value.info.type.HasField("tensor_type"):
            return list(sizes)
        if not value.info.type.tensor_type.HasField("shape") and str in map(type, sizes):
            for _ in sizes:
                own_info(value).type.tensor_type.shape.dim.add()
        if len(declared_dims(value)) != len(sizes):
            return [None if size == -1 else size for size in sizes]
        return [self._sort(value, axis, size) for axis, size in enumerate(sizes)]

    def _sort(self, value: Value, axis: int, size: int | str | None) -> int | None:
        dim, where = declared_dims(value)[axis], f"axis {axis} of '{value.name}'"
        old, name = fixed_size(dim), size if isinstance(size, str) else ""
        if size == -1 and old is not None:
            self.model.findings.append(_still_fixed(value, axis, old))
        if size is None or size in (-1, "", "?"):
            return None
        new = self.numbers.get(name, name) if isinstance(size, str) else size
        if not isinstance(new, str):
            if not isinstance(new, Integral) or new < 0:
                return new
            new = int(new)
        if old == 0 and new != 0:  # Some exporters write that for "any size".
            declare_dim(value, axis, None)
            forget_sizes(self.model)
            self.edits.append(Edit("--shape", f"{where} is {new} in place of 0"))
            old = None
        elif old is None:
            old = self._forced().get((value.name, axis))
        if old is not None and old != new:
            if new == 0 or value.initializer is not None:
                reason = "can't be 0" if new == 0 else "must fit the input's default"
                raise PinConflictError(f"{where} is fixed at {old}, and {reason}")
            self.requests[value.name, axis] = Request(old, new, name)
            return None
        if isinstance(new, str) and new != dim.dim_param:
            self._rename(value, axis, new)
            self.edits.append(Edit("--shape", f"{where} is called {new}"))
        return None if isinstance(new, str) else new

    def _forced(self) -> dict[Axis, int]:
        if self.forced is None:
            with closing(Inference(self.model)) as inference:
                fixes = reshape_fixes(inference)
                self.forced = {(fix.input.name, fix.axis): fix.size for fix in fixes}
        return self.forced

    def _rename(self, value: Value, axis: int, name: str) -> None:
        graph, former = self.model.graph, declared_dims(value)[axis].dim_param
        declare_dim(value, axis, name)
        if former and all(dim.dim_param != former for dim in self._dims().values()):
            for holder in (*graph.ports, *graph.values()):
                for index, dim in enumerate(declared_dims(holder)):
                    if dim.dim_param == former:
                        declare_dim(holder, index, name)

    def _add_namesakes(self, shapes: Mapping[str, Sequence[int | str | None]]) -> None:
        """A dynamic dim goes along with the one whose name, old or new, it has."""
        dims = self._dims()
        for axis, request in list(self.requests.items()):
            names = {request.name, dims[axis].dim_param} - {"", "?"}
            for (name, index), dim in dims.items():
                is_pinned = any(size is not None for size in shapes.get(name, ())[index : index + 1])
                if dim.dim_param in names and not is_pinned:
                    self.requests.setdefault((name, index), request)


def _readings(model: Model, requests: Mapping[Axis, Request]) -> list[list[Axis]]:
    """The dims that may be the batch, likeliest first. An empty list means that none is."""
    inputs = {value.name: value for value in model.graph.inputs}

    def doubt(axis: Axis) -> float:
        request, dims = requests[axis], declared_dims(inputs[axis[0]])
        if _BATCH_NAME.fullmatch(request.name):
            return 0 if request.name.lower() != "n" else 1
        if _LENGTH_NAME.fullmatch(request.name):
            return 5
        # As in [time, 1, features].
        follows_time = fixed_size(dims[0]) != 1 and not _BATCH_NAME.fullmatch(dims[0].dim_param)
        if request.old == 1 and axis[1] == 1 and len(dims) == 3 and follows_time:
            return 2
        return 3 if axis[1] == 0 else 4

    best = min(requests, key=lambda axis: (doubt(axis), axis[1]))
    chosen = requests[best]
    group = {best[0]: best[1]}
    for (name, axis), request in sorted(requests.items(), key=lambda item: item[0][1]):
        if request == chosen:
            group.setdefault(name, axis)
        elif chosen.name and request.name == chosen.name and doubt(best) < 4:
            sizes = f"{chosen.old} in '{best[0]}', but {request.old} in '{name}'"
            raise PinConflictError(f"'{chosen.name}' can't be one batch: it is fixed at {sizes}")
    batch = list(group.items())
    if doubt(best) < 4:
        return [batch] if doubt(best) < 2 else [batch, []]
    # Rows above 1 are followed only where the original shows them to be apart, so that is safe.
    return [[], batch] if chosen.old > 1 and len(batch) == len(requests) else [[]]


def _apply(trial: Model, model: Model, done: Resizing, batch: list[Axis]) -> None:
    lengths = {axis: request for axis, request in done.requests.items() if axis not in batch}
    done.lengths, edits = {axis: request.new for axis, request in lengths.items()}, []
    if lengths:
        try:
            set_lengths(trial, done.lengths)
        except StuckError as error:
            raise PinConflictError(_no_such_length(model, lengths, error)) from error
        effect = f"{_described(lengths)}; shapes in the model follow, and its weights stay"
        edits.append(Edit("--shape", effect))
    if batch:
        request = done.requests[batch[0]]
        try:
            done.batch = _set_batch(trial, dict(batch), request)
        except StuckError as error:
            raise PinConflictError(_no_such_batch(model, batch[0], request, error)) from error
        effect = _described(dict.fromkeys(batch, request))
        edits.append(Edit("--shape", f"{effect}, as a batch whose rows are computed apart"))
    done.edits += edits


def _set_batch(model: Model, inputs: Mapping[str, int], request: Request) -> Batch:
    graph, (old, new, _) = model.graph, request
    axes = {value: inputs[value.name] for value in graph.inputs if value.name in inputs}
    places = rebatch(model, axes, old, new if isinstance(new, int) else None)
    for value, axis in axes.items():
        declare_dim(value, axis, new)
    outputs = {}
    for port, place in zip(graph.ports, places, strict=True):
        if place is not None:
            outputs[port.name] = place
            for dim in declared_dims(port)[place.axis : place.axis + 1]:
                declare_dim(port, place.axis, new if fixed_size(dim) == old else None)
    forget_sizes(model)
    return Batch(old, new, inputs, outputs)


def _declare(model: Model, sizes: Mapping[Axis, int]) -> None:
    inputs = {value.name: value for value in model.graph.inputs}
    for (name, axis), size in sizes.items():
        former = declared_dims(inputs[name])[axis].dim_param
        declare_dim(inputs[name], axis, size)
        for port in model.graph.ports if former else ():
            for index, dim in enumerate(declared_dims(port)):
                if dim.dim_param == former:
                    declare_dim(port, index, None)


def _unwrap(model: Model) -> None:
    run_pipeline([Unit(model)], schedule(_UNWRAPPING))
    model.graph.listeners.clear()


def _described(requests: Mapping[Axis, Request]) -> str:
    return ", ".join(
        f"axis {axis} of '{name}' is {request.new} in place of {request.old}"
        for (name, axis), request in requests.items()
    )


def _option(model: Model, sizes: Mapping[Axis, int | str]) -> str:
    """The --shape options that give these sizes."""
    inputs = {value.name: value for value in model.graph.inputs}
    names = dict.fromkeys(name for name, _ in sizes)
    return " ".join(shape_option(inputs[name], {a: s for (n, a), s in sizes.items() if n == name}) for name in names)


def _no_such_length(model: Model, requests: Mapping[Axis, Request], error: StuckError) -> str:
    old = {axis: request.old for axis, request in requests.items()}
    numbers = {axis: new for axis, (_, new, _) in requests.items() if isinstance(new, int)}
    found = nearest_sizes(model, old, numbers) if len(numbers) == len(old) else [old]
    nearest = ", or ".join(_option(model, sizes) for sizes in found)
    return f"the size can't change so: {error}. The nearest that works is {nearest}"


def _no_such_batch(model: Model, axis: Axis, request: Request, error: StuckError) -> str:
    message = f"the batch can't change from {request.old} to {request.new}: {error}"
    if request.old == 1:
        return message
    number = f" --dim length={request.new}" if isinstance(request.new, int) else ""
    return f"{message}. If that dim is no batch, say {_option(model, {axis: 'length'})}{number}"


def _still_fixed(value: Value, axis: int, size: int) -> Finding:
    return Finding(
        Code.FIXED_SIZE,
        "warning",
        f"-1 leaves axis {axis} of '{value.name}' alone, so it is still fixed at {size}",
        variable=value.name,
        hint=f"a name frees it: {shape_option(value, {axis: 'length' if axis else 'N'})}",
    )
