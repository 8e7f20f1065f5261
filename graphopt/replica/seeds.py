"""What is equal before the model runs: by declaration, by comparing files, or by default."""

from __future__ import annotations

from graphopt.findings import UsageError
from graphopt.ir import Node, TensorType, Value, map_tensors
from graphopt.ops import ContradictionError
from graphopt.ops.core.communication import Collective
from graphopt.ops.distributed.collectives import in_comm_group
from graphopt.replica.equality import EQUAL, Equality, arises, meet
from graphopt.replica.options import Declarations, is_broadcast
from graphopt.replica.partition import ONE_BLOCK, SINGLETONS, by_key
from graphopt.replica.program import Program


class Seeds:
    """With `strict`, nothing is equal by default alone, so a pass can rely on what follows."""

    def __init__(self, program: Program, declarations: Declarations, *, strict: bool) -> None:
        self.program = program
        self.strict = strict
        # One file can't show which of its constants and shapes belong to its rank alone.
        self.trusts_file = not strict or len(program.ranks) > 1
        self.declared = declarations.starts
        self.shards: list[Value] = []
        self.facts = {value: self._start(value) for value in program.sources()}
        # What the user says of computed values stands in for what the rules would say.
        self.overrides = {
            value: EQUAL if declaration.equal else _declared_different(value)
            for value, declaration in self.declared.items()
            if isinstance(value, Value) and value not in self.facts
        }

    def unlike_the_file(self) -> list[Value]:
        """Values that some replica may hold in place of what its file says."""
        if not self.trusts_file:
            return []
        shards = set(self.shards)
        facts = (self.facts | self.overrides).items()
        return [
            v for v, fact in facts if fact is not EQUAL and (v not in shards or v in self.declared)
        ]

    def _start(self, value: Value) -> Equality:
        declaration, in_files = self.declared.get(value), self._in_files(value)
        if value.is_input and self.program.inferred(value)[0].constant is not None:
            if declaration is not None and declaration.exact and not declaration.equal:
                raise UsageError(
                    f"--differs {value.name} contradicts the value that it is pinned to"
                )
            fact = EQUAL
        elif declaration is None:
            fact = self._in_metadata(value) or self._default(value)
        elif not declaration.equal:
            fact = _declared_different(value)
        elif declaration.exact and in_files is not EQUAL:
            raise UsageError(
                f"--equal {value.name} contradicts the rank files, in which it differs"
            )
        else:
            fact = EQUAL
        return meet(in_files, fact)

    def _in_files(self, value: Value) -> Equality:
        program = self.program
        if len(program.ranks) == 1:
            return EQUAL
        if value.producer is not None:
            blocks = program.pairing.by_attributes(value.producer)
        elif any(twin.initializer for twin in program.pairing.values.get(value, ())):
            blocks = program.pairing.by_data(value)
        else:
            types = by_key(map_tensors(f.type, _static_part) for f in program.inferred(value))
            return arises(types, value, "has another type or shape in each rank file", "shard")
        if blocks != ONE_BLOCK:
            self.shards.append(value)
        return arises(blocks, value, "is a shard: the rank files hold different data", "shard")

    def _in_metadata(self, value: Value) -> Equality | None:
        """Graphcore's stream modes and variable groups."""
        metadata, count = self.program.metadata, self.program.count
        if not metadata:
            return None
        if is_broadcast(self.program.model, value):
            return EQUAL
        if (group_type := metadata.get(f"__comm_group_type/{value.name}", "0")) == "0":
            return None
        try:
            size = int(metadata.get(f"__comm_group_size/{value.name}", 0))
            groups = in_comm_group(Collective("broadcast"), int(group_type), size)
            members = [groups.group_of(rank, count or 0) for rank in range(count or 0)]
        except (ValueError, ContradictionError):
            members = []
        blocks = by_key(members) if members and all(members) else SINGLETONS
        return arises(blocks, value, "has a value for each group, by the metadata", "shard")

    def _default(self, value: Value) -> Equality:
        if value.is_input and (value.initializer is None or self.strict):
            return arises(SINGLETONS, value, "is an input, and not declared equal", "input")
        if not self.trusts_file:
            return arises(SINGLETONS, value, "may be a shard", "shard")
        return EQUAL


def of_attributes(program: Program, node: Node, output: Value) -> Equality:
    reason = f"comes from {node.title}, whose attributes differ between ranks"
    return arises(program.pairing.by_attributes(node), output, reason, "shard")


def _declared_different(value: Value) -> Equality:
    return arises(SINGLETONS, value, "is declared to differ", "declared")


def _static_part(tensor: TensorType) -> TensorType:
    shape = tensor.shape and tuple(dim if isinstance(dim, int) else -1 for dim in tensor.shape)
    return TensorType(tensor.dtype, shape)
