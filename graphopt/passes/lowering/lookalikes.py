"""Arithmetic in another spelling, for an importer that takes it for part of a pattern."""

from __future__ import annotations

from functools import reduce

from graphopt.ir import Node, Value
from graphopt.rewrite.building.lowering import Builder, lowering


@lowering("Add", "Mul")
def constant_last(node: Node, edit: Builder) -> Value | None:
    """c + x -> x + c"""
    a, b = node.inputs
    is_reversed = edit.fact(a).constant is not None and edit.fact(b).constant is None
    return edit.add(node.key, b, a) if is_reversed else None


@lowering("Add")
def bias_by_subtraction(node: Node, edit: Builder) -> Value | None:
    """MatMul(x, w) + c -> MatMul(x, w) - (-c)"""
    product, bias = node.inputs if node.inputs[0].produced_by("MatMul") else node.inputs[::-1]
    is_bias = product.produced_by("MatMul") and edit.fact(bias).constant is not None
    return edit.Sub(product, edit.Neg(bias)) if is_bias and edit.dtype(bias).is_float else None


@lowering("Div")
def share_of_a_sum(node: Node, edit: Builder) -> Value | None:
    """Exp(x) / total -> -Exp(x) / -total"""
    a, b = node.inputs
    return edit.Div(edit.Neg(a), edit.Neg(b)) if a.produced_by("Exp") else None


@lowering("Div")
def quotient_without_a_rest(node: Node, edit: Builder) -> Value | None:
    """a / b -> (a - a % b) / b, for a runtime that rounds a quotient of integers, not cuts it"""
    a, b = node.inputs
    if not edit.dtype(a).is_integer or edit.target.forbids("Div"):
        return None
    return edit.Div(edit.Sub(a, edit.Mod(a, b, fmod=1)), b)


@lowering("Mul")
def negated_factors(node: Node, edit: Builder) -> Value | None:
    """a * b -> -a * -b, where a factor could end a normalization or an activation"""
    a, b = node.inputs
    if edit.target.forbids("Mul") or not edit.dtype(a).is_float:
        return None
    is_ending = any(x.produced_by("Div", "Add", "Tanh") for x in (a, b))
    return edit.Mul(edit.Neg(a), edit.Neg(b)) if is_ending else None


@lowering("Concat")
def constants_of_its_own(node: Node, edit: Builder) -> Value | None:
    """Concat(k, x, k) -> Concat(Identity(k), x, Identity(k))"""
    shared = {x for x in node.inputs if len(x.uses) > 1 and edit.fact(x).constant is not None}
    if not shared:
        return None
    return edit.copy(node, [edit.Identity(x) if x in shared else x for x in node.inputs]).output


@lowering("Transpose")
def transpose_behind_a_new_axis(node: Node, edit: Builder) -> Value | None:
    """Transpose(x) -> Squeeze(Transpose(Unsqueeze(x)))"""
    (x,), perm = node.inputs, node.attributes.get("perm")
    if perm is None or edit.target.forbids(node.key):
        return None
    moved = edit.Transpose(edit.unsqueeze(x, [0]), perm=[0, *(axis + 1 for axis in perm)])
    return edit.Squeeze(moved, axes=[0])


@lowering("Max", "Min")
def two_at_a_time(node: Node, edit: Builder) -> Value | None:
    """Max(a, b, c) -> Max(Max(a, b), c)"""
    if len(node.inputs) < 3:
        return None
    return reduce(lambda a, b: edit.copy(node, [a, b]).output, node.inputs)
