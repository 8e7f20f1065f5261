"""Fourier transforms, their windows and the mel filter bank."""

from __future__ import annotations

import numpy as np

from graphopt.findings import Code
from graphopt.ir import Array, DType, Shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import invalid, named_dtype, scalar, shape_of, size_from
from graphopt.ops.core.rules import Ints
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.table import declare, kernel, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import Dim, at_most, maximum

_OUTPUT_DTYPE = named_dtype("output_datatype", DType.FLOAT)
_COSINE_TERMS = {
    "HannWindow": (0.5, 0.5, 0.0),
    "HammingWindow": (25 / 46, 21 / 46, 0.0),
    "BlackmanWindow": (0.42, 0.5, 0.08),
}


@shape_rule("DFT")
def dft(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2)
    onesided, inverse = op.attr("onesided"), op.attr("inverse")
    parts = 1 if onesided and inverse else 2
    given = (
        scalar(op, 2, "axis") if op.fact(2) else op.attr("axis", 1 if op.node.opset < 20 else -2)
    )
    if not isinstance(given, int):
        causes = op.value_causes(2) | frozenset(getattr(given, "symbols", ()))
        if op.fact(1) is None and not onesided:
            return (*x[:-1], parts)
        return (*[op.unknown(axis, causes) for axis in range(len(x) - 1)], parts)
    axis = op.axis(given, len(x))
    if axis == len(x) - 1:
        raise ContradictionError(Code.BAD_AXIS, f"axis {given} holds the real and imaginary parts")
    if op.fact(1):
        length = size_from(op, 1, "dft_length", axis)
    else:
        length = maximum(2 * (x[axis] - 1), 0) if onesided and inverse else x[axis]
    if onesided and not inverse:
        length = length // 2 + 1
    return (*x[:axis], length, *x[axis + 1 : -1], parts)


@shape_rule("STFT")
def stft(op: Site, signal: Shape) -> Shape:
    op.rank(signal, "the signal", 2, 3)
    step, length = scalar(op, 1, "frame_step"), _frame_length(op)
    if length is None:
        causes = op.value_causes(3) if op.fact(3) else op.facts[2].causes
        return (signal[0], op.unknown(1, causes), op.unknown(2, causes), 2)
    op.require(
        at_most(length, signal[1]),
        "a frame has {} samples, but the signal only {}",
        length,
        signal[1],
    )
    if step is None:
        frames = op.unknown(1, op.value_causes(1))
    else:
        op.require(at_most(1, step), "frame_step is {}, but must be positive", step)
        frames = (signal[1] - length) // op.size(step) + 1
    return (signal[0], frames, length // 2 + 1 if op.attr("onesided", 1) else length, 2)


@shape_rule(*_COSINE_TERMS, dtype=_OUTPUT_DTYPE)
def window(op: Site, size: Fact) -> Shape:
    return (size_from(op, 0, "the size", 0),)


@kernel(*_COSINE_TERMS)
def window_value(op: Site, size: Ints) -> Array | None:
    period = size[0] if op.attr("periodic", 1) else size[0] - 1
    if period < 1 or op.results[0].dtype is not DType.FLOAT:
        return None
    a0, a1, a2 = _COSINE_TERMS[op.node.op_type]
    if op.node.op_type == "HammingWindow" and op.node.opset >= 29:
        a0, a1 = op.attr("alpha", 0.54), op.attr("beta", 0.46)
    angles = np.arange(size[0]) * (2 * np.pi / period)
    return np.asarray(a0 - a1 * np.cos(angles) + a2 * np.cos(2 * angles))


@shape_rule("MelWeightMatrix", dtype=_OUTPUT_DTYPE)
def mel_weight_matrix(op: Site, bins: Fact, dft_length: Fact) -> Shape:
    return (size_from(op, 1, "dft_length", 0) // 2 + 1, size_from(op, 0, "num_mel_bins", 1))


def _frame_length(op: Site) -> Dim | None:
    if op.fact(2) is None and op.fact(3) is None:
        raise invalid("needs a window or a frame_length")
    length, window = scalar(op, 3, "frame_length"), shape_of(op, 2)
    if window is None:
        return None if length is None else op.size(length)
    op.rank(window, "the window", 1)
    if length is not None:
        return op.same(window[0], length, "the window's size and frame_length")
    return window[0]


declare(Trait.PER_SAMPLE, "STFT")
