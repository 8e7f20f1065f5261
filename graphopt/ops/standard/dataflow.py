"""Operators whose results may be views of an input, or depend on less than all of the inputs."""

from __future__ import annotations

from graphopt.ir import Node
from graphopt.ops.core.table import Reads, entries, reads_rule

_VIEWS = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "com.microsoft::MegatronF"),
    *("SequenceAt", "SequenceErase", "Optional", "OptionalGetElement"),
)

for _operator in entries(_VIEWS):
    _operator.aliases = lambda node: [(0, 0)]
entries(["SequenceInsert"])[0].aliases = lambda node: [(0, 0), (0, 1)]
entries(["SequenceConstruct"])[0].aliases = lambda node: [(0, i) for i in range(len(node.inputs))]
entries(["ai.graphcore::Call"])  # Known, and as pure as the graph that it holds.


@reads_rule("Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike")
def shape_alone(node: Node, output: int) -> Reads:
    return Reads((), shapes=(0,))


@reads_rule("CastLike")
def cast_like(node: Node, output: int) -> Reads:
    return Reads((0,))


@reads_rule("Dropout", "com.microsoft::BitmaskDropout")
def dropout(node: Node, output: int) -> Reads:
    return Reads((1, 2), shapes=(0,)) if output else Reads((0, 1, 2))


@reads_rule("com.microsoft::BiasDropout", "com.microsoft::BitmaskBiasDropout")
def bias_dropout(node: Node, output: int) -> Reads:
    return Reads((3, 4), shapes=(0,)) if output else Reads(range(5))
