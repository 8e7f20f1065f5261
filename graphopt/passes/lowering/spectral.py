"""Fourier transforms of a fixed length, as products with a constant matrix."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array, Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.rewrite.building.lowering import Builder, lowering, require

MAX_LENGTH = 2048  # Its matrix takes up to 64 MB.


@lowering("DFT")
def dft(node: Node, edit: Builder) -> Value:
    x, given = node.inputs[0], node.optional(1)
    rank, inverse = edit.known_rank(x), attribute_of(node, "inverse")
    axes = edit.setting(node, "axis", (1 if node.opset < 20 else -2,))
    require(axes, "its axis isn't constant")
    axis, onesided = axes[0] % rank, attribute_of(node, "onesided")
    size, bins = edit.known_size(x, axis), edit.known_size(node.output, axis)
    length = edit.known_ints(given)[0] if given else bins if inverse else size
    waves = _waves(size, bins, length)
    if inverse:
        waves = waves.conj() / length
    if inverse and onesided:  # Each bin also stands for its mirror image, if it has one.
        rows = np.arange(size)[:, None]
        waves *= (2 * rows <= length) * (1 + (2 * rows % length != 0))
    perm = [*(other for other in range(rank - 1) if other != axis), axis, rank - 1]
    y = _transformed(edit.transpose(x, perm), waves, edit.known_size(node.output, -1), edit)
    return edit.transpose(y, np.argsort(perm).tolist())


@lowering("STFT")
def stft(node: Node, edit: Builder) -> Value:
    """The frames by a Gather, then their transforms."""
    signal, step, window = node.inputs[0], node.inputs[1], node.optional(2)
    if edit.known_rank(signal) == 2:
        signal = edit.unsqueeze(signal, [2])
    length = edit.known_size(window, 0) if window else edit.known_ints(node.inputs[-1])[0]
    step = edit.Reshape(edit.Cast(step, to=edit.dtype(size := edit.size(signal, 1))), [])
    starts = edit.Range(0, edit.Sub(size, length - 1), step)
    frames = edit.Gather(signal, edit.Add(edit.unsqueeze(starts, [1]), range(length)), axis=1)
    if window is not None:
        frames = edit.Mul(frames, edit.unsqueeze(window, [1]))
    return _transformed(frames, _waves(length, edit.known_size(node.output, 2), length), 2, edit)


def _waves(size: int, bins: int, length: int) -> Array:
    """[size, bins]. Samples past the length don't count."""
    require(0 < max(size, length) <= MAX_LENGTH, f"it is longer than {MAX_LENGTH}")
    samples = np.arange(size)[:, None]
    waves: Array = np.exp(-2j * np.pi * (samples * np.arange(bins) % length) / length)
    return (waves * (samples < length)).round(15)


def _transformed(x: Value, waves: Array, parts: int, edit: Builder) -> Value:
    """[..., size, 1 or 2] -> [..., bins, parts], where the parts are the real and the imaginary."""
    (size, bins), given = waves.shape, edit.known_size(x, -1)
    rows = np.stack([waves, waves * 1j][:given], axis=1)
    matrix = np.stack([rows.real, rows.imag][:parts], axis=-1).reshape(size * given, bins * parts)
    leading = [0] * (edit.known_rank(x) - 2)
    y = edit.MatMul(edit.Reshape(x, [*leading, size * given]), edit.like(x, matrix))
    return edit.Reshape(y, [*leading, bins, parts])
