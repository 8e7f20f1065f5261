"""The axes along which an operator can work on many rows at once: a rule for each family.

A lane is an axis along which the operator treats every index alike, and apart from the others.
Rows can travel in any lane. An operator without a rule has none, and so stops them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from graphopt.analyses import Queries
from graphopt.analyses.queries import input_positions
from graphopt.ir import ABSENT, Node, Shape
from graphopt.ops import Elementwise, Family, Reduction, Trait, has_trait, is_a, operator_of
from graphopt.ops.core.signatures import attribute_of
from graphopt.ops.standard.einsum import axis_labels
from graphopt.ops.standard.normalization import spans_later_axes
from graphopt.rewrite.building.reshapes import permutation
from graphopt.symbolic import INT64_MAX, equal


class Entry(NamedTuple):
    """An element of a setting that has to change, such as a size. None stands for the lane's."""

    setting: str
    position: int
    value: int | None


class Lane(NamedTuple):
    inputs: Mapping[int, int]  # Each one's axis; below 0 where broadcasting would add that.
    outputs: Mapping[int, int]
    broadcast: Collection[int] = ()  # The inputs for which a size of 1 will do.
    entries: tuple[Entry, ...] = ()


LaneRule: TypeAlias = Callable[[Node, Queries], Iterable[Lane]]

_RULES: dict[str | type[Family] | Trait, LaneRule] = {}


def lane_rule(*subjects: str | type[Family] | Trait) -> Callable[[LaneRule], LaneRule]:
    """A rule for an operator's key comes before those for its traits and its family."""

    def register(rule: LaneRule) -> LaneRule:
        _RULES.update(dict.fromkeys(subjects, rule))
        return rule

    return register


def rule_for(node: Node) -> LaneRule | None:
    if operator_of(node) is None:
        return None
    general = (
        rule
        for subject, rule in _RULES.items()
        if not isinstance(subject, str)
        and (has_trait(node, subject) if isinstance(subject, Trait) else is_a(node, subject))
    )
    return _RULES.get(node.key) or next(general, None)


def lanes_of(node: Node, ask: Queries) -> list[Lane]:
    """Those that every result that is read has."""
    rule, values = rule_for(node), (*node.inputs, *node.outputs)
    if rule is None or any(ask.shape(v) is None for v in values if v is not ABSENT):
        return []
    read = {index for index, value in enumerate(node.outputs) if value.uses}
    return [lane for lane in rule(node, ask) if read <= lane.outputs.keys()]


def shape_of(node: Node, ask: Queries, index: int = 0) -> Shape:
    return ask.shape(node.optional(index) or ABSENT) or ()


def rank_of(node: Node, ask: Queries) -> int:
    """That of the first result."""
    return len(ask.shape(node.output) or ())


def everywhere(node: Node, axis: int) -> dict[int, int]:
    return dict.fromkeys(range(len(node.outputs)), axis)


def aligned(node: Node, ask: Queries, indices: Iterable[int], from_end: int) -> dict[int, int]:
    """Each input's axis that broadcasting lines up with one that is counted from the end."""
    return {i: len(shape_of(node, ask, i)) + from_end for i in indices if node.optional(i)}


def broadcasting(node: Node, ask: Queries, indices: Iterable[int]) -> Iterator[Lane]:
    indices, rank = list(indices), rank_of(node, ask)
    for axis in range(rank):
        yield Lane(aligned(node, ask, indices, axis - rank), {0: axis}, indices)


def beside_weights(node: Node, ask: Queries, axes: Iterable[int]) -> Iterator[Lane]:
    """Those of these axes of input 0 along which no other input varies."""
    rank = len(shape_of(node, ask))
    for axis in axes:
        others = aligned(node, ask, range(1, len(node.inputs)), axis - rank)
        if all(at < 0 or shape_of(node, ask, i)[at] == 1 for i, at in others.items()):
            yield Lane({0: axis}, everywhere(node, axis))


def other_axes(node: Node, ask: Queries, *taken: int) -> list[int]:
    rank = len(shape_of(node, ask))
    return [axis for axis in range(rank) if axis not in taken and axis - rank not in taken]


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


# Operators that move elements


@lane_rule("Transpose")
def transpose(node: Node, ask: Queries) -> Iterable[Lane]:
    return (Lane({0: axis}, {0: to}) for to, axis in enumerate(permutation(node, ask) or ()))


@lane_rule("Expand")
def expand(node: Node, ask: Queries) -> Iterator[Lane]:
    rank, given = rank_of(node, ask), ask.fact(node.inputs[1]).size
    for axis in range(rank) if given is not None else ():
        position = axis - rank + (given or 0)
        entries = (Entry("shape", position, 1),) if position >= 0 else ()
        yield Lane(aligned(node, ask, [0], axis - rank), {0: axis}, entries=entries)


@lane_rule("Tile")
def tile(node: Node, ask: Queries) -> Iterable[Lane]:
    repeats = enumerate(ask.dims(node.inputs[1]) or ())
    return (Lane({0: axis}, {0: axis}) for axis, count in repeats if count == 1)


@lane_rule("Slice")
def slice_(node: Node, ask: Queries) -> Iterator[Lane]:
    x, result = shape_of(node, ask), ask.shape(node.output) or ()
    count = len(node.attributes.get("starts", ())) or ask.fact(node.inputs[1]).size or 0
    axes, steps = ask.setting(node, "axes", range(count)), ask.setting(node, "steps", (1,) * count)
    if not axes or steps is None:
        return
    positions = {axis % len(x): position for position, axis in enumerate(axes)}
    for axis, size in enumerate(x):
        if (at := positions.get(axis)) is None:
            yield Lane({0: axis}, {0: axis})
        elif steps[at] == 1 and equal(size, result[axis]):
            entries = Entry("starts", at, 0), Entry("ends", at, INT64_MAX)
            yield Lane({0: axis}, {0: axis}, entries=entries)


@lane_rule("Pad")
def pad(node: Node, ask: Queries) -> Iterator[Lane]:
    every = other_axes(node, ask)
    pads = node.attributes.get("pads") or ask.dims(node.optional(1) or ABSENT)
    axes = ask.setting(node, "axes", every)
    if pads is not None and axes is not None:
        padded = [axis for axis, size in zip([*axes, *axes], pads, strict=True) if size != 0]
        yield from (Lane({0: axis}, {0: axis}) for axis in other_axes(node, ask, *padded))


@lane_rule("Resize", "Upsample")
def resize(node: Node, ask: Queries) -> Iterator[Lane]:
    x, result = shape_of(node, ask), ask.shape(node.output) or ()
    positions = {a % len(x): at for at, a in enumerate(node.attributes.get("axes", range(len(x))))}
    by_sizes = bool(node.optional(3)) and ask.fact(node.inputs[3]).size != 0
    scales = None if by_sizes else ask.setting(node, "scales")
    stretches = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return
    for axis in range(len(x)):
        at = positions.get(axis)
        if at is None or (scales and scales[at] == 1):
            yield Lane({0: axis}, {0: axis})
        elif by_sizes and stretches and equal(x[axis], result[axis]):
            yield Lane({0: axis}, {0: axis}, entries=(Entry("sizes", at, None),))


@lane_rule("Gather", "com.microsoft::GatherBlockQuantized")
def gather(node: Node, ask: Queries) -> Iterator[Lane]:
    given = node.attributes.get("axis", node.attributes.get("gather_axis", 0))
    along, picked = given % len(shape_of(node, ask)), len(shape_of(node, ask, 1))
    for axis in other_axes(node, ask, along) if len(node.inputs) == 2 else ():
        yield Lane({0: axis}, {0: axis if axis < along else axis + picked - 1})
    for axis in range(picked):
        yield Lane({1: axis}, {0: along + axis})


@lane_rule("GatherElements", "ScatterElements", "Scatter")
def by_elements(node: Node, ask: Queries) -> Iterator[Lane]:
    for axis in other_axes(node, ask, attribute_of(node, "axis")):
        # Indices may cover only a part of the data.
        if equal(shape_of(node, ask)[axis], shape_of(node, ask, 1)[axis]):
            yield Lane(dict.fromkeys(range(len(node.inputs)), axis), {0: axis})


@lane_rule("GatherND")
def gather_nd(node: Node, ask: Queries) -> Iterator[Lane]:
    x, (*picks, depth) = shape_of(node, ask), shape_of(node, ask, 1)
    batched = node.attributes.get("batch_dims", 0)
    for axis in range(len(picks)):
        yield Lane({0: axis, 1: axis} if axis < batched else {1: axis}, {0: axis})
    for axis in range(batched + depth, len(x)) if isinstance(depth, int) else ():
        yield Lane({0: axis}, {0: axis - len(x) + rank_of(node, ask)})


@lane_rule("ScatterND")
def scatter_nd(node: Node, ask: Queries) -> Iterator[Lane]:
    rank, depth = rank_of(node, ask), shape_of(node, ask, 1)[-1]
    for axis in range(depth, rank) if isinstance(depth, int) else ():
        yield Lane(aligned(node, ask, (0, 2), axis - rank), {0: axis})


@lane_rule("OneHot")
def one_hot(node: Node, ask: Queries) -> Iterable[Lane]:
    added = attribute_of(node, "axis") % rank_of(node, ask)
    return (Lane({0: axis}, {0: axis + (axis >= added)}) for axis in other_axes(node, ask))


@lane_rule("ReverseSequence")
def reverse_sequence(node: Node, ask: Queries) -> Iterator[Lane]:
    axis = attribute_of(node, "batch_axis")
    yield Lane({0: axis, 1: 0}, {0: axis})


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
