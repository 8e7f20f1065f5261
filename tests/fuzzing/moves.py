"""Single nodes that move data, and the shape arithmetic that exporters write for them."""

import math

import numpy as np
from onnx import numpy_helper

from tests.fuzzing.builder import I32, I64, INT64_MAX, STRING, Tensor
from tests.fuzzing.sizes import broadcast, by_trial, is_fixed, sizes_in, with_dim


def transpose(b, x, perm):
    is_default = list(perm) == sorted(perm, reverse=True) and (not perm or b.chance(0.5))
    shape = [x.shape[axis] for axis in perm]
    return b.op("Transpose", x, shape=shape, perm=None if is_default else list(perm))


def unsqueeze(b, x, *axes):
    shape = list(x.shape)
    for axis in sorted(axes):
        shape.insert(axis, 1)
    return b.op("Unsqueeze", x, shape=shape, axes=[b.spelled(a, len(shape)) for a in axes])


def squeeze(b, x, *axes):
    shape = [dim for axis, dim in enumerate(x.shape) if axis not in axes]
    axes = axes if b.opset >= 11 else sorted(axes)  # The checker misreads any other order.
    if 1 not in shape and b.chance(0.15):
        # Without axes, it also takes each dynamic dim that happens to be 1.
        b.dropped.update(trial for trial in b.scope.trials if 1 in sizes_in(trial, shape))
        return b.op("Squeeze", x, shape=shape)
    return b.op("Squeeze", x, shape=shape, axes=[b.spelled(axis, x.rank) for axis in axes])


def concat(b, parts, axis):
    shape = with_dim(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return b.op("Concat", *parts, shape=shape, axis=b.spelled(axis, len(shape)))


def split(b, x, axis, lengths):
    settings = {"axis": b.spelled(axis, x.rank)}
    if len(set(lengths)) > 1 or b.chance(0.5):
        settings["split"] = lengths if is_fixed(*lengths) else vector(b, lengths)
    elif b.opset >= 18:
        settings["num_outputs"] = len(lengths)
    return b.node("Split", [x], [with_dim(x.shape, axis, n) for n in lengths], **settings)


def sliced(b, x, *cuts):
    """Each cut is (axis, start, end, step). Bounds that vary are computed, from opset 10."""
    shape = x.shape
    for axis, *bounds in cuts:
        shape = with_dim(shape, axis, by_trial(_slice_length, shape[axis], *bounds))
    axes, starts, ends, steps = map(list, zip(*cuts, strict=True))
    settings = {
        "starts": starts if is_fixed(*starts) else vector(b, starts),
        "ends": ends if is_fixed(*ends) else vector(b, ends),
        "axes": [b.spelled(axis, x.rank) for axis in axes],
        "steps": steps if b.opset >= 10 and (set(steps) != {1} or b.chance(0.5)) else None,
    }
    for key, numbers in (("starts", starts), ("ends", ends)):
        if not is_fixed(*numbers) and {INT64_MAX, -INT64_MAX} & set(numbers):
            b.scope.tensors.remove(settings[key])  # As data, it would overflow.
    if axes == list(range(len(axes))) and b.chance(0.3):
        settings["axes"] = None
    if b.opset >= 10 and is_fixed(*starts, *ends) and b.chance(0.08):
        for key, numbers in settings.items():
            settings[key] = numbers and np.clip(numbers, -(2**31), 2**31 - 1).astype(I32)
    return b.op("Slice", x, shape=shape, **settings)


def _slice_length(dim, start, end, step):
    return len(range(dim)[max(start, -dim) : end : step])


def gather(b, x, axis, indices):
    indices = indices if isinstance(indices, Tensor) else b.constant(indices)
    shape = with_dim(x.shape, axis, *indices.shape)
    named = b.spelled(axis, x.rank)
    if x.dtype == STRING and named != -1:  # ONNX Runtime would copy one string of each row.
        return b.cast(gather(b, b.cast(x, I64), axis, indices), STRING)
    return b.op("Gather", x, indices, shape=shape, axis=named)


def pad(b, x, pads, fill=None, mode=None):
    shape = [dim + pads[axis] + pads[axis + x.rank] for axis, dim in enumerate(x.shape)]
    shape = [by_trial(max, dim, 0) for dim in shape]
    if b.opset < 11:
        settings = {"value": fill if fill is None else float(fill)}
    else:
        settings = {"constant_value": fill if fill is None else np.array(fill, x.dtype)}
    axes = b.shuffled([axis for axis in range(x.rank) if any(pads[axis :: x.rank])])
    if b.opset >= 18 and axes and b.chance(0.3):
        pads = [pads[axis + side] for side in (0, x.rank) for axis in axes]
        settings["axes"] = [b.spelled(axis, x.rank) for axis in axes]
    padded = b.op("Pad", x, shape=shape, pads=pads, mode=mode, **settings)
    padded.finite &= math.isfinite(fill or 0)
    return padded


def reduce(b, op_type, x, axes, keep):
    shape = [1 if a in axes else dim for a, dim in enumerate(x.shape) if keep or a not in axes]
    named = [b.spelled(axis, x.rank) for axis in axes]
    if len(axes) == x.rank and b.chance(0.5):
        named = None
    keepdims = b.one_of(1, None) if keep else 0
    return b.op(op_type, x, shape=shape, axes=named, keepdims=keepdims)


def expand(b, x, dims):
    target = list(dims) if is_fixed(*dims) else vector(b, dims)
    if b.opset >= 11 and dims and b.chance(0.25):  # As PyTorch writes it, for a size of -1.
        target = target if isinstance(target, Tensor) else b.constant(target)
        ones = filled(b, [len(dims)], 1, I64)
        target = b.each("Where", b.each("Equal", target, b.op("Mul", ones, -1)), ones, target)
    return b.op("Expand", x, target, shape=broadcast(x.shape, tuple(dims)))


def filled(b, dims, number, dtype):
    if dtype == STRING:
        return b.cast(filled(b, dims, number, I64), STRING)
    value = numpy_helper.from_array(np.array([number], dtype))
    return b.op("ConstantOfShape", vector(b, dims), shape=dims, dtype=dtype, value=value)


def reshape(b, x, dims):
    """To these dims, each written as a number, a 0, a -1 or a computed size."""
    entries, allowzero = list(dims), b.opset >= 14 and b.chance(0.2)
    for axis, dim in enumerate(dims):
        if not allowzero and x.shape[axis : axis + 1] == (dim,) and b.chance(0.3):
            entries[axis] = 0
    unknown = [axis for axis, entry in enumerate(entries) if not is_fixed(entry)]
    if dims and b.chance(0.6 if len(unknown) == 1 else 0.15):
        entries[b.choice(unknown or range(len(dims)))] = -1
    target = entries if is_fixed(*entries) and b.chance(0.8) else vector(b, entries)
    return b.op("Reshape", x, target, shape=dims, allowzero=1 if allowzero else None)


def shape_of(b, x):
    return b.op("Shape", x, shape=[x.rank], dtype=I64)


def vector(b, dims):
    """These sizes as a tensor, read from the shapes of whatever tensors have them."""
    whole = [x for x in b.scope.tensors if x.shape == tuple(dims)]
    if whole and b.chance(0.5):
        return shape_of(b, b.choice(whole))
    if not dims:
        return b.constant([])
    parts = [size(b, dim, 1) for dim in dims]
    return parts[0] if len(parts) == 1 and b.chance(0.5) else concat(b, parts, 0)


def size(b, dim, rank=0):
    """One size, as a scalar or as a vector of one element."""
    places = [(x, axis) for x in b.scope.tensors for axis, d in enumerate(x.shape) if d == dim]
    if is_fixed(dim) and (not places or b.chance(0.8)):
        return b.constant([dim] if rank else dim)
    if not places:
        return _computed(b, dim, rank)
    x, axis = b.choice(places[-6:] + places[:2])
    form = b.randrange(4)
    if form == 0 and b.opset >= 15:
        found = b.op("Shape", x, shape=[1], dtype=I64, start=b.spelled(axis, x.rank), end=axis + 1)
    elif form == 1:
        found = sliced(b, shape_of(b, x), (0, axis, axis + 1, 1))
    else:
        index = b.spelled(axis, x.rank)
        found = gather(b, shape_of(b, x), 0, [index] if b.chance(0.2) else index)
    if b.chance(0.1):
        found = b.cast(b.cast(found, b.one_of(I32, I64, np.dtype("f4"))), I64)
    if found.rank == rank:
        return found
    return unsqueeze(b, found, 0) if rank else squeeze(b, found, 0)


def _computed(b, dim, rank):
    """A size that no tensor has: a formula over those that some have, or else an input."""
    seen = list(dict.fromkeys(d for x in b.scope.tensors[::-1] for d in x.shape if not is_fixed(d)))
    for known in seen[:6]:
        options = [*seen[:4], dim[0] - known[0], dim[0] // (known[0] or 1), 2, 3]
        for op_type, function in _FORMULAS.items():
            for other in options:
                divides = op_type != "Div" or other in (2, 3)
                if divides and by_trial(function, known, other) == dim:
                    return b.op(op_type, size(b, known, rank), size(b, other, rank))
    return b.input([1] * rank, I64, [[number] if rank else number for number in dim])


_FORMULAS = {
    "Mul": lambda x, y: math.prod((x, y)),
    "Add": lambda x, y: x + y,
    "Sub": lambda x, y: x - y,
    "Div": lambda x, y: x // y,
}


def counting(b, length, start=0):
    one = b.constant(1)
    return b.op("Range", size(b, start), size(b, length + start), one, shape=[length])


def operand(b, dims, dtype):
    """Some tensor of this shape: an earlier one, a constant or a new input."""
    dims = tuple(dims)
    found = [x for x in b.scope.tensors if (x.shape, x.dtype) == (dims, dtype) and x.finite]
    if found and b.chance(0.5):
        return b.choice(found)
    if is_fixed(*dims) and b.chance(0.5):
        return b.constant(b.data(dims, dtype))
    return b.input(dims, dtype)


def partner(b, x, dtype=None):
    """Some tensor that broadcasts with x, perhaps of one that was itself broadcast."""
    dims = [b.one_of(dim, dim, 1) if dim != 1 else b.one_of(1, 1, b.dim()) for dim in x.shape]
    dims = x.shape if b.chance(0.35) else dims[b.randint(0, x.rank) :]
    dims = [b.near(dim, b.dim(1)) if not is_fixed(dim) and b.chance(0.3) else dim for dim in dims]
    dtype = dtype or x.dtype
    if b.chance(0.1):
        return filled(b, dims, b.one_of(0, 1, 2), dtype)
    if b.chance(0.15):
        return expand(b, operand(b, [b.one_of(dim, 1) for dim in dims], dtype), dims)
    if dims and dims[0] == 1 and b.chance(0.4):
        return unsqueeze(b, operand(b, dims[1:], dtype), 0)
    return operand(b, dims, dtype)
