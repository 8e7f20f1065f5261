"""Nodes that give back their input."""

from __future__ import annotations

from graphopt.ir import Node, Value
from graphopt.ops import Reduction, Reshaping, Trait, has_trait
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter
from graphopt.rewrite.building.reshapes import permutation
from graphopt.rewrite.matching.quantized import in_quantized_group

rewrite = RulePass("remove-no-ops", "Remove nodes that give back their input.")


@rewrite("Identity")
def skip_identity(node: Node, edit: Rewriter) -> Value | None:
    """Identity(x) -> x"""
    return node.inputs[0]


@rewrite(Reshaping, "Expand", "Tile")
def skip_idle_reshape(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(x), Flatten(x), Squeeze(x), Expand(x), Tile(x) -> x, where the shape stays"""
    return _input_of_same_shape(node, edit)


@rewrite("Slice")
def skip_whole_slice(node: Node, edit: Rewriter) -> Value | None:
    """Slice(x) -> x, where it takes all of x, forwards"""
    x = _input_of_same_shape(node, edit)
    steps = None if x is None else edit.setting(node, "steps", ())
    return x if steps is not None and all(step > 0 for step in steps) else None


@rewrite("Pad")
def skip_empty_pad(node: Node, edit: Rewriter) -> Value | None:
    """Pad(x, pads=0) -> x"""
    pads = edit.setting(node, "pads")
    return None if pads is None or any(pads) or in_quantized_group(node) else node.inputs[0]


@rewrite("Transpose")
def skip_idle_transpose(node: Node, edit: Rewriter) -> Value | None:
    """Transpose(x) -> x, where it only exchanges axes of size 1"""
    perm, shape = permutation(node, edit), edit.shape(node.inputs[0])
    if perm is None or in_quantized_group(node):
        return None
    moved = (axis for place, axis in enumerate(perm) if place != axis)
    return node.inputs[0] if all(shape is not None and shape[a] == 1 for a in moved) else None


@rewrite("Concat", "Split")
def skip_single_part(node: Node, edit: Rewriter) -> Value | None:
    """Concat(x), Split(x) into one part -> x"""
    parts = node.inputs if node.key == "Concat" else node.outputs
    return node.inputs[0] if len(parts) == 1 and not in_quantized_group(node) else None


@rewrite("Resize", "Upsample")
def skip_idle_resize(node: Node, edit: Rewriter) -> Value | None:
    """Resize(x, scales=1), Resize(x, sizes=Shape(x)) -> x"""
    attributes = node.attributes
    # These modes shift or crop the samples even at a scale of 1.
    if attributes.get("coordinate_transformation_mode", "").startswith("tf_"):
        return None
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    scales = () if node.optional(3) else edit.setting(node, "scales", ())
    if scales is None or any(scale != 1 for scale in scales):
        return None
    return _input_of_same_shape(node, edit)


@rewrite("MaxPool", "AveragePool")
def skip_idle_pool(node: Node, edit: Rewriter) -> Value | None:
    """MaxPool(x), AveragePool(x) -> x, with a window and strides of 1"""
    attributes = node.attributes
    if any(n != 1 for name in ("kernel_shape", "strides") for n in attributes.get(name, ())):
        return None
    if any(attributes.get("pads", ())) or any(value.uses for value in node.outputs[1:]):
        return None
    return _input_of_same_shape(node, edit)


@rewrite(Reduction)
def skip_idle_reduction(node: Node, edit: Rewriter) -> Value | None:
    """ReduceSum(x), and likewise Mean, Prod, Max and Min -> x, over kept axes of size 1"""
    x = _input_of_same_shape(node, edit) if has_trait(node, Trait.ASSOCIATIVE) else None
    if x is not None and node.key in ("ReduceSum", "ReduceMean"):
        edit.changes(Inexact.ZERO_SIGN)
    return x


def _input_of_same_shape(node: Node, edit: Rewriter) -> Value | None:
    x = node.inputs[0]
    return x if edit.same_shape(x, node.output) and not in_quantized_group(node) else None
