"""Facts on their way through If, Loop, Scan, function calls and other nodes with subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphopt.ir import ABSENT, Graph, Node
from graphopt.ops import Effect
from graphopt.replica.equality import EQUAL, Equality, meet, meet_all
from graphopt.replica.reproducibility import run_time_effect
from graphopt.replica.seeds import of_attributes
from graphopt.replica.sweep import Sweep


def visit_control(sweep: Sweep, node: Node) -> list[Equality]:
    """The facts of the node's outputs."""
    inputs = [sweep.memory.read(value) for value in node.inputs]
    if node.function is not None:
        return _call(sweep, node, inputs)
    malformed = node in sweep.program.ranks[0].failures or (node.key, node.opset) == ("Scan", 8)
    rule = None if malformed or not node.outputs else _RULES.get(node.key)
    facts = (rule and rule(sweep, node, inputs)) or _other(sweep, node, inputs)
    pairs = zip(facts, node.outputs, strict=False)
    return [meet(fact, of_attributes(sweep.program, node, value)) for fact, value in pairs]


def _call(sweep: Sweep, node: Node, inputs: list[Equality]) -> list[Equality]:
    """Each call has a body of its own, so one call's arguments never weaken another's results."""
    body = sweep.program.inner(node)[0]
    sweep.arguments[node] = inputs
    given = (fact for fact, value in zip(inputs, node.inputs, strict=True) if value is not ABSENT)
    results = sweep.run(body, [f.then(v) for f, v in zip(given, body.inputs, strict=False)])
    return [fact.then(value) for fact, value in zip(results, node.outputs, strict=False)]


def _if(sweep: Sweep, node: Node, inputs: list[Equality]) -> list[Equality] | None:
    then, otherwise = (node.attributes.get(f"{name}_branch") for name in ("then", "else"))
    if not (isinstance(then, Graph) and isinstance(otherwise, Graph) and inputs):
        return None
    if (truth := sweep.sizes.truth(node.inputs[0])) is not None:
        results = sweep.run(then if truth else otherwise)
        return [fact.then(value) for fact, value in zip(results, node.outputs, strict=False)]
    memory, outer, condition = sweep.memory, sweep.control, inputs[0]
    reason = f"depends on which branch If {node.label} takes"
    sweep.control = meet(outer, condition)

    start = memory.now
    first = sweep.run(then)
    before = memory.changed_since(start)
    after_then = {cell: memory.read(cell) for cell in before}
    for cell, fact in before.items():
        memory.set(cell, fact)
    start = memory.now
    second = sweep.run(otherwise)
    for cell, fact in (memory.changed_since(start) | after_then).items():
        memory.lower(cell, meet(fact, condition.then(cell, reason)))

    sweep.control = outer
    return [
        meet(condition.then(value, reason), meet(a, b).then(value))
        for value, a, b in zip(node.outputs, first, second, strict=False)
    ]


def _loop(sweep: Sweep, node: Node, inputs: list[Equality]) -> list[Equality] | None:
    body = node.subgraphs[0]
    carried = inputs[2:]
    if len(body.inputs) != 2 + len(carried) or len(body.outputs) <= len(carried):
        return None

    def trip(trips: Equality, state: list[Equality]) -> list[Equality]:
        # Without a condition to start from, a loop may run on with one that is false.
        running = EQUAL if node.optional(1) else trips.then(body.inputs[1])
        return sweep.run(body, [EQUAL, running, *state])

    return _iterate(sweep, node, meet_all(inputs[:2]), carried, 2, trip)


def _scan(sweep: Sweep, node: Node, inputs: list[Equality]) -> list[Equality] | None:
    body, scans = node.subgraphs[0], node.attributes.get("num_scan_inputs")
    if not isinstance(scans, int) or not 0 < scans <= len(inputs) == len(body.inputs):
        return None
    count = len(inputs) - scans
    axis = (*node.attributes.get("scan_input_axes", ()), 0)[0]
    settings = of_attributes(sweep.program, node, node.output)
    length = meet(sweep.sizes.shape(node.inputs[count], inputs[count], axis), settings)
    scanned = zip(inputs[count:], body.inputs[count:], strict=True)
    slices = [meet(fact, settings).then(formal) for fact, formal in scanned]

    def trip(trips: Equality, state: list[Equality]) -> list[Equality]:
        return [EQUAL, *sweep.run(body, [*state, *slices])]

    return _iterate(sweep, node, length, inputs[:count], 0, trip)


def _sequence_map(sweep: Sweep, node: Node, inputs: list[Equality]) -> list[Equality] | None:
    body = node.subgraphs[0]
    if not inputs or len(inputs) != len(body.inputs):
        return None
    items = [fact.then(formal) for fact, formal in zip(inputs, body.inputs, strict=True)]

    def trip(trips: Equality, state: list[Equality]) -> list[Equality]:
        return [EQUAL, *sweep.run(body, items)]

    return _iterate(sweep, node, sweep.sizes.length(node.inputs[0], inputs[0]), [], 0, trip)


def _graphcore_call(sweep: Sweep, node: Node, inputs: list[Equality]) -> list[Equality]:
    body = node.subgraphs[0]
    results = sweep.run(body, [f.then(v) for f, v in zip(inputs, body.inputs, strict=False)])
    return [fact.then(value) for fact, value in zip(results, node.outputs, strict=False)]


def _other(sweep: Sweep, node: Node, inputs: list[Equality]) -> list[Equality]:
    """The subgraphs run some number of times, on something that is made from the inputs."""
    given = meet_all(inputs)
    if run_time_effect(node, None) is not Effect.PURE:
        sweep.unknown[node] = None
        given = sweep.not_known(node, (*node.outputs, *node.inputs, ABSENT)[0])

    def trip(trips: Equality, state: list[Equality]) -> list[Equality]:
        graphs = node.subgraphs
        results = [f for g in graphs for f in sweep.run(g, [trips.then(v) for v in g.inputs])]
        return [meet_all(results)] * 2  # Any of them may decide whether there is another trip.

    results = _iterate(sweep, node, given, [], 0, trip)
    return [meet_all([given, *results]).then(value) for value in node.outputs]


def _iterate(
    sweep: Sweep,
    node: Node,
    trips: Equality,
    start: Sequence[Equality],
    first_formal: int,
    trip: Callable[[Equality, list[Equality]], list[Equality]],
) -> list[Equality]:
    """Lower the facts at the head of a loop until a trip keeps them; then give the outputs'.

    `trip` gives the facts of the condition to go on, the carried values and the scanned ones.
    """
    memory, outer, entry = sweep.memory, sweep.control, sweep.memory.now
    formals = node.subgraphs[0].inputs[first_formal:]
    head = [trips, *(fact.then(formal) for fact, formal in zip(start, formals, strict=False))]
    # Starting from the last visit's result keeps nested loops from multiplying their work.
    head = list(map(meet, head, sweep.loops.get(node, head)))
    number, changed = 1, True
    while changed:
        number += 1
        sweep.check_progress(number, f"trips of {node.title}")
        sweep.control, tick, revisions = meet(outer, head[0]), memory.now, memory.revisions
        results = trip(head[0], head[1:])
        reason = f"is carried into trip {number} of {node.title}"
        back = [fact.then(v, reason) for fact, v in zip(results[1:], formals, strict=False)]
        lowered = [meet(a, b) for a, b in zip(head, [*results[:1], *back, *head], strict=False)]
        changed = any(a.blocks != b.blocks for a, b in zip(head, lowered, strict=True))
        changed |= memory.revisions != revisions
        head = lowered
        for cell, before in memory.changed_since(tick).items():
            memory.lower(cell, before)
            changed |= memory.read(cell).blocks != before.blocks
    sweep.control, sweep.loops[node] = outer, head

    reason = f"depends on how many trips {node.title} makes"
    for cell in memory.changed_since(entry):
        memory.lower(cell, head[0].then(cell, reason))
    finals = [*map(meet, results[1:], head[1:]), *results[len(head) :]]
    return [
        meet(head[0].then(value, reason), fact.then(value))
        for value, fact in zip(node.outputs, finals, strict=False)
    ]


_RULES: dict[str, Callable[[Sweep, Node, list[Equality]], list[Equality] | None]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
    "ai.graphcore::Call": _graphcore_call,
}
