"""Carrying new sizes of the inputs through the constants that hold the old ones.

A file doesn't say which of its numbers came from a size. So each rule here changes a number only
where the old and the new shapes leave one reading, and is stuck where they leave two.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from graphopt.inference import Reach
from graphopt.ir import ABSENT, DType, Model, Node
from graphopt.ops import Elementwise, Trait, has_trait, is_a
from graphopt.prepare.declarations import forget_sizes
from graphopt.prepare.lengths.changes import Change, Lengths
from graphopt.prepare.lengths.numbers import Numbers
from graphopt.prepare.lengths.regrouping import follow_reshape
from graphopt.prepare.shape_requests import Axis
from graphopt.rewrite.matching.pads import border_of
from graphopt.symbolic import INT64_MAX, Condition, divisible, exact_div

_MOST_BINS = 8  # Of an adaptive pool.
_WIDEST_PLAIN_POOL = 4


def set_lengths(model: Model, sizes: Mapping[Axis, int | str]) -> list[Condition]:
    """Returns what the padding demands of freed dims. After a StuckError the model is of no use."""
    lengths = Lengths(model, sizes)
    numbers = Numbers(lengths)
    with lengths.edit as edit:
        lengths.note(model.graph.inputs)
        for node in list(model.graph.walk()):
            if edit.inference.reach_of(node.graph) is not Reach.NEVER:
                edit.before(node)
                numbers.check(node)
                _step(lengths, node)
                numbers.note(node)
        for node in edit.inference.nodes():
            _require_running(lengths, node)
    forget_sizes(model)
    return lengths.paddings


def _step(lengths: Lengths, node: Node) -> None:
    edit, is_touched = lengths.edit, any(map(lengths.changes, node.inputs))
    rule = _elementwise if is_a(node, Elementwise) else _RULES.get(node.key)
    if rule is not None and (is_touched or rule in (_resize, _spread)):
        rule(lengths, node)
    lengths.has_features |= is_touched and has_trait(node, Trait.CONTRACTS)
    if not node.subgraphs:  # Those are yet to be edited.
        _require_running(lengths, edit.root)
    edit.before(edit.root.next)
    lengths.note(node.outputs)


def _require_running(lengths: Lengths, node: Node) -> None:
    if (problem := lengths.problem(node)) is not None:
        edit = lengths.edit
        edit.before(node)
        tables = (v for v in node.inputs if lengths.is_fixed(v) and edit.dtype(v).is_float)
        # A Conv's weights fit any image, and it is the image that is too small.
        table = None if "kernel_shape" in node.attributes else next(tables, None)
        raise edit.stuck(problem) if table is None else lengths.tied(table)


def _elementwise(lengths: Lengths, node: Node) -> None:
    """A table would broadcast against a new size of 1, or against its own by chance."""
    edit = lengths.edit
    changed = {a - len(lengths.shapes(v)[0]) for v in node.inputs for a in lengths.changes(v)}
    for index, value in enumerate(node.inputs):
        shape = edit.shape(value) or ()
        for axis in (a + len(shape) for a in sorted(changed) if a >= -len(shape)):
            if (
                shape[axis] == 1
                or axis in lengths.changes(value)
                or not isinstance(shape[axis], int)
            ):
                continue
            constant = edit.fact(value).constant
            if constant is None or (constant.numpy() != constant.numpy().take([0], axis)).any():
                raise lengths.tied(value)
            line = edit.add("Slice", node.inputs[index], starts=[0], ends=[1], axes=[axis])
            node.set_input(index, line)


def _spread(lengths: Lengths, node: Node) -> None:
    """An Expand or a Tile of a dim that changes, or of a 1 to the size of an earlier tensor."""
    (x, shape), edit = node.inputs, lengths.edit
    target, changes, old = edit.dims(shape) or (), lengths.changes(x), lengths.before.shape(x)
    if old is None:
        return
    setting, is_fixed = "shape" if node.key == "Expand" else "repeats", lengths.is_fixed(shape)
    for position, size in enumerate(target):
        axis = position - len(target)
        others = lengths.seen.get((axis, size), ())
        is_single = axis < -len(old) or old[axis] == 1
        if axis + len(old) in changes:
            if node.key == "Expand" and size == old[axis] != 1:
                edit.restate(setting, position, 1, DType.INT64)
        elif others and is_fixed and size != 1 and not changes and is_single:
            if len(others) > 1:
                raise edit.stuck(f"has the size {size}, which may or may not be meant to change")
            edit.restate(setting, position, edit.sizes(tuple(others)), DType.INT64)


def _resize(lengths: Lengths, node: Node) -> None:
    edit, sizes, is_late = lengths.edit, node.optional(3), lengths.has_features
    if sizes is None or not lengths.is_fixed(sizes) or not (target := edit.ints(sizes)):
        return
    old, new = lengths.shapes(node.inputs[0])
    axes = [axis % len(old) for axis in node.attributes.get("axes", range(len(old)))]
    for position, (axis, size) in enumerate(zip(axes, target, strict=True)):
        others, factor = lengths.seen.get((axis - len(old), size), ()), exact_div(size, old[axis])
        if size == old[axis] and (is_late or axis < 2):
            wanted = new[axis]
        elif len(others) == 1 and is_late:  # It is to match an earlier tensor.
            (wanted,) = others
        elif old[axis] == new[axis] and not others:
            continue
        elif factor is not None and is_late and old[axis] != new[axis]:
            wanted = new[axis] * factor
        elif is_late or factor is not None or exact_div(old[axis], size) is not None:
            raise edit.stuck(f"has the size {size}, which may or may not be meant to change")
        else:
            continue  # The model brings any image to a size of its own.
        if wanted != size:
            edit.restate("sizes", position, edit.sizes((wanted,)), DType.INT64)


def _slice(lengths: Lengths, node: Node) -> None:
    edit, changes = lengths.edit, lengths.changes(node.inputs[0])
    rank, dtype = len(lengths.shapes(node.inputs[0])[0]), edit.dtype(node.optional(1) or ABSENT)
    for name in ("starts", "ends"):
        old, new = lengths.before.setting(node, name) or (), edit.setting(edit.root, name) or ()
        axes = edit.setting(edit.root, "axes", range(len(old))) or ()
        for position, (axis, bound, now) in enumerate(zip(axes, old, new, strict=False)):
            if bound == now and (change := changes.get(axis % rank)):
                if name == "ends" and bound == change.old != 1:
                    edit.restate(name, position, INT64_MAX, dtype)
                else:
                    _require_near_an_end(lengths, bound, change)


def _lookup(lengths: Lengths, node: Node) -> None:
    (x, indices), changes = node.inputs[:2], lengths.changes(node.inputs[0])
    constant = lengths.edit.fact(indices).constant
    if constant is None or not constant.size or not lengths.is_fixed(indices) or not changes:
        return
    if node.key != "Gather":
        reach = node.attributes.get("batch_dims", 0) + constant.shape[-1]
        if not node.key.endswith("ND") or min(changes) < reach:
            raise lengths.tied(indices)
    elif change := changes.get(node.attributes.get("axis", 0) % len(lengths.shapes(x)[0])):
        farthest = int(np.abs(constant.numpy()).max())
        if constant.size > 1 and _is_far(farthest, change):
            raise lengths.tied(indices)
        _require_near_an_end(lengths, farthest, change)


def _is_far(index: int, change: Change) -> bool:
    return index != 0 and isinstance(change.old, int) and change.old / 2 <= abs(index) <= change.old


def _require_near_an_end(lengths: Lengths, index: int, change: Change) -> None:
    if _is_far(index, change):
        reason = f"has the index {index}, which may have been computed from the size {change.old}"
        raise lengths.edit.stuck(reason)


def _pool(lengths: Lengths, node: Node) -> None:
    """Exporters write an adaptive pool with the window that the old size needed."""
    changes, bins = lengths.changes(node.inputs[0]), lengths.before.shape(node.outputs[0])
    window = dict(enumerate(node.attributes["kernel_shape"], 2))
    strides = dict(enumerate(node.attributes.get("strides", ()), 2))
    axes = [axis for axis in changes if window.get(axis, 1) != 1]
    for axis in axes:
        size, old = window[axis], changes[axis].old
        if size == old and bins and bins[axis] == 1:
            raise lengths.edit.stuck(f"has a window of {old}, which was all of the old size")
        is_tiled = size == strides.get(axis) and old in range(size, size * _MOST_BINS + 1, size)
        if is_tiled and (size > _WIDEST_PLAIN_POOL or any(window[a] != size for a in axes)):
            reason = f"has a window of {size}, which may have been computed from the size {old}"
            raise lengths.edit.stuck(reason)
    _padded(lengths, node)


def _padded(lengths: Lengths, node: Node) -> None:
    """More padding after than before fills the last stride, as TensorFlow's SAME does."""
    x, strides = node.inputs[0], node.attributes.get("strides", ())
    pad, changes = x.produced_by("Pad"), lengths.changes(x)
    is_fixed = pad is not None and all(map(lengths.is_fixed, pad.inputs[1:2]))
    border = border_of(pad, lengths.edit) if pad is not None and is_fixed else None
    for axis, stride in enumerate(strides, 2):
        own = node.attributes.get("pads", ())[axis - 2 :: len(strides)] or (0, 0)
        more = border.pads[axis :: len(strides) + 2] if border else (0, 0)
        begin, end = own[0] + more[0], own[1] + more[1]
        if axis in changes and end > begin:
            fits = divisible(changes[axis].new - changes[axis].old, stride)
            if fits is False:
                reason = f"has the padding {begin}, {end}, which may have been computed from a size"
                raise lengths.edit.stuck(reason)
            lengths.paddings += [fits] if isinstance(fits, Condition) else []


def _normalization(lengths: Lengths, node: Node) -> None:
    x, scale = node.inputs[:2]
    axis = node.attributes.get("axis", -1) % len(lengths.shapes(x)[0])
    if max(lengths.changes(x), default=-1) >= axis and lengths.is_fixed(scale):
        raise lengths.tied(scale)


def _transposed_conv(lengths: Lengths, node: Node) -> None:
    if "output_shape" in node.attributes:
        raise lengths.edit.stuck("has a fixed output_shape")


_RULES: dict[str, Callable[[Lengths, Node], None]] = {
    "Reshape": follow_reshape,
    **dict.fromkeys(("Expand", "Tile"), _spread),
    "Resize": _resize,
    "Slice": _slice,
    "Conv": _padded,
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _normalization),
    "ConvTranspose": _transposed_conv,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), _lookup),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), _lookup),
}
