"""Motifs of language models, at the sizes from which their rules fire."""

import math

import numpy as np

from tests.fuzzing import moves
from tests.fuzzing.builder import BOOL, F32, INT64_MAX, motif
from tests.fuzzing.layers import linear, matmul
from tests.fuzzing.layout import repeat_heads
from tests.fuzzing.sizes import TRIALS, Varying, sizes_in, with_dim


@motif(2, (F32,), opset=13)
def paired_rotary(b, x):
    batch, length, heads = b.dim(), b.dim(), b.one_of(1, 2, 3)
    x = moves.operand(b, [batch, length, heads, 4], F32)
    angles = moves.operand(b, [b.one_of(1, batch), length, 1, 2], F32)

    def table(op_type):
        lifted = moves.unsqueeze(b, b.op(op_type, angles), axis := b.near(4, 3))
        twice = moves.expand(b, lifted, with_dim(lifted.shape, axis, 2))
        return moves.reshape(b, twice, with_dim(angles.shape, 3, 4))

    even, odd = (moves.sliced(b, x, (3, at, INT64_MAX, 2)) for at in b.near((0, 1), (1, 0)))
    axis = b.near(4, 3)
    parts = [moves.unsqueeze(b, part, axis) for part in (b.op("Neg", odd), even)]
    turned = moves.reshape(b, moves.concat(b, parts, axis), x.shape)
    b.wishes["opset"] = 23
    kept = b.either("Mul", x, table("Cos"))
    return b.either("Add", kept, b.either("Mul", turned, table("Sin")))


@motif(3, (F32,), opset=14)
def long_attention(b, x):
    """Prompts and steps, on a cache or without, under a causal mask with padding on the left."""
    new = b.symbols.setdefault("new", Varying([33, 1, b.one_of(0, 35), 32, 40, 34]))
    batch, heads, groups = b.dim(), b.one_of(1, 2), b.one_of(1, 1, 2)
    x = b.input([batch, new, 4])

    def project(count):
        split = moves.reshape(b, linear(b, x, count * 8, False), (batch, new, count, 8))
        return moves.transpose(b, split, (0, 2, 1, 3))

    q, k, v = project(heads * groups), project(heads), project(heads)
    if b.chance(0.6):
        past = b.symbols.setdefault("past", Varying([2, 5, 0, 0, 3, 1]))
        caches = (moves.concat(b, [b.input(with_dim(y.shape, 2, past)), y], 2) for y in (k, v))
        k, v = map(b.keep, caches)
    if groups > 1:
        k, v = repeat_heads(b, k, groups), repeat_heads(b, v, groups)
    scores = matmul(b, q, moves.transpose(b, k, (0, 1, 3, 2)))
    scores = b.either("Mul", scores, b.constant(0.3, F32))
    dims = (b.one_of(batch, 1), 1, *scores.shape[2:])
    shown = b.input(dims, BOOL, [_causal(b, *sizes_in(trial, dims)) for trial in range(TRIALS)])
    is_tame = b.chance(0.4)
    fill = b.constant(-math.inf if b.chance(0.3) and not is_tame else np.finfo(F32).min, F32)
    scores = b.either("Add", scores, b.each("Where", shown, b.constant(0, F32), fill))
    weights = b.op("Softmax", scores, axis=-1)
    if b.chance(0.3):
        weights = b.each("Where", b.each("IsNaN", weights), 0, weights)
    b.wishes["target"] = "onnxruntime"
    b.wishes["assume"] = ["dim-names", "finite", "nonempty"] if is_tame else []
    y = moves.transpose(b, matmul(b, weights, v), (0, 2, 1, 3))
    return moves.reduce(b, "ReduceMean", y, [1], False)


def _causal(b, batch, heads, rows, columns):
    shown = np.tri(rows, columns, columns - rows + b.near(0, 1, -1), dtype=bool)
    padding = b.numbers.integers(0, b.one_of(1, 1, 4), (batch, heads, 1, 1))
    is_token = np.arange(columns) >= padding
    return shown & (is_token | (b.chance(0.5) & np.eye(rows, columns, columns - rows, dtype=bool)))


@motif(0.3, (F32,))
def tied_embedding(b, x):
    table = b.numbers.uniform(-1, 1, (8192, 32)).astype(F32)
    tokens = b.input([b.dim()], np.dtype("i8"))
    hidden = b.op("Tanh", moves.gather(b, b.constant(table), 0, tokens))
    scores = matmul(b, hidden, b.constant(b.near(table, table[::-1]).T))
    b.wishes["target"] = "onnxruntime"
    return moves.reduce(b, "ReduceMean", scores, [1], True)
