"""What indexing demands: of the sizes behind indices that Range builds, and of integer inputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.inference.engine.solver import Inference
from graphopt.ir import ABSENT, DType, Node, Shape, Value
from graphopt.ops import Fact
from graphopt.symbolic import INT64_MAX, Dim, Expr, too_large

# Each element of input 0 is in the result, unless that is empty, and no others are.
_REARRANGE = frozenset(
    {
        "Identity",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Expand",
        "Tile",
        "Cast",
    }
)
_SELECT = frozenset({"Slice", "Split", "Gather", "GatherElements", "GatherND", "Pad"})
_INDEX_TYPES = (DType.INT64, DType.INT32)

# For each operator: the input with indices, the one that it indexes, and along which axis.
# None stands for the `axis` attribute.
_LOOKUPS: dict[str, list[tuple[int, int, int | None]]] = {
    "Gather": [(1, 0, None)],
    "GatherElements": [(1, 0, None)],
    "Scatter": [(1, 0, None)],
    "ScatterElements": [(1, 0, None)],
    "NegativeLogLikelihoodLoss": [(1, 0, 1)],
    "SoftmaxCrossEntropyLoss": [(1, 0, 1)],
    "RotaryEmbedding": [(3, 1, 0)],
    "ai.onnx.ml::ArrayFeatureExtractor": [(1, 0, -1)],
    "com.microsoft::EmbedLayerNormalization": [(0, 2, 0), (1, 4, 0), (8, 3, 0)],
    "com.microsoft::GatherBlockQuantized": [(1, 0, 0)],
    "com.microsoft::RotaryEmbedding": [(1, 2, 0)],
}


class Extent(NamedTuple):
    """The least and the greatest element of a tensor, both attained unless it is empty."""

    least: Dim
    greatest: Dim


class Lookup(NamedTuple):
    """`node` fails unless `needed <= size`, or one of `dims` is 0."""

    node: Node
    needed: Dim
    size: Dim
    dims: Shape


def lookups(inference: Inference) -> Iterator[Lookup]:
    """The places where indices that come from a Range pick from a tensor."""
    extents: dict[Value, Extent] = {}
    columns: dict[Value, list[Extent | None]] = {}  # An extent for each index along the last axis.
    for node in inference.nodes():
        key, first = node.key, node.inputs[:8]
        if key != "Range" and extents.keys().isdisjoint(first) and columns.keys().isdisjoint(first):
            continue
        if node in inference.failures or not node.outputs:
            continue
        facts, result = [inference.fact(v) for v in node.inputs], inference.fact(node.output)
        if key in ("Gather", "GatherElements", "GatherND"):
            yield from _lookups_at(node, facts, result, extents, columns)
        elif result.dtype not in _INDEX_TYPES or result.shape is None or node.output.mutable:
            continue
        elif key == "Concat":
            last = node.attributes.get("axis") in (-1, len(result.shape) - 1)
            if last and all(fact.shape and fact.shape[-1] == 1 for fact in facts):
                columns[node.output] = [extents.get(value) for value in node.inputs]
        elif key in ("Cast", "Identity") and node.inputs[0] in columns:
            columns[node.output] = columns[node.inputs[0]]
        elif (extent := _extent(node, facts, result.shape, extents)) and _is_manageable(extent):
            extents[node.output] = extent


def _is_manageable(extent: Extent) -> bool:
    """Past int64, the indices wrap around."""
    return all(
        abs(end) <= INT64_MAX if isinstance(end, int) else not too_large(end) for end in extent
    )


def _extent(
    node: Node, facts: list[Fact], shape: Shape, extents: dict[Value, Extent]
) -> Extent | None:
    if node.key in _REARRANGE or (node.key == "Slice" and shape == facts[0].shape):
        return extents.get(node.inputs[0])
    if node.key == "Range":
        start, limit, step = map(_only_element, facts)
        if start is None or limit is None or not isinstance(step, int):
            return None
        last = limit - step if abs(step) == 1 else start + (shape[0] - 1) * step
        return Extent(start, last) if step > 0 else Extent(last, start)
    if node.key not in ("Add", "Sub", "Mul") or not _vary_independently(*facts):
        return None
    a, b = (extents.get(v) or _single(fact) for v, fact in zip(node.inputs, facts, strict=True))
    if a is None or b is None:
        return None
    if node.key == "Add":
        return Extent(a.least + b.least, a.greatest + b.greatest)
    if node.key == "Sub":
        return Extent(a.least - b.greatest, a.greatest - b.least)
    scaled, (factor, same) = (a, b) if b.least == b.greatest else (b, a)
    if factor != same or (factor.lo if isinstance(factor, Expr) else factor) < 0:
        return None
    return Extent(scaled.least * factor, scaled.greatest * factor)


def _vary_independently(a: Fact, b: Fact) -> bool:
    """Whether broadcasting pairs each element of one with each of the other."""
    if a.shape is None or b.shape is None:
        return False
    return all(x == 1 or y == 1 for x, y in zip(a.shape[::-1], b.shape[::-1], strict=False))


def _only_element(fact: Fact) -> Dim | None:
    if fact.size != 1 or fact.dtype not in _INDEX_TYPES:
        return None
    array = fact.symbolic if fact.constant is None else fact.constant.numpy()
    element = None if array is None else array.item()
    return element if isinstance(element, int | Expr) else None


def _single(fact: Fact) -> Extent | None:
    element = _only_element(fact)
    return None if element is None else Extent(element, element)


def _lookups_at(
    node: Node,
    facts: list[Fact],
    result: Fact,
    extents: dict[Value, Extent],
    columns: dict[Value, list[Extent | None]],
) -> Iterator[Lookup]:
    data, indices = facts[0].shape, node.inputs[1]
    if data is None or result.shape is None:
        return
    if node.key == "GatherND":
        sizes = data[node.attributes.get("batch_dims", 0) :]
        single = (facts[1].shape or (0,))[-1] == 1
        found = columns.get(indices) or [extents.get(indices) if single else None]
    else:
        sizes, found = (data[node.attributes.get("axis", 0)],), [extents.get(indices)]
    for extent, size in zip(found, sizes, strict=False):
        if extent is not None:
            yield Lookup(node, extent.greatest + 1, size, result.shape)
            yield Lookup(node, -extent.least, size, result.shape)


def index_limits(inference: Inference) -> dict[Value, int]:
    """For each integer model input that serves as indices, the size of the smallest table."""
    inputs = inference.model.graph.inputs
    if not any(inference.fact(value).dtype.is_integer for value in inputs):
        return {}
    limits: dict[Value, int] = {}

    def limit(value: Value, size: int | None) -> None:
        if size is not None and size > 0 and value is not ABSENT:
            limits[value] = min(size, limits.get(value, size))

    def passed_back(node: Node) -> None:
        sizes = [limits[value] for value in node.outputs if value in limits]
        if not sizes or node in inference.failures:
            return
        if node.key in _REARRANGE or node.key in _SELECT:
            limit(node.inputs[0], min(sizes))
        elif node.key in ("Concat", "Where"):
            for value in node.inputs[node.key == "Where" :]:
                limit(value, min(sizes))
        elif node.key == "Add":
            for value, other in (node.inputs, node.inputs[::-1]):
                if isinstance(offset := _only_element(inference.fact(other)), int):
                    limit(value, min(sizes) - max(offset, 0))

    def visit(nodes: Iterator[Node]) -> None:
        for node in nodes:
            for graph in inference.inner_graphs(node):
                visit(reversed(graph))
                # Inputs line up from the end: a Loop may leave out those before its state.
                given = [value for value in node.inputs if value is not ABSENT]
                for formal, value in zip(graph.inputs[::-1], given[::-1], strict=False):
                    if node.key != "Loop" or formal not in graph.inputs[:2]:
                        limit(value, limits.get(formal))
            for indices, table, axis in _LOOKUPS.get(node.key, ()):
                if max(indices, table) < len(node.inputs) and node not in inference.failures:
                    shape = inference.fact(node.inputs[table]).shape or ()
                    at = node.attributes.get("axis", 0) if axis is None else axis
                    if -len(shape) <= at < len(shape) and isinstance(size := shape[at], int):
                        limit(node.inputs[indices], size)
            passed_back(node)

    inference.settle()
    visit(reversed(inference.model.graph))
    return {v: limits[v] for v in inputs if v in limits and inference.fact(v).dtype.is_integer}
