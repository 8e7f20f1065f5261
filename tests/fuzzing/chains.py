"""Motifs in which a few nodes in a row do the work of one, or more work than is read."""

import numpy as np

from tests.fuzzing import moves
from tests.fuzzing.builder import F16, F32, F64, I64, INT64_MAX, motif
from tests.fuzzing.layers import affine_steps, linear, rows
from tests.fuzzing.sizes import is_fixed, size_in


@motif(2, (F32, F16, F64), rank=1, finite=True)
def spelled_softmax(b, x):
    axis = b.one_of(x.rank - 1, b.randrange(x.rank))
    peak = moves.reduce(b, "ReduceMax", x, [b.near(axis, 0)], True)
    shifted = b.each("Sub", x, peak)
    exponentials = b.op("Exp", shifted)
    total = moves.reduce(b, "ReduceSum", exponentials, [axis], True)
    if b.chance(0.5):
        return b.each("Div", exponentials, total)
    return b.each("Sub", b.near(shifted, x), b.op("Log", total))


@motif(2, (F32, F64), rank=2, finite=True)
def reduced_twice(b, x):
    op_types = ["ReduceSum", *["ReduceMean", "ReduceMax"] * (is_fixed(*x.shape) and all(x.shape))]
    op_type, keep = b.choice(op_types), b.chance(0.5)
    x = moves.reduce(b, op_type, x, [b.randrange(x.rank)], keep)
    return moves.reduce(b, b.near(op_type, "ReduceSum"), x, [b.randrange(x.rank)], keep)


@motif(2, (F32, F64, I64), opset=12)
def extrema(b, x):
    op_type = b.one_of("Max", "Min")
    for _ in range(b.randint(2, 3)):
        x = b.either(b.near(op_type, "Max", "Min"), x, moves.partner(b, x))
    return x


@motif(1, (F32,), finite=True)
def recurrence(b, x):
    steps, batch, width = b.dim(), b.dim(), 2
    b.avoid_empty([steps, batch])
    op_type, gates = b.one_of(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    x = b.input([steps, batch, 3])
    weights = [b.weight([1, gates * width, size]) for size in (3, width)]
    count = b.randint(1, 1 + (op_type == "LSTM"))
    states = [moves.filled(b, (1, batch, width), b.near(0, 1), F32) for _ in range(count)]
    shape = (steps, 1, batch, width)
    return b.op(op_type, x, *weights, None, None, *states, shape=shape, hidden_size=width)


@motif(2, (F32, F16), finite=True)
def steps_behind_view(b, x):
    y = linear(b, rows(b, x), b.one_of(2, 4))
    if b.chance(0.6):
        perm = b.shuffled(range(y.rank))
        return affine_steps(b, moves.transpose(b, y, perm), perm.index(y.rank - 1))
    return affine_steps(b, moves.unsqueeze(b, y, y.rank), -2)


@motif(3, (F32,), finite=True)
def small_part(b, x):
    x = rows(b, x)
    y = linear(b, b.op("Tanh", x), x.shape[-1])
    if b.chance(0.5):
        y = b.either("Add", y, b.one_of(x, moves.partner(b, y)))
    if b.chance(0.4):
        y = b.op("Softmax", y, axis=b.spelled(b.randrange(y.rank), y.rank))
    if b.chance(0.3):
        y = moves.concat(b, [y, moves.operand(b, y.shape, F32)], b.randrange(y.rank))
    axis = b.randrange(y.rank)
    if b.chance(0.3) and size_in(0, y.shape[axis]):
        b.avoid_empty([y.shape[axis]])
        return moves.gather(b, y, axis, np.int64(b.one_of(0, -1) if b.opset >= 11 else 0))
    return moves.sliced(b, y, (axis, *b.one_of((-1, INT64_MAX), (0, 1), (1, 2), (-3, -1)), 1))
