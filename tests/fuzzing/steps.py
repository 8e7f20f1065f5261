"""Motifs in which rounding meets a step, so that one other bit shows as a whole number."""

import numpy as np

from tests.fuzzing import moves
from tests.fuzzing.builder import F32, F64, I64, motif

_FACTORS = (0.1, 0.3, 1 / 3, 0.7, 3, 7, 10, 49)


def _there_and_back(b, x):
    """On paper, x again. So whole numbers land just beside a step."""
    factor = b.choice(_FACTORS)
    form = b.randrange(4)
    if form == 0:
        return b.each("Div", b.either("Mul", x, factor), factor)
    if form == 1:
        return b.either("Mul", b.either("Mul", x, factor), 1 / factor)
    if form == 2:
        return b.each("Sub", b.either("Add", x, factor), factor)
    divisor = b.each("Add", b.op("Abs", x), b.one_of(3, 7, 47))
    return b.either("Mul", b.either("Mul", x, b.op("Reciprocal", divisor)), divisor)


def _step(b, x):
    op_type = b.one_of("Floor", "Floor", "Ceil", "Sign", "Less", "Greater")
    is_test = op_type in ("Less", "Greater")
    result = b.each(op_type, x, b.one_of(0, 1, -2)) if is_test else b.op(op_type, x)
    result.exact = True  # No rewrite may round differently ahead of it.
    return result


@motif(3, (F32, F64), finite=True)
def step_behind_arithmetic(b, x):
    x = _there_and_back(b, x) if x.exact or b.chance(0.5) else x
    if x.rank and b.chance(0.4):
        x = moves.transpose(b, x, b.shuffled(range(x.rank)))
    if b.chance(0.2):
        x = moves.unsqueeze(b, x, 0)
    return _step(b, x)


@motif(1, rank=1)
def scaled_size(b, x):
    size = b.cast(moves.size(b, b.choice(x.shape), b.randrange(2)), b.one_of(F32, F32, F64))
    scaled = _there_and_back(b, size)
    whole = b.cast(_step(b, scaled) if b.chance(0.5) else scaled, I64)
    whole.exact = True
    return b.each("Add", whole, b.constant(np.int64(1)))
