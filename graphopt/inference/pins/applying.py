"""Pins: sizes, shapes and values that the user supplies, checked against the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from graphopt.findings import UsageError
from graphopt.inference.constraints.demands import constraints, overruns
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Amendment, Inference
from graphopt.inference.pins.conversion import converted
from graphopt.ir import ArrayTensor, Node, TensorType, Value, format_shape
from graphopt.ops import Fact, Need
from graphopt.symbolic import INT64_MAX, Dim, Expr, Symbol, equal, less_equal
from graphopt.symbolic.ranges import solve

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Pins(NamedTuple):
    """By name. In a shape, None or any string leaves that dim as it is."""

    dims: Mapping[str, int] = MappingProxyType({})
    shapes: Mapping[str, Sequence[int | str | None]] = MappingProxyType({})
    values: Mapping[str, ArrayLike] = MappingProxyType({})


class PinConflictError(UsageError):
    """The pins are well formed, but the model can't run with them."""


def find_variable(inference: Inference, name: str) -> Value:
    """Of several with one name, as sibling subgraphs may have, the first in the outermost graph."""
    for value in inference.model.graph.values():
        if value.name == name:
            return value
    for value in inference.variables():
        if value.name == name:
            return value
    raise UsageError.unknown("variable", name, (value.name for value in inference.variables()))


def apply_pins(inference: Inference, pins: Pins) -> None:
    """Infer as if the pins were so. Raises UsageError, and changes nothing, if they can't be."""
    if any(pins):
        Pinning(inference).set(pins)


class Pinning:
    """One replaceable set of pins, on top of whatever the inference assumes already."""

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self._constraints = constraints(inference)
        self._errors = set(self.errors())
        self._dims: list[str] = []
        self._pins: list[tuple[_Pin, Amendment | None]] = []  # Each with what was assumed before.
        for value in inference.model.graph.outputs:
            inference.unpinned.setdefault(value, inference.fact(value).type)

    def set(self, pins: Pins) -> None:
        """Replace the pins. If they are refused, none is left."""
        self.clear()
        try:
            self._apply(pins)
            self._check()
        except UsageError:
            self.clear()
            raise

    def clear(self) -> None:
        while self._dims:
            self.inference.pin_dim(self._dims.pop(), None)
        while self._pins:
            pin, earlier = self._pins.pop()
            self.inference.assume(pin.value, earlier)

    def _apply(self, pins: Pins) -> None:
        inference, symbols = self.inference, self.inference.symbols
        names = {find_variable(inference, name) for name in (*pins.shapes, *pins.values)}
        # A symbol may arise only from another pin, and a pin may give a later variable its rank.
        later = {name: size for name, size in pins.dims.items() if symbols.find(name) is None}
        for name, size in pins.dims.items():
            if name not in later:
                self._pin_dim(name, size)
        for value in [v for v in inference.variables() if v in names] if names else ():
            if not isinstance(type_ := inference.fact(value).type, TensorType):
                raise UsageError(f"'{value.name}' is {type_}, and only tensors can be pinned")
            if value.name in pins.shapes:
                self._pin(value, [_size(value, size) for size in pins.shapes[value.name]])
            if value.name in pins.values:
                self._pin_value(value, pins.values[value.name])
        for name, size in later.items():
            inference.settle()
            self._pin_dim(name, size)

    def _pin_dim(self, given: str, size: int) -> None:
        symbols = self.inference.symbols
        if (name := symbols.find(given)) is None:
            raise UsageError.unknown("dim", given, symbols.names())
        least = -INT64_MAX - 1 if symbols.origins[name].kind == "element" else 0
        if not isinstance(size, Integral) or not least <= size <= INT64_MAX:
            raise UsageError(f"'{given}' can't be {size}: a size is a whole number, 0 or more")
        if name not in symbols.pinned:
            self._dims.append(name)
            self.inference.pin_dim(name, int(size))
        elif symbols.pinned[name] != size:
            message = f"the pins make '{given}' both {symbols.pinned[name]} and {size}"
            raise PinConflictError(message)

    def _pin_value(self, value: Value, given: ArrayLike) -> None:
        fact = self.inference.fact(value)
        if value.mutable:
            raise UsageError(f"'{value.name}' changes while the model runs, so it has no one value")
        rank = None if fact.shape is None else len(fact.shape)
        array = converted(value.name, given, fact.dtype, rank)
        if fact.symbolic is not None and fact.shape == array.shape and not fact.dtype.is_float:
            self._solve(list(fact.symbolic.flat), [int(element) for element in array.flat])
        self._pin(value, array.shape, Fact.of(ArrayTensor(array)))

    def _pin(self, value: Value, sizes: Sequence[int | None], data: Fact | None = None) -> None:
        pin = _Pin(self.inference, value, sizes, data)
        pin.check()
        self._solve(pin.inferred.shape or (), sizes)
        self._pins.append((pin, self.inference.assume_also(value, pin)))

    def _solve(self, dims: Sequence[Dim], sizes: Sequence[int | None]) -> None:
        """Pin each symbol whose size follows from these dims having these sizes."""
        for dim, size in zip(dims, sizes, strict=False):
            if isinstance(dim, Expr) and size is not None:
                for found in solve(dim, size, size) or ():
                    if isinstance(found.core, Symbol) and found.span[0] == found.span[1]:
                        self._pin_dim(found.core.name, found.span[0])

    def _check(self) -> None:
        inference, sizes = self.inference, self.inference.symbols.pinned
        inference.settle()
        for constraint in self._constraints:
            names = sorted(symbol.name for symbol in constraint.condition.symbols)
            if constraint.non_empty and 0 in sizes.values():
                continue
            if all(name in sizes for name in names) and not constraint.condition.holds(sizes):
                given = ", ".join(f"{name}={sizes[name]}" for name in names)
                needs = f"{constraint.node.title} needs {constraint.text}"
                raise PinConflictError(f"the model can't run with {given}: {needs}")
        for pin, _ in self._pins:
            pin.check()
        for name in self._dims:
            lo, hi = inference.symbols.limits.get(name, (sizes[name], sizes[name]))
            if sizes[name] < lo or less_equal(sizes[name], hi) is False:
                limit = f"at least {lo}" if sizes[name] < lo else f"at most {hi}"
                raise PinConflictError(f"'{name}' can't be {sizes[name]}: it is {limit}")
        for node, message in self.errors().items():
            if node not in self._errors:
                raise PinConflictError(f"with these pins, {message}")

    def errors(self) -> dict[Node, str]:
        """The nodes that must run but can't, each with a sentence that says why."""
        inference = self.inference
        errors = {node: str(error) for node, error in inference.failures.items()}
        for node, needed, size, _ in overruns(inference):
            errors[node] = f"the indices need a size of {needed}, but the axis has {size}"
        ordered = [node for node in inference.nodes() if node in errors] if errors else []
        certain = (node for node in ordered if inference.reach_of(node.graph) is Reach.ALWAYS)
        return {node: f"{node.title} fails: {errors[node]}" for node in certain}


class _Pin:
    """Overrides one variable's fact, and remembers what it overrode, to check against it."""

    def __init__(
        self, inference: Inference, value: Value, sizes: Sequence[int | None], data: Fact | None
    ) -> None:
        self.inference = inference
        self.value = value
        self.sizes = sizes
        self.data = data
        self.inferred = inference.fact(value)

    def __call__(self, fact: Fact) -> Fact:
        self.inferred = fact
        if self.data is not None:
            return self.data
        shape = tuple(self._left(a) if size is None else size for a, size in enumerate(self.sizes))
        return fact if shape == fact.shape else Fact(TensorType(fact.dtype, shape))

    def check(self) -> None:
        fact, name = self.inferred, self.value.name
        pairs = zip(fact.shape or (), self.sizes, strict=False)
        if fact.shape is not None and (
            len(fact.shape) != len(self.sizes)
            or any(size is not None and equal(dim, size) is False for dim, size in pairs)
        ):
            wanted = ", ".join("?" if size is None else str(size) for size in self.sizes)
            given = ", ".join(f"{n}={size}" for n, size in self.inference.symbols.pinned.items())
            found = format_shape(fact.shape) + (f" with {given}" if given else "")
            raise PinConflictError(f"'{name}' is pinned to the shape [{wanted}], but has {found}")
        if self.data is not None and self.data.constant is not None:
            data = self.data.constant
            differs = fact.constant is not None and not fact.constant.same_data(data)
            if fact.symbolic is not None and not fact.dtype.is_float:
                elements = zip(fact.symbolic.flat, data.numpy().flat, strict=True)
                differs = any(equal(ours, int(theirs)) is False for ours, theirs in elements)
            if differs:
                raise PinConflictError(f"'{name}' is pinned to a value that it can't have")

    def _left(self, axis: int) -> Dim:
        value, known, symbols = self.value, self.inferred.shape, self.inference.symbols
        if known is not None and len(known) == len(self.sizes):
            return known[axis]
        if value.is_input and value.graph is self.inference.model.graph:
            return symbols.input_dim(value, axis)
        causes = self.inferred.causes or frozenset([Need(value, "shape")])
        return symbols.dim(value, axis, causes, "is left open by a pin", 0, INT64_MAX)


def _size(value: Value, size: int | str | None) -> int | None:
    if size is None or isinstance(size, str):
        return None
    if not isinstance(size, Integral) or not 0 <= size <= INT64_MAX:
        message = f"a dim of '{value.name}' can't be {size}: a size is a whole number, 0 or more"
        raise UsageError(message)
    return int(size)
