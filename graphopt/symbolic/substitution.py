"""Replacing symbols, and broadcasting. Each needs the other: a broadcast is simplified by asking
what one size becomes when the other is 1, and is simplified again when its symbols are replaced."""

from collections.abc import Mapping
from functools import lru_cache, reduce

from graphopt.symbolic.compare import equal, less_equal
from graphopt.symbolic.expr import (
    CACHE_SIZE,
    Atom,
    Compound,
    Dim,
    Expr,
    SortKey,
    Symbol,
    arguments,
    atoms_of,
    compound,
    product,
    sort_key,
    sum_of,
    symbol,
    symbols_of,
)
from graphopt.symbolic.extrema import maximum, minimum
from graphopt.symbolic.operations import Op, value_of_operation
from graphopt.symbolic.ranges import assuming, solve

_MOST_TO_COMPARE_IN_PAIRS = 6


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value at these sizes. Raises KeyError for a missing one, and ZeroDivisionError."""
    if not isinstance(dim, Expr):
        return dim
    total = dim.const
    for monomial, term in dim.terms:
        for atom in monomial:
            term *= _evaluate_atom(atom, sizes)
        total += term
    return total


def _evaluate_atom(atom: Atom, sizes: Mapping[str, int]) -> int:
    if isinstance(atom, Symbol):
        return int(sizes[atom.name])
    assert isinstance(atom, Compound)
    return value_of_operation(atom.op, [evaluate(arg, sizes) for arg in atom.args])


def substitute(dim: Dim, mapping: Mapping[Symbol, Dim]) -> Dim:
    """Replace symbols, all at once, by values that lie within their bounds.

    Raises ZeroDivisionError if a divisor becomes 0.
    """
    if not isinstance(dim, Expr):
        return dim
    return replace_atoms(dim, {each: mapping[each] for each in dim.symbols if each in mapping})


def nominally(dim: Dim, number: int, anchor: Symbol) -> Dim:
    """A size that reads as `dim`, but of which nothing can be proved.

    Each `number` gives another. `anchor` is a symbol that it depends on, as `dim` may have none.
    """
    return compound(Op.NOMINAL, (as_declared(dim), number, anchor))


@lru_cache(CACHE_SIZE)
def as_declared(dim: Dim) -> Dim:
    """The dim as a reader takes it: one name is one size, and a nominal size is what it says."""
    if not isinstance(dim, Expr):
        return dim
    meanings = {atom: _declared_atom(atom) for atom in atoms_of(dim)}
    if all(meaning is atom for atom, meaning in meanings.items()):
        return dim
    return dim.const + sum_of(c * product(map(meanings.__getitem__, m)) for m, c in dim.terms)


def _declared_atom(atom: Atom) -> Dim:
    if isinstance(atom, Symbol):
        return symbol(atom.name, atom.lo, atom.limit) if atom.namesake else atom
    assert isinstance(atom, Compound)
    args = tuple(map(as_declared, atom.args))
    try:
        return atom if args == atom.args and atom.op is not Op.NOMINAL else _apply(atom.op, args)
    except ZeroDivisionError:
        return atom


def replace_atoms(dim: Dim, mapping: Mapping[Atom, Dim]) -> Dim:
    affected = symbols_of(mapping)
    done = dict(mapping)

    def visit(part: Dim) -> Dim:
        if not isinstance(part, Expr) or part.symbols.isdisjoint(affected):
            return part
        total: Dim = part.const
        for monomial, coefficient in part.terms:
            for atom in monomial:
                if atom not in done and isinstance(atom, Compound) and atom.op is not Op.NOMINAL:
                    args = tuple(map(visit, atom.args))
                    done[atom] = atom if args == atom.args else _apply(atom.op, args)
            total += coefficient * product(done.get(atom, atom) for atom in monomial)
        return total

    return visit(dim)


def _apply(op: Op, args: tuple[Dim, ...]) -> Dim:
    match op:
        case Op.FLOOR_DIV:
            return args[0] // args[1]
        case Op.MIN:
            return minimum(*args)
        case Op.MAX:
            return maximum(*args)
        case Op.BROADCAST:
            return reduce(broadcast, args)
        case Op.PRODUCT:
            return product(args)
        case Op.NOMINAL:
            return args[0]


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that `a` and `b` broadcast to, GIVEN that they are equal or one of them is 1."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if not isinstance(a, Expr):
        return a
    return _broadcast(a, b) if isinstance(b, Expr) else b


@lru_cache(CACHE_SIZE)
def _broadcast(a: Expr, b: Expr) -> Dim:
    operands = dict.fromkeys((*arguments(a, Op.BROADCAST), *arguments(b, Op.BROADCAST)))
    sizes = sorted((each for each in operands if isinstance(each, Expr)), key=_plainness)
    for size in sizes:
        if equal(size, 1) is False:
            return size
    if len(sizes) <= _MOST_TO_COMPARE_IN_PAIRS:
        for size in sizes[::-1]:
            if any(other is not size and one_implies_one(other, size) for other in sizes):
                sizes.remove(size)
    if len(sizes) == 1:
        return sizes[0]
    return compound(Op.BROADCAST, tuple(sorted(sizes, key=sort_key)))


def _plainness(size: Expr) -> SortKey:
    return size.opaque, size.size, sort_key(size)


@lru_cache(CACHE_SIZE)
def one_implies_one(a: Dim, b: Dim) -> bool:
    """Whether `b` is provably 1 wherever `a` is."""
    facts = solve(a, 1, 1)
    if facts is None or (less_equal(1, b) and less_equal(b, a)):
        return True
    # Broadcasts inside would ask this question again, at every level and for every pair.
    if not isinstance(b, Expr) or _holds_broadcast(b):
        return b == 1
    try:
        for fact in facts[:_MOST_TO_COMPARE_IN_PAIRS]:
            b = replace_atoms(b, assuming(fact))
    except ZeroDivisionError:
        return False
    return equal(b, 1) is True


def _holds_broadcast(dim: Dim) -> bool:
    return isinstance(dim, Expr) and any(
        atom.op is Op.BROADCAST or any(map(_holds_broadcast, atom.args))
        for monomial, _ in dim.terms
        for atom in monomial
        if isinstance(atom, Compound)
    )
