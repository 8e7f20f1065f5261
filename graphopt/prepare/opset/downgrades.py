"""What changed in an operator at each opset, beyond added attributes and moved inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graphopt.ir import ABSENT, DType, Node, Value
from graphopt.rewrite.building.lowering import Builder, CannotLowerError, require


class Form:
    """A node on its way down, one version of its operator at a time."""

    def __init__(self, node: Node, edit: Builder) -> None:
        self.node = node
        self.edit = edit
        self.op_type = node.op_type
        self.inputs = list(node.inputs)
        self.attributes = dict(node.attributes)

    @property
    def is_changed(self) -> bool:
        source = self.node.source
        if source is not None and len(source.input) > len(self.inputs):
            return True  # It would be written with empty inputs that the older version lacks.
        old = self.node.op_type, self.node.inputs, self.node.attributes
        return (self.op_type, self.inputs, self.attributes) != old

    def given(self, index: int) -> Value | None:
        return None if self.inputs[index : index + 1] in ([], [ABSENT]) else self.inputs[index]

    def set_input(self, index: int, value: Value) -> None:
        self.inputs += [ABSENT] * (index + 1 - len(self.inputs))
        self.inputs[index] = value

    def drop(self, *names: str) -> None:
        self.attributes = {k: v for k, v in self.attributes.items() if k not in names}

    def refuse(self, name: str, *values: Any) -> None:
        value = self.attributes.get(name)
        require(value not in values, f"it has {name}={value}")


Step: TypeAlias = Callable[[Form], None]

STEPS: dict[tuple[str, int], Step] = {}


def _step(since: int, *op_types: str) -> Callable[[Step], Step]:
    def register(function: Step) -> Step:
        STEPS.update({(op_type, since): function for op_type in op_types})
        return function

    return register


# Attributes that don't matter for the types that the older version has


@_step(19, "Cast", "CastLike", "QuantizeLinear")
@_step(24, "Cast", "CastLike")
@_step(27, "Range")
def _for_newer_types(form: Form) -> None:
    types = {form.edit.dtype(form.node.output), form.edit.dtype(form.inputs[0])}
    if not any(dtype.is_float and dtype.bits <= 8 for dtype in types):
        form.drop("saturate", "round_mode", "stash_type")


@_step(12, "Constant")
def _constant(form: Form) -> None:
    if "sparse_value" not in form.attributes:
        form.attributes = {"value": form.edit.fact(form.node.output).constant}


@_step(12, "Dropout")
def _dropout(form: Form) -> None:
    training = form.given(2)
    require(training is None or form.edit.scalar(training) is False, "it may be in training mode")
    _dropout_mask(form)
    form.inputs, form.attributes = form.inputs[:1], {}


@_step(10, "Dropout")
def _dropout_mask(form: Form) -> None:
    require(len(form.node.outputs) == 1, "it has a mask")


@_step(13, "QuantizeLinear", "DequantizeLinear")
def _one_scale(form: Form) -> None:
    require(form.edit.fact(form.inputs[1]).size == 1, "it has a scale for each channel")
    form.drop("axis")


@_step(21, "QuantizeLinear")
def _quantized_type(form: Form) -> None:
    dtype = DType(form.attributes.pop("output_dtype", 0))
    if form.given(2) is None and dtype not in (DType.UNDEFINED, DType.UINT8):
        scale = form.inputs[1]
        shape = [form.edit.known_size(scale, axis) for axis in range(form.edit.known_rank(scale))]
        form.set_input(2, form.edit.constant(np.zeros(shape, dtype.numpy)))


@_step(23, "QuantizeLinear", "DequantizeLinear")
def _type_of_scale(form: Form) -> None:
    name = "precision" if form.op_type == "QuantizeLinear" else "output_dtype"
    if form.attributes.get(name) == form.edit.dtype(form.inputs[1]):
        form.drop(name)


@_step(11, "TopK")
def _top_k(form: Form) -> None:
    form.drop("sorted")  # Unsorted means in any order.


# Other defaults, names and meanings


@_step(11, "Clip")
def _clip(form: Form) -> None:
    bounds = [form.edit.known_ints(bound) for bound in (form.given(1), form.given(2)) if bound]
    require(len(bounds) < 2 or bounds[0] <= bounds[1], "its min is above its max")


@_step(20, "DFT")
def _dft(form: Form) -> None:
    if form.given(2) is None:
        form.attributes["axis"] = form.edit.known_rank(form.inputs[0]) - 2


@_step(29, "Gemm")
def _gemm_of_matrices(form: Form) -> None:
    require(form.edit.known_rank(form.inputs[0]) == 2, "its first input is no matrix")


@_step(11, "Gemm")
def _gemm(form: Form) -> None:
    if form.given(2) is None:
        form.set_input(2, form.edit.like(form.inputs[0], [0]))


@_step(20, "GridSample")
def _grid_sample(form: Form) -> None:
    require(form.edit.known_rank(form.inputs[0]) == 4, "it doesn't sample 2-D images")
    if form.attributes.get("mode") in ("linear", "cubic"):
        form.attributes["mode"] = "bi" + form.attributes["mode"]


@_step(29, "HammingWindow")
def _hamming_window(form: Form) -> None:
    weights = [form.attributes.get("alpha", 0.54), form.attributes.get("beta", 0.46)]
    require(np.allclose(weights, [25 / 46, 21 / 46], 1e-7), "its weights aren't 25/46 and 21/46")
    form.drop("alpha", "beta")


@_step(11, "If")
def _if(form: Form) -> None:
    results = (branch.outputs for branch in form.node.subgraphs)
    require(all(map(form.edit.same_shape, *results)), "its branches may give different shapes")


@_step(8, "Max", "Mean", "Min", "Sum")
def _same_shapes(form: Form) -> None:
    require(all(form.edit.same_shape(x, form.node.output) for x in form.inputs), "it broadcasts")


@_step(29, "MeanVarianceNormalization")
def _without_epsilon(form: Form) -> None:
    raise CannotLowerError("runtimes add no epsilon to the older one")


@_step(28, "Mod")
def _mod(form: Form) -> None:
    is_old = form.attributes.get("fmod") or form.edit.known_dtype(form.inputs[0]).is_integer
    require(is_old, "it has fmod=0 for floats")


@_step(11, "OneHot")
def _one_hot(form: Form) -> None:
    indices = form.edit.known_ints(form.inputs[0])
    require(min(indices, default=0) >= 0, "it has negative indices")


@_step(19, "Pad")
def _pad(form: Form) -> None:
    form.refuse("mode", "wrap")


@_step(22, "AveragePool", "LpPool", "MaxPool")
def _last_window(form: Form) -> None:
    """With ceil_mode, a window that starts in the padding after the image used to count."""
    if form.attributes.get("ceil_mode"):
        kernel = np.array(form.attributes["kernel_shape"])
        after = np.array(form.attributes.get("pads") or (0,))[-len(kernel) :]
        reach = (kernel - 1) * (form.attributes.get("dilations") or 1) + 1
        is_safe = after + (form.attributes.get("strides") or 1) <= reach
        require(is_safe.all(), "its last window may start in the padding")


@_step(13, "ReduceSum")
@_step(18, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax")
@_step(18, "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSumSquare")
def _reduction(form: Form) -> None:
    if (axes := form.given(1)) is not None and form.edit.fact(axes).size == 0:
        del form.inputs[1:]
    elif axes is not None:
        form.drop("noop_with_empty_axes")


@_step(19, "Resize")
def _resize_symmetric(form: Form) -> None:
    """The mode makes up for a size that was rounded, so without one it is half_pixel."""
    if form.attributes.get("coordinate_transformation_mode") == "half_pixel_symmetric":
        scales = form.edit.array(form.inputs[2])
        require(scales is not None and not (scales % 1).any(), "it has half_pixel_symmetric")
        form.drop("coordinate_transformation_mode")


@_step(18, "Resize")
def _resize_antialias(form: Form) -> None:
    if form.given(3) is None:
        form.drop("keep_aspect_ratio_policy")


@_step(13, "Resize")
def _resize_inputs(form: Form) -> None:
    for index in (1, 2):
        if form.given(index) is None:
            form.set_input(index, form.edit.constant(np.zeros(0, np.float32)))


@_step(11, "Resize")
def _resize_asymmetric(form: Form) -> None:
    """Coordinates were asymmetric, and 'nearest' rounded down to enlarge an axis."""
    edit, mode = form.edit, form.attributes.get("mode", "nearest")
    coordinates = form.attributes.get("coordinate_transformation_mode", "half_pixel")
    require(coordinates == "asymmetric", f"its coordinates are {coordinates}")
    require(form.given(3) is None, "it has sizes instead of scales")
    form.refuse("mode", "cubic")
    if mode == "nearest":
        rounds_down = form.attributes.get("nearest_mode") == "floor"
        require(rounds_down and min(edit.known_ints(form.inputs[2])) >= 1, "it rounds otherwise")
    form.inputs, form.attributes = [form.inputs[0], form.inputs[2]], {"mode": mode}


@_step(10, "Resize")
def _upsample(form: Form) -> None:
    require(min(form.edit.known_ints(form.inputs[1])) >= 1, "it shrinks an axis")
    form.op_type = "Upsample"


@_step(16, "RoiAlign")
def _roi_align(form: Form) -> None:
    mode = form.attributes.pop("coordinate_transformation_mode", "half_pixel")
    require(mode == "output_half_pixel", f"its coordinates are {mode}")


@_step(11, "Scan")
def _scan_axes(form: Form) -> None:
    axes = [
        axis for side in ("in", "out") for axis in form.attributes.get(f"scan_{side}put_axes", ())
    ]
    require(min(axes, default=0) >= 0, "it has negative axes")


@_step(9, "Scan")
def _scan(form: Form) -> None:
    raise CannotLowerError("the older one has a batch axis")


@_step(29, "ScatterElements", "ScatterND")
def _scatter_mean(form: Form) -> None:
    form.refuse("reduction", "mean")


@_step(18, "ScatterElements", "ScatterND")
def _scatter_reduction(form: Form) -> None:
    form.refuse("reduction", "max", "min")


@_step(11, "ScatterElements")
def _scatter(form: Form) -> None:
    form.op_type = "Scatter"


@_step(11, "Slice")
def _slice_axes(form: Form) -> None:
    if (axes := form.given(3)) is not None and min(given := form.edit.known_ints(axes)) < 0:
        rank = form.edit.known_rank(form.inputs[0])
        form.inputs[3] = form.edit.like(axes, [axis % rank for axis in given])


@_step(10, "Slice")
def _slice_steps(form: Form) -> None:
    if (steps := form.given(4)) is not None and set(form.edit.known_ints(steps)) <= {1}:
        del form.inputs[4:]


@_step(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(form: Form) -> None:
    """These worked on all axes from `axis` on."""
    axis = form.attributes.setdefault("axis", -1)
    later = () if axis == -1 else form.edit.known_shape(form.inputs[0])[axis:][1:]
    require(all(dim == 1 for dim in later), "its axis isn't the last")


@_step(18, "Split")
def _split(form: Form) -> None:
    if count := form.attributes.pop("num_outputs", None):
        size = form.edit.known_shape(form.inputs[0])[form.attributes.get("axis", 0)]
        require(size % count == 0, "its parts may be unequal")
