"""Keeping passes away from what differs between ranks, so that all ranks get the same edits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphopt.findings import ModelError
from graphopt.inference import Inference
from graphopt.ir import Model, TensorKey, Value
from graphopt.ops import Fact
from graphopt.ops.core.effects import inner_graphs, protect, protect_node
from graphopt.ops.core.fact import MAX_TRACKED_ELEMENTS
from graphopt.replica.options import Declarations, ReplicaOptions
from graphopt.replica.pairing import MismatchError, Pairing
from graphopt.replica.partition import ONE_BLOCK
from graphopt.replica.program import Program
from graphopt.replica.seeds import Seeds


def protect_differences(models: Sequence[Model], options: ReplicaOptions) -> None:
    pairing = Pairing(lambda rank, node: inner_graphs(node))
    try:
        pairing.add([model.graph for model in models])
    except MismatchError as error:
        details = "".join(f"; {line}" for line in error.finding.details)
        raise ModelError(f"{error}{details}", error.finding.code) from None
    for node, twins in pairing.nodes.items():
        if pairing.by_attributes(node) != ONE_BLOCK:
            for twin in twins:
                protect_node(twin)
                protect(value for value in twin.outputs if value.name)
    for value, variants in pairing.values.items():
        if pairing.by_data(value) != ONE_BLOCK:
            protect(variants)

    ranks = [Inference(model, for_rewriting=True) for model in models]
    try:
        for value in list(_named_or_uneven(Program(ranks, options.replicas), options)):
            protect(pairing.values.get(value, [value]))
    finally:
        for rank in ranks:
            rank.close()


def _named_or_uneven(program: Program, options: ReplicaOptions) -> Iterator[Value]:
    """What the options need to find again after the passes, and what has rank-specific sizes."""
    declarations = Declarations(options, program.graph, program.extras, program.dims())
    seeds = Seeds(program, declarations, strict=False)
    yield from seeds.overrides
    yield from (v for v in seeds.unlike_the_file() if not v.is_input)
    returned = set(program.graph.outputs)
    yield from (v for v in declarations.expected if v not in returned and not v.is_input)
    for value in program.pairing.values:
        first, *others = program.inferred(value)
        if any(_view(fact) != _view(first) for fact in others):
            yield value


def _view(fact: Fact) -> object:
    """What a pass could learn. Larger constants than inference computes were compared already."""
    small = fact.constant if fact.constant and fact.constant.size <= MAX_TRACKED_ELEMENTS else None
    return fact.type, small and TensorKey(small), fact.symbolic is None or fact.symbolic.tolist()
