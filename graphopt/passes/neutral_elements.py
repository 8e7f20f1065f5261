"""Elementwise nodes that give back one of their inputs.

Only exact neutral elements count: an epsilon isn't zero. With NaN and infinities, `x * 0` and
`x - x` have no simpler form.
"""

from __future__ import annotations

import math

from graphopt.ir import Node, Value
from graphopt.passes.elements import fills_output, uniform
from graphopt.passes.zero_signs import zero_sign_matters
from graphopt.pipeline import Rewriter, RulePass

rewrite = RulePass("remove-neutral-elements", "Remove arithmetic that leaves its operand as it is.")

_ON_EITHER_SIDE = {"Add": 0, "Mul": 1, "And": 1, "Or": 0, "Xor": 0, "BitwiseOr": 0, "BitwiseXor": 0}
_NEUTRAL = {**_ON_EITHER_SIDE, "Sub": 0, "Div": 1, "Pow": 1, "BitShift": 0}


@rewrite(*_NEUTRAL)
def skip_neutral_operand(node: Node, edit: Rewriter) -> Value | None:
    """x + 0, x - 0, x * 1, x / 1, x ** 1, x and true, x or false -> x

    Adding 0.0 turns -0.0 into 0.0, so that stays wherever the sign could reach a divisor.
    """
    for side in (1, 0) if node.key in _ON_EITHER_SIDE else (1,):
        element, x = uniform(edit, node.inputs[side]), node.inputs[1 - side]
        if element != _NEUTRAL[node.key] or not fills_output(edit, x, node):
            continue
        exact_sign = {"Add": -1, "Sub": 1}.get(node.key, 1)
        if math.copysign(1, element) == exact_sign or not zero_sign_matters(edit, node.output):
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
