"""What is known of one variable: its type and shape, and perhaps its value."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from graphopt.ir import UNKNOWN_TYPE, Array, DType, Shape, Tensor, TensorType, Type, Value
from graphopt.symbolic import Symbol

MAX_TRACKED_ELEMENTS = 1024
"""Inference computes values up to this size. Larger ones are left to constant folding."""

MAX_SYMBOLIC_ELEMENTS = 64
"""Values that depend on symbols are followed up to this size, which any shape fits."""

_INDEX_TYPES = (DType.INT64, DType.INT32, DType.BOOL)


class Need(NamedTuple):
    """The shape or the value of a variable, as something that the user could supply."""

    variable: Value
    what: Literal["shape", "value"]


Cause: TypeAlias = Need | Symbol
"""A reason for not knowing. A symbol stands for the causes that its origin records."""

NO_CAUSES: frozenset[Cause] = frozenset()


class Fact:
    """Immutable. At most one of `constant` and `symbolic` is set.

    `symbolic` is an object array. Integers and booleans (as 0 and 1) are held as dims; floats
    as Python floats, or as objects that have `symbols` and compare by content.
    """

    __slots__ = ("causes", "constant", "dtype", "shape", "symbolic", "type")
    dtype: DType  # UNDEFINED, and `shape` None, for anything but a tensor.
    shape: Shape | None

    def __init__(
        self,
        type_: Type,
        constant: Tensor | None = None,
        symbolic: Array | None = None,
        causes: frozenset[Cause] = NO_CAUSES,
    ) -> None:
        self.type = type_
        self.dtype, self.shape = type_ if isinstance(type_, TensorType) else UNKNOWN_TYPE
        self.constant = constant
        self.symbolic = symbolic
        self.causes = causes  # Why a rank is unknown. An unknown dim is a symbol, with its own.

    @staticmethod
    def of(tensor: Tensor) -> Fact:
        return Fact(TensorType(tensor.dtype, tensor.shape), tensor if tensor.available else None)

    def __repr__(self) -> str:
        if self.symbolic is not None:
            return f"{self.type} = {self.symbolic.tolist()}"
        return str(self.type)

    @property
    def size(self) -> int | None:
        """The number of elements, where that is a plain number."""
        if self.shape is None:
            return None
        size = 1
        for dim in self.shape:
            if not isinstance(dim, int):
                return None
            size *= dim
        return size

    @property
    def symbols(self) -> frozenset[Symbol]:
        """Those in the value."""
        elements = () if self.symbolic is None else self.symbolic.flat
        return frozenset(s for element in elements for s in getattr(element, "symbols", ()))

    @property
    def takes_placeholders(self) -> bool:
        """Whether this is an unknown value that is small enough to get a symbol an element."""
        if self.dtype not in _INDEX_TYPES or self.constant is not None or self.symbolic is not None:
            return False
        size = self.size
        return size is not None and size <= MAX_SYMBOLIC_ELEMENTS

    def same_as(self, other: Fact) -> bool:
        if self is other:
            return True
        if self.type != other.type or self.causes != other.causes or type(self) is not type(other):
            return False
        if self.constant is not other.constant:
            ours, theirs = self.constant, other.constant
            if ours is None or theirs is None or ours.size > MAX_TRACKED_ELEMENTS:
                return False
            return ours.same_data(theirs)
        if self.symbolic is None or other.symbolic is None:
            return self.symbolic is other.symbolic
        return bool(self.symbolic.tolist() == other.symbolic.tolist())


class Copy(Fact):
    """As an Expand's result: it adds nothing, so it holds the elements of its input."""

    __slots__ = ()


NO_INPUT = Fact(UNKNOWN_TYPE)
"""The fact of an optional input that is left out."""
