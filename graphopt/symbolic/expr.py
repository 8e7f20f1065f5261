"""The form of a dim expression: an interned polynomial over atoms, with sums and products.

This module knows forms only. What takes reasoning about them (bounds, division, plain text) is
built on top, and the package hands it to `Expr` as one `Algebra`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from math import prod
from numbers import Integral
from operator import attrgetter
from threading import Lock
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary

from graphopt.symbolic.operations import INT64_MAX, INT64_MIN, Op, Span, span_of_operation

_HUGE = 2**62

MAX_EXPRESSION_SIZE = 200
"""The most operands and operators that an expression worth keeping prints as, roughly."""

MAX_EXPANDED_SIZE = 4 * MAX_EXPRESSION_SIZE
CACHE_SIZE = 4096

Monomial: TypeAlias = tuple["Atom", ...]
"""Factors in canonical order, repeated for powers. The empty monomial is 1."""
Term: TypeAlias = tuple[Monomial, int]
SortKey: TypeAlias = tuple[Any, ...]


class Algebra(NamedTuple):
    """What gives `Expr`'s `span`, `//` and `repr` their meaning."""

    span: Callable[[Expr], Span]
    floor_div: Callable[[Dim, Dim], Dim]
    text: Callable[[Dim], str]


class Expr:
    """An integer that depends on symbols: `sum(coefficient * monomial) + const`.

    Expressions are immutable and interned. `==` and `hash` go by identity, so `a == b` says that
    two expressions have the same form, and `a != b` does NOT say that their values differ: ask
    `equal`, `less` or `less_equal`, which can answer "unknown". For the same reason an expression
    has no order and no truth value. An operation whose result is constant returns an `int`.
    """

    __slots__ = ("__weakref__", "_span", "const", "opaque", "size", "symbols", "terms")

    algebra: ClassVar[Algebra]
    terms: tuple[Term, ...]
    const: int
    symbols: frozenset[Symbol]
    opaque: bool
    """Whether any symbol is opaque."""
    size: int
    _span: Span | None

    @property
    def span(self) -> Span:
        """Bounds that hold over all integers, with no assumption that anything fits int64."""
        if self._span is None:
            self._span = self.algebra.span(self)
        return self._span

    # Sizes fit int64, and so does a size before a huge constant such as INT64_MIN is added to it.
    # Only these two properties assume so. Nothing is derived from them, because a difference or
    # a numerator that the algebra forms along the way is not a size and need not fit.

    @property
    def lo(self) -> int:
        """A lower bound, capped at int64."""
        lo, hi = self.span
        cap = INT64_MIN + (self.const if abs(self.const) > _HUGE else 0)
        return max(lo, cap) if cap < hi else lo

    @property
    def hi(self) -> int:
        """An upper bound, capped at int64."""
        lo, hi = self.span
        cap = INT64_MAX + (self.const if abs(self.const) > _HUGE else 0)
        return min(hi, cap) if cap > lo else hi

    def __add__(self, other: Dim) -> Dim:
        dim = _operand(other)
        return NotImplemented if dim is None else _add(self, dim, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        dim = _operand(other)
        return NotImplemented if dim is None else _add(self, dim, -1)

    def __rsub__(self, other: Dim) -> Dim:
        dim = _operand(other)
        return NotImplemented if dim is None else _add(dim, self, -1)

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __mul__(self, other: Dim) -> Dim:
        dim = _operand(other)
        return NotImplemented if dim is None else _multiply(self, dim)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        dim = _operand(other)
        return NotImplemented if dim is None else self.algebra.floor_div(self, dim)

    def __rfloordiv__(self, other: Dim) -> Dim:
        dim = _operand(other)
        return NotImplemented if dim is None else self.algebra.floor_div(dim, self)

    def __mod__(self, other: Dim) -> Dim:
        dim = _operand(other)
        return NotImplemented if dim is None else self - dim * (self // dim)

    def __rmod__(self, other: Dim) -> Dim:
        dim = _operand(other)
        return NotImplemented if dim is None else dim - self * (dim // self)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"whether {self} is 0 is not known here; ask equal(dim, 0)")

    def __repr__(self) -> str:
        return self.algebra.text(self)

    def __reduce__(self) -> tuple[Callable[..., Dim], tuple[object, ...]]:
        """Copies and pickles are interned too."""
        if isinstance(self, Symbol):
            make = partial(symbol, opaque=self.opaque, namesake=self.namesake)
            return make, (self.name, self.span[0], self.limit)
        if isinstance(self, Compound):
            return compound, (self.op, self.args)
        return _from_sorted, (self.terms, self.const)


Dim: TypeAlias = int | Expr


class Atom(Expr):
    """A factor of monomials, which is also the polynomial `1 * itself`."""

    __slots__ = ("depth", "key")

    depth: int
    """More than that of every atom that this one is defined or bounded by."""
    key: SortKey

    def _define(self, key: SortKey, span: Span, size: int, parts: Iterable[Dim]) -> None:
        self.terms, self.const = (((self,), 1),), 0
        self.key, self._span, self.size = key, span, size
        self.depth = 1 + max((atom.depth for part in parts for atom in atoms_of(part)), default=0)


class Symbol(Atom):
    """A named integer. Made by `symbol`."""

    __slots__ = ("limit", "name", "namesake")

    name: str
    namesake: int
    """Tells apart symbols of one name, whose values may differ. The first has 0."""
    limit: Dim
    """The upper bound as it was given, which may be an expression."""

    def within(self, lo: int, hi: Dim) -> Symbol:
        """A stand-in for this symbol that has other bounds."""
        return symbol(self.name, lo, hi, opaque=self.opaque, namesake=self.namesake)


class Compound(Atom):
    """An operation that polynomials can't express."""

    __slots__ = ("args", "op")

    op: Op
    args: tuple[Dim, ...]


_interned: WeakValueDictionary[object, Expr] = WeakValueDictionary()
_interning = Lock()
_E = TypeVar("_E", bound=Expr)


def _intern(form: object, fresh: _E) -> _E:
    with _interning:
        return cast("_E", _interned.setdefault(form, fresh))


def symbol(
    name: str, lo: int = 0, hi: Dim = INT64_MAX, *, opaque: bool = False, namesake: int = 0
) -> Symbol:
    """The symbol with this name and these inclusive bounds. An opaque one is no input dim."""
    form = (name, lo, hi, opaque, namesake)
    if (known := _interned.get(form)) is not None:
        return cast("Symbol", known)
    span = int(lo), min(span_of(hi)[1], INT64_MAX) if isinstance(hi, Expr) else int(hi)
    if span[0] > span[1]:
        raise ValueError(f"{name} can't be at least {lo} and at most {hi}")
    fresh = Symbol()
    fresh.name, fresh.opaque, fresh.symbols = name, opaque, frozenset((fresh,))
    fresh.namesake = namesake
    fresh.limit = hi if isinstance(hi, Expr) else span[1]
    fresh._define((0, name, namesake, lo, sort_key(hi), opaque), span, 1, (hi,))
    return _intern(form, fresh)


def compound(op: Op, args: tuple[Dim, ...]) -> Dim:
    """The atom for `op(*args)`, whose arguments the caller has simplified and ordered."""
    if (known := _interned.get((op, args))) is not None:
        return known
    span = span_of_operation(op, [span_of(arg) for arg in args])
    if span[0] == span[1]:
        return span[0]
    fresh = Compound()
    fresh.op, fresh.args, fresh.symbols = op, args, symbols_of(args)
    fresh.opaque = any(each.opaque for each in fresh.symbols)
    size = 1 + sum(map(size_of, args))
    if op is Op.BROADCAST:
        size *= 2  # It prints its arguments twice.
    elif op is Op.PRODUCT:
        size += MAX_EXPRESSION_SIZE
    fresh._define((int(op), *map(sort_key, args)), span, size, args)
    return _intern((op, args), fresh)


def polynomial(coefficients: dict[Monomial, int]) -> Dim:
    """The sum of these terms, in canonical form. Takes over the dict."""
    if len(coefficients) > 1 + (() in coefficients):
        atoms = [key[0] for key in coefficients if len(key) == 1 and isinstance(key[0], Compound)]
        for atom in sorted(atoms, key=_atom_order):
            _choose_between_twins(coefficients, atom)
    const = coefficients.pop((), 0)
    terms = [term for term in coefficients.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=term_order)
    return _from_sorted(tuple(terms), const)


def _twin(atom: Compound) -> tuple[Dim, tuple[Dim, ...]] | None:
    """`(twin, parts)` such that `atom + twin == sum(parts)`."""
    match atom.op, atom.args:
        case Op.MIN | Op.MAX, (_, _):
            return compound(Op.MAX if atom.op is Op.MIN else Op.MIN, atom.args), atom.args
        case Op.FLOOR_DIV, (Expr() as x, 2):
            return compound(Op.FLOOR_DIV, (x + 1 - 2 * x.const, 2)), (x - x.const,)
    return None


def _choose_between_twins(coefficients: dict[Monomial, int], atom: Compound) -> None:
    """Write a sum with either an atom or its twin, whichever takes fewer terms.

    `min(a, b) + max(a, b)` is `a + b`, and `n // 2 + (n + 1) // 2` is `n`. So slices add up to
    the whole, and `n - max(0, n - 4)` is the same expression as `min(n, 4)`.
    """
    scale = coefficients[(atom,)]
    if not scale or (pair := _twin(atom)) is None:
        return
    twin, parts = pair
    change: dict[Monomial, int] = {(atom,): -scale}
    _accumulate(change, twin, -scale)
    for part in parts:
        _accumulate(change, part, scale)
    growth = sum(
        bool(coefficients.get(monomial, 0) + delta) - bool(coefficients.get(monomial))
        for monomial, delta in change.items()
        if monomial
    )
    both = isinstance(twin, Compound) and coefficients.get((twin,))
    if both or growth < 0 or (growth == 0 and atom.op is Op.MAX):
        if any(len(monomial) > 1 and atom in monomial for monomial in coefficients):
            return  # Rewriting a part of a product would hide its factors from division.
        for monomial, delta in change.items():
            coefficients[monomial] = coefficients.get(monomial, 0) + delta
        if both and isinstance(twin, Compound):
            _choose_between_twins(coefficients, twin)


def _from_sorted(terms: tuple[Term, ...], const: int) -> Dim:
    if not terms:
        return const
    first, coefficient = terms[0]
    if not const and coefficient == len(terms) == len(first) == 1:
        return first[0]
    if (known := _interned.get((terms, const))) is not None:
        return known
    size, symbols, opaque = 1 if const else 0, set[Symbol](), False
    for monomial, coefficient in terms:
        size += 1 + coefficient.bit_length() // 128 * 8  # Python can't print endless digits.
        for atom in monomial:
            size += atom.size
            opaque |= atom.opaque
            symbols |= atom.symbols
    fresh = Expr()
    fresh.terms, fresh.const, fresh._span = terms, const, None
    fresh.size, fresh.symbols, fresh.opaque = size, frozenset(symbols), opaque
    return _intern((terms, const), fresh)


def _operand(other: object) -> Dim | None:
    if type(other) is int or isinstance(other, Expr):
        return other
    return int(other) if isinstance(other, Integral) else None


def _accumulate(coefficients: dict[Monomial, int], dim: Dim, scale: int) -> None:
    for monomial, coefficient in terms_of(dim):
        coefficients[monomial] = coefficients.get(monomial, 0) + scale * coefficient


@lru_cache(CACHE_SIZE)
def _add(a: Dim, b: Dim, sign: int) -> Dim:
    if isinstance(a, Expr) and isinstance(b, int):
        return _from_sorted(a.terms, a.const + sign * b)
    coefficients = dict(terms_of(a))
    _accumulate(coefficients, b, sign)
    return polynomial(coefficients)


@lru_cache(CACHE_SIZE)
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, int):
        return b and _from_sorted(tuple((monomial, b * c) for monomial, c in a.terms), b * a.const)
    left, right = terms_of(a), terms_of(b)
    if a.size * len(right) + b.size * len(left) > MAX_EXPANDED_SIZE:
        factors = [*arguments(a, Op.PRODUCT), *arguments(b, Op.PRODUCT)]
        return compound(Op.PRODUCT, tuple(sorted(factors, key=sort_key)))
    coefficients: dict[Monomial, int] = {}
    for first, c in left:
        for second, d in right:
            monomial = join(first, second)
            coefficients[monomial] = coefficients.get(monomial, 0) + c * d
    return polynomial(coefficients)


def sum_of(dims: Iterable[Dim]) -> Dim:
    """`sum(dims)` in linear time, which matters for a Concat of thousands of sizes."""
    coefficients: dict[Monomial, int] = {}
    for dim in dims:
        _accumulate(coefficients, dim, 1)
    return polynomial(coefficients)


def product(dims: Iterable[Dim]) -> Dim:
    return prod(cast("Iterable[int]", dims))


_atom_order = attrgetter("key")


def join(a: Monomial, b: Monomial) -> Monomial:
    return tuple(sorted(a + b, key=_atom_order)) if a and b else a or b


def term_order(term: Term) -> SortKey:
    """Highest degree first, then by name. Multiplying keeps this order, which division needs."""
    return -len(term[0]), *map(_atom_order, term[0])


def sort_key(dim: Dim) -> SortKey:
    """A total order on forms, constants first, that is the same in every process."""
    if isinstance(dim, Expr):
        return tuple((term_order(term), term[1]) for term in dim.terms), dim.const
    return (), dim


def terms_of(dim: Dim) -> tuple[Term, ...]:
    """The nonzero terms, with the constant last as the empty monomial."""
    if isinstance(dim, Expr):
        return (*dim.terms, ((), dim.const)) if dim.const else dim.terms
    return (((), int(dim)),) if dim else ()


def atoms_of(dim: Dim) -> list[Atom]:
    """The distinct factors of the terms, in order."""
    return list({atom: None for monomial, _ in terms_of(dim) for atom in monomial})


def linear_terms(dim: Dim, *ops: Op) -> list[tuple[Compound, int]]:
    """The terms that are a constant times one of these operations."""
    return [
        (atom, coefficient)
        for monomial, coefficient in terms_of(dim)
        if len(monomial) == 1 and isinstance(atom := monomial[0], Compound) and atom.op in ops
    ]


def arguments(dim: Dim, op: Op) -> tuple[Dim, ...]:
    """The operands of an associative operation: `dim` alone, unless it is that operation."""
    return dim.args if isinstance(dim, Compound) and dim.op is op else (dim,)


def span_of(dim: Dim) -> Span:
    return dim.span if isinstance(dim, Expr) else (dim, dim)


def size_of(dim: Dim) -> int:
    return dim.size if isinstance(dim, Expr) else 1


def too_large(dim: Dim) -> bool:
    """Whether the caller should use a fresh symbol instead. Larger operands may be slow."""
    return isinstance(dim, Expr) and dim.size > MAX_EXPRESSION_SIZE


def symbols_of(dims: Iterable[Dim]) -> frozenset[Symbol]:
    return frozenset[Symbol]().union(*[dim.symbols for dim in dims if isinstance(dim, Expr)])
