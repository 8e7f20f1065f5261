"""Python syntax for expressions, undoing the canonical form where a person would write another."""

import re
from enum import IntEnum
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from graphopt.symbolic.expr import (
    CACHE_SIZE,
    Atom,
    Compound,
    Dim,
    Expr,
    Symbol,
    atoms_of,
    linear_terms,
    size_of,
    terms_of,
    too_large,
)
from graphopt.symbolic.factors import common_factor, exact_div, split
from graphopt.symbolic.operations import Op
from graphopt.symbolic.substitution import as_declared


class _Level(IntEnum):
    SUM = 0
    QUOTIENT = 1
    PRODUCT = 2
    ATOM = 3


class _Text(NamedTuple):
    text: str
    level: _Level

    def within(self, level: _Level) -> str:
        return self.text if self.level >= level else f"({self.text})"


_Summand = tuple[int, list[_Text]]


def show(dim: Dim) -> str:
    dim = as_declared(dim)
    return dim.name if isinstance(dim, Symbol) else _text(dim).text


def show_remainder(dim: Dim, divisor: Dim) -> str:
    return _divide(as_declared(dim), "%", as_declared(divisor)).text


@lru_cache(CACHE_SIZE)
def _text(dim: Dim) -> _Text:
    if isinstance(dim, Atom):
        return _atom(dim)
    if not isinstance(dim, Expr):
        return _Text(str(dim), _Level.ATOM)
    return _sum(_summands(dim))


def _atom(atom: Atom) -> _Text:
    if isinstance(atom, Symbol):
        # A model may call a dim anything, such as "past + 1".
        if re.fullmatch(r"[\w.]+(\[-?\d+\])?", atom.name):
            return _Text(atom.name, _Level.ATOM)
        return _Text(f"({atom.name})", _Level.ATOM)
    assert isinstance(atom, Compound)
    match atom.op:
        case Op.FLOOR_DIV:
            return _divide(atom.args[0], "//", atom.args[1])
        case Op.MIN | Op.MAX:
            return _call(atom.op, *atom.args)
        case Op.BROADCAST:
            largest = _call(Op.MAX, *atom.args)
            return largest if atom.lo > 0 else _product([largest, _call(Op.MIN, *atom.args, 1)])
        case Op.PRODUCT:
            return _product([_text(arg) for arg in atom.args])
        case Op.NOMINAL:
            return _text(atom.args[0])


def _call(op: Op, *args: Dim) -> _Text:
    return _Text(f"{op.name.lower()}({', '.join([_text(arg).text for arg in args])})", _Level.ATOM)


def _divide(a: Dim, operator: str, b: Dim) -> _Text:
    left, right = _text(a).within(_Level.QUOTIENT), _text(b).within(_Level.ATOM)
    return _Text(f"{left} {operator} {right}", _Level.QUOTIENT)


def _product(factors: list[_Text]) -> _Text:
    if len(factors) == 1:
        return factors[0]
    return _Text(" * ".join(each.within(_Level.PRODUCT) for each in factors), _Level.PRODUCT)


def _sum(summands: list[_Summand]) -> _Text:
    if summands[0][0] < 0 or len(summands) > 2:
        # What is added comes before what is subtracted, and a constant comes last if it can.
        leads = any(scale > 0 and factors for scale, factors in summands)
        summands = sorted(summands, key=lambda each: (leads and not each[1], each[0] < 0))
    text = ""
    for scale, factors in summands:
        number = [] if abs(scale) == 1 and factors else [_text(abs(scale))]
        term = _product(number + factors)
        if text:
            text += f" {'+' if scale > 0 else '-'} {term.text}"
        elif scale < 0:
            text = f"-{term.within(_Level.PRODUCT)}"
        else:
            text = term.text
    if len(summands) > 1:
        return _Text(text, _Level.SUM)
    return term if scale > 0 else _Text(text, _Level.QUOTIENT)


def _summands(dim: Dim) -> list[_Summand]:
    if isinstance(dim, Expr) and len(terms_of(dim)) > 1 and not too_large(dim):
        for rewrite in (_with_remainder, _as_one_operation, _factored):
            if summands := rewrite(dim):
                return summands
    return [(scale, [_text(atom) for atom in monomial]) for monomial, scale in terms_of(dim)]


def _times(multiple: Dim, factor: _Text) -> _Summand:
    (scale, factors), *more = _summands(multiple)
    return (1, [_text(multiple), factor]) if more else (scale, [*factors, factor])


def _with_remainder(expr: Expr) -> list[_Summand] | None:
    """n - 8 * (n // 8) -> n % 8, and n // 2 - 4 * (n // 8) -> n // 2 % 4"""
    for atom in atoms_of(expr):
        if not isinstance(atom, Compound) or atom.op is not Op.FLOOR_DIV:
            continue
        x, k = atom.args
        slope, _ = split(expr, atom)
        if isinstance(k, int) and isinstance(slope, int) and (part := gcd(k, slope)) > 1:
            x, k = x // (k // part), part
        if (multiple := exact_div(-slope, k)) is not None:
            rest = expr - multiple * (x - k * atom)
            if size_of(rest) + atom.size < expr.size and _count(rest) < _count(expr) - 1:
                return [_times(multiple, _divide(x, "%", k)), *_summands(rest)]
    return None


def _count(dim: Dim) -> int:
    return len(dim.terms) if isinstance(dim, Expr) else 0


def _as_one_operation(expr: Expr) -> list[_Summand] | None:
    """(n + 1) // 2 - 1 -> (n - 1) // 2, and 5 - min(5, n) -> max(0, 5 - n)"""
    match linear_terms(expr, Op.FLOOR_DIV):
        case [(atom, 1)] if expr.const < 0 and len(expr.terms) == 1:
            x, k = atom.args
            if isinstance(x, Expr) and isinstance(k, int) and x.const:
                return [(1, [_divide(x + k * expr.const, "//", k)])]
    for atom, scale in linear_terms(expr, Op.MIN, Op.MAX):
        if len(atom.args) == 2 and (rest := exact_div(expr - scale * atom, scale)) is not None:
            sign = 1 if scale > 0 else -1
            args = [sign * (arg + rest) for arg in atom.args]
            if 0 in args:
                args.remove(0)
                op = Op.MAX if (atom.op is Op.MAX) == (scale > 0) else Op.MIN
                return [(abs(scale), [_call(op, 0, *args)])]
    return None


def _factored(expr: Expr) -> list[_Summand] | None:
    """batch * past + batch * seq -> batch * (past + seq)"""
    factor = common_factor(expr)
    if not isinstance(factor, Expr) or (rest := exact_div(expr, factor)) is None:
        return None
    return [_times(factor, _text(rest))]
