"""Motifs with weights: convolutions, pools, products and what is folded into them."""

import math

import numpy as np

from tests.fuzzing import moves
from tests.fuzzing.builder import F16, F32, F64, I8, U8, motif
from tests.fuzzing.sizes import broadcast, by_trial, is_fixed, size_in, with_dim


def image(b, x):
    """x, if it has channels and one or two spatial axes that aren't too short, or a new input."""
    if x.rank in (3, 4) and is_fixed(x.shape[1]) and min(size_in(0, d) for d in x.shape[1:]) > 1:
        return x
    spatial = [b.one_of(4, 5, 5, b.dim(1)) for _ in range(b.randint(1, 2))]
    return b.input([b.dim(), b.one_of(1, 2, 4), *spatial], x.dtype)


def _padded(b, x, fill):
    if b.chance(0.4):
        return x
    sides = [[0, 0, *(b.randrange(2) for _ in x.shape[2:])] for _ in range(2)]
    sides[0][0] = b.near(0, 1)
    return moves.pad(b, x, sides[0] + sides[1], b.near(fill, 1, 0), b.near(None, "edge"))


def _window(b, x, dilates):
    """The attributes of a sliding window, and the spatial dims of its result."""
    count = x.rank - 2
    kernel = [min(b.one_of(1, 2, 3, 3), size_in(0, dim)) for dim in x.shape[2:]]
    strides = [b.one_of(1, 1, 2) for _ in kernel]
    settings = {"kernel_shape": kernel, "strides": strides}
    pads = [b.randrange(k) * b.randrange(2) for k in kernel * 2]
    if b.chance(0.15):
        settings["auto_pad"], pads = b.one_of("VALID", "SAME_UPPER", "SAME_LOWER"), [0] * 2 * count
        if settings["auto_pad"] != "VALID":
            return settings, [(d + s - 1) // s for d, s in zip(x.shape[2:], strides, strict=True)]
    elif any(pads):
        settings["pads"] = pads
    if dilates and b.chance(0.15) and min(size_in(0, dim) for dim in x.shape[2:]) > 4:
        settings["dilations"], kernel = [2] * count, [2 * k - 1 for k in kernel]
    spatial = [
        by_trial(max, (dim + sum(pads[i::count]) - kernel[i]) // strides[i] + 1, 0)
        for i, dim in enumerate(x.shape[2:])
    ]
    return settings, spatial


@motif(6, (F32, F16), finite=True)
def convolution(b, x):
    x = _padded(b, image(b, x), b.one_of(None, 0))
    batch, channels, *_ = x.shape
    group = b.choice([g for g in (1, 1, 2, channels) if channels % g == 0])
    width = group * b.randint(1, 3)
    if b.chance(0.3):
        op_type, kernel, stride = "ConvTranspose", b.randint(1, 3), b.randint(1, 2)
        settings = {"strides": [stride] * (x.rank - 2)}
        spatial = [by_trial(max, (dim - 1) * stride + kernel, 0) for dim in x.shape[2:]]
        weight = b.weight([channels, width // group, *[kernel] * len(spatial)], x.dtype)
    else:
        op_type, (settings, spatial) = "Conv", _window(b, x, True)
        weight = b.weight([width, channels // group, *settings["kernel_shape"]], x.dtype)
    parameters = [_perhaps_quantized(b, weight), *[b.weight([width], x.dtype)] * b.chance(0.5)]

    def layer(source):
        shape = (batch, width, *spatial)
        y = b.op(op_type, source, *parameters, shape=shape, group=group, **settings)
        return affine_steps(b, y, 1)

    y = layer(x)
    return b.each("Add", y, layer(b.op("Neg", x))) if b.chance(0.15) else y


@motif(5, (F32,), finite=True)
def pool(b, x):
    x = image(b, x)
    if b.chance(0.5):
        op_type, settings = "AveragePool", {"count_include_pad": b.one_of(None, 1)}
        x = _padded(b, x, None)
    else:
        op_type, settings = "MaxPool", {}
        x = _padded(b, b.op("Relu", x), 0) if b.chance(0.5) else _padded(b, x, -math.inf)
    window, spatial = _window(b, x, op_type == "MaxPool" and b.opset >= 10)
    if settings.get("count_include_pad"):
        # ONNX Runtime may pool an image smaller than the window, by a divisor that varies by opset.
        b.avoid_empty(spatial)
    if not x.finite and set(window["kernel_shape"]) == {1}:
        return None  # ONNX Runtime would turn the padding's -inf into the lowest float.
    return b.op(op_type, x, shape=(*x.shape[:2], *spatial), **window, **settings)


@motif(1, (F32,), finite=True)
def resize(b, x):
    x = image(b, x)
    factors = [b.one_of(1, 1, 2, *[0.5, 1.5] * (b.opset >= 10)) for _ in x.shape[2:]]
    pairs = zip(x.shape[2:], factors, strict=True)
    shape = (*x.shape[:2], *(by_trial(lambda n, k=k: int(n * k), dim) for dim, k in pairs))
    settings = {"scales": np.array([1, 1, *factors], F32), "mode": b.one_of("nearest", "linear")}
    if b.opset in (11, 12):
        settings["roi"] = np.zeros(0, F32)
    if b.opset >= 13 and b.chance(0.5):
        settings |= {"scales": None, "sizes": moves.vector(b, shape)}
    return b.op("Resize" if b.opset >= 10 else "Upsample", x, shape=shape, **settings)


def affine_steps(b, x, axis):
    """Up to three scalings and shifts by constants, mostly along this axis."""
    for _ in range(b.randint(0, 3)):
        along = b.near(axis % x.rank, b.randrange(x.rank))
        if not is_fixed(x.shape[along]):
            continue
        if along == 1 and x.dtype != F64 and b.chance(0.35):
            x = _batch_norm(b, x)
            continue
        dims = [x.shape[along], *[1] * (x.rank - along - 1)]
        dims = b.near(b.one_of(dims, dims, [], [1] * along + dims), [1] * (along + 1) + dims)
        k = b.constant(b.numbers.uniform(0.5, 2, dims) * b.numbers.choice([1, -1], dims), x.dtype)
        op_type = b.one_of("Add", "Add", "Sub", "Mul", "Mul", "Div")
        x = b.each(op_type, x, k) if op_type == "Div" else b.either(op_type, x, k)
    return x


def _batch_norm(b, x):
    dims = x.shape[1:2]
    gain, bias, mean = (b.weight(dims, x.dtype) for _ in range(3))
    variance, epsilon = b.weight(dims, x.dtype, 0.3, 2), b.one_of(None, 0.1)
    return b.op("BatchNormalization", x, gain, bias, mean, variance, epsilon=epsilon)


@motif(2, (F32,), finite=True)
def stored_normalization(b, x):
    x = affine_steps(b, image(b, x), 1)
    form = b.randrange(3)
    if form == 0 and b.opset >= 17 and is_fixed(x.shape[-1]):
        parameters = [b.weight(x.shape[-1:]) for _ in range(b.randint(1, 2))]
        return affine_steps(b, b.op("LayerNormalization", x, *parameters, epsilon=0.01), -1)
    if not is_fixed(x.shape[1]):
        return x
    if form == 1:
        b.avoid_empty(x.shape[2:])  # ONNX Runtime crashes the process on an empty image.
        parameters = [b.weight(x.shape[1:2]) for _ in range(2)]
        return affine_steps(b, b.op("InstanceNormalization", x, *parameters, epsilon=0.01), 1)
    return affine_steps(b, _batch_norm(b, x), 1)


def rows(b, x):
    """x, if its last dim is a fixed one, or a new input."""
    if x.rank > 1 and is_fixed(x.shape[-1]) and 1 < x.shape[-1] <= 32:
        return x
    return b.input([*(b.dim(0.6) for _ in range(b.randint(1, 2))), b.one_of(2, 4, 6)], x.dtype)


def matmul(b, x, y):
    shape = (*broadcast(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    return b.op("MatMul", x, y, shape=shape)


def linear(b, x, width, biased=True):
    y = matmul(b, x, _perhaps_quantized(b, b.weight([x.shape[-1], width], x.dtype, -0.6, 0.6)))
    return b.either("Add", y, b.weight([width], x.dtype)) if biased else y


@motif(5, (F32, F16, F64), finite=True)
def linears(b, x):
    x = rows(b, x)
    for _ in range(b.randint(1, 3)):
        y = linear(b, x, b.one_of(x.shape[-1], 4, 6), b.chance(0.8))
        y = affine_steps(b, y, -1) if b.chance(0.4) else b.op("Abs", y)
        x = b.each("Add", x, y) if x.shape == y.shape and b.chance(0.5) else y
        if not is_fixed(x.shape[-1]):
            break
    return x


@motif(3, (F32, F64), finite=True)
def gemm(b, x):
    x = rows(b, x)
    *batch, depth = x.shape
    count, width = math.prod(batch), b.one_of(1, 3, 4)
    a = x if x.rank == 2 else moves.reshape(b, x, (count, depth))
    flips = [b.chance(0.2), b.chance(0.3)]
    a = moves.transpose(b, a, (1, 0)) if flips[0] else a
    weight = b.weight([width, depth] if flips[1] else [depth, width], x.dtype)
    bias = moves.operand(b, b.one_of([width], [width], [], [1, width], [count, 1]), x.dtype)
    settings = {name: 1 for name, flip in zip(("transA", "transB"), flips, strict=True) if flip}
    settings |= {name: b.one_of(0.5, -2.0, 0.0) for name in ("alpha", "beta") if b.chance(0.2)}
    bias = [bias] * (b.opset < 11 or b.chance(0.7))
    y = b.op("Gemm", a, weight, *bias, shape=(count, width), **settings)
    return affine_steps(b, y if x.rank == 2 else moves.reshape(b, y, (*batch, width)), -1)


@motif(3, (F32, F64), rank=2, finite=True)
def product(b, x):
    depth, width = x.shape[-1], b.dim()
    form = b.randrange(3)
    if form == 0:
        other = moves.transpose(b, moves.operand(b, [width, depth], x.dtype), (1, 0))
    else:
        other = moves.operand(b, [depth, width], x.dtype)
    y = matmul(b, x, moves.unsqueeze(b, other, 0) if form == 1 else other)
    return b.either("Add", y, moves.partner(b, y)) if b.chance(0.6) else y


@motif(2, (F32,), finite=True)
def projections(b, x):
    """Queries, keys and values, from one product or from three, with a factor on one."""
    x, biased = rows(b, x), b.chance(0.7)
    if b.chance(0.5):
        parts = moves.split(b, linear(b, x, 12, biased), x.rank - 1, [4, 4, 4])
    else:
        parts = [linear(b, x, 4, b.near(biased, not biased)) for _ in range(b.randint(3, 5))]
    first = moves.reshape(b, parts[0], with_dim(parts[0].shape, -1, 2, 2))
    scaled = b.either("Mul", moves.transpose(b, first, b.shuffled(range(first.rank))), 0.25)
    b.keep(b.op("Sum", *parts[1:]))
    return scaled


def _perhaps_quantized(b, weight):
    if b.opset < 10 or weight.dtype != F32 or b.chance(0.88):
        return weight
    stored = b.constant(b.data(weight.shape, I8))
    return b.op("DequantizeLinear", stored, np.array(0.125, F32), np.array(0, I8), dtype=F32)


@motif(1, (F32,), rank=1, opset=10, exact=True, finite=True)
def quantized_group(b, x):
    scale, zero = b.constant(0.125, F32), b.constant(b.one_of(0, 128), U8)

    def round_trip(y):
        stored = b.op("QuantizeLinear", y, scale, zero, dtype=U8)
        return b.op("DequantizeLinear", stored, scale, zero, dtype=F32)

    y = round_trip(x)
    y = (
        moves.reshape(b, y, y.shape)
        if b.chance(0.5)
        else moves.transpose(b, y, range(y.rank)[::-1])
    )
    return round_trip(y)


@motif(0.5, (F32,), finite=True)
def equal_weights(b, x):
    x = rows(b, x)
    data = b.numbers.uniform(-1, 1, [x.shape[-1], 9])
    first, second = (b.constant(data + b.near(0, np.eye(*data.shape)), F32) for _ in range(2))
    return b.each("Add", matmul(b, x, first), matmul(b, b.op("Abs", x), second))
