"""Elementwise nodes that give back one of their inputs.

Only exact neutral elements count: an epsilon isn't zero. With NaN and infinities, `x * 0` and
`x - x` have no simpler form.
"""

from __future__ import annotations

import math

from graphopt.analyses.uniformity import fills_output, uniform
from graphopt.ir import ABSENT, Node, Value
from graphopt.ops import Commutative, is_a
from graphopt.ops.standard.elementwise import NEUTRAL_OPERAND
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter

rewrite = RulePass("remove-neutral-elements", "Remove arithmetic that leaves its operand as it is.")

_FIRST_STATE = 5  # The place of `initial_h` among a recurrent operator's inputs.


@rewrite(*NEUTRAL_OPERAND)
def skip_neutral_operand(node: Node, edit: Rewriter) -> Value | None:
    """x + 0, x - 0, x * 1, x / 1, x ** 1, x and true, x or false -> x"""
    for side in (1, 0) if is_a(node, Commutative) else (1,):
        element, x = uniform(edit, node.inputs[side]), node.inputs[1 - side]
        if element != NEUTRAL_OPERAND[node.key] or not fills_output(edit, x, node):
            continue
        if math.copysign(1, element) == (1 if node.key == "Add" else -1):
            edit.changes(Inexact.ZERO_SIGN)  # -0.0 + 0.0 is 0.0.
        return x
    return None


@rewrite("Max", "Min", "Sum", "Mean")
def skip_single_operand(node: Node, edit: Rewriter) -> Value | None:
    """Max(x), Min(x), Sum(x), Mean(x) -> x"""
    return node.inputs[0] if len(node.inputs) == 1 else None


@rewrite("Max", "Min", "And", "Or", "BitwiseAnd", "BitwiseOr")
def skip_repeated_operand(node: Node, edit: Rewriter) -> Value | None:
    """Max(x, x), Min(x, x), x and x, x or x -> x"""
    return node.inputs[0] if len(set(node.inputs)) == 1 else None


@rewrite("Max", "Min")
def skip_limit_of_type(node: Node, edit: Rewriter) -> Value | None:
    """Max(x, -inf), Min(x, inf) -> x, and likewise at the limits of an integer type"""
    dtype = edit.dtype(node.output)
    if len(node.inputs) != 2 or not dtype:
        return None
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    limit = low if node.key == "Max" else high
    for x, other in (node.inputs, node.inputs[::-1]):
        if uniform(edit, other) == limit and fills_output(edit, x, node):
            return x
    return None


@rewrite("Dropout")
def skip_inference_dropout(node: Node, edit: Rewriter) -> Value | None:
    """Dropout(x) -> x, unless it is training or its mask is read"""
    training = node.optional(2)
    if training is not None and edit.scalar(training) is not False:
        return None
    return None if any(mask.uses for mask in node.outputs[1:]) else node.inputs[0]


@rewrite("LSTM", "GRU", "RNN")
def drop_zero_state(node: Node, edit: Rewriter) -> list[Value] | None:
    """LSTM(x, w, r, initial_h=zeros, initial_c=zeros) -> LSTM(x, w, r)"""
    states = [i for i in range(_FIRST_STATE, _FIRST_STATE + 2) if node.optional(i)]
    if not states or any(uniform(edit, node.inputs[index]) != 0 for index in states):
        return None
    inputs = [ABSENT if index in states else value for index, value in enumerate(node.inputs)]
    while inputs[-1] is ABSENT:
        inputs.pop()
    return edit.copy(node, inputs).outputs
