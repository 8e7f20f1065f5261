"""Inputs on which a model can run: generated from what inference knows, or read from a file."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphopt.findings import FileError, UsageError
from graphopt.inference import Inference, index_limits
from graphopt.ir import Array, DType, MapType, OptionalType, SequenceType, TensorType, Type, Value
from graphopt.symbolic import Symbol, evaluate
from graphopt.verify.runtime import Feed
from graphopt.verify.sizes import Sizes

FLAVOURS = 3
"""Ranges to try in turn, from the one that shows the most to the one that fails the least."""

_SETTING_ELEMENTS = 4  # A float input this small tends to be a scale, a speed or a threshold.


class InputMaker:
    def __init__(self, inference: Inference, seed: int) -> None:
        self.inference = inference
        self.rng = np.random.default_rng(seed)
        self.limits = index_limits(inference)
        self.feeds = 0

    def feed(self, sizes: Sizes, flavour: int) -> Feed:
        """An input that has a default is left to it."""
        self.feeds += 1
        feed = {}
        for value in self.inference.model.graph.inputs:
            fact = self.inference.fact(value)
            if fact.constant is not None:
                feed[value.name] = fact.constant.numpy()
            elif value.initializer is None:
                feed[value.name] = self._make(value, fact.type, sizes, flavour)
        return feed

    def _make(self, value: Value, type_: Type, sizes: Sizes, flavour: int) -> Any:
        if isinstance(type_, SequenceType):
            return [self._make(value, type_.element, sizes, flavour) for _ in range(3)]
        if isinstance(type_, OptionalType):
            return self._make(value, type_.element, sizes, flavour)
        if isinstance(type_, MapType):
            keys = self._words()[:3] if type_.key is DType.STRING else [0, 1, 2]
            return {key: float(self.rng.uniform(0.5, 1.5)) for key in keys}
        if not isinstance(type_, TensorType) or not type_.dtype:
            return None
        shape = (2, 3, 4)[: 1 + (flavour + 1) % 3] if type_.shape is None else type_.shape
        dims = tuple(evaluate(dim, sizes) for dim in shape)
        return np.asarray(self._data(value, type_.dtype, dims, sizes, flavour)).astype(
            type_.dtype.numpy
        )

    def _data(
        self, value: Value, dtype: DType, shape: tuple[int, ...], sizes: Sizes, flavour: int
    ) -> Any:
        rng, name = self.rng, value.name.lower()
        if dtype is DType.STRING:
            return rng.choice(np.array(self._words(), dtype=object), shape)
        if "mask" in name and shape:
            return _padding_mask(shape, flavour)
        if dtype is DType.BOOL:
            # A flag alternates, so that both branches get their turn.
            return (
                rng.integers(0, 2, shape) if np.prod(shape) > 1 else np.full(shape, self.feeds % 2)
            )
        if not dtype.is_integer:
            is_setting = len(shape) < 2 and self.inference.fact(value).size in range(
                _SETTING_ELEMENTS
            )
            if flavour == 2 or (is_setting and self.feeds % 3 != 0):
                return rng.uniform(0.5, 1.5, shape)
            return rng.standard_normal(shape) * (0.1 if flavour else 1)
        if (limit := self.limits.get(value)) is not None and not flavour:
            return rng.integers(0, max(min(limit, dtype.limits[1]), 1), shape)
        if "len" in name and flavour < 2:
            return np.full(shape, max(max(sizes.values(), default=2) - flavour, 0))
        if dtype.bits == 8 and not flavour:
            return rng.integers(*dtype.limits, shape, endpoint=True)
        low, high = ((1, 6), (0, 2), (1, 2))[flavour]
        return rng.integers(low, high, shape)

    def _words(self) -> list[str]:
        """The categories and labels that the model itself mentions, and one that it doesn't."""
        lists = (a for node in self.inference.nodes() for a in node.attributes.values())
        words = (w for a in lists if isinstance(a, tuple) for w in a[:8] if isinstance(w, str))
        return [*list(dict.fromkeys(words))[:32], "1"]


def _padding_mask(shape: tuple[int, ...], flavour: int) -> Array:
    """Ones, with the end of each row but the first masked out."""
    mask = np.ones(shape)
    if not flavour and len(shape) > 1 and shape[-1] > 1:
        mask[1:, ..., -1] = 0
    return mask


def read_arrays(path: str | os.PathLike[str]) -> dict[str, Array]:
    try:
        archive = np.load(path, allow_pickle=False)
        if not isinstance(archive, np.ndarray):
            with archive:
                return dict(archive)
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        pass
    raise FileError(
        f"{path} is no .npz file of plain arrays; write it with numpy.savez(FILE, NAME=ARRAY)"
    )


def given_feed(inference: Inference, arrays: dict[str, Array]) -> tuple[Sizes, Feed]:
    """The user's arrays, checked against the model's inputs."""
    graph = inference.model.graph
    inputs = {value.name: value for value in graph.inputs}
    pinned = {value.name for value in graph.initializers}
    for name in arrays:
        if name not in inputs and name not in pinned:
            raise UsageError(f"--input-data: {UsageError.unknown('input', name, inputs)}")
    feed = dict(_converted(inference, arrays))
    dims = (zip(inference.fact(inputs[n]).shape or (), feed[n].shape, strict=False) for n in feed)
    return {d.name: size for pairs in dims for d, size in pairs if isinstance(d, Symbol)}, feed


def _converted(inference: Inference, arrays: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    for value in inference.model.graph.inputs:
        fact = inference.fact(value)
        if (array := arrays.get(value.name)) is None:
            if fact.constant is not None:
                yield value.name, fact.constant.numpy()
            elif value.initializer is None and not isinstance(fact.type, OptionalType):
                raise UsageError(f"--input-data has no array for the input '{value.name}'")
            continue
        pairs = zip(fact.shape or (), array.shape, strict=False)
        misfit = fact.shape is not None and len(fact.shape) != array.ndim
        if misfit or any(isinstance(dim, int) and dim != size for dim, size in pairs):
            raise UsageError(
                f"--input-data: '{value.name}' is {list(array.shape)}, not {fact.type}"
            )
        wanted = fact.dtype.numpy if fact.dtype else array.dtype
        if (array.dtype.kind in "US") != (fact.dtype is DType.STRING) or (
            wanted.kind in "iub" and not np.array_equal(array.astype(wanted), array)
        ):
            raise UsageError(f"--input-data: '{value.name}' holds {array.dtype}, not {fact.dtype}")
        yield value.name, array.astype(wanted)
