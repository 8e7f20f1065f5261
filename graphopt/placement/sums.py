"""Partial sums: which summands a rank has, until collectives have brought all of them together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction

from graphopt.ir import Node
from graphopt.placement.facts import Box, Fault, LostError, Placement, Term
from graphopt.placement.selections import tile

ONCE = Fraction(1)
SPLIT_HINT = "remove it, or name the inputs that the ranks take in parts with --split"
_MAX_TERMS = 256


def whole_term(node: Node) -> Term:
    """A finished value, as the one term of a sum."""
    return Term((), (), (((), ONCE),), "whole", node)


def is_finished(term: Term) -> bool:
    counts = [(box, count) for box, count in term.counts if count]
    once = all(count == ONCE for _, count in counts)
    return once and tile([box for box, _ in counts], term.sizes)


def settled(terms: Iterable[Term]) -> tuple[Term, ...]:
    """No terms at all, once each has all its summands."""
    kept = tuple(terms)
    if len(kept) > _MAX_TERMS:
        message = f"a partial sum has more than {_MAX_TERMS} terms"
        raise LostError(Fault(kept[-1].node, message, telling=False))
    return () if all(map(is_finished, kept)) else kept


def scaled(value: Placement, factor: Fraction, node: Node) -> Placement:
    if any(term.reduction != "sum" for term in value.terms):
        raise LostError(unfinished(value, node))
    terms = (
        term._replace(counts=tuple((box, n * factor) for box, n in term.counts), reducer=node)
        for term in value.terms or [whole_term(node)]
    )
    return value._replace(terms=settled(terms))


def reduced(values: Sequence[Placement], reduction: str, node: Node) -> Placement:
    """What an AllReduce gives, of values that have one view."""
    first = values[0]
    if reduction in ("max", "min", "and", "or") and not any(value.terms for value in values):
        return first
    sides = [value.terms or (whole_term(node),) for value in values]
    wanted = "sum" if reduction == "mean" else reduction
    for term in (term for side in sides for term in side):
        if term.reduction != wanted:
            held = "equal values" if term.kind == "whole" else _partial(term)
            hint = None if term.kind == "whole" else f"reduce by {term.reduction}"
            raise LostError(Fault(node, f"it takes the {reduction} of {held}", hint=hint))
    if len({tuple((term.path, term.sizes) for term in side) for side in sides}) > 1:
        raise LostError(Fault(node, "the ranks pass it different terms of a sum", telling=False))
    terms = []
    for twins in zip(*sides, strict=True):
        counts: dict[Box, Fraction] = {}
        for box, count in (pair for term in twins for pair in term.counts):
            counts[box] = counts.get(box, 0) + count if wanted == "sum" else ONCE
        if reduction == "mean":
            counts = {box: count / len(values) for box, count in counts.items()}
        terms.append(twins[0]._replace(counts=tuple(counts.items()), reducer=node))
    return first._replace(terms=settled(terms))


def unfinished(value: Placement, reader: Node | None) -> Fault:
    """Why a node, or else an output, can't use a value that has terms."""
    term = min((t for t in value.terms if not is_finished(t)), key=lambda t: t.kind == "addend")
    need = "an output must be whole" if reader is None else f"{reader.title} needs the whole value"
    counts = {count for _, count in term.counts if count}
    source = () if term.cut is None else (f"`{term.cut.name}` holds {term.cut.part}",)
    if term.kind == "addend":
        message = f"what it adds is counted {_times(counts)} in the sum across the ranks"
        return Fault(term.node, message, (need,), "add it after the sum, or on one rank only")
    if term.kind == "contraction" and term.reducer is None:
        reduction = term.reduction if counts == {ONCE} else "mean"
        hint = f"add a {reduction} AllReduce after {term.node.label}"
        return Fault(term.node, f"{_partial(term)} are never reduced", (*source, need), hint)
    if term.kind == "whole":
        message = f"its result is {_times(counts)} the original's, since its input was whole"
        return Fault(term.node, message, (need,), SPLIT_HINT)
    held = (f"{' x '.join(map(str, box))} is counted {_times({n})}" for box, n in term.counts)
    sizes = " x ".join(map(str, term.sizes))
    message = f"{_partial(term)} don't add up to the whole: of {sizes} summands, {', '.join(held)}"
    return Fault(term.reducer, message, (*source, need))


def describe(value: Placement) -> str:
    """Which summands a rank has. Empty for a finished value."""
    words = []
    for term in (term for term in value.terms if not is_finished(term)):
        for box, count in term.counts:
            summands = " x ".join(map(str, box))
            what = f"summands {summands} of {term.node.label}" if box else term.node.label
            words.append(what if count == ONCE else f"{what} {_times({count})}")
    return ", ".join(words)


def _partial(term: Term) -> str:
    kind = {"sum": "sums", "max": "maxima", "min": "minima"}[term.reduction]
    return f"the partial {kind} of {term.node.label}"


def _times(counts: set[Fraction]) -> str:
    count = max(counts, default=Fraction(0))
    number = f"{count}" if count.denominator < 1000 else f"{float(count):.6g}"
    return "once" if count == ONCE else f"{number} times"
