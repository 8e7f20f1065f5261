"""Resize."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np

from graphopt.ir import Array, Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.rewrite.building.lowering import Builder, CannotLowerError, lowering, require

_MOST_TAPS = 64
_F = np.float32  # ONNX Runtime's coordinates are float32, which decides where a tie falls.


@lowering("Resize")
def resize_all_axes(node: Node, edit: Builder) -> Value | None:
    """Resize<axes> -> Resize with a scale, a size and a region for every axis"""
    x, roi, scales, sizes = _operands(node, edit)
    axes, policy = node.attributes.get("axes"), node.attributes.get("keep_aspect_ratio_policy")
    if not axes or (sizes and policy not in (None, "stretch")):
        return None
    rank = edit.known_rank(node.inputs[0])
    places = [axis % rank for axis in axes]

    def filled(given: Value, defaults: Value, places: list[int]) -> Value:
        count = edit.known_size(defaults, 0)
        picks = [count + places.index(i) if i in places else i for i in range(count)]
        return edit.Gather(edit.Concat(defaults, given, axis=0), picks)

    corners = places + [rank + place for place in places]
    inputs = [
        x,
        roi and filled(roi, edit.like(roi, [0] * rank + [1] * rank), corners),
        scales and filled(scales, edit.like(scales, [1] * rank), places),
        sizes and filled(sizes, edit.Shape(x), places),
    ]
    return edit.copy(node, inputs, axes=None, keep_aspect_ratio_policy=None).output


@lowering("Resize")
def resize_by_scales(node: Node, edit: Builder) -> Value | None:
    """Resize(x, sizes) -> Resize(x, scales), where those give the same sizes"""
    x, _, _, sizes = _operands(node, edit)
    if sizes is None or node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    scales = _scales(node, edit)
    for axis in np.flatnonzero(scales != 1).tolist():
        if int(scales[axis] * _F(edit.known_size(node.inputs[0], axis))) != edit.known_size(
            node.output, axis
        ):
            return None
    return edit.copy(node, [x, node.inputs[1], scales], axes=None).output


@lowering("Resize")
def resize_by_gathers(node: Node, edit: Builder) -> Value | None:
    """Along each axis, whose size must be fixed, a weighted sum of a few Gathers."""
    x, is_nearest = node.inputs[0], attribute_of(node, "mode") == "nearest"
    if node.opset < 11 or not (is_nearest or edit.dtype(x).is_float):
        return None
    scales, rank = _scales(node, edit), edit.known_rank(x)
    if edit.same_shape(x, node.output):
        return x  # ONNX Runtime copies, whatever the scales.
    for axis in np.flatnonzero(scales != 1).tolist():
        size = edit.known_size(x, axis)
        places = _coordinates(node, scales[axis], size, edit.known_size(node.output, axis))
        if is_nearest:
            x = edit.Gather(x, _rounded(node, places).clip(0, size - 1), axis=axis)
            continue
        terms = [
            edit.Mul(
                edit.Gather(x, indices, axis=axis), edit.along(edit.like(x, weights), axis, rank)
            )
            for indices, weights in _taps(node, places, scales[axis], size)
        ]
        x = reduce(edit.Add, terms)
    return x


def _operands(node: Node, edit: Builder) -> list[Value | None]:
    """The input, the region, the scales and the sizes. An empty tensor stands for none."""
    x, *given = map(node.optional, range(4))
    return [x, *(value if value and edit.fact(value).size != 0 else None for value in given)]


def _scales(node: Node, edit: Builder) -> Array:
    """One for each axis."""
    x, (_, _, given, sizes) = node.inputs[0], _operands(node, edit)
    before, after = edit.known_shape(x), edit.known_shape(node.output)
    scales, axes = np.ones(len(before), _F), list(node.attributes.get("axes") or range(len(before)))
    policy = node.attributes.get("keep_aspect_ratio_policy", "stretch")
    if given is not None:
        scales[axes] = edit.known_ints(given)
    elif sizes is not None and policy != "stretch":
        wanted = np.divide(edit.known_ints(sizes), [edit.known_size(x, a) for a in axes], dtype=_F)
        scales[axes] = wanted.min() if policy == "not_larger" else wanted.max()
    else:
        for axis in (axis for axis in axes if before[axis] != after[axis]):
            scales[axis] = _F(edit.known_size(node.output, axis)) / _F(edit.known_size(x, axis))
    return scales


def _coordinates(node: Node, scale: np.float32, size: int, count: int) -> Array:
    """Where in the input each of `count` results lies."""
    places = np.arange(count, dtype=_F)
    centered = (places + _F(0.5)) / scale - _F(0.5)
    match mode := attribute_of(node, "coordinate_transformation_mode"):
        case "asymmetric":
            return places / scale
        case "align_corners":
            return places * _F(size - 1) / _F(max(count - 1, 1))
        case "half_pixel":
            return centered
        case "pytorch_half_pixel":
            return centered * (count > 1)
        case "half_pixel_symmetric":
            return centered + _F(size / 2) * (1 - _F(count) / (scale * _F(size)))
    raise CannotLowerError(f"its coordinates are {mode}")


def _rounded(node: Node, places: Array) -> Array:
    rounded = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - _F(0.5)),
        "round_prefer_ceil": np.floor(places + _F(0.5)),
    }
    return rounded[attribute_of(node, "nearest_mode")].astype(np.int64)


def _taps(node: Node, places: Array, scale: np.float32, size: int) -> Iterator[tuple[Array, Array]]:
    """The indices and the weights of each neighbour. Antialiasing widens the filter."""
    is_cubic, smooths = attribute_of(node, "mode") == "cubic", node.attributes.get("antialias")
    narrowing = min(float(scale), 1) if smooths else 1
    reach = int(np.ceil((2 if is_cubic else 1) / narrowing))
    require(2 * reach <= _MOST_TAPS, "it shrinks an axis too far")
    indices = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    d, a = np.abs(indices - places) * narrowing, attribute_of(node, "cubic_coeff_a")
    cubic = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    weights = cubic * (d < 2) if is_cubic else np.maximum(1 - d, 0)
    if attribute_of(node, "exclude_outside") and (is_cubic or smooths):
        weights *= (indices >= 0) & (indices < size)
    return zip(indices.clip(0, size - 1), weights / weights.sum(axis=0), strict=True)
