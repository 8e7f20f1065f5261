"""Operators that draw random numbers."""

from __future__ import annotations

from collections.abc import Callable

from graphopt.ir import DType, Node, Shape, Tensor, Value
from graphopt.ops.core.operands import listed, named_dtype, positive
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Effect, Result, declare, entries, like, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import ceil_div, product

_MASK_BITS = 32


def _dropout_effect(ratio: int) -> Callable[[Node], Effect]:
    """For an operator whose ratio is this input, and whose training_mode is the next."""

    def effect(node: Node) -> Effect:
        training = node.optional(ratio + 1)
        idle = training is None or _is_zero(training) or _is_zero(node.optional(ratio))
        return Effect.PURE if idle else Effect.RANDOM

    return effect


def _is_zero(value: Value | None) -> bool:
    if value is None or value.mutable:
        return False
    literal = value.constant
    if (node := value.produced_by("Constant")) is not None:
        literal = next(iter(node.attributes.values()), None)
    if isinstance(literal, Tensor):
        return literal.available and literal.size == 1 and not literal.numpy().any()
    return literal == 0


@shape_rule(
    "RandomNormal", "RandomUniform", dtype=named_dtype("dtype", DType.FLOAT), effect=Effect.RANDOM
)
def random(op: Site) -> Shape:
    return listed(op, "shape")


@shape_rule(
    "RandomNormalLike",
    "RandomUniformLike",
    "Bernoulli",
    dtype=named_dtype("dtype", like(0)),
    effect=Effect.RANDOM,
)
def random_like(op: Site, x: Shape) -> Shape:
    return x


@shape_rule("Multinomial", dtype=named_dtype("dtype", DType.INT32), effect=Effect.RANDOM)
def multinomial(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 2, 2)
    return (x[0], positive(op, "sample_size", 1))


@shape_rule("Dropout", effect=_dropout_effect(1))
@shape_rule("com.microsoft::BiasDropout", dtype=[None, DType.BOOL], effect=_dropout_effect(3))
def dropout(op: Site, x: Shape) -> list[Result]:
    return [x, x]


@shape_rule("com.microsoft::BitmaskDropout", dtype=[None, DType.UINT32], effect=_dropout_effect(1))
@shape_rule(
    "com.microsoft::BitmaskBiasDropout", dtype=[None, DType.UINT32], effect=_dropout_effect(3)
)
def bitmask_dropout(op: Site, x: Shape) -> list[Result]:
    return [x, (ceil_div(product(x), _MASK_BITS),)]


@shape_rule("ai.graphcore::ShapedDropout", effect=Effect.RANDOM)
def shaped_dropout(op: Site, x: Shape) -> Shape:
    return x


# Text generation owns a subgraph, so nothing is known of its shapes.
entries(["com.microsoft::Sampling"])[0].effect = Effect.RANDOM


declare(Trait.STEPS, "Bernoulli")
