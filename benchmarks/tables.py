"""A suite's results as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, geometric_mean
from typing import NamedTuple

from benchmarks.race import Result
from benchmarks.tools import PEERS


class Figure(NamedTuple):
    """One table: a row a model, a column a tool, and a last row that sums each column up."""

    key: str
    title: str
    spec: str
    summary: str | None = None
    per_model: str | None = None  # A figure of the model itself, shown as the first column.


SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "geometric mean": geometric_mean,
    "mean": fmean,
    "largest": max,
    "total": sum,
}

SECONDS = Figure("seconds", "Seconds, whole process", ".2f", "geometric mean")
RELATIVE = Figure("relative", "Time over graphopt's", ".2f", "geometric mean")
PEAK = Figure("peak_mb", "Peak memory, MB", ".0f", "largest")
NODES = Figure("nodes", "Nodes", ".0f", per_model="nodes_before")
OVER_BEST = Figure("over_best", "Nodes over the best peer's", ".3f", "geometric mean")
GROWTH = Figure("growth", "File size over the input's, shape annotations aside", ".3f", "largest")

FIGURES = {
    "optimize": (NODES, OVER_BEST, SECONDS, RELATIVE, PEAK, GROWTH),
    "shapes": (
        Figure("resolved", "Tensors resolved", ".0f", per_model="tensors"),
        Figure("share", "Share of tensors resolved", ".1%", "mean"),
        Figure("ranked", "Tensors with a rank", ".0f", per_model="tensors"),
        Figure("wrong", "Wrong shapes", ".0f", "total"),
        SECONDS,
        RELATIVE,
        PEAK,
    ),
    "latency": (Figure("latency", "Run time over the original's", ".3f", "geometric mean"),),
    "precision": (
        Figure("latency", "Run time over the original's", ".2f", "geometric mean"),
        Figure("error", "Relative error", ".2g"),
        Figure("file_mb", "File size, MB", ".0f"),
        SECONDS,
        PEAK,
    ),
    "decoding": (Figure("latency", "Run time over the original's", ".3f"),),
    "opset23": (NODES, OVER_BEST),
    "scaling": (
        SECONDS._replace(summary=None),
        Figure("slowdown", "Time over that at the smallest size", ".1f", "largest"),
        PEAK,
    ),
    "large": (PEAK._replace(summary=None), SECONDS._replace(summary=None), GROWTH),
}


def with_ratios(result: Result, results: Sequence[Result]) -> Result:
    """Add the figures that compare a result with the others on its model."""
    figures = dict(result.figures)
    rivals = [r for r in results if r.model == result.model and r.fault is None]
    peer_nodes = [r.figures["nodes"] for r in rivals if r.tool in PEERS and "nodes" in r.figures]
    if peer_nodes and "nodes" in figures and result.fault is None:
        figures["over_best"] = figures["nodes"] / min(peer_nodes)
    ours = next((r for r in rivals if r.tool not in PEERS), None)
    if ours and "seconds" in figures:
        figures["relative"] = figures["seconds"] / ours.figures["seconds"]
    if figures.get("tensors"):
        figures["share"] = figures["resolved"] / figures["tensors"]
    return replace(result, figures=figures)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def cell(result: Result | None, figure: Figure) -> str:
    if result is None:
        return "-"
    value = result.figures.get(figure.key)
    return ("-" if value is None else format(value, figure.spec)) + (" †" if result.fault else "")


def summary(column: Sequence[Result], figure: Figure, method: str) -> str:
    values = [r.figures[figure.key] for r in column if figure.key in r.figures]
    return format(SUMMARIES[method](values), figure.spec) if values else "-"


def table(results: Sequence[Result], figure: Figure) -> str:
    tools = list(dict.fromkeys(r.tool for r in results))
    models = dict.fromkeys(r.model for r in results if figure.key in r.figures or r.fault)
    extra = [figure.per_model] if figure.per_model else []
    rows = []
    for model in models:
        by_tool = {r.tool: r for r in results if r.model == model}
        known = {key: value for r in by_tool.values() for key, value in r.figures.items()}
        own = [str(known.get(key, "-")) for key in extra]
        rows.append([model, *own, *(cell(by_tool.get(tool), figure) for tool in tools)])
    if figure.summary:
        columns = ([r for r in results if r.tool == tool] for tool in tools)
        totals = (summary(column, figure, figure.summary) for column in columns)
        rows.append([f"**{figure.summary}**", *("" for _ in extra), *totals])
    return markdown(["model", *(key.replace("_", " ") for key in extra), *tools], rows)


def verdicts(results: Sequence[Result]) -> str:
    rows = []
    for tool in dict.fromkeys(r.tool for r in results):
        faults = sum(r.fault is not None for r in results if r.tool == tool)
        checks = [r.checked for r in results if r.tool == tool and r.fault is None]
        rows.append([tool, str(sum(checks)), str(faults), str(checks.count(False))])
    return markdown(["tool", "right", "wrong or failed", "not checked"], rows)


def blocks(suite: str, results: Sequence[Result]) -> Iterator[str]:
    """The headings, tables and notes of one suite."""
    yield f"## {suite}"
    if not results:
        yield "None of the chosen models and tools is part of this suite."
        return
    results = [with_ratios(result, results) for result in results]
    if any(r.checked for r in results):
        yield verdicts(results)
    for figure in FIGURES[suite]:
        if any(figure.key in r.figures for r in results):
            yield f"### {figure.title}"
            yield table(results, figure)
    if faults := [r for r in results if r.fault]:
        yield "† Wrong or failed. A summary covers the figures that its column shows."
        yield "\n".join(f"- {r.tool} on {r.model}: `` {r.fault} ``" for r in faults)
