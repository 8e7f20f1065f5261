"""If and Loop: decided branches, loops that don't loop, and results that nothing needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from graphopt.inference import Reach
from graphopt.ir import ABSENT, Graph, Node, Value, clone_graph, graph_key
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter

rewrite = RulePass(
    "simplify-control-flow", "Replace If and Loop by their bodies where the outcome is known."
)


@rewrite("If", effects=True)
def inline_taken_branch(node: Node, edit: Rewriter) -> list[Value] | None:
    """If(true, then, else) -> the nodes of then"""
    if not _is_sound(node, edit):
        return None
    reach = edit.inference.reach
    taken = [branch for branch in node.subgraphs if reach.get(branch) is not Reach.NEVER]
    return _inline(taken[0], [], edit) if len(taken) == 1 else None


@rewrite("If", effects=True)
def inline_equal_branches(node: Node, edit: Rewriter) -> list[Value] | None:
    """If(c, branch, branch) -> the nodes of branch"""
    if not _is_sound(node, edit):
        return None
    first, second = node.subgraphs
    if first.size != second.size or graph_key(first) != graph_key(second):
        return None
    return _inline(first, [], edit)


@rewrite("If")
def bypass_common_result(node: Node, edit: Rewriter) -> list[Value | None] | None:
    """If(c, {return x}, {return x}) -> x, for each result by itself"""
    if not _is_sound(node, edit):
        return None
    results = zip(*(map(_origin, branch.outputs) for branch in node.subgraphs), strict=False)
    return [
        a if a is b and output.uses else None
        for output, (a, b) in zip(node.outputs, results, strict=False)
    ]


@rewrite("If", effects=True)
def swap_negated_branches(node: Node, edit: Rewriter) -> list[Value | None] | None:
    """If(Not(c), then, else) -> If(c, else, then)"""
    if not _is_sound(node, edit) or (negation := node.inputs[0].produced_by("Not")) is None:
        return None
    then, otherwise = (clone_graph(node.attributes[f"{n}_branch"]) for n in ("then", "else"))
    kept = range(len(node.outputs))
    return _rebuild(node, negation.inputs, kept, edit, then_branch=otherwise, else_branch=then)


@rewrite("If")
def drop_unused_results(node: Node, edit: Rewriter) -> list[Value | None] | None:
    """y, unused = If(c) -> y = If(c)"""
    kept = [index for index, value in enumerate(node.outputs) if value.uses]
    if len(kept) in (0, len(node.outputs)) or not _is_sound(node, edit):
        return None
    branches = {name: clone_graph(node.attributes[name]) for name in ("then_branch", "else_branch")}
    for branch in branches.values():
        _keep_outputs(branch, kept)
    return _rebuild(node, node.inputs, kept, edit, **branches)


@rewrite("Loop", effects=True)
def skip_loop_without_trips(node: Node, edit: Rewriter) -> list[Value | None] | None:
    """Loop(0, c, initial) -> initial"""
    if not _is_sound(node, edit) or edit.inference.reach[node.subgraphs[0]] is not Reach.NEVER:
        return None
    results: list[Value | None] = [*node.inputs[2:]]
    scanned = node.outputs[len(results) :]
    if any(value.uses and edit.fact(value).size is None for value in scanned):
        return None
    for value in scanned:
        fact = edit.fact(value)
        shape = [dim for dim in fact.shape or () if isinstance(dim, int)]
        results.append(edit.constant(np.zeros(shape, fact.dtype.numpy)) if value.uses else None)
    return results


@rewrite("Loop", effects=True)
def inline_single_trip(node: Node, edit: Rewriter) -> list[Value] | None:
    """Loop(1, true, initial) -> the nodes of the body"""
    if not _is_sound(node, edit) or edit.scalar(node.inputs[0]) != 1:
        return None
    (body,) = node.subgraphs
    carried = len(node.inputs) - 2
    # Each scanned result needs an Unsqueeze.
    if edit.inference.reach[body] is not Reach.ALWAYS or len(node.outputs) > carried + 2:
        return None
    if any(formal.uses and edit.rank(formal) != 0 for formal in body.inputs[:2]):
        return None
    if any(value is not ABSENT and edit.rank(value) != 0 for value in node.inputs[:2]):
        return None
    first_trip = [edit.constant(np.array(0, np.int64)), edit.constant(np.array(True))]
    results = _inline(body, [*first_trip, *node.inputs[2:]], edit)
    if results is None:
        return None
    scanned = [edit.add("Unsqueeze", value, axes=[0]) for value in results[1 + carried :]]
    return results[1 : 1 + carried] + scanned


@rewrite("Loop")
def capture_invariant_state(node: Node, edit: Rewriter) -> list[Value | None] | None:
    """Loop(n, c, x) {state -> state} -> x, which the body reads from outside"""
    if not _is_sound(node, edit):
        return None
    (body,) = node.subgraphs
    states = zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False)
    fixed = {i: x for i, (x, state, new) in enumerate(states) if _origin(new) in (x, state)}
    kept = [index for index in range(len(node.outputs)) if index not in fixed]
    if not fixed or (kept and not _may_keep_only(node, kept)):
        return None
    results = _narrow_loop(node, kept, edit) if kept else [None] * len(node.outputs)
    return [fixed.get(index, result) for index, result in enumerate(results)]


@rewrite("Loop")
def drop_unused_state(node: Node, edit: Rewriter) -> list[Value | None] | None:
    """y, unused = Loop(n, c, a, b) -> y = Loop(n, c, a), unless y or the condition needs b"""
    used = [index for index, value in enumerate(node.outputs) if value.uses]
    if len(used) in (0, len(node.outputs)) or not _is_sound(node, edit):
        return None
    kept = _needed_results(node.subgraphs[0], used)
    if len(kept) == len(node.outputs) or not _may_keep_only(node, kept):
        return None
    return _narrow_loop(node, kept, edit)


def _is_sound(node: Node, edit: Rewriter) -> bool:
    """Whether the node fits its subgraphs, and has an output for each of their results."""
    edit.inference.site(node)  # Brings the failures and the reach up to date.
    if not node.subgraphs or not node.outputs or node in edit.inference.failures:
        return False
    is_loop = node.key == "Loop"
    if len(node.subgraphs) != 2 - is_loop or len(node.inputs) < 1 + is_loop:
        return False
    return all(len(graph.outputs) == is_loop + len(node.outputs) for graph in node.subgraphs)


def _origin(value: Value) -> Value:
    copy = value.produced_by("Identity")
    return value if copy is None else copy.inputs[0]


class _TakenNames(dict[Graph, frozenset[str]]):
    """The names that each graph had before anything was inlined into it."""

    def __missing__(self, graph: Graph) -> frozenset[str]:
        return self.setdefault(graph, frozenset(value.name for value in graph.values()))


def _inline(graph: Graph, inputs: Sequence[Value], edit: Rewriter) -> list[Value] | None:
    if edit.inference.failure_in(graph) or any(node.protected for node in graph.walk()):
        return None
    taken = edit.unit.state(_TakenNames)[edit.root.graph]
    copy = clone_graph(graph)
    # The results go on under the owner's names, and no outer value loses its own.
    results = set(copy.outputs)
    for value in copy.values():
        if value in results or value.name in taken:
            value.name, value.info = "", None
    return edit.inline(copy, inputs)


def _rebuild(
    node: Node, inputs: Iterable[Value], kept: Iterable[int], edit: Rewriter, **graphs: Graph
) -> list[Value | None]:
    """A node like this one with only the `kept` outputs, and what replaces each of the old."""
    outputs = {index: Value() for index in kept}
    twin = Node(node.op_type, inputs, outputs.values(), graphs, opset=node.opset, name=node.name)
    twin.origin = node.origin
    edit.insert(twin)
    return [outputs.get(index) for index in range(len(node.outputs))]


def _keep_outputs(graph: Graph, kept: Sequence[int]) -> None:
    graph.set_outputs([(graph.ports[index], graph.outputs[index]) for index in kept])
    for node in reversed(graph):
        if not node.protected and not any(value.uses for value in node.outputs):
            graph.remove(node)


def _may_keep_only(loop: Node, kept: Sequence[int]) -> bool:
    """Before opset 11, a Loop must carry something."""
    carries = kept[0] < len(loop.inputs) - 2
    return (carries or loop.opset >= 11) and not any(n.protected for n in loop.subgraphs[0].walk())


def _narrow_loop(loop: Node, kept: Sequence[int], edit: Rewriter) -> list[Value | None]:
    """State that goes and that the body still reads must be the same on every trip."""
    body = clone_graph(loop.subgraphs[0])
    _keep_outputs(body, [0, *(1 + index for index in kept)])
    inputs, staying = loop.inputs[:2], set(kept)
    for index, (initial, state) in enumerate(zip(loop.inputs[2:], body.inputs[2:], strict=True)):
        if index in staying:
            inputs.append(initial)
        else:
            state.replace_uses(initial)
            body.remove_input(state)
    return _rebuild(loop, inputs, kept, edit, body=body)


def _needed_results(body: Graph, used: Sequence[int]) -> list[int]:
    """The used results, with the state that they or the condition depend on over any trips."""
    following = dict(zip(body.inputs[2:], body.outputs[1:], strict=False))
    stack = [body.outputs[0], *(body.outputs[1 + index] for index in used)]
    seen: set[Value] = set()
    while stack:
        value = stack.pop()
        if value is ABSENT or value in seen or value.graph is not body:
            continue
        seen.add(value)
        if value in following:
            stack.append(following[value])
        elif value.producer is not None:
            stack += (*value.producer.inputs, *value.producer.captures())
    return sorted({*used, *(index for index, state in enumerate(following) if state in seen)})
