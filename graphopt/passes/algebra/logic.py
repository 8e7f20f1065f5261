"""Negations, comparisons and selections."""

from __future__ import annotations

from graphopt.analyses.uniformity import fills_output, is_plain, uniform
from graphopt.ir import DType, Node, Value
from graphopt.ops.standard.elementwise import OPPOSITE_ORDERING
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter

rewrite = RulePass("simplify-logic", "Simplify Not, Where and comparisons.")


@rewrite("Not", "Neg", "BitwiseNot")
def cancel_double_negation(node: Node, edit: Rewriter) -> Value | None:
    """Not(Not(x)), Neg(Neg(x)) -> x"""
    inner = node.inputs[0].produced_by(node.key)
    return None if inner is None else inner.inputs[0]


@rewrite("Not")
def invert_integer_comparison(node: Node, edit: Rewriter) -> Value | None:
    """Not(a < b) -> a >= b, for integers, which have no NaN"""
    inner = node.inputs[0].produced_by(*OPPOSITE_ORDERING)
    if inner is None or inner.output.sole_user is None:
        return None
    if not edit.dtype(inner.inputs[0]).is_integer:
        return None
    return edit.add(OPPOSITE_ORDERING[inner.key], *inner.inputs)


@rewrite("Equal")
def skip_comparison_of_boolean(node: Node, edit: Rewriter) -> Value | None:
    """Equal(b, true) -> b, and Equal(b, false) -> Not(b), also through a Cast of b"""
    for x, other in (node.inputs, node.inputs[::-1]):
        cast = x.produced_by("Cast")
        flag = cast.inputs[0] if cast and edit.dtype(x) is not DType.BOOL else x
        if edit.dtype(flag) is not DType.BOOL or not is_plain(edit.dtype(x)):
            continue
        element = uniform(edit, other)
        if element in (0, 1) and fills_output(edit, x, node):
            return flag if element else edit.add("Not", flag)
    return None


@rewrite("And", "Or")
def keep_deciding_operand(node: Node, edit: Rewriter) -> Value | None:
    """x and false -> false, and x or true -> true"""
    deciding = node.key == "Or"
    for x in node.inputs:
        if uniform(edit, x) == deciding and fills_output(edit, x, node):
            return x
    return None


# Against the specification, ONNX Runtime turns a -0.0 from the first arm into 0.0.
@rewrite("Where", changes=Inexact.ZERO_SIGN)
def swap_negated_arms(node: Node, edit: Rewriter) -> Value | None:
    """Where(Not(c), a, b) -> Where(c, b, a)"""
    negation = node.inputs[0].produced_by("Not")
    if negation is None:
        return None
    return edit.add("Where", negation.inputs[0], node.inputs[2], node.inputs[1])


@rewrite("Where")
def skip_decided_where(node: Node, edit: Rewriter) -> Value | None:
    """Where(true, a, b), Where(false, b, a), Where(c, a, a) -> a"""
    condition, a, b = node.inputs
    decided = True if a is b else uniform(edit, condition)
    if decided is None:
        return None
    if decided:
        edit.changes(Inexact.ZERO_SIGN)
    chosen = a if decided else b
    return chosen if fills_output(edit, chosen, node) else None


@rewrite("Where")
def skip_repeated_condition(node: Node, edit: Rewriter) -> Value | None:
    """Where(c, Where(c, a, b), d) -> Where(c, a, d), and likewise in the other arm"""
    for arm in (1, 2):
        inner = node.inputs[arm].produced_by("Where")
        if inner is None or inner.inputs[0] is not node.inputs[0]:
            continue
        if fills_output(edit, inner.inputs[arm], inner):
            inputs = list(node.inputs)
            inputs[arm] = inner.inputs[arm]
            return edit.add("Where", *inputs)
    return None
