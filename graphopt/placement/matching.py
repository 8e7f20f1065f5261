"""Whether a rank's node computes a part of one of the original's operations, and which part.

The part of each label is guessed, from views and from the weights' bytes. The guess is then
checked against every operand, and only the check is relied on.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import NamedTuple

from graphopt.placement import sums, weights
from graphopt.placement.axes import Labels
from graphopt.placement.constants import is_data
from graphopt.placement.facts import Cut, Fault, LostError, Placement, Term
from graphopt.placement.mismatches import Mismatch, cut_of
from graphopt.placement.original import Computation
from graphopt.placement.selections import Selection
from graphopt.placement.tracing import Operation, attributes_of, settings
from graphopt.placement.views import View
from graphopt.symbolic import Dim, exact_div, product


class _Operand(NamedTuple):
    place: int
    name: str
    ours: Placement
    theirs: View
    labels: list[Hashable | None]

    @property
    def is_weight(self) -> bool:
        return is_data(self.ours.view) and is_data(self.theirs)


class Match:
    """One attempt. With `search`, weights are looked for wherever they may be, which is slow."""

    def __init__(
        self, operation: Operation, original: Computation, rank: int, ranks: int, *, search: bool
    ) -> None:
        self.operation, self.original, self.axes = operation, original, original.axes
        self.rank, self.ranks, self.search = rank, ranks, search
        self.sizes: dict[Hashable, Dim] = dict(self.axes.sizes)
        self.parts: dict[Hashable, Selection] = {}
        self.cuts: dict[Hashable, Cut] = {}
        self.shares: dict[int, Fraction] = {}  # Of addends that a rank has only a share of.
        self.weights: dict[str, tuple[str, View, View]] = {}  # The original's, whole and in part.
        self.progress = 0  # How far it got, so that the nearest miss can be reported.
        self.operands: list[_Operand] = []

    def results(self) -> list[Placement]:
        """Raises LostError."""
        self._pair_operands()
        outputs = self._label_axes()
        self._guess()
        self.progress += 1
        for operand in sorted(self.operands, key=lambda operand: operand.is_weight):
            self._check(operand)
            self.progress += 1
        self._check_attributes()
        self.progress += 1
        terms = self._terms({label for labels in outputs for label in labels})
        results = []
        for whole, labels in zip(self.original.results, outputs, strict=True):
            if (view := whole.boxed(self._box(whole, labels))) is None:
                raise self._lost("its result is a part that can't be followed", telling=False)
            cut = next((self.cuts[label] for label in labels if label in self.cuts), None)
            results.append(Placement(view, terms, cut))
        return results

    def _pair_operands(self) -> None:
        ours, theirs = _trimmed(self.operation.operands), _trimmed(self.original.operands)
        if [each is None for each in ours] != [each is None for each in theirs]:
            raise self._lost("it is given other inputs than the original's node")
        for place, (own, view) in enumerate(zip(self.operation.operands, theirs, strict=False)):
            if own is None or not isinstance(view, View):
                continue
            labels = _aligned(self.axes.inputs, place, view)
            operand = _Operand(place, self.operation.names[place], own, view, labels)
            related = operand.is_weight or own.view.root is view.root
            if not related or len(own.view.axes) != len(view.axes):
                raise LostError(self._mismatch(operand).unrelated())
            self.operands.append(operand)

    def _label_axes(self) -> list[list[Hashable | None]]:
        """Finds each label's size. An axis that is broadcast loses its label."""
        results = self.original.results
        outputs = [_aligned(self.axes.outputs, index, view) for index, view in enumerate(results)]
        tensors = [(o.labels, o.theirs) for o in self.operands] + [
            *zip(outputs, results, strict=True)
        ]
        for labels, view in tensors:
            for axis, (label, size) in enumerate(zip(labels, view.shape, strict=True)):
                if label is None or size == 1:
                    labels[axis] = None
                    continue
                unit = exact_div(size, self.sizes.setdefault(label, size))
                if unit is None or (unit != 1 and label not in self.axes.sizes):
                    # Either size may be 1 at run time, so only the whole is safe.
                    labels[axis] = None
                    self.parts[label] = Selection.run(0, self.sizes[label])
        return outputs

    def _guess(self) -> None:
        for operand in self.operands:
            if not operand.is_weight:
                self._adopt(operand, operand.ours.view.guess_within(operand.theirs))
        for operand in self.operands:
            if self.search and operand.is_weight and set(operand.labels) - {None, *self.parts}:
                box = self._box(operand.theirs, operand.labels)
                known = {i: box[i] for i, label in enumerate(operand.labels) if label in self.parts}
                self._adopt(operand, weights.locate(operand.ours.view, operand.theirs, known) or ())
        for operand in self.operands:
            pairs = zip(operand.ours.view.shape, operand.theirs.shape, strict=True)
            self._adopt(operand, [self._usual_part(*pair) for pair in pairs])

    def _usual_part(self, length: Dim, size: Dim) -> Selection:
        count = exact_div(size, length)
        index = self.rank * count // self.ranks if isinstance(count, int) else 0
        return Selection.run(index * length, length)

    def _adopt(self, operand: _Operand, guesses: Sequence[Selection | None]) -> None:
        for axis, (label, guess) in enumerate(zip(operand.labels, guesses, strict=False)):
            if label is None or label in self.parts or guess is None:
                continue
            if (part := guess.coarsened(self._unit(operand.theirs.shape[axis], label))) is None:
                continue
            self.parts[label] = part
            if not part.is_whole(self.sizes[label]):
                self.cuts[label] = cut_of(operand.name, operand.ours, operand.theirs, axis, guess)

    def _unit(self, size: Dim, label: Hashable) -> Dim:
        unit = exact_div(size, self.sizes[label])
        assert unit is not None
        return unit

    def _box(self, whole: View, labels: Labels) -> list[Selection]:
        return [
            self.parts[label].refined(self._unit(size, label))
            if label in self.parts
            else Selection.run(0, size)
            for label, size in zip(labels, whole.shape, strict=True)
        ]

    def _check(self, operand: _Operand) -> None:
        place, name, ours, theirs, labels = operand
        part = theirs.boxed(self._box(theirs, labels))
        if part is not None and not operand.is_weight and part.same_as(ours.view):
            return
        stored = part if operand.is_weight else None
        if stored and (weights.same_data(ours.view, stored) or self._takes_share(operand, stored)):
            name = name if ours.cut is None else ours.cut.name
            self.weights[name] = self.original.names[place], theirs, stored
            return
        mismatch = self._mismatch(operand)
        fault = mismatch.misplaced(self._box(theirs, labels), labels, self.cuts, self.search)
        self.progress += mismatch.is_part
        if mismatch.is_part and (not self.axes.inputs or self.original.node.key == "Gather"):
            # Such nodes are often right on a part, by indices or settings that no rule follows.
            message = f"it reads a part of `{operand.name}`, and no rule says what that gives"
            fault = Fault(fault.node, message, telling=False)
        raise LostError(fault)

    def _takes_share(self, operand: _Operand, part: View) -> bool:
        """Whether a weight is an addend to a partial sum, shared out so as to count once."""
        is_addend = [operand.place] in map(list, self.axes.terms) and len(self.axes.terms) > 1
        if not is_addend or operand.ours.terms or not any(o.ours.terms for o in self.operands):
            return False
        if (share := weights.share_of(operand.ours.view, part, self.ranks)) is not None:
            self.shares[operand.place] = share
        return share is not None

    def _check_attributes(self) -> None:
        node, theirs, counted = self.operation.node, self.original.node, self.axes.counted
        ours, wanted = attributes_of(node), attributes_of(theirs)
        for name, label in counted.items():
            if name in wanted and label in self.parts:
                wanted[name] = exact_div(wanted[name] * self.parts[label].length, self.sizes[label])
        alike = settings(node, [*counted]) == settings(theirs, [*counted])
        if alike and all(ours.get(name) == wanted.get(name) for name in counted):
            return
        for name in {**ours, **wanted}:
            a, b = ours.get(name), wanted.get(name)
            if a != b and isinstance(a, int | float | str | tuple | None):
                raise self._lost(f"its {name} is {a}, where {b} is called for")
        message = f"it isn't the same {node.op_type} as the original's {theirs.label}"
        raise self._lost(message, telling=False)

    def _terms(self, kept: set[Hashable | None]) -> tuple[Term, ...]:
        source = self.operation.source
        partial = {operand.place: operand.ours for operand in self.operands if operand.ours.terms}
        summed = [label for label in self.parts if label not in kept]
        summed.sort(key=str)
        is_cut = any(label in self.cuts for label in summed)
        if not partial and not is_cut:
            return ()
        if is_cut and not self.axes.terms:
            raise self._lost("it works on a part of an axis that its result lacks", telling=False)
        terms: list[Term] = []
        for number, places in enumerate(self.axes.terms):
            found = [place for place in places if place in partial]
            if number == 0 and is_cut:
                terms.append(self._contraction(summed))
            elif found and all(term.reduction == "sum" for term in partial[found[0]].terms):
                inner = partial.pop(found[0]).terms
                terms += (term._replace(path=(*term.path, found[0])) for term in inner)
            elif places and not self._adds_nothing(places):
                counts = (((), self.shares.get(places[0], sums.ONCE)),)
                terms.append(Term((places[0],), (), counts, "addend", source))
        for value in partial.values():
            raise LostError(sums.unfinished(value, source))
        return sums.settled(terms)

    def _adds_nothing(self, places: Sequence[int]) -> bool:
        """Zeros may be added any number of times."""
        addend = next(operand for operand in self.operands if operand.place == places[0])
        return len(places) == 1 and addend.is_weight and not weights.read(addend.theirs).any()

    def _contraction(self, labels: list[Hashable]) -> Term:
        box, sizes = tuple(self.parts[x] for x in labels), tuple(self.sizes[x] for x in labels)
        reduction, count = self.axes.reduction, sums.ONCE
        if reduction == "mean":
            size, length = product(sizes), product(part.length for part in box)
            if isinstance(ratio := exact_div(size, length), int):
                size, length = ratio, 1
            if not isinstance(size, int) or not isinstance(length, int) or not length:
                raise self._lost("it takes the mean of a part of unknown size", telling=False)
            reduction, count = "sum", Fraction(size, length)
        cut = next(self.cuts[label] for label in labels if label in self.cuts)
        source = self.operation.source
        return Term((), sizes, ((box, count),), "contraction", source, reduction, cut=cut)

    def _mismatch(self, operand: _Operand) -> Mismatch:
        names = operand.name, self.original.names[operand.place]
        return Mismatch(self.operation.source, self.rank, names, operand.ours, operand.theirs)

    def _lost(self, message: str, *, telling: bool = True) -> LostError:
        return LostError(Fault(self.operation.source, message, telling=telling))


def _aligned(labels: Sequence[Labels], index: int, view: View) -> list[Hashable | None]:
    rank = len(view.axes)
    return [*[None] * rank, *(labels[index] if index < len(labels) else ())][-rank:] if rank else []


def _trimmed(operands: Sequence[object]) -> list[object]:
    kept = list(operands)
    while kept and kept[-1] is None:
        kept.pop()
    return kept
