"""Changing dims that the model has fixed: telling the batch from the lengths, and setting both."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphopt.inference.explain.fixed_sizes import resize_option
from graphopt.inference.pins.applying import PinConflictError
from graphopt.ir import Model, Value, clone_model, settle_names
from graphopt.pipeline import Unit, run_pipeline, schedule
from graphopt.prepare.declarations import (
    declare_dim,
    declared_dims,
    fixed_size,
    forget_sizes,
)
from graphopt.prepare.editor import Edit, StuckError
from graphopt.prepare.freezing import suggest_freezing
from graphopt.prepare.lengths.following import set_lengths
from graphopt.prepare.lengths.nearest import nearest_sizes
from graphopt.prepare.rows.batching import rebatch
from graphopt.prepare.rows.layers import RECURRENT
from graphopt.prepare.rows.places import Place
from graphopt.prepare.shape_requests import Axis, Request
from graphopt.symbolic import merge_conditions

_BATCH_NAME = re.compile(r"[nb]|bs|rows|.*batch.*", re.IGNORECASE)
_LENGTH_NAME = re.compile(
    r"[hwstl]|.*(seq|len|time|step|frame|token|height|width).*", re.IGNORECASE
)
_INLINING = ("inline-functions", "remove-dead-code")
# These build on the present sizes, so they must wait until the lengths are set.
_UNWRAPPING = ("simplify-control-flow", "resolve-containers", "remove-dead-code")


class _Sign(enum.IntEnum):
    """That a dim is the batch, the strongest first."""

    CALLED_BATCH = enum.auto()
    CALLED_N = enum.auto()
    AFTER_TIME = enum.auto()  # As in [time, 1, features].
    FIRST = enum.auto()
    NONE = enum.auto()
    CALLED_LENGTH = enum.auto()


class Batch(NamedTuple):
    """Where the rows are, by the names of inputs and outputs. The others are shared by all rows."""

    old: int
    new: int | str
    inputs: Mapping[str, int]
    outputs: Mapping[str, Place]


class Resized(NamedTuple):
    batch: Batch | None
    lengths: Mapping[Axis, int | str]
    edits: list[Edit]


def resize(model: Model, requests: Mapping[Axis, Request]) -> Resized:
    """Free or overwrite fixed dims. Raises PinConflictError, with the node, if that can't be."""
    _run(model, _INLINING)
    failures = []
    for batch in _readings(model, requests):
        trial = clone_model(model)
        try:
            done = _resized(trial, model, requests, batch)
        except PinConflictError as error:
            failures.append(error)
            cause = error.__cause__
            if batch and not (isinstance(cause, StuckError) and cause.node.key in RECURRENT):
                break
        else:
            model.graph = trial.graph
            return done
    if (note := suggest_freezing(model)) is not None:
        raise PinConflictError(f"{failures[0]}. Also, {note.message}; {note.hint}")
    raise failures[0]


def match_lengths(original: Model, done: Resized) -> None:
    """Overwrite the same lengths, since at the old ones nothing could be compared."""
    if numbers := {axis: new for axis, new in done.lengths.items() if isinstance(new, int)}:
        _run(original, _INLINING)
        set_lengths(original, numbers)
        settle_names(original)


def _readings(model: Model, requests: Mapping[Axis, Request]) -> list[list[Axis]]:
    """The dims that may be the batch, likeliest first. An empty list means that none is."""
    inputs = {value.name: value for value in model.graph.inputs}
    signs = {axis: _sign(inputs[axis[0]], axis[1], request) for axis, request in requests.items()}
    best = min(requests, key=lambda axis: (signs[axis], axis[1]))
    chosen, sign, group = requests[best], signs[best], {best[0]: best[1]}
    for (name, axis), request in sorted(requests.items(), key=lambda item: item[0][1]):
        if request == chosen:
            group.setdefault(name, axis)
        elif chosen.name and request.name == chosen.name and sign < _Sign.NONE:
            sizes = f"{chosen.old} in '{best[0]}', but {request.old} in '{name}'"
            raise PinConflictError(f"'{chosen.name}' can't be one batch: it is fixed at {sizes}")
    batch = list(group.items())
    if sign < _Sign.NONE:
        return [batch] if sign <= _Sign.CALLED_N else [batch, []]
    # Several rows are followed only where the original shows them to be apart, so that is safe.
    is_worth_trying = sign is _Sign.NONE and chosen.old > 1 and len(batch) == len(requests)
    return [[], batch] if is_worth_trying else [[]]


def _sign(value: Value, axis: int, request: Request) -> _Sign:
    if _BATCH_NAME.fullmatch(request.name):
        return _Sign.CALLED_N if request.name.lower() == "n" else _Sign.CALLED_BATCH
    if _LENGTH_NAME.fullmatch(request.name):
        return _Sign.CALLED_LENGTH
    first, *others = declared_dims(value)
    is_time = fixed_size(first) != 1 and not _BATCH_NAME.fullmatch(first.dim_param)
    if request.old == axis == 1 and len(others) == 2 and is_time:
        return _Sign.AFTER_TIME
    return _Sign.FIRST if axis == 0 and (others or request.old == 1) else _Sign.NONE


def _resized(
    trial: Model, model: Model, requests: Mapping[Axis, Request], axes: list[Axis]
) -> Resized:
    others = {axis: request for axis, request in requests.items() if axis not in axes}
    done = Resized(None, {axis: request.new for axis, request in others.items()}, [])
    if others:
        try:
            paddings = set_lengths(trial, done.lengths)
        except StuckError as error:
            raise PinConflictError(_no_such_length(model, others, error)) from error
        effect = f"{_described(others)}; the model's shapes follow, and its weights stay"
        if demands := [str(plain) for plain, _ in merge_conditions(paddings)]:
            effect += f". So does its padding, which is meant for {' and '.join(demands)}"
        done.edits.append(Edit("--shape", effect))
    if not axes:
        return done
    request = requests[axes[0]]
    try:
        batch = _set_batch(trial, dict(axes), request)
    except StuckError as error:
        raise PinConflictError(_no_such_batch(model, axes[0], request, error)) from error
    effect = _described(dict.fromkeys(axes, request))
    effect += ", as a batch whose rows are computed apart"
    fed = (value.name for value in model.graph.inputs if value.initializer is None)
    if shared := [f"'{name}'" for name in fed if name not in batch.inputs]:
        effect += f"; all rows share {', '.join(shared)}"
    done.edits.append(Edit("--shape", effect))
    return done._replace(batch=batch)


def _set_batch(model: Model, inputs: Mapping[str, int], request: Request) -> Batch:
    graph, (old, new, name) = model.graph, request
    # Whether a constant is the same for each of several rows shows only in its data.
    _run(model, ("fold-constants",) * (old > 1) + _UNWRAPPING)
    axes = {value: inputs[value.name] for value in graph.inputs if value.name in inputs}
    is_stated = len(axes) > 1 or bool(_BATCH_NAME.fullmatch(name))
    places = rebatch(model, axes, old, new if isinstance(new, int) else None, is_stated)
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


def _run(model: Model, passes: Sequence[str]) -> None:
    run_pipeline([Unit(model)], schedule(passes))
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
    return " ".join(
        resize_option(inputs[name], {a: s for (n, a), s in sizes.items() if n == name})
        for name in names
    )


def _no_such_length(model: Model, requests: Mapping[Axis, Request], error: StuckError) -> str:
    old = {axis: request.old for axis, request in requests.items()}
    numbers = {axis: new for axis, (_, new, _) in requests.items() if isinstance(new, int)}
    found = nearest_sizes(model, old, numbers) if len(numbers) == len(old) else [old]
    nearest = ", or ".join(_option(model, sizes) for sizes in found)
    return f"the size can't change so: {error}. The nearest that works is {nearest}"


def _no_such_batch(model: Model, axis: Axis, request: Request, error: StuckError) -> str:
    message = f"the batch can't change from {request.old} to {request.new}: {error}"
    if request.old == 1 or (axis[1] == 0 and _BATCH_NAME.fullmatch(request.name)):
        return message
    number = f" --dim length={request.new}" if isinstance(request.new, int) else ""
    return f"{message}. If that dim is no batch, say {_option(model, {axis: 'length'})}{number}"
