"""Loops of a short, fixed count, and the sequences that they fill."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.ir import DType, Graph, Node, SequenceType, Value, clone_graph, tensors_in
from graphopt.ops import is_pure
from graphopt.passes.cleanup.containers import items_of
from graphopt.rewrite.building.lowering import Builder, CannotLowerError, lowering, require

MAX_TRIPS = 64
MAX_UNROLLED_NODES = 10_000


@lowering("Loop")
def condition_as_count(node: Node, edit: Builder) -> list[Value] | None:
    """Loop(n, c) -> Loop(n * c, true)"""
    count, condition = node.optional(0), node.optional(1)
    if count is None or condition is None or edit.fact(condition).constant is not None:
        return None
    if edit.target.forbids("Loop") or not is_pure(node):
        return None
    trips = edit.Mul(count, edit.cast(condition, DType.INT64))
    inputs = [trips, edit.constant(np.array(True)), *node.inputs[2:]]
    body = clone_graph(node.subgraphs[0])
    return edit.add_node("Loop", inputs, len(node.outputs), body=body).outputs


@lowering("Loop")
def unrolled_loop(node: Node, edit: Builder) -> list[Value]:
    """A copy of the body for each trip."""
    (body,), count, condition = node.subgraphs, node.optional(0), node.optional(1)
    trips = edit.scalar(count) if count else None
    if trips is None:
        raise CannotLowerError("its number of trips isn't fixed")
    goes_on = body.outputs[0]
    while copy := goes_on.produced_by("Identity"):
        goes_on = copy.inputs[0]
    always = goes_on is body.inputs[1] or edit.scalar(goes_on) is True
    require(always and (not condition or edit.scalar(condition) is True), "it may stop early")
    state, scanned = node.inputs[2:], []
    for trip in _trips(trips, body):
        counters = [
            edit.constant(np.full((1,) * (edit.rank(formal) or 0), data))
            for formal, data in zip(body.inputs, (np.int64(trip), True), strict=False)
        ]
        results = _inlined(body, [*counters, *state], trip, edit)[1:]
        state = results[: len(state)]
        scanned.append(results[len(state) :])
    return state + [edit.stack(items, 0) for items in zip(*scanned, strict=True)]


@lowering("Scan")
def unrolled_scan(node: Node, edit: Builder) -> list[Value]:
    """A copy of the body for each step."""
    require(node.opset >= 9, "it has the batch axis of opset 8")
    (body,), carried = node.subgraphs, len(node.inputs) - node.attributes["num_scan_inputs"]
    state, sources, scanned = node.inputs[:carried], node.inputs[carried:], []

    def each(name: str) -> Sequence[int]:
        return node.attributes.get(name) or [0] * max(len(node.inputs), len(node.outputs))

    axes, backwards = each("scan_input_axes"), each("scan_input_directions")
    count = edit.known_size(sources[0], axes[0])
    for trip in _trips(count, body):
        rows = [
            edit.Gather(x, np.array(count - 1 - trip if is_backwards else trip), axis=axis)
            for x, axis, is_backwards in zip(sources, axes, backwards, strict=False)
        ]
        results = _inlined(body, [*state, *rows], trip, edit)
        state = results[:carried]
        scanned.append(results[carried:])
    columns = zip(*scanned, strict=True)
    layouts = zip(columns, each("scan_output_axes"), each("scan_output_directions"), strict=False)
    return state + [edit.stack(items[:: -1 if back else 1], axis) for items, axis, back in layouts]


def _trips(count: int, body: Graph) -> range:
    nodes = list(body.walk())
    is_short = 0 < count <= MAX_TRIPS and count * len(nodes) <= MAX_UNROLLED_NODES
    require(is_short, f"it makes {count} trips of {len(nodes)} nodes")
    require(all(map(is_pure, nodes)), "its body is random, communicates or writes")
    return range(count)


def _inlined(body: Graph, inputs: Sequence[Value], trip: int, edit: Builder) -> list[Value]:
    copy = clone_graph(body)
    for value in copy.values():
        value.name, value.info = "", None
    for node in copy:
        node.name = node.name and f"{node.name}/{trip}"
    return edit.inline(copy, inputs)


@lowering("SequenceAt", "SequenceLength", "ConcatFromSequence")
def items_as_tensors(node: Node, edit: Builder) -> Value:
    """What is read of a sequence whose items are known."""
    items = _items(node.inputs[0], edit)
    if node.key == "SequenceLength":
        return edit.constant(np.array(len(items), np.int64))
    if node.key == "SequenceAt":
        (position,) = edit.known_ints(node.inputs[1])
        require(-len(items) <= position < len(items), "its position is out of range")
        return items[position]
    require(items, "the sequence is empty")
    axis = node.attributes["axis"]
    stacks = node.attributes.get("new_axis")
    return edit.stack(items, axis) if stacks else edit.Concat(*items, axis=axis)


def _items(sequence: Value, edit: Builder) -> list[Value]:
    if (items := items_of(sequence, edit)) is not None:
        return items
    split, type_ = sequence.produced_by("SplitToSequence"), edit.fact(sequence).type
    if split is None or not isinstance(type_, SequenceType) or type_.items is None:
        raise CannotLowerError("the items of its sequence aren't known")
    x, axis, count = split.inputs[0], split.attributes.get("axis", 0), len(type_.items)
    if split.optional(1) is None and not split.attributes.get("keepdims", 1):
        return [edit.Gather(x, np.array(index), axis=axis) for index in range(count)]
    shapes = [tensor.shape for item in type_.items for tensor in tensors_in(item)]
    sizes = [shape[axis] if shape else None for shape in shapes]
    require(all(isinstance(size, int) for size in sizes), "its items have no fixed sizes")
    return edit.add_node("Split", [x], count, axis=axis, split=sizes).outputs
