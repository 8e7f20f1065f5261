"""How to say in a newer opset what an operator meant in an older one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graphopt.ir import ABSENT, ArrayTensor, DType, Node, Value
from graphopt.ops import Fact
from graphopt.ops.core.signatures import find_schema


class ConversionError(Exception):
    """The message says why, as the rest of a sentence that starts with the operator."""


class Draft:
    """A node on its way to the `target` opset. Nodes that it adds are already in that opset."""

    def __init__(self, node: Node, target: int, facts: list[Fact]) -> None:
        self.node = node
        self.target = target
        self.opset = target  # Of the node itself. If that is higher, it is lowered afterwards.
        self.facts = facts  # Of the inputs that the node had at first.
        self.op_type = node.op_type
        self.inputs = list(node.inputs)
        self.attributes = dict(node.attributes)

    def add(self, op_type: str, *inputs: Value, **attributes: Any) -> Value:
        node = Node(op_type, inputs, [Value()], attributes, opset=self.target)
        return self.node.graph.insert(node, self.node).output

    def constant(self, data: Any, dtype: DType = DType.INT64) -> Value:
        with np.errstate(over="ignore"):
            return self.add("Constant", value=ArrayTensor(np.array(data).astype(dtype.numpy)))

    def set_input(self, index: int, value: Value) -> None:
        self.inputs += [ABSENT] * (index + 1 - len(self.inputs))
        self.inputs[index] = value

    def move(self, name: str, index: int, dtype: DType = DType.INT64) -> None:
        """Turn an attribute, if it is given, into an input."""
        data = self.attributes.pop(name, ())
        if data == ():
            return
        if not dtype:
            raise ConversionError("has an input of unknown type")
        self.set_input(index, self.constant(data, dtype))

    def emit(self) -> Value:
        """Add the operator as it stands, so that the draft can go on as a later node."""
        result = self.add(self.op_type, *self.inputs, **self.attributes)
        self.inputs[0] = result
        return result

    def commit(self) -> None:
        old = self.node
        if (self.op_type, self.inputs, self.attributes) == (
            old.op_type,
            old.inputs,
            old.attributes,
        ):
            return
        new = Node(
            self.op_type,
            self.inputs,
            old.outputs,
            self.attributes,
            opset=self.opset,
            name=old.name,
        )
        new.origin, new.protected = old.origin, old.protected
        old.graph.insert(new, old)
        old.graph.remove(old)


Adapter: TypeAlias = Callable[[Draft], None]

ADAPTERS: dict[str, dict[int, Adapter]] = {}
"""For an operator as the model names it, the step to take at each opset that changed it."""


def adapter(since: int, *op_types: str) -> Callable[[Adapter], Adapter]:
    def register(function: Adapter) -> Adapter:
        for op_type in op_types:
            ADAPTERS.setdefault(op_type, {})[since] = function
        return function

    return register


# Attributes that became inputs


@adapter(13, "ReduceSum", "Squeeze", "Unsqueeze")
@adapter(18, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax")
@adapter(18, "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSumSquare")
def _axes(draft: Draft) -> None:
    draft.move("axes", 1)


@adapter(11, "Clip")
def _clip(draft: Draft) -> None:
    dtype, most = draft.facts[0].dtype, float(np.finfo(np.float32).max)
    if dtype is not DType.FLOAT:  # The defaults were float32's limits for every type.
        draft.attributes = {"min": -most, "max": most, **draft.attributes}
    draft.move("min", 1, dtype)
    draft.move("max", 2, dtype)


@adapter(20, "DFT")
def _dft(draft: Draft) -> None:
    draft.attributes.setdefault("axis", 1)
    draft.move("axis", 2)


@adapter(10, "Dropout")
@adapter(12, "Dropout")
def _dropout(draft: Draft) -> None:
    if any(mask.uses for mask in draft.node.outputs[1:]):
        raise ConversionError("has a mask output, whose meaning changed")
    for mask in draft.node.outputs[1:]:
        mask.info = None  # Its type changed too.
    if draft.target >= 12:
        draft.move("ratio", 1, DType.FLOAT)


@adapter(11, "Pad")
def _pad(draft: Draft) -> None:
    draft.set_input(1, draft.constant(draft.attributes.pop("pads", ())))
    if str(draft.attributes.get("value", 0.0)) == "0.0":
        draft.attributes.pop("value", None)
    draft.move("value", 2, draft.facts[0].dtype)


@adapter(10, "Slice")
def _slice(draft: Draft) -> None:
    for index, name in enumerate(("starts", "ends", "axes"), start=1):
        draft.move(name, index)


@adapter(13, "Split")
def _split_sizes(draft: Draft) -> None:
    draft.move("split", 1)


@adapter(18, "Split")
def _split_count(draft: Draft) -> None:
    if draft.inputs[1:] in ([], [ABSENT]):
        draft.inputs[1:] = []
        draft.attributes["num_outputs"] = len(draft.node.outputs)


@adapter(10, "TopK")
def _top_k(draft: Draft) -> None:
    draft.set_input(1, draft.constant([draft.attributes.pop("k", 0)]))


# Changes of name, default or meaning


@adapter(9, "BatchNormalization")
def _batch_norm_spatial(draft: Draft) -> None:
    if not draft.attributes.pop("spatial", 1):
        raise ConversionError("has spatial=0, which was withdrawn")


@adapter(14, "BatchNormalization")
def _batch_norm_training(draft: Draft) -> None:
    if len(draft.node.outputs) > 1:
        raise ConversionError("has training outputs, whose meaning changed")


@adapter(13, "Erf")
@adapter(28, "ReduceLogSum")
def _floats_only(draft: Draft) -> None:
    schema, dtype = find_schema(draft.op_type, draft.target), draft.facts[0].dtype
    if dtype and schema and f"tensor({dtype.name.lower()})" not in schema.inputs[0].types:
        raise ConversionError(f"no longer takes {dtype}")


@adapter(20, "GridSample")
def _grid_sample(draft: Draft) -> None:
    if "mode" in draft.attributes:
        draft.attributes["mode"] = draft.attributes["mode"].removeprefix("bi")


@adapter(21, "GroupNormalization")
def _group_norm(draft: Draft) -> None:
    """The scale and the bias had an element a group, and now have one a channel."""
    channels = draft.add("Shape", draft.inputs[0], start=1, end=2)
    width = draft.add("Div", channels, draft.constant([draft.attributes["num_groups"]]))
    for index in (1, 2):
        column = draft.add("Unsqueeze", draft.inputs[index], draft.constant([1]))
        draft.inputs[index] = draft.add("Reshape", draft.add("Expand", column, width), channels)


@adapter(29, "HammingWindow")
def _hamming_window(draft: Draft) -> None:
    draft.attributes |= {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


@adapter(16, "RoiAlign")
def _roi_align(draft: Draft) -> None:
    draft.attributes["coordinate_transformation_mode"] = "output_half_pixel"


@adapter(9, "Scan")
def _scan(draft: Draft) -> None:
    raise ConversionError("has the batch axis of opset 8, which was withdrawn")


@adapter(11, "Scatter")
def _scatter(draft: Draft) -> None:
    draft.op_type = "ScatterElements"


@adapter(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(draft: Draft) -> None:
    """These worked on all axes from `axis` on, and now work on that one alone."""
    x, shape = draft.inputs[0], draft.facts[0].shape
    axis = draft.attributes.setdefault("axis", 1)
    if axis == -1 or (shape and all(dim == 1 for dim in shape[axis:][1:])):
        return
    draft.inputs, draft.attributes = [draft.add("Flatten", x, axis=axis)], {"axis": -1}
    draft.emit()
    draft.op_type, draft.attributes = "Reshape", {}
    sizes = [dim if isinstance(dim, int) and dim else -1 for dim in shape or (0, 0)]
    if sizes.count(-1) < 2:
        draft.inputs.append(draft.constant(sizes))
    else:
        draft.inputs.append(draft.add("Shape", x))
        draft.attributes, draft.opset = {"allowzero": 1}, max(draft.target, 14)


@adapter(9, "Upsample")
def _upsample_scales(draft: Draft) -> None:
    draft.move("scales", 1, DType.FLOAT)


@adapter(10, "Upsample")
def _upsample(draft: Draft) -> None:
    draft.op_type = "Resize"


@adapter(11, "Resize", "Upsample")
def _resize(draft: Draft) -> None:
    """Coordinates were asymmetric. 'nearest' rounded down to enlarge an axis, and up to shrink."""
    x, scales = draft.inputs
    roi = ABSENT if draft.target >= 13 else draft.constant([], DType.FLOAT)
    draft.inputs = [x, roi, scales]
    draft.attributes["coordinate_transformation_mode"] = "asymmetric"
    if draft.attributes.get("mode", "nearest") != "nearest":
        return
    draft.attributes["nearest_mode"] = "floor"
    if draft.node.op_type == "Upsample":
        return
    known = draft.facts[1].constant
    if known is not None and (known.numpy() >= 1).all():
        return
    draft.attributes["nearest_mode"] = "ceil"
    if known is None or (known.numpy() > 1).any():
        _resize_by_gathers(draft, x, scales)


def _resize_by_gathers(draft: Draft, x: Value, scales: Value) -> None:
    """Two Resizes won't do: one whose result has its input's shape copies, whatever the scales."""
    add, (count, known) = draft.add, (draft.facts[1].size, draft.facts[1].constant)
    if count is None:
        raise ConversionError("has scales of unknown length")
    zero, one = (draft.constant(number, DType.FLOAT) for number in (0, 1))
    before = add("Cast", add("Shape", x), to=int(DType.FLOAT))
    after = add("Floor", add("Mul", before, scales))
    is_copy = add("Less", add("ReduceMax", add("Abs", add("Sub", after, before))), one)
    scales = add("Where", is_copy, one, scales)
    for axis in range(count) if known is None else np.flatnonzero(known.numpy() != 1).tolist():
        size, length, scale = (
            add("Gather", v, draft.constant(axis)) for v in (before, after, scales)
        )
        places = add("Div", add("Range", zero, length, one), scale)
        places = add("Where", add("Less", scale, one), add("Ceil", places), add("Floor", places))
        indices = add("Cast", add("Min", places, add("Sub", size, one)), to=int(DType.INT64))
        x = add("Gather", x, indices, axis=axis)
    draft.op_type, draft.inputs, draft.attributes = "Identity", [x], {}


@adapter(13, "Resize")
def _resize_coordinates(draft: Draft) -> None:
    if draft.attributes.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise ConversionError("has the mode tf_half_pixel_for_nn, which was withdrawn")
    if len(draft.inputs) > 3 and draft.inputs[3] is not ABSENT:
        draft.inputs[2] = ABSENT  # An empty tensor stood for no scales.
