"""The operations that polynomials can't express, and what they mean on integers and intervals."""

from collections.abc import Iterable
from enum import IntEnum
from math import prod
from typing import TypeAlias

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)

Span: TypeAlias = tuple[int, int]
"""Inclusive bounds."""


class Op(IntEnum):
    FLOOR_DIV = 1
    MIN = 2
    MAX = 3
    BROADCAST = 4
    PRODUCT = 5
    """A product that is too large to multiply out."""
    NOMINAL = 6
    """A size that is nominally its first operand, but may be any. The others tell it apart."""


def value_of_operation(op: Op, args: list[int]) -> int:
    match op:
        case Op.FLOOR_DIV:
            return args[0] // args[1]
        case Op.MIN:
            return min(args)
        case Op.MAX:
            return max(args)
        case Op.BROADCAST:
            return max(args) * min(*args, 1)
        case Op.PRODUCT:
            return prod(args)
        case Op.NOMINAL:
            return args[0]


def span_of_operation(op: Op, spans: list[Span]) -> Span:
    los, his = zip(*spans, strict=True)
    match op:
        case Op.MIN:
            return min(los), min(his)
        case Op.MAX:
            return max(los), max(his)
        case Op.BROADCAST:
            return max(los) if min(los) > 0 else 0, max(0, *his)
        case Op.PRODUCT:
            return span_of_product(spans)
        case Op.NOMINAL:
            return 0, INT64_MAX
        case Op.FLOOR_DIV:
            lo, hi = spans[1]
            divisors = [each for each in (lo, -1, 1, hi) if each and lo <= each <= hi] or [1]
            corners = [numerator // divisor for numerator in spans[0] for divisor in divisors]
            return min(corners), max(corners)


def span_of_product(spans: Iterable[Span]) -> Span:
    lo = hi = 1
    for least, most in spans:
        if lo >= 0 and least >= 0:
            lo, hi = lo * least, hi * most
        else:
            corners = lo * least, lo * most, hi * least, hi * most
            lo, hi = min(corners), max(corners)
    return lo, hi
