"""What the graph says of input axes that have one dim name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from operator import attrgetter
from typing import TypeAlias

from graphopt.inference.constraints.demands import in_authors_names
from graphopt.inference.constraints.indices import lookups
from graphopt.inference.engine.solver import Inference
from graphopt.ir import Model
from graphopt.symbolic import Condition, Dim, Symbol, as_declared, exact_div, symbols_of
from graphopt.symbolic.conditions import Same
from graphopt.symbolic.expr import Expr, atoms_of

_Groups: TypeAlias = dict[Symbol, set[Symbol]]

# ONNX Runtime checks the sizes of these even where a tensor is empty.
_ALWAYS_CHECKED = ("MatMul", "Gemm", "Reshape")


def merge_proven_namesakes(inference: Inference) -> None:
    """Give one symbol to axes of one name that are equal in every run that succeeds."""
    inference.settle()
    groups: _Groups = {}
    for node, conditions in inference.conditions.items():
        if node.key in _ALWAYS_CHECKED and node.graph is inference.model.graph:
            for pair in filter(None, map(_equated_namesakes, conditions)):
                groups |= {each: {each} for each in pair if each not in groups}
                _join(groups, pair)
    if groups:
        firsts = {each: min(group, key=attrgetter("namesake")) for each, group in groups.items()}
        inference.replace_dims(firsts)
        inference.settle()


def _equated_namesakes(condition: Condition) -> list[Symbol]:
    """The two of `4 * n == 4 * other_n`."""
    if not isinstance(condition, Same) or len(pair := list(condition.symbols)) != 2:
        return []
    a, b = condition.operands
    is_multiple = isinstance(exact_div(a - b, pair[0] - pair[1]), int)
    return pair if is_multiple and pair[0].name == pair[1].name and not pair[0].opaque else []


def loose_names(model: Model) -> set[str]:
    """The names with axes that no node needs to fit each other."""
    with closing(Inference(model, for_rewriting=True)) as inference:
        groups = _tied_axes(inference)
    return _with_several_groups(groups, groups)


def misnomers(inference: Inference) -> set[str]:
    """The loose names whose axes the graph adds up, as it does new tokens and a cache."""
    groups = _tied_axes(inference)
    if not _with_several_groups(groups, groups):
        return set()
    sizes: set[object] = set()
    for fact in map(inference.fact, inference.variables()):
        sizes.update(fact.shape or (), () if fact.symbolic is None else fact.symbolic.flat)
    sums = (size for size in sizes if isinstance(size, Expr) and len(size.terms) > 1)
    return {name for each in sums for name in _with_several_groups(groups, atoms_of(each))}


def _tied_axes(inference: Inference) -> _Groups:
    inputs = (value for value in inference.model.graph.inputs if value.uses)
    dims = (dim for value in inputs for dim in inference.fact(value).shape or ())
    groups = {each: {each} for each in symbols_of(dims)}
    for met in _meetings(inference) if any(each.namesake for each in groups) else ():
        _join(groups, [each for each in symbols_of([met]) if each in groups])
    return groups


def _with_several_groups(groups: _Groups, among: Iterable[Expr]) -> set[str]:
    first: dict[str, set[Symbol]] = {}
    axes = (each for each in among if isinstance(each, Symbol) and each in groups)
    return {s.name for s in axes if first.setdefault(s.name, groups[s]) is not groups[s]}


def _meetings(inference: Inference) -> Iterator[Dim]:
    """The differences of sizes that a node needs to fit, and that do so by their names alone."""
    inference.settle()
    for condition in {each for found in inference.conditions.values() for each in found}:
        if in_authors_names(condition) is True:
            yield condition.operands[0] - condition.operands[1]
    for lookup in lookups(inference):
        if as_declared(lookup.needed) == as_declared(lookup.size):
            yield lookup.needed - lookup.size


def _join(groups: _Groups, met: Sequence[Symbol]) -> None:
    first: dict[str, Symbol] = {}
    for each in met:
        ours, theirs = groups[first.setdefault(each.name, each)], groups[each]
        if ours is not theirs:
            ours |= theirs
            groups.update(dict.fromkeys(theirs, ours))
