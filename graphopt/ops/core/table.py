"""The table of operators, and the decorators that fill it.

An operator's key is its type, after 'domain::' unless the domain is ai.onnx.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from graphopt.ir import Array, DType, Node, Shape, Type
from graphopt.ops.core.communication import Collective
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.families import Family
from graphopt.ops.core.rules import Rule
from graphopt.ops.core.site import Site
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import Dim

F = TypeVar("F", bound=Callable[..., Any])
V = TypeVar("V", bound=Family)

Result: TypeAlias = Shape | Type | Fact | None
"""What a shape rule gives for one output; None for an unknown rank. Several go in a list."""

DTypeRule: TypeAlias = DType | Callable[[Site], DType] | None

OLDEST_OPSET = 7
"""Before this, broadcasting and much else meant something different. No runtime still has it."""


class Effect(enum.Flag):
    """What a node does besides computing its outputs from its inputs."""

    PURE = 0
    RANDOM = enum.auto()
    COLLECTIVE = enum.auto()  # Exchanges data with other devices.
    WRITES = enum.auto()  # Overwrites inputs.
    UNKNOWN = enum.auto()


class Reads(NamedTuple):
    """The inputs that one output depends on: on their values, or on their shapes alone."""

    values: Sequence[int]
    shapes: Sequence[int] = ()


Aliases: TypeAlias = Callable[[Node], Iterable[tuple[int, int]]]
"""Gives each (output, input) that may share memory. The node need not have all of them."""


class Operator:
    """All that is known of an operator."""

    __slots__ = (
        "aliases",
        "collective",
        "cost",
        "dtypes",
        "effect",
        "family",
        "kernel",
        "key",
        "reads",
        "shape_rule",
        "steps",
        "symbolic_kernel",
        "traits",
        "writes",
    )

    def __init__(self, key: str) -> None:
        self.key = key
        self.family: type[Family] = Family
        self.traits = Trait.NONE
        self.effect: Effect | Callable[[Node], Effect] = Effect.PURE
        # The inputs that it overwrites.
        self.writes: tuple[int, ...] | Callable[[Node], Iterable[int]] = ()
        self.aliases: Aliases | None = None
        self.reads: Callable[[Node, int], Reads] | None = None  # By default, every input's value.
        # Whether it steps in this input, where Trait.STEPS would say too much. None: as usual.
        self.steps: Callable[[Node, int], bool | None] | None = None
        self.collective: Callable[[Node], Collective] | None = None
        self.shape_rule: Rule[Result | list[Result]] | None = None
        self.dtypes: Sequence[DTypeRule] = ()
        self.kernel: Rule[Array | list[Array] | None] | None = None
        self.symbolic_kernel: Rule[Array | list[Array] | None] | None = None
        self.cost: Rule[Dim | None] | None = None


OPERATORS: dict[str, Operator] = {}


def operator_of(node: Node) -> Operator | None:
    if node.function is not None or (node.opset < OLDEST_OPSET and not node.domain):
        return None
    return OPERATORS.get(node.key)


def is_a(node: Node, family: type[Family]) -> bool:
    operator = operator_of(node)
    return operator is not None and issubclass(operator.family, family)


def narrow(node: Node | None, family: type[V]) -> V | None:
    """The node as a member of the family, if it is one and a rewrite may look through it."""
    return family(node) if node is not None and not node.protected and is_a(node, family) else None


def has_trait(node: Node, trait: Trait) -> bool:
    operator = operator_of(node)
    return operator is not None and trait in operator.traits


def keys_with(trait: Trait) -> list[str]:
    return [key for key, operator in OPERATORS.items() if trait in operator.traits]


def entries(keys: Sequence[str]) -> list[Operator]:
    """The table's entries for these operators, new ones if need be."""
    return [OPERATORS.get(key) or OPERATORS.setdefault(key, Operator(key)) for key in keys]


def declare(traits: Trait, *keys: str) -> None:
    """Give these operators traits."""
    for operator in entries(keys):
        operator.traits |= traits


def shape_rule(
    *keys: str,
    dtype: DTypeRule | Sequence[DTypeRule] = None,
    family: type[Family] = Family,
    effect: Effect | Callable[[Node], Effect] = Effect.PURE,
    writes: tuple[int, ...] = (),
) -> Callable[[F], F]:
    """Register the rule that gives these operators' output shapes.

    Element types follow from ONNX's schema; without one, from the first input. `dtype` says
    otherwise, for the first output or as a list. Results past the node's last output are dropped.
    """

    def register(function: F) -> F:
        rule = Rule(function)
        for operator in entries(keys):
            operator.shape_rule = rule
            operator.dtypes = dtype if isinstance(dtype, Sequence) else [dtype]
            operator.family, operator.effect, operator.writes = family, effect, writes
        return function

    return register


def kernel(*keys: str, symbolic: bool = False) -> Callable[[F], F]:
    """Register the NumPy code that computes these operators, once their shape rule has passed.

    It returns None where it can't be sure to match ONNX Runtime. With `symbolic` the same
    code also serves for object arrays, as suits operators that only move elements.
    """

    def register(function: F) -> F:
        rule = Rule(function)
        for operator in entries(keys):
            operator.kernel = rule
        return symbolic_kernel(*keys)(function) if symbolic else function

    return register


def symbolic_kernel(*keys: str) -> Callable[[F], F]:
    """Register the code that computes on object arrays. None marks an element as unknown."""

    def register(function: F) -> F:
        rule = Rule(function, symbolic=True)
        for operator in entries(keys):
            operator.symbolic_kernel = rule
        return function

    return register


def cost_rule(*keys: str) -> Callable[[F], F]:
    """Register the count of these operators' multiply-adds, for a node whose shape rule passed."""

    def register(function: F) -> F:
        rule = Rule(function)
        for operator in entries(keys):
            operator.cost = rule
        return function

    return register


def reads_rule(*keys: str) -> Callable[[F], F]:
    """Register what each output of these operators depends on, where that isn't every input."""

    def register(function: F) -> F:
        for operator in entries(keys):
            operator.reads = function
        return function

    return register


def steps_rule(*keys: str) -> Callable[[F], F]:
    """Register in which inputs these operators step, where that depends on the node."""

    def register(function: F) -> F:
        for operator in entries(keys):
            operator.steps = function
        return function

    return register


def like(index: int) -> Callable[[Site], DType]:
    """As a `dtype`: that of this input."""
    return lambda site: site.facts[index].dtype if index < len(site.facts) else DType.UNDEFINED
