"""Motifs that rearrange: reshapes, transposes, slices, concats, pads and indexing."""

import math

import numpy as np

from tests.fuzzing import moves
from tests.fuzzing.builder import BOOL, F16, F32, F64, I32, I64, INT64_MAX, motif
from tests.fuzzing.sizes import TRIALS, by_trial, is_fixed, size_in, varying, with_dim


@motif(10)
def reshapes(b, x):
    start = x.shape
    for _ in range(b.randint(1, 3)):
        x = _regrouped(b, x) if b.chance(0.75) else _permuted(b, x)
    return moves.reshape(b, x, start) if b.chance(0.25) else x


def _regrouped(b, x):
    ones = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    form = b.randrange(6)
    if form == 0 or not x.rank:
        count = b.one_of(1, 1, 2)
        return moves.unsqueeze(b, x, *b.sample(range(x.rank + count), count))
    if form == 1 and ones:
        return moves.squeeze(b, x, *b.sample(ones, b.randint(1, len(ones))))
    if form == 2:
        axis = b.randint(0, x.rank)
        shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
        return b.op("Flatten", x, shape=shape, axis=axis)
    return moves.reshape(b, x, _other_dims(b, x.shape))


def _other_dims(b, shape):
    axis = b.randrange(len(shape))
    dim, form = shape[axis], b.randrange(6)
    factors = [k for k in (2, 3, 4) if by_trial(lambda n, k: n % k, dim, k) == 0]
    if form < 3 and factors:
        factor = b.choice(factors)
        return with_dim(shape, axis, *b.shuffled([factor, dim // factor]))
    if form < 4:
        return (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])
    return b.one_of(shape, b.shuffled(shape), with_dim(shape, axis, dim, 1))


def _permuted(b, x):
    return moves.transpose(b, x, b.shuffled(range(x.rank)))


@motif(3, rank=2)
def transposes(b, x):
    x = _permuted(b, x)
    if b.chance(0.5):
        x = moves.reshape(b, x, _other_dims(b, x.shape))
    return _permuted(b, x)


@motif(2, rank=3)
def swap_while_flat(b, x):
    *batch, rows, columns = x.shape
    flat = moves.reshape(b, x, (math.prod(batch), rows, columns))
    swapped = moves.transpose(b, flat, b.near((0, 2, 1), (1, 0, 2), (2, 1, 0)))
    return moves.reshape(b, swapped, b.near((*batch, columns, rows), x.shape))


@motif(7, (F32, F32, F16, F64, I64), rank=2, finite=True)
def region(b, x):
    """Work between a change of layout and its inverse."""
    perm, shape = b.shuffled(range(x.rank)), x.shape
    by_transpose = b.chance(0.55)
    other = _other_dims(b, shape) if b.chance(0.5) else (*_other_dims(b, shape[:-1]), shape[-1])

    def enter(y):
        return moves.transpose(b, y, perm) if by_transpose else moves.reshape(b, y, other)

    y = enter(x)
    entered = y.shape
    for _ in range(b.randint(1, 3)):
        if b.chance(0.25) and y.shape == entered:
            y = b.either(b.one_of("Add", "Mul"), y, enter(moves.operand(b, shape, x.dtype)))
        else:
            y = _along_axes(b, y) if by_transpose and b.chance(0.5) else _keeping_shape(b, y)
    if by_transpose:
        back = b.near([perm.index(axis) for axis in range(x.rank)], perm)
        return moves.transpose(b, y, back) if y.rank == x.rank else y
    return moves.reshape(b, y, shape) if y.shape == entered else y


def _keeping_shape(b, x):
    form = b.randrange(5)
    if form == 0 and x.dtype == F32:
        return b.op(
            b.one_of("Softmax", "LogSoftmax"), x, axis=b.spelled(b.randrange(x.rank), x.rank)
        )
    if form == 1 and x.dtype == F32:
        return b.each("Sub", x, moves.reduce(b, "ReduceSum", x, [x.rank - 1], True))
    if form == 2:
        return b.op(b.one_of("Abs", "Neg"), x)
    dims = [b.one_of(dim, 1) if is_fixed(dim) else 1 for dim in x.shape[b.randint(0, x.rank) :]]
    return b.either(b.one_of("Add", "Mul"), x, b.constant(b.data(dims, x.dtype)))


def _along_axes(b, x):
    if b.chance(0.3):
        return moves.reduce(b, "ReduceSum", x, [b.randrange(x.rank)], True)
    return b.one_of(slices, pads, concats, splits)(b, x) or x


@motif(8, rank=1)
def slices(b, x):
    axis = b.randrange(x.rank)
    for _ in range(b.one_of(1, 2, 2, 3)):
        axes = [axis] if b.chance(0.6) else b.sample(range(x.rank), b.randint(1, min(2, x.rank)))
        x = moves.sliced(b, x, *(_cut(b, a, x.shape[a]) for a in axes))
    return x


def _cut(b, axis, dim):
    step = b.one_of(1, 1, 1, 1, 1, 2, 3, -1, -1, -2) if b.opset >= 10 else 1
    starts, ends = [0, 0, 0, 1, 1, 2, -1, -2, -3, -9], [INT64_MAX] * 4 + [-1, -1, -2, 1, 2, 3, 9]
    if b.opset >= 10 and b.chance(0.35):
        starts += [dim - 1, dim - 2, dim // 2]
        ends = [dim, dim, dim - 1, dim - 2, dim + 1, dim // 2, b.dim()]
    if step < 0:
        starts, ends = [-1, -1, -2, 2, INT64_MAX, dim - 1], [-INT64_MAX, -INT64_MAX, 0, -3, -9]
    return axis, b.choice(starts), b.choice(ends), step


def _lengths(b, dim):
    if not is_fixed(dim):
        return [dim // 2, dim - dim // 2]
    marks = sorted(b.randint(0, dim) for _ in range(b.randint(0, 2)))
    if dim > 1 and b.chance(0.7):
        marks = sorted(b.sample(range(1, dim), min(dim - 1, b.randint(1, 2))))
    return np.diff([0, *marks, dim]).tolist()


@motif(4, rank=1)
def splits(b, x):
    axis = b.randrange(x.rank)
    if b.opset < 13 and not is_fixed(x.shape[axis]):
        return None
    lengths = _lengths(b, x.shape[axis])
    if b.chance(0.4) and is_fixed(*lengths):
        parts, start = [], 0
        for length in lengths:
            if length and b.chance(0.2):
                parts.append(moves.gather(b, x, axis, list(range(start, start + length))))
            else:
                parts.append(moves.sliced(b, x, (axis, start, start + length, 1)))
            start += b.near(length, length + 1, 0) if start + length < x.shape[axis] - 1 else length
    else:
        parts = moves.split(b, x, axis, lengths)
    if is_fixed(parts[0].shape[axis]) and b.chance(0.4):
        parts[:1] = moves.split(b, parts[0], axis, _lengths(b, parts[0].shape[axis]))
    if b.chance(0.4):
        return b.choice(parts)
    return moves.concat(b, parts if b.chance(0.6) else b.shuffled(parts), axis)


@motif(6, rank=1)
def concats(b, x):
    axis = b.randrange(x.rank)
    lengths = [b.one_of(0, 1, 2, b.dim()) for _ in range(b.randint(0, 2))]
    others = [moves.operand(b, with_dim(x.shape, axis, n), x.dtype) for n in lengths]
    parts = b.shuffled([x, *others])
    joined, lengths = moves.concat(b, parts, axis), [part.shape[axis] for part in parts]
    form = b.randrange(5)
    if form == 0:
        return moves.concat(b, [joined, joined if b.chance(0.3) else x], axis)
    if form == 1 and (b.opset >= 13 or is_fixed(*lengths)):
        return b.choice(moves.split(b, joined, axis, b.near(lengths, lengths[::-1])))
    if form == 2 and (b.opset >= 10 or is_fixed(*lengths)):
        index = b.randrange(len(parts))
        start, end = sum(lengths[:index]), sum(lengths[: index + b.randint(1, 2)])
        return moves.sliced(b, joined, (axis, start + b.one_of(0, 0, 1), end + b.near(0, 1, -1), 1))
    return b.one_of(gathers, slices)(b, joined) if form == 3 else joined


@motif(3, rank=1)
def gathers(b, x):
    axis = b.randrange(x.rank)
    dim = size_in(0, x.shape[axis])
    if not dim:
        return None

    def indices(count, *shape):
        count = count if is_fixed(x.shape[axis]) else min(count, 2)
        return b.numbers.integers(-count * (b.opset >= 11), count, shape).astype(b.near(I64, I32))

    if b.chance(0.4):
        taken = moves.gather(b, x, axis, indices(dim))
        return moves.unsqueeze(b, taken, b.near(axis, 0))
    taken = moves.gather(b, x, axis, indices(dim, 3))
    return moves.gather(b, taken, axis, indices(3, *b.one_of((), (2,), (2, 2))))


@motif(2, (F32, F64), rank=1)
def pads(b, x):
    fill = b.one_of(None, 0, 1.5)
    for _ in range(b.randint(1, 2)):
        amounts = [b.one_of(0, 0, 0, 1, 2) for _ in range(2 * x.rank)]
        amounts[0] = b.near(amounts[0], -1) if size_in(0, x.shape[0]) > 1 else amounts[0]
        amounts = [0] * len(amounts) if b.chance(0.1) else amounts
        x = moves.pad(b, x, amounts, b.near(fill, 2), b.near(None, "edge"))
    return x


@motif(4)
def expands(b, x):
    if b.chance(0.2) and x.rank:
        repeats = [b.one_of(1, 1, 1, 2, b.dim()) for _ in x.shape]
        shape = [dim * count for dim, count in zip(x.shape, repeats, strict=True)]
        return b.op("Tile", x, moves.vector(b, repeats), shape=shape)
    for _ in range(b.randint(1, 2)):
        dims = [b.dim() if dim == 1 else b.one_of(dim, dim, 1) for dim in x.shape]
        x = moves.expand(b, x, [b.dim()] * b.chance(0.25) + dims)
    return b.op("Neg", x) if x.dtype == F32 and b.chance(0.3) else x


@motif(1)
def repeated_heads(b, x):
    return repeat_heads(b, moves.operand(b, [b.dim(), 2, b.dim(), 16], x.dtype), 2)


def repeat_heads(b, x, times):
    batch, heads, *rest = x.shape
    axis = b.near(2, 1)
    lifted = moves.unsqueeze(b, x, axis)
    wide = moves.expand(b, lifted, with_dim(lifted.shape, axis, times))
    return moves.reshape(b, wide, (batch, heads * times, *rest))


@motif(2, rank=1, opset=11)
def counting_gather(b, x):
    axis = b.randrange(x.rank)
    dim = x.shape[axis]
    if b.chance(0.4) and x.rank > 1:
        rows, columns, *rest = x.shape
        flat = moves.reshape(b, x, (rows * columns, *rest))
        first = moves.unsqueeze(b, moves.counting(b, rows), 1)
        scaled = b.each("Mul", first, moves.size(b, b.near(columns, 1)))
        return moves.gather(b, flat, 0, b.either("Add", scaled, moves.counting(b, columns)))
    indices = moves.counting(b, b.near(dim, dim // 2), b.near(0, -1))
    return moves.gather(b, x, axis, moves.unsqueeze(b, indices, 0) if b.chance(0.3) else indices)


@motif(3, rank=1, opset=11)
def indexing_by_grid(b, x):
    """x[:, i:j], and x[:, i:j] = y, with an index for each element."""
    depth = b.randint(1, min(x.rank, 3))
    grid, starts = list(x.shape[:depth]), [0] * depth
    if is_fixed(grid[-1]) and grid[-1] > 1 and b.chance(0.6):
        length = b.randint(1, grid[-1] - 1)
        starts[-1], grid[-1] = b.randint(0, grid[-1] - length) - b.near(0, grid[-1]), length
    columns = []
    for axis, (start, length) in enumerate(zip(starts, grid, strict=True)):
        column = moves.counting(b, length, start)
        if axis + 1 < depth:
            column = moves.unsqueeze(b, column, *range(1, depth - axis))
        columns.append(moves.unsqueeze(b, moves.expand(b, column, grid), depth))
    indices, shape = moves.concat(b, columns, depth), (*grid, *x.shape[depth:])
    if b.chance(0.3):
        return b.op("GatherND", x, indices, shape=shape)
    uniform = b.chance(0.4)
    updates = moves.filled(b, shape, 1, x.dtype) if uniform else moves.operand(b, shape, x.dtype)
    adds = b.opset >= 16 and x.dtype == F32
    return b.op("ScatterND", x, indices, updates, reduction=b.near(None, "add") if adds else None)


@motif(1, rank=1)
def selection(b, x):
    """A size that depends on the data."""
    axis = b.randrange(x.rank)
    flags = [b.data([size_in(trial, x.shape[axis])], BOOL) for trial in range(TRIALS)]
    count = varying(flag.sum() for flag in flags)
    found = b.op("NonZero", b.input([x.shape[axis]], BOOL, flags), shape=[1, count], dtype=I64)
    return moves.gather(b, x, axis, moves.squeeze(b, found, 0))


@motif(0.5, rank=1)
def copying_zero(b, x):
    """A computed 0 that does copy a dim, of a tensor that isn't empty."""
    first = x.shape[0]
    zero = b.op(
        "Mul", moves.size(b, first, 1), moves.size(b, by_trial(lambda n: n % 2, b.dim(1)), 1)
    )
    target = moves.concat(b, [zero, *(b.constant([0]) for _ in x.shape[1:])], 0)
    return b.op("Reshape", x, target)


@motif(4, rank=1)
def size_formula(b, x):
    """Arithmetic on sizes, which then bounds a Slice, or is data itself."""
    axis = b.randrange(x.rank)
    dim = x.shape[axis]
    value = moves.size(b, dim, 1)
    for _ in range(b.randint(1, 4)):
        op_type = b.choice([name for name, (since, _) in _STEPS.items() if since <= b.opset])
        other = b.one_of(1, 2, 3, -1, -2, b.dim(), b.choice(x.shape))
        if op_type in ("Div", "Mod", "Floor", "Ceil"):
            other = b.one_of(2, 2, 3, 4, -2)
        if op_type in ("Floor", "Ceil"):
            quotient = b.op("Div", b.cast(value, F32), np.array(other, F32))
            value = b.cast(b.op(op_type, quotient), I64)
            value.exact = True
        elif op_type == "Where":
            limit = moves.size(b, other, 1)
            value = b.each("Where", b.each("Less", value, limit), b.op("Neg", value), limit)
        else:
            value = b.op(op_type, value, moves.size(b, other, 1))
        dim = by_trial(_STEPS[op_type][1], dim, other)
    if b.opset < 10 or b.chance(0.3):
        return moves.concat(b, [value, moves.shape_of(b, x)], 0)
    is_end = b.chance(0.6)
    length = by_trial(
        lambda n, k: len(range(n)[:k] if is_end else range(n)[k:]), x.shape[axis], dim
    )
    bounds = ([0], value) if is_end else (value, [INT64_MAX])
    return b.op("Slice", x, *bounds, [axis], shape=with_dim(x.shape, axis, length))


_STEPS = {
    "Add": (9, lambda x, y: x + y),
    "Sub": (9, lambda x, y: x - y),
    "Mul": (9, lambda x, y: x * y),
    "Div": (9, lambda x, y: int(x / y)),
    "Mod": (10, lambda x, y: x % y),
    "Min": (12, min),
    "Max": (12, max),
    "Floor": (9, lambda x, y: math.floor(x / y)),
    "Ceil": (9, lambda x, y: math.ceil(x / y)),
    "Where": (11, lambda x, y: -x if x < y else y),
}
