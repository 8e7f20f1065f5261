"""Computing in int32 what the model computes in int64, for runtimes that lack that type."""

from __future__ import annotations

import numpy as np

from graphopt.analyses.spans import bounded_operands, inputs_typed, result_span, span_of
from graphopt.ir import DType, Node, RecipeTensor, Value
from graphopt.ops import Family, Trait, has_trait
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter
from graphopt.rewrite.rewriter import Operand

rewrite = RulePass(
    "narrow-integers", "Compute in int32 wherever the values are sure to fit.", default=False
)

_INDICES = "Tind"  # What the schemas call the type of indices that may have either width.


@rewrite(Family)
def narrow_indices(node: Node, edit: Rewriter) -> list[Value] | None:
    """Gather(x, Cast(i, to=int64)) -> Gather(x, i)"""
    # Pad's axes have that type too, but ONNX's own checker takes only int64 there.
    group = inputs_typed(node, _INDICES) if node.key != "Pad" else []
    # Runtimes read constant bounds when they load a model, and some expect int64 there.
    is_settled = node.key == "Slice" and all(edit.fact(node.inputs[i]).constant for i in group)
    if is_settled or not _all_fit(node, group, edit):
        return None
    return edit.copy(node, _narrowed(node, group, edit)).outputs


@rewrite(Family)
def narrow_operands(node: Node, edit: Rewriter) -> list[Value] | None:
    """Op(Cast(a, to=int64), b) -> Cast(Op(a, b), to=int64), if the result fits"""
    group = bounded_operands(node)
    if not _all_fit(node, group, edit) or all(edit.fact(v).constant for v in node.inputs):
        return None
    if has_trait(node, Trait.COMPARES):
        return edit.copy(node, _narrowed(node, group, edit)).outputs
    if not result_span(node, edit).fits(DType.INT32):
        return None
    results = edit.copy(node, _narrowed(node, group, edit)).outputs
    return [edit.add("Cast", value, to=DType.INT64) for value in results]


def _all_fit(node: Node, group: list[int], edit: Rewriter) -> bool:
    def fits(value: Value) -> bool:
        if edit.dtype(value) is not DType.INT64:
            return False
        if (cast := value.produced_by("Cast")) is not None:
            return DType.INT32.holds_every(edit.dtype(cast.inputs[0]))
        is_bound = node.key == "Slice" and value is not node.inputs[0]  # Those are clamped anyway.
        if edit.fact(value).constant is None:
            return False
        return is_bound or span_of(value, edit).fits(DType.INT32)

    return bool(group) and all(fits(node.inputs[index]) for index in group)


def _narrowed(node: Node, group: list[int], edit: Rewriter) -> list[Operand]:
    def narrow(value: Value) -> Operand:
        if (cast := value.produced_by("Cast")) is not None:
            (x,) = cast.inputs
            return x if edit.dtype(x) is DType.INT32 else edit.add("Cast", x, to=DType.INT32)
        wide = edit.fact(value).constant
        assert wide is not None
        if (small := edit.array(value)) is not None:
            return np.array(small.clip(*DType.INT32.limits), np.int32)
        return RecipeTensor(DType.INT32, wide.shape, lambda: wide.numpy().astype(np.int32))

    return [narrow(value) if i in group else value for i, value in enumerate(node.inputs)]
