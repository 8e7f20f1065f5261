"""Equality that follows from inference: of shapes, and of values that are functions of sizes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphopt.ir import SequenceType, TensorKey, Value
from graphopt.ops.standard.containers import length_of
from graphopt.replica.equality import EQUAL, Equality, arises, coarser, meet, meet_all
from graphopt.replica.memory import Memory
from graphopt.replica.partition import SINGLETONS, by_key
from graphopt.replica.program import Program
from graphopt.replica.seeds import Seeds
from graphopt.symbolic import Symbol


class Sizes:
    def __init__(self, program: Program, seeds: Seeds, memory: Memory) -> None:
        self.program = program
        self.seeds = seeds
        self.memory = memory
        self.dims: dict[str, Equality] = {}
        self._origins = program.ranks[0].symbols.origins

    def begin_step(self, starts: Mapping[Value, Equality]) -> None:
        """One dim name means one size, so a dim is as equal as any input that has it."""
        dims = self.dims
        dims.clear()
        for value in self.program.graph.inputs:
            shapes = [fact.shape or () for fact in self.program.inferred(value)]
            for dim, *twins in zip(*shapes, strict=False):
                if isinstance(dim, Symbol) and all(twin is dim for twin in twins):
                    reason = f"has the dim {dim.name}, which is not declared equal"
                    fact = arises(starts[value].blocks, value, reason, "dim")
                    dims[dim.name] = coarser(dims.get(dim.name, fact), fact)
        for name, declaration in self.seeds.declared.items():
            if isinstance(name, str):
                reason = f"has the dim {name}, which is declared to differ"
                differs = arises(SINGLETONS, self._origins[name].value, reason, "declared")
                dims[name] = EQUAL if declaration.equal else differs

    def shape(self, value: Value, content: Equality, axis: int | None = None) -> Equality:
        """The fact of a variable's shape, or of one dim, given that of its value."""
        if content is EQUAL or not self.seeds.trusts_file:
            return content
        shapes = [fact.shape for fact in self.program.inferred(value)]
        known = [shape for shape in shapes if shape is not None]
        if len(known) < len(shapes):
            return content
        if axis is not None:
            known = [
                (shape[axis],) if -len(shape) <= axis < len(shape) else shape for shape in known
            ]
        fact = self._of_symbols(value, known[0])
        if fact is None:
            return content
        in_files = arises(by_key(known), value, "has another shape in each rank file", "shard")
        return coarser(meet(fact, in_files), content)

    def length(self, sequence: Value, content: Equality) -> Equality:
        """The fact of a sequence's length, given that of its value."""
        types = [fact.type for fact in self.program.inferred(sequence)]
        lengths = {length_of(t) if isinstance(t, SequenceType) else None for t in types}
        if len(lengths) > 1 or None in lengths or not self.seeds.trusts_file:
            return content
        return coarser(content, self._of_symbols(sequence, lengths) or content)

    def refine(self, value: Value, content: Equality) -> Equality:
        """A value's fact, improved if inference knows the value in terms of sizes."""
        facts = self.program.inferred(value)
        if facts[0].constant is not None and all(fact.constant for fact in facts):
            keys: list[object] = [fact.constant and TensorKey(fact.constant) for fact in facts]
            known: Equality | None = EQUAL
        elif facts[0].symbolic is not None:
            keys = [f.symbolic is not None and (f.shape, *f.symbolic.flat) for f in facts]
            known = self._of_symbols(value, facts[0].symbolic.flat)
        else:
            return content
        if known is None or not self.seeds.trusts_file or any(key != keys[0] for key in keys[1:]):
            return content
        return coarser(content, known.then(value))

    def truth(self, condition: Value) -> bool | None:
        """The value of a condition, if it is one constant on every replica."""
        constants = [fact.constant for fact in self.program.inferred(condition)]
        truths = {bool(c.numpy().all()) if c and c.size == 1 else None for c in constants}
        return truths.pop() if len(truths) == 1 and self.seeds.trusts_file else None

    def _of_symbols(self, value: Value, things: Iterable[object]) -> Equality | None:
        """None if one of the symbols is the variable's own, or has no fact."""
        symbols = {symbol.name for thing in things for symbol in getattr(thing, "symbols", ())}
        facts = []
        for name in sorted(symbols):
            origin = self._origins[name]
            holder = origin.value
            if origin.kind == "input":
                fact = self.dims.get(name)
            elif holder.mutable or (holder.producer, holder.graph) == (value.producer, value.graph):
                fact = None
            else:
                fact = self.memory.facts.get(holder)
            if fact is None:
                return None
            facts.append(fact)
        return meet_all(facts)
