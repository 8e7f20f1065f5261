"""From the passes that the user chose to the order in which they run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from graphopt.findings import UsageError
from graphopt.ops import OPERATORS
from graphopt.pipeline.order import STAGES
from graphopt.pipeline.registry import PASSES, Pass, provider_of

Step: TypeAlias = tuple[Pass, ...]
"""One pass, or rule passes that share a walk over the graph."""


def schedule(
    only: Sequence[str] | None = None, skip: Sequence[str] = (), enable: Sequence[str] = ()
) -> list[Step]:
    """The passes in `only`, in that order, or else the default ones; and what they need.

    `enable` adds passes, and `skip` leaves out passes or single rules.
    """
    rules = {rule.name for entry in PASSES.values() for rule in entry.rules}
    for name in (*(only or ()), *enable):
        if name not in PASSES:
            raise UsageError.unknown("pass", name, PASSES)
    for name in skip:
        if name not in PASSES and name not in rules:
            raise UsageError.unknown("pass or rule", name, [*PASSES, *sorted(rules)])
    if only is None:
        chosen = [entry for entry in in_order() if entry.default or entry.name in enable]
    else:
        chosen = [PASSES[name] for name in (*only, *enable)]
    ordered: dict[str, Pass] = {}
    for entry in chosen:
        if entry.name not in skip:
            _add(entry, ordered, skip, ())
    steps: list[Step] = []
    for entry in ordered.values():
        entry = entry._replace(rules=[rule for rule in entry.rules if rule.name not in skip])
        last = steps[-1][-1] if steps else None
        if last and _share_a_walk(last, entry):
            steps[-1] += (entry,)
        else:
            steps.append((entry,))
    return steps


def in_order() -> list[Pass]:
    """All passes. Within a stage, rule passes come first, so that they share a walk."""
    places = {name: place for place, name in enumerate(STAGES)}

    def place(entry: Pass) -> tuple[int, bool, int]:
        return entry.stage, entry.run is not None, places.get(entry.name, len(places))

    return sorted(PASSES.values(), key=place)


def _share_a_walk(first: Pass, second: Pass) -> bool:
    in_sequence = any(need in first.provides for need in second.needs)
    return not (first.run or second.run or in_sequence) and first.stage is second.stage


def _add(
    entry: Pass, ordered: dict[str, Pass], skip: Sequence[str], trail: tuple[str, ...]
) -> None:
    if entry.name in ordered:
        return
    if entry.name in trail:
        cycle = " -> ".join((*trail[trail.index(entry.name) :], entry.name))
        raise UsageError(f"these passes need each other: {cycle}")
    for field in entry.operator_attributes:
        if not any(getattr(operator, field, None) for operator in OPERATORS.values()):
            raise UsageError(f"pass '{entry.name}' needs operators with '{field}', but none has it")
    for need in entry.needs:
        provider = provider_of(need)
        if provider is None:
            raise UsageError(f"pass '{entry.name}' needs '{need}', which nothing provides")
        if isinstance(provider, Pass):
            if provider.name in skip:
                raise UsageError(
                    f"pass '{entry.name}' needs '{need}' from '{provider.name}', which is skipped"
                )
            _add(provider, ordered, skip, (*trail, entry.name))
    ordered[entry.name] = entry
