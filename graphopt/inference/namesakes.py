"""Whether the graph bears out the author's use of one dim name on several axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphopt.inference.constraints.demands import in_authors_names
from graphopt.inference.constraints.indices import lookups
from graphopt.inference.engine.solver import Inference
from graphopt.ir import Model
from graphopt.symbolic import Dim, Symbol, as_declared, symbols_of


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
