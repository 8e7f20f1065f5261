"""Scaled dot-product attention as one operator.

ONNX Runtime's Attention refuses an empty batch or sequence, which MatMul and Softmax take. So
where the model could meet one, the operator stands in an If whose other branch does no work.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphopt.analyses.emptiness import may_be_zero, note_nonempty_dims
from graphopt.ir import ArrayTensor, Graph, Node, Port, Value, clone_graph
from graphopt.ops.core.rules import plain
from graphopt.pipeline import RulePass, Unit, graph_pass
from graphopt.rewrite import Assumption, Inexact, Rewriter, same_dims
from graphopt.rewrite.building.run_time_sizes import has_elements, size_of
from graphopt.rewrite.matching.attention import Match, Operand, match_attention
from graphopt.rewrite.matching.attention_masks import with_softmax_rows
from graphopt.rewrite.matching.formulas import consumer, private, unscaled
from graphopt.symbolic import less_equal

rewrite = RulePass(
    "fuse-attention",
    "Fuse scaled dot-product attention.",
    needs=("original-nonempty-dims",),
)
assume_nonempty = RulePass(
    "assume-nonempty-attention",
    "Take Attention out of its If, for a model that never gets an empty batch or sequence.",
    default=False,
)

_SPLIT_HEADS = (0, 2, 1, 3)


@graph_pass(
    "note-nonempty-dims",
    needs=("shapes",),
    changes_structure=False,
    provides=("original-nonempty-dims",),
)
def note_dims(unit: Unit) -> None:
    """Note the dims that the model needs to be above 0, before rewrites remove the evidence."""
    if unit.edit.has_operator("Attention"):
        note_nonempty_dims(unit.edit)


@rewrite("Softmax", changes=Inexact.ROUNDING)
def fuse_attention(node: Node, edit: Rewriter) -> None:
    """Softmax(scale * q @ k.T + mask) @ v -> Attention(q, k, v, mask)

    It takes in the splitting and joining of heads, and their repetition for grouped queries.
    """
    match = match_attention(edit, node)
    if match is None:
        return
    q, k, v = match.q.shape, match.k.shape, match.v.shape
    no_queries = may_be_zero(edit, q[0]) or may_be_zero(edit, q[-2])
    no_keys = may_be_zero(edit, k[-2]) and not less_equal(q[-2], k[-2])
    if (no_queries or no_keys) and q[-1] != v[-1]:
        return  # The other branch takes the shape of its result from q.
    if match.nan_is_zeroed or any(node.key == "Where" for node, _ in match.masking):
        edit.assumes(Assumption.FINITE)  # A Where hides a NaN score, which Attention lets through.
    edit.anchor = match.product
    operands = [match.q, match.k, match.v]
    join = _joining_of_heads(match.product.output, operands)
    inputs = [(_flat if join else _transposed)(edit, operand) for operand in operands]
    attributes = _head_counts(operands) if join or len(q) == 3 else {}
    scale = match.scale
    for index in (0, 1):  # Some models scale before they split the heads.
        source, factor = unscaled(edit, inputs[index])
        if 2**-20 < factor < 2**20:
            inputs[index], scale = source, scale * factor
    attributes["scale"] = float(np.float32(scale))
    if match.masking:
        inputs.append(_mask(edit, match))
    if (no_queries or no_keys) and edit.has_operator("Attention"):
        result = _unless_empty(edit, inputs, attributes, no_queries, no_keys)
    else:
        result = edit.add("Attention", *inputs, **attributes)
    if join is None:
        edit.replace(match.product.output, result)
    else:
        _replace_join(edit, join, result)


@rewrite("Attention")
def absorb_heads(node: Node, edit: Rewriter) -> None:
    """Attention on heads that are split before it and joined after -> its 3-D form"""
    if len(node.inputs) > 4 or len(node.outputs) > 1:
        return
    splits = [private(value, "Transpose") for value in node.inputs[:3]]
    operands = [
        Operand(split.inputs[0], split.attributes.get("perm", ()), edit.shape(split.output) or ())
        for split in splits
        if split is not None
    ]
    join = _joining_of_heads(node.output, operands) if len(operands) == 3 else None
    if join is None or not all(x.shape and plain(x.shape[1::2]) for x in operands):
        return
    inputs = [*(_flat(edit, operand) for operand in operands), *node.inputs[3:]]
    _replace_join(edit, join, edit.copy(node, inputs, **_head_counts(operands)).output)


@rewrite("Attention")
def absorb_cache(node: Node, edit: Rewriter) -> Value | None:
    """Attention(q, Concat(past_k, k), Concat(past_v, v)) -> Attention with past and present"""
    joins = [join for value in node.inputs[1:3] if (join := value.produced_by("Concat"))]
    if len(set(joins)) != 2 or len(node.inputs) > 4 or len(node.outputs) > 1:
        return None
    if node.attributes.keys() - {"scale"} or edit.rank(node.inputs[0]) != 4:
        return None  # A past would move the diagonal of a causal mask.
    for join in joins:
        if len(join.inputs) != 2 or join.attributes["axis"] not in (2, -2):
            return None
        uses = join.output.uses
        if join.graph is not node.graph or len(uses) > 2:
            return None
        if [use for use in uses if not use[0].is_sink] != [(node, 1 + joins.index(join))]:
            return None
    (past_k, k), (past_v, v) = (join.inputs for join in joins)
    keys, values = edit.shape(k), edit.shape(v)
    if not (keys and values and same_dims(keys[:3], values[:3])) or may_be_zero(edit, keys[2]):
        return None
    inputs = [node.inputs[0], k, v, node.optional(3), past_k, past_v]
    fused = edit.add_node("Attention", inputs, 3, **node.attributes)
    for join, present in zip(joins, fused.outputs[1:], strict=True):
        if len(join.output.uses) > 1:
            edit.replace(join.output, present)
    return fused.output


@assume_nonempty("If")
def unguard_attention(node: Node, edit: Rewriter) -> list[Value] | None:
    """If(q has elements, Attention(q, k, v), nothing to do) -> Attention(q, k, v)"""
    branch = node.attributes["then_branch"]
    if [inner.key for inner in branch] != ["Attention"]:
        return None
    both = node.inputs[0].produced_by("And")
    casts = [test.produced_by("Cast") for test in (both or node).inputs]
    if not all(cast and cast.inputs[0].produced_by("Size") for cast in casts):
        return None
    return edit.inline(clone_graph(branch), [])


def _joining_of_heads(result: Value, operands: list[Operand]) -> Node | None:
    """The Transpose that brings the heads back together, if all operands had theirs split."""
    join = consumer(result, "Transpose")
    split = all(operand.perm == _SPLIT_HEADS for operand in operands)
    return join if split and join and join.attributes.get("perm") == _SPLIT_HEADS else None


def _replace_join(edit: Rewriter, join: Node, flat: Value) -> None:
    merge = consumer(join.output, "Reshape")
    if merge and edit.same_shape(merge.output, flat):
        edit.replace(merge.output, flat)
    elif sizes := plain((edit.shape(join.output) or ())[2:]):
        edit.replace(join.output, edit.add("Reshape", flat, [0, 0, *sizes]))


def _head_counts(operands: list[Operand]) -> dict[str, Any]:
    q, k, _ = (operand.shape[1] if len(operand.shape) == 4 else 1 for operand in operands)
    return {"q_num_heads": q, "kv_num_heads": k}


def _transposed(edit: Rewriter, operand: Operand) -> Value:
    value, perm, _ = operand
    return value if list(perm) == sorted(perm) else edit.add("Transpose", value, perm=perm)


def _flat(edit: Rewriter, operand: Operand) -> Value:
    """The operand as [batch, sequence, heads * size]."""
    batch, heads, length, size = operand.shape
    width = heads * size
    assert isinstance(width, int)
    split = operand.value.produced_by("Reshape")
    if split and same_dims(edit.shape(split.inputs[0]), (batch, length, width)):
        return split.inputs[0]
    return edit.add("Reshape", operand.value, [0, 0, width])


def _mask(edit: Rewriter, match: Match) -> Value:
    """What to add to the scores, with whole query and key axes, as the runtime demands."""
    mask = None
    for node, place in match.masking:
        if node.key == "Add":
            term = node.inputs[1 - place]
            mask = term if mask is None else edit.add("Add", mask, term)
        else:
            arms = list(node.inputs)
            arms[place] = mask or edit.constant(np.zeros((), edit.dtype(node.output).numpy))
            mask = edit.add("Where", *arms)
    assert mask is not None
    if not edit.rank(mask):
        mask = edit.add("Unsqueeze", mask, axes=[0])
    mask = with_softmax_rows(edit, mask, match.nan_is_zeroed)
    shape, q, k = edit.shape(mask) or (), match.q, match.k
    if not same_dims(shape[-2:], (q.shape[-2], k.shape[-2])):
        rows = size_of(edit, q.value, q.perm[-2])
        whole = same_dims(shape[-1:], k.shape[-2:-1])
        columns = [1] if whole else size_of(edit, k.value, k.perm[-2])
        mask = edit.add("Expand", mask, edit.add("Concat", rows, columns, axis=0))
    if len(q.shape) == 3 and len(shape) == 3:
        mask = edit.add("Unsqueeze", mask, axes=[1])
    return mask


def _unless_empty(
    edit: Rewriter, inputs: list[Value], attributes: dict[str, Any], no_queries: bool, no_keys: bool
) -> Value:
    q = inputs[0]
    tests = [has_elements(edit, x) for x, risk in ((q, no_queries), (inputs[1], no_keys)) if risk]
    condition = tests[0] if len(tests) == 1 else edit.add("And", *tests)
    if no_keys:  # A sum over no keys is 0.
        zero = ArrayTensor(np.zeros(1, edit.dtype(q).numpy))
        idle = _branch(edit, "ConstantOfShape", [edit.add("Shape", q)], {"value": zero})
    else:
        idle = _branch(edit, "Identity", [q], {})
    busy = _branch(edit, "Attention", inputs, attributes)
    return edit.add("If", condition, then_branch=busy, else_branch=idle)


def _branch(edit: Rewriter, op_type: str, inputs: list[Value], attributes: dict[str, Any]) -> Graph:
    graph = Graph()
    node = graph.insert(Node(op_type, inputs, [Value()], attributes, opset=edit.opset))
    graph.set_outputs([(Port(""), node.output)])
    return graph
