"""Which part of each of the original's inputs a rank takes, and how its outputs fit together."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from graphopt.findings import UsageError
from graphopt.inference import Inference
from graphopt.ir import Shape, Value, format_shape
from graphopt.options.sharding import Sharding
from graphopt.replica.pairing import collective_of
from graphopt.symbolic import Dim, Symbol, exact_div, symbols_of

Span: TypeAlias = tuple[Fraction, Fraction]
Portion: TypeAlias = Mapping[int, Span]  # Of each axis that is cut, from where to where.

MAX_RANKS = 1024
_MAX_CUT_AXES = 4
_SPLIT = re.compile(r"(.+?):(-?\d+)(?::(\d{1,4}(?:,\d{1,4})+))?")
_JOIN = re.compile(r"(.+):(-?\d+|sum)")


class InterfaceError(Exception):
    """The ranks' inputs or outputs don't fit the original's."""


class Input(NamedTuple):
    value: Value
    twins: list[Value | None]  # On each rank that takes it.
    portions: list[Portion]
    shape: Shape  # As the original declares it.


class Output(NamedTuple):
    name: str
    places: dict[int, int]  # On each rank that gives it, its place among the outputs.
    join: int | str | None  # The axis or "sum", if the user says.


class Interface:
    """Raises InterfaceError, and UsageError for options that don't fit."""

    def __init__(self, original: Inference, ranks: Sequence[Inference], said: Sharding) -> None:
        self.original, self.ranks = original, ranks
        self.sizes: dict[Symbol, int] = {}  # The original's dims that the ranks fix.
        self.multiples: dict[Dim, int] = {}  # Those that the ranks divide, and by what.
        graph = original.model.graph
        fed = [value for value in graph.inputs if value.initializer is None]
        twins = [self._twins(fed, rank) for rank in range(len(ranks))]
        splits = self._splits(fed, said.split)
        self.inputs = [
            self._input(value, [each.get(value) for each in twins], splits) for value in fed
        ]
        self.outputs = list(self._outputs(said.join))
        for rank in dict.fromkeys(ranks):
            self._note_scattered_dims(rank)

    def _twins(self, fed: list[Value], rank: int) -> dict[Value, Value]:
        theirs = [v for v in self.ranks[rank].model.graph.inputs if v.initializer is None]
        places = _paired([v.name for v in fed], [v.name for v in theirs])
        for place, value in enumerate(theirs):
            if place not in places.values():
                raise InterfaceError(
                    f"rank {rank} has an input that the original lacks: {value.name}"
                )
        return {fed[ours]: theirs[place] for ours, place in places.items()}

    def _splits(self, fed: list[Value], texts: Sequence[str]) -> dict[object, list[int]]:
        """Each rank's part, by input and axis; a named dim is split wherever it occurs."""
        splits: dict[object, list[int]] = {}
        for text in texts:
            if (found := _SPLIT.fullmatch(text)) is None:
                raise UsageError(f"--split takes NAME:AXIS or NAME:AXIS:0,0,1,1, not '{text}'")
            parts = [*map(int, found[3].split(","))] if found[3] else []
            if parts and (len(parts) != len(self.ranks) or {*parts} != {*range(max(parts) + 1)}):
                problem = f"needs a part for each of the {len(self.ranks)} ranks, numbered from 0"
                raise UsageError(f"--split {text} {problem}")
            for name in _named(found[1], [value.name for value in fed], "input"):
                value = next(value for value in fed if value.name == name)
                shape, axis = self.original.fact(value).shape or (), int(found[2])
                if not -len(shape) <= axis < len(shape):
                    raise UsageError(f"--split {text}: {name} is {format_shape(shape)}")
                size = shape[axis]
                splits[size if isinstance(size, Symbol) else (value, axis % len(shape))] = parts
        return splits

    def _input(
        self, value: Value, twins: list[Value | None], splits: Mapping[object, list[int]]
    ) -> Input:
        fact, count = self.original.fact(value), len(twins)
        shape, shapes = list(fact.shape or ()), []
        for rank, twin in enumerate(twins):
            own = fact if twin is None else self.ranks[rank].fact(twin)
            if own.dtype is not fact.dtype or len(own.shape or shape) != len(shape):
                raise InterfaceError(f"{value.name} is {fact.type}, but {own.type} on rank {rank}")
            shapes.append(list(own.shape or shape))
        stated: dict[int, list[int]] = {}
        for axis, size in enumerate(shape):
            parts = splits.get(size if isinstance(size, Symbol) else (value, axis))
            lengths = [each[axis] for each in shapes]
            shape[axis], lengths = self._unified(size, lengths, parts)
            for each, length in zip(shapes, lengths, strict=True):
                each[axis] = length
            if parts is not None and lengths == [shape[axis]] * count and count > 1:
                raise UsageError(f"--split: the ranks take all of axis {axis} of {value.name}")
            if parts:
                stated[axis] = parts
        agreeing = (
            portions
            for portions in tilings(tuple(shape), [*map(tuple, shapes)])
            if all(_indices(portions, axis) == parts for axis, parts in stated.items())
        )
        if (portions := next(agreeing, None)) is None:
            theirs = ", ".join(dict.fromkeys(format_shape(tuple(each)) for each in shapes))
            whole = format_shape(tuple(shape))
            raise InterfaceError(
                f"the ranks take {value.name} as {theirs}, which doesn't make up {whole}"
            )
        return Input(value, twins, portions, fact.shape or ())

    def _unified(
        self, size: Dim, lengths: list[Dim], parts: list[int] | None
    ) -> tuple[Dim, list[Dim]]:
        """One dim of the original and of each rank, in terms that can be compared."""
        count = 1 if parts is None else max(parts, default=len(lengths) - 1) + 1
        numbers = [length for length in lengths if isinstance(length, int)]
        if len(numbers) == len(lengths):
            if not isinstance(size, Symbol):
                return size, lengths
            total = numbers[0] * count if len(set(numbers)) == 1 else sum(numbers)
            return self.sizes.setdefault(size, total), lengths
        if isinstance(size, Symbol) and not numbers:
            self.multiples[size] = math.lcm(self.multiples.get(size, 1), count)
            return size * count, [size] * len(lengths)
        whole = (
            self.sizes.setdefault(size, numbers[0] * count) if isinstance(size, Symbol) else size
        )
        return whole, [length if isinstance(length, int) else whole // count for length in lengths]

    def _outputs(self, joins: Sequence[str]) -> Iterator[Output]:
        names = [port.name for port in self.original.model.graph.ports]
        said: dict[str, int | str] = {}
        for text in joins:
            if (found := _JOIN.fullmatch(text)) is None:
                raise UsageError(f"--join takes NAME:AXIS or NAME:sum, not '{text}'")
            how = found[2] if found[2] == "sum" else int(found[2])
            said |= dict.fromkeys(_named(found[1], names, "output"), how)
        paired = [_paired(names, [p.name for p in rank.model.graph.ports]) for rank in self.ranks]
        for index, name in enumerate(names):
            places = {rank: each[index] for rank, each in enumerate(paired) if index in each}
            if not places:
                raise InterfaceError(f"no rank has the output {name}")
            yield Output(name, places, said.get(name))

    def _note_scattered_dims(self, rank: Inference) -> None:
        """A dim that a collective cuts must be a multiple of the number of parts."""
        number, count = self.ranks.index(rank), len(self.ranks)
        for node in rank.nodes():
            exchange = collective_of(node)
            if exchange is None or exchange.kind not in ("reduce_scatter", "scatter", "all_to_all"):
                continue
            shape = rank.fact(node.inputs[0]).shape if node.inputs else None
            parts, axis = len(exchange.group_of(number, count) or range(count)), exchange.axis or 0
            if not shape or not -len(shape) <= axis < len(shape):
                continue
            if exact_div(shape[axis], parts) is None:
                self._require_multiple(rank, symbols_of([shape[axis]]), parts)

    def _require_multiple(self, rank: Inference, dims: frozenset[Symbol], parts: int) -> None:
        for _, twins, portions, shape in self.inputs:
            twin, portion = twins[self.ranks.index(rank)], portions[self.ranks.index(rank)]
            theirs = () if twin is None else rank.fact(twin).shape or ()
            for axis, (size, own) in enumerate(zip(shape, theirs, strict=False)):
                if own in dims and isinstance(size, Symbol):
                    start, stop = portion.get(axis, (0, 1))
                    needed = parts * Fraction(stop - start).denominator
                    self.multiples[size] = math.lcm(self.multiples.get(size, 1), needed)


def tilings(
    whole: Shape, shapes: Sequence[Shape], axis: int | None = None
) -> Iterator[list[Portion]]:
    """Each way in which ranks with these shapes may hold the whole, the most usual first.

    Equal parts lie on a grid, over which the ranks are numbered in some order of its axes.
    """
    if any(len(shape) != len(whole) for shape in shapes):
        return
    cut = [i for i, size in enumerate(whole) if any(shape[i] != size for shape in shapes)]
    stated = axis is None or (-len(whole) <= axis < len(whole) and whole[axis] == 0)
    if not stated and cut != [axis if axis is None or axis >= 0 else axis + len(whole)]:
        return
    if len(set(shapes)) > 1:
        ends = [*itertools.accumulate((shape[cut[0]] for shape in shapes), initial=0)]
        total = whole[cut[0]]
        if len(cut) == 1 and isinstance(total, int) and total and ends[-1] == total:
            bounds = [Fraction(end, total) for end in ends if isinstance(end, int)]
            yield [{cut[0]: span} for span in itertools.pairwise(bounds)]
        return
    ratios = {i: exact_div(whole[i], shapes[0][i]) for i in cut}
    grid = {i: ratio for i, ratio in ratios.items() if isinstance(ratio, int) and ratio > 1}
    copies, rest = divmod(len(shapes), math.prod(grid.values()))
    if len(grid) < len(cut) or rest or len(grid) > _MAX_CUT_AXES:
        return
    counts = grid | ({-1: copies} if copies > 1 and grid else {})
    for order in itertools.permutations(counts):
        places = itertools.product(*(range(counts[i]) for i in order))
        portions: list[Portion] = [
            {
                i: (Fraction(at, grid[i]), Fraction(at + 1, grid[i]))
                for i, at in zip(order, place, strict=True)
                if i >= 0
            }
            for place in places
        ]
        yield portions if grid else portions * copies


def _indices(portions: list[Portion], axis: int) -> list[int]:
    starts = sorted({portion.get(axis) or (0, 1) for portion in portions})
    return [starts.index(portion.get(axis) or (0, 1)) for portion in portions]


def _paired(ours: list[str], theirs: list[str]) -> dict[int, int]:
    """Places by name. Tools rename what they shard, so as many leftovers pair up in order."""
    places = {index: theirs.index(name) for index, name in enumerate(ours) if name in theirs}
    left = [index for index in range(len(ours)) if index not in places]
    spare = [index for index, name in enumerate(theirs) if name not in ours]
    return places | (dict(zip(left, spare, strict=True)) if len(left) == len(spare) else {})


def _named(pattern: str, names: list[str], kind: str) -> list[str]:
    found = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
    if not found:
        raise UsageError.unknown(kind, pattern, names)
    return found
