"""Finding the fewest nodes that compute a size, or a vector of sizes, from what a graph has."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from graphopt.ir import DType, Node, Shape, Value, is_visible
from graphopt.ops import Fact
from graphopt.rewrite.rewriter import Rewriter
from graphopt.symbolic import INT64_MAX, Dim, Expr, product

SHAPE_RANGE_OPSET = 15
_LONGEST_RUN = 8
_LARGEST_EXPRESSION = 12

K = TypeVar("K", bound=Hashable)


class Step(NamedTuple):
    """A node yet to be made."""

    op_type: str
    operands: tuple[Recipe, ...]
    settings: tuple[tuple[str, Any], ...] = ()


class Literal(NamedTuple):
    numbers: int | tuple[Dim, ...]


Recipe: TypeAlias = Value | Step | Literal
_Place: TypeAlias = tuple[Value, int]


def parts_of(recipe: Recipe) -> Iterator[Recipe]:
    yield recipe
    if isinstance(recipe, Step):
        for operand in recipe.operands:
            yield from parts_of(operand)


def cost(recipe: Recipe) -> int:
    return len({part for part in parts_of(recipe) if isinstance(part, Step)})


def build(recipe: Recipe, edit: Rewriter) -> Value:
    made: dict[Step, Value] = {}

    def make(part: Recipe) -> Value:
        if isinstance(part, Value):
            return part
        if isinstance(part, Literal):
            return edit.constant(np.array(part.numbers, np.int64))
        if part not in made:
            made[part] = edit.add(part.op_type, *map(make, part.operands), **dict(part.settings))
        return made[part]

    return make(recipe)


class Catalog:
    """Where the sizes seen so far can be had. Of several places, the first that `at` can see.

    Whatever has an opaque symbol comes after the symbol's origin, and in the same loop trip, so
    a place that is visible is also valid.
    """

    at: Node

    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._values: dict[Hashable, _Place] = {}
        self._elements: dict[Dim, _Place] = {}  # Within a vector.
        self._runs: dict[Shape, _Place] = {}  # Within a tensor's shape.
        self._shapes: dict[Value, Shape] = {}
        self._vectors: dict[Value, Shape] = {}

    def add_value(self, value: Value, fact: Fact) -> None:
        """Offer a value that is known symbolically."""
        assert fact.symbolic is not None and fact.shape is not None
        elements = tuple(fact.symbolic.flat)
        self._offer(self._values, (fact.dtype, fact.shape, elements), value, 0)
        if fact.dtype is DType.INT64 and len(fact.shape) == 1:
            self._vectors[value] = elements
            for index, dim in enumerate(elements):
                self._offer(self._elements, dim, value, index)

    def add_tensor(self, value: Value, shape: Shape) -> None:
        """Offer a tensor whose shape may be read."""
        known = self._find(self._runs, shape)
        if known is not None and self._shapes[known[0]] == shape:
            return
        self._shapes[value] = shape
        for start in range(len(shape)):
            for end in range(start + 1, min(len(shape), start + _LONGEST_RUN) + 1):
                self._offer(self._runs, shape[start:end], value, start)
        if self._opset < SHAPE_RANGE_OPSET:
            self._runs[shape] = value, 0  # Here a part of a shape costs a second node.

    def twin(self, fact: Fact) -> Value | None:
        assert fact.symbolic is not None
        place = self._find(self._values, (fact.dtype, fact.shape, tuple(fact.symbolic.flat)))
        return None if place is None else place[0]

    def scalars(self, dim: Dim) -> Iterator[Recipe]:
        """Ways to compute one size, with rank 0."""
        if isinstance(dim, int):
            yield Literal(dim)
            return
        if place := self._find(self._values, (DType.INT64, (), (dim,))):
            yield place[0]
        if place := self._find(self._runs, (dim,)):
            yield Step("Gather", (self._whole_shape(place[0]), Literal(place[1])))
        if place := self._find(self._elements, dim):
            yield Step("Gather", (place[0], Literal(place[1])))
        if recipe := _arithmetic(dim, lambda part: _cheapest(self.scalars(part))):
            yield recipe

    def vectors(self, dims: Shape) -> Iterator[Recipe]:
        """Ways to compute a vector of sizes."""
        yield from self._in_one_piece(dims)
        if len(dims) > 1 and (pieces := self._pieces(dims)):
            yield Step("Concat", pieces, (("axis", 0),))

    def _in_one_piece(self, dims: Shape) -> Iterator[Recipe]:
        first = next((dim for dim in dims if isinstance(dim, Expr)), None)
        if first is None:
            yield Literal(dims)
            return
        if place := self._find(self._values, (DType.INT64, (len(dims),), dims)):
            yield place[0]
        if place := self._find(self._runs, dims):
            tensor, start = place
            if len(dims) == len(self._shapes[tensor]):
                yield Step("Shape", (tensor,))
            elif self._opset >= SHAPE_RANGE_OPSET:
                yield Step("Shape", (tensor,), (("start", start), ("end", start + len(dims))))
        if place := self._find(self._runs, (first,)):
            yield from _picked(self._whole_shape(place[0]), self._shapes[place[0]], dims)
        if place := self._find(self._elements, first):
            yield from _picked(place[0], self._vectors[place[0]], dims)
        if len(dims) == 1:
            if recipe := _arithmetic(first, lambda part: _cheapest(self._in_one_piece((part,)))):
                yield recipe
            if place := self._find(self._values, (DType.INT64, (), dims)):
                yield Step("Unsqueeze", (place[0],), (("axes", (0,)),))

    def _pieces(self, dims: Shape) -> tuple[Recipe, ...] | None:
        """Cover the vector from the left, each time with the run that costs least for a size."""
        pieces: list[Recipe] = []
        while dims:
            if numbers := tuple(takewhile(lambda dim: isinstance(dim, int), dims)):
                pieces.append(Literal(numbers))
                dims = dims[len(numbers) :]
                continue
            options = [
                (0 if recipe in pieces else cost(recipe) / _unknowns(dims[:length]), length, recipe)
                for length in range(min(len(dims) - (not pieces), _LONGEST_RUN), 0, -1)
                if isinstance(dims[length - 1], Expr)
                for recipe in self._in_one_piece(dims[:length])
            ]
            if not options:
                return None
            _, length, recipe = min(options, key=lambda option: option[0])
            pieces.append(recipe)
            dims = dims[length:]
        return tuple(pieces)

    def _whole_shape(self, tensor: Value) -> Recipe:
        shape = self._shapes[tensor]
        place = self._find(self._values, (DType.INT64, (len(shape),), shape))
        return Step("Shape", (tensor,)) if place is None else place[0]

    def _find(self, table: dict[K, _Place], key: K) -> _Place | None:
        place = table.get(key)
        return place if place is not None and is_visible(place[0], self.at) else None

    def _offer(self, table: dict[K, _Place], key: K, value: Value, index: int) -> None:
        if self._find(table, key) is None:
            table[key] = value, index


def _unknowns(dims: Shape) -> int:
    return sum(isinstance(dim, Expr) for dim in dims)


def _cheapest(recipes: Iterator[Recipe]) -> Recipe | None:
    return min(recipes, key=cost, default=None)


def _picked(vector: Recipe, elements: Shape, dims: Shape) -> Iterator[Recipe]:
    if all(dim in elements for dim in dims):
        yield Step("Gather", (vector, Literal(tuple(map(elements.index, dims)))))


def _arithmetic(dim: Expr, recipe_for: Callable[[Dim], Recipe | None]) -> Recipe | None:
    """A polynomial as one sum or product of two simpler ones."""
    factors, coefficient = dim.terms[-1]
    if dim.size > _LARGEST_EXPRESSION or max(abs(dim.const), abs(coefficient)) > INT64_MAX:
        return None
    last = product(factors)
    operands: tuple[Dim, Dim]
    if dim.const:
        op_type, operands = "Add", (dim - dim.const, dim.const)
    elif len(dim.terms) > 1:
        op_type, operands = "Add", (dim - last * coefficient, last * coefficient)
    elif coefficient != 1:
        op_type, operands = "Mul", (last, coefficient)
    elif len(factors) > 1:
        op_type, operands = "Mul", (product(factors[:-1]), factors[-1])
    else:
        return None
    if any(isinstance(part, Expr) and part.size > dim.size for part in operands):
        return None  # The algebra chose another form, from which this might never end.
    left, right = map(recipe_for, operands)
    return None if left is None or right is None else Step(op_type, (left, right))
