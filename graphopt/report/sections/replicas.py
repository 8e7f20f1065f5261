"""How replicas relate to each other, and a model's ranks to its original."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphopt.phrases import listed
from graphopt.report.blocks import Block, Heading, Line, Table
from graphopt.report.model import Explanation, PlacedVariable, Placements, Report

_SHOWN_OUTPUTS = 6
_KINDS = {
    "copy": "copies",
    "shard": "shards",
    "partial": "partial sums",
    "rearranged": "rearranged",
    "unknown": "unknown",
}


def is_about_replicas(report: Report) -> bool:
    found = report.replicas
    asked = report.command == "replicas"
    return found is not None and (asked or found.distributed or bool(found.assumptions))


def replicas(report: Report) -> Iterator[Block]:
    if (found := report.replicas) is not None:
        yield Heading("Replicas")
        yield from map(Line, found.summary)
        if found.shards:
            yield Line(f"shards: {listed(found.shards, 8)}")
        if found.distributed or report.command == "replicas":
            yield from (Line(f"assumed: {text}", "faint") for text in found.assumptions)


def placements(report: Report, everything: bool) -> Iterator[Block]:
    if (found := report.placements) is None:
        return
    yield Heading("Placements")
    claim = f"the {found.ranks} ranks compute what the original does"
    yield Line(f"proved: {claim}" if found.proved else f"not proved: that {claim}")
    counts: Counter[str] = Counter(variable.kind for variable in found.variables)
    yield Line(
        ", ".join(f"{word}: {counts[kind]:,}" for kind, word in _KINDS.items() if counts[kind])
    )
    parted = [
        v for v in found.variables if v.name in found.outputs and v.kind in ("shard", "partial")
    ]
    shown = found.variables if everything else parted[:_SHOWN_OUTPUTS]
    rows = [(v.name, summary(v), "; ".join(by_rank(v))) for v in shown]
    yield from [Table(None, rows)] if rows else []
    if not everything and len(parted) > len(shown):
        yield Line(f"and {len(parted) - len(shown):,} more outputs in parts", "faint")
    yield from (Line(f"assumed: {text}", "faint") for text in found.assumptions)


def explained(found: Placements, name: str) -> Explanation:
    variable = next((each for each in found.variables if each.name == name), None)
    if variable is None:
        return Explanation("placement: none, as it is a size or a constant of the ranks' own", [])
    lines = [Explanation(line, []) for line in by_rank(variable)]
    return Explanation(f"placement: {summary(variable)}", lines)


def summary(variable: PlacedVariable) -> str:
    if variable.original is None:
        return "unknown"
    kind = {"partial": "partial sum", "rearranged": "rearranged part"}.get(variable.kind)
    return f"a {kind or variable.kind} of {variable.original}"


def by_rank(variable: PlacedVariable) -> list[str]:
    if variable.kind == "unknown":
        return variable.parts
    return [f"rank {rank}: {part}" for rank, part in enumerate(variable.parts)]
