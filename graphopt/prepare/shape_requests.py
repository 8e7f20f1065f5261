"""Sorting what `--shape` asks for: pins, new names of dynamic dims, and changes of fixed ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from numbers import Integral
from typing import NamedTuple, TypeAlias

from onnx import TensorShapeProto

from graphopt.findings import Code, Finding
from graphopt.inference import Inference, Pins
from graphopt.inference.explain.fixed_sizes import reshape_fixes, resize_option
from graphopt.inference.pins.applying import PinConflictError
from graphopt.ir import Model, Port, Value
from graphopt.prepare.declarations import (
    declare_dim,
    declared_dims,
    fixed_size,
    forget_sizes,
    own_info,
)
from graphopt.prepare.editor import Edit
from graphopt.symbolic import INT64_MAX

Axis: TypeAlias = tuple[str, int]  # Of the model input of that name.


class Request(NamedTuple):
    """A dim that is to have another size than its fixed one."""

    old: int
    new: int | str
    name: str = ""  # What the user called it, even if --dim then gave that name a number.


class Sorting:
    """Renames dims at once, and declares the old size of each dim that has a request."""

    def __init__(self, model: Model, pins: Pins) -> None:
        self.model = model
        self.requests: dict[Axis, Request] = {}
        self.edits: list[Edit] = []
        self.numbers = pins.dims
        self.inputs = {value.name: value for value in model.graph.inputs}
        self.forced: dict[Axis, int] | None = None
        shapes = {name: self._sorted(name, sizes) for name, sizes in pins.shapes.items()}
        self._add_namesakes(shapes)
        for (name, axis), request in self.requests.items():
            self._redeclare(self.inputs[name], axis, request.old)
        given = {size for sizes in pins.shapes.values() for size in sizes if isinstance(size, str)}
        gone = given - {dim.dim_param for dim in self._dims().values()}
        dims = {name: size for name, size in pins.dims.items() if name not in gone}
        self.pins = Pins(dims, shapes, pins.values)  # These only say more of dynamic dims.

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
        given = self.numbers.get(name, name) if isinstance(size, str) else size
        if not isinstance(given, str) and not _is_size(given):
            return given
        new: int | str = given if isinstance(given, str) else int(given)
        if old == 0 and new != 0:  # Some exporters write that for "any size".
            declare_dim(value, axis, None)
            forget_sizes(self.model)
            self.edits.append(Edit("--shape", f"{where} is {new} in place of 0"))
            old = self.forced = None
        if old is None:
            old = self._forced().get((value.name, axis))
        if old is not None and old != new:
            if new == 0 or value.initializer is not None:
                reason = "can't be 0" if new == 0 else "must fit the input's default"
                raise PinConflictError(f"{where} is fixed at {old}, and {reason}")
            self.requests[value.name, axis] = Request(old, new, name)
            return None
        if isinstance(new, str) and new != dim.dim_param:
            self._redeclare(value, axis, new)
            self.edits.append(Edit("--shape", f"{where} is called {new}"))
        return None if isinstance(new, str) else new

    def _forced(self) -> dict[Axis, int]:
        if self.forced is None:
            with closing(Inference(self.model)) as inference:
                fixes = reshape_fixes(inference)
                self.forced = {(fix.input.name, fix.axis): fix.size for fix in fixes}
        return self.forced

    def _redeclare(self, value: Value, axis: int, size: int | str) -> None:
        """Where no input has the former name any longer, no other tensor keeps it."""
        graph, former = self.model.graph, declared_dims(value)[axis].dim_param
        declare_dim(value, axis, size)
        if former and all(dim.dim_param != former for dim in self._dims().values()):
            holders: list[Value | Port] = [*graph.ports, *graph.values()]
            for holder in holders:
                for index, dim in enumerate(declared_dims(holder)):
                    if dim.dim_param == former:
                        declare_dim(holder, index, size)

    def _add_namesakes(self, shapes: Mapping[str, Sequence[int | str | None]]) -> None:
        """A dynamic dim goes along with the one whose name, old or new, it has."""
        dims = self._dims()
        for axis, request in list(self.requests.items()):
            names = {request.name, dims[axis].dim_param} - {"", "?"}
            for (name, index), dim in dims.items():
                is_pinned = any(
                    size is not None for size in shapes.get(name, ())[index : index + 1]
                )
                if dim.dim_param in names and not is_pinned:
                    self.requests.setdefault((name, index), request)


def _is_size(number: object) -> bool:
    return isinstance(number, Integral) and 0 <= int(number) <= INT64_MAX


def _still_fixed(value: Value, axis: int, size: int) -> Finding:
    return Finding(
        Code.FIXED_SIZE,
        "warning",
        f"-1 leaves axis {axis} of '{value.name}' alone, so it is still fixed at {size}",
        variable=value.name,
        hint=f"a name frees it: {resize_option(value, {axis: 'length' if axis else 'N'})}",
    )
