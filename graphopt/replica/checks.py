"""The mistakes that the facts bring to light."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from graphopt.findings import Code, Finding, Severity
from graphopt.ir import Function, Node, Value
from graphopt.ops import Fact
from graphopt.replica.addends import equal_addends
from graphopt.replica.equality import EQUAL, Equality
from graphopt.replica.exchanges import Exchange
from graphopt.replica.explanations import explain_difference, listing, path_of, verdict
from graphopt.replica.steps import Drift
from graphopt.replica.sweep import Sweep

_TRACED = 20  # Tracing a chain takes a walk through the model, so later findings go without.
_SYMMETRIC = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")

_CURES = {
    "input": "if every replica gets the same {0}, say --equal {0}; or else add an AllReduce",
    "dim": "if that dim is the same on every replica, name it with --equal",
    "random": "give the node a seed, or broadcast its result",
    "unknown": "declare the operator in an --ops file",
}


def unmet_expectations(sweep: Sweep, expected: Mapping[Value, str]) -> Iterator[Finding]:
    facts = ((value, name, sweep.memory.read(value)) for value, name in expected.items())
    unmet = (each for each in facts if each[2] is not EQUAL)
    for number, (value, name, fact) in enumerate(unmet):
        message, hint = f"{name} {verdict(fact)}", _cure(fact)
        if (node := fact.partial_sum) is not None:
            message += f": the partial sums of {node.label} are never reduced"
        finding = _at(Code.NOT_EQUAL, "error", node or value.producer, message, hint)
        yield _traced(finding._replace(variable=name), fact, number)


def drifting_state(drifts: Mapping[Value, Drift]) -> Iterator[Finding]:
    hint = "reduce what updates it across replicas, or declare it with --differs if that is meant"
    for number, (value, (step, fact)) in enumerate(drifts.items()):
        message = f"{value.name} drifts: from step {step} it {verdict(fact)}"
        finding = Finding(Code.STATE_DRIFT, "warning", message, variable=value.name, hint=hint)
        yield _traced(finding, fact, number)


def hangs(sweep: Sweep) -> Iterator[Finding]:
    hint = "reduce the condition or trip count across replicas first, or move the collective out"
    for number, exchange in enumerate(e for e in sweep.exchanges.values() if e.can_hang):
        deciding = exchange.control.variable.name
        message = f"can hang: whether it runs depends on {deciding}, which may differ in its group"
        finding = _at(Code.COLLECTIVE_HANG, "error", exchange.node, message, hint)
        yield _traced(finding, exchange.control, number)


def is_redundant(exchange: Exchange) -> bool:
    """Whether each replica could compute the result from its own input."""
    collective = exchange.collective
    if collective.kind not in ("all_reduce", "all_gather", "broadcast") or not exchange.inputs:
        return False
    if collective.reduction in ("adasum", "other") or exchange.can_hang:
        return False
    return exchange.is_local or all(map(exchange.agrees_within_groups, exchange.inputs))


def redundant_collective(exchange: Exchange, *, proved: bool) -> Finding:
    """Without `proved`, it rests on one file's weights being the same on every replica."""
    node, size = exchange.node, exchange.size
    message = f"{node.inputs[0].name} is already equal within each group"
    if exchange.is_local:
        message = "each replica keeps to itself, so nothing is exchanged"
    elif exchange.collective.reduction == "sum":
        message += f", so the sum only multiplies it by {size or 'the number of replicas'}"
    if not proved:
        message = f"if no weight is a shard, {message}"
        hint = "give all rank files, or declare the weights with --equal or --differs"
        return _at(Code.REDUNDANT_COLLECTIVE, "note", node, message, hint)
    return _at(Code.REDUNDANT_COLLECTIVE, "warning", node, message, "drop it, or reduce earlier")


def uneven_operands(sweep: Sweep) -> Iterator[Finding]:
    for node, exchange in sweep.exchanges.items():
        if exchange.collective.kind not in _SYMMETRIC or exchange.is_local or not exchange.inputs:
            continue
        for value in node.inputs:
            facts = sweep.program.inferred(value)
            peers = ((exchange.first_peer(rank), rank) for rank in range(len(facts)))
            if clash := next(((a, b) for a, b in peers if _clash(facts[a], facts[b])), None):
                message = f"ranks {clash[0]} and {clash[1]} pass it different types or shapes"
                hint = "pad the shards to one size, or the job hangs or mixes up elements"
                details = tuple(f"rank {r}: {value.name} is {facts[r].type}" for r in clash)
                finding = _at(Code.COLLECTIVE_MISMATCH, "error", node, message, hint)
                yield finding._replace(details=details)


def repeated_addends(sweep: Sweep) -> Iterator[Finding]:
    hint = "add it after the collective, on one rank only, or with a Div by the group's size"
    for exchange, node, addend in equal_addends(sweep):
        times = {None: "once for each replica", 2: "twice"}.get(exchange.size)
        message = (
            f"{addend.name} is equal on the replicas and added before {exchange.node.title}, "
            f"so the sum counts it {times or f'{exchange.size} times'}"
        )
        finding = _at(Code.REPEATED_ADDEND, "warning", node, message, hint)
        yield finding._replace(variable=addend.name)


def shared_masks(sweep: Sweep) -> Iterator[Finding]:
    for node, data in sweep.seeded.items():
        seeds = {twin.attributes["seed"] for twin in sweep.program.twins(node)}
        if "Dropout" in node.op_type and data is not EQUAL and len(seeds) == 1:
            message = "has one seed for all replicas, so all drop the same places of different data"
            yield _at(
                Code.SHARED_MASK, "note", node, message, "give each rank its own seed, or none"
            )


def disagreeing_calls(sweep: Sweep) -> Iterator[Finding]:
    first: dict[Function | None, tuple[Node, list[Equality]]] = {}
    reported: set[Function | None] = set()
    for call, facts in sweep.arguments.items():
        other, theirs = first.setdefault(call.function, (call, facts))
        pairs = enumerate(zip(theirs, facts, strict=False))
        index = next((i for i, (a, b) in pairs if a.blocks != b.blocks), None)
        if index is not None and call.function not in reported:
            reported.add(call.function)
            message = f"the calls of {call.op_type} disagree on whether argument {index} is equal"
            details = tuple(
                f"{node.label} passes {node.inputs[index].name}, which {verdict(given[index])}"
                for node, given in ((other, theirs), (call, facts))
            )
            yield _at(Code.CALLS_DISAGREE, "note", call, message)._replace(details=details)


def doubts(sweep: Sweep) -> Iterator[Finding]:
    """What the files leave open."""
    program = sweep.program
    kinds: dict[str, list[Node]] = {}
    for node in sweep.unknown:
        kinds.setdefault(node.key, []).append(node)
    for nodes in kinds.values():
        message = f"{nodes[0].op_type} is unknown, so its results count as differing"
        hint = "if it is a function of its inputs, declare it pure in an --ops file"
        finding = _at(Code.ASSUMED_TO_DIFFER, "note", nodes[0], message, hint)
        yield finding._replace(details=(f"at {listing([node.label for node in nodes])}",))
    for node in sweep.exchanges:
        if node.key == "com.microsoft::AllGather" and "axis" not in node.attributes:
            message = "has no axis: ONNX Runtime's schema defaults to 1, but its kernel to 0"
            yield _at(Code.AMBIGUOUS_COLLECTIVE, "warning", node, message, "set the axis")
    if len(program.ranks) == 1 and sweep.exchanges:
        weights = (value for value in program.graph.initializers if not value.mutable)
        if undeclared := [value.name for value in weights if value not in sweep.seeds.declared]:
            yield Finding(
                Code.SHARDS_UNKNOWN,
                "note",
                "shards are unknown: one file can't show which weights differ between ranks",
                details=(f"taken to be equal: {listing(undeclared)}",),
                hint="give all rank files, or declare the weights with --equal or --differs",
            )


def _clash(a: Fact, b: Fact) -> bool:
    if a.dtype and b.dtype and a.dtype is not b.dtype:
        return True
    if a.shape is None or b.shape is None:
        return False
    dims = zip(a.shape, b.shape, strict=False)
    numbers = ((x, y) for x, y in dims if isinstance(x, int) and isinstance(y, int))
    return len(a.shape) != len(b.shape) or any(x != y for x, y in numbers)


def _cure(fact: Equality) -> str | None:
    if (node := fact.partial_sum) is not None:
        return f"add a sum AllReduce after {node.label}"
    cure = _CURES.get(fact.source)
    return cure and cure.format((fact.origin or fact).variable.name)


def _at(
    code: Code, severity: Severity, node: Node | None, message: str, hint: str | None = None
) -> Finding:
    if node is None:
        return Finding(code, severity, message, hint=hint)
    variable = next((value.name for value in node.outputs if value.name), None)
    return Finding(code, severity, message, node.label, variable, node.op_type, hint=hint)


def _traced(finding: Finding, fact: Equality, number: int) -> Finding:
    if number < _TRACED:
        return finding._replace(details=tuple(explain_difference(fact)), path=path_of(fact))
    origin = fact.origin or fact
    return finding._replace(details=(f"{origin.variable.name} {origin.reason}",))
