"""An embedding of which each rank has some rows, and gives zeros for the ids that it lacks.

However a rank computes its row numbers and its mask from the ids, they are tried on every id.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.ir import ABSENT, Array, ArrayTensor, Node, TensorType, Value
from graphopt.ops import Elementwise, Fact, Site, is_a, run_kernel
from graphopt.ops.core.fact import NO_INPUT
from graphopt.placement import sums
from graphopt.placement.constants import is_data, scalar_of
from graphopt.placement.facts import Cut, Fault, LostError, Placement, Term
from graphopt.placement.moves import moved
from graphopt.placement.original import Computation
from graphopt.placement.selections import Selection
from graphopt.placement.tracing import Tracer
from graphopt.placement.views import View
from graphopt.placement.weights import read, same_data

_MAX_DEPTH = 12
_MAX_IDS = 1 << 22


class _Function(NamedTuple):
    """A variable whose every element depends on the id at its place alone."""

    ids: View | None  # None for a constant.
    table: Array  # The element, for each id.


def masked_lookup(rank: Tracer, node: Node, lookups: list[Computation]) -> Placement | None:
    """The partial sum that a Where or a Mul makes of a Gather's result, if it is one."""
    for place in {"Where": (1, 2), "Mul": (0, 1)}.get(node.key, ()):
        gather = node.inputs[place].producer
        if gather is None or gather.key != "Gather" or gather.attributes.get("axis", 0):
            continue
        rows = rank.of(gather.inputs[0])
        if isinstance(rows, Placement) and is_data(rows.view) and not rows.terms:
            for lookup in lookups:
                if (
                    found := _Lookup(rank, lookup).match(node, place, gather, rows.view)
                ) is not None:
                    return found
    return None


class _Lookup:
    def __init__(self, rank: Tracer, original: Computation) -> None:
        self.rank, self.original = rank, original
        self.functions: dict[Value, _Function | None] = {}

    def match(self, node: Node, place: int, gather: Node, rows: View) -> Placement | None:
        table, ids = self.original.operands
        if table is None or ids is None or self.original.node.attributes.get("axis", 0):
            return None
        if not is_data(table) or len(table.axes) != 2 or table.shape[1:] != rows.shape[1:]:
            return None
        self.ids, self.count = ids, int(str(table.shape[0]))
        if self.count > _MAX_IDS or (index := self._function(gather.inputs[1], 0)) is None:
            return None
        kept = self._kept(node, place)
        if index.ids is None or kept is None or kept.ids is None:
            return None
        box = index.ids.within(ids)
        if box is None or not kept.ids.same_as(index.ids._replace(axes=(*index.ids.axes, ()))):
            return None
        held = np.flatnonzero(kept.table)
        numbers, length = index.table.astype(np.int64), int(str(rows.shape[0]))
        name = gather.inputs[0].name
        if not len(held) or numbers.min() < -length or numbers.max() >= length:
            raise LostError(Fault(gather, f"some ids fall outside `{name}`, or all are masked"))
        part = Selection.of(held)
        ours, theirs = (
            rows.selected(0, Selection.of(numbers[held] % length)),
            table.selected(0, part),
        )
        if ours is None or theirs is None or not same_data(ours, theirs):
            message = f"for the ids {part}, it reads rows of `{name}` that aren't the original's"
            raise LostError(Fault(gather, message))
        view = self.original.results[0].boxed([*box, Selection.run(0, table.shape[1])])
        counts = (((part,), sums.ONCE),)
        term = Term((), (self.count,), counts, "contraction", gather, cut=Cut(name, f"rows {part}"))
        return view and Placement(view, sums.settled([term]))

    def _kept(self, node: Node, place: int) -> _Function | None:
        """For which ids the node passes the row on. For the others it must give zeros."""
        if node.key == "Mul":
            factor = self._function(node.inputs[1 - place], 0)
            return factor if factor and np.isin(factor.table, (0, 1)).all() else None
        condition, other = (self._function(node.inputs[i], 0) for i in (0, 3 - place))
        rank = len(self.rank.inference.fact(node.inputs[3 - place]).shape or ())
        if condition is None or other is None or other.ids or other.table.any() or rank > 1:
            return None
        return condition._replace(table=condition.table == (place == 1))

    def _function(self, value: Value, depth: int) -> _Function | None:
        if value not in self.functions:
            self.functions[value] = None if depth > _MAX_DEPTH else self._derive(value, depth)
        return self.functions[value]

    def _derive(self, value: Value, depth: int) -> _Function | None:
        known, node, fact = self.rank.of(value), value.producer, self.rank.inference.fact
        if isinstance(known, Placement) and not known.terms:
            if known.view.root is self.ids.root:
                return _Function(known.view, np.arange(self.count, dtype=self.ids.root.dtype.numpy))
            if scalar_of(known.view) is not None and len(known.view.axes) <= 1:
                return _Function(None, read(known.view).reshape(()))
        if node is None or not node.inputs:
            return None
        facts = [*map(fact, node.inputs)]
        if not is_a(node, Elementwise):
            inner = self._function(node.inputs[0], depth + 1)
            views = (
                inner and inner.ids and moved(node, inner.ids, facts, [*map(fact, node.outputs)])
            )
            return inner._replace(ids=views[value.index]) if inner and views else None
        operands = [self._function(v, depth + 1) for v in node.inputs if v is not ABSENT]
        tables = [operand.table for operand in operands if operand is not None]
        sources = {operand.ids for operand in operands if operand and operand.ids}
        if len(tables) < len(operands) or len(sources) != 1:
            return None
        (ids,), given = sources, iter(tables)
        arguments = [f if f is NO_INPUT else Fact.of(ArrayTensor(next(given))) for f in facts]
        site = Site(node, arguments, self.rank.inference.symbols)
        site.results = [Fact(TensorType(fact(value).dtype, (self.count,)))]
        arrays = run_kernel(site) if ids.axes else None
        return _Function(ids, arrays[0]) if arrays else None
