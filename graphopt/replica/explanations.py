"""Chains of causes, and the assumptions behind them, in words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphopt.ir import Value
from graphopt.phrases import listed
from graphopt.replica.equality import EQUAL, Equality
from graphopt.replica.options import Declarations
from graphopt.replica.sweep import Sweep

_LISTED = 4
_MAX_LINKS = 8


def explain_difference(fact: Equality) -> list[str]:
    """A line for the source, for each link that is more than a plain use, and for the last."""
    chain = fact.chain()
    telling = [i for i, link in enumerate(chain) if link.reason or i == len(chain) - 1]
    if len(telling) > _MAX_LINKS:
        product = fact.partial_sum
        blamed = [i for i in telling if product and chain[i].variable.producer is product]
        telling = sorted({*telling[: _MAX_LINKS // 2], *blamed, *telling[-_MAX_LINKS // 2 :]})
    lines, previous = [], -1
    for index in telling:
        if between := _names(chain[previous + 1 : index], but=chain[index].variable):
            lines.append(f"it reaches {_route(between)}")
        link, previous = chain[index], index
        lines.append(f"{link.variable.name} {link.reason or _derivation(link)}")
    return lines


def path_of(fact: Equality) -> tuple[str, ...]:
    return tuple(_names(fact.chain()))


def verdict(fact: Equality) -> str:
    """Completes 'the variable ...'."""
    groups = fact.to_json()
    if isinstance(groups, str):
        return "is equal on all replicas" if fact is EQUAL else "may differ between replicas"
    return f"is equal only within the groups {listing([str(group) for group in groups])}"


def explain_equality(sweep: Sweep, value: Value) -> str:
    node = value.producer
    if value in sweep.seeds.declared:
        return f"{value.name} is declared equal"
    if value in sweep.seeds.facts:
        compared = len(sweep.program.ranks) > 1 and not value.is_input
        return f"{value.name} is {'the same in all rank files' if compared else 'assumed equal'}"
    if node is None:
        return f"{value.name} receives only equal values"
    if node in sweep.exchanges:
        return f"{value.name} comes from {node.title}, which gives all replicas the same result"
    if node in sweep.seeded:
        return f"{value.name} is drawn by {node.title}, with the same seed on all replicas"
    return f"{value.name} is computed by {node.title} from what is equal on all replicas"


def assumptions_of(sweep: Sweep, declarations: Declarations) -> list[str]:
    program, seeds = sweep.program, sweep.seeds
    files, count = len(program.ranks), program.count
    inputs = [value for value in program.graph.inputs if value.initializer is None]
    differing = [v for v in inputs if v not in seeds.declared and seeds.facts[v] is not EQUAL]
    by_metadata = [v for v in inputs if v not in seeds.declared and seeds.facts[v] is EQUAL]
    defaults = [v for v in program.graph.inputs if v.initializer and v not in seeds.declared]
    fed_back = [target for _, target in declarations.state]

    def declared(equal: bool) -> list[str]:
        found = (thing for thing, said in seeds.declared.items() if said.equal is equal)
        return [thing if isinstance(thing, str) else thing.name for thing in found]

    lists = {
        "Declared equal: {}.": declared(True),
        "Declared to differ: {}.": declared(False),
        "Inputs differ unless declared equal: {}.": [v.name for v in differing],
        "The metadata says that these inputs are broadcast: {}.": [v.name for v in by_metadata],
        "No caller overrides the defaults of {}.": [v.name for v in defaults],
        "Fed back after each step: {}.": [v.name for v in fed_back],
        "Equal seeds give equal numbers in {}.": [node.title for node in sweep.seeded],
    }
    if files > 1:
        lines = [f"The {files} files are all ranks of one model, in order; weights were compared."]
    else:
        replicas = "Any number of replicas run" if count is None else f"{count} replicas run"
        lines = [f"{replicas} this file, so its initializers are equal."]
    lines += [text.format(listing(names)) for text, names in lists.items() if names]
    return [*lines, "Kernels are deterministic, and the same on all replicas."]


def listing(names: Sequence[str]) -> str:
    """One name more is as short as 'and 1 more'."""
    return listed(names, _LISTED + (len(names) == _LISTED + 1))


def _names(links: Iterable[Equality], but: Value | None = None) -> list[str]:
    names: list[str] = []
    for link in links:
        if link.variable is not but and link.variable.name not in ("", *names[-1:]):
            names.append(link.variable.name)
    return names


def _route(names: list[str]) -> str:
    if len(names) > _LISTED:
        names = [*names[:2], f"({len(names) - 3:,} more)", names[-1]]
    return " -> ".join(names)


def _derivation(link: Equality) -> str:
    assert link.cause is not None
    node, cause = link.variable.producer, link.cause.variable.name
    return f"is computed from {cause} by {node.title}" if node else f"receives {cause}"
