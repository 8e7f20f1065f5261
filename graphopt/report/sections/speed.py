"""Where a model's time and memory go: as counted from the graph, and as `bench` measured."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from graphopt.phrases import counted, listed
from graphopt.report.blocks import Block, Heading, Line, Table
from graphopt.report.model import Costs, Report, Timing
from graphopt.report.wording import amount, bar, byte_size, duration

_SHOWN = 5
_SHOWN_INPUTS = 4


def multiply_adds_text(costs: Costs) -> str:
    return _partial(costs.multiply_adds_at_sizes, amount, costs.unknown_nodes)


def peak_text(costs: Costs) -> str:
    return _partial(costs.peak_activation_bytes, byte_size, costs.unknown_variables)


def cost_charts(costs: Costs) -> Iterator[tuple[str, list[tuple[str, str, str, float]]]]:
    """Titles, and rows of a name, a kind, a figure, and its share of the whole."""
    total, peak = costs.multiply_adds_at_sizes or 1, costs.peak_activation_bytes or 1
    layers = [
        (c.node, c.operator, known(c.multiply_adds, amount), (c.multiply_adds or 0) / total)
        for c in costs.layers
    ]
    tensors = [
        (t.name, t.type, known(t.bytes, byte_size), (t.bytes or 0) / peak)
        for t in costs.peak_tensors
    ]
    titles = "Costliest layers, in multiply-adds", f"Memory at its peak, in {costs.peak_node}"
    return ((title, rows) for title, rows in zip(titles, (layers, tensors), strict=True) if rows)


def static_costs(report: Report, everything: bool) -> Iterator[Block]:
    for title, rows in cost_charts(report.costs) if report.costs else ():
        shown = rows if everything else rows[:_SHOWN]
        table = [(*cells, _percent(share), bar(share, rows[0][-1])) for *cells, share in shown]
        yield from (Heading(title), Table(None, table, (2, 3)))


def benchmark(report: Report, everything: bool) -> Iterator[Block]:
    if (result := report.benchmark) is None:
        return
    threads = f", {counted(result.threads, 'thread')}" if result.threads else ""
    yield Heading(f"Run time on {result.runtime}{threads}")
    header = "", "median", "middle half", "ratio", "runs", "load", "peak memory", "file"
    yield Table(header, [*map(_row, result.models)], range(1, len(header)))
    for text in dict.fromkeys(_inputs(timing, everything) for timing in result.models):
        yield from [Line(f"inputs: {text}", "faint")] if text else []
    for timing in result.models:
        if nodes := timing.nodes if everything else timing.nodes[:_SHOWN]:
            yield Heading(f"Costliest nodes of {timing.model}")
            shares = [f"{name} {share:.0%}" for name, share in timing.operators.items()]
            yield Line(listed(shares, len(shares) if everything else _SHOWN))
            most = nodes[0].share
            rows = [
                (n.node, n.operator, duration(n.seconds), _percent(n.share), bar(n.share, most))
                for n in nodes
            ]
            yield Table(None, rows, (2, 3))


def _row(timing: Timing) -> tuple[str, ...]:
    return (
        timing.model,
        duration(timing.median_seconds),
        f"{duration(timing.low_seconds)} to {duration(timing.high_seconds)}",
        f"{timing.ratio:.2f}",
        f"{timing.runs:,}",
        duration(timing.load_seconds),
        known(timing.peak_bytes, byte_size),
        byte_size(timing.file_bytes),
    )


def _inputs(timing: Timing, everything: bool) -> str:
    shapes = [f"{name}{shape}" for name, shape in timing.inputs.items()]
    return listed(shapes, len(shapes) if everything else _SHOWN_INPUTS)


def known(figure: int | None, text: Callable[[int], str]) -> str:
    return "unknown" if figure is None else text(figure)


def _partial(figure: int, text: Callable[[int], str], unknown_parts: int) -> str:
    if not unknown_parts:
        return text(figure)
    return f"at least {text(figure)}" if figure else "unknown"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share else ""
