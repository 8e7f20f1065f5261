"""Rows in branches and loops. All rows take the same branch, and as many trips."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphopt.ir import ABSENT, Graph, Node, Value
from graphopt.ops.core.traits import MEASURES
from graphopt.prepare.rows.fitting import fitted
from graphopt.prepare.rows.places import Place, Rows

Follow: TypeAlias = Callable[[Graph], None]

_EACH_ITS_OWN = "would have to decide for each row by itself"


def follow_branches(rows: Rows, node: Node, follow: Follow) -> None:
    if node.inputs[0] in rows.places:
        raise rows.edit.stuck(_EACH_ITS_OWN)
    for branch in node.subgraphs:
        follow(branch)
    for index, value in enumerate(node.outputs):
        results = (branch.outputs[index] for branch in node.subgraphs)
        if place := next((_steady(rows, v) for v in results if v in rows.places), None):
            rows.edit.before(node)
            rows.settle(value, place)
            for branch in node.subgraphs:
                _hand_out(rows, branch, index, place)


def follow_loop(rows: Rows, node: Node, follow: Follow) -> None:
    (body,) = node.subgraphs
    if any(value in rows.places for value in node.inputs[:2]):
        raise rows.edit.stuck(_EACH_ITS_OWN)
    count = len(node.inputs) - 2
    _follow_body(rows, node, follow, range(2, 2 + count), 1)
    if body.outputs[0] in rows.places:
        raise rows.edit.stuck(_EACH_ITS_OWN)
    _stack(rows, node, body.outputs[1 + count :], (0,) * len(node.outputs))


def follow_scan(rows: Rows, node: Node, follow: Follow) -> None:
    (body,), scanned = node.subgraphs, node.attributes["num_scan_inputs"]
    count = len(node.inputs) - scanned
    if node.opset < 9:
        raise rows.edit.stuck("has a form that graphopt can't follow; use --opset 9 first")
    axes = node.attributes.get("scan_input_axes", (0,) * scanned)
    for value, item, axis in zip(node.inputs[count:], body.inputs[count:], axes, strict=True):
        if (place := rows.places.get(value)) is not None:
            along = axis % len(rows.shape(value))
            if place.axis == along:
                raise rows.edit.stuck("would mix the rows")
            rows.settle(item, place._replace(axis=place.axis - (place.axis > along)))
    _follow_body(rows, node, follow, range(count), 0)
    axes = node.attributes.get("scan_output_axes", (0,) * len(node.outputs))
    _stack(rows, node, body.outputs[count:], axes)


def _follow_body(rows: Rows, node: Node, follow: Follow, inputs: range, first: int) -> None:
    """These inputs are the states, and the body's results from `first` on their next values."""
    (body,) = node.subgraphs
    states = {body.inputs[index]: first + number for number, index in enumerate(inputs)}
    starts = dict(zip(states, inputs, strict=True))
    reached = {state for state, index in starts.items() if node.inputs[index] in rows.places}
    while more := _reached(rows, body, reached, states) - reached:
        reached |= more
    for state in filter(reached.__contains__, states):
        start = node.inputs[starts[state]]
        shape = rows.shape(start)
        if not shape:
            raise rows.edit.stuck(f"has the state '{state.name}', which has no axis for the rows")
        own = Place(shape.index(rows.batch) if rows.batch in shape else 0)
        place = _steady(rows, start) if start in rows.places else own
        node.set_input(starts[state], fitted(rows, start, place, shape[place.axis]))
        rows.settle(state, place)
    follow(body)
    for state, index in states.items():
        if state in reached:
            _hand_out(rows, body, index, rows.places[state])
            if (last := node.outputs[index - first]) is not ABSENT:
                rows.settle(last, rows.places[state])
    rows.edit.before(node)


def _reached(rows: Rows, body: Graph, known: set[Value], states: dict[Value, int]) -> set[Value]:
    """The states whose next value depends on the rows, if the known ones do."""
    values = set(known)
    for node in body:
        read = (*node.inputs, *node.captures()) if node.key not in MEASURES else ()
        if any(value in values or value in rows.places for value in read):
            values.update(value for value in node.outputs if value is not ABSENT)
    nexts = ((state, body.outputs[index]) for state, index in states.items())
    return {state for state, value in nexts if value in values or value in rows.places}


def _stack(rows: Rows, node: Node, items: Sequence[Value], axes: Sequence[int]) -> None:
    stacks = node.outputs[len(node.outputs) - len(items) :]
    for item, value, axis in zip(items, stacks, axes, strict=False):
        if value is not ABSENT and (place := rows.places.get(item)) is not None:
            along = axis % len(rows.shape(value))
            rows.settle(value, place._replace(axis=place.axis + (place.axis >= along)))


def _steady(rows: Rows, value: Value) -> Place:
    """Sizes may differ between trips or branches, so where it can be done the rows go first."""
    return Place(rows.places[value].axis) if rows.batch == 1 else rows.steady(value)


def _hand_out(rows: Rows, graph: Graph, index: int, place: Place) -> None:
    value = graph.outputs[index]
    rows.edit.before(graph.sink)
    graph.sink.set_input(index, fitted(rows, value, place, rows.shape(value)[place.axis]))
