"""The lanes of operators that compute: elementwise, along some axes, or by products."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from graphopt.analyses import Queries
from graphopt.analyses.queries import input_positions
from graphopt.ir import Node
from graphopt.ops import Elementwise, Reduction, Trait, has_trait, is_a
from graphopt.ops.core.signatures import attribute_of
from graphopt.ops.standard.einsum import axis_labels
from graphopt.ops.standard.normalization import spans_later_axes
from graphopt.prepare.rows.lanes import (
    Lane,
    aligned,
    beside_weights,
    broadcasting,
    everywhere,
    lane_rule,
    other_axes,
    rank_of,
    shape_of,
)

# Elementwise operators


@lane_rule(Elementwise)
def elementwise(node: Node, ask: Queries) -> Iterable[Lane]:
    if has_trait(node, Trait.BROADCASTS_ONE_WAY):
        return beside_weights(node, ask, other_axes(node, ask))
    lanes = broadcasting(node, ask, range(len(node.inputs)))
    if has_trait(node, Trait.VARIADIC) and node.opset < 8:
        return (lane._replace(broadcast=()) for lane in lanes)
    return lanes


@lane_rule(
    "Identity",
    "Dropout",
    "CastLike",
    "Bernoulli",
    "RandomNormalLike",
    "RandomUniformLike",
    "com.microsoft::QLinearSigmoid",
    "com.microsoft::QLinearLeakyRelu",
    "ai.onnx.ml::Binarizer",
    "ai.onnx.ml::CategoryMapper",
    "ai.onnx.ml::LabelEncoder",
)
def one_by_one(node: Node, ask: Queries) -> Iterable[Lane]:
    return (Lane({0: axis}, everywhere(node, axis)) for axis in other_axes(node, ask))


@lane_rule("com.microsoft::QLinearAdd", "com.microsoft::QLinearMul")
def quantized_binary(node: Node, ask: Queries) -> Iterable[Lane]:
    return broadcasting(node, ask, (0, 3))


@lane_rule(*(f"{d}{op}uantizeLinear" for d in ("", "com.microsoft::") for op in ("Q", "Deq")))
def quantization(node: Node, ask: Queries) -> Iterable[Lane]:
    if node.attributes.get("block_size"):
        return ()
    taken = () if ask.fact(node.inputs[1]).size == 1 else (node.attributes.get("axis", 1),)
    return (Lane({0: axis}, {0: axis}) for axis in other_axes(node, ask, *taken))


# Operators that work along some axes


@lane_rule(Reduction, "ArgMax", "ArgMin")
def reduction(node: Node, ask: Queries) -> Iterator[Lane]:
    axes = ask.setting(node, "axes", ()) if is_a(node, Reduction) else (attribute_of(node, "axis"),)
    if axes is None or not (axes or attribute_of(node, "noop_with_empty_axes")):
        return
    for position, axis in enumerate(other_axes(node, ask, *axes)):
        yield Lane({0: axis}, {0: axis if attribute_of(node, "keepdims") else position})


@lane_rule(Trait.ALONG_AXIS, "Hardmax", "LpNormalization", "SimplifiedLayerNormalization", "TopK")
def along_axis(node: Node, ask: Queries) -> Iterable[Lane]:
    given = attribute_of(node, "axis")
    start = (-1 if given is None else given) % max(len(shape_of(node, ask)), 1)
    if node.key.endswith("Normalization") and len(node.inputs) > 1:
        return beside_weights(node, ask, range(start))
    flattens = spans_later_axes(node) or (node.key == "Hardmax" and node.opset < 13)
    axes = range(start) if flattens else other_axes(node, ask, start)
    operands = range(len(node.inputs) if node.key == "Concat" else 1)
    return (Lane(dict.fromkeys(operands, axis), everywhere(node, axis)) for axis in axes)


@lane_rule("CumSum", "CumProd")
def cumulative(node: Node, ask: Queries) -> Iterable[Lane]:
    along = ask.scalar(node.inputs[1])
    axes = () if along is None else other_axes(node, ask, along)
    return (Lane({0: axis}, {0: axis}) for axis in axes)


@lane_rule("MeanVarianceNormalization")
def mean_and_variance(node: Node, ask: Queries) -> Iterable[Lane]:
    axes = other_axes(node, ask, *node.attributes.get("axes", (0, 2, 3)))
    return (Lane({0: axis}, {0: axis}) for axis in axes)


@lane_rule("Trilu", "com.microsoft::Trilu", "Det", "com.microsoft::Inverse")
def by_matrix(node: Node, ask: Queries) -> Iterable[Lane]:
    return (Lane({0: axis}, {0: axis}) for axis in other_axes(node, ask, -1, -2))


# Products


@lane_rule(
    "MatMul",
    "MatMulInteger",
    "QLinearMatMul",
    "com.microsoft::FusedMatMul",
    "com.microsoft::MatMulIntegerToFloat",
)
def matmul(node: Node, ask: Queries) -> Iterator[Lane]:
    second, rank = input_positions(node.op_type, node.opset).get("b", 1), rank_of(node, ask)
    a, b = len(shape_of(node, ask)), len(shape_of(node, ask, second))
    if node.attributes.get("transBatchA") or node.attributes.get("transBatchB"):
        return
    matrices = [index for index, own in ((0, a), (second, b)) if own > 1]
    stacked = rank - len(matrices)
    for axis in range(stacked):
        yield Lane(aligned(node, ask, matrices, axis - stacked - 2), {0: axis}, matrices)
    if a > 1:
        yield Lane({0: a - (1 if node.attributes.get("transA") else 2)}, {0: stacked})
    if b > 1 and len(node.inputs) == 2:  # Otherwise each column may have its own scale.
        yield Lane({1: b - (2 if node.attributes.get("transB") else 1)}, {0: rank - 1})


@lane_rule("Gemm", "com.microsoft::FusedGemm")
def gemm(node: Node, ask: Queries) -> Iterator[Lane]:
    for axis, name in enumerate(("transA", "transB")):
        own = 1 - axis if node.attributes.get(name) else axis
        yield Lane({axis: own} | aligned(node, ask, [2], axis - 2), {0: axis}, [2])


@lane_rule("com.microsoft::QGemm")
def quantized_gemm(node: Node, ask: Queries) -> Iterator[Lane]:
    own = 1 if node.attributes.get("transA") else 0
    yield Lane({0: own} | aligned(node, ask, [6], -2), {0: 0}, [6])


@lane_rule("Einsum")
def einsum(node: Node, ask: Queries) -> Iterator[Lane]:
    ranks = [len(shape_of(node, ask, index)) for index in range(len(node.inputs))]
    terms, result = axis_labels(ask.inference.site(node), ranks)
    for axis, label in enumerate(result):
        if all(term.count(label) < 2 for term in terms):
            yield Lane({i: t.index(label) for i, t in enumerate(terms) if label in t}, {0: axis})
