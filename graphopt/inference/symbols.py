"""The symbols of one model: its input dims, and one for each thing that isn't known."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from graphopt.findings import FileError
from graphopt.ir import Array, Graph, Node, Type, Value, tensors_in, type_from_proto
from graphopt.ops import Cause, Fact, Need
from graphopt.ops.core.evaluation import MAX_CAUSES, MAX_INFERRED_RANK
from graphopt.options.assumptions import Assumption
from graphopt.symbolic import (
    INT64_MAX,
    Dim,
    Expr,
    Symbol,
    bounds,
    maximum,
    nominally,
    parse,
    symbol,
    symbols_of,
)

# Exporters write these for "some size", on dims that have nothing to do with each other.
_ANONYMOUS = frozenset({"", "?", "*", "-1", "None", "none", "null"})
# Optimum calls the length of a mask so, however many tokens are new. Within an expression, that
# would read as a sum, and be false.
_MISNOMER = re.compile(r"past_\w*length \+ 1")
_NOT_IN_NAMES = re.compile(r"\W+", re.ASCII)
_RESERVED = frozenset({"min", "max", *keyword.kwlist})


class Origin(NamedTuple):
    """Where and why a symbol arose."""

    kind: Literal["input", "dim", "element", "size"]  # "size" is max(element, 0).
    value: Value
    position: int  # The axis, or the index of the element.
    causes: frozenset[Cause]
    reason: str  # Completes "this dim ...".


class Symbols:
    """Without the assumption that one name is one size, each axis of an input has a symbol of its
    own. Those of one name are namesakes: they read alike, and are pinned together.
    """

    def __init__(
        self,
        graph: Graph,
        assumed: Assumption,
        for_rewriting: bool,
        is_never_zero: Callable[[Dim], bool],
    ) -> None:
        self.is_never_zero = is_never_zero  # In a run that succeeds.
        self.replaced: dict[Symbol, Dim] = {}  # Single namesakes that are known to be another size.
        self._assumed = assumed
        self.for_rewriting = for_rewriting
        self._axes: dict[str, dict[tuple[Value, int], int]] = {}  # By name, each with its number.
        self._nominals: dict[Hashable, int] = {}
        self._declared: set[str] = set()  # The names of the inputs' dims, as the file has them.
        self.origins: dict[str, Origin] = {}
        self.pinned: dict[str, int] = {}
        self.limits: dict[str, tuple[int, Dim]] = {}  # Of generated symbols that are pinned.
        self._names: dict[Hashable, str] = {}
        self._given: dict[str, str] = {}  # The author's spelling of an input dim's name.
        self._missing: dict[str, frozenset[Need]] = {}
        self._taken = set(_RESERVED)
        self._counts: dict[str, int] = {}
        for value in graph.inputs:
            if value.info is not None:
                type_from_proto(value.info.type, self._reserve)

    def input_type(self, value: Value) -> Type:
        """The declared type of a model input, in which every dim has a name."""
        assert value.info is not None
        is_tensor = value.info.type.HasField("tensor_type")

        def named(given: str, axis: int) -> Dim:
            if is_tensor or given not in _ANONYMOUS:
                return self.input_dim(value, axis, given)
            causes = frozenset([Need(value, "shape")])
            return self.dim(value, axis, causes, "is not declared", 0, INT64_MAX)

        type_ = type_from_proto(value.info.type, named)
        if any(len(tensor.shape or ()) > MAX_INFERRED_RANK for tensor in tensors_in(type_)):
            limit = f"past the limit of {MAX_INFERRED_RANK}"
            raise FileError(f"the input '{value.name}' declares a number of dims {limit}")
        return type_

    def input_dim(self, value: Value, axis: int, given: str = "") -> Dim:
        """A dim of a model input. `given` is its name in the file."""
        name = self.name_for(value, axis) if given in _ANONYMOUS else self._adopt(given)
        if name not in self.origins:
            causes = frozenset([Need(value, "shape")])
            self.origins[name] = Origin("input", value, axis, causes, "is an input dim")
        if name in self.pinned:
            return self.pinned[name]
        if name == f"({given})" and (size := self._from_parts(given)) is not None:
            return size
        axes = self._axes.setdefault(name, {})
        shared = Assumption.DIM_NAMES in self._assumed
        own = self._input_symbol(name, 0 if shared else axes.setdefault((value, axis), len(axes)))
        return self.replaced.get(own, own)

    def meaning_of(self, text: str) -> Dim | None:
        """A declared dim as an expression of the input dims, if it is one."""
        if text in self._declared and text not in _ANONYMOUS:
            name = self._adopt(text)
            if name in self.pinned:
                return self.pinned[name]
            parts = self._from_parts(text) if name == f"({text})" else None
            return self._input_symbol(name) if parts is None else parts
        return self._parsed(text)

    def authored(self, given: str) -> Symbol | None:
        """The input dim that the file calls so, whether or not it is pinned."""
        name = self._names.get(given)
        return None if name is None else self._input_symbol(name)

    def is_authored(self, dim: Expr) -> bool:
        """Whether the text of a dim means something to a reader of the unchanged inputs."""
        if isinstance(dim, Symbol):
            return dim.opaque or dim.name in self._given
        return all(s.opaque or self._spelled_as_given(s.name) for s in dim.symbols)

    def dim(
        self, value: Value, axis: int, causes: frozenset[Cause], reason: str, lo: int, hi: Dim
    ) -> Dim:
        origin = Origin("dim", value, axis, causes, reason)
        return self._symbol(self.name_for(value, axis), origin, lo, hi)

    def name_for(self, value: Value, axis: int) -> str:
        """What a variable's dim is called if it has no other name."""
        return self._name((value, axis), f"{value.name}_dim{axis}")

    def trips(self, value: Value, causes: frozenset[Cause], reason: str, lo: int, hi: Dim) -> Dim:
        """The symbol for the trip count of the loop that produces `value`."""
        name = self._name((value, "trips"), f"{value.name}_trips")
        return self._symbol(name, Origin("dim", value, 0, causes, reason), lo, hi)

    def elements(
        self,
        value: Value,
        fact: Fact,
        limits: tuple[int, int] | None = None,
        *,
        reader: Node | None = None,
    ) -> Array:
        """A placeholder for each element of an unknown integer or boolean tensor.

        A mutable one may be overwritten between two reads, so each reader gets its own.
        """
        count, causes = fact.size, frozenset([Need(value, "value")])
        assert count is not None
        lo, hi = limits or fact.dtype.limits
        array = np.empty(count, dtype=object)
        for index in range(count):
            stem = value.name if count == 1 else f"{value.name}_{index}"
            origin = Origin("element", value, index, causes, "is known only at run time")
            key = value, "element", index, reader if value.mutable else None
            array[index] = self._symbol(self._name(key, stem), origin, lo, hi)
        return array.reshape(fact.shape)

    def size(self, number: Expr) -> Dim:
        origin = self.origins[number.name] if isinstance(number, Symbol) else None
        if origin is None or origin.kind != "element":
            return maximum(number, 0)
        name = self._name((str(number), "size"), f"{number}_size")
        return self._symbol(name, origin._replace(kind="size"), 0, number.hi)

    def nominal(self, dim: Dim, key: Hashable, sources: Sequence[Dim]) -> Dim | None:
        """For rewriting, a size that only reads as `dim`. None if it depends on the data."""
        if not self.for_rewriting or not (found := symbols_of(sources)):
            return dim
        if any(each.opaque for each in found):
            return None
        number = self._nominals.setdefault(key, len(self._nominals))
        return nominally(dim, number, min(found, key=lambda each: each.key))

    def text(self, dim: Dim) -> str:
        """How to write a dim. An input dim on its own keeps the name that its author gave."""
        text = str(dim)
        return self._given.get(text, text)

    def find(self, name: str) -> str | None:
        """The symbol that goes by this name, in the author's spelling or in ours."""
        name = self._names.get(name, name)
        return name if name in self.origins else None

    def names(self) -> list[str]:
        """Every symbol, in its author's spelling."""
        return [self._given.get(name, name) for name in self.origins]

    def missing(self, causes: Iterable[Cause]) -> frozenset[Need]:
        """The shapes and values behind these causes."""
        needs: set[Need] = set()
        for cause in causes:
            needs.update([cause] if isinstance(cause, Need) else self._missing_of(cause.name))
        return frozenset(needs)

    def _missing_of(self, name: str) -> frozenset[Need]:
        known, stack, entered = self._missing, [name], set()
        while name not in known:
            origin = self.origins[current := stack[-1]]
            behind = [
                c.name for c in origin.causes if isinstance(c, Symbol) and c.name not in known
            ]
            if behind and current not in entered:
                entered.add(current)
                stack += (other for other in behind if other not in entered)
                continue
            # A symbol that is still open is a cause of itself, by way of a loop.
            settled = (c for c in origin.causes if isinstance(c, Need) or c.name in known)
            needs = self.missing(settled)
            manageable = 0 < len(needs) <= MAX_CAUSES
            known[stack.pop()] = needs if manageable else frozenset([Need(origin.value, "shape")])
        return known[name]

    def _symbol(self, name: str, origin: Origin, lo: int, hi: Dim) -> Dim:
        if self.origins.setdefault(name, origin) != origin:
            self.origins[name] = origin
            self._missing.clear()
        if name in self.pinned:
            self.limits[name] = lo, hi
            return self.pinned[name]
        return lo if lo == hi else symbol(name, lo, hi, opaque=True)

    def _input_symbol(self, name: str, namesake: int = 0) -> Symbol:
        return symbol(name, int(Assumption.NONEMPTY in self._assumed), namesake=namesake)

    def _from_parts(self, given: str) -> Dim | None:
        """The size of an input dim that is named as a formula of others, such as `past + seq`.

        Nothing enforces that, so rewrites take it only from the user's pins.
        """
        size = self._parsed(given)
        if size is None or bounds(size)[0] < 0:
            return None
        return None if self.for_rewriting and not isinstance(size, int) else size

    def _parsed(self, text: str) -> Dim | None:
        def resolve(part: str) -> Dim:
            if part not in self._declared or part in _ANONYMOUS:
                raise ValueError(part)
            name = self._adopt(part)
            return self.pinned.get(name, self._input_symbol(name))

        try:
            return parse(str(text), resolve)
        except ValueError:
            return None

    def _spelled_as_given(self, name: str) -> bool:
        given = self._given.get(name)
        return given is not None and name in (given, f"({given})")

    def _reserve(self, given: str, axis: int) -> Dim:
        self._taken.add(given)
        self._declared.add(given)
        return 0

    def _adopt(self, given: str) -> str:
        """The name under which an author's dim can stand in an expression."""
        if given in self._names:
            return self._names[given]
        if given.isidentifier() and given not in _RESERVED:
            name = self._names[given] = given
        elif _is_arithmetic(given) and not _MISNOMER.fullmatch(given):
            name = self._names[given] = f"({given})"
        else:
            name = self._name(given, given)
        self._given[name] = given
        return name

    def _name(self, key: Hashable, stem: str) -> str:
        if (name := self._names.get(key)) is None:
            name = stem = _NOT_IN_NAMES.sub("_", stem).strip("_") or "unnamed"
            if stem[0].isdigit():
                name = stem = f"v{stem}"
            while name in self._taken:
                self._counts[stem] = self._counts.get(stem, 1) + 1
                name = f"{stem}_{self._counts[stem]}"
            self._taken.add(name)
            self._names[key] = name
        return name


def _is_arithmetic(text: str) -> bool:
    if len(text) > 200 or not re.fullmatch(r"[\w +*/%()-]+", text, re.ASCII):
        return False
    try:
        return isinstance(ast.parse(text, mode="eval").body, ast.BinOp)
    except SyntaxError:
        return False
