"""Recognizing (x - mean) / Sqrt(variance + epsilon), in the forms that exporters write."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphopt.ir import Node, Value
from graphopt.ops.core.rules import plain
from graphopt.ops.standard.reductions import reduced_axes
from graphopt.rewrite.matching.formulas import is_close, private, squared, unscaled, with_scalar
from graphopt.rewrite.matching.trees import Scalar, Var, op
from graphopt.rewrite.rewriter import Parts, Rewriter

x, mean, deviation, root, gain, bias = (Var() for _ in range(6))

_OVER_ROOT = op.Div(deviation, root) | op.Mul(
    deviation, op.Reciprocal(root) | op.Div(Scalar(1), root)
)
_TIMES_INVERSE_ROOT = op.Mul(deviation, root)
_FACTOR = op.Div(gain, root, shared=True)
_DISTRIBUTED = op.Add(op.Mul(x, _FACTOR), op.Sub(bias, op.Mul(mean, _FACTOR)))  # TensorFlow's.


class Core(NamedTuple):
    """`result` is x, less its mean if `centred`, over the root of its mean square."""

    result: Value
    x: Value
    centred: bool
    first_axis: int
    epsilon: float
    affine: tuple[Value, Value] | None = None  # A gain and a bias that `result` has already.


def match_normalization(edit: Rewriter, node: Node) -> Core | None:
    """`node` takes the root of the variance: a Sqrt, or a Pow by 0.5 or -0.5."""
    power = 0.5 if node.key == "Sqrt" else (with_scalar(edit, node) or (None, 0))[1]
    if abs(power) != 0.5 or node.output.sole_user is None:
        return None
    variance, epsilon = with_scalar(edit, private(node.inputs[0], "Add")) or (node.inputs[0], 0)
    squares, axis = _mean(edit, variance) or (None, 0)
    if squares is None or epsilon < 0 or (spread := squared(edit, squares)) is None:
        return None
    source, centre = sub.inputs if (sub := spread.produced_by("Sub")) else (spread, spread)
    given: Parts = {root: node.output, deviation: spread, x: source, mean: centre}
    quotient = _OVER_ROOT if power > 0 else _TIMES_INVERSE_ROOT
    if (found := edit.match_after(quotient, node.output, given)) is not None:
        centred = sub is not None and _mean(edit, centre) == (source, axis)
        core = Core(found.result, source if centred else spread, centred, axis, float(epsilon))
        return core if edit.rank(found.result) == edit.rank(spread) else None
    if power < 0 or len(centre.uses) != 2 or _mean(edit, centre, shared=True) != (source, axis):
        return None
    found = edit.match_after(_DISTRIBUTED, node.output, given)
    if not (found and len(found[_FACTOR].uses) == 2):
        return None
    if found[gain].constant is None or found[bias].constant is None:
        return None
    return Core(found.result, source, True, axis, float(epsilon), (found[gain], found[bias]))


def _mean(edit: Rewriter, value: Value, *, shared: bool = False) -> tuple[Value, int] | None:
    """A tensor and an axis, if the value is its mean over all axes from that one on."""
    value, factor = unscaled(edit, value)
    node = (Value.produced_by if shared else private)(value, "ReduceMean", "ReduceSum")
    if node is None or not node.attributes.get("keepdims", 1):
        return None
    data, given = node.inputs[0], edit.setting(node, "axes", ())
    shape = edit.shape(data)
    if not shape or given is None:
        return None
    axes = reduced_axes(node, len(shape), given)
    if not axes or axes != tuple(range(axes[0], len(shape))):
        return None
    if node.key == "ReduceSum":
        factor *= math.prod(plain(shape[axes[0] :]) or (0,))
    return (data, axes[0]) if is_close(factor, 1, edit.dtype(data)) else None
