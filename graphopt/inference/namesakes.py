"""What the graph says of input axes that have one dim name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter

from graphopt.inference.constraints.demands import in_authors_names
from graphopt.inference.constraints.indices import lookups
from graphopt.inference.engine.solver import Inference
from graphopt.ir import Model
from graphopt.symbolic import Condition, Dim, Symbol, as_declared, exact_div, symbols_of
from graphopt.symbolic.conditions import Same

# ONNX Runtime checks the sizes of these even where a tensor is empty.
_ALWAYS_CHECKED = ("MatMul", "Gemm", "Reshape")


def merge_proven_namesakes(inference: Inference) -> None:
    """Give one symbol to axes of one name that are equal in every run that succeeds."""
    inference.settle()
    groups: dict[Symbol, set[Symbol]] = {}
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
    """The names with axes that no node sets against each other, as for new tokens and a cache."""
    inference = Inference(model, for_rewriting=True)
    try:
        used = (inference.fact(value).shape or () for value in model.graph.inputs if value.uses)
        groups = {each: {each} for each in symbols_of(dim for shape in used for dim in shape)}
        if not any(each.namesake for each in groups):
            return set()
        for dims in _meetings(inference):
            _join(groups, [each for each in symbols_of(dims) if each in groups])
    finally:
        inference.close()
    first: dict[str, set[Symbol]] = {}
    return {s.name for s, group in groups.items() if first.setdefault(s.name, group) is not group}


def _meetings(inference: Inference) -> Iterator[Sequence[Dim]]:
    """The sizes that a node needs to fit, and that do so just because their names agree."""
    inference.settle()
    for condition in {each for found in inference.conditions.values() for each in found}:
        if in_authors_names(condition) is True:
            yield condition.operands
    for lookup in lookups(inference):
        if as_declared(lookup.needed) == as_declared(lookup.size):
            yield lookup.needed, lookup.size


def _join(groups: dict[Symbol, set[Symbol]], met: Sequence[Symbol]) -> None:
    first: dict[str, Symbol] = {}
    for each in met:
        ours, theirs = groups[first.setdefault(each.name, each)], groups[each]
        if ours is not theirs:
            ours |= theirs
            groups.update(dict.fromkeys(theirs, ours))
