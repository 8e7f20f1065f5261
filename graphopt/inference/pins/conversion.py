"""Turning a value that the user gave into a variable's own type and rank, losing nothing."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from graphopt.findings import UsageError
from graphopt.ir import Array, DType


def converted(name: str, given: ArrayLike, dtype: DType, rank: int | None) -> Array:
    subject = f"the value pinned for '{name}'"
    try:
        array = np.array(given)
    except ValueError:
        raise UsageError(f"{subject} has rows of different lengths") from None
    is_text = all(isinstance(item, str | bytes) for item in array.flat) and array.size > 0
    if array.dtype.kind == "O" and not is_text:
        raise UsageError(f"{subject} must hold only numbers of up to 64 bits, or only text")
    if not dtype:
        literal_floats = array.dtype.kind == "f" and not isinstance(given, np.ndarray)
        dtype = DType.FLOAT if literal_floats else DType.of(array)
    if array.size and is_text != (dtype is DType.STRING):
        raise UsageError(f"{subject} is {'text' if is_text else 'numeric'}, but must be {dtype}")
    if array.dtype.kind == "c" and dtype.numpy.kind != "c":
        raise UsageError(f"{subject} is complex, but must be {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy)
    if not is_text and result.dtype != array.dtype:
        for before, after in zip(array.reshape(-1).tolist(), result.flat, strict=True):
            if not _is_kept(before, after):
                raise UsageError(f"{subject} holds {before}, which {dtype} can't represent")
    return result if rank is None else _with_rank(result, rank)


def _is_kept(before: complex, after: np.generic) -> bool:
    """A decimal such as 0.1 is kept if the narrower float still reads the same."""
    if after.item() == before:
        return True
    if not isinstance(before, float) or not isinstance(after.item(), float):
        return False
    return float(str(after)) == before or (math.isnan(before) and str(after) == "nan")


def _with_rank(array: Array, rank: int) -> Array:
    """Adds or drops leading dims of 1, where that gives the rank."""
    extra = array.ndim - rank
    if extra < 0:
        return array.reshape((1,) * -extra + array.shape)
    return array.reshape(array.shape[extra:]) if set(array.shape[:extra]) == {1} else array
