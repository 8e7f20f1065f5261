"""Attention whose query heads share keys and values, without a copy of them for each.

In a step of a decoder those copies of the cache take more time than the products. Other runtimes
look for the repetition when they fuse attention, so it goes only for ONNX Runtime.
"""

from __future__ import annotations

import numpy as np

from graphopt.ir import Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter, same_dims
from graphopt.rewrite.matching.formulas import private, unscaled
from graphopt.rewrite.matching.grouped_heads import Repeat, repeated_heads

rewrite = RulePass(
    "share-grouped-heads",
    "With `--target onnxruntime`, let a group of query heads read one copy of its keys and values.",
)

_SWAP = (0, 1, 3, 2)


@rewrite("MatMul", changes=Inexact.ROUNDING)
def stack_grouped_heads(node: Node, edit: Rewriter) -> Value | None:
    """a @ (each head of x, repeated) -> (the heads of each group of a, as rows of one) @ x"""
    if edit.target.runtime != "onnxruntime" or edit.rank(node.inputs[0]) != 4:
        return None
    a, (b, factor) = node.inputs[0], unscaled(edit, node.inputs[1])
    swap = private(b, "Transpose")
    if swap and swap.attributes.get("perm") != _SWAP:
        return None
    repeated, inner = unscaled(edit, swap.inputs[0]) if swap else (b, 1.0)
    repeat = repeated_heads(edit, repeated)
    if repeat is None or not (factor * inner == 1 or 2**-10 < factor * inner < 1):
        return None
    if 2 in repeat.stretched and not swap:
        return edit.decline("the values' length isn't known; try --assume dim-names")
    x = edit.add("Transpose", repeat.source, perm=_SWAP) if swap else repeat.source
    if factor * inner != 1:
        a = edit.add("Mul", a, np.array(factor * inner, edit.dtype(a).numpy))
    # Where the model may widen a 1, an Expand of the queries or of the result does the same.
    widens_batch, heads = 0 in repeat.stretched, (edit.shape(b) or ())[1]
    if widens_batch and swap:
        a = _widened(edit, a, repeat, 0)
    if not same_dims((edit.shape(a) or ())[1:2], (heads,)):
        a = edit.add("Expand", a, np.array([heads, 1, 1], np.int64))
    shape, count = edit.add("Shape", a), repeat.copies
    grouped = edit.add("Div", edit.add("Mul", shape, [1, 1, count, 1]), [1, count, 1, 1])
    product = edit.add("MatMul", edit.add("Reshape", a, grouped), x)
    result = edit.add("Reshape", product, edit.add("Mul", shape, [0, 1, 1, 0]))
    if widens_batch and not swap:
        result = _widened(edit, result, repeat, 0)
    return _widened(edit, result, repeat, 3) if 2 in repeat.stretched else result


def _widened(edit: Rewriter, value: Value, repeat: Repeat, axis: int) -> Value:
    """Broadcast along the first or the last axis, to the batch or the length of the repeat."""
    size = edit.add("Gather", repeat.sizes, [axis])
    return edit.add("Expand", value, size if axis else edit.add("Concat", size, [1, 1, 1], axis=0))
