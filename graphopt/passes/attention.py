"""Scaled dot-product attention as one operator.

ONNX Runtime's Attention refuses an empty batch or sequence, which MatMul and Softmax take. So
where the model could meet one, the operator stands in an If whose other branch does no work.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphopt.ir import ArrayTensor, Graph, Node, Port, Value, clone_graph
from graphopt.passes.attention_masks import with_softmax_rows
from graphopt.passes.attention_pattern import Match, Operand, match_attention
from graphopt.passes.formulas import consumer, private, unscaled
from graphopt.passes.run_time_sizes import has_elements, may_be_zero, size_of
from graphopt.passes.upgrade_hints import can_fuse, is_known_to_miss
from graphopt.pipeline import Rewriter, RulePass, Stage, same_dims
from graphopt.symbolic import less_equal

rewrite = RulePass(
    "fuse-attention",
    "Fuse scaled dot-product attention.",
    stage=Stage.FUSE,
    needs=("original-nonempty-dims",),
)
assume_nonempty = RulePass(
    "assume-nonempty-attention",
    "Take Attention out of its If, for a model that never gets an empty batch or sequence.",
    stage=Stage.LOWER,
    default=False,
)

_SPLIT_HEADS = (0, 2, 1, 3)


@rewrite("Softmax")
def fuse_attention(node: Node, edit: Rewriter) -> None:
    """Softmax(scale * q @ k.T + mask) @ v -> Attention(q, k, v, mask)

    It takes in the splitting and joining of heads, and their repetition for grouped queries.
    """
    match = None if is_known_to_miss(edit) else match_attention(edit, node)
    if match is None:
        return
    q, k, v = match.q.shape, match.k.shape, match.v.shape
    no_queries = may_be_zero(edit, q[0]) or may_be_zero(edit, q[-2])
    no_keys = may_be_zero(edit, k[-2]) and not less_equal(q[-2], k[-2])
    if (no_queries or no_keys) and q[-1] != v[-1]:
        return  # The other branch takes the shape of its result from q.
    if not can_fuse(edit, "Attention", edit.dtype(node.output)):
        return
    edit.anchor = match.product
    join = _joining_of_heads(match)
    inputs, attributes = _flat_inputs(edit, match) if join else _plain_inputs(edit, match)
    if match.masking:
        inputs.append(_mask(edit, match))
    if no_queries or no_keys:
        result = _unless_empty(edit, inputs, attributes, no_queries, no_keys)
    else:
        result = edit.add("Attention", *inputs, **attributes)
    if join is None:
        edit.replace(match.product.output, result)
        return
    merge = consumer(join.output, "Reshape")
    if merge and same_dims(edit.shape(merge.output), (q[0], q[2], q[1] * v[3])):
        edit.replace(merge.output, result)
    else:
        edit.replace(join.output, edit.add("Reshape", result, _sizes(0, 0, q[1], v[3])))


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


def _joining_of_heads(match: Match) -> Node | None:
    """The Transpose that brings the heads back together, if all operands had theirs split."""
    join = consumer(match.product.output, "Transpose")
    split = all(operand.perm == _SPLIT_HEADS for operand in (match.q, match.k, match.v))
    return join if split and join and join.attributes.get("perm") == _SPLIT_HEADS else None


def _plain_inputs(edit: Rewriter, match: Match) -> tuple[list[Value], dict[str, Any]]:
    inputs = [
        value if list(perm) == sorted(perm) else edit.add("Transpose", value, perm=perm)
        for value, perm, _ in (match.q, match.k, match.v)
    ]
    heads = {"q_num_heads": 1, "kv_num_heads": 1} if len(match.q.shape) == 3 else {}
    return inputs, {"scale": float(np.float32(match.scale)), **heads}


def _flat_inputs(edit: Rewriter, match: Match) -> tuple[list[Value], dict[str, Any]]:
    """The operands as [batch, sequence, heads * size]."""
    q, k, v = (_flat(edit, operand) for operand in (match.q, match.k, match.v))
    (plain_q, q_scale), (plain_k, k_scale) = unscaled(edit, q), unscaled(edit, k)
    scale = match.scale
    if 2**-60 < q_scale * k_scale < 2**60:
        q, k, scale = plain_q, plain_k, scale * q_scale * k_scale
    heads = {"q_num_heads": match.q.shape[1], "kv_num_heads": match.k.shape[1]}
    return [q, k, v], {"scale": float(np.float32(scale)), **heads}


def _flat(edit: Rewriter, operand: Operand) -> Value:
    batch, heads, length, size = operand.shape
    split = private(operand.value, "Reshape")
    if split and same_dims(edit.shape(split.inputs[0]), (batch, length, heads * size)):
        return split.inputs[0]
    return edit.add("Reshape", operand.value, _sizes(0, 0, heads * size))


def _sizes(*dims: Any) -> list[int]:
    return [int(dim) for dim in dims]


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
