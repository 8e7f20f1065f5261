"""The fact of each variable over schedule time, as operators overwrite their inputs."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from operator import itemgetter

from graphopt.ir import ABSENT, Node, Value
from graphopt.ops import operator_of
from graphopt.ops.core.aliasing import AliasGraph, written_by
from graphopt.replica.equality import EQUAL, Equality, arises, meet, meet_all
from graphopt.replica.partition import SINGLETONS
from graphopt.replica.program import Program

# Thousands of writes to a buffer with thousands of views would take quadratic time. Past this much
# work in a step, a write counts as reaching every buffer.
_WORK_PER_CELL, _SPARE_WORK = 32, 100_000

_BY_POSITION = ("SequenceAt", "SequenceInsert", "SequenceErase")


class Memory:
    """Values that a write may change live in cells; several names may stand for one cell.

    Each change of a cell takes one tick. A node that is visited again, in a loop or in a later
    step, keeps the ticks of its last visit, whose facts hold for all the earlier ones.
    """

    def __init__(self, program: Program) -> None:
        self.facts: dict[Value, Equality] = {ABSENT: EQUAL}  # As each variable was defined.
        self.cells: dict[Value, Value] = {}
        self.spans: dict[Node, tuple[int, int]] = {}  # The ticks before and after each node.
        self._contents: dict[Value, Equality] = {}
        self._history: dict[Value, list[tuple[int, Equality]]] = {}
        self._born: dict[Value, int] = {}
        self._journal: list[tuple[Value, Equality | None]] = []
        self._overlaps: dict[Value, tuple[list[Value], list[Value]]] = {}
        # Whether the replicas agree on what a variable is a view of, and how often that has fallen.
        self._choices: dict[Value, Equality] = {}
        self._any_choice = EQUAL
        self.revisions = 0
        self._can_fall: dict[Value, None] = {}
        self._work = 0
        self._from_then_on: dict[Value, list[Equality]] = {}
        self.writers = {node: found for node in program.nodes if (found := written_by(node))}
        if self.writers:
            self._aliases = AliasGraph(program.nodes, program.inner)
            self._find_cells(program)

    @property
    def now(self) -> int:
        return len(self._journal)

    def read(self, value: Value) -> Equality:
        cell = self.cells.get(value)
        fact = self.facts.get(value) if cell is None else self._contents.get(cell)
        return fact or _not_computed(value)

    def define(self, value: Value, fact: Equality) -> None:
        self.facts[value] = fact
        if (cell := self.cells.get(value)) is not None:
            if cell is value:
                self.set(cell, fact)
            self._born[value] = self.now
            if _is_chosen(value):
                old = self._choices.get(value, EQUAL)
                self._choices[value] = meet(old, fact)
                self._any_choice = meet(self._any_choice, fact)
                self.revisions += self._choices[value].blocks != old.blocks

    def write(self, value: Value, fact: Equality, control: Equality) -> None:
        """Overwrite a variable. A view of it may have been a copy, so its fact can only fall."""
        cell = self.cells[value]
        self.set(cell, fact)
        others, choices = self._overlapping(cell)
        # Even an equal write tells replicas apart, if it reaches a view on only some of them.
        spread = meet_all([fact, control, *choices])
        for other in list(others) if spread is not EQUAL else ():
            if other in self._contents and other is not cell:
                self.lower(other, spread.then(other, f"may share memory with {value.name}"))

    def set(self, cell: Value, fact: Equality) -> None:
        self._journal.append((cell, self._contents.get(cell)))
        self._contents[cell] = fact
        if fact.blocks is SINGLETONS:
            self._can_fall.pop(cell, None)
        else:
            self._can_fall[cell] = None
        self._history.setdefault(cell, []).append((self.now, fact))

    def lower(self, cell: Value, fact: Equality) -> None:
        if (lower := meet(self._contents[cell], fact)).blocks != self._contents[cell].blocks:
            self.set(cell, lower)

    def changed_since(self, tick: int) -> dict[Value, Equality]:
        """What the cells that have been set since then held before, if anything."""
        before = dict(reversed(self._journal[tick:]))
        return {cell: fact for cell, fact in before.items() if fact is not None}

    def begin_step(self) -> None:
        for record in (self._contents, self._history, self._journal):
            record.clear()
        self._work = 0

    # Queries, once the last step has been swept

    def always(self, value: Value) -> Equality:
        cell = self.cells.get(value, ABSENT)
        if cell not in self._history or value not in self._born:
            return self.read(value)
        if cell not in self._from_then_on:
            facts = (fact for _, fact in reversed(self._history[cell]))
            self._from_then_on[cell] = [*accumulate(facts, lambda later, now: meet(now, later))][
                ::-1
            ]
        return self._from_then_on[cell][self._entry(cell, self._born[value])]

    def at(self, value: Value, tick: int) -> Equality:
        cell = self.cells.get(value, ABSENT)
        if cell not in self._history or tick < self._born.get(value, 0):
            return self.facts.get(value) or _not_computed(value)
        return self._history[cell][self._entry(cell, tick)][1]

    def _entry(self, cell: Value, tick: int) -> int:
        return max(bisect_right(self._history[cell], tick, key=itemgetter(0)) - 1, 0)

    def _overlapping(self, cell: Value) -> tuple[Iterable[Value], list[Equality]]:
        """The cells that a write may reach, and the facts of what decides whether it does."""
        if self._work > _WORK_PER_CELL * len(self.cells) + _SPARE_WORK:
            return self._can_fall, [self._any_choice]
        if cell not in self._overlaps:
            overlapping = self._aliases.overlapping([cell])
            cells = dict.fromkeys(self.cells[other] for other in overlapping)
            self._overlaps[cell] = list(cells), list(filter(_is_chosen, overlapping))
            self._work += len(overlapping)
        cells_reached, chosen = self._overlaps[cell]
        self._work += len(cells_reached) + len(chosen)
        return cells_reached, [self._choices.get(other, EQUAL) for other in chosen]

    def _find_cells(self, program: Program) -> None:
        written = [node.inputs[i] for node, indices in self.writers.items() for i in indices]
        self.cells = {value: value for value in self._aliases.overlapping(written)}
        # A runtime may copy what it returns, so only other outputs surely are the same memory.
        returned = {value for graph in program.graphs for value in graph.outputs}
        for node in program.nodes:
            if node.function is not None:
                given = (value for value in node.inputs if value is not ABSENT)
                pairs = list(zip(program.inner(node)[0].inputs, given, strict=False))
            elif node in self.writers:
                pairs = [pair for pair in _results_in_place(node) if pair[0] not in returned]
            else:
                continue
            self.cells |= {name: self.cells[value] for name, value in pairs if value in self.cells}


def places_of(node: Node) -> dict[int, int]:
    """For each input that a writer overwrites, the output that is computed there, if stated."""
    operator = operator_of(node)
    aliases = operator.aliases(node) if operator and operator.aliases else ()
    return {index: output for output, index in aliases if node.optional(index) is not None}


def _results_in_place(node: Node) -> list[tuple[Value, Value]]:
    outputs = dict(enumerate(node.outputs))
    pairs = ((outputs.get(out, ABSENT), node.inputs[i]) for i, out in places_of(node).items())
    return [pair for pair in pairs if pair[0] is not ABSENT]


def _is_chosen(value: Value) -> bool:
    """Whether a condition, a trip count or a position decides whose memory the value lies in."""
    node = value.producer
    return node is not None and (bool(node.subgraphs) or node.key in _BY_POSITION)


def _not_computed(value: Value) -> Equality:
    return arises(SINGLETONS, value, "is not computed before it is needed", "unknown")
