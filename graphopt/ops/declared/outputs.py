"""The shape rule of a declared operator: expressions of input shapes and integer attributes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphopt.findings import Code, UsageError
from graphopt.ir import DType, Shape, TensorType
from graphopt.ops.core.fact import Fact, Need
from graphopt.ops.core.rules import Rule
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.table import Result
from graphopt.symbolic import Dim, at_most, parse, symbol

_DATA_DEPENDENT = "?"
_SLICE = re.compile(r"\s*(\w+)\[\s*(-?\d{1,9})?\s*:\s*(-?\d{1,9})?\s*\]\s*")


class Axes(NamedTuple):
    """A run of one input's dims."""

    input: int
    axes: slice


Entry: TypeAlias = str | Axes


class Output(NamedTuple):
    dtype: DType | int  # Or the index of the input whose type it has.
    like: tuple[int, ...] = ()  # The inputs whose shapes broadcast to it.
    dims: tuple[Entry, ...] | None = None


class Signature(NamedTuple):
    inputs: Sequence[str]
    defaults: Mapping[str, Any]

    def position(self, name: str) -> int:
        """`input` is the first one, whatever else it is called."""
        name = name.strip()
        if name not in self.inputs and name != "input":
            raise UsageError.unknown("input", name, self.inputs)
        return self.inputs.index(name) if name in self.inputs else 0

    def entry(self, written: object) -> Entry:
        """One element of a declared shape, checked as far as it can be without a node."""
        if type(written) is int and written >= 0:
            return str(written)
        if not isinstance(written, str):
            raise UsageError(f'a dim is a size, an expression in quotes or "?", not {written}')
        if match := _SLICE.fullmatch(written):
            start, stop = (None if end is None else int(end) for end in match.groups()[1:])
            return Axes(self.position(match[1]), slice(start, stop))

        def resolve(name: str) -> Dim:
            if name in self.inputs:
                raise UsageError(f"'{name}' is an input: write {name}[0] for one of its dims")
            return symbol(name)

        if written != _DATA_DEPENDENT:
            try:
                parse(written, resolve)
            except ValueError as error:
                raise UsageError(str(error)) from None
        return written


class _UnknownRankError(Exception):
    def __init__(self, fact: Fact) -> None:
        self.causes = fact.causes


def shape_rule_for(signature: Signature, outputs: Sequence[Output]) -> Rule[Result | list[Result]]:
    def rule(op: Site, *_: Fact | None) -> Result | list[Result]:
        use = _Use(op, signature)
        declared = [*outputs, *[Output(DType.UNDEFINED)] * len(op.node.outputs)]
        return [use.fact(index, declared[index]) for index in range(len(op.node.outputs))]

    return Rule(rule)


class _Use(NamedTuple):
    """A declaration applied to one node."""

    op: Site
    signature: Signature

    def fact(self, index: int, output: Output) -> Fact:
        dtype = output.dtype if isinstance(output.dtype, DType) else self._input(output.dtype).dtype
        causes = None
        try:
            if output.like:
                return Fact(TensorType(dtype, self.op.broadcast(*map(self._shape, output.like))))
            if output.dims is not None:
                return Fact(TensorType(dtype, self._dims(index, output.dims)))
        except _UnknownRankError as error:
            causes = error.causes
        own = frozenset([Need(self.op.node.outputs[index], "shape")])
        return Fact(TensorType(dtype, None), causes=causes or own)

    def _dims(self, output: int, entries: Sequence[Entry]) -> Shape:
        dims: list[Dim] = []
        for entry in entries:
            if isinstance(entry, Axes):
                dims += self._shape(entry.input)[entry.axes]
            elif entry == _DATA_DEPENDENT:
                dims.append(self.op.data_dependent(len(dims), output=output))
            else:
                try:
                    dims.append(parse(entry, self._resolve))
                except ValueError as error:
                    raise ContradictionError(Code.INVALID_NODE, f"as declared, {error}") from None
                self.op.require(at_most(0, dims[-1]), "as declared, a dim would be {}", dims[-1])
        return tuple(dims)

    def _resolve(self, text: str) -> Dim:
        name, _, subscript = text.removesuffix("]").partition("[")
        found: Any
        if subscript and (name in self.signature.inputs or name == "input"):
            found = self._shape(self.signature.position(name))
        else:
            found = self.op.attr(name, self.signature.defaults.get(name))
        if found is None:
            raise ValueError(f"'{name}' is neither an input nor an attribute of the node")
        if subscript:
            if not isinstance(found, tuple | list) or not -len(found) <= int(subscript) < len(
                found
            ):
                raise ValueError(f"{text} is out of range")
            found = found[int(subscript)]
        if not isinstance(found, Dim):
            raise ValueError(f"{text} must be an integer")
        return found

    def _input(self, index: int) -> Fact:
        if (fact := self.op.fact(index)) is None:
            message = f"its declaration reads input {index}, which the node doesn't have"
            raise ContradictionError(Code.INVALID_NODE, message)
        return fact

    def _shape(self, index: int) -> Shape:
        fact = self._input(index)
        if fact.shape is None:
            raise _UnknownRankError(fact)
        return fact.shape
