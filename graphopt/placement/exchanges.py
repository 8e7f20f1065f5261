"""What each member of a group holds after a collective."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.ir import Node, Shape, TensorType, format_shape
from graphopt.ops.core.communication import Collective
from graphopt.placement import sums
from graphopt.placement.axes import FLOATS
from graphopt.placement.constants import is_data
from graphopt.placement.facts import Fault, Known, LostError, Placement, Term
from graphopt.placement.original import Original
from graphopt.placement.selections import Selection
from graphopt.placement.views import Root, View, joined
from graphopt.placement.weights import read, same_data
from graphopt.replica.rendezvous import Call
from graphopt.symbolic import exact_div, product


def exchange_placements(calls: list[Call], original: Original) -> list[list[Known]]:
    """For each member, a fact for each of its operands."""
    node, exchange = calls[0][:2]
    columns: list[Sequence[Known]] = []
    for operands in zip(*(call.operands for call in calls), strict=False):
        try:
            mixed = exchange.is_packed or (
                exchange.operands == "all" and len(calls[0].operands) > 1
            )
            if mixed or (exchange.operands == "first" and columns):
                raise LostError(Fault(node, "there is no rule for its results", telling=False))
            columns.append(Group(calls[0], operands, original).results())
        except LostError as error:
            columns.append([error.fault] * len(calls))
    return [[column[member] for column in columns] for member in range(len(calls))]


class Group:
    """One operand of one collective, on each member."""

    def __init__(self, call: Call, operands: Sequence[Known], original: Original) -> None:
        self.node: Node = call.node
        self.exchange: Collective = call.exchange
        self.ranks, self.original = call.group, original
        self.values = [operand for operand in operands if isinstance(operand, Placement)]
        faults = [operand for operand in operands if isinstance(operand, Fault)]
        if faults:
            raise LostError(min(faults, key=Fault.order))
        if len({(value.view.root.dtype, value.view.shape) for value in self.values}) > 1:
            shapes = ", ".join(format_shape(value.view.shape) for value in self.values)
            raise self._lost(f"the ranks pass it different types or shapes: {shapes}")

    def results(self) -> Sequence[Known]:
        kind, root, count = self.exchange.kind, self.exchange.root or 0, len(self.values)
        if kind in ("all_reduce", "reduce"):
            results = [self._reduced()] * count
        elif kind in ("all_gather", "gather"):
            results = [self._joined([self._along(value) for value in self.values])] * count
        elif kind == "broadcast":
            results = [self.values[root]] * count
        elif kind in ("reduce_scatter", "scatter"):
            results = self._parts(self.values[root] if kind == "scatter" else self._reduced())
        elif kind == "all_to_all":
            rows = zip(*map(self._parts, self.values), strict=True)
            results = [self._shaped(self._joined(row), self.values[0].view.shape) for row in rows]
        else:
            raise self._lost("there is no rule for its results", telling=False)
        if kind not in ("reduce", "gather"):
            return results
        like = results[0].view
        junk = Root(self.node.label, like.root.dtype, like.shape if like.is_ranked else None)
        unset = Placement(View.of(junk), suspect=Fault(self.node, "only its root gets a result"))
        return [result if member == root else unset for member, result in enumerate(results)]

    def _reduced(self) -> Placement:
        values = [self._with_missing_addend(value) for value in self.values]
        first, reduction = values[0], self.exchange.reduction
        dtype = first.view.root.dtype
        arithmetic = dtype in FLOATS or (reduction == "sum" and dtype.numpy.kind in "iu")
        if reduction not in (("sum", "mean") if arithmetic else ()) + ("max", "min"):
            raise self._lost(f"there is no rule for its {reduction or 'reduction'}", telling=False)
        for rank, value in zip(self.ranks, values, strict=True):
            stored = is_data(first.view) and is_data(value.view)
            if not (same_data if stored else View.same_as)(first.view, value.view):
                cuts = ((self.ranks[0], first.cut), (rank, value.cut))
                held = (f"on rank {r}, `{c.name}` holds {c.part}" for r, c in cuts if c and c.part)
                message = f"it takes the {reduction} of different parts of the original's tensors"
                hint = "shards are gathered, and only partial sums are reduced"
                raise LostError(first.suspect or Fault(self.node, message, (*held,), hint))
        return sums.reduced(values, reduction, self.node)

    def _with_missing_addend(self, value: Placement) -> Placement:
        """Where only other ranks add a bias to their partial sums, this one adds it 0 times."""
        for other in self.values if value.terms else ():
            add = self.original.makers.get(other.view.root)
            if (
                add is None
                or add.node.key != "Add"
                or (box := other.view.within(add.results[0])) is None
            ):
                continue
            for place, operand in enumerate(add.operands):
                fits = operand is not None and operand.shape == add.results[0].shape
                if operand and fits and operand.boxed(box) == value.view:
                    terms = [term._replace(path=(*term.path, place)) for term in value.terms]
                    absent = Term((1 - place,), (), (), "addend", self.node)
                    terms.insert(0 if place else len(terms), absent)
                    if all(term.reduction == "sum" for term in terms):
                        return value._replace(view=other.view, terms=tuple(terms))
        return value

    def _along(self, value: Placement) -> Placement:
        """The value as the collective sees it: flat, if that has no axis."""
        if not value.view.is_ranked:
            raise self._lost("its input's shape is unknown", telling=False)
        flat = self.exchange.axis is None
        return self._shaped(value, (product(value.view.shape),)) if flat else value

    def _axis(self, view: View) -> int:
        axis = self.exchange.axis or 0
        if not -len(view.axes) <= axis < len(view.axes):
            raise self._lost(f"its input has no axis {axis}")
        return axis % len(view.axes)

    def _shaped(self, value: Placement, shape: Shape) -> Placement:
        if (view := value.view.reshaped(shape)) is None:
            raise self._lost("its result is a part that can't be followed", telling=False)
        return value._replace(view=view)

    def _parts(self, value: Placement) -> list[Placement]:
        value, count = self._along(value), len(self.values)
        axis = self._axis(value.view)
        size = value.view.shape[axis]
        if (length := exact_div(size, count)) is None:
            raise self._lost(f"{size} may not be a multiple of {count}", telling=False)
        runs = (Selection.run(member * length, length) for member in range(count))
        views = [view for run in runs if (view := value.view.selected(axis, run)) is not None]
        if len(views) < count:
            raise self._lost("its result is a part that can't be followed", telling=False)
        return [value._replace(view=view, cut=None) for view in views]

    def _joined(self, values: Sequence[Placement]) -> Placement:
        for value in values:
            if value.terms:
                raise LostError(sums.unfinished(value, self.node))
        views, first = [value.view for value in values], values[0]
        axis = self._axis(first.view)
        if (view := joined(views, axis)) is not None:
            return Placement(view, suspect=self._doubt(first, view, axis) or first.suspect)
        if not all(map(is_data, views)):
            raise self._lost("it joins parts that don't make one tensor", telling=False)
        shape = [*first.view.shape]
        shape[axis] *= len(views)
        type_ = TensorType(first.view.root.dtype, tuple(shape))
        whole = self.original.constants.computed(
            (axis, *views),
            self.node.label,
            type_,
            lambda: np.concatenate([*map(read, views)], axis),
        )
        return Placement(whole, cut=first.cut)

    def _doubt(self, part: Placement, whole: View, axis: int) -> Fault | None:
        """What is odd about a gather. Later nodes may yet put its result in order."""
        steps = whole.axes[axis]
        if len(self.values) == 1 or not steps:
            return None
        outer = steps[0]
        source = () if not part.cut or not part.cut.part else (part.cut,)
        details = tuple(f"`{c.name}` holds {c.part} on rank {self.ranks[0]}" for c in source)
        if outer.stride == 0:
            return Fault(self.node, "it joins copies of one part", details, sums.SPLIT_HINT)
        if outer.picks is not None:
            return Fault(self.node, "the ranks' parts aren't in the order that it joins", details)
        others = [i for i, each in enumerate(whole.axes) if any(s.axis == outer.axis for s in each)]
        if len(steps) > 1 or others != [axis]:
            cut = next((other for other in others if other != axis), None)
            where = "another" if cut is None else f"axis {cut}"
            message = f"it joins along axis {axis}, but the parts are cut along {where}"
            return Fault(self.node, message, details)
        return None

    def _lost(self, message: str, *, telling: bool = True) -> LostError:
        return LostError(Fault(self.node, message, telling=telling))
