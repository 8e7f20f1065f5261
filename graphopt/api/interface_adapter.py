"""Comparing a model whose interface was edited with the untouched original."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphopt.ir import Array, DType
from graphopt.prepare.interface import Edited
from graphopt.prepare.ports import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Conversion, Ports
from graphopt.prepare.resizing import Batch
from graphopt.prepare.rows.places import Place
from graphopt.runtimes.process import Feed, Results
from graphopt.verify.adapters import Adapter

_RUNS = 3  # Of the original, for one batch. A larger batch repeats their rows.
_EXACT = 2**53  # Up to here, float64 holds every integer.


def adapter_for(edited: Edited) -> Adapter | None:
    """None if the reference has the same interface."""
    if edited.resized is None and not edited.ports.edits:
        return None
    return _EditedInterface(edited.resized.batch if edited.resized else None, edited.ports)


class _EditedInterface(Adapter):
    def __init__(self, batch: Batch | None, ports: Ports) -> None:
        self.batch = batch
        self.ports = ports
        if batch is not None:
            wanted = math.ceil(batch.new / batch.old) if isinstance(batch.new, int) else _RUNS
            self.rows = min(wanted, _RUNS)

    def admitted(self, feeds: Sequence[Feed]) -> Sequence[Feed]:
        own, converted = self.batch.inputs if self.batch else (), self.ports.inputs
        joined = ({n: (feed if n in own else feeds[0])[n] for n in feed} for feed in feeds)
        return [
            {
                n: _inward(_outward(x, converted[n]), converted[n]) if n in converted else x
                for n, x in feed.items()
            }
            for feed in joined
        ]

    def feed(self, feeds: Sequence[Feed]) -> Feed:
        result = {}
        for name, x in feeds[0].items():
            if self.batch is not None and name in self.batch.inputs:
                x = _stacked(
                    [feed[name] for feed in feeds], Place(self.batch.inputs[name]), self.batch
                )
            if name in self.ports.inputs:
                x = _outward(x, self.ports.inputs[name])
            result[self.ports.names.get(name, name)] = x
        return result

    def expected(self, results: Sequence[Results]) -> Results:
        owed = dict(results[0])
        for name in owed:
            if self.batch is not None and (place := self.batch.outputs.get(name)):
                owed[name] = _stacked([each[name] for each in results], place, self.batch)
        for name, (old, new, *_) in self.ports.outputs.items():
            if name in owed:
                owed[name] = _cast(_cast(owed[name], new), old)
        return owed

    def actual(self, results: Results) -> Results:
        former = {new: old for old, new in self.ports.names.items()}
        given = {former.get(name, name): value for name, value in results.items()}
        for name, conversion in self.ports.outputs.items():
            if name in given:
                given[name] = _cast(given[name], conversion.old)
        return given


def _stacked(arrays: Sequence[Array], place: Place, batch: Batch) -> Array:
    """The rows of several runs of the original, as one batch of the new model."""
    head, (size, *tail) = arrays[0].shape[: place.axis], arrays[0].shape[place.axis :]
    assert isinstance(place.outer, int)
    inner = size // (place.outer * batch.old)
    parts = [array.reshape(*head, place.outer, batch.old, inner, *tail) for array in arrays]
    rows = np.concatenate(parts, place.axis + 1)
    # A freed batch is tried at a size that is no multiple of the old one.
    total = len(arrays) * batch.old
    count = batch.new if isinstance(batch.new, int) else total - (batch.old > 1)
    rows = rows.take(np.arange(count) % total, place.axis + 1)
    return rows.reshape(*head, place.outer * count * inner, *tail)


def _outward(x: Array, conversion: Conversion) -> Array:
    """The nearest input of the new model to one of the original."""
    _, new, nhwc, mean, scale = conversion
    if scale is not None:
        x = x.astype(np.float64) / scale
    if mean is not None:
        x = x.astype(np.float64) + mean
    if new.is_integer:
        low, high = max(new.limits[0], -_EXACT), min(new.limits[1], _EXACT)
        x = np.rint(np.nan_to_num(x.astype(np.float64))).clip(low, high)
    return _cast(x.transpose(TO_CHANNELS_LAST) if nhwc else x, new)


def _inward(x: Array, conversion: Conversion) -> Array:
    old, _, nhwc, mean, scale = conversion
    x = _cast(x.transpose(TO_CHANNELS_FIRST) if nhwc else x, old)
    x = x if mean is None else x - mean
    return _cast(x if scale is None else x * scale, old)


def _cast(x: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(dtype.numpy, order="C")
