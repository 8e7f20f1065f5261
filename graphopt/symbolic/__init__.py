"""Dim expressions: integer arithmetic over symbols, with bounds and three-valued comparison.

A `Dim` is an `int` or an `Expr`. Every simplification is exact for all values within the symbols'
bounds, on three assumptions: no divisor is 0, a `broadcast` is valid, and sizes fit int64.
"""

from graphopt.symbolic.cases import supposing
from graphopt.symbolic.compare import bounds, equal, less, less_equal
from graphopt.symbolic.conditions import Condition, at_most, broadcastable, divisible, same
from graphopt.symbolic.division import ceil_div, floor_div, trunc_div
from graphopt.symbolic.expr import (
    MAX_EXPRESSION_SIZE,
    Algebra,
    Dim,
    Expr,
    Symbol,
    product,
    sum_of,
    symbol,
    symbols_of,
    too_large,
)
from graphopt.symbolic.extrema import maximum, minimum
from graphopt.symbolic.factors import common_factor, exact_div
from graphopt.symbolic.intervals import tight_span
from graphopt.symbolic.merging import merge_conditions
from graphopt.symbolic.operations import INT64_MAX, INT64_MIN
from graphopt.symbolic.parser import parse
from graphopt.symbolic.printer import show
from graphopt.symbolic.substitution import as_declared, broadcast, evaluate, nominally, substitute

Expr.algebra = Algebra(span=tight_span, floor_div=floor_div, text=show)

__all__ = [
    "INT64_MAX",
    "INT64_MIN",
    "MAX_EXPRESSION_SIZE",
    "Condition",
    "Dim",
    "Expr",
    "Symbol",
    "as_declared",
    "at_most",
    "bounds",
    "broadcast",
    "broadcastable",
    "ceil_div",
    "common_factor",
    "divisible",
    "equal",
    "evaluate",
    "exact_div",
    "less",
    "less_equal",
    "maximum",
    "merge_conditions",
    "minimum",
    "nominally",
    "parse",
    "product",
    "same",
    "substitute",
    "sum_of",
    "supposing",
    "symbol",
    "symbols_of",
    "too_large",
    "trunc_div",
]
