"""One pass over a graph in schedule order: the rule for each kind of node."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphopt.findings import FileError
from graphopt.ir import ABSENT, Graph, Node, Value
from graphopt.ops import OPERATORS, Effect
from graphopt.ops.microsoft.training import GRADIENT
from graphopt.replica.equality import EQUAL, Equality, arises, meet, meet_all
from graphopt.replica.exchanges import Exchange
from graphopt.replica.memory import Memory, places_of
from graphopt.replica.options import is_source
from graphopt.replica.partition import SINGLETONS
from graphopt.replica.program import Program
from graphopt.replica.reproducibility import is_seeded, run_time_effect
from graphopt.replica.seeds import Seeds, of_attributes
from graphopt.replica.sizes import Sizes

_PRODUCTS = frozenset(
    ("MatMul", "Gemm", "MatMulInteger", "com.microsoft::FusedMatMul", "com.microsoft::MatMulNBits")
)
_PREPARATIONS = ("Transpose", "Cast", "DequantizeLinear", "Reshape", "Identity")
_MAX_PREPARATIONS = 4
# Each round of a fixpoint may settle only one variable, so a long delay line takes quadratic time.
_MAX_ROUNDS, _MAX_VISITS = 100, 200_000


class Sweep:
    """Inside a branch or a loop, a fact is about the replicas that get there, on the same trip."""

    def __init__(
        self, program: Program, seeds: Seeds, visit_control: Callable[[Sweep, Node], list[Equality]]
    ) -> None:
        """`visit_control` gives the facts of a node that has subgraphs, by running them."""
        self._visit_control = visit_control
        self.program = program
        self.seeds = seeds
        self.memory = Memory(program)
        self.sizes = Sizes(program, seeds, self.memory)
        self.control = EQUAL  # Whether the replicas agree on running the current graph.
        self.exchanges = {node: Exchange(program, node) for node in program.collectives}
        self.loops: dict[Node, list[Equality]] = {}  # The trip count, then each carried value.
        self.arguments: dict[Node, list[Equality]] = {}  # Of each call of a function.
        self.seeded: dict[Node, Equality] = {}  # With the fact of the node's first input.
        self.unknown: dict[Node, None] = {}
        self._plain: dict[tuple[str, int], bool] = {}

    def run(self, graph: Graph, inputs: Sequence[Equality] = ()) -> list[Equality]:
        """The facts of the graph's outputs. Its sources have theirs already."""
        memory = self.memory
        for formal, fact in zip(graph.inputs, inputs, strict=False):
            self.define(formal, fact)
        for node in graph:
            before = memory.now
            if node.subgraphs or node.function:
                self._define_all(node, self._visit_control(self, node))
            elif self._is_plain(node):
                self._visit_plain(node)
            elif node.key != "Constant":
                self._visit(node)
            if memory.cells:
                memory.spans[node] = before, memory.now
        return [memory.read(value) for value in graph.outputs]

    def define(self, value: Value, fact: Equality) -> None:
        if value is not ABSENT:
            if fact is not EQUAL:
                fact = self.sizes.refine(value, fact)
            self.memory.define(value, self.seeds.overrides.get(value, fact))

    def _define_all(self, node: Node, facts: Sequence[Equality]) -> None:
        for index, value in enumerate(node.outputs):
            self.define(value, facts[index] if index < len(facts) else self.not_known(node, value))

    def check_progress(self, rounds: int, what: str) -> None:
        if rounds > _MAX_ROUNDS and rounds * len(self.program.nodes) > _MAX_VISITS:
            raise FileError(
                f"differences between replicas still spread after {rounds:,} {what}, which is "
                "past the limit for a model of this size; keep the state in fewer tensors"
            )

    def not_known(self, node: Node, value: Value) -> Equality:
        reason = f"comes from {node.title}, of which nothing is known"
        return arises(SINGLETONS, value, reason, "unknown")

    def _is_plain(self, node: Node) -> bool:
        """Whether every node of this operator is a pure function of all its inputs."""
        plain = self._plain.get((node.key, node.opset))
        if plain is None:
            operator = OPERATORS.get(node.key)
            special = operator and (
                operator.reads or operator.writes or operator.effect is not Effect.PURE
            )
            plain = not special and node.key not in ("Constant", GRADIENT)
            plain = plain and run_time_effect(node, self.program.ranks[0]) is Effect.PURE
            self._plain[node.key, node.opset] = plain
        return plain

    def _visit_plain(self, node: Node) -> None:
        inputs = [self.memory.read(value) for value in node.inputs]
        fact = meet_all(inputs)
        if self.program.pairing.nodes and node.outputs:
            fact = meet(fact, of_attributes(self.program, node, node.output))
        for value in node.outputs:
            result = fact if fact.variable is value else fact.then(value)
            if node.key in _PRODUCTS and result.partial_sum is None and _splits_sum(node, inputs):
                reason = f"is a partial sum: {node.title} multiplies two shards"
                result = fact.then(value, reason)
                result.partial_sum = node
            self.define(value, result)

    def _visit(self, node: Node) -> None:
        memory = self.memory
        inputs = [memory.read(value) for value in node.inputs]
        effect = Effect.PURE
        for rank, twin in zip(self.program.ranks, self.program.twins(node), strict=False):
            effect |= run_time_effect(twin, rank if self.seeds.trusts_file else None)
        if (exchange := self.exchanges.get(node)) is not None:
            exchange.inputs, exchange.control = inputs, self.control

        def result(index: int | None, value: Value) -> Equality:
            if exchange is not None:
                return exchange.result(index or 0, value)
            if Effect.UNKNOWN in effect:
                self.unknown[node] = None
                return self.not_known(node, value)
            fact = self._of_inputs(node, inputs, index).then(value)
            fact = meet(fact, of_attributes(self.program, node, value))
            return self._drawn(node, inputs, value, fact) if Effect.RANDOM in effect else fact

        outputs = [result(index, value) for index, value in enumerate(node.outputs)]
        if node in memory.writers:
            places, reason = places_of(node), f"is overwritten by {node.title}"
            written = [(node.inputs[index], places.get(index)) for index in memory.writers[node]]
            contents: dict[Value, tuple[Value, Equality]] = {}
            for value, index in written:
                fact = result(index, value)
                if fact.cause is not None and not fact.reason:
                    fact = fact.cause.then(value, reason)
                # One buffer may be given twice.
                _, earlier = contents.get(memory.cells[value], (value, EQUAL))
                contents[memory.cells[value]] = value, meet(fact, earlier)
            # Equal writes first, so that none hides what another did to the same memory.
            for value, fact in sorted(contents.values(), key=lambda pair: pair[1] is not EQUAL):
                memory.write(value, fact, self.control)
            for index, position in ((i, p) for p, i in places.items() if i < len(outputs)):
                outputs[index] = memory.read(node.inputs[position]).then(node.outputs[index])
        self._define_all(node, outputs)

    def _of_inputs(self, node: Node, inputs: list[Equality], output: int | None) -> Equality:
        if node.key == GRADIENT:
            return meet_all([*inputs, *map(self.memory.read, _differentiated(self.program, node))])
        operator = OPERATORS.get(node.key)
        if operator is None or operator.reads is None or output is None:
            return meet_all(inputs)
        reads, count = operator.reads(node, output), len(inputs)
        shapes = (self.sizes.shape(node.inputs[i], inputs[i]) for i in reads.shapes if i < count)
        return meet_all([*(inputs[i] for i in reads.values if i < count), *shapes])

    def _drawn(self, node: Node, inputs: list[Equality], value: Value, fact: Equality) -> Equality:
        name = node.title
        if self.seeds.strict or not all(map(is_seeded, self.program.twins(node))):
            return arises(SINGLETONS, value, f"is drawn by {name}, which has no seed", "random")
        self.seeded[node] = inputs[0] if inputs else EQUAL
        # The generator moves on each time that the node runs.
        return meet(
            fact, self.control.then(value, f"is drawn by {name}, a varying number of times")
        )


def _splits_sum(node: Node, inputs: list[Equality]) -> bool:
    """Whether a product is row-parallel: a sharded activation times a sharded weight."""
    operands = inputs[:2]
    sharded = all(fact is not EQUAL and fact.source in ("shard", "exchange") for fact in operands)
    return sharded and len(operands) == 2 and any(map(_is_weight, node.inputs[:2]))


def _is_weight(value: Value) -> bool:
    for _ in range(_MAX_PREPARATIONS):
        if (node := value.producer) is None or node.key not in _PREPARATIONS or not node.inputs:
            break
        value = node.inputs[0]
    return is_source(value)


def _differentiated(program: Program, node: Node) -> list[Value]:
    """All values between a Gradient's independent variables and its `y`, which it names."""
    names = node.attributes
    given = {
        name for key in ("xs", "zs") if isinstance(names.get(key), tuple) for name in names[key]
    }
    found = [value for value in program.values() if value.name == names.get("y")] or [Value("y")]
    seen = set(found)
    for value in found:
        if (producer := value.producer) is not None:
            for read in (*producer.inputs, *producer.captures()):
                if read not in seen and read.name not in given:
                    seen.add(read)
                    found.append(read)
    return found
