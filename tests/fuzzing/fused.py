"""Motifs that spell out what one standard operator does, in the ways that exporters have."""

import math

import numpy as np

from tests.fuzzing import moves
from tests.fuzzing.builder import BOOL, F16, F32, INT64_MAX, motif
from tests.fuzzing.layers import affine_steps, image, linear, matmul, rows
from tests.fuzzing.layout import repeat_heads
from tests.fuzzing.sizes import is_fixed, with_dim


def _scaled(b, x, factor):
    return b.either("Mul", x, factor) if b.chance(0.5) else b.each("Div", x, 1 / factor)


def _gated(b, x, gate, factor):
    """x * gate * factor, in any order."""
    form = b.randrange(3)
    if form == 0:
        return b.either("Mul", _scaled(b, x, factor), gate)
    if form == 1:
        return b.either("Mul", x, _scaled(b, gate, factor))
    return _scaled(b, b.either("Mul", x, gate), factor)


def _square(b, x):
    return b.each("Mul", x, x) if b.chance(0.4) else b.each("Pow", x, b.near(2, 4))


@motif(3, (F32, F16), finite=True)
def gelu(b, x):
    if b.chance(0.5):
        gate = b.op("Erf", _scaled(b, x, b.near(math.sqrt(0.5), 0.7, 1)))
    else:
        cube = b.each("Pow", x, 3) if b.chance(0.5) else b.either("Mul", _square(b, x), x)
        inner = b.either("Add", x, b.either("Mul", cube, b.near(0.044715, 0.05)))
        gate = b.op("Tanh", _scaled(b, inner, math.sqrt(2 / math.pi)))
    gate = b.either("Add", gate, b.near(1, 1.1))
    return _gated(b, b.near(x, None) or b.op("Neg", x), gate, b.near(0.5, 1, 0.25))


@motif(3, (F32, F16), finite=True)
def gate(b, x):
    form = b.randrange(4)
    if form == 0:
        return b.either("Mul", x, b.op("Tanh", b.op(b.near("Softplus", "Softsign"), x)))
    if form == 1:
        return b.either("Mul", x, b.op("HardSigmoid", x, alpha=b.near(1 / 6, None), beta=0.5))
    if form == 2:
        return b.either("Mul", x, b.op("Sigmoid", _scaled(b, x, 1.702) if b.chance(0.5) else x))
    shifted = b.either("Add", _scaled(b, x, 1.2) if b.chance(0.2) else x, b.near(3, 2))
    low, high = np.array(b.near(0, -1), x.dtype), np.array(b.near(6, 5), x.dtype)
    clipped = b.op("Clip", shifted, min=low, max=high)
    return _gated(b, x, clipped, 1 / 6) if b.chance(0.6) else _scaled(b, clipped, 1 / 6)


@motif(6, (F32, F16), finite=True)
def normalization(b, x):
    x = source = rows(b, x) if b.chance(0.7) else image(b, x)
    widens = x.dtype == F16 and b.chance(0.7)
    x = b.cast(x, F32) if widens else x
    first = b.one_of(x.rank - 1, x.rank - 1, min(2, x.rank - 1), 1)
    axes = b.near(list(range(first, x.rank)), [first - 1])

    def mean(y):
        dims = [y.shape[axis] for axis in axes]
        if is_fixed(*dims) and math.prod(dims) and b.chance(0.15):
            total = moves.reduce(b, "ReduceSum", y, axes, True)
            return _scaled(b, total, 1 / (math.prod(dims) + b.near(0, 1)))
        return moves.reduce(b, "ReduceMean", y, axes, True)

    deviation = b.each("Sub", x, mean(x)) if b.chance(0.65) else x
    variance = b.either("Add", mean(_square(b, deviation)), b.one_of(1e-2, 0.1, 1e-3))
    numerator, form = b.near(deviation, x), b.randrange(4)
    if form == 0:
        y = b.either("Mul", numerator, b.each("Pow", variance, -0.5))
    elif form == 1:
        y = b.either("Mul", numerator, b.op("Reciprocal", b.op("Sqrt", variance)))
    else:
        y = b.each("Div", numerator, b.op("Sqrt", variance))
    y = b.cast(y, source.dtype) if widens else y
    dims = b.one_of(x.shape[first:], x.shape[first:], (*x.shape[1:2], *[1] * (x.rank - 2)))
    for op_type in ("Mul", "Add"):
        if is_fixed(*dims) and b.chance(0.75):
            y = b.either(op_type, y, moves.operand(b, dims, y.dtype))
    return affine_steps(b, y, -1) if b.chance(0.2) else y


@motif(3, (F32, F16), finite=True)
def rotary(b, x):
    return _rotated(b, moves.operand(b, [b.dim(), b.one_of(1, 2), b.dim(), 4], x.dtype))


def _rotated(b, x):
    batch, heads, length, size = x.shape
    half = size // 2
    lead = b.near(b.one_of([], [1, 1], [batch, 1]), [1, heads])
    angles = moves.operand(b, [*lead, length, half], x.dtype)
    if b.chance(0.5):
        first, second = moves.split(b, x, 3, [half, half])
    else:
        first = moves.sliced(b, x, (3, 0, half, 1))
        second = moves.sliced(b, x, (3, half, b.one_of(size, INT64_MAX), 1))
    first, second = b.near((first, second), (second, first))
    if b.chance(0.5):
        cos, sin = b.op("Cos", angles), b.op("Sin", angles)
        low = b.each("Sub", b.either("Mul", first, cos), b.either("Mul", second, sin))
        high = b.either("Add", b.either("Mul", second, cos), b.either("Mul", first, sin))
        return moves.concat(b, b.near([low, high], [high, low]), 3)
    angles = moves.concat(b, [angles, b.near(angles, None) or b.op("Neg", angles)], angles.rank - 1)
    turned = moves.concat(b, [b.op("Neg", second), first], 3)
    kept = b.either("Mul", x, b.op("Cos", angles))
    return b.either("Add", kept, b.either("Mul", turned, b.op("Sin", angles)))


@motif(9, (F32, F16), finite=True)
def attention(b, x):
    if x.rank != 3 or x.shape[2] not in (2, 4, 6):
        x = b.input([b.dim(), b.dim(), 4], x.dtype)
    memory = x if b.chance(0.7) else b.input([x.shape[0], b.dim(), 4], x.dtype)
    heads, size = b.one_of(None, 1, 2, 2), b.one_of(2, 4)
    groups = 2 if heads and b.chance(0.25) else 1

    def project(source, count):
        y = linear(b, source, (count or 1) * size, b.chance(0.3))
        if count is None:
            return y
        split = moves.reshape(b, y, with_dim(y.shape, -1, count, size))
        return moves.transpose(b, split, (0, 2, 1, 3))

    q, k, v = project(x, heads and heads * groups), project(memory, heads), project(memory, heads)
    if heads and b.chance(0.15):
        q = _rotated(b, q)
    if b.chance(0.25):
        dims = with_dim(k.shape, -2, b.dim())
        k, v = (b.keep(moves.concat(b, [b.input(dims, y.dtype), y], y.rank - 2)) for y in (k, v))
    if groups > 1:
        k, v = repeat_heads(b, k, groups), repeat_heads(b, v, groups)
    if b.opset >= 23 and heads and b.chance(0.35):
        y = b.op("Attention", q, k, v)
    else:
        y = matmul(b, _attention_weights(b, q, k), v)
    if not heads or b.chance(0.3):
        return y
    y = moves.transpose(b, y, (0, 2, 1, 3))
    return moves.reshape(b, y, (*y.shape[:2], y.shape[2] * size)) if y.rank == 4 else y


def _attention_weights(b, q, k):
    k = moves.transpose(b, k, (*range(k.rank - 2), k.rank - 1, k.rank - 2))
    form = b.randrange(3)
    if form == 0:
        q, k = _scaled(b, q, 0.7), _scaled(b, k, b.near(0.7, -0.7))
    scores = _scaled(b, matmul(b, q, k), 0.5) if form == 1 else matmul(b, q, k)
    fill = b.one_of(-1e4, -math.inf, np.finfo(q.dtype).min)
    for op_type in b.sample(["Add", "Where"], b.one_of(0, 1, 1, 1, 2)):
        dims = [b.one_of(dim, 1) for dim in scores.shape[:-1]] + [b.near(scores.shape[-1], 1)]
        flags = moves.operand(b, dims[b.randrange(len(dims)) :], BOOL)
        if op_type == "Where":
            scores = b.each("Where", flags, *b.shuffled([scores, b.constant(fill, q.dtype)]))
        elif b.chance(0.3):
            scores = b.either("Add", scores, moves.operand(b, flags.shape, q.dtype))
        else:
            # A sum with -1e4 keeps too few digits of the scores to compare.
            mask = b.each("Where", flags, b.constant(0, q.dtype), -30 if fill == -1e4 else fill)
            scores = b.either("Add", scores, mask)
    axis = b.near(scores.rank - 1, scores.rank - 2)
    weights = b.op("Softmax", scores, axis=b.spelled(axis, scores.rank))
    if b.chance(0.25):
        weights = b.each("Where", b.each("IsNaN", weights), b.near(0, 1), weights)
    return weights
