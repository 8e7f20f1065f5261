"""Choosing between MatMul and Gemm, whichever takes fewer nodes."""

from __future__ import annotations

import numpy as np

from graphopt.analyses import SENSITIVITIES
from graphopt.analyses.uniformity import WIDE_FLOATS
from graphopt.ir import Node, Value
from graphopt.pipeline import RulePass
from graphopt.rewrite import Inexact, Rewriter, same_dims
from graphopt.rewrite.matching.affine import FLOATS
from graphopt.rewrite.matching.formulas import private, with_scalar
from graphopt.symbolic import equal

rewrite = RulePass(
    "merge-into-products",
    "Absorb biases, transposes and reshapes into matrix products.",
    preserves=SENSITIVITIES,
)

_WORTH_QUANTIZING = 1024  # Elements. In a smaller weight, the padding of blocks eats the gain.
_LEAST_FACTOR = 2**-10  # Nothing that counts in the product underflows by two of these.


@rewrite("Add", changes=Inexact.ROUNDING)
def add_bias_in_gemm(node: Node, edit: Rewriter) -> Value | None:
    """MatMul(a, b) + c -> Gemm(a, b, c), for matrices"""
    for value, bias in (node.inputs, node.inputs[::-1]):
        product = value.produced_by("MatMul", "Gemm")
        if product is None or product.optional(2) or value.sole_user is None:
            continue
        if _may_become_gemm(product, edit) and _broadcasts_to(bias, value, edit):
            settings = {**product.attributes, "beta": None}
            return edit.add("Gemm", *product.inputs[:2], bias, **settings)
    return None


@rewrite("MatMul", "Gemm", changes=Inexact.ROUNDING)
def transpose_in_gemm(node: Node, edit: Rewriter) -> Value | None:
    """MatMul(a, Transpose(b)) -> Gemm<transB=1>(a, b), for matrices"""
    sources = [_before_transposing(value) for value in node.inputs[:2]]
    if not any(sources) or not _may_become_gemm(node, edit):
        return None
    if node.key == "MatMul" and edit.opset < 11:
        return None  # Gemm needed a bias then.
    inputs, settings = list(node.inputs), dict(node.attributes)
    for index, (source, flag) in enumerate(zip(sources, ("transA", "transB"), strict=True)):
        if source is not None:
            inputs[index], settings[flag] = source, int(not settings.get(flag))
    return edit.add("Gemm", *inputs, **settings)


@rewrite("Reshape")
def multiply_without_flattening(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(Gemm(Reshape(x, [-1, k]), w, b), [..., n]) -> MatMul(x, w) + b"""
    gemm = node.inputs[0].produced_by("Gemm", "MatMul")
    flatten = gemm.inputs[0].produced_by("Reshape", "Flatten") if gemm else None
    if gemm is None or flatten is None or gemm.output.sole_user is None:
        return None
    plain = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
    if not gemm.attributes.items() <= plain.items() or not _suits_gemm(gemm, edit):
        return None
    x, w, bias = flatten.inputs[0], gemm.inputs[1], gemm.optional(2)
    before, weight = edit.shape(x), edit.shape(w) or ()
    if not before or not equal(before[-1], weight[0]):
        return None
    if not same_dims((*before[:-1], weight[1]), edit.shape(node.output)):
        return None
    if bias is not None and (edit.rank(bias) not in (0, 1) or flatten.output.sole_user is None):
        return None
    product = edit.add("MatMul", x, w)
    if bias is None:
        return product
    edit.changes(Inexact.ROUNDING)
    return edit.add("Add", product, bias)


@rewrite("MatMul", changes=Inexact.ROUNDING)
def merge_operand_factors(node: Node, edit: Rewriter) -> Value | None:
    """MatMul(a * s, b * t) -> MatMul(a * (s * t), b), where both factors shrink"""
    left, right = (with_scalar(edit, private(value, "Mul", "Div")) for value in node.inputs)
    if left is None or right is None or (dtype := edit.dtype(node.output)) not in WIDE_FLOATS:
        return None
    if not all(_LEAST_FACTOR < abs(factor) < 1 for _, factor in (left, right)):
        return None
    scaled = edit.add("Mul", left[0], np.array(left[1] * right[1], dtype.numpy))
    return edit.copy(node, [scaled, right[0]]).output


def _may_become_gemm(product: Node, edit: Rewriter) -> bool:
    """Weight quantizers look only at MatMul."""
    weight = edit.fact(product.inputs[1]).constant if product.key == "MatMul" else None
    return (weight is None or weight.size < _WORTH_QUANTIZING) and _suits_gemm(product, edit)


def _suits_gemm(product: Node, edit: Rewriter) -> bool:
    """Runtimes have no integer Gemm, and look for quantized products as they were written."""
    operands = product.inputs[:2]
    if edit.dtype(product.output) not in FLOATS or any(edit.rank(v) != 2 for v in operands):
        return False
    sources = (_before_transposing(value) or value for value in operands)
    return not any(value.produced_by("DequantizeLinear") for value in sources)


def _broadcasts_to(bias: Value, product: Value, edit: Rewriter) -> bool:
    small, full = edit.shape(bias), edit.shape(product) or ()
    if small is None or len(small) > len(full):
        return False
    return all(a == 1 or equal(a, b) for a, b in zip(small[::-1], full[::-1], strict=False))


def _before_transposing(value: Value) -> Value | None:
    node = value.produced_by("Transpose")
    return node.inputs[0] if node and node.attributes.get("perm", (1, 0)) == (1, 0) else None
