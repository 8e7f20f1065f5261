"""A rule's view of one node: its attributes, its inputs' facts, and ways to state results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeVar, overload

import numpy as np

from graphopt import symbolic
from graphopt.findings import Code
from graphopt.ir import Array, DType, Node, Shape, Value, format_shape
from graphopt.ops.core.fact import NO_INPUT, Cause, Fact, Need
from graphopt.symbolic import INT64_MAX, Condition, Dim, Expr, Symbol

T = TypeVar("T")

_MAX_READ_ELEMENTS = 1 << 16  # No rule reads a weight.


class ContradictionError(Exception):
    """The node can't run, whatever the model's inputs. `dims` are the sizes to blame."""

    def __init__(self, code: Code, message: str, *dims: Dim) -> None:
        super().__init__(message)
        self.code = code
        self.dims = dims


class SymbolSource(Protocol):
    """Hands out the symbols that stand for what isn't known, and records why."""

    for_rewriting: bool
    is_never_zero: Callable[[Dim], bool]

    def dim(
        self, value: Value, axis: int, causes: frozenset[Cause], reason: str, lo: int, hi: Dim
    ) -> Dim: ...

    def elements(self, value: Value, fact: Fact, *, reader: Node | None = None) -> Array: ...

    def size(self, number: Expr) -> Dim: ...

    def nominal(self, dim: Dim, key: Hashable, sources: Sequence[Dim]) -> Dim | None: ...


class Site:
    __slots__ = (
        "conditions",
        "depends_on_data",
        "facts",
        "is_approximate",
        "node",
        "results",
        "symbols",
    )
    results: Sequence[Fact]  # What the shape rule found. Kernels and cost rules may read it.

    def __init__(self, node: Node, facts: Sequence[Fact], symbols: SymbolSource) -> None:
        self.node = node
        self.facts = facts
        self.symbols = symbols
        self.conditions: list[Condition] = []
        self.depends_on_data = False
        self.is_approximate = False  # A runtime may round what the kernel gave differently.

    # Attributes

    @overload
    def attr(self, name: str) -> Any: ...
    @overload
    def attr(self, name: str, default: T) -> T: ...
    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def required(self, name: str) -> Any:
        if name not in self.node.attributes:
            raise ContradictionError(Code.INVALID_NODE, f"the attribute '{name}' is missing")
        return self.node.attributes[name]

    # Inputs

    def fact(self, index: int) -> Fact | None:
        given = index < len(self.facts) and self.facts[index] is not NO_INPUT
        return self.facts[index] if given else None

    def elements(self, index: int) -> Array | None:
        """A small input's value as an object array, with symbols for unknown integers."""
        fact = self.facts[index]
        if fact.constant is None:
            if fact.takes_placeholders:
                return self.symbols.elements(self.node.inputs[index], fact, reader=self.node)
            return fact.symbolic
        if fact.constant.size > _MAX_READ_ELEMENTS:
            return None
        array = fact.constant.numpy()
        return (array.astype(np.int64) if fact.dtype is DType.BOOL else array).astype(object)

    def value_causes(self, index: int) -> frozenset[Cause]:
        """What keeps an input's value from being a function of the model's input dims."""
        fact = self.facts[index]
        if fact.constant is not None or fact is NO_INPUT:
            return frozenset()
        if fact.symbolic is None:
            return frozenset([Need(self.node.inputs[index], "value")])
        return frozenset(symbol for symbol in fact.symbols if symbol.opaque)

    # What the node demands

    def require(self, holds: Condition | bool, message: str, *dims: Dim) -> None:
        """State a condition without which the node fails. `message` is a template for `dims`."""
        if holds is False:
            raise ContradictionError(Code.SHAPE_MISMATCH, message.format(*dims), *dims)
        self.note(holds)

    def note(self, holds: Condition | bool) -> None:
        """The same, for a condition that the rule has found not to be false."""
        if not isinstance(holds, bool):
            self.conditions.append(holds)

    def same(self, a: Dim, b: Dim, what: str) -> Dim:
        """Require two sizes to be equal, and return the more telling one."""
        if a is b:
            return a
        self.require(symbolic.same(a, b), what + " differ, {} and {}", a, b)
        return b if _vagueness(b) < _vagueness(a) else a

    def rank(self, shape: Shape, what: str, least: int, most: int | None = None) -> None:
        """Require a rank of at least `least`, and at most `most` if that is given."""
        if len(shape) < least or (most is not None and len(shape) > most):
            wanted = f"at least {least}" if most is None else f"{least} to {most}"
            message = (
                f"{what} has rank {len(shape)}, but needs {least if least == most else wanted}"
            )
            raise ContradictionError(Code.SHAPE_MISMATCH, message)

    def axis(self, axis: int, rank: int) -> int:
        """An axis counted from the front."""
        if isinstance(axis, float | str | bytes | tuple):  # Not every operator has a schema.
            raise ContradictionError(Code.INVALID_NODE, f"the axis {axis!r} is no integer")
        if not -rank <= axis < rank:
            raise ContradictionError(Code.BAD_AXIS, f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> list[int]:
        """Axes counted from the front, which must all differ."""
        found = [self.axis(axis, rank) for axis in axes]
        if len(set(found)) < len(found):
            raise ContradictionError(Code.BAD_AXIS, f"the axes {list(axes)} repeat one")
        return found

    def broadcast(self, *shapes: Shape) -> Shape:
        """The shape that NumPy-style broadcasting gives."""
        result = shapes[0]
        for shape in shapes[1:]:
            if shape and shape != result:
                result = self._broadcast_pair(result, shape)
        return result

    # Sizes that can't be stated

    def unknown(
        self,
        axis: int,
        because: Iterable[Dim | Cause],
        *,
        output: int = 0,
        lo: int = 0,
        hi: Dim = INT64_MAX,
        reason: str = "depends on something unknown",
    ) -> Dim:
        """A symbol for an output's dim, which would be known if all of `because` were."""
        value = self.node.outputs[output]
        causes = causes_of(because) or frozenset([Need(value, "shape")])
        return self.symbols.dim(value, axis, causes, reason, lo, hi)

    def data_dependent(
        self,
        axis: int,
        *,
        output: int = 0,
        lo: int = 0,
        hi: Dim = INT64_MAX,
        like: Value | None = None,
    ) -> Dim:
        """A symbol for a dim that only running the node reveals, such as NonZero's count.

        `like` is the output of an earlier node that reveals the same size, on the same axis.
        """
        self.depends_on_data = True
        value = like or self.node.outputs[output]
        causes = frozenset([Need(value, "shape")])
        return self.symbols.dim(value, axis, causes, "depends on the data", lo, hi)

    def size(self, number: Dim) -> Dim:
        """max(number, 0). Where the number comes from the data, this is a symbol of its own."""
        size = symbolic.maximum(number, 0)
        if isinstance(number, int) or isinstance(size, int) or size is number:
            return size
        return self.symbols.size(number)

    def unless_lax(self, axis: int, dim: Dim, *shapes: Shape) -> Dim:
        """A dim as the spec has it, where ONNX Runtime takes empty tensors that the spec doesn't.

        It may then give another size, which follows from `shapes`. Rewrites have to allow for it.
        """
        sources = [size for shape in shapes for size in shape]
        key = self.node.key, self.attr("axis"), axis, shapes
        found = self.symbols.nominal(dim, key, sources)
        return self.unknown(axis, sources) if found is None else found

    def _broadcast_pair(self, a: Shape, b: Shape) -> Shape:
        extra = len(a) - len(b)
        dims = list(a[:extra] if extra >= 0 else b[:-extra])
        for x, y in zip(a[max(extra, 0) :], b[max(-extra, 0) :], strict=True):
            if x == y or y == 1:
                dims.append(x)
            elif x == 1:
                dims.append(y)
            elif (holds := symbolic.broadcastable(x, y)) is False:
                shapes = f"{format_shape(a)} and {format_shape(b)}"
                message = f"{shapes} don't broadcast: dims differ, {x} and {y}"
                raise ContradictionError(Code.SHAPE_MISMATCH, message, x, y)
            else:
                self.note(holds)
                dims.append(symbolic.broadcast(x, y))
        return tuple(dims)


def causes_of(things: Iterable[Dim | Cause]) -> frozenset[Cause]:
    """The needs and opaque symbols among these; failing any, the input dims."""
    found: set[Cause] = set()
    for thing in things:
        if isinstance(thing, Expr):
            found.update(thing.symbols)
        elif isinstance(thing, Need):
            found.add(thing)
    return frozenset([c for c in found if isinstance(c, Need) or c.opaque] or found)


def _vagueness(dim: Dim) -> int:
    if isinstance(dim, int):
        return 0
    return (1 if isinstance(dim, Symbol) else 2) + 2 * dim.opaque
