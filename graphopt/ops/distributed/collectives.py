"""Operators that exchange data between devices: TensorRT's, ONNX Runtime's and Graphcore's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from graphopt.ir import DType, Node, Shape, TensorType
from graphopt.ops.core.communication import MAX_REPLICAS, Collective, Kind
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import invalid
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import OPERATORS, Effect, Result, shape_rule
from graphopt.symbolic import ceil_div, divisible, product

T = TypeVar("T")

Describe: TypeAlias = Callable[[Node], Collective]


def collective(
    *keys: str, shapes: Callable[..., Any] | None = None
) -> Callable[[Describe], Describe]:
    """Register what these operators exchange. Their shapes follow, unless `shapes` is the rule."""

    def register(describe: Describe) -> Describe:
        shape_rule(*keys, effect=Effect.COLLECTIVE)(shapes or exchanged)
        for key in keys:
            OPERATORS[key].collective = describe
        return describe

    return register


def exchanged(op: Site, x: Fact, *rest: Fact) -> list[Result]:
    describe = OPERATORS[op.node.key].collective
    assert describe is not None
    exchange = describe(op.node)
    return [
        TensorType(fact.dtype, None if fact.shape is None else _shape(op, i, fact.shape, exchange))
        for i, fact in enumerate(op.facts[: len(op.node.outputs)])
    ]


def _shape(op: Site, output: int, shape: Shape, exchange: Collective) -> Shape:
    joins = exchange.kind in ("all_gather", "gather")
    if not joins and exchange.kind not in ("reduce_scatter", "scatter"):
        return shape
    dims = [product(shape)] if exchange.axis is None else list(shape)
    axis, size = op.axis(exchange.axis or 0, len(dims)), exchange.size
    if size is None:
        dims[axis] = op.unknown(axis, (), output=output, reason="depends on the number of replicas")
    elif joins:
        dims[axis] *= size
    else:
        if exchange.axis is not None:  # A flat tensor is padded instead.
            message = f"{{}} can't be split among {size} replicas"
            op.require(divisible(dims[axis], size), message, dims[axis])
        dims[axis] = dims[axis] // size if exchange.axis is not None else ceil_div(dims[axis], size)
    return tuple(dims)


def unchanged(op: Site, x: Fact, *rest: Fact) -> list[Result]:
    return [fact.type for fact in op.facts]


def attribute(node: Node, name: str, default: T) -> T:
    """An attribute of the default's type. These operators have no schema that would check it."""
    given = node.attributes.get(name, default)
    if type(given) is not type(default):
        raise invalid(f"the attribute '{name}' must be of type {type(default).__name__}")
    return given


def _count(node: Node, name: str, default: int) -> int:
    count = attribute(node, name, default)
    if not 0 <= count <= MAX_REPLICAS:
        raise invalid(f"{name} is {count}, but must be 0 to {MAX_REPLICAS}")
    return count


def _counts(node: Node, name: str, length: int | None = None) -> tuple[int, ...]:
    counts: tuple[int, ...] = attribute(node, name, ())
    fit = all(isinstance(count, int) and 0 <= count <= MAX_REPLICAS for count in counts)
    if not fit or length not in (None, len(counts)):
        raise invalid(f"{name} must list {length or 'only'} numbers from 0 to {MAX_REPLICAS}")
    return counts


# TensorRT

_TENSORRT_KINDS: tuple[Kind, ...] = (
    *("all_reduce", "all_gather", "reduce_scatter", "all_to_all"),
    *("broadcast", "reduce", "gather", "scatter"),
)


@collective("DistCollective")
def dist_collective(node: Node) -> Collective:
    name = attribute(node, "collective_operation", "").lower()
    kind = next((kind for kind in _TENSORRT_KINDS if kind == name), None)
    if kind is None:
        raise invalid(f"collective_operation must be one of {', '.join(_TENSORRT_KINDS)}")
    reduction = attribute(node, "reduce_op", "none").lower()
    reduction = {"avg": "mean", "none": ""}.get(reduction, reduction)
    root, ranks = attribute(node, "root", -1), _counts(node, "groups")
    count, size = _count(node, "nb_rank", 0), _count(node, "group_size", 0)
    exchange = Collective(kind, reduction, root=None if root < 0 else root)
    if ranks:
        # Whether nb_rank counts the group or all ranks isn't documented.
        size_is_clear = count in (0, len(ranks))
        world = count if count > len(ranks) else None
        return exchange._replace(
            layout="listed", ranks=ranks, size=len(ranks) if size_is_clear else None, world=world
        )
    if count == 1:
        return exchange._replace(layout="strided", size=1)
    if size and size != count:
        return exchange._replace(layout="unknown", world=count or None)
    return exchange._replace(size=count or None, world=count or None)


# ONNX Runtime


@collective("com.microsoft::AllReduce")
def all_reduce(node: Node) -> Collective:
    return Collective("all_reduce", "sum", operands="first")


@collective("com.microsoft::AllGather")
@collective("com.microsoft::AllToAll")
def all_gather_or_all_to_all(node: Node) -> Collective:
    size = _count(node, "group_size", 1)
    return Collective(
        "all_gather" if node.op_type == "AllGather" else "all_to_all",
        size=size,
        world=size if size > 1 else None,  # Every rank takes part, whatever this says.
        axis=attribute(node, "axis", 1) if node.op_type == "AllGather" else None,
        operands="first",
    )


def _in_group_type(node: Node, exchange: Collective) -> Collective:
    """Only type 0 is every rank. The launcher decides who is in the other groups."""
    return exchange._replace(layout="unknown") if attribute(node, "group_type", 0) else exchange


@collective("com.microsoft::NcclAllReduce", "com.microsoft::MegatronG")
def nccl_all_reduce(node: Node) -> Collective:
    return _in_group_type(node, Collective("all_reduce", "sum"))


# Each rank owns whole tensors of the list, so the shapes stay.
@collective("com.microsoft::NcclAllGather", shapes=unchanged)
def nccl_all_gather(node: Node) -> Collective:
    return _in_group_type(node, Collective("all_gather", axis=None, operands="all"))


@collective("com.microsoft::NcclReduceScatter", shapes=unchanged)
def nccl_reduce_scatter(node: Node) -> Collective:
    return _in_group_type(node, Collective("reduce_scatter", "sum", axis=None, operands="all"))


@collective("com.microsoft::AdasumAllReduce")
def adasum(node: Node) -> Collective:
    return Collective("all_reduce", "adasum", operands="all")


def _signal_and_data(op: Site, signal: Fact) -> list[Result]:
    numbers: tuple[int, ...] = attribute(op.node, "element_types", ())
    dtypes = [next((d for d in DType if d == number), DType.UNDEFINED) for number in numbers]
    dtypes += [DType.UNDEFINED] * len(op.node.outputs)
    return [TensorType(DType.BOOL, ()), *(TensorType(dtype, None) for dtype in dtypes)]


@collective("com.microsoft::Send", "com.microsoft::Recv", shapes=_signal_and_data)
def send_or_receive(node: Node) -> Collective:
    return Collective("send" if node.op_type == "Send" else "recv", operands="all")


# These two exchange nothing between replicas, but must stay where they are: MegatronF marks an
# AllReduce of the gradient, and the other spans the chips of one replica.
shape_rule("com.microsoft::MegatronF", "ai.graphcore::AllReduce", effect=Effect.COLLECTIVE)(
    unchanged
)


# Graphcore

_GRAPHCORE_REDUCTIONS = ("sum", "mean", "prod", "min", "max", "and", "or", "square_sum", "local")
_GRAPHCORE_KINDS: dict[str, Kind] = {
    "ReplicatedAllReduce": "all_reduce",
    "ReplicatedAllReduceInplace": "all_reduce",
    "ReplicatedAllGather": "all_gather",
    "ReplicatedReduceScatter": "reduce_scatter",
}


@collective(*(f"ai.graphcore::{name}" for name in _GRAPHCORE_KINDS))
def replicated(node: Node) -> Collective:
    number = attribute(node, "__collectiveOperator", 0)
    if not 0 <= number < len(_GRAPHCORE_REDUCTIONS):
        raise invalid(f"__collectiveOperator is {number}, but must be 0 to 8")
    kind = _GRAPHCORE_KINDS[node.op_type]
    reduction = "" if kind == "all_gather" else _GRAPHCORE_REDUCTIONS[number]
    exchange = Collective(kind, reduction, axis=None)
    if "__collectiveReplicaGrouping" in node.attributes:
        if "__collectiveCommGroup" in node.attributes:
            raise invalid("has both __collectiveReplicaGrouping and __collectiveCommGroup")
        world, stride, size = _counts(node, "__collectiveReplicaGrouping", 3)
        if not world * stride * size or world % (stride * size):
            raise invalid(f"{world} replicas don't form groups of {size} with stride {stride}")
        return exchange._replace(layout="strided", world=world, stride=stride, size=size)
    if "__collectiveCommGroup" in node.attributes:
        return in_comm_group(exchange, *_counts(node, "__collectiveCommGroup", 2))
    return exchange


def in_comm_group(exchange: Collective, group_type: int, size: int) -> Collective:
    """Graphcore's groups: 0 is all replicas, 1 consecutive ones, 2 orthogonal, 3 each alone."""
    if group_type == 0:
        return exchange
    if group_type == 3:
        return exchange._replace(layout="strided", size=1)
    if group_type not in (1, 2) or size < 1:
        raise invalid(f"there is no replica group of type {group_type} and size {size}")
    return exchange._replace(layout="strided" if group_type == 1 else "spread", size=size)
