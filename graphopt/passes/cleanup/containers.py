"""Sequences and optionals whose contents are known, replaced by the tensors in them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphopt.ir import DType, Node, SequenceType, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter

rewrite = RulePass("resolve-containers", "Replace sequences and optionals by the tensors in them.")

MAX_ITEMS = 1024  # Also the number of edits that one look at a sequence follows.

_EDITS = ("SequenceInsert", "SequenceErase")


class _Contents(NamedTuple):
    items: list[Value]
    private_nodes: int  # Those that built the sequence for just one reader.


@rewrite("SequenceAt")
def take_known_item(node: Node, edit: Rewriter) -> Value | None:
    """SequenceAt(SequenceConstruct(a, b), 1) -> b"""
    position = edit.scalar(node.inputs[1])
    contents = None if position is None else _contents(node.inputs[0], edit)
    if contents is None or not -len(contents.items) <= position < len(contents.items):
        return None
    return contents.items[int(position)]


@rewrite("SequenceAt")
def gather_unstacked_item(node: Node, edit: Rewriter) -> Value | None:
    """SequenceAt(SplitToSequence<keepdims=0>(x), i) -> Gather(x, i)"""
    split = node.inputs[0].produced_by("SplitToSequence")
    if split is None or split.optional(1) or split.attributes.get("keepdims", 1):
        return None
    if edit.rank(node.inputs[1]) != 0:
        return None
    return edit.add("Gather", split.inputs[0], node.inputs[1], axis=split.attributes.get("axis", 0))


@rewrite("SequenceLength")
def count_known_items(node: Node, edit: Rewriter) -> Value | None:
    """SequenceLength(SequenceConstruct(a, b)) -> 2"""
    contents = _contents(node.inputs[0], edit)
    return None if contents is None else edit.constant(np.array(len(contents.items), np.int64))


@rewrite("ConcatFromSequence")
def concatenate_known_items(node: Node, edit: Rewriter) -> Value | None:
    """ConcatFromSequence(SequenceConstruct(a, b)) -> Concat(a, b)"""
    contents, axis = _contents(node.inputs[0], edit), node.attributes.get("axis")
    if contents is None or not contents.items or axis is None:
        return None
    items = contents.items
    if node.attributes.get("new_axis", 0):
        if len(items) > contents.private_nodes:
            return None
        items = [edit.add("Unsqueeze", item, axes=[axis]) for item in items]
    return edit.add("Concat", *items, axis=axis)


@rewrite(*_EDITS)
def construct_at_once(node: Node, edit: Rewriter) -> Value | None:
    """SequenceInsert(SequenceInsert(SequenceEmpty(), a), b) -> SequenceConstruct(a, b)"""
    user = node.output.sole_user
    if node.inputs[0].sole_user is None or (user and user.key in (*_EDITS, "ConcatFromSequence")):
        return None
    contents = _contents(node.output, edit)
    return edit.add("SequenceConstruct", *contents.items) if contents and contents.items else None


@rewrite("SplitToSequence")
def split_into_tensors(node: Node, edit: Rewriter) -> Value | None:
    """SplitToSequence(x, sizes) -> Split(x, sizes), where only its items are read"""
    if not node.attributes.get("keepdims", 1):
        return None
    found = _split_sizes(node, edit)
    if found is None or not 0 < found[1] <= MAX_ITEMS:
        return None
    sizes, count = found
    if not all(_reads_items(user, count, edit) for user, _ in node.output.uses):
        return None
    axis = node.attributes.get("axis", 0)
    split = edit.add_node("Split", node.inputs[:1], count, axis=axis, split=sizes)
    return edit.add("SequenceConstruct", *split.outputs)


@rewrite("OptionalGetElement")
def unwrap_optional(node: Node, edit: Rewriter) -> Value | None:
    """OptionalGetElement(Optional(x)) -> x"""
    if wrapper := node.inputs[0].produced_by("Optional"):
        return wrapper.optional(0)
    return node.inputs[0] if _is_bare(node.inputs[0], edit) else None


@rewrite("OptionalHasElement")
def decide_presence(node: Node, edit: Rewriter) -> Value | None:
    """OptionalHasElement(Optional(x)) -> true"""
    wrapper = node.inputs[0].produced_by("Optional") if node.inputs else None
    return None if wrapper is None else edit.constant(np.array(wrapper.optional(0) is not None))


def _is_bare(value: Value, edit: Rewriter) -> bool:
    fact = edit.fact(value)
    return bool(fact.dtype) or isinstance(fact.type, SequenceType)


def items_of(sequence: Value, edit: Rewriter) -> list[Value] | None:
    """The tensors in a sequence, if it is built up at constant positions."""
    contents = _contents(sequence, edit)
    return None if contents is None else contents.items


def _contents(sequence: Value, edit: Rewriter) -> _Contents | None:
    chain: list[Node] = []
    while (step := sequence.produced_by(*_EDITS)) and len(chain) < MAX_ITEMS:
        chain.append(step)
        sequence = step.inputs[0]
    start = sequence.produced_by("SequenceConstruct", "SequenceEmpty")
    if start is None:
        return None
    items = list(start.inputs)
    for step in reversed(chain):
        inserts = step.key == "SequenceInsert"
        last = len(items) if inserts else len(items) - 1
        given = step.optional(2 if inserts else 1)
        position = last if given is None else edit.scalar(given)
        if position is None or not -len(items) <= position <= last:
            return None
        if inserts:
            items.insert(position, step.inputs[1])
        else:
            del items[position]
    shared = (i for i, node in enumerate([*chain, start]) if node.output.sole_user is None)
    return _Contents(items, next(shared, len(chain) + 1))


def _split_sizes(node: Node, edit: Rewriter) -> tuple[Value | Sequence[int], int] | None:
    """The sizes as Split takes them, and their number."""
    given = node.optional(1)
    if given is not None and edit.rank(given) == 1:
        if (sizes := edit.ints(given)) is not None:
            return sizes, len(sizes)
        fact = edit.fact(given)
        is_input = edit.opset >= 13 and fact.dtype is DType.INT64
        return (given, fact.size) if is_input and fact.size else None
    shape, axis = edit.shape(node.inputs[0]), node.attributes.get("axis", 0)
    chunk = 1 if given is None else edit.scalar(given) if edit.rank(given) == 0 else None
    if shape is None or not -len(shape) <= axis < len(shape) or chunk is None or chunk < 1:
        return None
    length = shape[axis]
    if not isinstance(length, int) or length > chunk * MAX_ITEMS:
        return None
    chunks = [min(chunk, length - start) for start in range(0, length, chunk)]
    return chunks, len(chunks)


def _reads_items(user: Node, count: int, edit: Rewriter) -> bool:
    if user.key == "SequenceAt":
        position = edit.scalar(user.inputs[1])
        return position is not None and -count <= position < count
    if user.key == "ConcatFromSequence":
        return not user.attributes.get("new_axis", 0)
    return user.key == "SequenceLength"
