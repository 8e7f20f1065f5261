"""Operators that overwrite their inputs: accumulators, in-place optimizers and collectives."""

from __future__ import annotations

from collections.abc import Mapping

from graphopt.ir import DType, Node, Shape, TensorType
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import (
    OPERATORS,
    Aliases,
    Effect,
    Reads,
    Result,
    reads_rule,
    shape_rule,
)
from graphopt.ops.distributed import collectives  # noqa: F401  (Some of those work in place.)


def _in_place(key: str, places: Mapping[int, int] | Aliases) -> None:
    """The operator computes these outputs in the memory of these inputs, used or not."""
    aliases: Aliases = places if callable(places) else lambda node: places.items()
    operator = OPERATORS[key]
    assert isinstance(operator.effect, Effect)
    operator.effect |= Effect.WRITES
    operator.aliases = aliases
    operator.writes = lambda node: [index for _, index in aliases(node)]


@shape_rule(
    "com.microsoft::InPlaceAccumulator",
    "com.microsoft::ZeroGradient",
    "com.microsoft::InplaceClipGradNorm",
    "com.microsoft::SGDOptimizer",
    "com.microsoft::AdamOptimizer",
    "com.microsoft::LambOptimizer",
)
def overwritten(op: Site, first: Fact) -> list[Result]:
    """Each output has the type of the input whose memory it takes."""
    aliases = OPERATORS[op.node.key].aliases
    assert aliases is not None
    facts = {output: op.fact(index) for output, index in aliases(op.node)}
    found = (facts.get(output) for output in range(len(op.node.outputs)))
    return [None if fact is None else fact.type for fact in found]


@shape_rule("com.microsoft::InPlaceAccumulatorV2")
def accumulator(op: Site, buffer: Fact, value: Fact) -> list[Result]:
    return [TensorType(DType.BOOL, (1,)), buffer.type]


@shape_rule("com.microsoft::AdamWOptimizer")
def adamw(op: Site, rate: Fact, step: Fact, weights: Fact) -> list[Result]:
    return [TensorType(DType.BOOL, step.shape), *overwritten(op, rate)[1:]]


@shape_rule("com.microsoft::SGDOptimizerV2")
def sgd(op: Site, rate: Fact, weights: Fact) -> list[Result]:
    return [TensorType(DType.BOOL, rate.shape), weights.type]


@shape_rule("com.microsoft::BatchNormInternal")
def batch_norm(op: Site, x: Shape, scale: Fact, bias: Fact, mean: Fact, var: Fact) -> list[Result]:
    return [x, mean.type, var.type, mean.type, var.type]


_in_place("com.microsoft::InPlaceAccumulator", {0: 0})
_in_place("com.microsoft::InPlaceAccumulatorV2", {1: 0})
_in_place("com.microsoft::ZeroGradient", {0: 0})
_in_place("com.microsoft::InplaceClipGradNorm", {0: 0})
_in_place("com.microsoft::AdamWOptimizer", {1: 2, 2: 4, 3: 5})
_in_place("com.microsoft::SGDOptimizerV2", {1: 1})
_in_place("com.microsoft::BatchNormInternal", {1: 3, 2: 4})
_in_place("com.microsoft::SGDOptimizer", {0: 1, 1: 2})
_in_place("com.microsoft::AdamOptimizer", {0: 1, 1: 4, 2: 5, 3: 2, 4: 3, 5: 6})
_in_place("com.microsoft::LambOptimizer", lambda node: enumerate(range(4, len(node.inputs))))
for _name in (
    "NcclAllReduce",
    "NcclAllGather",
    "NcclReduceScatter",
    "MegatronG",
    "AdasumAllReduce",
):
    _in_place(f"com.microsoft::{_name}", lambda node: enumerate(range(len(node.inputs))))
_in_place("ai.graphcore::ReplicatedAllReduceInplace", {0: 0})


@reads_rule("com.microsoft::ZeroGradient")
def zeros_read(node: Node, output: int) -> Reads:
    return Reads((), shapes=(0,))


@reads_rule("com.microsoft::InPlaceAccumulatorV2")
def accumulator_reads(node: Node, output: int) -> Reads:
    return Reads((0, 1, 2) if output else ())  # The flag is always true.


@reads_rule("com.microsoft::AdamWOptimizer")
def adamw_reads(node: Node, output: int) -> Reads:
    return Reads(range(7)) if output else Reads((6,), shapes=(1,))  # The flag repeats `update`.


@reads_rule("com.microsoft::SGDOptimizerV2")
def sgd_reads(node: Node, output: int) -> Reads:
    return Reads(range(4)) if output else Reads((3,), shapes=(0,))


@reads_rule("com.microsoft::BatchNormInternal")
def batch_norm_reads(node: Node, output: int) -> Reads:
    return Reads({0: (0, 1, 2), 1: (0, 3), 2: (0, 4)}.get(output, (0,)))
