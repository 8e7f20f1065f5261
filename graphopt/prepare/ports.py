"""The names, types and layouts of a model's inputs and outputs."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from graphopt.findings import UsageError
from graphopt.ir import Array, DType, Model, Port, Value, settle_names
from graphopt.prepare.declarations import declared_dims, fixed_size, own_info
from graphopt.prepare.editor import Edit, Editor

TO_CHANNELS_FIRST = (0, 3, 1, 2)
TO_CHANNELS_LAST = (0, 2, 3, 1)

_NONE: Mapping[str, Any] = MappingProxyType({})
_TYPES = {
    **{dtype.label: dtype for dtype in DType if dtype.bits >= 8 and dtype <= DType.UINT64},
    "bfloat16": DType.BFLOAT16,
    "float": DType.FLOAT,
    "double": DType.DOUBLE,
    "half": DType.FLOAT16,
    "fp32": DType.FLOAT,
    "fp16": DType.FLOAT16,
}


class PortOptions(NamedTuple):
    """What the user asks for. Every key is a name that the model has before `rename`."""

    rename: Mapping[str, str] = _NONE
    dtype: Mapping[str, Any] = _NONE
    nhwc: Sequence[str] = ()
    mean: Mapping[str, float | Sequence[float]] = _NONE
    scale: Mapping[str, float | Sequence[float]] = _NONE

    @property
    def passes(self) -> tuple[str, ...]:
        """Those that carry these edits into the graph."""
        narrows = DType.INT32 in map(dtype_named, self.dtype.values())
        return ("narrow-integers",) * narrows + ("fold-input-scaling",) * bool(self.scale)


class Conversion(NamedTuple):
    """How an input or output differs from the original's. An input is (x - mean) * scale to it."""

    old: DType
    new: DType
    nhwc: bool = False
    mean: Array | None = None  # These two broadcast against the original's layout.
    scale: Array | None = None


class Ports(NamedTuple):
    """What was done, by the original's names."""

    inputs: dict[str, Conversion]
    outputs: dict[str, Conversion]
    names: dict[str, str]
    edits: list[Edit]


def edit_ports(model: Model, asked: PortOptions) -> Ports:
    if not any(asked):
        return Ports({}, {}, {}, [])
    graph = model.graph
    inputs = {value.name: value for value in graph.inputs}
    ports = {port.name: port for port in graph.ports}
    types = _new_types({**ports, **inputs}, asked.dtype)
    for name in (*asked.nhwc, *asked.mean, *asked.scale):
        if name not in inputs:
            raise UsageError.unknown("input", name, inputs)
    done = Ports({}, {}, _new_names({**ports, **inputs}, asked.rename), [])
    for name, value in inputs.items():
        if name in (*types, *asked.nhwc, *asked.mean, *asked.scale):
            done.inputs[name] = _conversion(value, types.get(name), asked)
    for name in filter(types.__contains__, ports):
        done.outputs[name] = Conversion(_dtype(ports[name]), types[name])
    for name in (*done.inputs, *done.outputs, *done.names):
        _require_editable(model, name, converts=name not in done.names or name in done.inputs)
    if done.inputs or done.outputs:
        with Editor(model) as edit:
            for name, conversion in done.inputs.items():
                _convert_input(edit, inputs[name], conversion)
            edit.before(graph.sink)
            for index, port in enumerate(graph.ports):
                if port.name in done.outputs:
                    own_info(port).type.tensor_type.elem_type = new = types[port.name]
                    graph.sink.set_input(index, edit.add("Cast", graph.outputs[index], to=new))
    _rename(model, done.names)
    done.edits.extend(_edits(done))
    return done


def dtype_named(given: Any) -> DType:
    """From its name, or from NumPy's type."""
    name = given.lower() if isinstance(given, str) else getattr(given, "__name__", str(given))
    if name not in _TYPES:
        raise UsageError.unknown("type", name, _TYPES)
    return _TYPES[name]


def _dtype(holder: Value | Port) -> DType:
    return DType(holder.info.type.tensor_type.elem_type if holder.info is not None else 0)


def _new_types(holders: Mapping[str, Value | Port], asked: Mapping[str, Any]) -> dict[str, DType]:
    """A name wins over a glob. A glob keeps to floats or to integers, if it matches any."""
    types = {}
    for pattern in sorted(asked, key=holders.__contains__):
        new = dtype_named(asked[pattern])
        names = [pattern] if pattern in holders else [n for n in holders if fnmatchcase(n, pattern)]
        if not names:
            raise UsageError.unknown("input or output", pattern, holders)
        kind = new.is_float, new.is_integer
        alike = [
            n for n in names if (_dtype(holders[n]).is_float, _dtype(holders[n]).is_integer) == kind
        ]
        # `*=int32` is about int64, and a model that has none keeps its floats.
        for name in alike if alike or (pattern == "*" and new.bits > 8) else names:
            if _dtype(holders[name]) not in _TYPES.values():
                raise UsageError(f"'{name}' is no tensor of numbers, so it can't become {new}")
            types[name] = new
    return {name: new for name, new in types.items() if new is not _dtype(holders[name])}


def _new_names(known: Collection[str], asked: Mapping[str, str]) -> dict[str, str]:
    for old, new in asked.items():
        if old not in known:
            raise UsageError.unknown("input or output", old, known)
        if not isinstance(new, str) or not new:
            raise UsageError(f"the new name of '{old}' must be some text")
        if rivals := [name for name in known if name != old and asked.get(name, name) == new]:
            raise UsageError(f"'{old}' and '{rivals[0]}' would both be called '{new}'")
    return {old: new for old, new in asked.items() if old != new}


def _require_editable(model: Model, name: str, converts: bool) -> None:
    graph = model.graph
    values = [v for v in (*graph.inputs, *graph.outputs) if v.name == name]
    if any(value.mutable for value in values):
        raise UsageError(
            f"'{name}' can't change: the model overwrites it, or its metadata names it"
        )
    if converts and any(value.is_input for value in values):
        if any(value.initializer is not None for value in values):
            raise UsageError(f"'{name}' has a default; --freeze-initializers makes that a constant")
        if any(port.name == name for port in graph.ports):
            raise UsageError(f"'{name}' is both an input and an output, so it can't be converted")


def _conversion(value: Value, new: DType | None, asked: PortOptions) -> Conversion:
    name, old, dims = value.name, _dtype(value), [fixed_size(d) for d in declared_dims(value)]
    if name in asked.nhwc and len(dims) != 4:
        raise UsageError(f"--nhwc needs an input of 4 dims, but '{name}' has {len(dims)}")

    def per_channel(option: str, given: float | Sequence[float] | None) -> Array | None:
        if given is None:
            return None
        if not old.is_float:
            raise UsageError(f"{option} needs an input of floats, but '{name}' is {old}")
        try:
            with np.errstate(over="ignore"):
                numbers = np.array(given, np.float64).ravel().astype(old.numpy)
        except (TypeError, ValueError):
            raise UsageError(f"{option} of '{name}' must be numbers") from None
        if not np.isfinite(numbers).all() or (option == "--scale" and not numbers.all()):
            raise UsageError(f"{option} of '{name}' must be finite, and a scale can't be 0")
        if numbers.size == 1:
            return numbers.reshape(())
        if dims[1:2] == [numbers.size]:
            return numbers.reshape(-1, *(1,) * (len(dims) - 2))
        if dims[-1:] == [numbers.size] and name not in asked.nhwc:
            return numbers
        reason = f"neither axis 1 of '{name}' nor its last has that size"
        raise UsageError(f"{option} has {numbers.size} numbers, but {reason}")

    mean, scale = asked.mean.get(name), asked.scale.get(name)
    return Conversion(
        old,
        new or old,
        name in asked.nhwc,
        per_channel("--mean", mean),
        per_channel("--scale", scale),
    )


def _convert_input(edit: Editor, value: Value, conversion: Conversion) -> None:
    uses, tensor = list(value.uses), own_info(value).type.tensor_type
    tensor.elem_type = conversion.new
    edit.before(value.graph.sink.next)
    x = value
    if conversion.nhwc:
        dims = [copy.copy(tensor.shape.dim[axis]) for axis in TO_CHANNELS_LAST]
        del tensor.shape.dim[:]
        tensor.shape.dim.extend(dims)
        x = edit.add("Transpose", x, perm=TO_CHANNELS_FIRST)
    if conversion.new is not conversion.old:
        x = edit.add("Cast", x, to=conversion.old)
    if conversion.mean is not None:
        x = edit.add("Sub", x, conversion.mean)
    if conversion.scale is not None:
        x = edit.add("Mul", x, conversion.scale)
    for node, index in uses:
        node.set_input(index, x)


def _rename(model: Model, names: Mapping[str, str]) -> None:
    """An inner tensor that has one of the new names gets another once the names are settled."""
    graph = model.graph
    holders: list[Value | Port] = [*graph.inputs, *graph.outputs, *graph.ports]
    for holder in dict.fromkeys(holders):
        if holder.name in names:
            holder.name = names[holder.name]
            if holder.info is not None:
                own_info(holder).name = holder.name
    settle_names(model)


def _edits(done: Ports) -> Iterator[Edit]:
    for name, (old, new, nhwc, mean, scale) in {**done.outputs, **done.inputs}.items():
        if new is not old:
            loses = name in done.outputs and not new.holds_every(old)
            loss = ", and is rounded or wraps around to fit" if loses else ""
            yield Edit("--dtype", f"'{name}' is {new} in place of {old}{loss}")
        if nhwc:
            yield Edit("--nhwc", f"'{name}' has its channels last")
        for option, numbers, verb in (("--mean", mean, "less"), ("--scale", scale, "times")):
            if numbers is not None:
                listed = ", ".join(f"{number:g}" for number in numbers.ravel().tolist())
                yield Edit(option, f"the model takes '{name}' {verb} {listed}")
    for old_name, new_name in done.names.items():
        yield Edit("--rename", f"'{old_name}' is called '{new_name}'")
