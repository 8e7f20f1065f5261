"""Options to suggest, with example values, quoted so that they can be pasted into a shell."""

from __future__ import annotations

import json
from collections.abc import Collection
from shlex import quote

import numpy as np

from graphopt.inference.engine.solver import Inference
from graphopt.ir import DType, Value
from graphopt.symbolic import Symbol

_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 224, 256, 512, 1024)
_MOST_ELEMENTS = 8


def dim_options(inference: Inference, dims: Collection[Symbol]) -> str:
    """Each gets the least size that the graph allows, given those before it."""
    sizes: dict[str, int] = {}
    for dim in sorted(dims, key=lambda each: each.name):
        known = {*sizes, dim.name}
        demands = {
            condition
            for conditions in inference.conditions.values()
            for condition in conditions
            if dim in condition.symbols and all(each.name in known for each in condition.symbols)
        }
        stated = [size for c in demands for size in c.operands if isinstance(size, int)]
        allowed = [size for size in (*_SIZES, *sorted(stated), dim.lo) if dim.lo <= size <= dim.hi]
        fitting = (n for n in allowed if all(c.holds(sizes | {dim.name: n}) for c in demands))
        sizes[dim.name] = next(fitting, allowed[0])
    spelled = {dim.name: inference.symbols.text(dim) for dim in dims}
    return " ".join(_option("--dim", f"{spelled[name]}={size}") for name, size in sizes.items())


def shape_option(value: Value) -> str:
    """For a variable of unknown rank: what the file declares, or else a matrix."""
    declared = None if value.info is None else value.info.type.tensor_type.shape.dim
    sizes = [max(dim.dim_value, 1) for dim in declared or ()] or [1, 1]
    return _option("--shape", f"{value.name}:{','.join(map(str, sizes))}")


def value_option(inference: Inference, value: Value) -> str:
    """A few numbers, or else the name of a file that is to hold them."""
    fact = inference.fact(value)
    shape = [dim if isinstance(dim, int) else 1 for dim in fact.shape or ()]
    if fact.shape is None or np.prod(shape) > _MOST_ELEMENTS or fact.dtype is DType.STRING:
        return _option("--value", f"{value.name}=value.npy")
    example = np.ones(shape, bool if fact.dtype is DType.BOOL else int)
    for user, index in value.uses:
        if index == 1 and user.key == "Reshape":
            example.flat[:1] = -1
        elif index == 1 and user.key.startswith(("Squeeze", "Unsqueeze", "Reduce")):
            example.flat[:] = range(example.size)
    return _option("--value", f"{value.name}={json.dumps(example.tolist(), separators=(',', ':'))}")


def _option(flag: str, text: str) -> str:
    return f"{flag} {quote(text)}"
