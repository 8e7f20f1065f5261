"""What a runtime may refuse in a model's inputs and outputs, whatever its nodes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from graphopt.findings import Code, Finding
from graphopt.ir import ABSENT, Graph, Node, Value
from graphopt.ops.core.traits import MEASURES
from graphopt.runtimes.forms import FactOf
from graphopt.runtimes.target import Target

_FREEZE = "make it a constant with --freeze-initializers"
_FROM_SIZES = re.compile(r"(dynamic|computed)\(")


def _fed(graph: Graph) -> list[Value]:
    return [value for value in graph.inputs if value.initializer is None]


def _unused_inputs(graph: Graph, fact: FactOf) -> Iterator[tuple[str, str]]:
    for value in _fed(graph):
        if not value.uses:
            yield value.name, "pin it with --value, which takes it out"


def _constant_outputs(graph: Graph, fact: FactOf) -> Iterator[tuple[str, str]]:
    varying = set(_fed(graph))
    for node in graph:
        if node.key not in MEASURES and (
            node.op_type.startswith("Random")
            or not varying.isdisjoint(node.inputs + node.captures())
        ):
            varying.update(node.outputs)
    for port, value in zip(graph.ports, graph.outputs, strict=True):
        if value not in varying:
            yield port.name, "leave it out with --outputs"


def _empty_constant_outputs(graph: Graph, fact: FactOf) -> Iterator[tuple[str, str]]:
    ports = zip(graph.ports, graph.outputs, strict=True)
    if empty := {port.name for port, value in ports if fact(value).size == 0}:
        yield from (flaw for flaw in _constant_outputs(graph, fact) if flaw[0] in empty)


def _computed_defaults(graph: Graph, fact: FactOf) -> Iterator[tuple[str, str]]:
    """A runtime that takes a default for a constant then has a node of nothing but constants."""
    for value in graph.inputs:
        readers = (user for user in value.users if not user.is_sink)
        if value.initializer is not None and any(map(_reads_only_stored, readers)):
            yield value.name, _FREEZE


def _reads_only_stored(node: Node) -> bool:
    return all(value is ABSENT or value.initializer is not None for value in node.inputs)


FLAWS: dict[str, Callable[[Graph, FactOf], Iterator[tuple[str, str]]]] = {
    "unused input": _unused_inputs,
    "constant output": _constant_outputs,
    "empty constant output": _empty_constant_outputs,
    "computed default": _computed_defaults,
}


def flaws_of(graph: Graph, target: Target, fact: FactOf) -> Iterator[Finding]:
    for value in graph.inputs if target.input_types else ():
        if (dtype := fact(value).dtype) and dtype not in (target.input_types or ()):
            reason = f"{target.name} takes no input of type {dtype}, such as '{value.name}'"
            cure = "give it another type with --dtype" if value.initializer is None else _FREEZE
            yield _error(value.name, reason, cure, target)
    for kind in target.interfaces:
        for name, cure in FLAWS[kind](graph, fact):
            yield _error(name, f"{target.name} takes no {kind}, such as '{name}'", cure, target)


def with_size_hint(findings: list[Finding], graph: Graph, fact: FactOf) -> list[Finding]:
    """Where a runtime refuses what is computed, fixed sizes often make it a constant."""
    is_open = any(fact(value).size is None for value in _fed(graph))
    hint = "fixed input sizes may cure it: give them with --shape or --dim"
    return [
        f._replace(hint=f.hint or hint) if is_open and _FROM_SIZES.search(f.message) else f
        for f in findings
    ]


def _error(name: str, message: str, cure: str, target: Target) -> Finding:
    hint = None if cure == _FREEZE and not target.defaults else cure  # Then `run-passes` does it.
    return Finding(Code.UNFIT_FOR_TARGET, "error", message, variable=name, hint=hint)
