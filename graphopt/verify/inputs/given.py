"""The user's own inputs: .npz files, and ONNX's test_data_set_* folders."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from graphopt.findings import FileError, UsageError
from graphopt.inference import Inference
from graphopt.ir import Array, DType, OptionalType
from graphopt.options.values import several
from graphopt.runtimes.process import Feed
from graphopt.symbolic import Symbol
from graphopt.verify.inputs.sizes import Sizes
from graphopt.verify.options import VerifyOptions


class Sample(NamedTuple):
    """The arrays of one run. In a test data set they go by position, where they have no name."""

    path: Path
    arrays: dict[str | int, Array]


def read_samples(options: VerifyOptions) -> Iterator[Sample]:
    """One at a time, since a folder may hold more than fits in memory."""
    for given in map(Path, several(options.input_data or ())):
        if not given.is_dir():
            yield _archive(given)
        elif any(given.glob("input_*.pb")):
            yield _data_set(given)
        elif found := _numbered([*given.glob("*.npz"), *given.glob("test_data_set_*/")]):
            yield from (_data_set(path) if path.is_dir() else _archive(path) for path in found)
        else:
            raise FileError(f"{given} holds no .npz file and no test_data_set_* folder")


def given_feeds(inference: Inference, options: VerifyOptions) -> Iterator[tuple[Sizes, Feed]]:
    """The user's arrays, checked against the model's inputs."""
    graph = inference.model.graph
    inputs = {value.name: value for value in graph.inputs}
    pinned = {value.name for value in graph.initializers}
    required = dict(enumerate(value.name for value in graph.inputs if value.initializer is None))
    for path, found in read_samples(options):
        arrays = {required.get(k, str(k)) if isinstance(k, int) else k: found[k] for k in found}
        try:
            for name in arrays:
                if name not in inputs and name not in pinned:
                    raise UsageError.unknown("input", name, inputs)
            feed = dict(_converted(inference, arrays))
        except UsageError as error:
            raise UsageError(f"--input-data {path}: {error}") from None
        sizes: Sizes = {}
        for name, array in feed.items():
            for axis, dim in enumerate(inference.fact(inputs[name]).shape or ()):
                size = array.shape[axis]
                if isinstance(dim, Symbol) and sizes.setdefault(dim.name, size) != size:
                    sizes[f"{name}[{axis}]"] = size
        yield sizes, feed


def _archive(path: Path) -> Sample:
    try:
        archive = np.load(path, allow_pickle=False)
        if not isinstance(archive, np.ndarray):
            with archive:
                return Sample(path, dict(archive))
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        pass
    raise FileError(
        f"{path} is no .npz file of plain arrays; write it with numpy.savez(FILE, NAME=ARRAY)"
    )


def _data_set(folder: Path) -> Sample:
    arrays: dict[str | int, Array] = {}
    for position, path in enumerate(_numbered(folder.glob("input_*.pb"))):
        try:
            tensor = onnx.load_tensor(path)
            arrays[tensor.name or position] = onnx.numpy_helper.to_array(tensor, str(folder))
        except OSError as error:
            raise FileError(f"can't read {path}: {error.strerror}") from None
        except (DecodeError, onnx.checker.ValidationError, KeyError, TypeError, ValueError):
            raise FileError(f"{path} holds no ONNX tensor") from None
    return Sample(folder, arrays)


def _numbered(paths: Iterable[Path]) -> list[Path]:
    """With input_2 before input_10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(12), path.name))


def _converted(inference: Inference, arrays: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    for value in inference.model.graph.inputs:
        fact = inference.fact(value)
        if (array := arrays.get(value.name)) is None:
            if fact.constant is not None:
                yield value.name, fact.constant.numpy()
            elif value.initializer is None and not isinstance(fact.type, OptionalType):
                raise UsageError(f"there is no array for the input '{value.name}'")
            continue
        pairs = zip(fact.shape or (), array.shape, strict=False)
        misfit = fact.shape is not None and len(fact.shape) != array.ndim
        if misfit or any(isinstance(dim, int) and dim != size for dim, size in pairs):
            raise UsageError(f"'{value.name}' is {list(array.shape)}, not {fact.type}")
        wanted = fact.dtype.numpy if fact.dtype else array.dtype
        if (array.dtype.kind in "USO") != (fact.dtype is DType.STRING) or (
            wanted.kind in "iub" and not np.array_equal(array.astype(wanted), array)
        ):
            raise UsageError(f"'{value.name}' holds {array.dtype}, not {fact.dtype}")
        yield value.name, array.astype(wanted)
