"""The part of a report that relates a model's ranks to its original."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphopt.report.blocks import Block, Heading, Line, Table
from graphopt.report.model import Report

_SHOWN_OUTPUTS = 6
_KINDS = {
    "copy": "copies",
    "shard": "shards",
    "partial": "partial sums",
    "rearranged": "rearranged",
    "unknown": "unknown",
}


def placements(report: Report, everything: bool) -> Iterator[Block]:
    if (found := report.placements) is None:
        return
    yield Heading("Placements")
    claim = f"the {found.ranks} ranks compute what the original does"
    yield Line(f"proved: {claim}" if found.proved else f"not proved: that {claim}")
    counts = Counter(variable.kind for variable in found.variables)
    yield Line(
        ", ".join(f"{word}: {counts[kind]:,}" for kind, word in _KINDS.items() if counts[kind])
    )
    parted = [
        v for v in found.variables if v.name in found.outputs and v.kind in ("shard", "partial")
    ]
    shown = found.variables if everything else parted[:_SHOWN_OUTPUTS]
    rows = [(v.name, v.summary(), "; ".join(v.by_rank())) for v in shown]
    yield from [Table(None, rows)] if rows else []
    if not everything and len(parted) > len(shown):
        yield Line(f"and {len(parted) - len(shown):,} more outputs in parts", "faint")
    yield from (Line(f"assumed: {text}", "faint") for text in found.assumptions)
