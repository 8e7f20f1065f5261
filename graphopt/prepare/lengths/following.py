"""Carrying new sizes of the inputs through the constants that hold the old ones.

A file doesn't say which of its numbers came from a size. So each rule here changes a number only
where the old and the new shapes leave one reading, and is stuck where they leave two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from graphopt.inference import Reach
from graphopt.ir import ABSENT, DType, Model, Node
from graphopt.ops import Elementwise, Trait, has_trait, is_a
from graphopt.prepare.declarations import forget_sizes
from graphopt.prepare.lengths.changes import Change, Lengths
from graphopt.prepare.lengths.regrouping import follow_reshape
from graphopt.prepare.shape_requests import Axis
from graphopt.symbolic import INT64_MAX, exact_div, product


def set_lengths(model: Model, sizes: Mapping[Axis, int | str]) -> None:
    """After a StuckError the model is of no more use."""
    lengths = Lengths(model, sizes)
    with lengths.edit as edit:
        lengths.note(model.graph.inputs)
        for node in list(model.graph.walk()):
            if edit.inference.reach_of(node.graph) is not Reach.NEVER:
                _step(lengths, node)
        for node in edit.inference.nodes():
            _require_running(lengths, node)
    forget_sizes(model)


def _step(lengths: Lengths, node: Node) -> None:
    edit, is_touched = lengths.edit, any(map(lengths.changes, node.inputs))
    edit.before(node)
    rule = _elementwise if is_a(node, Elementwise) else _RULES.get(node.key)
    if rule is not None and (is_touched or rule is _resize):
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


def _sum(lengths: Lengths, node: Node) -> None:
    """A mean may have been written as a sum over the number of its terms."""
    before, after = lengths.shapes(node.inputs[0]), lengths.shapes(node.output)
    old, new = (exact_div(product(x), product(y)) for x, y in zip(before, after, strict=True))
    if not isinstance(old, int) or old == new or old < 2:
        return
    for user in node.output.users:
        for value in user.inputs if user.key in ("Div", "Mul") else ():
            number = lengths.edit.scalar(value) if lengths.is_fixed(value) else None
            if number and math.isclose(
                number if user.key == "Div" else 1 / number, old, rel_tol=1e-3
            ):
                lengths.edit.before(user)
                raise lengths.edit.stuck(f"divides a sum by {old}, the old number of its terms")


def _expand(lengths: Lengths, node: Node) -> None:
    (x, shape), edit = node.inputs, lengths.edit
    target, rank = edit.dims(shape) or (), len(lengths.shapes(x)[0])
    for axis, (old, _) in lengths.changes(x).items():
        position = axis - rank + len(target)
        if position >= 0 and target[position] == old != 1:
            edit.restate("shape", position, 1, DType.INT64)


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


def _gather(lengths: Lengths, node: Node) -> None:
    (x, indices), changes = node.inputs, lengths.changes(node.inputs[0])
    constant = lengths.edit.fact(indices).constant
    if constant is None or not constant.size or not lengths.is_fixed(indices) or not changes:
        return
    if node.key != "Gather":
        raise lengths.tied(indices)
    if change := changes.get(node.attributes.get("axis", 0) % len(lengths.shapes(x)[0])):
        _require_near_an_end(lengths, int(np.abs(constant.numpy()).max()), change)


def _require_near_an_end(lengths: Lengths, index: int, change: Change) -> None:
    if index and isinstance(change.old, int) and change.old / 2 <= abs(index) <= change.old:
        reason = f"has the index {index}, which may have been computed from the size {change.old}"
        raise lengths.edit.stuck(reason)


def _pool(lengths: Lengths, node: Node) -> None:
    """Exporters write an adaptive pool with the window that the old size needed."""
    window = (None, None, *node.attributes["kernel_shape"])
    for axis, (old, _) in lengths.changes(node.inputs[0]).items():
        if window[axis] == old != 1 and (lengths.before.shape(node.output) or window)[axis] == 1:
            raise lengths.edit.stuck(f"has a window of {old}, which was all of the old size")


def _transposed_conv(lengths: Lengths, node: Node) -> None:
    if "output_shape" in node.attributes:
        raise lengths.edit.stuck("has a fixed output_shape")


_RULES: dict[str, Callable[[Lengths, Node], None]] = {
    "Reshape": follow_reshape,
    "Expand": _expand,
    "Resize": _resize,
    "Slice": _slice,
    "ReduceSum": _sum,
    "ConvTranspose": _transposed_conv,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), _gather),
}
