"""Motifs that work element by element, and reductions."""

import math

import numpy as np

from tests.fuzzing import moves
from tests.fuzzing.builder import BOOL, F16, F32, F64, I8, I32, I64, U8, motif
from tests.fuzzing.sizes import is_fixed, with_dim

FLOATS = (F32, F16, F64)
SIGNED = (*FLOATS, I32, I64)


@motif(5, SIGNED, finite=True)
def binary(b, x):
    op_types = ["Add", "Add", "Sub", "Mul"] + ["Max", "Min"] * (x.dtype == F32 or b.opset >= 12)
    op_type, other = b.choice(op_types), moves.partner(b, x)
    result = b.either(op_type, x, b.op("Neg", other) if b.chance(0.2) else other)
    return b.each("Sub", result, b.either(op_type, x, other)) if b.chance(0.1) else result


@motif(2, (F32,), finite=True)
def unary(b, x):
    op_type = b.one_of("Tanh", "Sigmoid", "Abs", "Neg", "Erf", "Sin", "Identity", "Dropout")
    return b.op(op_type, b.op(op_type, x) if b.chance(0.3) else x)


@motif(3, SIGNED)
def neutral(b, x):
    is_float = x.dtype.kind == "f"
    op_type, number = b.one_of(("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Pow", 1))
    if op_type == "Pow" and not is_float:
        return None
    if op_type != "Pow" and is_float:
        number = b.near(number, number + 1e-6, number or -0.0)
    dims = [b.one_of(1, dim if dim != 1 else b.near(1, 2)) for dim in x.shape]
    other = moves.filled(b, dims, number, x.dtype) if b.chance(0.3) else number
    swaps = op_type in ("Add", "Mul") or (op_type == "Sub" and b.near(False, True))
    result = b.either(op_type, x, other) if swaps else b.each(op_type, x, other)
    if x.dtype == F32 and result.exact and b.chance(0.3):  # This shows the sign of a zero.
        result = b.op("Reciprocal", result)
        result.finite = False
    return result


@motif(1, (F32, F64))
def variadic(b, x):
    return b.op(b.one_of("Max", "Min", "Sum"), *[x] * b.randint(1, 2))


@motif(4, SIGNED, finite=True)
def constant_chain(b, x):
    is_float = x.dtype.kind == "f"
    op_types = b.one_of(("Add", "Sub"), ("Mul", "Div"), ("Add", "Mul"))
    x = b.op("Neg", x) if b.chance(0.25) else x
    for _ in range(b.randint(1, 3)):
        op_type = b.choice(op_types)
        number = b.one_of(2, 3, -2, *[0.5, 0.3, -1.7] * is_float)
        if x.rank and is_fixed(x.shape[-1]) and b.chance(0.25):
            number = b.constant(np.arange(2, x.shape[-1] + 2), x.dtype)
        x = b.each(op_type, x, number) if op_type == "Div" else b.either(op_type, x, number)
    return x


@motif(1, FLOATS, finite=True)
def reciprocal(b, x):
    divisor = b.each("Add", b.op("Abs", moves.partner(b, x)), 0.5)
    inverse = b.op("Reciprocal", divisor) if b.chance(0.5) else b.each("Div", b.near(1, 2), divisor)
    return b.either("Mul", x, inverse)


@motif(1, SIGNED, finite=True)
def masking(b, x):
    mask = b.cast(moves.partner(b, x, b.near(BOOL, I32)), x.dtype)
    return b.either("Mul", b.either("Mul", x, mask), mask)


@motif(2, (F32,), rank=1, finite=True)
def additive_mask(b, x):
    flags = moves.partner(b, x, BOOL)
    dims = [b.near(dim, 1) for dim in x.shape]
    if b.chance(0.5):
        flags = moves.expand(b, flags, dims)
    else:
        flags = b.either("And", flags, moves.filled(b, dims, b.near(True, False), BOOL))
    if b.chance(0.5):
        mask = b.each("Where", flags, b.constant(0, F32), -8)
    else:
        mask = b.either("Mul", b.each("Sub", 1, b.cast(flags, F32)), -8)
    return b.either("Add", x, mask)


@motif(1.5, (F32, I64), rank=2, finite=True)
def reshaped_operands(b, x):
    other = moves.operand(b, b.near(x.shape, x.shape[::-1]), x.dtype)
    dims = (x.shape[0] * x.shape[1], *x.shape[2:])
    return b.either(b.one_of("Add", "Sub"), *(moves.reshape(b, y, dims) for y in (x, other)))


@motif(4, (*SIGNED, I8, U8))
def clamps(b, x):
    is_float = x.dtype.kind == "f"
    if x.dtype != F32 and b.opset < 14:
        return None
    low, high = (
        (-math.inf, math.inf) if is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    for _ in range(b.randint(1, 3)):
        floor = b.one_of(0, 0, 1, 2, low, *[-1] * (x.dtype != U8))
        ceiling = b.one_of(0, 1, 2, 6, high)
        form = b.randrange(5)
        if form == 0 and x.dtype not in (U8, I64):
            result = b.op("Relu", x)
        elif form < 3:
            result = b.either("Max", x, floor) if form == 1 else b.either("Min", x, ceiling)
        else:
            floor, ceiling = (low, high) if b.chance(0.1) else (floor, ceiling)
            bounds = [None if b.chance(0.2) else np.array(n, x.dtype) for n in (floor, ceiling)]
            result = b.op("Clip", x, min=bounds[0], max=bounds[1])
        result.finite, x = x.finite, result
    return x


@motif(4)
def casts(b, x):
    first = x.dtype
    for step in range(b.randint(1, 3)):
        dtype = first if step and b.chance(0.5) else b.one_of(*SIGNED, F32, I64, I8, U8, BOOL)
        if x.dtype.kind == "f" and dtype.kind in "iu":
            if not x.exact or x.dtype != F32:
                continue
            # The result is undefined for NaN and for a float that is out of range.
            x = b.each("Where", b.each("Less", b.op("Abs", x), 100), b.op("Abs", x), 3)
        elif dtype == BOOL and not x.exact:
            continue
        if b.opset >= 15 and b.chance(0.2):
            x = b.op("CastLike", x, moves.operand(b, [1], dtype), dtype=dtype)
        else:
            x = b.cast(x, dtype)
    return x


def condition(b, x):
    """Booleans that broadcast with x."""
    other = moves.partner(b, x) if x.dtype in (F32, I32, I64) and x.exact else None
    if other is None or not other.exact or b.chance(0.3):
        return moves.partner(b, x, BOOL)
    op_types = ["Less", "Greater"] + ["Equal"] * (b.opset >= 11)
    return b.each(
        b.choice(op_types + ["LessOrEqual", "GreaterOrEqual"] * (b.opset >= 12)), x, other
    )


@motif(3)
def logic(b, x):
    flag = x if x.dtype == BOOL else condition(b, x)
    for _ in range(b.randint(1, 3)):
        form, op_type = b.randrange(6), b.one_of("And", "Or", "Xor", "Equal")
        if form < 2:
            flag = b.op("Not", flag)
        elif form == 2:
            flag = b.either("Equal", b.cast(flag, b.one_of(I32, I64)), b.one_of(0, 1, 1, 2))
        elif form == 3:
            flag = b.either(op_type, flag, moves.filled(b, flag.shape, b.chance(0.5), BOOL))
        else:
            other = b.one_of(flag, True, False) if form == 4 else moves.partner(b, flag)
            flag = b.either(op_type, flag, other)
    return flag


@motif(4, (F32, I32, I64))
def wheres(b, x):
    flag = condition(b, x) if b.chance(0.8) else b.constant(b.chance(0.5), BOOL)
    for _ in range(b.randint(1, 2)):
        other = b.one_of(0, 1, x) if b.chance(0.4) else moves.partner(b, x)
        x = b.each("Where", b.op("Not", flag) if b.chance(0.3) else flag, *b.shuffled([x, other]))
    return x


@motif(4, (F32, F64, I64), rank=1, finite=True)
def reductions(b, x):
    if b.chance(0.25):
        x = moves.transpose(b, x, b.shuffled(range(x.rank)))
    axes, keep = b.sample(range(x.rank), b.randint(1, min(2, x.rank))), b.chance(0.5)
    op_types = ["ReduceSum"]
    if all(is_fixed(x.shape[axis]) and x.shape[axis] for axis in axes):
        op_types += ["ReduceMax", "ReduceMin", "ReduceMean", "ReduceL1"] * (x.dtype == F32)
    if len(op_types) > 1 and x.exact and b.chance(0.2):
        axes = axes[:1]
        shape = with_dim(x.shape, axes[0], *[1] * keep)
        result = b.op("ArgMax", x, shape=shape, dtype=I64, axis=axes[0], keepdims=int(keep))
    else:
        result = moves.reduce(b, b.choice(op_types), x, axes, keep)
    if b.chance(0.4):
        return result
    if keep:
        return moves.squeeze(b, result, *b.near(axes, axes[:1]))
    return moves.unsqueeze(b, result, *b.near(axes, [0]))


@motif(1, (F32,), rank=1, finite=True)
def along_an_axis(b, x):
    axis = b.randrange(x.rank)
    if b.opset >= 14 and b.chance(0.5):
        if x.rank > 1 and b.chance(0.5):
            return b.op("Trilu", x, b.one_of(0, 1, -1), upper=b.randrange(2))
        return b.op("CumSum", x, axis, reverse=b.randrange(2))
    return b.op(
        "Softmax", x, axis=None if x.rank > 1 and b.chance(0.3) else b.spelled(axis, x.rank)
    )


@motif(2)
def fresh_constant(b, x):
    """What follows is then folded."""
    return b.constant(b.data([b.dim(0) for _ in range(b.randint(0, 3))], x.dtype))
