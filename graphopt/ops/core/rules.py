"""Calling a rule. Its parameters' annotations declare which shapes and values it depends on.

After the `Site` comes one parameter for each input, in order; `*rest` takes the remaining ones.

    Shape   the input's shape
    Ints    its value, as a flat tuple of integers
    Dims    the same, but elements may be symbolic: sizes, or placeholders for unknown integers
    Array   its value: a NumPy array, or an object array in a symbolic kernel
    Fact    whatever is known, even nothing; the rule runs regardless

`X | None` marks an optional input. Where an `Ints` or `Dims` input is absent, the attribute of
the parameter's name stands in, so that one rule serves the opsets before and after the move.
A rule runs only when all that it declares is known. Otherwise that is its missing set.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

from graphopt.findings import Code
from graphopt.ir import Array, Shape, TensorType, tensors_in
from graphopt.ops.core.fact import NO_INPUT, Cause, Fact
from graphopt.ops.core.site import ContradictionError, Site, causes_of
from graphopt.symbolic import Dim

R = TypeVar("R")

Ints: TypeAlias = Annotated[tuple[int, ...], "value"]
Dims: TypeAlias = Annotated[tuple[Dim, ...], "value"]

_Reader: TypeAlias = Callable[[Site, int], Any]  # Returns None for what isn't known.


def plain(dims: Sequence[Dim]) -> Ints | None:
    """The same dims, if all are plain numbers."""
    numbers = tuple([dim for dim in dims if isinstance(dim, int)])
    return numbers if len(numbers) == len(dims) else None


def _shape(site: Site, index: int) -> Shape | None:
    fact = site.facts[index]
    if fact.shape is None and not isinstance(fact.type, TensorType):
        raise ContradictionError(Code.TYPE_MISMATCH, f"input {index} is {fact.type}, not a tensor")
    return fact.shape


def _dims(site: Site, index: int) -> Dims | None:
    elements = site.elements(index)
    return None if elements is None else tuple(elements.flat)


def _ints(site: Site, index: int) -> Dims | None:
    return None if site.facts[index].constant is None else _dims(site, index)


def _array(site: Site, index: int) -> Array | None:
    constant = site.facts[index].constant
    return None if constant is None else constant.numpy()


def _fact(site: Site, index: int) -> Fact:
    return site.facts[index]


_READERS: dict[Any, _Reader] = {Shape: _shape, Ints: _ints, Dims: _dims, Array: _array, Fact: _fact}


class Rule(Generic[R]):
    __slots__ = ("_parameters", "_rest", "function", "symbolic")

    def __init__(self, function: Callable[..., R], *, symbolic: bool = False) -> None:
        self.function = function
        self.symbolic = symbolic
        self._parameters: list[tuple[_Reader, str, bool]] | None = None
        self._rest: tuple[_Reader, str, bool] | None = None

    def arguments(self, site: Site) -> list[Any] | None:
        """What to call the function with, or None if some of it is unknown."""
        facts, arguments = site.facts, [site]
        count = len(facts)
        for index, (read, name, optional) in enumerate(self._declared(count)):
            if index < count and facts[index] is not NO_INPUT:
                if (argument := read(site, index)) is None:
                    return None
            else:
                argument = site.attr(name) if read is _ints or read is _dims else None
                if argument is None and not optional:
                    message = f"the input '{name}' (number {index}) is missing"
                    raise ContradictionError(Code.INVALID_NODE, message)
                if isinstance(argument, int):
                    argument = (argument,)
            arguments.append(argument)
        return arguments

    def dependencies(self, count: int) -> list[tuple[int, bool]]:
        """For a node with that many inputs: the index of each one read, and whether by value."""
        declared = enumerate(self._declared(count)[:count])
        return [(index, read is not _shape and read is not _fact) for index, (read, *_) in declared]

    def causes(self, site: Site) -> frozenset[Cause]:
        """All that is unknown among the things that the rule depends on."""
        things: list[Dim | Cause] = []
        for index, by_value in self.dependencies(len(site.facts)):
            fact = site.facts[index]
            if by_value and (lacking := site.value_causes(index)):
                things += lacking
                continue
            things += fact.causes
            things += (dim for tensor in tensors_in(fact.type) for dim in tensor.shape or ())
            if by_value and fact.symbolic is not None:
                things += fact.symbolic.flat
        return causes_of(things)

    def _declared(self, count: int) -> list[tuple[_Reader, str, bool]]:
        parameters = self._parameters
        if parameters is None:
            parameters = self._read_signature()
        return parameters + [self._rest] * (count - len(parameters)) if self._rest else parameters

    def _read_signature(self) -> list[tuple[_Reader, str, bool]]:
        # Put off until the first call, since a model uses few of the operators.
        code, annotations = self.function.__code__, self.function.__annotations__

        def parameter(name: str) -> tuple[_Reader, str, bool]:
            read, optional = _reader(annotations.get(name), self.function)
            return Site.elements if read is _array and self.symbolic else read, name, optional

        if code.co_flags & _HAS_VARARGS:
            self._rest = parameter(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        self._parameters = [parameter(name) for name in code.co_varnames[1 : code.co_argcount]]
        return self._parameters


_HAS_VARARGS = 0x04
_BY_NAME: dict[str, _Reader] = {
    "Shape": _shape,
    "Ints": _ints,
    "Dims": _dims,
    "Array": _array,
    "Fact": _fact,
}


def _reader(annotation: Any, function: Callable[..., Any]) -> tuple[_Reader, bool]:
    if isinstance(annotation, str):
        name = annotation.removesuffix(" | None")
        read, optional = _BY_NAME.get(name.rpartition(".")[2]), name != annotation
    else:
        optional = type(None) in typing.get_args(annotation)
        read = _READERS.get(typing.get_args(annotation)[0] if optional else annotation)
    if read is None:
        raise TypeError(f"annotate the inputs of {function.__name__} as one of {list(_BY_NAME)}")
    return read, optional
